"""A decoder's states at the target know nothing of what follows it."""

import json

import numpy as np
import pytest
import torch

from hf_cosdisc import CosDisc, DiscountTrainer
from hf_cosdisc.fits.catalog import RETIRED
from tests.support import tiny

GPT2 = "openai-community/gpt2"
PAIR = "The <t>bank</t> of the river was muddy.", "The <t>bank</t> raised interest rates."


@pytest.fixture(scope="module")
def gpt2(pretrained):
    return CosDisc.from_pretrained(pretrained(GPT2))


def test_the_whole_context_counts(gpt2):
    result = gpt2.compare(*PAIR)
    assert result.cosine[0] < 0.9 and result.probability[0] < 0.9


def test_the_target_is_pooled_over_its_three_places(gpt2):
    plain = CosDisc.plain(gpt2)
    echoing = CosDisc(plain.backbone, plain.fit.with_parameters(echo=True))
    states, tokens = tiny.hidden_states(GPT2, ". The bank raised interest rates. bank. The bank")
    places = [n for n, token in enumerate(tokens) if token == "Ġbank"]
    expected = torch.nn.functional.normalize(states[-1, places].mean(0), dim=0)
    long = "word " * 900 + "<t>bank</t>" + " word" * 900
    np.testing.assert_allclose(echoing.encode([PAIR[1], long])[0], expected, atol=1e-5)


@pytest.mark.parametrize("method", ["calibrated", "paper"])
def test_new_fits_echo_the_text_and_their_baseline_does_not(gpt2, method):
    rows = tiny.word_pairs(30)
    model = DiscountTrainer(CosDisc.plain(gpt2), rows, rows, method=method, runs=1, steps=1).train()
    assert model.compare(*PAIR).cosine[0] < 1 - 1e-4
    same = (
        CosDisc.plain(gpt2).compare(*tiny.sides(rows)).score
        > model.fit.parameters.calibration.plain_threshold
    )
    accuracy = (same == [row["label"] for row in rows]).mean()
    assert model.fit.record.results[0].measures["accuracy"] == pytest.approx(accuracy)


def test_an_earlier_fit_keeps_its_vectors_and_withholds_such_a_verdict(gpt2, cosdisc, write):
    folder = RETIRED / "0.1.0" / GPT2.replace("/", "--")
    earlier = CosDisc.from_pretrained(folder, base_model=gpt2)
    other = "She sat on the <t>bank</t> of the river.", "The <t>bank</t> raised its rates."
    assert earlier.compare(*other).score[0] == pytest.approx(0.423422, abs=1e-4)
    result = earlier.compare([other[0], PAIR[0]], [other[1], PAIR[1]])
    assert result.cosine[1] == pytest.approx(1)
    with pytest.raises(ValueError, match=r"no prediction for row 1.*cosdisc fit"):
        _ = result.same
    pairs = write("pairs.tsv", "\n".join(map("\t".join, [("text1", "text2"), other, PAIR])))
    done = cosdisc("score", pairs, "-m", folder, "--json")
    assert [row["same"] is None for row in json.loads(done.stdout)] == [False, True]
    assert "line 3 has no prediction" in done.stderr
