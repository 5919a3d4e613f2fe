"""Saved files of each format, besides the fits and the index in format_1/."""

import json
from pathlib import Path

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from hf_cosdisc import CosDisc, Reranker, WordIndex, load_sentence_transformer
from tests.support.versions import saved_by_transformers_5

ROOT = Path(__file__).with_name("format_1_more")
EXPECTED = json.loads((ROOT / "expected.json").read_text())


@saved_by_transformers_5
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


@saved_by_transformers_5
def test_a_fit_keeps_reading_without_the_default_prompt_that_it_was_made_without(tmp_path):
    root = ROOT.with_name("format_1")
    prompted = SentenceTransformer(str(root), prompts={"q": "a letter: "}, default_prompt_name="q")
    case = json.loads((root / "scores.json").read_text())[0]
    options = {"level": case["level"], "method": case["method"], "base_model": prompted}
    CosDisc.from_pretrained(root, **options).save_pretrained(tmp_path)
    for folder in root, tmp_path:
        found = CosDisc.from_pretrained(folder, **options).compare(case["first"], case["second"])
        assert found.score == pytest.approx(case["scores"], abs=1e-5)


@saved_by_transformers_5
def test_format_version_2():
    root = ROOT.with_name("format_2")
    expected = json.loads((root / "expected.json").read_text())
    model = CosDisc.from_pretrained(root, base_model=ROOT.with_name("format_1"))
    found = model.compare(expected["first"], expected["second"], language=expected["languages"])
    assert found.score == pytest.approx(expected["scores"], abs=1e-5)
    assert found.probability == pytest.approx(expected["probability"], abs=1e-5)
    neighbours = WordIndex.load(root, model).most_similar("the <t>queen</t>")
    assert dict(neighbours) == pytest.approx(expected["neighbours"], abs=1e-4)


FORMAT_2 = ROOT.with_name("format_2_more")
SCORES_OF_FORMAT_2 = json.loads((FORMAT_2 / "expected.json").read_text())


@saved_by_transformers_5
@pytest.mark.parametrize(
    "name, level, method", [("tuned", "word", "tuned"), ("tokens", "tokens", "unlabelled")]
)
def test_a_fit_of_format_2_scores_as_it_did(name, level, method):
    expected = dict(SCORES_OF_FORMAT_2[name])
    base = ROOT.with_name("format_1")
    model = CosDisc.from_pretrained(FORMAT_2, level=level, method=method, base_model=base)
    result = model.compare(expected.pop("first"), expected.pop("second"))
    assert f"|fit:{expected.pop('digest')}|" in model.signature
    for measure, values in expected.items():
        assert getattr(result, measure) == pytest.approx(values, abs=1e-5)


@saved_by_transformers_5
def test_a_reranker_of_format_2_scores_as_it_did():
    expected = SCORES_OF_FORMAT_2["reranker"]
    reranker = Reranker(FORMAT_2, base_model=ROOT.with_name("format_1"))
    pairs = list(zip(expected["first"], expected["second"], strict=True))
    assert reranker.predict(pairs) == pytest.approx(expected["score"], abs=1e-5)


@saved_by_transformers_5
def test_an_attached_model_of_format_2_scores_as_it_did():
    expected = SCORES_OF_FORMAT_2["attached"]
    model = load_sentence_transformer(FORMAT_2 / "attached")
    vectors = model.encode(expected["texts"])
    similarity = model.similarity(vectors, vectors)
    np.testing.assert_allclose(similarity, expected["similarity"], atol=1e-5)
