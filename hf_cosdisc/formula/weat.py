"""The Word Embedding Association Test (Caliskan, Bryson and Narayanan, 2017), with frequency.

    s(w) = mean of w·a over A − mean of w·b over B
    effect size = (mean of s over X − mean of s over Y) / standard deviation of s over X and Y

Arrays have an entry for each word of X and Y, and `in_x` is True for those of X.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from scipy import stats

from hf_cosdisc.formula.statistics import Array

# The lists hardly overlap if one has the more frequent word in this share of pairs of words,
# or if frequency explains this share of the variance in which list a word is from.
_MAX_PAIRS_ORDERED, _MAX_EXPLAINED = 0.95, 0.8


class Adjusted(NamedTuple):
    """The effect among words of equal frequency. It is NaN if nothing is left to measure it on."""

    effect_size: float
    interval: tuple[float, float]
    p_value: float
    frequencies_overlap: bool
    curves: tuple[Polynomial, Polynomial]  # For X and for Y: s, as a function of log frequency.


def associations(vectors: Array, a: Array, b: Array) -> Array:
    """s(w) for (n, width) vectors."""
    return np.asarray(vectors @ (a.mean(0) - b.mean(0)))


def effect_size(s: Array, in_x: Array) -> float:
    """The standard deviation divides by n, as in WEFE."""
    return float((s[in_x].mean() - s[~in_x].mean()) / s.std())


def permutation_p(s: Array, in_x: Array, seed: int, resamples: int = 20_000) -> float:
    """The share of splits with this effect or more. If there are few enough, all are tried."""
    test = stats.permutation_test(
        (s[in_x], s[~in_x]),
        lambda x, y, axis: x.mean(axis) - y.mean(axis),
        vectorized=True,
        n_resamples=resamples,
        batch=1000,
        alternative="greater",
        random_state=np.random.default_rng(seed),
    )
    return float(test.pvalue)


def adjusted(s: Array, in_x: Array, log_frequency: Array) -> Adjusted:
    """Regress s on the list and on a quadratic in log frequency. The p-value is one-sided.

    Rare words vary more or less than frequent ones, so the standard error is a robust one (HC3).
    """
    centred = Polynomial([-np.median(log_frequency), 1])
    powers = np.vander(centred(log_frequency), 3, increasing=True)
    design = np.column_stack([in_x, powers])
    inverse, rank = np.linalg.pinv(design, 1e-10), np.linalg.matrix_rank(design, rtol=1e-10)
    coefficients, degrees = inverse @ s, len(s) - rank
    curve = Polynomial(coefficients[1:])(centred)
    curves = curve + coefficients[0], curve
    unexplained = (in_x - powers @ np.linalg.lstsq(powers, 1.0 * in_x)[0]).var() / in_x.var()
    if degrees < 1 or unexplained < 1e-9:
        return Adjusted(np.nan, (np.nan, np.nan), np.nan, False, curves)
    residuals, leverage = s - design @ coefficients, (design * inverse.T).sum(1)
    error = float(np.linalg.norm(inverse[0] * residuals / (1 - leverage).clip(1e-6)) / s.std())
    effect = float(coefficients[0] / s.std())
    margin = float(stats.t.ppf(0.975, degrees)) * error
    p_value = float(stats.t.sf(effect / max(error, 1e-12), degrees))
    ordered = (1 + abs(np.sign(log_frequency[in_x, None] - log_frequency[~in_x]).mean())) / 2
    overlap = bool(ordered < _MAX_PAIRS_ORDERED and 1 - unexplained < _MAX_EXPLAINED)
    return Adjusted(effect, (effect - margin, effect + margin), p_value, overlap, curves)
