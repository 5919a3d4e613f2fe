"""The fits of α and of thresholds, on scores with a bias that is planted or absent."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit

from hf_cosdisc.formula.calibration import relative_length, sharpness
from hf_cosdisc.formula.statistics import auc
from hf_cosdisc.formula.transform import contrasts, scatter, whitening
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.training.search import Examples, ForwardSelection
from hf_cosdisc.training.thresholds import DiscountFitter, Multilingual

N = 6000
random = np.random.default_rng(0)
LABELS, FREQUENCY = random.integers(2, size=N).astype(float), random.uniform(-24, -8, N)
FAIR = 0.35 + 0.2 * LABELS + random.normal(0, 0.1, N)
EXAMPLES = Examples(
    [],
    LABELS,
    np.full(N, 1 / N),
    np.zeros(N, int),
    np.arange(N) % 5,
    np.arange(N),
    np.full(N, "en"),
    graded=False,
)


@pytest.mark.parametrize("m", [-0.01, 0.0, 0.015])
def test_a_planted_bias_is_recovered_and_none_is_invented(m):
    fitter = DiscountFitter(EXAMPLES, np.stack([FREQUENCY] * 2))
    selection = ForwardSelection(
        EXAMPLES, auc, FAIR * np.exp(-2 * m * (FREQUENCY + 16)), fitter.describe
    )
    discount = fitter.offer_to(selection)
    assert selection.steps[-1].kept == (m > 0)
    assert (discount.m if discount else 0) == pytest.approx(max(m, 0), abs=0.002)


def test_a_bias_too_steep_to_level_gets_the_largest_m():
    fitter = DiscountFitter(EXAMPLES, np.stack([FREQUENCY] * 2))
    assert fitter.discount(FAIR * np.exp(-0.2 * (FREQUENCY + 16))).m == 0.05


def test_the_best_of_many_useless_candidates_is_not_kept():
    selection = ForwardSelection(EXAMPLES, auc, FAIR)
    noisy = {n: FAIR + random.normal(0, 0.01, N) for n in range(1, 30)}
    assert selection.offer("noise", noisy, errors=1) is None
    assert selection.offer("signal", noisy | {"better": FAIR + 0.05 * LABELS}) == "better"
    assert [step.kept for step in selection.steps] == [True, False, True]


def test_sharpness_recovers_a_logistic_slope():
    labels = random.random(N) < expit(9 * (FAIR - 0.45))
    assert sharpness(FAIR, 0.45, labels, np.ones(N)) == pytest.approx(9, rel=0.1)


def multilingual(model, lengths, is_same_form, scores, labels=LABELS, **options):
    first = [Use("a" + " b" * (length // 2 - 1) + ".", ((0, 1),), "fr") for length in lengths]
    second = [Use(("A" if same else "c") + " b" * 200, ((0, 1),), "fr") for same in is_same_form]
    examples = replace(EXAMPLES, uses=first + second, labels=labels, language_keys=np.full(N, "fr"))
    fit = model.fit.with_parameters(discount=None)
    frequencies = fit.lexicon.look_up([("a", "en")] * 2 * N)
    pairs = Multilingual(fit, examples, frequencies, scores, scores, **options)
    return pairs.fitted(np.ones(N, bool), with_alpha=False).calibration_for("fr", "fr")


@pytest.mark.parametrize("slope, gap", [(0, 0), (-0.05, 0.08)])
def test_what_length_and_form_add_to_scores_is_added_to_the_threshold(model, slope, gap):
    random = np.random.default_rng(1)
    doublings, is_same_form = random.integers(-2, 2, N), random.integers(2, size=N)
    scores = FAIR + slope * doublings + gap * (is_same_form - 0.5)
    calibration = multilingual(model, (80 * 2.0**doublings).astype(int), is_same_form, scores)
    fitted = calibration.threshold, calibration.length_slope, calibration.form_gap
    assert fitted == pytest.approx((0.45, slope, gap), abs=0.01)


@pytest.mark.parametrize("is_balanced, expected", [(True, 0.45), (False, 0.39)])
def test_a_balanced_threshold_ignores_the_share_of_same(model, is_balanced, expected):
    random = np.random.default_rng(1)
    labels = (random.random(N) < 0.87).astype(float)  # Of these scores, 87% are above 0.39.
    scores = 0.35 + 0.2 * labels + random.normal(0, 0.1, N)
    calibration = multilingual(model, [80] * N, [1] * N, scores, labels, is_balanced=is_balanced)
    assert calibration.threshold + calibration.shift(0, 1) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize(
    "text, doublings", [("a", -3), ("a" * 40, -1), ("字" * 10 + "a" * 50, 0), ("a" * 9000, 2)]
)
def test_a_length_is_in_doublings_of_80_characters_within_limits(text, doublings):
    assert relative_length(text) == doublings


def test_directions():
    rows = torch.randn(5000, 3, generator=torch.Generator().manual_seed(0))
    ones, stretch = torch.ones(5000), torch.tensor([3.0, 1, 1])
    axes, factors = whitening(rows * stretch, ones)
    spread = ((rows * stretch) @ axes * factors).std(0)
    assert spread.max() / spread.min() < 1.03
    # Uses of one meaning differ most along the first axis, so it is shrunk.
    for _, (axes, factors) in contrasts(scatter(rows * stretch, ones), scatter(rows, ones)):
        assert factors[0] < 0.8 and axes[0, 0].abs() > 0.99
