"""From a score to "same" or "different": fitting a threshold and a probability, and using them.

Labels run from 0 (different) to 1 (same), and ratings lie between.
"""

import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, log_expit

from hf_cosdisc.formula.statistics import Array

# From the pairs' scores, labels and weights to a threshold.
ThresholdRule = Callable[[Array, Array, Array], float]
# In characters: the length that a threshold is stated for, and the range in which it moves.
USUAL_LENGTH, _SHORTEST, _LONGEST = 80, 10, 320


def candidate_thresholds(sorted_scores: Array) -> Array:
    """n + 1 thresholds for n scores: below the first, between neighbours, and above the last."""
    between = (sorted_scores[1:] + sorted_scores[:-1]) / 2
    return np.concatenate([[sorted_scores[0] - 1e-6], between, [sorted_scores[-1] + 1e-6]])


def best_threshold(
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    smoothing: float = 0.05,
    spare: float = 0.0,
) -> float:
    """The threshold with the best accuracy.

    Accuracy is flat and noisy near its peak, so it is first smoothed over the share `smoothing` of
    the pairs. Among the thresholds whose accuracy is within `spare` of the peak, this takes the one
    that says "same" most nearly as often as the labels do.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    weights = weights / weights.sum()
    order = np.argsort(scores, kind="stable")
    sorted_scores = scores[order].astype(float)

    # Raising the threshold past a pair gains its weight if it is different, and loses it if not.
    gains = np.r_[0, np.cumsum(((1 - 2 * labels) * weights)[order])]
    # No threshold can part equal scores.
    is_possible = np.r_[True, sorted_scores[1:] > sorted_scores[:-1], True]
    gains = np.interp(np.arange(len(gains)), np.flatnonzero(is_possible), gains[is_possible])
    if smoothing:
        gains = gaussian_filter1d(gains, smoothing * len(scores), mode="nearest", truncate=3)
    is_good = is_possible & (gains >= gains[is_possible].max() - spare)

    predicted_same = 1 - np.r_[0, np.cumsum(weights[order])]
    mismatch = np.abs(predicted_same - weights @ labels)
    best = np.where(is_good, mismatch, np.inf).argmin()
    return float(candidate_thresholds(sorted_scores)[best])


def matching_threshold(scores: Array, labels: Array, weights: Array) -> float:
    """The threshold that says "same" as often as the labels do. A few pairs can pin it down."""
    return best_threshold(scores, labels, weights, smoothing=0, spare=1)


def sharpness(scores: Array, threshold: float, labels: Array, weights: Array) -> float:
    """The slope of the most likely logistic curve that crosses 0.5 at the threshold."""
    from scipy.optimize import minimize_scalar  # Slow to import, and scoring does not need it.

    spread = float(scores.std()) or 1.0
    margins = (scores - threshold) / spread
    # Labels are taken as 1% unsure, which keeps the slope finite when the classes are apart.
    soft = 0.01 + 0.98 * labels

    def loss(slope: float) -> float:
        likelihood = soft * log_expit(slope * margins) + (1 - soft) * log_expit(-slope * margins)
        return -float(weights @ likelihood)

    return float(minimize_scalar(loss, bounds=(0.01, 50), method="bounded").x) / spread


def relative_length(text: str) -> float:
    """How many doublings the text is longer than usual. A wide character, as in Chinese, is 3."""
    start = text[:_LONGEST]
    length = len(start) + 2 * sum(unicodedata.east_asian_width(c) == "W" for c in start)
    return math.log2(min(max(length, _SHORTEST), _LONGEST) / USUAL_LENGTH)


@dataclass(frozen=True)
class Calibration:
    """A threshold on the score, and the slope of a logistic curve around it.

    The other two thresholds let an audit compare fairly. They are for plain cosine and for the fit
    without α, and come from the same pairs.

    A score counts for less in a short context, and between two targets that are spelled alike. So
    the fit's thresholds move with both, as `shift` says.
    """

    threshold: float
    sharpness: float
    plain_threshold: float
    undiscounted_threshold: float
    length_slope: float = 0.0
    form_gap: float = 0.0

    def shift(self, lengths: Array | float, is_same_form: Array | float = 0.5) -> Array | float:
        """What is added to a pair's threshold.

        `lengths` is the `relative_length` of its shorter text, and `is_same_form` is whether its
        targets are spelled alike. Both broadcast.
        """
        return self.length_slope * lengths + self.form_gap * (is_same_form - 0.5)

    @classmethod
    def fitted(
        cls,
        scores: Array,
        undiscounted: Array,
        plain: Array,
        labels: Array,
        weights: Array,
        rule: ThresholdRule = matching_threshold,
        plain_rule: ThresholdRule = best_threshold,
    ) -> "Calibration":
        """Fit to labelled pairs. Every kind of fit gets its threshold here, under its own `rule`.

        By default plain cosine gets its most accurate threshold, so that it is a strong baseline.
        """
        threshold = rule(scores, labels, weights)
        return cls(
            threshold,
            sharpness(scores, threshold, labels, weights),
            plain_threshold=plain_rule(plain, labels, weights),
            undiscounted_threshold=rule(undiscounted, labels, weights),
        )


@dataclass(frozen=True, eq=False)
class PairCalibrations:
    """The fields of each pair's Calibration, as (pairs,) arrays that are NaN where it has none.

    `withheld` gives the reason for each row that gets no prediction.
    """

    threshold: Array
    sharpness: Array
    plain_threshold: Array
    undiscounted_threshold: Array
    withheld: Mapping[int, str]

    @classmethod
    def of(
        cls, calibrations: Sequence[Calibration | None], shifts: Array, withheld: Mapping[int, str]
    ) -> "PairCalibrations":
        # Pairs share a few calibrations, and `astuple` is slow.
        fields = {each: astuple(each) if each else (np.nan,) * 6 for each in set(calibrations)}
        table = np.reshape([fields[calibration] for calibration in calibrations], (-1, 6))
        threshold, slope, plain, undiscounted = table.T[:4]
        return cls(threshold + shifts, slope, plain, undiscounted + shifts, withheld)

    def same(self, scores: Array) -> Array:
        return scores > self.threshold

    def probability(self, scores: Array) -> Array:
        probability: Array = expit(self.sharpness * (scores - self.threshold))
        return probability
