"""How well a fit and its baselines agree with people, with intervals."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hf_cosdisc.artifact.config import Result
from hf_cosdisc.data.pairs import LabelledPairs
from hf_cosdisc.measures import (
    Array,
    assign_folds,
    auc,
    best_threshold,
    bootstrap,
    classification,
    frequency_gap,
    held_out,
    pearson,
    spearman,
    trend,
)
from hf_cosdisc.model import CosDisc
from hf_cosdisc.pipeline.comparison import Comparison

PLAIN, UNDISCOUNTED, DISCOUNTED = "plain", "undiscounted", "discounted"
HEADLINE = ("accuracy", "f1", "auc", "frequency_gap", "spearman", "pearson")
_PAIRS_AT_ONCE = 4000

Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class System:
    """One way to score the pairs. With no `threshold`, its verdicts are cross-validated."""

    scores: Array
    same: Array
    threshold: float | None


@dataclass(frozen=True, eq=False)
class Scored:
    """Labelled pairs, and each system's scores. The first system is the baseline."""

    pairs: LabelledPairs
    log_frequency: Array
    coverage: float
    systems: Mapping[str, System]


@dataclass(frozen=True)
class Performance:
    """One system's measures, and their differences from the baseline's."""

    measures: dict[str, float]
    intervals: dict[str, Interval]
    differences: dict[str, float]
    difference_intervals: dict[str, Interval]


def score_pairs(model: CosDisc, pairs: LabelledPairs, seed: int = 0) -> Scored:
    """Score the pairs with plain cosine, and with the fit where it differs from that."""
    model.pipeline.check_coverage(pairs.uses)
    starts = range(0, len(pairs), _PAIRS_AT_ONCE)
    parts = [_compare(model, pairs, slice(start, start + _PAIRS_AT_ONCE)) for start in starts]
    fitted = [own for own, _ in parts]
    scores = {PLAIN: np.concatenate([plain.score for _, plain in parts])}
    if model.method != "plain":
        scores[UNDISCOUNTED] = np.concatenate([part.cosine for part in fitted])
        scores[DISCOUNTED] = np.concatenate([part.score for part in fitted])
    v = model.fit.parameters.verdict
    thresholds = (v.plain_threshold, v.undiscounted_threshold, v.threshold) if v else [None] * 3
    systems = {
        name: system(scores[name], threshold, pairs, seed)
        for name, threshold in zip(scores, thresholds, strict=False)
    }
    if model.fit.parameters.discount is None or np.array_equal(scores[PLAIN], scores[UNDISCOUNTED]):
        systems.pop(UNDISCOUNTED, None)
    log_frequency = np.concatenate([part.log_frequency for part in fitted])
    seen = [entry.seen for use in pairs.uses for entry in model.pipeline.words(use)]
    return Scored(pairs, log_frequency, sum(seen) / max(1, len(seen)), systems)


def system(scores: Array, threshold: float | None, pairs: LabelledPairs, seed: int = 0) -> System:
    """Scores with their verdicts, by `threshold` or else by thresholds from the other folds."""
    if threshold is not None:
        return System(scores, scores > threshold, threshold)
    same = np.zeros(len(pairs), dtype=bool)
    for train, test in held_out(assign_folds(pairs.groups, 5, seed)):
        same[test] = scores[test] > best_threshold(scores[train], pairs.shares[train])
    return System(scores, same, None)


def measure(scored: Scored, seed: int = 0, trends: bool = True) -> dict[str, Performance]:
    """Each system's measures, with paired bootstrap intervals."""
    baseline = next(iter(scored.systems))

    def everything(weights: Array) -> dict[str, float]:
        found = {name: _measures(scored, s, weights, trends) for name, s in scored.systems.items()}
        flat = {}
        for name, measures in found.items():
            for key, value in measures.items():
                flat[f"{name} {key}"], flat[f"{name} Δ{key}"] = value, value - found[baseline][key]
        return flat

    values = everything(np.ones(len(scored.pairs)))
    # Resampling adds noise, which only widens a gap, so its interval could miss its own value.
    intervals = {
        key: (min(low, values[key]), max(high, values[key]))
        for key, (low, high) in bootstrap(everything, scored.pairs.groups, seed).items()
    }
    keys = [key.split()[-1] for key in values if key.startswith(baseline) and "Δ" not in key]
    return {
        name: Performance(
            {key: values[f"{name} {key}"] for key in keys},
            {key: intervals[f"{name} {key}"] for key in keys},
            {key: values[f"{name} Δ{key}"] for key in keys},
            {key: intervals[f"{name} Δ{key}"] for key in keys},
        )
        for name in scored.systems
    }


def results_on(model: CosDisc, pairs: LabelledPairs, seed: int = 0) -> list[Result]:
    """The headline measures of the fit and its baselines, for a fit's record."""
    return as_results(pairs, measure(score_pairs(model, pairs, seed), seed, trends=False))


def as_results(pairs: LabelledPairs, performances: Mapping[str, Performance]) -> list[Result]:
    return [
        Result(
            data=pairs.name,
            rows=len(pairs),
            system=name,
            measures={key: value for key, value in own.measures.items() if key in HEADLINE},
            intervals={key: value for key, value in own.intervals.items() if key in HEADLINE},
        )
        for name, own in performances.items()
    ]


def _measures(scored: Scored, own: System, weights: Array, trends: bool) -> dict[str, float]:
    shares, frequency, scores = scored.pairs.shares, scored.log_frequency, own.scores
    if scored.pairs.graded:
        found = {f.__name__: f(scores, shares, weights) for f in (spearman, pearson)}
    else:
        found = classification(own.same, shares, weights)
        found["auc"] = auc(scores, shares, weights)
        found["frequency_gap"] = frequency_gap(own.same, shares, frequency, weights)
    for label, rows in (("same", shares > 0.5), ("different", shares <= 0.5)) if trends else ():
        found[f"slope_{label}"], found[f"r_{label}"] = trend(frequency, scores, weights * rows)
    return found


def _compare(model: CosDisc, pairs: LabelledPairs, rows: slice) -> tuple[Comparison, Comparison]:
    """The fit's comparison and plain cosine's."""
    first, second, own = pairs.first[rows], pairs.second[rows], model.fit.parameters
    pipeline, plain = model.pipeline, model.uncorrected().pipeline
    if not pipeline.has_targets:
        return pipeline.compare(model.reader, first, second), plain.compare(
            model.reader, first, second
        )
    # Both pool the same pieces, so one pass serves both.
    states = model.every_layer(first + second)
    entries = [pipeline.entry(use) for use in first + second]
    fitted = pipeline.compare_pooled(states[:, list(own.layers)], entries)
    return fitted, plain.compare_pooled(states[:, -1:], entries)
