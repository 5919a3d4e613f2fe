"""The reward, called as TRL 1.21's GRPOTrainer, RLOOTrainer and AsyncGRPOTrainer call one."""

import json
import pickle

import pytest
import torch

from hf_cosdisc import InputError, make_reward
from hf_cosdisc.metric.scorer import ScorerCache
from tests.support import tiny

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
