"""What an audit measures: words' behaviour against their frequency, and agreement with people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hf_cosdisc.data.pairs import LabelledPairs
from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.fits.fit import Fit, Result
from hf_cosdisc.fits.languages import calibrations_for
from hf_cosdisc.fits.pipeline import Comparison, compare_vectors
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
from hf_cosdisc.inputs.batch import for_alpha
from hf_cosdisc.model import CosDisc


@dataclass(frozen=True, eq=False)
class Profile:
    """For each word of a corpus: its frequency, its two kinds of norm and its self-similarity."""

    MIN_WORDS: ClassVar[int] = 20

    texts: int
    log_frequency: Array
    is_stop: Array
    seen: Array
    mean_of_norms: Array
    norm_of_mean: Array
    self_similarity: Array

    @classmethod
    def of(cls, backbone: Backbone, fit: Fit, texts: Sequence[str], seed: int) -> "Profile | None":
        """`fit` is plain, at level `word`. None if too few words are repeated."""
        uses = repeated_words(fit.level_on(backbone), texts, seed)
        if len(uses) < cls.MIN_WORDS:
            return None
        words = WordStates.read(backbone, fit, uses)
        frequencies, vectors = words.frequencies, words.states[:, 0]
        frequencies.check_coverage()
        return cls(
            len(texts),
            frequencies.log,
            frequencies.is_stop,
            frequencies.seen,
            words.mean_of_norms(vectors),
            words.norm_of_mean(vectors),
            words.self_similarity(vectors),
        )

    def to_dict(self, seed: int) -> dict[str, Any]:
        x = self.log_frequency
        trends = {
            "self_similarity": (self.self_similarity, np.ones(len(x), dtype=bool)),
            "norm_of_stop_words": (self.norm_of_mean, self.is_stop),
            "norm_of_other_words": (self.norm_of_mean, ~self.is_stop),
            "mean_of_norms_of_stop_words": (self.mean_of_norms, self.is_stop),
            "mean_of_norms_of_other_words": (self.mean_of_norms, ~self.is_stop),
        }
        intervals = bootstrap(
            lambda weights: {
                name: trend(x, y, weights * rows)[0] for name, (y, rows) in trends.items()
            },
            list(map(str, range(len(x)))),
            seed,
        )
        found: dict[str, Any] = {
            "texts": self.texts,
            "words": len(x),
            "coverage": float(self.seen.mean()),
        }
        for name, (y, rows) in trends.items():
            slope, r = trend(x[rows], y[rows])
            found[name] = {
                "words": int(rows.sum()),
                "slope": slope,
                "r": r,
                "slope_interval": list(intervals[name]),
            }
        return found


PLAIN, UNDISCOUNTED, DISCOUNTED = "plain", "undiscounted", "discounted"
HEADLINE = ("accuracy", "f1", "auc", "frequency_gap", "spearman", "pearson")
_PAIRS_AT_ONCE = 4000

Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class System:
    """One way to score the pairs. With no `threshold`, its verdicts are cross-validated.

    Where languages have their own, it is their mean.
    """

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


class _Figure(NamedTuple):
    system: str
    measure: str
    is_difference: bool


def score_pairs(model: CosDisc, pairs: LabelledPairs, seed: int = 0) -> Scored:
    """Score the pairs with plain cosine, and with the fit where it differs from that."""
    starts = range(0, len(pairs), _PAIRS_AT_ONCE)
    parts = [_compare(model, pairs, slice(start, start + _PAIRS_AT_ONCE)) for start in starts]
    fitted, plain, frequencies = zip(*parts, strict=True)
    words = Frequencies.joined(frequencies)
    words.check_coverage()
    scores = {PLAIN: np.concatenate([part.score for part in plain])}
    if model.method != "plain":
        scores[UNDISCOUNTED] = np.concatenate([part.cosine for part in fitted])
        scores[DISCOUNTED] = np.concatenate([part.score for part in fitted])
    v = calibrations_for(model.backbone, model.fit, pairs.first, pairs.second)
    thresholds = {}
    if v and not v.withheld:
        thresholds[PLAIN] = v.plain_threshold
        thresholds[UNDISCOUNTED] = v.undiscounted_threshold
        thresholds[DISCOUNTED] = v.threshold
    systems = {name: system(own, thresholds.get(name), pairs, seed) for name, own in scores.items()}
    if not model.fit.parameters.has_discount or np.array_equal(scores[PLAIN], scores[UNDISCOUNTED]):
        systems.pop(UNDISCOUNTED, None)
    log_frequency = np.concatenate([part.log_frequency for part in fitted])
    return Scored(pairs, log_frequency, words.coverage, systems)


def system(scores: Array, threshold: Array | None, pairs: LabelledPairs, seed: int = 0) -> System:
    """Scores with their verdicts, by `threshold` or else by thresholds from the other folds."""
    if threshold is not None:
        return System(scores, scores > threshold, float(threshold.mean()))
    same = np.zeros(len(pairs), dtype=bool)
    for train, test in held_out(assign_folds(pairs.groups, 5, seed)):
        same[test] = scores[test] > best_threshold(scores[train], pairs.scaled_labels[train])
    return System(scores, same, None)


def measure(scored: Scored, seed: int = 0, trends: bool = True) -> dict[str, Performance]:
    """Each system's measures, with paired bootstrap intervals."""
    baseline = next(iter(scored.systems))

    def everything(weights: Array) -> dict[_Figure, float]:
        found = {name: _measures(scored, s, weights, trends) for name, s in scored.systems.items()}
        figures = {}
        for name, measures in found.items():
            for key, value in measures.items():
                figures[_Figure(name, key, False)] = value
                figures[_Figure(name, key, True)] = value - found[baseline][key]
        return figures

    intervals = bootstrap(everything, scored.pairs.groups, seed)
    performances = {name: Performance({}, {}, {}, {}) for name in scored.systems}
    for figure, value in everything(np.ones(len(scored.pairs))).items():
        own, key, (low, high) = performances[figure.system], figure.measure, intervals[figure]
        # Resampling adds noise, which only widens a gap, so its interval could miss its own value.
        interval = min(low, value), max(high, value)
        if figure.is_difference:
            own.differences[key], own.difference_intervals[key] = value, interval
        else:
            own.measures[key], own.intervals[key] = value, interval
    return performances


def results_on(model: CosDisc, pairs: LabelledPairs, seed: int = 0) -> list[Result]:
    """The headline measures of the fit and its baselines, for a fit's record."""
    performances = measure(score_pairs(model, pairs, seed), seed, trends=False)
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
    shares, frequency, scores = scored.pairs.scaled_labels, scored.log_frequency, own.scores
    if scored.pairs.graded:
        found = {f.__name__: f(scores, shares, weights) for f in (spearman, pearson)}
    else:
        found = classification(own.same, shares, weights)
        found["auc"] = auc(scores, shares, weights)
        found["frequency_gap"] = frequency_gap(own.same, shares, frequency, weights)
    for label, rows in (("same", shares > 0.5), ("different", shares <= 0.5)) if trends else ():
        found[f"slope_{label}"], found[f"r_{label}"] = trend(frequency, scores, weights * rows)
    return found


def _compare(
    model: CosDisc, pairs: LabelledPairs, rows: slice
) -> tuple[Comparison, Comparison, Frequencies]:
    """The fit's comparison, plain cosine's, and the uses' frequencies."""
    first, second, name = pairs.first[rows], pairs.second[rows], pairs.places[rows].__getitem__
    backbone, own = model.backbone, model.fit.parameters
    plain = CosDisc(backbone, model.fit.uncorrected(backbone))
    if own.echo or model.fit.adapter or not model.preprocessor.has_targets:
        fitted, frequencies = model.pipeline.compare(first, second, name=name)
        return fitted, plain.pipeline.compare(first, second, name=name)[0], frequencies
    # Both pool the same pieces, so one pass serves both.
    batch = model.preprocessor.batch_of_pairs(first, second, name)
    states = backbone.encoder.pooled(batch, backbone.network.layers)

    def compared(system: CosDisc) -> Comparison:
        layers = list(system.fit.parameters.layers)
        vectors = system.head(states[:, layers], *for_alpha(batch.frequencies))
        return compare_vectors(vectors, batch.frequencies)

    return compared(model), compared(plain), batch.frequencies
