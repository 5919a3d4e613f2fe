"""Matching a query's tokens in context, from one forward pass over each document."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.fits.automatic import unrelated_sentences
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.pipeline import Pipeline
from hf_cosdisc.formula.matching import MatchedTexts, Weighting, match_query
from hf_cosdisc.formula.transform import pool
from hf_cosdisc.frequency.words import clean
from hf_cosdisc.inputs.batch import runs
from hf_cosdisc.inputs.levels import SentenceLevel, TokenLevel
from hf_cosdisc.io.parts import parts
from hf_cosdisc.retrieval.retriever import DocumentCache

CHARACTERS_AT_ONCE = 100_000
_RELATIVE_DEPTH = 0.75
_WEIGHTING = Weighting(1e-4, punctuation=0.01, special=0.0, per_word=True)


@dataclass(frozen=True, eq=False)
class EncodedText:
    """A text's pooled unit vector, and its tokens' vectors and weights."""

    vector: Tensor
    tokens: MatchedTexts

    @property
    def nbytes(self) -> int:
        return self.vector.nbytes + self.tokens.vectors.nbytes


class ContextualMatcher:
    """Scores pairs by the precision of level "tokens", with the query as the prediction.

    The same forward pass gives the cosine of the pooled vectors. Rerankers of format 2 use that
    cosine in place of the model's own similarity.
    """

    def __init__(self, backbone: Backbone, fit: Fit, cache: DocumentCache) -> None:
        """`backbone` is the documents' route, if the model has a Router."""
        fit.check_shape(backbone)
        for_queries, query_fit = backbone.route("query"), fit
        if for_queries is not backbone:
            query_fit = fit.with_parameters(pooling=for_queries.pooling())
        self.queries, self.documents = Pipeline(for_queries, query_fit), Pipeline(backbone, fit)
        self._cache = cache

    def scores(
        self,
        pairs: Sequence[tuple[str, str]],
        prompts: tuple[str, str],
        language: str,
        batch_size: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's cosine, and its matching. Each distinct text runs at most once."""
        rows_by_document = defaultdict(list)
        for row, (_, document) in enumerate(pairs):
            rows_by_document[document].append(row)
        queries: dict[str, EncodedText] = {}
        for part in parts(dict.fromkeys(query for query, _ in pairs), len, CHARACTERS_AT_ONCE):
            encoded = encode(self.queries, part, prompts[0], language, batch_size)
            queries.update(zip(part, encoded, strict=True))
        cosines, matching = np.zeros((2, len(pairs)), np.float32)
        for documents in self._documents(list(rows_by_document), prompts[1], language, batch_size):
            rows_by_query = defaultdict(list)
            for row in (row for text in documents for row in rows_by_document[text]):
                rows_by_query[pairs[row][0]].append(row)
            for text, rows in rows_by_query.items():
                query, candidates = queries[text], [documents[pairs[row][1]] for row in rows]
                vectors = torch.stack([candidate.vector for candidate in candidates])
                cosines[rows] = (vectors @ query.vector).cpu().numpy()
                tokens = [candidate.tokens for candidate in candidates]
                matching[rows] = match_query(query.tokens, tokens).cpu().numpy()
        return cosines, matching

    def _documents(
        self, texts: list[str], prompt: str, language: str, batch_size: int | None
    ) -> Iterator[dict[str, EncodedText]]:
        """The documents that the cache has, and then the others a part at a time."""
        cached = self._cache.get(("tokens", language), texts)
        yield cached
        for part in parts((text for text in texts if text not in cached), len, CHARACTERS_AT_ONCE):
            encoded = encode(self.documents, part, prompt, language, batch_size)
            documents = dict(zip(part, encoded, strict=True))
            self._cache.add(("tokens", language), documents)
            yield documents

    def unrelated_matching(self, prompts: tuple[str, str], language: str) -> float:
        """The mean matching of sentences on different topics."""
        sentences = unrelated_sentences(language)
        pairs = [(a.text, b.text) for a in sentences for b in sentences if a is not b]
        return float(self.scores(pairs, prompts, sentences[0].language)[1].mean())


def for_matching(fit: Fit, backbone: Backbone) -> Fit:
    """`fit` with the layer and the token weights that contextual matching uses."""
    layers = backbone.network.layers_at_depth(_RELATIVE_DEPTH)
    return fit.with_parameters(layers=layers, weighting=_WEIGHTING, pooling=backbone.pooling())


@torch.no_grad()
def encode(
    pipeline: Pipeline,
    texts: Sequence[str],
    prompt: str,
    language: str,
    batch_size: int | None = None,
) -> list[EncodedText]:
    """Run one or more texts through the model, in as many windows as each needs."""
    backbone, fit = pipeline.backbone, pipeline.fit
    arguments = backbone.tokenizer, fit.parameters, fit.lexicon, prompt
    sentence_level = SentenceLevel(*arguments, backbone.settings.pools_prompt)
    prompted, languages = [prompt + clean(text) for text in texts], [language] * len(texts)
    windows, window_texts = sentence_level.windows(prompted, even=False)
    whole = TokenLevel(*arguments).annotated(windows, window_texts, prompted, languages)
    layers = sorted({*fit.parameters.layers, backbone.network.depth})
    states = pipeline.token_states(whole.batch, layers, batch_size)
    weighted = whole.weighted_batch(fit.parameters.weighting)
    tokens = pipeline.token_vectors(states[:, :1], weighted).split()

    # The model itself reads only a text's first window, and pools its last layer.
    is_first = np.diff(window_texts, prepend=-1) > 0
    rows = runs(windows.firsts[is_first], windows.lengths[is_first])
    first_windows = windows.taken(rows, windows.lengths[is_first])
    tokenized = sentence_level.annotated(first_windows, window_texts[is_first], prompted, languages)
    batch, last_layer = tokenized.weighted_batch(None), states[rows, -1, : backbone.network.width]
    pooled = pool([last_layer], torch.arange(len(rows)), batch.tokens_per_use, batch.weights)
    plain = Pipeline(backbone, fit.uncorrected(backbone, "sentence"))
    vectors = plain.vectors(pooled, batch.frequencies)
    if (reranking := fit.parameters.reranking) and reranking.dimensions:
        vectors = normalize(vectors[:, : reranking.dimensions])
    return [EncodedText(vector.clone(), text) for vector, text in zip(vectors, tokens, strict=True)]
