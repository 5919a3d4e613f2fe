import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hf_cosdisc.metric.systems import MIN_ROWS, paired_test


def test_the_p_value_is_that_of_scipys_exact_test():
    differences = np.random.default_rng(0).normal(0.3, 1, 14)
    exact = stats.permutation_test(
        (differences,), np.sum, permutation_type="samples", n_resamples=np.inf
    )
    assert paired_test(differences[None], 0)[0][0] == pytest.approx(exact.pvalue, abs=0.015)


def test_on_normal_data_the_interval_is_students():
    differences = np.random.default_rng(1).normal(0.2, 1, 400)
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert paired_test(differences[None], 0)[1][0] == pytest.approx(expected, abs=0.005)


@given(rows=st.integers(1, 80), ties=st.sampled_from([0, 0.5, 0.9]), seed=st.integers(0, 10**6))
def test_the_interval_leaves_out_zero_exactly_when_p_is_below_the_level(rows, ties, seed):
    random = np.random.default_rng(seed)
    # Skewed and coarse differences, about two standard errors from 0, where the two could part.
    noise = random.exponential(1, (30, rows)) - 1
    differences = (noise + random.choice([-2, 2], (30, 1)) / rows**0.5).round(1)
    differences *= random.random((30, rows)) >= ties
    p_values, intervals = paired_test(differences, seed)
    lows, highs = intervals.T
    assert (((lows > 0) | (highs < 0)) == (p_values < 0.05)).all()
    means = differences.mean(1)
    assert (lows <= means + 1e-9).all() and (means - 1e-9 <= highs).all()


def test_the_intervals_ends_are_where_the_test_starts_to_reject():
    differences = np.random.default_rng(2).exponential(1, 25)
    low, high = paired_test(differences[None], 0)[1][0]
    shifts = np.array([low - 1e-6, low + 1e-6, high - 1e-6, high + 1e-6])
    p_values, _ = paired_test(differences - shifts[:, None], 0)
    assert (p_values < 0.05).tolist() == [True, False, False, True]


@pytest.mark.parametrize("rows", [10, 40])
def test_equal_systems_differ_at_the_stated_rate(rows):
    old, new = np.random.default_rng(0).beta(8, 2, (2, 1000, rows))
    assert 0.03 < (paired_test(new - old, 0)[0] < 0.05).mean() < 0.07


def test_the_fewest_rows_that_can_show_a_difference():
    p_value, interval = paired_test(np.ones((1, MIN_ROWS - 1)), 0)
    assert p_value > 0.05 and np.isinf(interval).all()
    assert paired_test(np.ones((1, MIN_ROWS)), 0)[0] < 0.05
