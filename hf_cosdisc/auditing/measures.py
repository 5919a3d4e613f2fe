"""What an audit measures: agreement with people on pairs, and words' behaviour in a corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_cosdisc.data.pairs import LabelledPairs
from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.fits.fit import Fit, Result
from hf_cosdisc.fits.languages import calibrations_for
from hf_cosdisc.fits.unlabelled import WordStates, repeated_words
from hf_cosdisc.formula.calibration import best_threshold
from hf_cosdisc.formula.statistics import (
    Array,
    assign_folds,
    auc,
    bootstrap,
    classification,
    frequency_gap,
    held_out,
    pearson,
    spearman,
    trend,
)
from hf_cosdisc.frequency.lexicon import Frequencies
from hf_cosdisc.model import CosDisc

# The systems: cosine on the last layer, the fit without α, and the fit.
PLAIN, UNDISCOUNTED, DISCOUNTED = "plain", "undiscounted", "discounted"
MIN_REPEATED_WORDS = 20
_RECORDED = ("accuracy", "f1", "auc", "frequency_gap", "spearman", "pearson")

Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class System:
    """One system's scores and predictions for the pairs.

    `threshold` is the mean of the pairs' thresholds, or None if they were cross-validated.
    """

    scores: Array
    same: Array
    threshold: float | None


@dataclass(frozen=True, eq=False)
class ScoredPairs:
    """Labelled pairs with each system's scores. `coverage` is the share of words in the table."""

    pairs: LabelledPairs
    log_frequency: Array
    coverage: float
    systems: Mapping[str, System]


@dataclass(frozen=True)
class Performance:
    """One system's measures and their differences from plain cosine's, with 95% intervals."""

    measures: dict[str, float]
    intervals: dict[str, Interval]
    differences: dict[str, float]
    difference_intervals: dict[str, Interval]


def score_pairs(model: CosDisc, pairs: LabelledPairs, seed: int = 0) -> ScoredPairs:
    """Score the pairs with plain cosine, and with the fit where it differs from that."""
    fitted, plain, frequencies = zip(*model.pipeline.compare_with_plain(pairs), strict=True)
    words = Frequencies.joined(frequencies)
    words.check_coverage()
    scores = {PLAIN: np.concatenate([part.score for part in plain])}
    if model.method != "plain":
        cosines = np.concatenate([part.cosine for part in fitted])
        if model.fit.parameters.has_discount and not np.allclose(cosines, scores[PLAIN], atol=1e-5):
            scores[UNDISCOUNTED] = cosines
        scores[DISCOUNTED] = np.concatenate([part.score for part in fitted])

    calibrations = calibrations_for(model.backbone, model.fit, pairs.first, pairs.second)
    systems = {}
    for name, values in scores.items():
        if calibrations is None or calibrations.withheld:
            systems[name] = System(values, cross_validated(values, pairs, seed), None)
        else:
            thresholds = {
                PLAIN: calibrations.plain_threshold,
                UNDISCOUNTED: calibrations.undiscounted_threshold,
                DISCOUNTED: calibrations.threshold,
            }[name]
            systems[name] = System(values, values > thresholds, float(thresholds.mean()))
    log_frequency = np.concatenate([part.log_frequency for part in fitted])
    return ScoredPairs(pairs, log_frequency, words.coverage, systems)


def cross_validated(scores: Array, pairs: LabelledPairs, seed: int) -> Array:
    """Each pair's prediction, by the best threshold on the other folds."""
    same, labels = np.zeros(len(pairs), dtype=bool), pairs.scaled_labels
    for train, test in held_out(assign_folds(pairs.groups, 5, seed)):
        same[test] = scores[test] > best_threshold(scores[train], labels[train])
    return same


def performances(scored: ScoredPairs, seed: int, trends: bool = True) -> dict[str, Performance]:
    """Each system's measures, with paired bootstrap intervals."""

    def figures(weights: Array) -> dict[tuple[str, str, str], float]:
        """Every number to report, by its system, its measure and its kind."""
        by_system = {name: _measures(scored, name, weights, trends) for name in scored.systems}
        numbers = {}
        for name, measures in by_system.items():
            for key, value in measures.items():
                numbers[name, key, "value"] = value
                numbers[name, key, "difference"] = value - by_system[PLAIN][key]
        return numbers

    intervals = bootstrap(figures, scored.pairs.groups, seed)
    by_system = {name: Performance({}, {}, {}, {}) for name in scored.systems}
    for (name, key, kind), value in figures(np.ones(len(scored.pairs))).items():
        performance, (low, high) = by_system[name], intervals[name, key, kind]
        # Resampling adds noise, which only widens a gap, so its interval could miss its value.
        interval = min(low, value), max(high, value)
        if kind == "value":
            performance.measures[key], performance.intervals[key] = value, interval
        else:
            performance.differences[key], performance.difference_intervals[key] = value, interval
    return by_system


def _measures(scored: ScoredPairs, name: str, weights: Array, trends: bool) -> dict[str, float]:
    labels, frequency = scored.pairs.scaled_labels, scored.log_frequency
    scores, same = scored.systems[name].scores, scored.systems[name].same
    if scored.pairs.graded:
        measures = {f.__name__: f(scores, labels, weights) for f in (spearman, pearson)}
    else:
        measures = classification(same, labels, weights)
        measures["auc"] = auc(scores, labels, weights)
        measures["frequency_gap"] = frequency_gap(same, labels, frequency, weights)
    if trends:
        for label, rows in ("same", labels > 0.5), ("different", labels <= 0.5):
            slope, r = trend(frequency, scores, weights * rows)
            measures |= {f"slope_{label}": slope, f"r_{label}": r}
    return measures


def results_on(model: CosDisc, pairs: LabelledPairs, seed: int = 0) -> list[Result]:
    """The main measures of the fit and its baselines, for a fit's record."""
    scored = score_pairs(model, pairs, seed)
    return [
        Result(
            data=pairs.name,
            rows=len(pairs),
            system=name,
            measures={k: v for k, v in performance.measures.items() if k in _RECORDED},
            intervals={k: v for k, v in performance.intervals.items() if k in _RECORDED},
        )
        for name, performance in performances(scored, seed, trends=False).items()
    ]


@dataclass(frozen=True, eq=False)
class CorpusProfile:
    """For each repeated word of a corpus: its frequency, two kinds of norm, and self-similarity."""

    texts: int
    words: list[str]
    frequencies: Frequencies
    mean_of_norms: Array
    norm_of_mean: Array
    self_similarity: Array

    @classmethod
    def of(
        cls, backbone: Backbone, fit: Fit, texts: Sequence[str], seed: int
    ) -> "CorpusProfile | None":
        """`fit` is plain, at level `word`. None if too few words are repeated."""
        uses = repeated_words(fit.level_on(backbone), texts, seed)
        if len(uses) < MIN_REPEATED_WORDS:
            return None
        words = WordStates.read(backbone, fit, uses)
        words.frequencies.check_coverage()
        vectors = words.states[:, 0]
        norms = words.mean_of_norms(vectors), words.norm_of_mean(vectors)
        similarity = words.self_similarity(vectors)
        return cls(len(texts), list(uses), words.frequencies, *norms, similarity)

    def to_dict(self, seed: int) -> dict[str, Any]:
        """Each quantity's trend with log frequency, with a bootstrap interval for its slope."""
        x, is_stop = self.frequencies.log, self.frequencies.is_stop
        series = {
            "self_similarity": (self.self_similarity, np.ones(len(x), dtype=bool)),
            "norm_of_stop_words": (self.norm_of_mean, is_stop),
            "norm_of_other_words": (self.norm_of_mean, ~is_stop),
            "mean_of_norms_of_stop_words": (self.mean_of_norms, is_stop),
            "mean_of_norms_of_other_words": (self.mean_of_norms, ~is_stop),
        }

        def slopes(weights: Array) -> dict[str, float]:
            return {name: trend(x, y, weights * rows)[0] for name, (y, rows) in series.items()}

        intervals = bootstrap(slopes, [str(word) for word in range(len(x))], seed)
        trends = {}
        for name, (y, rows) in series.items():
            slope, r = trend(x[rows], y[rows])
            words, interval = int(rows.sum()), intervals[name]
            trends[name] = {"words": words, "slope": slope, "r": r, "slope_interval": interval}
        coverage = float(self.frequencies.seen.mean())
        return {"texts": self.texts, "words": len(x), "coverage": coverage, **trends}
