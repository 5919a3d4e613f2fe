"""Measures of how far apart two samples of a word's uses are, with intervals and p-values.

A resample is an array of how often each use is in a period, so one matrix product scores hundreds.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.distance import jensenshannon

from hf_cosdisc.formula.statistics import Array

Measure = Literal["pairwise", "prototype", "contrast", "senses"]
RANGES: dict[Measure, tuple[float, float]] = {"prototype": (0, 2), "senses": (0, 1)}

_BOOTSTRAP_DRAWS = 1000
_SHUFFLES_AT_ONCE, _MAX_SHUFFLES = 500, 5000
# Once this many shuffles give as much change, the word is far from significant.
_ENOUGH_AS_LARGE = 50
# The share of the shuffles that a tail is fitted to, and a margin for the error of that fit.
_TAIL, _TAIL_MARGIN = 0.05, 1.25


@dataclass(frozen=True, eq=False)
class TwoSamples:
    """A word's n uses: their (n, n) `scores`, and which of them are from the earlier period.

    The measure "senses" also needs `senses`, (n, senses) one-hot memberships.
    """

    measure: Measure
    scores: Array
    is_before: Array
    senses: Array | None = None

    def change(self) -> float:
        """The measure, on the periods as they are."""
        before = self.is_before[None].astype(float)
        return float(self.changes(before, 1 - before)[0])

    def changes(self, before: Array, after: Array) -> Array:
        """(draws,) values of the measure, from (draws, n) counts of each use in each period."""
        if self.measure == "pairwise":  # 1 − the mean score between the periods.
            changes = 1 - self._mean_score(before, after)
        elif self.measure == "prototype":  # 1 − the cosine of the periods' mean vectors.
            norms = np.sqrt(self._mean_score(before, before) * self._mean_score(after, after))
            changes = 1 - self._mean_score(before, after) / norms.clip(1e-30)
        elif self.measure == "contrast":  # The mean score within the periods, less that between.
            within = (self._mean_score_within(before) + self._mean_score_within(after)) / 2
            changes = within - self._mean_score(before, after)
        else:  # The Jensen-Shannon distance, in bits, between the periods' shares of the senses.
            distances = jensenshannon(before @ self.senses, after @ self.senses, 2, axis=1)
            changes = np.nan_to_num(distances)  # For equal shares, rounding can give NaN.
        return np.asarray(changes)

    def interval(self, random: np.random.Generator) -> tuple[float, float]:
        """A 95% bootstrap interval, centred on the estimate, as resampling inflates a distance."""
        before, after = (
            random.multinomial(mask.sum(), mask / mask.sum(), _BOOTSTRAP_DRAWS).astype(float)
            for mask in (self.is_before, ~self.is_before)
        )
        changes = self.changes(before, after)
        changes += self.change() - changes.mean()
        bounds = RANGES.get(self.measure, (-np.inf, np.inf))
        low, high = np.quantile(changes, [0.025, 0.975]).clip(*bounds)
        return float(low), float(high)

    def p_value(self, random: np.random.Generator, resolution: int) -> float:
        """How often shuffling the periods gives as much change, down to about 1 / `resolution`.

        Unlike SciPy's permutation test, this stops early for a word that is far from significant,
        and fits an exponential tail where none of 5,000 shuffles gives as much.
        """
        observed = self.change() - 1e-9  # A shuffle that only reorders the sums counts as a tie.
        periods = np.tile(self.is_before.astype(float), (_SHUFFLES_AT_ONCE, 1))
        shuffled, as_large = np.empty(0), 0
        while len(shuffled) < min(resolution, _MAX_SHUFFLES) and as_large < _ENOUGH_AS_LARGE:
            before = random.permuted(periods, axis=1)
            shuffled = np.append(shuffled, self.changes(before, 1 - before))
            as_large = int((shuffled >= observed).sum())
        counted = (as_large + 1) / (len(shuffled) + 1)
        if as_large or resolution <= len(shuffled):
            return counted
        tail = np.sort(shuffled)[-round(_TAIL * len(shuffled)) :]
        scale = max(_TAIL_MARGIN * (tail.mean() - tail[0]), 1e-12)
        fitted = _TAIL * math.exp((tail[0] - observed) / scale)
        # The periods as they are, and swapped, are two of all the ways to deal the uses out.
        ways = math.comb(len(self.is_before), int(self.is_before.sum()))
        return min(counted, max(fitted, 1 / (resolution + 1), 2 / ways))

    def _mean_score(self, first: Array, second: Array) -> Array:
        mean: Array = (first @ self.scores * second).sum(1) / (first.sum(1) * second.sum(1))
        return mean

    def _mean_score_within(self, counts: Array) -> Array:
        """The mean over pairs of different uses: no use is compared with itself."""
        total = (counts @ self.scores * counts).sum(1) - counts**2 @ self.scores.diagonal()
        mean: Array = total / (counts.sum(1) ** 2 - (counts**2).sum(1)).clip(1)
        return mean
