import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from hf_cosdisc.formula import statistics as measures
from hf_cosdisc.formula.calibration import best_threshold

random = np.random.default_rng(0)
LABELS = random.integers(2, size=300).astype(float)
SCORES = (LABELS + random.normal(size=300)).round(1)
WEIGHTS = random.integers(3, size=300)


def test_measures_match_scikit_learn_and_scipy():
    same, weighted = SCORES > 0.5, {"sample_weight": WEIGHTS}
    for name, value in measures.classification(same, LABELS, WEIGHTS).items():
        assert value == pytest.approx(getattr(metrics, f"{name}_score")(LABELS, same, **weighted))
    assert measures.auc(SCORES, LABELS, WEIGHTS) == pytest.approx(
        metrics.roc_auc_score(LABELS, SCORES, **weighted)
    )
    x, y = SCORES.repeat(WEIGHTS), LABELS.repeat(WEIGHTS)
    line = stats.linregress(x, y)
    assert measures.trend(SCORES, LABELS, WEIGHTS) == pytest.approx((line.slope, line.rvalue))
    assert measures.spearman(SCORES, LABELS, WEIGHTS) == pytest.approx(stats.spearmanr(x, y)[0])


def test_the_unsmoothed_threshold_is_the_best_of_all():
    threshold = best_threshold(SCORES, LABELS, smoothing=0)
    best = max(((cut < SCORES) == LABELS).mean() for cut in SCORES)
    assert ((threshold < SCORES) == LABELS).mean() == best


def test_the_smoothed_threshold_separates_what_can_be():
    scores = np.r_[np.linspace(0, 0.3, 70), np.linspace(0.7, 1, 30)]
    assert best_threshold(scores, scores > 0.5, spare=0.005) == pytest.approx(0.5)


def test_frequency_gap_by_hand():
    same = np.array([1, 1, 1, 1, 1, 0, 0, 1, 0, 0], dtype=bool)
    # People say "same" half the time in each bin: (0.5 + 0.5 + 0 + 0 + 0.5) / 5.
    assert measures.frequency_gap(same, np.tile([1.0, 0], 5), np.arange(10)) == pytest.approx(0.3)


def test_a_group_never_spans_folds():
    groups = [str(n % 17) for n in range(100)]
    folds = measures.assign_folds(groups, 5, seed=0)
    assert len(set(zip(groups, folds, strict=True))) == 17
    assert set(folds) == {0, 1, 2, 3, 4}


def test_bootstrap_is_seeded_and_as_wide_as_theory_says():
    def interval(seed):
        groups = list(map(str, range(300)))
        return measures.bootstrap(lambda w: {"x": np.average(SCORES, weights=w)}, groups, seed)["x"]

    assert interval(0) == interval(0) != interval(1)
    assert np.ptp(interval(0)) == pytest.approx(2 * 1.96 * SCORES.std() / 300**0.5, rel=0.1)
