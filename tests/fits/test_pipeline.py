"""Comparing a fit with plain cosine, on one forward pass."""

import numpy as np
import pytest

from hf_cosdisc import CosDisc
from hf_cosdisc.data.pairs import labelled_pairs
from hf_cosdisc.encoder.network import Network
from hf_cosdisc.fits import pipeline
from tests.support import tiny


def rows_for(model):
    return tiny.word_pairs(40) if model.level == "word" else tiny.text_pairs(40)


@pytest.mark.parametrize("kind", ["word", "word-paper", "sentence", "sentence-paper", "tokens"])
def test_a_shared_pass_scores_as_two_models_do(models, kind, monkeypatch):
    model, rows = models[kind], rows_for(models[kind])
    rows[7] |= {"sentence1": rows[7]["sentence1"] + " the dog" * 60}  # Longer than a window.
    plain = CosDisc(model.backbone, model.fit.uncorrected(model.backbone))
    expected = [system.compare(*tiny.sides(rows)).score for system in (model, plain)]
    monkeypatch.setattr(pipeline, "_CHARACTERS_AT_ONCE", 1000)
    parts = list(model.pipeline.compare_with_plain(labelled_pairs(rows, model.level == "word")))
    scores = np.concatenate([(fitted.score, raw.score) for fitted, raw, _ in parts], 1)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert len(parts) > 2


@pytest.mark.parametrize("level", ["word", "sentence", "tokens"])
def test_calibrating_reads_each_text_once(models, level, monkeypatch):
    def counted(network, ids, *others, **options):
        texts.append(len(ids))
        return run(network, ids, *others, **options)

    model, rows, texts, run = models[level], rows_for(models[level]), [], Network.__call__
    model.compare(*tiny.sides(rows))  # The first call also probes the model.
    monkeypatch.setattr(Network, "__call__", counted)
    model.calibrate(rows)
    assert sum(texts) == len({text for side in tiny.sides(rows) for text in side})
