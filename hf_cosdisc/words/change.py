"""Ranking words by how much their meaning differs between two periods."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from hf_cosdisc.errors import InputError, LeftOut, as_list, check_choice, check_rows, check_seed
from hf_cosdisc.fits.card import estimate
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.formula.statistics import holm, spearman
from hf_cosdisc.frequency.corpus import rereadable
from hf_cosdisc.inputs.targets import Use, check_text
from hf_cosdisc.io.columns import Columns
from hf_cosdisc.io.parts import parts
from hf_cosdisc.io.terminal import for_stdout, progress, text_table
from hf_cosdisc.model import CosDisc
from hf_cosdisc.words import change_measures as change
from hf_cosdisc.words.change_measures import MEASURES, MeasureName, UseScores
from hf_cosdisc.words.periods import Period, Sampling
from hf_cosdisc.words.senses import around_target, check_is_for_words, clustered, threshold_for

FEWEST_USES, MAX_USES, MAX_WORDS = 5, 1000, 5000
_TELLING, _USES_AT_ONCE = 3, 2000
# Past this share of a period's uses, those that are left no longer stand for it.
_MOST_UNREADABLE = 0.25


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
    `after`. `periods` names the two, earlier first, and `left_out` has the forms, uses and rows
    that were not counted, by reason. Printed, the ranking is a table.
    """

    changes: list[WordChange]
    reasons: dict[str, str]
    measure: MeasureName
    signature: str
    periods: tuple[str, str] = ("before", "after")
    left_out: LeftOut = field(default_factory=LeftOut)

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
        correlation = self.frequency_correlation
        return asdict(self) | {
            "left_out": self.left_out.to_dict(),
            "frequency_correlation": None if math.isnan(correlation) else correlation,
        }

    def rows(self) -> list[list[str]]:
        """A header, and rows of text."""
        uses = f"uses ({' + '.join(self.periods)})"
        rows = [["word", "change [95% interval]", "p", uses, "the most telling use of each period"]]
        for own in self.changes:
            amount = estimate(own.change, own.interval, ".3f")
            p_value = "<0.001" if own.p_value < 0.001 else f"{own.p_value:.3f}"
            cells = [own.word, amount, p_value, f"{own.uses[0]} + {own.uses[1]}"]
            rows.append([*cells, around_target(own.before[0])])
            rows.append([""] * len(cells) + [around_target(own.after[0])])
        return rows + [[word, "skipped", "", "", reason] for word, reason in self.reasons.items()]

    @for_stdout
    def __repr__(self) -> str:
        return "\n".join([text_table(self.rows()), *self.left_out.notes()])


def rank_change(
    model: CosDisc,
    before: Period,
    after: "Period | None" = None,
    words: Sequence[str] | None = None,
    *,
    measure: MeasureName = "pairwise",
    uses: int = 50,
    seed: int = 0,
    forms: Mapping[str, Sequence[str]] | None = None,
    columns: Columns | None = None,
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
        forms: For a word, the forms to count in a corpus besides itself, as in
            {"leave": ["leaves", "left"]}. By default, those that are not also other words.
        columns: The columns of files of uses, as in {"word": "target", "text": "example",
            "period": "year"}, or a corpus's "text".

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
    sampling = Sampling(model.preprocessor, wanted, uses, seed, forms, columns)
    (earlier, first), (later, second) = sampling.two_periods(before, after).items()
    wanted = _checked([*first, *second] if sampling.words is None else list(sampling.words))
    sides = ([use for word in wanted for use in side.get(word, ())] for side in (first, second))
    check_languages(model.backbone, model.fit, *sides)

    samples, reasons, fewest = {}, {}, min(uses, FEWEST_USES)
    for word in wanted:
        early, late = first.get(word, []), second.get(word, [])
        if min(len(early), len(late)) < fewest:
            counts = f"{len(early)} before and {len(late)} after"
            reasons[word] = f"it needs {fewest} uses in each period, and has {counts}"
        elif readable := _readable(model, early, late, fewest, sampling.left_out):
            samples[word] = readable
        else:
            reasons[word] = "the model cannot read its characters"
    if samples and model.fit.lexicon.given is None and (table := sampling.counted_table()):
        model = CosDisc(model.backbone, model.fit.with_frequencies(table))
    changes = _changes(model, samples, measure, threshold, seed)
    changes.sort(key=lambda ranked: -ranked.change)
    periods = earlier, later
    return ChangeRanking(changes, reasons, measure, model.signature, periods, sampling.left_out)


def _readable(
    model: CosDisc, early: list[Use], late: list[Use], fewest: int, left_out: LeftOut
) -> tuple[list[Use], list[Use]] | None:
    """The uses that the model can read, or None if too many of a period's would be lost."""
    kept = model.preprocessor.readable(early), model.preprocessor.readable(late)
    for given, readable in zip((early, late), kept, strict=True):
        if len(readable) < max(fewest, (1 - _MOST_UNREADABLE) * len(given)):
            return None
    readable_uses = {*kept[0], *kept[1]}
    for use in early + late:
        if use not in readable_uses:
            left_out.add("uses that the model cannot read", around_target(use.marked))
    return kept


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
    # Fine enough that a word can reach 0.01 after the correction.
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
