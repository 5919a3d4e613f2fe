"""Ranking words by how much their meaning differs between two periods."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from hf_cosdisc.artifact.languages import check_languages
from hf_cosdisc.artifact.summary import estimate
from hf_cosdisc.encoding.targets import Use, check_text
from hf_cosdisc.errors import InputError, as_list, check_choice, check_rows, check_seed
from hf_cosdisc.formula import change
from hf_cosdisc.formula.change import MEASURES, MeasureName, UseScores
from hf_cosdisc.formula.significance import holm
from hf_cosdisc.formula.statistics import spearman
from hf_cosdisc.frequency.corpus import rereadable
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.model import CosDisc
from hf_cosdisc.runtime.parts import parts
from hf_cosdisc.runtime.progress import progress
from hf_cosdisc.words.excerpts import around_target
from hf_cosdisc.words.periods import Period, Sampling, counted_table
from hf_cosdisc.words.senses import check_is_for_words, clustered, threshold_for

FEWEST_USES, MAX_USES, MAX_WORDS = 5, 1000, 5000
_TELLING, _USES_AT_ONCE = 3, 2000


@dataclass(frozen=True)
class WordChange:
    """`change` is higher for more change, and `interval` is its 95% interval.

    `p_value` is corrected for the number of words, by Holm's method. `before` and `after` are the
    uses, marked, that most set their period apart. `frequency` is a share of the corpus.
    """

    word: str
    change: float
    interval: tuple[float, float]
    p_value: float
    uncorrected_p_value: float
    uses: tuple[int, int]
    frequency: float
    before: list[str]
    after: list[str]


@dataclass(frozen=True, repr=False)
class ChangeRanking:
    """`changes` has the most changed word first. `reasons` says why each other one was skipped.

    A change has `word`, `change` with its 95% `interval`, `p_value` (corrected for the number of
    words), `uncorrected_p_value`, `uses`, `frequency`, and the most telling uses `before` and
    `after`. Printed, the ranking is a table.
    """

    changes: list[WordChange]
    reasons: dict[str, str]
    measure: MeasureName
    signature: str

    @property
    def ranking(self) -> list[tuple[str, float]]:
        """(word, similarity of the periods), lowest first: 1 − change, or −change for contrast."""
        unchanged = 0 if self.measure == "contrast" else 1
        return [(own.word, unchanged - own.change) for own in self.changes]

    @property
    def skipped(self) -> list[str]:
        """The words that have `reasons`."""
        return list(self.reasons)

    @property
    def frequency_correlation(self) -> float:
        """Spearman's, of the similarity in `ranking` with frequency. NaN if either is constant."""
        similarities = np.array([similarity for _, similarity in self.ranking])
        frequencies = np.array([own.frequency for own in self.changes])
        if any(np.allclose(own, own[:1], atol=0) for own in (similarities, frequencies)):
            return math.nan
        return spearman(similarities, frequencies)

    def to_dict(self) -> dict[str, Any]:
        """Everything, in JSON's types."""
        found = self.frequency_correlation
        return asdict(self) | {"frequency_correlation": None if math.isnan(found) else found}

    def rows(self) -> list[list[str]]:
        """A header, and rows of text."""
        rows = [
            ["word", "change [95% interval]", "p", "uses", "the most telling use of each period"]
        ]
        for own in self.changes:
            amount = estimate(own.change, own.interval, ".3f")
            p_value = "<0.001" if own.p_value < 0.001 else f"{own.p_value:.3f}"
            cells = [own.word, amount, p_value, f"{own.uses[0]} + {own.uses[1]}"]
            rows.append([*cells, around_target(own.before[0])])
            rows.append([""] * len(cells) + [around_target(own.after[0])])
        return rows + [[word, "skipped", "", "", reason] for word, reason in self.reasons.items()]

    @for_stdout
    def __repr__(self) -> str:
        return text_table(self.rows())


def rank_change(
    model: CosDisc,
    before: Period,
    after: "Period | None" = None,
    words: Sequence[str] | None = None,
    *,
    measure: MeasureName = "pairwise",
    uses: int = 50,
    seed: int = 0,
) -> ChangeRanking:
    """Rank words by how much their uses differ between two periods.

    Args:
        model: A CosDisc at level "word", in the texts' language.
        before, after: Two corpora, or two mappings from each word to its uses. Or `before` alone:
            files of uses with their periods, or a folder of them, as DWUG publishes them.
        words: The words to rank, which a corpus may have in any inflected form. With given uses,
            all by default.
        measure: "pairwise", "prototype", "contrast", or "senses", which needs a threshold.
        uses: The most uses of a word to sample from each period. A word needs five, or this many.
        seed: Seeds the samples, the intervals and the p-values.

    Example:
        >>> print(rank_change(model, Path("1990s.txt"), Path("2020s.txt"), ["mouse"]))
    """
    check_is_for_words(model)
    check_choice("measure", measure, MEASURES)
    if not 2 <= uses <= MAX_USES:
        raise InputError(f"uses must be from 2 to {MAX_USES:,}, not {uses}.")
    check_seed(seed)
    threshold = (
        threshold_for(model, [], "Or choose another measure.") if measure == "senses" else None
    )
    wanted = None if words is None else _checked(as_list(words, "words"))
    before, after = rereadable(before), rereadable(after)
    first, second = Sampling(model.batcher, wanted, uses, seed).periods(before, after)
    wanted = _checked([*first, *second]) if wanted is None else wanted
    sides = ([use for word in wanted for use in own.get(word, ())] for own in (first, second))
    check_languages(model.backbone, model.fit, *sides)
    lexicon = model.fit.lexicon
    if lexicon.given is None and (table := counted_table(before, after, lexicon.language)):
        model = CosDisc(model.backbone, model.fit.with_frequencies(table))

    samples, reasons, fewest = {}, {}, min(uses, FEWEST_USES)
    for word in wanted:
        found = first.get(word, []), second.get(word, [])
        early, late = map(model.batcher.readable, found)
        if min(len(early), len(late)) >= fewest:
            samples[word] = early, late
        elif min(map(len, found)) >= fewest:
            reasons[word] = "the model cannot read its characters"
        else:
            counts = f"{len(found[0])} before and {len(found[1])} after"
            reasons[word] = f"it needs {fewest} uses in each period, and has {counts}"
    changes = sorted(
        _changes(model, samples, measure, threshold, seed), key=lambda own: -own.change
    )
    return ChangeRanking(changes, reasons, measure, model.signature)


def _checked(words: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(check_rows(check_text, words, "word {}".format)))
    if len(distinct) > MAX_WORDS:
        raise InputError(f"There are {len(distinct):,} words; the limit is {MAX_WORDS:,}.")
    return distinct


def _changes(
    model: CosDisc,
    samples: dict[str, tuple[list[Use], list[Use]]],
    measure: MeasureName,
    threshold: float | None,
    seed: int,
) -> list[WordChange]:
    # Enough shuffles that a word can reach 0.01 after the correction.
    shuffles, found = max(2000, 150 * len(samples)), []
    for word, vectors in _vectors(model, samples):
        labels = (
            np.zeros(len(vectors), int)
            if threshold is None
            else clustered(model, vectors, threshold)
        )
        scores = UseScores(vectors @ vectors.T, np.eye(labels.max() + 1)[labels])
        before, after = samples[word]
        is_before, random = np.arange(len(vectors)) < len(before), np.random.default_rng(seed)
        interval = change.interval(measure, scores, is_before, random)
        p_value = change.p_value(MEASURES[measure], scores, is_before, random, shuffles)
        # How much more each use is like the earlier period than like the later one.
        leaning = vectors @ (vectors[is_before].mean(0) - vectors[~is_before].mean(0))
        frequencies = model.fit.lexicon.look_up([(u.target, u.language) for u in before + after])
        found.append(
            WordChange(
                word=word,
                change=change.observed(MEASURES[measure], scores, is_before),
                interval=interval,
                p_value=p_value,
                uncorrected_p_value=p_value,
                uses=(len(before), len(after)),
                frequency=float(2 ** frequencies.log.mean()),
                before=_highest(before, leaning[is_before]),
                after=_highest(after, -leaning[~is_before]),
            )
        )
    corrected = holm(np.array([own.p_value for own in found])).tolist()
    return [replace(own, p_value=p) for own, p in zip(found, corrected, strict=True)]


def _vectors(
    model: CosDisc, samples: dict[str, tuple[list[Use], list[Use]]]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each word's earlier uses and then its later ones. Several words are embedded at once."""
    uses = {word: before + after for word, (before, after) in samples.items()}
    chunks = list(parts(uses, lambda word: len(uses[word]), _USES_AT_ONCE))
    for chunk in progress("Comparing", chunks, unit="part"):
        vectors = model.encode([use for word in chunk for use in uses[word]]).astype(float)
        ends = np.cumsum([len(uses[word]) for word in chunk])
        yield from zip(chunk, np.split(vectors, ends[:-1]), strict=True)


def _highest(uses: list[Use], values: np.ndarray) -> list[str]:
    return [uses[n].marked for n in np.argsort(-values, kind="stable")[:_TELLING]]
