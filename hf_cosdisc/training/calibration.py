"""The discount, the threshold and the probability, from cosines and labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from hf_cosdisc.formula.discount import DiscountCurve, ExponentialDiscount
from hf_cosdisc.formula.head import Head
from hf_cosdisc.formula.statistics import (
    GAP_BINS,
    Array,
    best_threshold,
    bin_means,
    classification,
    frequency_bins,
    frequency_gap,
    trend,
)
from hf_cosdisc.formula.transform import Transform
from hf_cosdisc.runtime.forks import cached_property
from hf_cosdisc.training.examples import Examples

ACCURACY_TO_SPARE = 0.005
_STEEPEST = 0.05


def with_discount(
    cosines: Array, discount: DiscountCurve, log_frequency: Array, is_stop: Array | None = None
) -> Array:
    """The scores that the Head gives pairs of these cosines. The others are (2, pairs)."""
    stop = None if is_stop is None else torch.from_numpy(is_stop)
    lengths = Head(Transform(), discount).lengths(torch.from_numpy(log_frequency), stop)
    scores: Array = cosines * lengths.prod(0).numpy()
    return scores


@dataclass(frozen=True, eq=False)
class Calibration:
    """`log_frequency` is (2, pairs), a row for each side."""

    examples: Examples
    log_frequency: Array

    @cached_property
    def even(self) -> Array:
        """Weights that are equal within each set."""
        sets = self.examples.sets
        even: Array = bin_means(self.examples.weights, sets)[sets]
        return even

    @cached_property
    def balanced(self) -> Array:
        """Weights under which "same" is equally common at every frequency of a set."""
        examples, weights = self.examples, self.examples.weights.copy()
        for number in np.unique(examples.sets):
            rows = np.flatnonzero(examples.sets == number)
            share = float(np.average(examples.shares[rows], weights=weights[rows]))
            bins = frequency_bins(self.log_frequency.mean(0)[rows], GAP_BINS, weights[rows])
            for own in (rows[bins == b] for b in np.unique(bins)):
                weights[own] = _rebalanced(weights[own], examples.shares[own], share)
        return weights

    def threshold(self, scores: Array, among: Array | slice = slice(None)) -> float:
        """A threshold near the best accuracy, that says "same" about as often as people do."""
        shares, weights = self.examples.shares[among], self.examples.weights[among]
        return best_threshold(scores[among], shares, weights, spare=ACCURACY_TO_SPARE)

    def plain_threshold(self, scores: Array) -> float:
        """A baseline gets the threshold that suits its accuracy best."""
        return best_threshold(scores, self.examples.shares, self.examples.weights)

    def discounted(self, cosines: Array, discount: ExponentialDiscount) -> Array:
        return with_discount(cosines, discount, self.log_frequency)

    def discount(self, cosines: Array, among: Array | None = None) -> ExponentialDiscount:
        """The discount under which the excess of "same" verdicts has no trend with frequency.

        How often people say "same" at each frequency is partly an accident of how a set was
        built, so the pairs count half as they come and half balanced.
        """
        examples, frequency = self.examples, self.log_frequency.mean(0)
        rows = np.ones(len(examples), dtype=bool) if among is None else among
        weights = self.even + self.balanced
        pivot = float(np.average(frequency[rows], weights=weights[rows]))
        low, high = np.quantile(self.log_frequency[:, rows], [0.005, 0.995]).tolist()

        def tilt(m: float) -> float:
            scores = self.discounted(cosines, ExponentialDiscount(m, pivot, low, high))
            margins = (scores - self.threshold(scores, rows)) / (0.1 * scores.std() + 1e-12)
            excess = expit(margins) - examples.shares
            return examples.by_set(lambda s: trend(frequency[s], excess[s], weights[s])[0], rows)

        m = _root(tilt, _STEEPEST) if tilt(0) < 0 else 0.0
        return ExponentialDiscount(m, pivot, low, high)

    def describe(self, scores_by_fold: Sequence[Array]) -> dict[str, float]:
        """Accuracy and gaps of out-of-fold verdicts, with each fold's threshold from the others."""
        examples, frequency = self.examples, self.log_frequency.mean(0)
        same, shares = np.zeros(len(examples), dtype=bool), examples.shares
        for (train, test), scores in zip(examples.splits(), scores_by_fold, strict=True):
            same[test] = scores[test] > self.threshold(scores, train)

        def gap(weights: Array) -> float:
            return examples.by_set(
                lambda s: frequency_gap(same[s], shares[s], frequency[s], weights[s])
            )

        return {
            "accuracy": classification(same, shares, examples.weights)["accuracy"],
            "frequency_gap": gap(self.even),
            "balanced_gap": gap(self.balanced),
        }


def _rebalanced(weights: Array, shares: Array, share: float) -> Array:
    """Weights of the same sum under which the labels' mean moves to `share`."""
    now = np.average(shares, weights=weights)
    if not 0 < now < 1:
        return weights
    moved: Array = weights * (shares * share / now + (1 - shares) * (1 - share) / (1 - now))
    return moved


def _root(rising: Callable[[float], float], high: float) -> float:
    low = 0.0
    for _ in range(11):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return low
