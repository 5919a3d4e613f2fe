import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_cosdisc import discounted_cos_sim
from hf_cosdisc.formula.calibration import Calibration, PairCalibrations
from hf_cosdisc.formula.discount import (
    PAPER_CORPUS_WORDS,
    ExponentialDiscount,
    Head,
    Line,
    PaperDiscount,
    matrices,
)
from hf_cosdisc.formula.matching import Weighting
from hf_cosdisc.formula.parameters import Parameters
from hf_cosdisc.formula.transform import Transform, pool, standardiser

T = torch.tensor


def test_the_papers_alpha_by_hand():
    discount = PaperDiscount(stop=Line(0.00422, 0.643), other=Line(0.00427, 4.821))
    log_frequency = torch.log2(T([2**10, 2**20], dtype=torch.float64) / PAPER_CORPUS_WORDS)
    # 1 + 0.00427 (4.821 − 10), and 1 + 0.00422 (0.643 − 20)
    assert discount(log_frequency, T([False, True])).tolist() == pytest.approx(
        [0.977886, 0.918313], abs=1e-6
    )


def test_exponential_alpha_is_level_outside_its_range():
    alpha = ExponentialDiscount(0.1, -15, -20, -10)(T([-40.0, -20, -15, -10, 0]))
    assert alpha.tolist() == pytest.approx([math.e**0.5] * 2 + [1] + [math.e**-0.5] * 2)


@given(st.floats(-1e3, 1e3), st.floats(-1e3, 1e3), st.floats(-1074, 0))
def test_alpha_is_positive_and_finite(m, b, log_frequency):
    for discount in Line(m, b), ExponentialDiscount(m, b, -30, -5):
        assert 0 < discount(T(log_frequency, dtype=torch.float64)) < math.inf


@pytest.mark.parametrize(
    "kind, result", [(np.array, np.ndarray), (T, torch.Tensor), (list, np.ndarray)]
)
def test_discounted_cosine_by_hand(kind, result):
    scores = discounted_cos_sim(kind([[3, 4], [0, 0]]), kind([[4, 3], [0, 2]]), kind([0.8, 1]), 0.5)
    assert isinstance(scores, result)
    np.testing.assert_allclose(scores, [[0.96 / 0.4, 0.8 / 0.4], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    "b, alpha, message",
    [
        ([1, 0], 0, "positive"),
        ([1, 0], math.nan, "finite"),
        ([1, 0], [1, 1], "2 values"),
        ([1, 0, 0], 1, r"\(1, 3\)"),
    ],
)
def test_bad_vectors_and_alphas(b, alpha, message):
    with pytest.raises(ValueError, match=message):
        discounted_cos_sim([1, 0], b, alpha, 1)


def test_the_dot_product_of_the_heads_vectors_is_the_papers_formula():
    x, y = T([3.0, 4]), T([12.0, 5])
    discount = PaperDiscount(stop=Line(0.01, 0), other=Line(0.02, 5))
    log_frequency = torch.log2(T([2**10, 2**20]) / PAPER_CORPUS_WORDS)
    head = Head(Transform(), discount)
    a, b = head(torch.stack([x, y])[:, None], log_frequency, is_stop=T([False, True]))
    # α(x) = 1 + 0.02 (5 − 10), and α(y) = 1 + 0.01 (0 − 20).
    assert a @ b == pytest.approx(56 / (5 * 0.9 * 13 * 0.8))


def test_parameters_keep_their_saved_keys_and_refuse_unknown_names():
    parameters = Parameters(layers=(1,)).replace(calibration=Calibration(0.5, 9, 0.4, 0.3))
    saved = parameters.model_dump_json(exclude_defaults=True)
    assert list(json.loads(saved)) == ["layers", "verdict"]
    assert Parameters.model_validate_json(saved) == parameters
    with pytest.raises(TypeError, match="no field verdict"):
        parameters.replace(verdict=None)


def test_transform_by_hand():
    standard = Transform(T([[1.0, 1], [0, 0]]), T([[2.0, 2], [1, 4]]))
    states = T([[[5.0, 3], [4, 12]]])
    assert standard(states).tolist() == [[3, 2]]
    assert standard.rescaled(T([[0.0], [1]]), T([0.25]))(states).tolist() == [[3, 0.5]]


def test_standardiser_weighs_rows_and_survives_a_constant_dimension():
    transform = standardiser(T([[[0.0, 7]], [[4.0, 7]]]), T([3, 1]))
    assert transform.mean.tolist() == [[1, 7]]
    assert transform.scale[0, 0] == pytest.approx(3**0.5)
    assert transform(T([[[1.0, 8]]])).isfinite().all()


def test_weights_by_hand():
    facts = np.array([-2, np.nan, np.nan]), np.array([False, False, True]), np.array([2, 2, 2])
    assert Weighting(0.25, 0.3, 0.1)(*facts).tolist() == [0.5, 0.3, 0.1]
    assert Weighting(0.25, 0.3, 0.1, per_word=True)(*facts).tolist() == [0.25, 0.3, 0.1]


def test_probability_is_logistic():
    calibrations = PairCalibrations.of([Calibration(0.5, 10, 0, 0)] * 3, np.zeros(3), {})
    probability = calibrations.probability(np.array([0.5, 0.6, -1e9]))
    assert probability == pytest.approx([0.5, 1 / (1 + math.exp(-1)), 0])


def test_float64_is_never_moved_to_another_device():
    left, right = matrices(np.ones((1, 2)), torch.ones(1, 2, device="meta"))
    assert (left.device.type, left.dtype, right.dtype) == ("meta", torch.float32, torch.float32)


def test_the_head_is_a_module_that_gradients_pass_through():
    head = Head(Transform(T([[1.0, 1]]), T([[2.0, 2]])), ExponentialDiscount(0.1, -15, -20, -10))
    hidden = T([[9.0, 9], [5, 13], [7, 7]], requires_grad=True)
    # The mean of the first two rows is (7, 11), which standardises to (3, 5).
    vectors = head(pool([hidden], T([0, 1]), T([2]), T([0.5, 0.5])), T([-10.0]))
    assert vectors[0].tolist() == pytest.approx([x / 34**0.5 * math.e**0.5 for x in (3, 5)])
    vectors[0, 0].backward()
    assert hidden.grad[:2].all() and not hidden.grad[2].any()
    assert list(head.state_dict()) == ["mean", "scale"] and head.to("meta").mean.is_meta
