"""Method `paper`: the last layer, and straight lines for α found by Bayesian optimisation."""

import math
from collections.abc import Callable

import numpy as np

from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.fit import Fit, Step
from hf_cosdisc.fits.unlabelled import TokenStates
from hf_cosdisc.formula.calibration import Calibration, candidate_thresholds
from hf_cosdisc.formula.discount import Line, PaperDiscount
from hf_cosdisc.formula.statistics import Array, bin_means, classification, spearman
from hf_cosdisc.training.calibrated import Task
from hf_cosdisc.training.search import Point, cosines_of
from hf_cosdisc.training.thresholds import discount_factors

# Within these bounds α is at least 0.7, even for a word that makes up the whole corpus.
_MAX_M, _B_BOUNDS = 0.01, (0.0, 20.0)
# The discount is weakened if it loses more than this to plain cosine.
_TOLERANCE = 0.002
_MAX_THRESHOLDS_TRIED = 6000
_IN_SAMPLE = "The steps' measures are on the training pairs themselves, as in the paper."


def _recall_weighted(same: Array, labels: Array, log_frequency: Array) -> float:
    """The mean, over ten frequency bins of equal width, of 1.5 × accuracy − miss rate."""
    bins = np.digitize(log_frequency, np.histogram_bin_edges(log_frequency, 10)[1:-1])
    misses = bin_means(~same, bins, labels)
    accuracies = bin_means(same == labels, bins)
    return float(1.5 * accuracies.sum() - misses.sum()) / len(accuracies)


# Each takes the pairs' predictions, labels and log frequencies.
OBJECTIVES: dict[str, Callable[[Array, Array, Array], float]] = {
    "accuracy": lambda same, labels, _: float((same == labels).mean()),
    "f1": lambda same, labels, _: classification(same, labels)["f1"],
    "recall-weighted": _recall_weighted,
}


def fit_paper_words(task: Task) -> Fit:
    """Search the threshold, and m and b for stop words and for the rest.

    α's scale trades off against the threshold, so averaging raw thresholds is unsound. The search
    is over the threshold that a typical pair's plain cosine meets, which the runs agree on.
    """
    if task.examples.graded:
        raise InputError('The paper\'s method needs yes/no labels. For ratings, use "calibrated".')
    states, labels = task.states(task.fit), task.examples.labels
    cosines = cosines_of(states[:, -1])
    task.examples.check_direction(cosines)
    pair_frequency = task.frequencies.log.reshape(2, -1).mean(0)
    has_stop_words = bool(task.frequencies.is_stop.any())

    def value(scores: Array, threshold: float) -> float:
        return OBJECTIVES[task.objective](scores > threshold, labels, pair_frequency)

    def best_for_objective(scores: Array, *_: Array) -> float:
        thresholds = candidate_thresholds(np.unique(scores))[:-1]
        stride = math.ceil(len(thresholds) / _MAX_THRESHOLDS_TRIED)
        return float(max(thresholds[::stride], key=lambda threshold: value(scores, threshold)))

    # A point is the threshold, then m and b for other words, then m and b for stop words.
    def discount_at(point: Point, strength: float = 1) -> PaperDiscount:
        other = Line(strength * point[1], point[2])
        stop = Line(strength * point[3], point[4]) if has_stop_words else other
        return PaperDiscount(stop, other)

    def objective(point: Point) -> float:
        factors = _factors(task, discount_at(point))
        return value(cosines * factors, point[0] / (1 / factors).mean())

    plain_threshold = best_for_objective(cosines)
    nearby_quantiles = (cosines < plain_threshold).mean() + np.array([-0.15, 0.15])
    low, high = np.quantile(cosines, nearby_quantiles.clip(0, 1)).round(3).tolist()
    line_bounds = [(0, _max_m(task, cosines)), _B_BOUNDS] * (2 if has_stop_words else 1)
    point = task.search.average(objective, [(low, high), *line_bounds])
    for strength in (1, 0.5, 0.25, 0):
        discount = discount_at(point, strength)
        scores = cosines * _factors(task, discount)
        threshold = best_for_objective(scores)
        if value(scores, threshold) >= value(cosines, plain_threshold) - _TOLERANCE:
            break

    detail = f"by {task.objective}"
    if strength < 1:
        detail = f"m × {strength}, as the runs' mean lost to plain cosine"
    before = classification(cosines > plain_threshold, labels)
    after = classification(scores > threshold, labels)
    steps = (
        Step(
            name="plain cosine",
            kept=True,
            detail=f"threshold {plain_threshold:.3f}",
            measures=before,
        ),
        Step(name="discount", kept=strength > 0, detail=detail, measures=after),
    )
    plain, weights = task.plain_cosines(states), np.ones(len(labels))
    calibration = Calibration.fitted(
        scores, cosines, plain, labels, weights, best_for_objective, best_for_objective
    )
    fit = task.fit.with_parameters(discount=discount, calibration=calibration)
    return fit.with_record(steps=steps, notes=(_IN_SAMPLE,))


def fit_paper_sentences(task: Task) -> Fit:
    """Search one line, for Spearman's correlation. m may take either sign."""
    pooled = TokenStates.read(task.backbone, task.fit, task.examples.uses).pooled(None)
    cosines = cosines_of(task.fit.head(task.backbone).transformed(pooled))
    task.examples.check_direction(cosines)

    def discount_at(point: Point) -> PaperDiscount:
        return PaperDiscount(Line(*point), Line(*point))

    def objective(point: Point) -> float:
        return task.examples.measure(spearman, cosines * _factors(task, discount_at(point)))

    max_m = _max_m(task, cosines)
    point = task.search.average(objective, [(-max_m, max_m), _B_BOUNDS])
    steps = (
        Step(name="plain cosine", kept=True, measures={"spearman": objective((0.0, 0.0))}),
        Step(name="discount", kept=True, measures={"spearman": objective(point)}),
    )
    fit = task.fit.with_parameters(discount=discount_at(point))
    return fit.with_record(steps=steps, notes=(_IN_SAMPLE,))


def _factors(task: Task, discount: PaperDiscount) -> Array:
    words = task.frequencies
    return discount_factors(discount, words.log.reshape(2, -1), words.is_stop.reshape(2, -1))


def _max_m(task: Task, cosines: Array) -> float:
    """The largest m to try. It is smaller where cosines vary little, or α would swamp them."""
    variation = cosines.std() / max(abs(cosines.mean()), 1e-3)
    spread = float(task.frequencies.log.std(ddof=1))
    if spread <= 1e-6:
        return 0.0
    return float(f"{min(_MAX_M, variation / (4 * spread)):.2g}")
