import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import evaluate
import numpy as np
import pandas
import pytest
from huggingface_hub import RepoCard
from sklearn import metrics

from hf_cosdisc import METRIC_PATH, compare_systems
from tests.support import tiny

PREDICTIONS, REFERENCES = tiny.sides(tiny.text_pairs(6))


@pytest.fixture
def load(saved, tmp_path):
    return lambda **options: evaluate.load(
        METRIC_PATH, **{"model": saved, "cache_dir": tmp_path, **options}
    )


@pytest.mark.parametrize("level", [None, "sentence"])
def test_results_equal_compare_however_rows_are_added(load, models, level):
    metric, model = load(level=level), models[level or "tokens"]
    expected, result = (
        model.compare(PREDICTIONS, REFERENCES),
        metric.compute(predictions=PREDICTIONS, references=REFERENCES),
    )
    assert result["scores"] == pytest.approx(expected.score)
    assert result["undiscounted_mean"] == pytest.approx(expected.cosine.mean())
    assert (result["mean"], result["signature"]) == (
        pytest.approx(expected.score.mean()),
        model.signature,
    )
    assert ("recall" in result) == (level is None)
    metric.add(prediction=PREDICTIONS[0], reference=REFERENCES[0])
    metric.add_batch(predictions=PREDICTIONS[1:], references=[[text] for text in REFERENCES[1:]])
    assert metric.compute() == result


def test_several_references_an_empty_prediction_and_no_rows(load):
    metric = load()
    result = metric.compute(predictions=["a dog", " "], references=[["the cat", "a dog"], "a dog"])
    assert result["scores"] == result["precision"] == pytest.approx([1, 0])
    assert metric.compute(predictions="a dog", references="a dog")["scores"] == pytest.approx([1])
    assert metric.compute(predictions=[], references=[])["scores"] == []


@pytest.mark.parametrize("level", ["tokens", "sentence"])
@pytest.mark.parametrize("rescaled", [False, True])
def test_an_empty_prediction_scores_below_every_poor_one(load, level, rescaled):
    predictions = ["", " \u200b", *tiny.WORDS, "?"]
    result = load(level=level).compute(
        predictions=predictions,
        references=REFERENCES[:1] * len(predictions),
        rescale_with_baseline=rescaled,
    )
    for measure in {"scores", "undiscounted_scores", "precision", "recall"} & set(result):
        empty, blank, *poor = result[measure]
        assert empty == blank < min(poor)
    if not rescaled:
        assert result["scores"][0] == {"tokens": 0, "sentence": -1}[level]


def test_numbers_numpy_strings_and_lists_of_one_are_their_text(load, saved):
    texts = ["1969", "2.5", "a dog", "a cat", "7"], ["in 1969", "2.5", "12", "a dog", ["7", "one"]]
    outputs = [1969, np.float32(2.5), np.str_("a dog"), ["a cat"], np.array([7.0])]
    references = [np.str_("in 1969"), 2.5, np.int64(12), np.array(["a dog"]), [7, "one"]]
    metric = load()
    expected = metric.compute(predictions=texts[0], references=texts[1])["scores"]
    assert metric.compute(predictions=outputs, references=references)["scores"] == expected
    metric.add_batch(predictions=outputs, references=references)
    assert metric.compute()["scores"] == expected
    assert compare_systems({"a": outputs}, references, model=saved)["a"].scores == expected


def test_markers_around_sentences_are_text(load, models):
    marked, plain = "<t> the dog sat . </t> <t> a cat went home . </t>", "the dog sat ."
    metric = load()
    metric.add_batch(predictions=[marked, marked, plain], references=[marked, plain, marked])
    copy, forward, backward = metric.compute()["scores"]
    assert (copy, forward) == pytest.approx((1, backward), abs=1e-5)
    assert models["tokens"].compare(plain, marked).score == pytest.approx([backward], abs=1e-5)


def test_labelled_words(load, model):
    rows = tiny.word_pairs(30)
    (first, second), labels = tiny.sides(rows), [row["label"] for row in rows]
    metric, same = load(level="word", labelled=True), model.compare(first, second).same
    metric.add(prediction=first[0], reference=second[0], label="F")
    result = metric.compute(predictions=first[1:], references=second[1:], labels=labels[1:])
    assert result["same"] == same.tolist() and 0 < result["frequency_gap"] < 1
    for name in "accuracy", "precision", "recall", "f1":
        assert result[name] == pytest.approx(getattr(metrics, f"{name}_score")(labels, same))
    with pytest.raises(ValueError, match=r"row 0: the label 0\.7"):
        metric.compute(predictions=first[:1], references=second[:1], labels=[0.7])


@pytest.mark.parametrize(
    "level, predictions, references, message",
    [
        ("tokens", ["a", None, np.nan], ["a"] * 3, "(?s)row 1.*row 2"),
        ("tokens", ["a", "b"], ["a"], "2 predictions, 1 references"),
        ("tokens", pandas.DataFrame({"a": ["a"]}), ["a"], "whole table"),
        ("tokens", [["a", "b"]], ["a"], "row 0: expected one output, got 2"),
        ("tokens", [True], ["a"], "row 0: expected text, got True"),
        ("tokens", ["a"], [[101, 7, 102]], "row 0: .* may be token ids"),
        ("tokens", ["a"], [[]], "row 0: a reference is empty"),
        ("tokens", ["<t>a</t>"], ["<t>a</t>"], 'level="word"'),
        ("word", ["a"], ["<t>a</t>"], 'level="sentence"'),
    ],
)
def test_bad_rows(load, level, predictions, references, message):
    with pytest.raises(ValueError, match=message):
        load(level=level).compute(predictions=predictions, references=references)


def test_options_never_vanish(load):
    with pytest.raises(ValueError, match="no option 'levle'"):
        load(levle="word")
    with pytest.raises(ValueError, match="needs a fit with a threshold"):
        load(labelled=True)
    with pytest.raises(ValueError, match="takes no 'level'"):
        load().compute(predictions=["a"], references=["a"], level="word")
    for typo, meant in ("rescale", "rescale_with_baseline"), ("prediction", "predictions"):
        with pytest.raises(ValueError, match=f"Did you mean '{meant}'"):
            load().compute(references=["a"], **{typo: ["a"]})


def test_compute_takes_the_names_that_load_takes(load):
    rows = {"predictions": PREDICTIONS, "references": REFERENCES}
    expected = load(language="fr", layer=2).compute(**rows)
    assert load().compute(**rows, language="fr", layer=2) == expected != load().compute(**rows)


def test_combine(load, models):
    both = evaluate.combine(
        {"tokens": load(), "sentence": load(level="sentence", experiment_id="b")}
    )
    both.add(PREDICTIONS[0], REFERENCES[0])
    both.add_batch(PREDICTIONS[1:], REFERENCES[1:])
    result = both.compute()
    for level in "tokens", "sentence":
        assert result[f"{level}_scores"] == pytest.approx(
            models[level].compare(PREDICTIONS, REFERENCES).score
        )


def test_two_processes_offline_from_any_directory(saved, models, python, tmp_path):
    def run(rank, rows):
        options = f"model={saved!r}, num_process=2, process_id={rank}, cache_dir={str(tmp_path)!r}"
        code = (
            f"import evaluate, hf_cosdisc; metric = evaluate.load(hf_cosdisc.METRIC_PATH, {options});"
            f"result = metric.compute(predictions={PREDICTIONS[rows]}, references={REFERENCES[rows]}, lang='en', batch_size=2);"
            "print(*result['scores'] if result else ())"
        )
        return python("-c", code, HF_HUB_OFFLINE="1", HF_EVALUATE_OFFLINE="1").stdout.split()

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(run, (0, 1), (slice(4), slice(4, 6)))
    assert second == []
    assert list(map(float, first)) == pytest.approx(
        models["tokens"].compare(PREDICTIONS, REFERENCES).score, abs=1e-5
    )


def test_the_folder_works_as_a_space(hub, saved, monkeypatch, tmp_path):
    card = RepoCard.load(Path(METRIC_PATH, "README.md")).data
    assert card.sdk == "gradio" and Path(METRIC_PATH, card.app_file).exists()
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    required = Path(METRIC_PATH, "requirements.txt").read_text("utf-8").splitlines()[1:]
    assert required == project["project"]["dependencies"]
    hub.add("spaces/me/cosdisc", {"cosdisc.py": Path(METRIC_PATH, "cosdisc.py").read_bytes()})
    monkeypatch.setattr(
        evaluate.config, "HUB_EVALUATE_URL", hub.url + "/spaces/{path}/resolve/{revision}/{name}"
    )
    downloads = datasets.DownloadConfig(cache_dir=tmp_path)
    metric = evaluate.load("me/cosdisc", model=saved, download_config=downloads, cache_dir=tmp_path)
    assert metric.compute(predictions=["a dog"], references=["a dog"])["mean"] == pytest.approx(1)


def test_with_every_correction_off_it_is_bert_score(bert, tmp_path):
    import bert_score

    predictions = ["The cat sat on the mat.", "Rates rose sharply, analysts say!", "No."]
    references = [
        "A cat was sitting on a rug.",
        "Experts report a steep hike in interest.",
        "It isn't so.",
    ]
    result = evaluate.load(
        METRIC_PATH, model=bert, method="plain", layer=9, cache_dir=tmp_path
    ).compute(predictions=predictions, references=references)
    expected = bert_score.score(
        predictions, references, model_type=bert.fit.hub_model, num_layers=9
    )
    for name, values in zip(("precision", "recall", "f1"), expected, strict=True):
        assert result[name] == pytest.approx(values.tolist(), abs=1e-4)
