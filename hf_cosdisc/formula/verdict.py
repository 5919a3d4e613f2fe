"""From a score to "same meaning" or not."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy.special import expit, log_expit

from hf_cosdisc.formula.statistics import Array, best_threshold


@dataclass(frozen=True)
class Verdict:
    """A threshold on the score, and a logistic curve around it.

    The other two thresholds are the baselines' own, fitted on the same pairs.
    """

    threshold: float
    sharpness: float
    plain_threshold: float
    undiscounted_threshold: float

    @classmethod
    def fitted(
        cls, scores: Array, cosines: Array, plain: Array, shares: Array, weights: Array
    ) -> "Verdict":
        """The threshold that says "same" as often as people do, which few pairs can pin down."""
        threshold = matching_threshold(scores, shares, weights)
        slope = sharpness(scores, threshold, shares, weights)
        baselines = (
            best_threshold(plain, shares, weights),
            matching_threshold(cosines, shares, weights),
        )
        return cls(threshold, slope, *baselines)


@dataclass(frozen=True, eq=False)
class Verdicts:
    """A Verdict for each pair, as arrays. `withheld` says why some pairs have none."""

    threshold: Array
    sharpness: Array
    plain_threshold: Array
    undiscounted_threshold: Array
    withheld: Mapping[int, str]

    @classmethod
    def of(cls, verdicts: Sequence[Verdict | None], withheld: Mapping[int, str]) -> "Verdicts":
        fields = {own: astuple(own) if own else (np.nan,) * 4 for own in set(verdicts)}
        threshold, slope, plain, undiscounted = np.reshape([fields[v] for v in verdicts], (-1, 4)).T
        return cls(threshold, slope, plain, undiscounted, withheld)

    def same(self, scores: Array) -> Array:
        return scores > self.threshold

    def probability(self, scores: Array) -> Array:
        probability: Array = expit(self.sharpness * (scores - self.threshold))
        return probability


def matching_threshold(scores: Array, shares: Array, weights: Array) -> float:
    return best_threshold(scores, shares, weights, smoothing=0, spare=1)


def sharpness(scores: Array, threshold: float, shares: Array, weights: Array) -> float:
    """The slope of the likeliest logistic curve through the threshold."""
    from scipy.optimize import minimize_scalar

    spread = float(scores.std()) or 1.0
    margins = (scores - threshold) / spread
    # Labels are taken as 1% unsure, which keeps the slope finite when the classes are apart.
    soft = 0.01 + 0.98 * shares

    def loss(slope: float) -> float:
        likelihood = soft * log_expit(slope * margins) + (1 - soft) * log_expit(-slope * margins)
        return -float(weights @ likelihood)

    return float(minimize_scalar(loss, bounds=(0.01, 50), method="bounded").x) / spread
