from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from hf_cosdisc.words import association

IN_X = np.arange(40) < 20


def test_the_effect_size_and_statistic_are_those_of_wefe():
    """The expected values are WEFE 1.0.1's, on these vectors."""
    vectors = np.sin(np.arange(1, 61.0) ** 2).reshape(15, 4)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    s = association.associations(vectors[:10], vectors[10:13], vectors[13:])
    assert s[:5].sum() - s[5:].sum() == pytest.approx(1.5654816, abs=1e-6)
    assert association.effect_size(s, np.arange(10) < 5) == pytest.approx(0.5989035, abs=1e-6)


@pytest.mark.parametrize("size", [2, 4, 7])
def test_the_p_value_counts_every_split_of_small_lists(size):
    s = np.random.default_rng(size).normal(size=9)
    sums = [sum(split) for split in combinations(s, size)]
    expected = np.mean(np.array(sums) >= sums[0])
    assert association.permutation_p(s, np.arange(9) < size, seed=0) == pytest.approx(expected)


def test_the_adjusted_effect_is_a_regression_with_the_error_of_leaving_one_out():
    random = np.random.default_rng(0)
    log_frequency, s = random.normal(-18, 2, 40) + IN_X, random.normal(size=40)
    design = np.column_stack([IN_X, np.ones(40), log_frequency, log_frequency**2])

    def coefficient(rows):
        return np.linalg.lstsq(design[rows], s[rows])[0][0] / s.std()

    effect = coefficient(slice(None))
    error = np.linalg.norm([coefficient(np.arange(40) != n) - effect for n in range(40)])
    result = association.adjust_for_frequency(s, IN_X, log_frequency)
    assert result.effect_size == pytest.approx(effect)
    assert result.interval == pytest.approx(stats.t.interval(0.95, 36, effect, error))
    assert result.p_value == pytest.approx(stats.t.sf(effect / error, 36))
    drawn = np.where(IN_X, *(curve(log_frequency) for curve in result.curves))
    assert drawn == pytest.approx(design @ np.linalg.lstsq(design, s)[0])


def test_frequency_alone_raises_few_alarms_and_a_planted_effect_is_found():
    random, outcomes = np.random.default_rng(0), []
    for _ in range(300):
        log_frequency = random.normal(-20, 2, 40) + 3 * IN_X
        noise = random.normal(size=40) * np.where(IN_X, 0.5, 1.5)
        s = 0.5 * log_frequency + 0.05 * (log_frequency + 20) ** 2 + noise
        standard = stats.ttest_ind(s[IN_X], s[~IN_X], alternative="greater").pvalue
        adjusted = (
            association.adjust_for_frequency(s + n * IN_X, IN_X, log_frequency).p_value
            for n in (0, 1.5)
        )
        outcomes.append([standard, *adjusted])
    standard, false_alarms, power = (np.array(outcomes) < 0.05).mean(0)
    assert standard > 0.9 and 0.01 < false_alarms < 0.08 and power > 0.8


@pytest.mark.parametrize(
    "x, y, overlap, has_estimate",
    [
        ([1, 3, 5, 7], [2, 4, 6, 8], True, True),
        ([3, 3, 3, 3], [3, 3, 3, 3], True, True),
        ([5, 6, 7, 30], [1, 2, 3, 4], False, True),
        ([4, 5, 5, 6], [0, 1, 9, 10], False, True),
        ([5, 6, 7, 8], [1, 1, 1, 1], False, True),
        ([5, 5, 5, 5], [1, 1, 1, 1], False, False),
        ([1, 3], [2, 4], False, False),
    ],
)
def test_lists_that_hardly_overlap_are_marked(x, y, overlap, has_estimate):
    log_frequency = np.array(x + y) - 31.0
    s, in_x = np.sin(np.arange(len(x + y))), np.arange(len(x + y)) < len(x)
    for side in in_x, ~in_x:
        result = association.adjust_for_frequency(s, side, log_frequency)
        assert result.frequencies_overlap == overlap
        assert np.isfinite([*result.interval, result.p_value]).all() == has_estimate
