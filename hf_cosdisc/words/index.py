"""`WordIndex`: nearest words and analogies."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from hf_cosdisc.fits.catalog import once_shipped
from hf_cosdisc.fits.resolve import base_model_of
from hf_cosdisc.formula.similarity import Vectors, matrices
from hf_cosdisc.formula.transform import Transform, whitening
from hf_cosdisc.frequency.corpus import Corpus, text_column
from hf_cosdisc.frequency.files import read_word_list
from hf_cosdisc.frequency.words import clean, spelling
from hf_cosdisc.inputs.batch import for_alpha
from hf_cosdisc.inputs.lemmas import WordFinder
from hf_cosdisc.inputs.targets import Use, UseLike, check_text, has_markers, parse_use
from hf_cosdisc.io.columns import Columns
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.parts import parts
from hf_cosdisc.io.terminal import progress
from hf_cosdisc.model import CosDisc
from hf_cosdisc.words import search as exact
from hf_cosdisc.words.index_file import About, Contents, read_index, write_index

SpaceName = Literal["adapted", "fit", "plain"]
_REFERENCE_WORDS, _REFERENCE_STRIDE, _FEWEST_REFERENCE_WORDS = 2000, 10, 50
_USES_AT_ONCE = 20_000


def alone(word: str, language: str) -> Use:
    return Use(word, ((0, len(word)),), language)


def _frequent_words(model: CosDisc, count: int) -> list[Use]:
    """Of the table's `count` commonest words, those that the model can read, each alone."""
    table = model.frequencies
    return model.preprocessor.readable(
        [alone(w, table.language) for w in table.most_frequent(count)]
    )


@dataclass(frozen=True, eq=False)
class Space:
    """A model's vectors. `tensors` may hold an `offset` for words alone, and a rescaling."""

    model: CosDisc
    prompt: str
    tensors: Mapping[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, model: CosDisc, kind: str, prompt: str, tensors: Mapping[str, Tensor]) -> "Space":
        plain = CosDisc(model.backbone, model.fit.uncorrected(model.backbone))
        return cls(plain if kind == "plain" else model, prompt, tensors)

    def adapted(self, rescale: bool) -> "Space":
        """Centre words alone on their own mean, and even out their variance if `rescale`.

        A fit is made on words in sentences. Out of one, all words share an offset and a few strong
        directions, which drown their meanings. Both are measured on a fixed sample of the table,
        so a score does not depend on what else is in the index.
        """
        words = _frequent_words(self.model, _REFERENCE_WORDS * _REFERENCE_STRIDE)
        if len(words) < _FEWEST_REFERENCE_WORDS:
            return self
        vectors = self._raw(words[:: -(-len(words) // _REFERENCE_WORDS)])
        rescaling = Transform().rescaled(*whitening(vectors, torch.ones(len(vectors))))
        return replace(
            self, tensors={"offset": vectors.mean(0), **(rescaling.tensors if rescale else {})}
        )

    def embed(self, groups: Sequence[Sequence[Use]]) -> Tensor:
        """(groups, width): the mean of each group's uses, normalised, and divided by its α."""
        rescaling = Transform(basis=self.tensors.get("basis"), gain=self.tensors.get("gain"))
        head, found = replace(self.model.fit, transform=rescaling).head(), []
        for part in progress("Indexing", list(parts(groups, len, _USES_AT_ONCE)), unit="part"):
            raw = self._raw([use for group in part for use in group])
            means = torch.stack([own.mean(0) for own in raw.split(list(map(len, part)))])
            frequencies = self.model.fit.lexicon.look_up(
                [(own[0].target, own[0].language) for own in part]
            )
            found.append(head(means[:, None], *for_alpha(frequencies)))
        return torch.cat(found)

    def _raw(self, uses: Sequence[Use]) -> Tensor:
        fit, level = self.model.fit, replace(self.model.preprocessor, prompt=self.prompt)
        batch = level.batch(uses).checked(lambda number: excerpt(uses[number].target))
        vectors = fit.transform(self.model.encoder.pooled(batch, fit.parameters.layers)).cpu()
        if "offset" in self.tensors:
            vectors[[use.target == use.text for use in uses]] -= self.tensors["offset"]
        return vectors


Neighbours = list[tuple[str, float]]
Rule = Literal["3cosadd", "3cosmul"]


class WordIndex:
    """One vector for each word, searched exactly. A score is the dot product of two vectors.

    After `build`, `left_out` has the entries and forms that were not used, by reason.

    Example:
        >>> index = WordIndex.build(model, ["king", "queen", "man", "woman", "stream"])
        >>> index.most_similar("The river <t>bank</t>.", top_k=1)
        >>> index.analogy("man", "king", "woman")
    """

    def __init__(self, contents: Contents, model: CosDisc | None = None) -> None:
        self._contents, self._about, self._model = contents, contents.about, model
        self.words, self.signature = contents.words, contents.about.signature
        self._numbers = {word: number for number, word in enumerate(self.words)}
        self.left_out = LeftOut()
        if model is not None:
            self._check(model)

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
        language = model.frequencies.language
        left_out = LeftOut()
        entries = _checked(model.frequencies.most_frequent(size) if words is None else words)
        listed = _readable(model, entries, left_out)
        model.fit.lexicon.look_up([(word, language) for word in listed]).check_coverage()
        uses: dict[str, list[Use]] = {}
        if corpus is not None:
            finder = WordFinder(listed, language, inflected=False)
            uses, not_searched = search_corpus(
                corpus, finder, max_contexts, seed, text_column(columns)
            )
            left_out.merge(not_searched)
            if not uses:
                raise InputError("The corpus has none of the words. Check it, and the language.")
            # Only "adapted" corrects words alone. Elsewhere they would be each other's neighbours.
            stand_alone = space == "adapted"
            reason = "contexts of words indexed alone" if stand_alone else "words"
            for word in listed:
                if word not in uses:
                    left_out.add(f"{reason}, as the corpus lacks them", word)
            listed = [word for word in listed if stand_alone or word in uses]
        own = Space.of(model, space, model.preprocessor.prompt, {})
        own = own.adapted(rescale=corpus is None) if space == "adapted" else own
        about = About(
            signature=model.signature,
            hub_model=model.fit.hub_model,
            fingerprint=model.backbone.fingerprint,
            method=model.fit.method,
            fit=model.fit.digest,
            language=language,
            from_corpus=corpus is not None,
            space=space,
            prompt=own.prompt,
        )
        vectors = own.embed([uses.get(word) or [alone(word, language)] for word in listed])
        index = cls(Contents(about, listed, vectors, dict(own.tensors), model.fit), model)
        index.left_out = left_out
        return index

    def save(self, path: str | Path) -> None:
        """Write one file: `path` if that has an ending, else `path`/index.safetensors."""
        write_index(self._contents, path)

    @classmethod
    def load(cls, path: str | Path, model: CosDisc | None = None) -> "WordIndex":
        """`model` embeds queries that are not in the index. One on the Hub is found by itself."""
        return cls(read_index(path), model)

    @property
    def vectors(self) -> np.ndarray:
        """(words, d) float32."""
        return self._contents.vectors.numpy()

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return word in self._numbers

    def encode(self, queries: Sequence[UseLike]) -> np.ndarray:
        """(n, d) vectors in this index's space, for words or for uses in context."""
        return self._vectors(self._parsed(queries)).numpy()

    def search(self, vectors: Vectors, top_k: int | None = 10) -> tuple[np.ndarray, np.ndarray]:
        """The (n, k) best scores for vectors from `encode`, and their positions in `words`."""
        check_positive("top_k", top_k)
        queries, documents = matrices(vectors, self._contents.vectors)
        scores, numbers = exact.top_k(
            queries.float().cpu(), documents.float().cpu(), top_k or len(self)
        )
        return scores.numpy(), numbers.numpy()

    def most_similar(
        self, query: UseLike, top_k: int | None = 10, *, exclude: bool = True
    ) -> Neighbours:
        """The words nearest to a word or a use. `exclude` leaves out its own, in any case."""
        uses = self._parsed([query])
        return self._ranked(self._vectors(uses), [uses], top_k, exclude, exact.products)[0]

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
        asked = [uses[n : n + 3] for n in range(0, len(uses), 3)]
        vectors = self._vectors(uses).unflatten(0, (len(asked), 3))
        if rule.lower() == "3cosadd":
            targets = vectors[:, 1] - vectors[:, 0] + vectors[:, 2]
            return self._ranked(targets, asked, top_k, exclude, exact.products)
        # The rule needs similarities within [−1, 1], so they are divided by their bound.
        longest = self._contents.vectors.norm(dim=-1).max()
        bounded = torch.nn.functional.normalize(vectors, dim=-1) / longest
        return self._ranked(bounded, asked, top_k, exclude, _three_cos_mul)

    def _ranked(
        self,
        queries: Tensor,
        asked: Sequence[Sequence[Use]],
        top_k: int | None,
        exclude: bool,
        score: Callable[[Tensor, Tensor], Tensor],
    ) -> list[Neighbours]:
        check_positive("top_k", top_k)
        banned = [
            {n for use in uses if exclude for n in self._spelled(use.target)} for uses in asked
        ]
        wanted = (top_k or len(self)) + max(map(len, banned), default=0)
        scores, numbers = exact.top_k(queries, self._contents.vectors, wanted, score)
        return [
            [(self.words[n], s) for n, s in zip(row, own, strict=True) if n not in ban][:top_k]
            for row, own, ban in zip(numbers.tolist(), scores.tolist(), banned, strict=True)
        ]

    def _parsed(self, queries: Sequence[UseLike]) -> list[Use]:
        def parse(query: UseLike) -> Use:
            if isinstance(query, str) and not has_markers(query):
                return alone(_word(query), self._about.language)
            return parse_use(query, self._about.language).cleaned()

        return check_rows(parse, as_list(queries), "query {}".format)

    def _vectors(self, uses: Sequence[Use]) -> Tensor:
        stored = [self._stored(use) for use in uses]
        vectors = self._contents.vectors[[number or 0 for number in stored]]
        if new := [n for n, number in enumerate(stored) if number is None]:
            vectors[new] = self._space.embed([[uses[n]] for n in new])
        return vectors

    def _stored(self, use: Use) -> int | None:
        """The position of a word alone. A corpus's mean stands for the word in any letter case."""
        if use.target != use.text:
            return None
        same = self._spelled(use.text) if self._about.from_corpus else []
        return self._numbers.get(use.text, next(iter(same), None))

    def _spelled(self, word: str) -> list[int]:
        return self._spellings.get(spelling(word, self._about.language), [])

    @cached_property
    def _spellings(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for number, word in enumerate(self.words):
            found[spelling(word, self._about.language)].append(number)
        return found

    @cached_property
    def _space(self) -> Space:
        about, fit, model = self._about, self._contents.fit, self._model
        if model is None and fit and fit.hub_model:
            model = CosDisc(base_model_of(fit), fit)
        elif model is None and about.hub_model and about.method == "plain":
            model = CosDisc.plain(about.hub_model)
        if model is None:
            raise InputError(
                "This query is not in the index, so it needs the index's model: give it as model= "
                f"or --model. Its signature is {self.signature}"
            )
        self._check(model)
        own = model if model.fit.digest == about.fit else CosDisc(model.backbone, fit or model.fit)
        return Space.of(own, about.space, about.prompt, self._contents.tensors)

    def _check(self, model: CosDisc) -> None:
        about, fit = self._about, self._contents.fit
        # A shipped fit that has been rebuilt since stands for the one that the index carries.
        is_successor = fit and fit.method == model.method and model.preprocessor.has_targets
        is_same = model.fit.digest == about.fit or (
            is_successor and once_shipped(about.hub_model or "", model.fit.digest)
        )
        if not is_same or not model.backbone.fingerprint.matches(about.fingerprint):
            raise InputError(
                f"This index was built with another model or fit, so it cannot answer this one's "
                f"queries. Its signature is {self.signature}, and the model's {model.signature}"
            )


def _readable(model: CosDisc, words: list[str], left_out: LeftOut) -> list[str]:
    """The entries that the model can read. If most are not, it is the wrong model for them."""
    entries = [alone(word, model.frequencies.language) for word in words]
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


def _three_cos_mul(questions: Tensor, documents: Tensor) -> Tensor:
    """Levy and Goldberg (2014), with similarities shifted to [0, 1]."""
    a, b, c = (((exact.products(q, documents) + 1) / 2).clamp_(min=0) for q in questions.unbind(1))
    return b * c / (a + 0.001)


def _word(word: str) -> str:
    if not clean(check_text(word)) or has_markers(word):
        raise InputError(f"expected a word, got {excerpt(word)}.")
    return clean(word)


def _checked(words: Iterable[str] | Path) -> list[str]:
    if isinstance(words, Path):
        words = read_word_list(words)
    listed = list(
        dict.fromkeys(
            check_rows(_word, as_list(list(words) if isinstance(words, Mapping) else words))
        )
    )
    if not listed:
        raise InputError("The word list is empty. Give some words, or none for the most frequent.")
    return listed
