"""How far apart two samples of a word's uses are, and how sure that is."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.distance import jensenshannon

from hf_cosdisc.formula.statistics import Array

MeasureName = Literal["pairwise", "prototype", "contrast", "senses"]
_DRAWS, _MOST_DRAWS, _ENOUGH_AS_LARGE = 500, 5000, 50
# The share of the shuffles that a tail is fitted to, and a margin for the error of that fit.
_TAIL, _TAIL_MARGIN = 0.05, 1.25


@dataclass(frozen=True, eq=False)
class UseScores:
    """A word's uses from both periods: their (n, n) scores, and (n, senses) memberships.

    A measure takes two (draws, n) arrays, of how often each use is in each period, and gives the
    change for each draw.
    """

    scores: Array
    senses: Array

    def pairwise(self, before: Array, after: Array) -> Array:
        """1 − the mean score between the periods."""
        distance: Array = 1 - self._mean(before, after)
        return distance

    def prototype(self, before: Array, after: Array) -> Array:
        """1 − the cosine of the periods' mean vectors."""
        lengths = np.sqrt(self._mean(before, before) * self._mean(after, after))
        distance: Array = 1 - self._mean(before, after) / lengths.clip(1e-30)
        return distance

    def contrast(self, before: Array, after: Array) -> Array:
        """The mean score within the periods, less that between them."""
        within = (self._within(before) + self._within(after)) / 2
        contrast: Array = within - self._mean(before, after)
        return contrast

    def divergence(self, before: Array, after: Array) -> Array:
        """The Jensen-Shannon distance, in bits, between the periods' shares of the senses."""
        found = jensenshannon(before @ self.senses, after @ self.senses, 2, axis=1)
        distance: Array = np.nan_to_num(found)  # Rounding may put equal shares just below zero.
        return distance

    def _mean(self, first: Array, second: Array) -> Array:
        mean: Array = (first @ self.scores * second).sum(1) / (first.sum(1) * second.sum(1))
        return mean

    def _within(self, counts: Array) -> Array:
        """A use is never compared with itself."""
        total = (counts @ self.scores * counts).sum(1) - counts**2 @ self.scores.diagonal()
        mean: Array = total / (counts.sum(1) ** 2 - (counts**2).sum(1)).clip(1)
        return mean


Measure = Callable[[UseScores, Array, Array], Array]
MEASURES: dict[MeasureName, Measure] = {
    "pairwise": UseScores.pairwise,
    "prototype": UseScores.prototype,
    "contrast": UseScores.contrast,
    "senses": UseScores.divergence,
}
RANGES: dict[MeasureName, tuple[float, float]] = {"prototype": (0, 2), "senses": (0, 1)}


def observed(measure: Measure, uses: UseScores, is_before: Array) -> float:
    return float(measure(uses, 1.0 * is_before[None], 1.0 * ~is_before[None])[0])


def interval(
    name: MeasureName, uses: UseScores, is_before: Array, random: np.random.Generator
) -> tuple[float, float]:
    """A 95% bootstrap interval, centred on the estimate, since resampling inflates a distance."""
    measure = MEASURES[name]
    sides = (
        random.multinomial(own.sum(), own / own.sum(), 2 * _DRAWS)
        for own in (is_before, ~is_before)
    )
    values = measure(uses, *(own.astype(float) for own in sides))
    values += observed(measure, uses, is_before) - values.mean()
    low, high = np.quantile(values, [0.025, 0.975]).clip(*RANGES.get(name, (-np.inf, np.inf)))
    return float(low), float(high)


def p_value(
    measure: Measure, uses: UseScores, is_before: Array, random: np.random.Generator, most: int
) -> float:
    """How often shuffling the periods gives as much change, down to about 1 / `most`.

    It stops once that has happened often enough to tell that the word is far from significant.
    Where it never happens in 5,000 shuffles, an exponential tail is fitted to the largest of them.
    """
    least, shuffled = observed(measure, uses, is_before) - 1e-9, np.empty(0)
    while len(shuffled) < min(most, _MOST_DRAWS) and (shuffled >= least).sum() < _ENOUGH_AS_LARGE:
        before = random.permuted(np.tile(1.0 * is_before, (_DRAWS, 1)), axis=1)
        shuffled = np.append(shuffled, measure(uses, before, 1 - before))
    as_large = int((shuffled >= least).sum())
    counted = (as_large + 1) / (len(shuffled) + 1)
    if as_large or most <= len(shuffled):
        return counted
    tail = np.sort(shuffled)[-round(_TAIL * len(shuffled)) :]
    scale = max(_TAIL_MARGIN * (tail.mean() - tail[0]), 1e-12)
    fitted = _TAIL * math.exp((tail[0] - least) / scale)
    # The periods as they are, and swapped, are two of all the ways to deal the uses out.
    rarest = max(1 / (most + 1), 2 / math.comb(len(is_before), int(is_before.sum())))
    return min(counted, max(fitted, rarest))
