"""Ranking words by how much their meaning differs between two periods."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any, get_args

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
from hf_cosdisc.words.change_measures import Measure, TwoSamples
from hf_cosdisc.words.periods import Period, Sampling
from hf_cosdisc.words.senses import around_target, check_is_for_words, sense_labels, sense_threshold

MIN_USES, MAX_USES, MAX_WORDS = 5, 1000, 5000
_EXAMPLES = 3
_USES_AT_ONCE = 2000
# If the model cannot read more than this share of a period's uses, the rest do not represent it.
_MAX_UNREADABLE_SHARE = 0.25

# A word's uses in the earlier period, and in the later one.
Sample = tuple[list[Use], list[Use]]


@dataclass(frozen=True)
class WordChange:
    """One word's result. Its fields are described in `ChangeRanking`."""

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
    words), `uncorrected_p_value`, `uses`, `frequency` (a share of the corpus), and the marked uses
    `before` and `after` that most set their period apart. `periods` names the two, earlier first,
    and `left_out` has the forms, uses and rows that were not counted, by reason. Printed, the
    ranking is a table.
    """

    changes: list[WordChange]
    reasons: dict[str, str]
    measure: Measure
    signature: str
    periods: tuple[str, str] = ("before", "after")
    left_out: LeftOut = field(default_factory=LeftOut)

    @property
    def ranking(self) -> list[tuple[str, float]]:
        """(word, similarity of the periods), lowest first: 1 − change, or −change for contrast."""
        unchanged = 0 if self.measure == "contrast" else 1
        return [(entry.word, unchanged - entry.change) for entry in self.changes]

    @property
    def skipped(self) -> list[str]:
        """The words that have `reasons`."""
        return list(self.reasons)

    @property
    def frequency_correlation(self) -> float:
        """Spearman's, of the similarity in `ranking` with frequency. NaN if either is constant."""
        similarities = np.array([similarity for _, similarity in self.ranking])
        frequencies = np.array([entry.frequency for entry in self.changes])
        if any(np.allclose(series, series[:1], atol=0) for series in (similarities, frequencies)):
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
        for entry in self.changes:
            amount = estimate(entry.change, entry.interval, ".3f")
            p_value = "<0.001" if entry.p_value < 0.001 else f"{entry.p_value:.3f}"
            cells = [entry.word, amount, p_value, f"{entry.uses[0]} + {entry.uses[1]}"]
            rows.append([*cells, around_target(entry.before[0])])
            rows.append([""] * len(cells) + [around_target(entry.after[0])])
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
    measure: Measure = "pairwise",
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
    check_choice("measure", measure, get_args(Measure))
    if not 2 <= uses <= MAX_USES:
        raise InputError(f"uses must be from 2 to {MAX_USES:,}, not {uses}.")
    check_seed(seed)
    threshold = None
    if measure == "senses":
        threshold = sense_threshold(model, [], "Or choose another measure.")
    if words is not None:
        words = _distinct_words(as_list(words, "words"))
    sampling = Sampling(model.preprocessor, words, uses, seed, forms, columns)
    periods = sampling.two_periods(rereadable(before), rereadable(after))
    (earlier_name, earlier), (later_name, later) = periods.items()
    words = _distinct_words([*earlier, *later] if sampling.words is None else list(sampling.words))
    samples = {word: (earlier.get(word, []), later.get(word, [])) for word in words}
    sides = [list(chain(*side)) for side in zip(*samples.values(), strict=True)]
    check_languages(model.backbone, model.fit, *sides)

    samples, reasons = _usable(model, samples, min(uses, MIN_USES), sampling.left_out)
    if samples and model.fit.lexicon.given is None and (table := sampling.counted_table()):
        model = CosDisc(model.backbone, model.fit.with_frequencies(table))
    changes = _changes(model, samples, measure, threshold, seed)
    changes.sort(key=lambda entry: -entry.change)
    names = earlier_name, later_name
    return ChangeRanking(changes, reasons, measure, model.signature, names, sampling.left_out)


def _distinct_words(words: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(check_rows(check_text, words, "word {}".format)))
    if len(distinct) > MAX_WORDS:
        raise InputError(f"There are {len(distinct):,} words; the limit is {MAX_WORDS:,}.")
    return distinct


def _usable(
    model: CosDisc, samples: dict[str, Sample], min_uses: int, left_out: LeftOut
) -> tuple[dict[str, Sample], dict[str, str]]:
    """The readable uses of the words that have enough, and why each other word is skipped."""
    usable, reasons = {}, {}
    for word, (before, after) in samples.items():
        if min(len(before), len(after)) < min_uses:
            counts = f"{len(before)} before and {len(after)} after"
            reasons[word] = f"it needs {min_uses} uses in each period, and has {counts}"
            continue
        readable = model.preprocessor.readable(before), model.preprocessor.readable(after)
        needed = [max(min_uses, (1 - _MAX_UNREADABLE_SHARE) * len(u)) for u in (before, after)]
        if len(readable[0]) < needed[0] or len(readable[1]) < needed[1]:
            reasons[word] = "the model cannot read its characters"
            continue
        usable[word], kept = readable, set(chain(*readable))
        for use in before + after:
            if use not in kept:
                left_out.add("uses that the model cannot read", around_target(use.marked))
    return usable, reasons


def _changes(
    model: CosDisc, samples: dict[str, Sample], measure: Measure, threshold: float | None, seed: int
) -> list[WordChange]:
    """Each word's change, with its p-value corrected for the number of words by Holm's method."""
    resolution = max(2000, 150 * len(samples))  # So that a corrected p-value can reach 0.01.
    changes = []
    for word, vectors in _word_vectors(model, samples):
        before, after = samples[word]
        is_before = np.arange(len(vectors)) < len(before)
        senses = None
        if threshold is not None:
            labels = sense_labels(model, vectors, threshold)
            senses = np.eye(labels.max() + 1)[labels]
        compared = TwoSamples(measure, vectors @ vectors.T, is_before, senses)
        random = np.random.default_rng(seed)
        interval, p_value = compared.interval(random), compared.p_value(random, resolution)
        # How much more each use is like the earlier period than like the later one.
        leaning = vectors @ (vectors[is_before].mean(0) - vectors[~is_before].mean(0))
        frequencies = model.fit.lexicon.look_up([(u.target, u.language) for u in before + after])
        changes.append(
            WordChange(
                word=word,
                change=compared.change(),
                interval=interval,
                p_value=p_value,
                uncorrected_p_value=p_value,
                uses=(len(before), len(after)),
                frequency=float(2 ** frequencies.log.mean()),
                before=_top_examples(before, leaning[is_before]),
                after=_top_examples(after, -leaning[~is_before]),
            )
        )
    corrected = holm(np.array([entry.p_value for entry in changes])).tolist()
    return [replace(entry, p_value=p) for entry, p in zip(changes, corrected, strict=True)]


def _word_vectors(model: CosDisc, samples: dict[str, Sample]) -> Iterator[tuple[str, np.ndarray]]:
    """Each word's vectors, those of its earlier uses first. Several words are embedded at once."""
    uses = {word: before + after for word, (before, after) in samples.items()}
    groups = list(parts(uses, lambda word: len(uses[word]), _USES_AT_ONCE))
    for words in progress("Comparing", groups, unit="part"):
        vectors = model.encode([use for word in words for use in uses[word]]).astype(float)
        ends = np.cumsum([len(uses[word]) for word in words])
        yield from zip(words, np.split(vectors, ends[:-1]), strict=True)


def _top_examples(uses: list[Use], scores: np.ndarray) -> list[str]:
    return [uses[row].marked for row in np.argsort(-scores, kind="stable")[:_EXAMPLES]]
