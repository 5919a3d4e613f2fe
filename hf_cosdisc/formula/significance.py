"""Whether a difference in means could be chance."""

import numpy as np

from hf_cosdisc.formula.statistics import Array

_NUMBERS_AT_ONCE = 1 << 21


def mean_intervals(values: Array, seed: int, draws: int = 2000) -> Array:
    """95% bootstrap intervals, (series, 2), for the means of (series, rows) values.

    Every series is resampled alike.
    """
    random, rows = np.random.default_rng(seed), values.shape[1]
    counts = (np.bincount(random.integers(rows, size=rows), minlength=rows) for _ in range(draws))
    means = np.array([values @ count / rows for count in counts])
    return np.quantile(means, [0.025, 0.975], axis=0).T


def paired_p_values(differences: Array, seed: int, draws: int = 10_000) -> Array:
    """Two-sided p-values for (series, rows) paired differences, by approximate randomisation.

    If two systems are alike, each row's difference is as likely to have the other sign.
    """
    random, rows = np.random.default_rng(seed), differences.shape[1]
    # A draw that only reorders the sum counts as a tie.
    observed = np.abs(differences.sum(1)) - 1e-9 * np.abs(differences).sum(1)
    as_large, step = np.zeros(len(differences)), max(1, _NUMBERS_AT_ONCE // rows)
    for done in range(0, draws, step):
        signs = 2.0 * random.integers(2, size=(min(step, draws - done), rows), dtype=bool) - 1
        as_large += (np.abs(signs @ differences.T) >= observed).sum(0)
    return (as_large + 1) / (draws + 1)


def holm(p_values: Array) -> Array:
    """P-values corrected so that the chance of any false finding stays within the level."""
    order = np.argsort(p_values, kind="stable")
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)
