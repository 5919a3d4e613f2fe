"""`Reranker`: a model's own cosine, plus frequency-weighted matching of the query's words."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NotRequired, TypedDict, overload

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions, Token
from hf_cosdisc.errors import InputError, as_list, check_positive, check_rows, excerpt
from hf_cosdisc.fits.fit import signature
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.resolve import FitSelector, Overrides, resolve
from hf_cosdisc.fits.sharing import Shareable
from hf_cosdisc.formula.matching import match_query
from hf_cosdisc.formula.parameters import Reranking
from hf_cosdisc.frequency.lexicon import Tables
from hf_cosdisc.frequency.words import clean, language_code
from hf_cosdisc.inputs.levels import TokenLevel
from hf_cosdisc.inputs.targets import Use, check_text
from hf_cosdisc.io.parts import parts
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.model import ModelLike
from hf_cosdisc.retrieval.contextual import Passage, PassageCache, Side, reranking_fit

logger = logging.getLogger(__name__)

CHARACTERS_AT_ONCE = 100_000


class Hit(TypedDict):
    corpus_id: int
    score: float
    text: NotRequired[str]


class _NoCard:
    """sentence-transformers' evaluators note their results on a model's card."""

    def set_evaluation_metrics(self, *_: object) -> None:
        pass


class Reranker(Shareable):
    """Reranks a retriever's candidates with the retriever itself, in place of a CrossEncoder.

    Args:
        encoder: Any SentenceTransformer or model name, or a saved reranker's folder or Hub id.
        query_prompt, document_prompt: By default, the model's own.
        cache_megabytes: How much memory may hold recent documents. 0 keeps none.
        base_model: With a saved reranker, a copy of its model that is loaded already.
        The others: As for `CosDisc.from_pretrained`.

    Example:
        >>> reranker = Reranker("sentence-transformers/all-MiniLM-L6-v2")
    """

    def __init__(
        self,
        encoder: "ModelLike",
        *,
        language: str | None = None,
        frequencies: Tables = None,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
        cache_megabytes: float = 500,
        base_model: "ModelLike | None" = None,
        allow_mismatch: bool = False,
        revision: str | None = None,
        token: Token = None,
        device: Device = None,
        dtype: Dtype = None,
        trust_remote_code: bool = False,
    ) -> None:
        options = LoadOptions(
            revision, token, device, dtype, None, trust_remote_code, task="document"
        )
        usage = Overrides(
            frequencies, language and language_code(language), allow_mismatch=allow_mismatch
        )

        selector = FitSelector("tokens", "reranking")
        self.backbone, fit = resolve(encoder, selector, options, usage, base_model)
        if fit is None:
            for_queries, for_documents = self.backbone.settings.search_prompts
            for_queries = for_queries if query_prompt is None else query_prompt
            for_documents = for_documents if document_prompt is None else document_prompt
            code = usage.lexicon_for(self.backbone, "tokens").language
            fit = reranking_fit(self.backbone, code, (for_queries, for_documents))
            fit = usage.applied(self.backbone, fit)
        if (own := fit.parameters.reranking) is None or len(fit.parameters.layers) > 1:
            raise InputError("The saved reranker is damaged. Copy or save it again.")
        self.settings: Reranking = (
            own if query_prompt is None else own.model_copy(update={"query_prompt": query_prompt})
        )
        fit = fit.with_prompt(self.backbone, document_prompt, None)
        self.fit = fit.with_parameters(reranking=self.settings)
        self.queries, self.documents = Side.both(self.backbone, self.fit)
        self.model_card_data = _NoCard()
        self._cache = PassageCache(cache_megabytes)

    @property
    def signature(self) -> str:
        """One line that pins down what produced a score."""
        return signature(self.backbone, self.fit, self.documents.prompt)

    def __repr__(self) -> str:
        return f"Reranker({self.signature})"

    def rank(
        self,
        query: str,
        documents: Iterable[str],
        top_k: int | None = None,
        return_documents: bool = False,
        *,
        language: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        activation_fn: Callable[[Tensor], Tensor] | None = None,
    ) -> list[Hit]:
        """The documents' numbers and scores, best first. Equal ones keep their order.

        Args:
            top_k: How many to give. By default, all.
            return_documents: Add each one's text.
            The others: As for `predict`.

        Example:
            >>> reranker.rank("Who builds dams?", ["Beavers do.", "It rains."], top_k=1)
        """
        check_positive("top_k", top_k)
        listed = as_list(documents, "documents")
        scores = self.predict(
            [(query, text) for text in listed],
            language=language,
            prompt=prompt,
            prompt_name=prompt_name,
            batch_size=batch_size,
            show_progress_bar=show_progress_bar,
            activation_fn=activation_fn,
        )
        hits = []
        for number in np.argsort(-scores, kind="stable")[:top_k].tolist():
            hits.append(Hit(corpus_id=number, score=float(scores[number])))
            if return_documents:
                hits[-1]["text"] = listed[number]
        return hits

    @overload
    def predict(
        self,
        inputs: Iterable[Sequence[str]] | Sequence[str],
        *,
        language: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        activation_fn: Callable[[Tensor], Tensor] | None = None,
        apply_softmax: bool | None = False,
        convert_to_numpy: bool = True,
        convert_to_tensor: Literal[False] = False,
    ) -> np.ndarray: ...
    @overload
    def predict(
        self,
        inputs: Iterable[Sequence[str]] | Sequence[str],
        *,
        language: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        activation_fn: Callable[[Tensor], Tensor] | None = None,
        apply_softmax: bool | None = False,
        convert_to_numpy: bool = True,
        convert_to_tensor: Literal[True],
    ) -> Tensor: ...
    def predict(
        self,
        inputs: Iterable[Sequence[str]] | Sequence[str],
        *,
        language: str | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
        activation_fn: Callable[[Tensor], Tensor] | None = None,
        apply_softmax: bool | None = False,
        convert_to_numpy: bool = True,
        convert_to_tensor: bool = False,
    ) -> np.ndarray | Tensor:
        """A score for each (query, document) pair, which depends on no other pair.

        Args:
            inputs: Pairs of texts. One pair on its own gives one number.
            language: Whose frequency table to use, if not the reranker's own language's.
            prompt, prompt_name: What goes before the queries, if not the reranker's.
            batch_size: The most texts in a forward pass. By default, as their lengths suit.
            The others: As for `CrossEncoder.predict`, where a softmax leaves single scores alone.

        Example:
            >>> reranker.predict([("Who builds dams?", "Beavers do.")])
        """
        check_positive("batch_size", batch_size)
        listed = as_list(inputs, "pairs")
        is_single = bool(listed) and isinstance(listed[0], str)
        code = language_code(language) if language else self.fit.lexicon.language
        checked = check_rows(_checked, [listed] if is_single else listed)
        own = self.backbone.settings.prompt_for(prompt, prompt_name)
        side = self.queries if own is None else replace(self.queries, prompt=own)
        scores = self._scores(checked, side, code, batch_size, show_progress_bar is not False)
        scores = activation_fn(scores) if activation_fn else scores
        result = scores if convert_to_tensor or not convert_to_numpy else scores.cpu().numpy()
        return result[0] if is_single else result

    def scored(self, query: Passage, documents: Sequence[Passage]) -> Tensor:
        # For the audit too, which has read its passages already.
        cosines = torch.stack([own.vector for own in documents]) @ query.vector
        matching = match_query(query.pieces, [own.pieces for own in documents])
        return cosines + self.settings.weight * matching

    def _scores(
        self,
        pairs: list[tuple[str, str]],
        side: Side,
        language: str,
        batch_size: int | None,
        shows_progress: bool,
    ) -> Tensor:
        self.backbone.network.watch.check()
        rows_of: dict[str, list[int]] = defaultdict(list)
        for row, (_, document) in enumerate(pairs):
            rows_of[document].append(row)
        asked = list(dict.fromkeys(query for query, _ in pairs))
        check_languages(
            self.backbone, self.fit, [Use(q, (), language) for q in asked], strict=False
        )
        queries: dict[str, Passage] = {}
        for part in parts(asked, len, CHARACTERS_AT_ONCE):
            queries.update(zip(part, side.passages(part, language, batch_size), strict=True))
        scores = torch.zeros(len(pairs), device=self.backbone.device)
        for documents in self._documents(list(rows_of), language, batch_size, shows_progress):
            by_query = defaultdict(list)
            for row in (row for text in documents for row in rows_of[text]):
                by_query[pairs[row][0]].append(row)
            for query, rows in by_query.items():
                own = [documents[pairs[row][1]] for row in rows]
                scores[rows] = self.scored(queries[query], own)
        return scores

    def _documents(
        self, texts: list[str], language: str, batch_size: int | None, shows_progress: bool
    ) -> Iterator[dict[str, Passage]]:
        """Those that the cache has, and then the others a part at a time."""
        known = self._cache.known(texts, language)
        yield known
        missing = list(parts((own for own in texts if own not in known), len, CHARACTERS_AT_ONCE))
        for part in (
            progress("Reranking", missing, unit="part") if shows_progress and missing else missing
        ):
            found = dict(
                zip(part, self.documents.passages(part, language, batch_size), strict=True)
            )
            self._cache.add(found, language)
            yield found


def _checked(pair: object) -> tuple[str, str]:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise InputError(f"expected a query and a document, got {excerpt(pair)}.")
    query, document = (clean(check_text(text)) for text in pair)
    TokenLevel.check_length(Use(query), Use(document))
    return query, document
