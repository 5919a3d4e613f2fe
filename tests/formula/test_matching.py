from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from hf_cosdisc.formula import matching
from hf_cosdisc.formula.matching import Evidence, MatchedTexts, Penalties, best_matches


@pytest.mark.parametrize("budget", [1, 1 << 24])
def test_best_matches_by_hand(monkeypatch, budget):
    monkeypatch.setattr(matching, "_NUMBERS_AT_ONCE", budget)
    # Two tokens, the second with α = 0.5; one token; and an empty text.
    vectors = tensor([[1.0, 0], [0, 2], [0.6, 0.8]])
    texts = MatchedTexts(vectors, torch.ones(3), tensor([0, 0, 0]), tensor([2, 1, 0]))
    with_alpha, without = best_matches(texts, np.array([[0, 1], [2, 1]]))
    assert with_alpha == pytest.approx([0.6, 1, 1, 0])  # 1.6 is held at 1.
    assert without == pytest.approx([0.6, 0.8, 0.8, 0])


@given(st.lists(st.integers(1, 12), min_size=2, max_size=12), st.sampled_from([8, 1 << 21]))
def test_matching_many_pairs_equals_matching_each(sizes, budget):
    random, count = torch.Generator().manual_seed(0), sum(sizes)
    vectors = torch.nn.functional.normalize(torch.rand(count, 4, generator=random), dim=-1)
    texts = MatchedTexts(vectors, torch.ones(count), torch.zeros(count), tensor(sizes))
    with mock.patch.object(matching, "_NUMBERS_AT_ONCE", budget):
        best = best_matches(texts, np.array(list(pairwise(range(len(sizes))))))[0]
    cosines = [a @ b.T for a, b in pairwise(vectors.split(sizes))]
    expected = torch.cat([matrix.amax(axis) for matrix in cosines for axis in (1, 0)])
    np.testing.assert_allclose(best, expected, rtol=1e-5)


def evidence(sides, log_frequency=0.0, conflicts=(0, 0, 0), **marks):
    blank = dict.fromkeys(["is_shared", "is_missing", "is_name", "is_number"], [0] * len(sides))
    columns = {name: np.array(values, bool) for name, values in (blank | marks).items()}
    frequencies = np.broadcast_to(log_frequency, len(sides))
    return Evidence(np.array(sides), frequencies, conflicts=np.array([conflicts], bool), **columns)


def test_with_no_penalties_the_score_is_bert_scores():
    scores = Penalties().scores(np.array([0.6, 1, 1]), np.array([3, 1, 1]), evidence([0, 0, 1]))
    assert scores[:, 0] == pytest.approx([0.7, 1, 1.4 / 1.7])


def test_errors_and_conflicts_add_by_a_norm():
    penalties = Penalties(power=2, number=0.4, negation=0.9, recall_only=True)
    matches, weights = np.array([0.4, 1, 1]), np.array([1, 3, 1])
    scores = penalties.scores(matches, weights, evidence([0, 0, 1], conflicts=(1, 0, 0)))
    # √(0.6² / 4 + 0.4²) = 0.5, and √(0 + 0.4²) = 0.4
    assert scores[:, 0] == pytest.approx([0.5, 0.6, 0.6])


def test_only_a_word_that_the_other_text_lacks_is_discounted():
    tokens = evidence(
        [0] * 6,
        log_frequency=[-10, -19, -10, -23, -23, 0],
        is_missing=[1, 1, 1, 0, 0, 0],
        is_shared=[0, 0, 0, 1, 1, 0],
        is_name=[0, 0, 1, 1, 0, 0],
        is_number=[0, 0, 0, 0, 1, 0],
    )
    errors = Penalties(missing=0.5, rare=0.5, name=0.25, shared=2).errors(np.full(6, 0.8), tokens)
    assert errors == pytest.approx([0.6, 0.7, 0.7, 0.4, 0, 0.2])


def test_an_empty_text_scores_nothing():
    assert not Penalties(power=2).scores(np.zeros(1), np.ones(1), evidence([1])).any()


@pytest.mark.parametrize("wrong", [{"power": 0.5}, {"name": 1.5}, {"number": -1}, {"shared": -1}])
def test_penalties_out_of_range_are_refused(wrong):
    with pytest.raises(ValueError, match="from 0 to 1"):
        Penalties(**wrong)
