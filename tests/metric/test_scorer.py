"""The metric under bertscore's arguments."""

from itertools import combinations

import evaluate
import numpy as np
import pytest
import transformers

from hf_cosdisc import METRIC_PATH, CosDisc, InputError, make_compute_metrics
from hf_cosdisc.encoder.backbone import Backbone
from tests.support import tiny

PREDICTIONS, REFERENCES = tiny.sides(tiny.text_pairs(6))
ROWS = {"predictions": PREDICTIONS, "references": REFERENCES}


@pytest.fixture
def metric(tmp_path):
    return evaluate.load(METRIC_PATH, cache_dir=tmp_path)


def test_the_whole_call_works_and_the_model_loads_late_and_once(
    saved, models, monkeypatch, tmp_path
):
    loads, load = [], Backbone.__init__
    monkeypatch.setattr(Backbone, "__init__", lambda *given: loads.append(1) or load(*given))
    metric = evaluate.load(METRIC_PATH, cache_dir=tmp_path)
    assert not loads
    options = {"lang": "en", "model_type": saved, "num_layers": 3, "batch_size": 2, "device": "cpu"}
    options |= {"verbose": True, "nthreads": 4, "use_fast_tokenizer": False}
    result = metric.compute(**ROWS, **options, idf=False, rescale_with_baseline=False)
    expected = models["tokens"].compare(PREDICTIONS, REFERENCES)
    for key, values in ("precision", expected.precision), ("recall", expected.recall):
        assert result[key] == pytest.approx(values, abs=1e-5)
    assert result["f1"] == pytest.approx(expected.score, abs=1e-5)
    assert result["hashcode"] == models["tokens"].signature
    metric.compute(**ROWS, **options, idf=True)
    assert len(loads) == 1


@pytest.mark.parametrize(
    "option", [{"idf": True}, {"num_layers": 1}, {"rescale_with_baseline": True}, {"lang": "fr"}]
)
def test_an_argument_that_changes_the_scores_changes_the_hashcode(metric, saved, option):
    usual, other = (metric.compute(**ROWS, model_type=saved, **given) for given in ({}, option))
    assert usual["hashcode"] != other["hashcode"]
    assert np.abs(np.subtract(usual["f1"], other["f1"])).max() > 1e-4
    alone = metric.compute(
        predictions=PREDICTIONS[:1], references=REFERENCES[:1], model_type=saved, **option
    )
    assert alone["f1"][0] == pytest.approx(other["f1"][0], abs=1e-5)


@pytest.mark.parametrize(
    "option, message",
    [
        ({"all_layers": True}, "num_layers="),
        ({"baseline_path": "mine.tsv"}, "rescale_with_baseline=True"),
        ({"idf": {1: 2.0}}, "frequencies="),
        ({"num_layers": 9}, "layer"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_what_cannot_be_honoured_is_refused_and_costs_no_rows(metric, saved, option, message):
    metric.add_batch(**ROWS)
    with pytest.raises(InputError, match=message):
        metric.compute(model_type=saved, **option)
    assert len(metric.compute(model_type=saved)["f1"]) == len(PREDICTIONS)


def test_combine_hands_the_arguments_on(metric, saved, tmp_path):
    other = evaluate.load(METRIC_PATH, level="sentence", cache_dir=tmp_path, experiment_id="b")
    result = evaluate.combine({"a": metric, "b": other}).compute(
        **ROWS, model_type=saved, lang="en"
    )
    assert result["a_scores"] == metric.compute(**ROWS, model_type=saved)["f1"]


# None of these is among the sentences that the baseline is measured on.
UNRELATED = {
    "en": [
        "The ferry leaves the harbour at dawn and returns before sunset.",
        "His grandmother taught him how to repair old clocks.",
        "Our company is looking for an accountant with some experience.",
        "Volcanic ash makes the soil on the island very fertile.",
        "Could you please water my plants while I am away?",
        "The jury reached its decision in less than an hour.",
        "This novel tells the story of a lonely lighthouse keeper.",
        "Regular stretching helps to prevent injuries to the knee.",
    ],
    "fr": [
        "Le bateau quitte le port à l'aube et revient avant la nuit.",
        "Sa grand-mère lui a appris à réparer les vieilles horloges.",
        "Notre entreprise cherche un comptable avec un peu d'expérience.",
        "Les cendres du volcan rendent le sol de l'île très fertile.",
        "Pourrais-tu arroser mes plantes pendant mon absence ?",
        "Le jury a pris sa décision en moins d'une heure.",
        "Ce roman raconte la vie d'un gardien de phare solitaire.",
        "Des étirements réguliers évitent bien des blessures au genou.",
    ],
}


@pytest.mark.parametrize(
    "language, name",
    [("en", "google-bert/bert-base-uncased"), ("fr", "FacebookAI/xlm-roberta-base")],
)
def test_rescaled_unrelated_texts_score_about_zero(metric, pretrained, language, name):
    predictions, references = zip(*combinations(UNRELATED[language], 2), strict=True)
    call = {"predictions": predictions, "references": references}
    call |= {"model_type": pretrained(name), "lang": language}
    raw, rescaled = metric.compute(**call), metric.compute(**call, rescale_with_baseline=True)
    for measure in "precision", "recall", "f1":
        assert abs(np.mean(rescaled[measure])) < 0.05 and np.mean(raw[measure]) > 0.06


def test_rescaling_is_a_rising_line_that_leaves_a_copy_at_one(metric, saved):
    call = {"predictions": ["a dog", *PREDICTIONS], "references": ["a dog", *REFERENCES]}
    raw = np.array(metric.compute(**call, model_type=saved)["f1"])
    rescaled = np.array(metric.compute(**call, model_type=saved, rescale_with_baseline=True)["f1"])
    stretch = (1 - rescaled[1:]) / (1 - raw[1:])
    assert rescaled[0] == pytest.approx(1, abs=1e-4)
    assert stretch == pytest.approx(stretch[0], rel=1e-4) and stretch[0] > 1


def test_any_prediction_scores_and_the_metric_shows_the_model_that_it_used(metric, saved):
    result = metric.compute(
        predictions=["", "<t>a</t> dog"],
        references=["a dog"] * 2,
        model_type=saved,
        rescale_with_baseline=True,
    )
    assert (
        result["f1"][0] < min(0, result["f1"][1]) and metric.model.signature in result["hashcode"]
    )


def test_a_layer_of_bertscores_default_model_names_that_model(metric):
    with pytest.raises(InputError, match="roberta-large"):
        metric.compute(**ROWS, lang="en", num_layers=17)


def test_a_loaded_model_keeps_its_two_languages(saved, tmp_path):
    model = CosDisc.from_pretrained(saved, level="tokens", language=("en", "de"))
    assert (
        evaluate.load(METRIC_PATH, model=model, cache_dir=tmp_path).model.signature
        == model.signature
    )


def test_an_empty_reference_beside_a_real_one_is_ignored(metric, saved):
    result = metric.compute(
        predictions=["a dog"] * 2, references=[["", "a cat"], ["a cat"]], model_type=saved
    )
    assert result["f1"][0] == result["f1"][1] > 0


def test_the_trainers_function_takes_the_same_options(metric, base, saved):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    options = {"model_type": saved, "idf": True, "rescale_with_baseline": True}
    ids = [tokenizer([text])["input_ids"] for text in ("the dog sat", "a cat sat")]
    expected = metric.compute(predictions=["the dog sat"], references=["a cat sat"], **options)
    assert make_compute_metrics(tokenizer, **options)(ids)["cosdisc"] == pytest.approx(
        expected["mean"]
    )


@pytest.mark.parametrize(
    "language, name", [("en", "facebook/bart-large-mnli"), ("de", "FacebookAI/xlm-roberta-base")]
)
def test_the_default_model_tells_a_paraphrase_from_another_topic(
    metric, pretrained, language, name
):
    reference, *predictions = {
        "en": [
            "The bank raised its rates.",
            "Interest rates were put up by the bank.",
            "My dog sleeps a lot.",
        ],
        "de": [
            "Die Bank hat die Zinsen erhöht.",
            "Die Zinsen der Bank sind gestiegen.",
            "Mein Hund schläft viel.",
        ],
    }[language]
    pretrained(name)
    result = metric.compute(
        predictions=predictions,
        references=[reference] * 2,
        lang=language,
        rescale_with_baseline=True,
    )
    assert f"|model:{name}|" in result["hashcode"]
    assert result["f1"][0] > 0.35 and abs(result["f1"][1]) < 0.25


def test_one_argument_restores_the_scores_of_the_first_release(bert, tmp_path):
    metric = evaluate.load(METRIC_PATH, model="google-bert/bert-base-uncased", cache_dir=tmp_path)
    assert metric.model.signature == CosDisc.from_pretrained(bert, level="tokens").signature
