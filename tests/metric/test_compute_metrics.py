"""The metric under a `transformers` Trainer."""

import numpy as np
import pytest
import transformers
from transformers import EvalPrediction

from hf_cosdisc import InputError, make_compute_metrics
from tests.support import tiny


@pytest.fixture(scope="module")
def tokenizer(base):
    return transformers.AutoTokenizer.from_pretrained(base)


@pytest.fixture(scope="module")
def score(tokenizer, models):
    """Rows are written as words, with X for -100 and _ for padding."""

    def ids(rows):
        special = {"X": -100, "_": tokenizer.pad_token_id}
        known = tokenizer.get_vocab() | special
        return rows and np.array([[known[word] for word in row.split()] for row in rows])

    def score(predictions, labels, inputs=None, **options):
        compute = make_compute_metrics(tokenizer, model=models["tokens"], **options)
        return compute(EvalPrediction(ids(predictions), ids(labels), ids(inputs)))["cosdisc"]

    return score


def test_in_a_real_trainer(base, saved, models, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    size = {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_layers": 1, "num_heads": 2}
    transformers.set_seed(0)
    config = transformers.T5Config(
        vocab_size=len(tokenizer), decoder_start_token_id=5, eos_token_id=3, **size
    )
    network = transformers.T5ForConditionalGeneration(config)
    rows = [
        {"input_ids": tokenizer(t)["input_ids"], "labels": tokenizer(t)["input_ids"]}
        for t in tiny.sentences(5)
    ]
    trainer = transformers.Seq2SeqTrainer(
        network,
        transformers.Seq2SeqTrainingArguments(
            tmp_path, predict_with_generate=True, per_device_eval_batch_size=2, use_cpu=True
        ),
        transformers.DataCollatorForSeq2Seq(tokenizer),
        compute_metrics=make_compute_metrics(tokenizer, model=saved),
    )
    output = trainer.predict(rows)
    assert (output.label_ids == -100).any()
    texts = [
        tokenizer.decode(ids.clip(0), skip_special_tokens=True)
        for ids in (*output.predictions, *output.label_ids)
    ]
    expected = models["tokens"].compare(texts[:5], texts[5:]).score.mean()
    assert output.metrics["test_cosdisc"] == pytest.approx(expected) and expected > 0


def test_logits_of_a_causal_model(base, saved):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    ids = tokenizer.convert_tokens_to_ids(["the", "dog", "sat", "cat"])
    logits, labels = np.eye(len(tokenizer))[[[*ids[1:], 0]]], [[-100, *ids[1:3], -100]]
    assert make_compute_metrics(tokenizer, model=saved, causal=True)(((logits,), labels))[
        "cosdisc"
    ] == pytest.approx(1)


PROMPTED = ["X X X dog sat home", "X X cat went X X"]
ANSWERS = ["dog sat home", "cat went X"]


@pytest.mark.parametrize("causal", [None, True])
@pytest.mark.parametrize(
    "predictions, labels, inputs",
    [
        (["the king was dog sat home", "a queen cat went _ _"], PROMPTED, None),
        (["the king was dog sat home _", "a queen cat went _ _ _"], PROMPTED, None),
        (
            ["the king was dog sat home", "_ a queen cat went _"],
            ["dog sat home", "X cat went"],
            ["the king was", "_ a queen"],
        ),
        (["of to dog sat home by", "of cat went by it it"], PROMPTED, None),
        (["dog sat home by", "cat went by it"], ["[CLS] dog sat home", "[CLS] cat went X"], None),
    ],
    ids=["generated", "generated and longer", "with inputs", "argmax", "argmax with no prompt"],
)
def test_a_decoders_perfect_answer_scores_one(score, predictions, labels, inputs, causal):
    assert score(predictions, labels, inputs, causal=causal) == pytest.approx(1, abs=1e-5)


def test_an_argmax_counts_only_where_there_is_a_label(score):
    assert score(["dog sat home", "cat went river"], ANSWERS) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    "predictions, labels",
    [
        (["_ dog sat", "_ cat went"], ["dog sat home", "cat X X"]),
        (["dog sat _", "cat went _"], ["dog sat home", "cat X X"]),
        (["a dog sat _", "a cat went _"], ["X dog sat home", "X cat X X"]),
        (["dog sat", "cat went"], ["X X X X dog sat home", "X X X X cat X X"]),
    ],
)
def test_generated_ids_count_past_the_labels_end(score, models, predictions, labels):
    expected = models["tokens"].compare(["dog sat", "cat went"], ["dog sat home", "cat"]).score
    assert score(predictions, labels) == pytest.approx(expected.mean(), abs=1e-5)


def test_the_user_can_say_that_ids_are_generated(score, models):
    expected = models["tokens"].compare("cat went river", "cat").score[0]
    mean = score(["cat went river"], ["cat X X"], generated=True)
    assert mean == pytest.approx(expected, abs=1e-5)


def test_a_prompt_that_cannot_be_told_from_the_answer_is_an_error(score):
    with pytest.raises(InputError, match="include_for_metrics"):
        score(["the king dog sat"], ["dog sat"], causal=True)
    with pytest.raises(InputError, match="inputs hold their answers"):
        score(["the king dog sat home"], ["X X dog sat"], ["the king dog sat"])
    with pytest.raises(InputError, match="No row has a label"):
        score(["dog"], ["X"])


@pytest.mark.parametrize("argmax", [False, True])
def test_every_way_of_batching_gives_the_same_mean(tokenizer, models, tmp_path, argmax):
    size = {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_layers": 1, "num_heads": 2}
    transformers.set_seed(0)
    network = transformers.T5ForConditionalGeneration(
        transformers.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=5, **size)
    )
    texts = tiny.sentences(5)
    rows = [dict.fromkeys(("input_ids", "labels"), tokenizer(t)["input_ids"]) for t in texts]
    compute = make_compute_metrics(tokenizer, model=models["tokens"])

    def trainer(**arguments):
        return transformers.Trainer(
            network,
            transformers.TrainingArguments(
                tmp_path, per_device_eval_batch_size=2, use_cpu=True, report_to=[], **arguments
            ),
            transformers.DataCollatorForSeq2Seq(tokenizer),
            compute_metrics=compute,
            preprocess_logits_for_metrics=lambda out, _: out[0].argmax(-1) if argmax else out,
        )

    output = trainer().predict(rows)
    ids = output.predictions if argmax else output.predictions[0].argmax(-1)
    outputs, references = (
        [
            tokenizer.decode(row[labels != -100], skip_special_tokens=True)
            for row, labels in zip(side, output.label_ids, strict=True)
        ]
        for side in (ids, output.label_ids)
    )
    expected = models["tokens"].compare(outputs, references).score.mean()
    assert output.metrics["test_cosdisc"] == pytest.approx(expected, abs=1e-5) and expected > 0
    for arguments in {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}:
        metrics = trainer(include_for_metrics=["inputs"], **arguments).evaluate(rows)
        assert metrics["eval_cosdisc"] == pytest.approx(expected, abs=1e-5)
