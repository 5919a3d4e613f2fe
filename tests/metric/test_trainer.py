"""The metric under a `transformers` Trainer, and as a reward.

The reward is called as TRL 1.21's GRPOTrainer, RLOOTrainer and AsyncGRPOTrainer call one.
"""

import json
import pickle

import numpy as np
import pytest
import torch
import transformers
from transformers import EvalPrediction

from hf_cosdisc import InputError, make_compute_metrics, make_reward
from hf_cosdisc.metric.scorer import ScorerCache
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


OUTPUTS, REFERENCES = tiny.sides(tiny.text_pairs(4))


@pytest.fixture(scope="module")
def reward(saved):
    return make_reward(lang="en", model=saved)


@pytest.fixture(scope="module")
def expected(models):
    return pytest.approx(models["tokens"].compare(OUTPUTS, REFERENCES).score.tolist(), abs=1e-5)


def call(reward, completions, **columns):
    """Everything comes by name, with arguments that are no columns, and one reward is due a row."""
    rewards = reward(
        prompts=["Say it."] * len(completions),
        completions=completions,
        completion_ids=[[1, 2]] * len(completions),
        trainer_state=object(),
        log_extra=print,
        log_metric=print,
        **columns,
    )
    assert len(rewards) == len(completions)
    assert all(value is None or type(value) is float for value in rewards)
    return rewards


def reply(content, **more):
    return {"role": "assistant", "content": content, **more}


FORMS = {
    "plain": lambda text: text,
    "chat": lambda text: [reply(text)],
    "parsed reasoning": lambda text: [reply(text, reasoning_content="the walnut")],
    "reasoning": lambda text: f"<think>the walnut</think>\n{text}",
    "reasoning opened by the prompt": lambda text: [reply(f"the walnut</think>{text}")],
    "parts": lambda text: [reply([{"type": "image"}, {"type": "text", "text": text}])],
    "after a tool": lambda text: [
        reply("a river", tool_calls=[{"type": "function"}]),
        {"role": "tool", "name": "search", "content": "silver"},
        reply(text),
    ],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_reward_is_the_score_of_the_answer(reward, expected, form):
    assert call(reward, list(map(form, OUTPUTS)), reference=REFERENCES) == expected


def test_a_reference_may_be_a_chat_or_several_texts(reward, expected):
    assert call(reward, OUTPUTS, reference=[[reply(text)] for text in REFERENCES]) == expected
    several = [["a walnut", text] for text in OUTPUTS]
    assert call(reward, OUTPUTS, reference=several) == pytest.approx([1] * 4, abs=1e-5)


def test_no_answer_gets_the_lowest_reward(reward):
    tool_only = [reply("", tool_calls=[{}]), {"role": "tool", "content": "a dog"}]
    silent = ["", [], [reply(None)], [{"role": "assistant"}], tool_only, "<think>a dog"]
    assert call(reward, silent, reference=["a dog"] * 6) == [0] * 6


def test_a_row_with_no_reference_gets_none(reward):
    missing = [None, "", " ", [], [None, ""], float("nan")]
    rewards = call(reward, ["a dog"] * 7, reference=[*missing[:3], "a dog", *missing[3:]])
    assert rewards == [None] * 3 + [pytest.approx(1, abs=1e-5)] + [None] * 3
    assert call(reward, ["a dog"], reference=[None]) == [None]


def test_mistakes_are_named(reward, saved):
    with pytest.raises(InputError, match=r"column 'reference', and got: .*solution"):
        call(reward, ["a dog"], solution=["a dog"])
    with pytest.raises(InputError, match="completion 1: expected text"):
        call(reward, ["a", "a"], reference=[None, {"text": ["a"]}])
    with pytest.raises(InputError, match="2 completions, 1 references"):
        call(reward, ["a", "a"], reference=["a"])
    with pytest.raises(InputError, match="Did you mean 'language'"):
        make_reward(model=saved, languge="en")


def test_a_worker_gets_it_by_pickle_under_its_name_and_without_the_weights(saved, expected):
    pickled = pickle.dumps(make_reward(model=saved, reference_column="answer"))
    copy = pickle.loads(pickled)
    assert len(pickled) < 1000 and copy.__name__ == "cosdisc_answer"
    assert call(copy, OUTPUTS, answer=REFERENCES) == expected


def test_each_process_loads_the_model_on_its_own_gpu(saved, models, monkeypatch):
    devices = []
    monkeypatch.setattr(
        ScorerCache, "get", lambda _, options: devices.append(options.get("device"))
    )
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 4)
    monkeypatch.setenv("COSDISC_DEVICE", "cuda")
    monkeypatch.setenv("LOCAL_RANK", "3")
    for options in {"model": saved}, {"device": "cpu"}, {"model": models["tokens"]}:
        make_reward(**options)
    assert devices == ["cuda:3", "cpu", None]


def test_processes_score_their_own_rows_and_wait_for_no_other(saved, expected, torchrun, write):
    script = f"""
import json, pathlib, torch, hf_cosdisc
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(rank)
reward, state = hf_cosdisc.make_reward(model={saved!r}), torch.get_rng_state()
references = [None] * 4 if rank else {REFERENCES!r}
for step in range(1 + 2 * rank):
    rewards = reward(completions={OUTPUTS!r}, reference=references)
assert torch.equal(state, torch.get_rng_state())
pathlib.Path(f"{{rank}}.json").write_text(json.dumps(rewards))
torch.distributed.barrier()
"""
    path = write("train.py", script)
    torchrun(path)
    first, second = (json.loads(path.with_name(f"{n}.json").read_text()) for n in (0, 1))
    assert first == expected and second == [None] * 4
