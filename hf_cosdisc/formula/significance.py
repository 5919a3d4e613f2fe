"""Whether a difference in means could be chance."""

import numpy as np

from hf_cosdisc.formula.statistics import Array, resamples

_NUMBERS_AT_ONCE = 1 << 21
_DRAWS = 10_000


def mean_intervals(values: Array, seed: int) -> Array:
    """95% bootstrap intervals, (series, 2), for the means of (series, rows) values.

    Every series is resampled alike.
    """
    rows = values.shape[1]
    means = np.array([values @ count / rows for count in resamples(rows, 2000, seed)])
    return np.quantile(means, [0.025, 0.975], axis=0).T


def paired_p_values(differences: Array, seed: int) -> Array:
    """Two-sided p-values for (series, rows) paired differences, by approximate randomisation.

    If two systems are alike, each row's difference is as likely to have the other sign.
    """
    random, rows = np.random.default_rng(seed), differences.shape[1]
    # A draw that only reorders the sum counts as a tie.
    observed = np.abs(differences.sum(1)) - 1e-9 * np.abs(differences).sum(1)
    as_large, step = np.zeros(len(differences)), max(1, _NUMBERS_AT_ONCE // rows)
    for done in range(0, _DRAWS, step):
        signs = 2.0 * random.integers(2, size=(min(step, _DRAWS - done), rows), dtype=bool) - 1
        as_large += (np.abs(signs @ differences.T) >= observed).sum(0)
    return (as_large + 1) / (_DRAWS + 1)


def holm(p_values: Array) -> Array:
    """P-values corrected so that the chance of any false finding stays within the level."""
    order = np.argsort(p_values, kind="stable")
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)
