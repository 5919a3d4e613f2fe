"""Measures of how far apart samples of a word's uses are, with intervals and p-values.

A resample is an array of how often each use is on a side, so one matrix product scores hundreds.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import entr

from hf_cosdisc.formula.statistics import Array

Measure = Literal["divergence", "pairwise", "prototype", "contrast", "senses"]
RANGES: dict[Measure, tuple[float, float]] = {
    "divergence": (0, 1),
    "prototype": (0, 2),
    "senses": (0, 1),
}

_BOOTSTRAP_DRAWS = 1000
_SHUFFLES_AT_ONCE, _MAX_SHUFFLES = 500, 5000
# Once this many shuffles give as much change, the word is far from significant.
_ENOUGH_AS_LARGE = 50
# The share of the shuffles that a tail is fitted to, and a margin for the error of that fit.
_TAIL, _TAIL_MARGIN = 0.05, 1.25


@dataclass(frozen=True)
class Estimate:
    """A change, its 95% interval, and its mean by `chance`: when the periods are shuffled."""

    change: float
    interval: tuple[float, float]
    chance: float


def changes(measure: Measure, likeness: Array, before: Array, after: Array) -> Array:
    """(draws,) values of the measure, from (draws, n) counts of each use on each side.

    `likeness` is (n, n). For "divergence" it has the probability that two uses share a sense, for
    "senses" whether they share a cluster, and for the others their score.
    """
    before, after = (counts / counts.sum(1, keepdims=True) for counts in (before, after))
    like_before, like_after = before @ likeness, after @ likeness
    if measure in ("divergence", "senses"):
        # The Jensen-Shannon divergence is how many bits a use's sense tells about its side.
        share = like_before / (like_before + like_after).clip(1e-300)
        bits = 1 - (entr(share) + entr(1 - share)) / math.log(2)
        divergence = ((before + after) / 2 * bits).sum(1).round(12).clip(0)
        return np.asarray(np.sqrt(divergence) if measure == "senses" else divergence)
    between = (like_before * after).sum(1)
    if measure == "pairwise":
        return np.asarray(1 - between)
    within = np.array([(like_before * before).sum(1), (like_after * after).sum(1)])
    if measure == "prototype":  # 1 − the cosine of the sides' mean vectors.
        return np.asarray(1 - between / np.sqrt(within.prod(0)).clip(1e-30))
    with_itself = np.array([before, after]) ** 2  # "contrast" compares no use with itself.
    within = (within - with_itself @ likeness.diagonal()) / (1 - with_itself.sum(2)).clip(1e-9)
    return np.asarray(within.mean(0) - between)


class History:
    """A word's n uses: their `likeness`, as `changes` takes it, and their periods from 0 on."""

    def __init__(self, measure: Measure, likeness: Array, periods: Array, seed: int) -> None:
        self._measure, self._likeness, self._periods = measure, likeness, periods
        self._random = np.random.default_rng(seed)
        self._numbers = np.arange(periods.max() + 1)
        self._shuffled = self._shuffle()
        masks = periods == self._numbers[:, None]
        self._resampled = sum(
            self._random.multinomial(mask.sum(), mask / mask.sum(), _BOOTSTRAP_DRAWS)
            for mask in masks
        )

    def trajectory(self) -> list[Estimate]:
        """Each period against the first."""
        return [self._estimate(self._numbers == 0, self._numbers == n) for n in self._numbers]

    def across(self, cut: int) -> Estimate:
        """The periods before `cut` against the rest."""
        return self._estimate(self._numbers < cut, self._numbers >= cut)

    def largest_shift(self, resolution: int) -> tuple[int, float]:
        """The cut whose change is furthest above chance, and a p-value down to 1 / `resolution`.

        Chance is larger where one side has few uses, so cuts are compared in its standard
        deviations. Each shuffle is searched for its own best cut, which allows for the search.
        Unlike SciPy's permutation test, this stops early for a word that is far from significant,
        and fits an exponential tail where none of 5,000 shuffles gives as much.
        """
        by_chance = self._at_each_cut(self._shuffled)
        mean, deviation = by_chance.mean(0), by_chance.std(0).clip(1e-9)
        # A shuffle that only reorders the sums counts as a tie.
        excess = (self._at_each_cut(self._periods[None])[0] - 1e-9 - mean) / deviation
        cut, observed = int(excess.argmax()) + 1, excess.max()
        shuffled, as_large = np.empty(0), 0
        while len(shuffled) < min(resolution, _MAX_SHUFFLES) and as_large < _ENOUGH_AS_LARGE:
            excess = (self._at_each_cut(self._shuffle()) - mean) / deviation
            shuffled = np.append(shuffled, excess.max(1))
            as_large = int((shuffled >= observed).sum())
        counted = (as_large + 1) / (len(shuffled) + 1)
        if as_large or resolution <= len(shuffled):
            return cut, counted
        tail = np.sort(shuffled)[-round(_TAIL * len(shuffled)) :]
        scale = max(_TAIL_MARGIN * (tail.mean() - tail[0]), 1e-12)
        fitted = _TAIL * math.exp((tail[0] - observed) / scale)
        # The sides as they are, and swapped, are two of all the ways to deal the uses out.
        ways = math.comb(len(self._periods), int((self._periods < cut).sum()))
        return cut, min(counted, max(fitted, 1 / (resolution + 1), 2 / ways))

    def _estimate(self, is_before: Array, is_after: Array) -> Estimate:
        """The masks are over periods. Resampling inflates a distance, so its interval is moved."""
        sides = is_before[self._periods][None], is_after[self._periods][None]
        change = float(self._changes(*sides)[0])
        resampled = self._changes(*(self._resampled * side for side in sides))
        bounds = RANGES.get(self._measure, (-np.inf, np.inf))
        low, high = np.quantile(resampled - resampled.mean() + change, [0.025, 0.975]).clip(*bounds)
        chance = self._changes(is_before[self._shuffled], is_after[self._shuffled]).mean()
        return Estimate(change, (float(low), float(high)), float(chance))

    def _at_each_cut(self, periods: Array) -> Array:
        """(draws, cuts) changes, from (draws, n) periods."""
        cuts = self._numbers[1:]
        return np.column_stack([self._changes(periods < cut, periods >= cut) for cut in cuts])

    def _changes(self, before: Array, after: Array) -> Array:
        return changes(self._measure, self._likeness, before, after)

    def _shuffle(self) -> Array:
        return self._random.permuted(np.tile(self._periods, (_SHUFFLES_AT_ONCE, 1)), axis=1)
