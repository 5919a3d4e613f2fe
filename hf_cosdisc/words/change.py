"""Ranking words by how much their meaning differs between periods."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from scipy.special import expit

from hf_cosdisc.errors import InputError, LeftOut, as_list, check_choice, check_rows, check_seed
from hf_cosdisc.fits.card import estimate
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.formula.statistics import holm, spearman
from hf_cosdisc.inputs.targets import Use, check_text
from hf_cosdisc.io.columns import Columns
from hf_cosdisc.io.parts import parts
from hf_cosdisc.io.terminal import for_stdout, progress, text_table
from hf_cosdisc.model import CosDisc
from hf_cosdisc.words.change_measures import Estimate, History, Measure
from hf_cosdisc.words.periods import Period, Periods, Sampling
from hf_cosdisc.words.senses import (
    around_target,
    check_is_for_words,
    save_result,
    sense_calibration,
    sense_labels,
    threshold_shifts,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_USES, MAX_USES, MAX_WORDS = 5, 1000, 5000
_EXAMPLES = 3
_USES_AT_ONCE = 2000
# If the model cannot read more than this share of a period's uses, the rest do not represent it.
_MAX_UNREADABLE_SHARE = 0.25

# A word's uses in each period, earliest first.
Sample = dict[str, list[Use]]


@dataclass(frozen=True)
class WordChange:
    """One word's result. Its fields are described in `ChangeRanking`."""

    word: str
    change: float
    interval: tuple[float, float]
    p_value: float
    uncorrected_p_value: float
    uses: tuple[int, ...]
    frequency: float
    before: list[str]
    after: list[str]
    chance: float
    shift: str
    trajectory: dict[str, Estimate]


@dataclass(frozen=True, repr=False)
class ChangeRanking:
    """`changes` lists the words, most changed first. Printed, the ranking is a table.

    Each entry has its `word`, and:

    - `shift`: the first period after the word's largest change.
    - `change`, `interval`: the change across that boundary, and its 95% interval.
    - `chance`: the mean change when the periods are shuffled.
    - `before`, `after`: the marked uses that best show the difference.
    - `uncorrected_p_value`: accounts for trying every boundary.
    - `p_value`: also accounts for the number of words.
    - `trajectory`: for each period, the `change` since the first, its `interval` and `chance`.
    - `uses`: the number of uses in each period.
    - `frequency`: the word's share of all words.

    `periods` has the periods' names, earliest first. `reasons` says why each other word was
    skipped, and `left_out` has the forms, uses and rows that were not counted, by reason.
    """

    changes: list[WordChange]
    reasons: dict[str, str]
    measure: Measure
    signature: str
    periods: tuple[str, ...]
    left_out: LeftOut
    _samples: dict[str, Sample]

    @property
    def ranking(self) -> list[tuple[str, float]]:
        """(word, similarity) pairs, most changed first.

        The similarity is 1 − change, or −change for the measure "contrast".
        """
        unchanged = 0 if self.measure == "contrast" else 1
        return [(entry.word, unchanged - entry.change) for entry in self.changes]

    @property
    def skipped(self) -> list[str]:
        """The words that have `reasons`."""
        return list(self.reasons)

    @property
    def frequency_correlation(self) -> float:
        """Spearman's correlation of the similarities in `ranking` with word frequency.

        It is NaN if either is constant.
        """
        similarities = np.array([similarity for _, similarity in self.ranking])
        frequencies = np.array([entry.frequency for entry in self.changes])
        if any(np.allclose(series, series[:1], atol=0) for series in (similarities, frequencies)):
            return math.nan
        return spearman(similarities, frequencies)

    def to_dict(self) -> dict[str, Any]:
        """Everything, in JSON's types."""
        correlation = self.frequency_correlation
        return {
            "changes": list(map(asdict, self.changes)),
            "reasons": self.reasons,
            "measure": self.measure,
            "signature": self.signature,
            "periods": self.periods,
            "left_out": self.left_out.to_dict(),
            "frequency_correlation": None if math.isnan(correlation) else correlation,
        }

    def rows(self) -> list[list[str]]:
        """A header, and rows of text."""
        header = ["word", "change [95% interval]", "chance", "p", "shift", "uses"]
        rows = [[*header, "the most telling uses, before and after"]]
        for entry in self.changes:
            amount = estimate(entry.change, entry.interval, ".4f")
            p_value = "<0.001" if entry.p_value < 0.001 else f"{entry.p_value:.3f}"
            cut = self.periods.index(entry.shift)
            uses = f"{sum(entry.uses[:cut])} + {sum(entry.uses[cut:])}"
            cells = [entry.word, amount, f"{entry.chance:.4f}", p_value, entry.shift, uses]
            rows.append([*cells, around_target(entry.before[0])])
            rows.append([""] * len(cells) + [around_target(entry.after[0])])
        rows += [[word, "skipped", "", "", "", "", reason] for word, reason in self.reasons.items()]
        # Two periods have only one place for a shift.
        return rows if len(self.periods) > 2 else [row[:4] + row[5:] for row in rows]

    def trajectory_rows(self) -> list[list[str]]:
        """A header, and a row of text for each word and period."""
        rows = [["word", "period", "uses", "change from the first [95% interval]", "chance"]]
        for entry in self.changes:
            for number, (period, point) in enumerate(entry.trajectory.items()):
                amount = estimate(point.change, point.interval, ".4f")
                uses = str(entry.uses[self.periods.index(period)])
                rows.append(
                    ["" if number else entry.word, period, uses, amount, f"{point.chance:.4f}"]
                )
        return rows

    def records(self) -> list[dict[str, Any]]:
        """A row for each use: its word's result, its period's, and its `file` and `line`."""
        records = []
        for entry in self.changes:
            of_word = {"word": entry.word, **_columns(entry), "shift": entry.shift}
            of_word |= {"p_value": entry.p_value, "uncorrected_p_value": entry.uncorrected_p_value}
            for period, point in entry.trajectory.items():
                cells = of_word | {"period": period} | _columns(point, "period_")
                records += [cells | use.record() for use in self._samples[entry.word][period]]
        return records

    def figure(self) -> "Figure":
        """The most changed words with their intervals; with over two periods, as trajectories."""
        from hf_cosdisc.words.figures import change_figure

        return change_figure(self)

    def save(self, path: str | Path) -> None:
        """Write the figure as .pdf, .svg or .png, or the `records` as .csv."""
        save_result(self.records, self.figure, path)

    @for_stdout
    def __repr__(self) -> str:
        tables = [self.rows(), *([self.trajectory_rows()] if len(self.periods) > 2 else [])]
        return "\n".join(["\n\n".join(map(text_table, tables)), *self.left_out.notes()])


def _columns(result: WordChange | Estimate, prefix: str = "") -> dict[str, float]:
    low, high = result.interval
    cells = {"change": result.change, "low": low, "high": high, "chance": result.chance}
    return {prefix + name: cell for name, cell in cells.items()}


def rank_change(
    model: CosDisc,
    before: "Period | None" = None,
    after: "Period | None" = None,
    words: Sequence[str] | None = None,
    *,
    periods: "Periods | None" = None,
    bin_width: int | str | None = None,
    measure: Measure | None = None,
    uses: int = 50,
    seed: int = 0,
    forms: Mapping[str, Sequence[str]] | None = None,
    columns: Columns | None = None,
) -> ChangeRanking:
    """Rank words by how much their uses differ between periods, and find when each shifted.

    Args:
        model: A CosDisc at level "word", in the texts' language.
        before, after: Two periods. Each is a corpus, a mapping from each word to its uses, or a
            file of uses. `before` alone is read as `periods`.
        words: The words to rank, which a corpus may have in any inflected form. With given uses,
            all by default.
        periods: Up to 100 periods instead, in a list or under their names. Or a table, DataFrame
            or folder, of texts or of uses, with a column called period, grouping, date or year.
        bin_width: Puts a table's dates into bins: a number of years, or a text such as "6 months".
        measure: "divergence", "pairwise", "prototype", "contrast" or "senses". The first and last
            need a threshold. By default "divergence", or "prototype" if the fit has none.
        uses: The most uses of a word to sample from each period. A period is ignored if it has
            fewer than five, or fewer than `uses` if that is lower.
        seed: Seeds the samples, the intervals and the p-values.
        forms: For a word, the forms to count in a corpus besides itself, as in
            {"leave": ["leaves", "left"]}. By default, those that are not also other words.
        columns: The columns of files of uses, as in {"word": "target", "text": "example",
            "period": "year"}, or a corpus's "text".

    Example:
        >>> print(rank_change(model, Path("1990s.txt"), Path("2020s.txt"), ["mouse"]))
    """
    check_is_for_words(model)
    if measure is None:
        measure = (
            "divergence"
            if model.fit.calibration_for(*[model.fit.lexicon.language] * 2)
            else "prototype"
        )
    check_choice("measure", measure, get_args(Measure))
    if not 2 <= uses <= MAX_USES:
        raise InputError(f"uses must be from 2 to {MAX_USES:,}, not {uses}.")
    check_seed(seed)
    if measure in ("divergence", "senses"):
        sense_calibration(model, [], "Or choose another measure.")
    if (periods is None) == (before is None) or (before is None and after is not None):
        raise InputError("Give either before and after, or periods=.")
    if periods is None:
        periods = before if after is None else {"before": before, "after": after}
    if words is not None:
        words = _distinct_words(as_list(words, "words"))
    sampling = Sampling(model.preprocessor, words, uses, seed, forms, columns, bin_width)
    drawn = sampling.draw(periods)
    words = _distinct_words(list(chain(*drawn.values()) if words is None else sampling.words or ()))
    samples = {word: {name: drawn[name].get(word, []) for name in drawn} for word in words}
    sides = [list(chain(*by_word.values())) for by_word in drawn.values()]
    large = [side for side in sides if len(side) >= MIN_USES]  # A sparse bin may have a stray text.
    check_languages(model.backbone, model.fit, list(chain(*sides)), *large)

    samples, reasons = _usable(model, samples, min(uses, MIN_USES), sampling.left_out)
    if samples and model.fit.lexicon.given is None and (table := sampling.counted_table()):
        model = CosDisc(model.backbone, model.fit.with_frequencies(table))
    changes = _changes(model, samples, measure, seed)
    changes.sort(key=lambda entry: -entry.change)
    return ChangeRanking(
        changes, reasons, measure, model.signature, tuple(drawn), sampling.left_out, samples
    )


def _distinct_words(words: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(check_rows(check_text, words, "word {}".format)))
    if len(distinct) > MAX_WORDS:
        raise InputError(f"There are {len(distinct):,} words; the limit is {MAX_WORDS:,}.")
    return distinct


def _usable(
    model: CosDisc, samples: dict[str, Sample], min_uses: int, left_out: LeftOut
) -> tuple[dict[str, Sample], dict[str, str]]:
    """Each word's readable uses in the periods that have enough, or else why it is skipped."""
    usable, reasons = {}, {}
    for word, sample in samples.items():
        enough = {name: uses for name, uses in sample.items() if len(uses) >= min_uses}
        if len(enough) < 2:
            counts = " + ".join(str(len(uses)) for uses in sample.values())
            reasons[word] = f"it needs {min_uses} uses in each of two periods, and has {counts}"
            continue
        readable = {name: model.preprocessor.readable(uses) for name, uses in enough.items()}
        needed = {name: (1 - _MAX_UNREADABLE_SHARE) * len(uses) for name, uses in enough.items()}
        if any(len(readable[name]) < max(min_uses, needed[name]) for name in enough):
            reasons[word] = "the model cannot read its characters"
            continue
        usable[word], kept = (
            {name: readable.get(name, []) for name in sample},
            set(chain(*readable.values())),
        )
        for name, uses in sample.items():
            if name not in enough:
                left_out.add(f"periods with under {min_uses} uses", f"{name} for {word}")
                continue
            for use in uses:
                if use not in kept:
                    left_out.add("uses that the model cannot read", around_target(use.marked))
    return usable, reasons


def likeness(model: CosDisc, measure: Measure, uses: list[Use], vectors: np.ndarray) -> np.ndarray:
    """(n, n) How alike the uses are, in the terms that `measure` compares them in."""
    scores: np.ndarray = vectors @ vectors.T
    if measure not in ("divergence", "senses"):
        return scores
    calibration = sense_calibration(model, [], "")
    shifts = threshold_shifts(calibration, uses)
    if measure == "divergence":
        return np.asarray(expit(calibration.sharpness * (scores - calibration.threshold - shifts)))
    labels = sense_labels(model, vectors, calibration.threshold, shifts)
    return np.asarray(labels[:, None] == labels, float)


def _changes(
    model: CosDisc, samples: dict[str, Sample], measure: Measure, seed: int
) -> list[WordChange]:
    """Each word's change, with its p-value corrected for the number of words by Holm's method."""
    resolution = max(2000, 150 * len(samples))  # So that a corrected p-value can reach 0.01.
    changes = []
    for word, uses, vectors in _word_vectors(model, samples):
        counts = {name: len(listed) for name, listed in samples[word].items()}
        names = [name for name in counts if counts[name]]
        periods = np.repeat(range(len(names)), [counts[name] for name in names])
        history = History(measure, likeness(model, measure, uses, vectors), periods, seed)
        cut, p_value = history.largest_shift(resolution)
        across, split = history.across(cut), int((periods < cut).sum())
        # How much more each use is like the earlier side than like the later one.
        leaning = vectors @ (vectors[:split].mean(0) - vectors[split:].mean(0))
        frequencies = model.fit.lexicon.look_up([(use.target, use.language) for use in uses])
        changes.append(
            WordChange(
                word=word,
                change=across.change,
                interval=across.interval,
                p_value=p_value,
                uncorrected_p_value=p_value,
                uses=tuple(counts.values()),
                frequency=float(2 ** frequencies.log.mean()),
                before=_top_examples(uses[:split], leaning[:split]),
                after=_top_examples(uses[split:], -leaning[split:]),
                chance=across.chance,
                shift=names[cut],
                trajectory=dict(zip(names, history.trajectory(), strict=True)),
            )
        )
    corrected = holm(np.array([entry.p_value for entry in changes])).tolist()
    return [replace(entry, p_value=p) for entry, p in zip(changes, corrected, strict=True)]


def _word_vectors(
    model: CosDisc, samples: dict[str, Sample]
) -> Iterator[tuple[str, list[Use], np.ndarray]]:
    """Each word's uses, earliest first, and their vectors. Several words are embedded at once."""
    uses = {word: list(chain(*sample.values())) for word, sample in samples.items()}
    groups = list(parts(uses, lambda word: len(uses[word]), _USES_AT_ONCE))
    for words in progress("Comparing", groups, unit="part"):
        vectors = model.encode([use for word in words for use in uses[word]]).astype(float)
        ends = np.cumsum([len(uses[word]) for word in words])
        for word, rows in zip(words, np.split(vectors, ends[:-1]), strict=True):
            yield word, uses[word], rows


def _top_examples(uses: list[Use], scores: np.ndarray) -> list[str]:
    return [uses[row].marked for row in np.argsort(-scores, kind="stable")[:_EXAMPLES]]
