"""Method `paper`: the last layer, and straight lines for α found by Bayesian optimisation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.fit import Fit, Step
from hf_cosdisc.fits.unlabelled import Texts
from hf_cosdisc.formula.calibration import Calibration, sharpness
from hf_cosdisc.formula.discount import Line, PaperDiscount
from hf_cosdisc.formula.statistics import Array, bin_means, classification, spearman
from hf_cosdisc.training.calibrated import Task
from hf_cosdisc.training.examples import cosines_of
from hf_cosdisc.training.search import Point
from hf_cosdisc.training.thresholds import with_discount

# Within these bounds α is at least 0.7, even for a word that makes up the whole corpus.
_STEEPEST, _B_BOUNDS = 0.01, (0.0, 20.0)
_TOLERANCE = 0.002
_IN_SAMPLE = "The steps' measures are on the training pairs themselves, as in the paper."

Objective = Callable[[Array, Array, Array], float]


def _recall_weighted(same: Array, labels: Array, log_frequency: Array) -> float:
    """The mean, over ten bins of equal width, of 1.5 × accuracy − miss rate."""
    bins = np.digitize(log_frequency, np.histogram_bin_edges(log_frequency, 10)[1:-1])
    misses = bin_means(~same, bins, labels)
    accuracies = bin_means(same == labels, bins)
    return float(1.5 * accuracies.sum() - misses.sum()) / len(accuracies)


OBJECTIVES: dict[str, Objective] = {
    "accuracy": lambda same, labels, _: classification(same, labels)["accuracy"],
    "f1": lambda same, labels, _: classification(same, labels)["f1"],
    "recall-weighted": _recall_weighted,
}


@dataclass(frozen=True, eq=False)
class _Cosines:
    """The pairs' undiscounted cosines, with (2, pairs) facts about each side."""

    plain: Array
    log_frequency: Array
    is_stop: Array

    @classmethod
    def of(cls, task: Task, states: Tensor) -> "_Cosines":
        plain, own = cosines_of(states[:, -1]), task.frequencies
        task.examples.check_direction(plain)
        return cls(plain, own.log.reshape(2, -1), own.is_stop.reshape(2, -1))

    def factors(self, discount: PaperDiscount) -> Array:
        """What the discount multiplies each pair's cosine by."""
        return with_discount(np.ones(len(self.plain)), discount, self.log_frequency, self.is_stop)

    def steepest(self) -> float:
        """The largest m to try: smaller where cosines vary little, so that α cannot swamp them."""
        variation = self.plain.std() / max(abs(self.plain.mean()), 1e-3)
        spread = float(self.log_frequency.std(ddof=1))
        return float(f"{min(_STEEPEST, variation / (4 * spread)):.2g}") if spread > 1e-6 else 0.0


def fit_paper_words(task: Task) -> Fit:
    """Search the threshold, and m and b for stop words and for the rest.

    α's scale trades off against the threshold, so averaging raw thresholds is unsound. The search
    is over the threshold that a typical pair's plain cosine meets, which the runs agree on.
    """
    if task.examples.graded:
        raise InputError('The paper\'s method needs yes/no labels. For ratings, use "calibrated".')
    states = task.states()
    cosines = _Cosines.of(task, states)
    plain, labels = cosines.plain, task.examples.labels
    frequency, has_stop = cosines.log_frequency.mean(0), bool(cosines.is_stop.any())

    def value(scores: Array, threshold: float) -> float:
        return OBJECTIVES[task.objective](scores > threshold, labels, frequency)

    def tuned(scores: Array) -> float:
        ranked = np.unique(scores)
        cuts = np.r_[ranked[0] - 1e-6, (ranked[1:] + ranked[:-1]) / 2]
        return float(max(cuts[:: -(-len(cuts) // 6000)], key=lambda cut: value(scores, cut)))

    def discount_at(point: Point, strength: float = 1) -> PaperDiscount:
        other = Line(strength * point[1], point[2])
        return PaperDiscount(Line(strength * point[3], point[4]) if has_stop else other, other)

    def objective(point: Point) -> float:
        factors = cosines.factors(discount_at(point))
        return value(plain * factors, point[0] / (1 / factors).mean())

    plain_threshold = tuned(plain)
    place = (plain < plain_threshold).mean() + np.array([-0.15, 0.15])
    low, high = np.quantile(plain, place.clip(0, 1)).round(3).tolist()
    line = [(0, cosines.steepest()), _B_BOUNDS]
    point = task.search.average(objective, [(low, high), *line * (1 + has_stop)])
    for strength in (1, 0.5, 0.25, 0):
        discount = discount_at(point, strength)
        scores = plain * cosines.factors(discount)
        threshold = tuned(scores)
        if value(scores, threshold) >= value(plain, plain_threshold) - _TOLERANCE:
            break

    def step(name: str, scores: Array, threshold: float, kept: bool, detail: str) -> Step:
        measures = classification(scores > threshold, labels)
        return Step(name=name, kept=kept, detail=detail, measures=measures)

    shrunk = f"m × {strength}, as the runs' mean lost to plain cosine" if strength < 1 else ""
    steps = (
        step("plain cosine", plain, plain_threshold, True, f"threshold {plain_threshold:.3f}"),
        step("discount", scores, threshold, strength > 0, shrunk or f"by {task.objective}"),
    )
    slope = sharpness(scores, threshold, labels, np.ones(len(labels)))
    verdict = Calibration(threshold, slope, tuned(task.plain_cosines(states)), plain_threshold)
    fit = task.fit.with_parameters(discount=discount, calibration=verdict)
    return fit.with_record(steps=steps, notes=(_IN_SAMPLE,))


def fit_paper_sentences(task: Task) -> Fit:
    """Search one line, for Spearman's correlation. m may take either sign."""
    pooled = Texts.read(task.backbone, task.fit, task.examples.uses).pooled(None)
    cosines = _Cosines.of(task, task.fit.head(task.backbone).transformed(pooled)[:, None])

    def discount_at(point: Point) -> PaperDiscount:
        return PaperDiscount(Line(*point), Line(*point))

    def objective(point: Point) -> float:
        return task.examples.measure(spearman, cosines.plain * cosines.factors(discount_at(point)))

    steepest = cosines.steepest()
    point = task.search.average(objective, [(-steepest, steepest), _B_BOUNDS])
    steps = tuple(
        Step(name=name, kept=True, measures={"spearman": objective(at)})
        for name, at in (("plain cosine", (0.0, 0.0)), ("discount", point))
    )
    fit = task.fit.with_parameters(discount=discount_at(point))
    return fit.with_record(steps=steps, notes=(_IN_SAMPLE,))
