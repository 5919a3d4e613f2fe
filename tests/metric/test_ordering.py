"""Which of two outputs scores higher under the default models, and the same on a tiny one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cosdisc import CosDisc, InputError
from hf_cosdisc.fits.automatic import reference_passages
from hf_cosdisc.fits.languages import default_model
from hf_cosdisc.formula.matching import DEFAULT_PENALTIES
from hf_cosdisc.inputs.targets import Use
from hf_cosdisc.inputs.token_pairs import without_formatting
from hf_cosdisc.metric.scorer import ScorerCache, parse_options
from tests.support import tiny

TRIAL = "The FDA approved the drug in March 2021 after a trial of 4,500 patients."
PARAPHRASE = "After a 4,500-patient trial, the drug won FDA approval in March 2021."
LAW = "政府周一以压倒性多数通过了新法律。"


@pytest.fixture(scope="module")
def compute():
    scorers = ScorerCache()

    def result(predictions, reference, **given):
        options = parse_options(given)
        references = [reference] * len(predictions) if isinstance(reference, str) else reference
        columns = {"predictions": predictions, "references": references}
        return scorers.get(options).score(columns, options)

    return result


@pytest.mark.parametrize(
    ("reference", "right", "wrong", "flags", "options"),
    [
        ("Take 5 mg twice a day.", "Take five milligrams two times daily.", "Take 50 mg twice a day.", ["number"], {}),
        (TRIAL, PARAPHRASE, TRIAL.replace("4,500", "450"), ["number"], {}),
        (TRIAL, PARAPHRASE, TRIAL.replace("FDA", "WHO"), [], {}),
        (TRIAL, PARAPHRASE, TRIAL.replace("approved", "did not approve"), ["negation"], {}),
        ("Paris", "The capital of France is Paris.", "London", [], {"task": "answers"}),
        ("Paris", "The capital of France is Paris.", "It is not Paris.", ["negation"], {"task": "answers"}),
        ("1,000", "1000", "10,000", ["number"], {}),
        ("1,000", "1000", "10,000", ["number"], {"task": "answers"}),
        ("4 July 1776", "July 4, 1776", "4 June 1776", [], {}),
        ("4 July 1776", "July 4, 1776", "4 June 1776", [], {"task": "answers"}),
        (
            "Die Regierung hat am Montag mit großer Mehrheit ein neues Gesetz verabschiedet.",
            "Ein neues Gesetz wurde am Montag mit deutlicher Mehrheit beschlossen.",
            "The government passed a new law on Monday with a large majority.",
            ["language"],
            {"lang": "de"},
        ),
        (LAW, "政府 周一 以 压倒性 多数 通过 了 新 法律 。", LAW.replace("通过了", "没有通过"), ["negation"], {"lang": "zh"}),
    ],
)  # fmt: skip
def test_the_right_output_wins(compute, pretrained, reference, right, wrong, flags, options):
    pretrained(default_model("tokens", [options.get("lang")]))
    result = compute([right, wrong], reference, **options)
    assert result["scores"][0] > result["scores"][1] + 0.03
    assert result["flags"] == [[], flags]


@pytest.mark.parametrize("words", [12, 290])
def test_rescaled_unrelated_texts_score_about_zero_at_any_length(compute, pretrained, words):
    model = pretrained("distilbert/distilbert-base-uncased")
    written = " ".join(reference_passages("en")).split()
    texts = [" ".join(written[start : start + words]) for start in (0, 300, 600, 900)]
    result = compute(texts, texts[1:] + texts[:1], model=model, rescale_with_baseline=True)
    assert abs(result["mean"]) < 0.08


@pytest.fixture(scope="module")
def tiny_model(models):
    tokens = models["tokens"]
    return CosDisc(tokens.backbone, tokens.fit.with_parameters(penalties=DEFAULT_PENALTIES))


@pytest.mark.parametrize(
    ("written", "plain", "language"),
    [
        ("## Steps: - **Stir** the `dough`. * See [this](https://a.b/c).", "Steps: Stir the dough. See this.", "en"),
        ("ＡＢＣ１２３！", "ABC123!", "en"),
        ("新 法律 ， 共 **300** 万 。", "新法律,共300万。", "zh"),
        ("2 * 3 - a**b + c**d, snake_case_name, C# and #1", None, "en"),
        ("the word 中国 means", None, "en"),
    ],
)  # fmt: skip
def test_formatting_is_taken_out(written, plain, language):
    assert without_formatting(Use(written, (), language)).text == (plain or written)


WORDS = st.sampled_from(
    [*tiny.WORDS[:12], "not", "5", "five", "4,500", "Zephyr", "**a**", "河", "."]
)
TEXTS = st.lists(WORDS, min_size=1, max_size=30).map(" ".join)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4))
def test_a_copy_scores_one_and_a_row_ignores_the_others(tiny_model, pairs):
    predictions, references = map(list, zip(*pairs, strict=True))
    together = tiny_model.compare(predictions, references).score
    assert together[-1] == pytest.approx(tiny_model.compare(*pairs[-1]).score[0], abs=1e-5)
    assert ((together >= 0) & (together <= 1)).all()
    assert tiny_model.compare(predictions, predictions).score == pytest.approx(1, abs=1e-4)


def test_a_number_in_a_links_address_is_neither_flagged_nor_penalised(compute, tiny_model):
    outputs = ["the [dog](https://example.com/50) sat", "the dog sat"]
    result = compute(outputs, "the dog sat 5", model=tiny_model)
    assert result["flags"] == [[], []]
    assert result["scores"][0] == pytest.approx(result["scores"][1], abs=1e-5)


def test_a_fit_without_penalties_is_flagged_and_not_penalised(compute, models, tiny_model):
    outputs, reference = ["the dog sat 50", "", "**the** dog sat 5"], "the dog sat 5"
    before, after = (compute(outputs, reference, model=m) for m in (models["tokens"], tiny_model))
    assert before["flags"] == after["flags"] == [["number"], ["empty"], []]
    assert after["scores"][0] <= 1 - DEFAULT_PENALTIES.number < before["scores"][0]
    assert before["scores"][2] < 0.99 < after["scores"][2]


def test_an_answer_may_say_more_than_its_gold_answer(compute, tiny_model):
    outputs, gold = ["the dog sat by the river", "the dog sat", ""], [["meadow", "river"]] * 3
    result = compute(outputs, gold, model=tiny_model, task="answers")
    assert result["scores"][0] > 0.9 and result["scores"][1] < 0.2 and result["scores"][2] == 0
    assert "f1" not in result and result["signature"].endswith("|task:answers")


@pytest.mark.parametrize("options", [{"method": "plain"}, {"level": "sentence"}, {"task": "qa"}])
def test_answers_need_a_fit_at_level_tokens(compute, base, options):
    with pytest.raises(InputError, match="task"):
        compute(["a dog"], "a dog", **{"model": str(base), "task": "answers"} | options)


def test_a_model_with_no_shipped_fit_gets_the_same_terms(compute, base):
    result = compute(["the dog sat 50"], "the dog sat 5", model=str(base))
    assert result["scores"][0] <= 1 - DEFAULT_PENALTIES.number
