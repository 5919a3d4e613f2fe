"""Saved files of each format, besides the fits and the index in format_1/."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

from hf_cosdisc import CosDisc, Reranker, WordIndex, load_sentence_transformer
from hf_cosdisc.metric.scorer import ScorerCache
from tests.support.versions import saved_by_transformers_5

ROOT = Path(__file__).with_name("format_1_more")
EXPECTED = json.loads((ROOT / "expected.json").read_text("utf-8"))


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
        neighbours = dict(index.most_similar(EXPECTED["query"]))
        assert neighbours == pytest.approx(EXPECTED["neighbours"], abs=1e-4)


@saved_by_transformers_5
def test_a_fit_keeps_reading_without_the_default_prompt_that_it_was_made_without(tmp_path):
    root = ROOT.with_name("format_1")
    prompted = SentenceTransformer(str(root), prompts={"q": "a letter: "}, default_prompt_name="q")
    case = json.loads((root / "scores.json").read_text("utf-8"))[0]
    options = {"level": case["level"], "method": case["method"], "base_model": prompted}
    CosDisc.from_pretrained(root, **options).save_pretrained(tmp_path)
    for folder in root, tmp_path:
        comparison = CosDisc.from_pretrained(folder, **options).compare(
            case["first"], case["second"]
        )
        assert comparison.score == pytest.approx(case["scores"], abs=1e-5)


@saved_by_transformers_5
def test_format_version_2():
    root = ROOT.with_name("format_2")
    expected = json.loads((root / "expected.json").read_text("utf-8"))
    model = CosDisc.from_pretrained(root, base_model=ROOT.with_name("format_1"))
    comparison = model.compare(
        expected["first"], expected["second"], language=expected["languages"]
    )
    assert comparison.score == pytest.approx(expected["scores"], abs=1e-5)
    assert comparison.probability == pytest.approx(expected["probability"], abs=1e-5)
    neighbours = WordIndex.load(root, model).most_similar("the <t>queen</t>")
    assert dict(neighbours) == pytest.approx(expected["neighbours"], abs=1e-4)


FORMAT_2 = ROOT.with_name("format_2_more")
SCORES_OF_FORMAT_2 = json.loads((FORMAT_2 / "expected.json").read_text("utf-8"))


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


@saved_by_transformers_5
@pytest.mark.parametrize("task", ["similarity", "answers"])
def test_a_fit_of_format_3_scores_as_it_did(task):
    root = ROOT.with_name("format_3")
    expected = json.loads((root / "expected.json").read_text("utf-8"))
    model = CosDisc.from_pretrained(root, base_model=ROOT.with_name("format_1"))
    options = {"model": model, "task": task}
    rows = {name: expected[name] for name in ("predictions", "references")}
    result = ScorerCache().get(options).score(rows, options)
    assert model.fit.digest == expected["digest"]
    assert result["scores"] == pytest.approx(expected[task], abs=1e-5)


@saved_by_transformers_5
@pytest.mark.parametrize("kind", ["default", "contextual"])
def test_a_reranker_of_format_3_scores_as_it_did(kind):
    root = ROOT.with_name("format_3_rerankers")
    expected = json.loads((root / "expected.json").read_text("utf-8"))
    reranker = Reranker(root / kind, base_model=ROOT.with_name("format_1"))
    pairs = [(query, text * times) for query, text, times in expected["rows"]]
    assert reranker.fit.digest == expected[kind]["digest"]
    assert reranker.predict(pairs) == pytest.approx(expected[kind]["scores"], abs=1e-5)


def set_line_endings(folder, ending, spared=""):
    """As git does, it takes a file for text unless its first 8,000 bytes have a NUL."""
    for file in filter(Path.is_file, folder.rglob("*")):
        data = file.read_bytes()
        if b"\0" not in data[:8000] and file.name != spared:
            file.write_bytes(data.replace(b"\r\n", b"\n").replace(b"\n", ending))


@saved_by_transformers_5
def test_earlier_formats_open_after_gits_crlf_conversion(tmp_path):
    first = shutil.copytree(ROOT.with_name("format_1"), tmp_path / "1")
    second = shutil.copytree(FORMAT_2, tmp_path / "2")
    set_line_endings(tmp_path, b"\r\n")
    for case in json.loads((first / "scores.json").read_text("utf-8")):
        model = CosDisc.from_pretrained(first, level=case["level"], method=case["method"])
        scores = model.compare(case["first"], case["second"]).score
        assert scores == pytest.approx(case["scores"], abs=1e-5)
    attached, expected = (
        load_sentence_transformer(second / "attached"),
        SCORES_OF_FORMAT_2["attached"],
    )
    vectors = attached.encode(expected["texts"])
    np.testing.assert_allclose(
        attached.similarity(vectors, vectors), expected["similarity"], atol=1e-5
    )


@pytest.mark.parametrize("saved_on_windows", [False, True])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_bundled_weights_open_with_any_line_endings(model, tmp_path, saved_on_windows, ending):
    folder = model.save_pretrained(tmp_path, include_weights=True)
    bundle = next(folder.glob("model-*"))
    if saved_on_windows:  # Python wrote CRLF there, and the tokenizer's library LF.
        set_line_endings(bundle, b"\r\n", spared="tokenizer.json")
    # Formats 1 and 2 name a bundle after its bytes as they were written.
    digests = (hashlib.sha256(file.read_bytes()).digest() for file in sorted(bundle.iterdir()))
    name = f"model-{hashlib.sha256(b''.join(digests)).hexdigest()[:16]}"
    config = folder / "config.json"
    config.write_text(config.read_text("utf-8").replace(bundle.name, name), "utf-8")
    bundle = bundle.rename(folder / name)
    set_line_endings(tmp_path, ending)
    use = "a <t>dog</t>"
    np.testing.assert_allclose(
        CosDisc.from_pretrained(tmp_path).encode(use), model.encode(use), atol=1e-6
    )
    (bundle / "config.json").write_bytes(
        (bundle / "config.json").read_bytes().replace(b"32", b"16")
    )
    with pytest.raises(ValueError, match="checksum differs"):
        CosDisc.from_pretrained(tmp_path)
