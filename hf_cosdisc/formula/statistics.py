"""Measures of scores and rankings against labels, with intervals and tests.

The measures take a weight for each pair, and labels anywhere from 0 to 1. SciPy's and
scikit-learn's do not take both, and their checks are slow in a bootstrap's thousands of calls.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

Array = np.ndarray
K = TypeVar("K")
GAP_BINS = 5
CUT_OFF = 10


def classification(same: Array, labels: Array, weights: Array | None = None) -> dict[str, float]:
    """Accuracy, precision, recall and F1 of predictions. A ratio with nothing to count is 0."""
    weights = _or_ones(weights, labels)
    correct = weights @ (same * labels + ~same * (1 - labels))
    true_positives = weights @ (same * labels)
    predicted, actual = weights @ same, weights @ labels
    return {
        "accuracy": _ratio(correct, weights.sum()),
        "precision": _ratio(true_positives, predicted),
        "recall": _ratio(true_positives, actual),
        "f1": _ratio(2 * true_positives, predicted + actual),
    }


def auc(scores: Array, labels: Array, weights: Array | None = None) -> float:
    """The area under the ROC curve, or 0.5 for a single class."""
    weights = _or_ones(weights, labels)
    positive, negative = weights * labels, weights * (1 - labels)
    if not (positive.any() and negative.any()):
        return 0.5
    return float(positive @ ranks(scores, negative) / positive.sum())


def ranks(values: Array, weights: Array | None = None) -> Array:
    """Each value's rank from 0 to 1: the share of the weight below it, with ties counted half."""
    inverse = np.unique(values, return_inverse=True)[1]
    mass = np.bincount(inverse, _or_ones(weights, values))
    below: Array = (np.cumsum(mass) - mass / 2)[inverse] / (mass.sum() or 1)
    return below


def trend(x: Array, y: Array, weights: Array | None = None) -> tuple[float, float]:
    """The slope of y against x, and Pearson's r. Both are 0 where either is constant."""
    weights = _or_ones(weights, x)
    counted = weights > 0
    if not counted.any() or not np.ptp(x[counted]) or not np.ptp(y[counted]):
        return 0.0, 0.0
    x, y = x.astype(float), y.astype(float)
    x, y = x - np.average(x, weights=weights), y - np.average(y, weights=weights)
    xy, xx, yy = weights @ (x * y), weights @ (x * x), weights @ (y * y)
    return _ratio(xy, xx), _ratio(xy, np.sqrt(xx * yy))


def pearson(scores: Array, labels: Array, weights: Array | None = None) -> float:
    return trend(scores, labels, weights)[1]


def spearman(scores: Array, labels: Array, weights: Array | None = None) -> float:
    return pearson(ranks(scores, weights), ranks(labels, weights), weights)


def frequency_bins(log_frequency: Array, bins: int, weights: Array | None = None) -> Array:
    """Each pair's bin. The bins have equal weight, except that equal frequencies stay together."""
    numbers: Array = np.minimum(ranks(log_frequency, weights) * bins, bins - 1).astype(int)
    return numbers


def bin_means(values: Array, bins: Array, weights: Array | None = None) -> Array:
    """The mean in each bin that is not empty."""
    weights = _or_ones(weights, values)
    mass = np.bincount(bins, weights)
    means: Array = np.bincount(bins, weights * values)[mass > 0] / mass[mass > 0]
    return means


def frequency_gap(
    same: Array, labels: Array, log_frequency: Array, weights: Array | None = None
) -> float:
    """The mean, over five frequency bins, of |predicted share of "same" − human share|."""
    bins = frequency_bins(log_frequency, GAP_BINS, weights)
    return float(np.abs(bin_means(same - labels, bins, weights)).mean())


def assign_folds(groups: Sequence[str], folds: int, seed: int) -> Array:
    """Each pair's fold. Pairs of one group share a fold, unless the groups are too few."""
    numbers = _group_numbers(groups, fewest=folds)
    assigned: Array = np.random.default_rng(seed).permutation(numbers.max() + 1)[numbers] % folds
    return assigned


def held_out(folds: Array) -> Iterator[tuple[Array, Array]]:
    """A mask of the pairs to fit on and a mask of those to measure, for each fold."""
    return ((folds != fold, folds == fold) for fold in np.unique(folds))


def bootstrap(
    measure: Callable[[Array], Mapping[K, float]], groups: Sequence[str], seed: int = 0
) -> dict[K, tuple[float, float]]:
    """A 95% percentile interval for each figure that `measure` returns.

    `measure` takes a weight for each pair: how often a resample drew it. Groups are drawn whole.
    """
    numbers = _group_numbers(groups, fewest=30)
    counts = _resamples(numbers.max() + 1, 1000, seed)
    samples = [measure(count[numbers].astype(float)) for count in counts]
    intervals = {}
    for name in samples[0]:
        low, high = np.quantile([sample[name] for sample in samples], [0.025, 0.975]).tolist()
        intervals[name] = low, high
    return intervals


def _resamples(size: int, draws: int, seed: int) -> Iterator[Array]:
    """For each draw with replacement, how often each of `size` items is in it.

    `scipy.stats.bootstrap` makes the same draws, but copies the data for each, which is slower.
    """
    random = np.random.default_rng(seed)
    return (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(draws))


def _group_numbers(groups: Sequence[str], fewest: int) -> Array:
    """A number for each pair's group. With under `fewest` groups, each pair is its own group."""
    numbers = {group: number for number, group in enumerate(sorted(set(groups)))}
    if len(numbers) < fewest:
        return np.arange(len(groups))
    return np.array([numbers[group] for group in groups])


def _or_ones(weights: Array | None, like: Array) -> Array:
    return np.ones(len(like)) if weights is None else weights


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom else 0.0


def mean_intervals(values: Array, seed: int) -> Array:
    """95% bootstrap intervals, (series, 2), for the means of (series, rows) values.

    Every series is resampled alike.
    """
    rows = values.shape[1]
    means = np.array([values @ count / rows for count in _resamples(rows, 2000, seed)])
    return np.quantile(means, [0.025, 0.975], axis=0).T


def holm(p_values: Array) -> Array:
    """P-values corrected so that the chance of any false finding stays within the level."""
    order = np.argsort(p_values, kind="stable")
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)


def ranking_measures(grades: Array, judged: Array) -> dict[str, Array]:
    """nDCG, MRR and recall of each query's first ten, as trec_eval computes them.

    `grades` is (queries, ranks), with 0 for a document that is not relevant. `judged` is
    (queries, any number): the grades of all of a query's relevant documents, and zeros.
    """
    discounts = 1 / np.log2(np.arange(CUT_OFF) + 2)
    first, ideal = grades[:, :CUT_OFF], np.sort(judged)[:, ::-1][:, :CUT_OFF]
    is_hit = first > 0
    return {
        "ndcg@10": first @ discounts[: first.shape[1]] / (ideal @ discounts[: ideal.shape[1]]),
        "mrr@10": is_hit.any(1) / (is_hit.argmax(1) + 1),
        "recall@10": is_hit.sum(1) / (judged > 0).sum(1),
    }
