"""`WordIndex`: one vector for each word, to find nearest words and solve analogies."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.data.corpora import search_corpus
from hf_cosdisc.errors import (
    InputError,
    LeftOut,
    as_list,
    check_choice,
    check_positive,
    check_rows,
    excerpt,
)
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.pipeline import Pipeline
from hf_cosdisc.fits.resolve import base_model_of
from hf_cosdisc.formula.discount import Vectors, matrices
from hf_cosdisc.formula.transform import Transform, whitening
from hf_cosdisc.frequency.corpus import Corpus, text_column
from hf_cosdisc.frequency.files import read_word_list
from hf_cosdisc.frequency.words import clean, spelling
from hf_cosdisc.inputs.lemmas import WordFinder
from hf_cosdisc.inputs.targets import Use, UseLike, check_text, has_markers, parse_use
from hf_cosdisc.io.columns import Columns
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.parts import parts
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.model import CosDisc
from hf_cosdisc.words.index_file import IndexConfig, IndexContents, read_index, write_index
from hf_cosdisc.words.search import ScoreFunction, dot_products, exact_search, three_cos_mul

SpaceName = Literal["adapted", "fit", "plain"]
Rule = Literal["3cosadd", "3cosmul"]
Neighbours = list[tuple[str, float]]

# The corrections for words out of context are measured on a sample of the most frequent words.
_SAMPLE_POOL, _SAMPLE_SIZE, _MIN_SAMPLE_SIZE = 20_000, 2000, 50
_USES_AT_ONCE = 20_000


@dataclass(frozen=True, eq=False)
class Space:
    """How an index embeds words.

    `corrections` may hold an "offset" to subtract from words out of context, and the "basis" and
    "gain" of a whitening.
    """

    pipeline: Pipeline
    prompt: str
    corrections: dict[str, Tensor] = field(default_factory=dict)

    def adapted(self, whiten: bool) -> "Space":
        """This space, with words out of context centred on their mean, and perhaps whitened.

        A fit is made on words in sentences. Out of one, all words share an offset and a few strong
        directions, which drown their meanings. Both are measured on a fixed sample of the table,
        so a score does not depend on what else is in the index.
        """
        table = self.pipeline.fit.lexicon.table()
        frequent = [_alone(word, table.language) for word in table.most_frequent(_SAMPLE_POOL)]
        readable = self.pipeline.preprocessor.readable(frequent)
        if len(readable) < _MIN_SAMPLE_SIZE:
            return self
        vectors = self._transformed(readable[:: math.ceil(len(readable) / _SAMPLE_SIZE)])
        corrections = {"offset": vectors.mean(0)}
        if whiten:
            basis, gain = whitening(vectors, torch.ones(len(vectors)))
            corrections |= Transform().rescaled(basis, gain).tensors
        return replace(self, corrections=corrections)

    def embed(self, groups: Sequence[Sequence[Use]]) -> Tensor:
        """(groups, width): the mean of each group's uses, normalised, and divided by its α."""
        backbone, fit = self.pipeline.backbone, self.pipeline.fit
        # The fit's transform is applied before the mean, so only the whitening is left after it.
        whiten = Transform(basis=self.corrections.get("basis"), gain=self.corrections.get("gain"))
        after_mean = Pipeline(backbone, replace(fit, transform=whiten))
        vectors = []
        for part in progress("Indexing", list(parts(groups, len, _USES_AT_ONCE)), unit="part"):
            states = self._transformed([use for group in part for use in group])
            means = torch.stack([group.mean(0) for group in states.split(list(map(len, part)))])
            frequencies = fit.lexicon.look_up([(use.target, use.language) for use, *_ in part])
            vectors.append(
                after_mean.vectors(means[:, None].to(backbone.device), frequencies).cpu()
            )
        return torch.cat(vectors)

    def _transformed(self, uses: Sequence[Use]) -> Tensor:
        """(uses, width) hidden states after the fit's transform and the offset."""
        preprocessor = replace(self.pipeline.preprocessor, prompt=self.prompt)
        batch = preprocessor.batch(uses).checked(lambda row: excerpt(uses[row].target))
        vectors = self.pipeline.fit.transform(self.pipeline.states(batch)).cpu()
        if "offset" in self.corrections:
            vectors[[use.target == use.text for use in uses]] -= self.corrections["offset"]
        return vectors


class WordIndex:
    """One vector for each word, searched exactly. A score is the dot product of two vectors.

    After `build`, `left_out` has the entries and forms that were not used, by reason.

    Example:
        >>> index = WordIndex.build(model, ["king", "queen", "man", "woman", "stream"])
        >>> index.most_similar("The river <t>bank</t>.", top_k=1)
        >>> index.analogy("man", "king", "woman")
    """

    def __init__(self, contents: IndexContents, model: CosDisc | None = None) -> None:
        self._contents, self._config, self._model = contents, contents.config, model
        self.words, self.signature = contents.words, contents.config.signature
        self._row_of = {word: row for row, word in enumerate(self.words)}
        self.left_out = LeftOut()
        if model is not None:
            self._fit_for(model)

    @classmethod
    def build(
        cls,
        model: CosDisc | str | Path,
        words: Iterable[str] | Path | None = None,
        *,
        corpus: "Corpus | None" = None,
        size: int = 20_000,
        max_contexts: int = 16,
        space: SpaceName | None = None,
        seed: int = 0,
        columns: Columns | None = None,
    ) -> "WordIndex":
        """Index `words`, or the `size` most frequent words of the model's table.

        With a `corpus`, a word's vector is the mean of up to `max_contexts` uses; otherwise the
        word stands alone. `space` is "adapted" (the fit's vectors, corrected for words out of
        context), "fit" (as `encode` gives them) or "plain". By default it is "plain" with a corpus
        or a tuned sentence model, and else "adapted". Words that the corpus lacks are left out,
        except in "adapted", where they stand alone.
        `columns={"text": …}` names the corpus's column, if it is a table.
        """
        model = model if isinstance(model, CosDisc) else CosDisc.from_pretrained(model)
        if not model.preprocessor.has_targets:
            raise InputError('An index needs a model at level "word".')
        space = space or _default_space(model, corpus is not None)
        check_choice("space", space, get_args(SpaceName))
        check_positive("size", size)
        check_positive("max_contexts", max_contexts)
        language, left_out = model.frequencies.language, LeftOut()
        entries = _word_list(model.frequencies.most_frequent(size) if words is None else words)
        entries = _readable(model, entries, left_out)
        model.fit.lexicon.look_up([(word, language) for word in entries]).check_coverage()
        uses: dict[str, list[Use]] = {}
        if corpus is not None:
            finder = WordFinder(entries, language, inflected=False)
            uses, unread = search_corpus(corpus, finder, max_contexts, seed, text_column(columns))
            left_out.merge(unread)
            if not uses:
                raise InputError("The corpus has none of the words. Check it, and the language.")
            # Only "adapted" corrects words alone. Elsewhere they would be each other's neighbours.
            lost = "contexts of words indexed alone" if space == "adapted" else "words"
            for word in entries:
                if word not in uses:
                    left_out.add(f"{lost}, as the corpus lacks them", word)
            entries = [word for word in entries if space == "adapted" or word in uses]
        embedder = Space(_pipeline(model, space), model.preprocessor.prompt)
        if space == "adapted":
            embedder = embedder.adapted(whiten=corpus is None)
        vectors = embedder.embed([uses.get(word) or [_alone(word, language)] for word in entries])
        config = IndexConfig.of(model, space, from_corpus=corpus is not None)
        index = cls(IndexContents(config, entries, vectors, embedder.corrections, model.fit), model)
        index.left_out = left_out
        return index

    def save(self, path: str | Path) -> None:
        """Write one file: `path` if that has an extension, else `path`/index.safetensors."""
        write_index(self._contents, path)

    @classmethod
    def load(cls, path: str | Path, model: CosDisc | None = None) -> "WordIndex":
        """Load an index. `model` encodes the queries that are not in it.

        It is needed only if the index's model is not on the Hub, or has its own frequency table.
        """
        return cls(read_index(path), model)

    @property
    def vectors(self) -> np.ndarray:
        """(words, d) float32."""
        return self._contents.vectors.numpy()

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self._row_of

    def encode(self, queries: Sequence[UseLike]) -> np.ndarray:
        """(n, d) vectors in this index's space, for words or for uses in context."""
        return self._vectors(self._parsed(queries)).numpy()

    def search(self, vectors: Vectors, top_k: int | None = 10) -> tuple[np.ndarray, np.ndarray]:
        """The (n, k) best scores for vectors from `encode`, and their positions in `words`."""
        check_positive("top_k", top_k)
        queries, documents = matrices(vectors, self._contents.vectors)
        scores, rows = exact_search(
            queries.float().cpu(), documents.float().cpu(), top_k or len(self)
        )
        return scores.numpy(), rows.numpy()

    def most_similar(
        self, query: UseLike, top_k: int | None = 10, *, exclude: bool = True
    ) -> Neighbours:
        """The words nearest to a word or a use. `exclude` omits that word, in any letter case."""
        uses = self._parsed([query])
        return self._ranked(self._vectors(uses), [uses], top_k, exclude)[0]

    def analogy(
        self,
        a: UseLike,
        b: UseLike,
        c: UseLike,
        top_k: int | None = 10,
        *,
        rule: Rule = "3cosadd",
        exclude: bool = True,
    ) -> Neighbours:
        """`a` is to `b` as `c` is to what? `rule` is "3cosadd" or "3cosmul"."""
        return self.analogies([(a, b, c)], top_k, rule=rule, exclude=exclude)[0]

    def analogies(
        self,
        questions: Sequence[Sequence[UseLike]],
        top_k: int | None = 10,
        *,
        rule: Rule = "3cosadd",
        exclude: bool = True,
    ) -> list[Neighbours]:
        """`analogy` for many (a, b, c) at once."""
        check_choice("rule", rule.lower(), get_args(Rule))
        if any(len(question) != 3 for question in questions):
            raise InputError("Each question needs three words.")
        uses = self._parsed([word for question in questions for word in question])
        triples = [uses[n : n + 3] for n in range(0, len(uses), 3)]
        vectors = self._vectors(uses).unflatten(0, (len(triples), 3))
        if rule.lower() == "3cosadd":
            targets = vectors[:, 1] - vectors[:, 0] + vectors[:, 2]
            return self._ranked(targets, triples, top_k, exclude)
        # The rule needs similarities within [−1, 1], so they are divided by their bound.
        longest = self._contents.vectors.norm(dim=-1).max()
        bounded = torch.nn.functional.normalize(vectors, dim=-1) / longest
        return self._ranked(bounded, triples, top_k, exclude, three_cos_mul)

    def _ranked(
        self,
        queries: Tensor,
        query_uses: Sequence[Sequence[Use]],
        top_k: int | None,
        exclude: bool,
        score: ScoreFunction = dot_products,
    ) -> list[Neighbours]:
        """The best words for each query. With `exclude`, not those of its `query_uses`."""
        check_positive("top_k", top_k)
        excluded = [
            {row for use in uses for row in self._rows_spelled(use.target)} if exclude else set()
            for uses in query_uses
        ]
        k = (top_k or len(self)) + max(map(len, excluded), default=0)
        best_scores, best_rows = exact_search(queries, self._contents.vectors, k, score)
        rankings = []
        for rows, scores, omit in zip(
            best_rows.tolist(), best_scores.tolist(), excluded, strict=True
        ):
            hits = zip(rows, scores, strict=True)
            rankings.append([(self.words[row], s) for row, s in hits if row not in omit][:top_k])
        return rankings

    def _parsed(self, queries: Sequence[UseLike]) -> list[Use]:
        def parse(query: UseLike) -> Use:
            if isinstance(query, str) and not has_markers(query):
                return _alone(_word(query), self._config.language)
            return parse_use(query, self._config.language).cleaned()

        return check_rows(parse, as_list(queries), "query {}".format)

    def _vectors(self, uses: Sequence[Use]) -> Tensor:
        """The stored vector of each use that has one. The model embeds the others."""
        rows = [self._stored_row(use) for use in uses]
        vectors = self._contents.vectors[[row or 0 for row in rows]]
        if missing := [n for n, row in enumerate(rows) if row is None]:
            vectors[missing] = self._space.embed([[uses[n]] for n in missing])
        return vectors

    def _stored_row(self, use: Use) -> int | None:
        """The row of a word out of context. A mean from a corpus serves it in any letter case."""
        if use.target != use.text:
            return None
        other_cases = self._rows_spelled(use.text) if self._config.from_corpus else []
        return self._row_of.get(use.text, min(other_cases, default=None))

    def _rows_spelled(self, word: str) -> list[int]:
        """The rows of `word` in every letter case."""
        return self._rows_by_spelling.get(spelling(word, self._config.language), [])

    @cached_property
    def _rows_by_spelling(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, word in enumerate(self.words):
            rows[spelling(word, self._config.language)].append(row)
        return rows

    @cached_property
    def _space(self) -> Space:
        """Made at the first query that needs the model, which it loads if none was given."""
        config, fit, model = self._config, self._contents.fit, self._model
        if model is None and fit and fit.hub_model:
            model = CosDisc(base_model_of(fit), fit)
        elif model is None and config.hub_model and config.method == "plain":
            model = CosDisc.plain(config.hub_model)
        if model is None:
            raise InputError(
                "This query is not in the index, so it needs the index's model: give it as model= "
                f"or --model. Its signature is {self.signature}"
            )
        if (fit := self._fit_for(model)) is not model.fit:
            model = CosDisc(model.backbone, fit)
        return Space(_pipeline(model, config.space), config.prompt, self._contents.corrections)

    def _fit_for(self, model: CosDisc) -> Fit:
        config, fit = self._config, self._contents.fit_for(model)
        if fit is None or not model.backbone.fingerprint.matches(config.fingerprint):
            raise InputError(
                f"This index was built with another model or fit, so it cannot answer this one's "
                f"queries. Its signature is {self.signature}, and the model's {model.signature}"
            )
        return fit


def _pipeline(model: CosDisc, space: str) -> Pipeline:
    if space == "plain":
        return Pipeline(model.backbone, model.fit.uncorrected(model.backbone))
    return model.pipeline


def _alone(word: str, language: str) -> Use:
    """A word out of context: the whole text is the target."""
    return Use(word, ((0, len(word)),), language)


def _readable(model: CosDisc, words: list[str], left_out: LeftOut) -> list[str]:
    """The entries that the model can read. If most are not, it is the wrong model for them."""
    entries = [_alone(word, model.frequencies.language) for word in words]
    readable = dict.fromkeys(use.text for use in model.preprocessor.readable(entries))
    unreadable = [word for word in words if word not in readable]
    if len(unreadable) > len(readable):
        raise InputError(
            f"The model cannot read {len(unreadable):,} of the {len(words):,} entries, such as "
            f"{excerpt(unreadable[0])}. Choose a model for their language."
        )
    for word in unreadable:
        left_out.add("entries that the model cannot read", word)
    return list(readable)


def _default_space(model: CosDisc, from_corpus: bool) -> SpaceName:
    if model.method == "plain":
        return "fit"
    return "plain" if from_corpus or model.backbone.is_sentence_model else "adapted"


def _word(word: str) -> str:
    if not clean(check_text(word)) or has_markers(word):
        raise InputError(f"expected a word, got {excerpt(word)}.")
    return clean(word)


def _word_list(words: Iterable[str] | Path) -> list[str]:
    """The distinct cleaned words of a file, a list, or a mapping's keys."""
    if isinstance(words, Path):
        words = read_word_list(words)
    elif isinstance(words, Mapping):
        words = list(words)
    cleaned = check_rows(_word, as_list(words))
    if not cleaned:
        raise InputError("The word list is empty. Give some words, or none for the most frequent.")
    return list(dict.fromkeys(cleaned))
