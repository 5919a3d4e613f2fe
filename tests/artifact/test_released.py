"""What 0.1.0 saved, besides the fits and the index in format_1/."""

import json
from pathlib import Path

import numpy as np
import pytest

from hf_cosdisc import CosDisc, WordIndex, load_sentence_transformer

ROOT = Path(__file__).with_name("format_1_more")
EXPECTED = json.loads((ROOT / "expected.json").read_text())


def test_an_attached_model_scores_as_it_did():
    model = load_sentence_transformer(ROOT / "attached")
    vectors = model.encode(EXPECTED["texts"])
    np.testing.assert_allclose(
        model.similarity(vectors, vectors), EXPECTED["similarity"], atol=1e-5
    )


def test_an_index_outlives_the_rebuilding_of_its_shipped_fit(pretrained, tmp_path):
    today = CosDisc.from_pretrained(pretrained("openai-community/gpt2"))
    path = ROOT / "gpt2-index.safetensors"
    WordIndex.load(path).save(tmp_path)
    for index in WordIndex.load(path), WordIndex.load(path, today), WordIndex.load(tmp_path):
        assert today.fit.digest not in index.signature
        found = dict(index.most_similar(EXPECTED["query"]))
        assert found == pytest.approx(EXPECTED["neighbours"], abs=1e-4)
