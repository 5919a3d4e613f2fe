"""The paired test between two systems, and the interval that agrees with it."""

import math

import numpy as np

LEVEL = 0.05
# With n rows the lowest p-value is 2 / 2**n, so fewer than these can show no difference.
MIN_ROWS = 6
_DRAWS = 10_000
_NUMBERS_AT_ONCE = 1 << 21


def paired_test(differences: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Two-sided p-values (series,) and 95% intervals (series, 2) for (series, rows) differences.

    The test is approximate randomisation: if two systems are alike, each row's difference could as
    well have the other sign. The interval holds every true difference that the same draws would
    not reject, so it leaves out 0 exactly when p < 0.05. With too few rows it is infinite.
    """
    random, rows = np.random.default_rng(seed), differences.shape[1]
    step, totals = max(1, _NUMBERS_AT_ONCE // rows), differences.sum(1)
    means = []
    for done in range(0, _DRAWS, step):
        kept = random.integers(2, size=(min(step, _DRAWS - done), rows), dtype=bool)
        sums, sizes = kept.astype(float) @ differences.T, kept.sum(1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore"):  # An empty half has no mean.
            means.append([sums / sizes, (totals - sums) / (rows - sizes)])
    # A draw flips the signs of one half of the rows. Measured from a true difference d, that gives
    # a sum at least as large as the one observed exactly when d lies between the halves' means.
    # Rounding keeps a mean of 0 from missing it by an error in the last digit.
    halves = np.concatenate(means, 1).round(12)
    one_is_empty = ~np.isfinite(halves).all(0)
    lows = np.where(one_is_empty, -np.inf, halves.min(0))
    highs = np.where(one_is_empty, np.inf, halves.max(0))
    p_values = (((lows <= 0) & (highs >= 0)).sum(0) + 1) / (_DRAWS + 1)
    needed = math.ceil(LEVEL * (_DRAWS + 1)) - 1  # So many such draws make p reach the level.
    return p_values, np.stack([np.sort(lows, 0)[needed - 1], np.sort(highs, 0)[-needed]], 1)
