import numpy as np
import pytest

from evaluation.words import associations


def test_the_simulated_lists_differ_in_frequency_by_the_ratio():
    random = np.random.default_rng(0)
    log_frequency = random.normal(-20, 3, 50_000)
    for ratio in 1, 4, 17:
        in_x = random.random(50_000) < associations.chance_of_x(log_frequency, ratio)
        gap = log_frequency[in_x].mean() - log_frequency[~in_x].mean()
        assert 2**gap == pytest.approx(ratio, rel=0.05)
