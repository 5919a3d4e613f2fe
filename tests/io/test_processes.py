"""Several processes: under a launcher, and after a fork."""

import json
import multiprocessing
import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from torch import distributed
from tqdm.auto import tqdm

from hf_cosdisc import CosDisc, Reranker
from hf_cosdisc.encoder import states as reading
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.retrieval import retriever
from tests.support import tiny

PAIRS = tiny.word_pairs(600)
ON_A_MAC = """
import os, sys, torch
sys.path.insert(0, {root!r})
from accelerate import PartialState
from hf_cosdisc import CosDisc, DiscountTrainer, InputError, Tuning
from hf_cosdisc.cli.main import main
from tests.support.pretend_device import DEVICE, PretendDevice

os.environ.pop("COSDISC_DEVICE", None)
torch.backends.mps.is_available = torch.accelerator.is_available = lambda: True
best = torch.accelerator.current_accelerator
torch.accelerator.current_accelerator = lambda check_available=False: DEVICE if check_available else best()
with PretendDevice() as device:
    main(["score", "pairs.jsonl", "-m", {saved!r}, "-o", "scores.json"])
    assert device.calls and torch.distributed.get_world_size() == 2
    torch.accelerator.is_available, torch.accelerator.current_accelerator = lambda: False, best
    DiscountTrainer({base!r}, "pairs.jsonl", method="tuned", tuning=Tuning(0.2), device="mps").train()

model, rank = CosDisc.from_pretrained({saved!r}, device="cpu"), torch.distributed.get_rank()
try:
    CosDisc(model.backbone.distributed(), model.fit).encode(["a <t>dog</t>", "a <t>cat</t>"][rank])
except InputError as error:
    print(error)
"""


def test_two_processes_on_a_mac_score_as_one(base, saved, model, torchrun, write, tmp_path):
    write("pairs.jsonl", "\n".join(map(json.dumps, PAIRS)))
    script = ON_A_MAC.format(root=str(Path(__file__).parents[2]), base=base, saved=saved)
    done = torchrun(write("run.py", script))
    scores = [row["score"] for row in json.loads((tmp_path / "scores.json").read_bytes())]
    np.testing.assert_allclose(scores, model.compare(*tiny.sides(PAIRS)).score, atol=1e-5)
    assert done.stderr.count("Wrote scores.json") == 1
    assert done.stdout.count("different texts") == 2


def test_rows_that_nobody_filled_are_never_returned(model, monkeypatch):
    monkeypatch.setattr(reading, "rank_and_size", lambda: (0, 2))  # The other one sends nothing.
    shared = CosDisc(model.backbone.distributed(), model.fit)
    with pytest.raises(RuntimeError, match="No process sent states"):
        shared.encode(tiny.sides(PAIRS)[0], batch_size=50)


forks = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")


def finishes_in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(30)
    child.kill()
    return child.exitcode == 0


class Slow:
    def __init__(self, wait):
        self.wait = wait

    @cached_property
    def value(self):
        self.wait()
        return object()


@forks
def test_a_fork_while_another_thread_computes_a_property():
    meeting = threading.Barrier(2)
    slow = Slow(lambda: (meeting.wait(), meeting.wait()))
    with ThreadPoolExecutor() as pool:
        value = pool.submit(lambda: slow.value)
        meeting.wait()
        finished = finishes_in_a_child(lambda: Slow(int).value)
        meeting.wait()
    assert finished and slow.value is value.result()


@forks
@pytest.mark.parametrize("lock", [lambda: retriever._LOCK, lambda: tqdm.get_lock().th_lock])
def test_a_fork_while_another_thread_holds_a_lock(base, lock):
    def hold():
        with lock():
            held.set()
            time.sleep(0.3)

    def rank():
        reranker.rank("a cat", ["the cat"])

    reranker, held = Reranker(base, device="cpu"), threading.Event()
    reranker.rank("a dog", ["the dog"])
    with ThreadPoolExecutor() as pool:
        pool.submit(hold)
        held.wait()
        assert finishes_in_a_child(rank)


@forks
def test_a_forked_worker_reranks_by_its_indexs_scores(base):
    encoder, documents = SentenceTransformer(base, device="cpu"), tiny.sentences(50)
    scores = encoder.similarity(encoder.encode(documents[:1]), encoder.encode(documents))[0]
    rank = partial(Reranker(encoder).rank, documents[0], documents, scores=scores.tolist())
    rank()
    assert finishes_in_a_child(rank)


IN_MAP = """
import faulthandler, os, datasets, evaluate, numpy as np, torch
from hf_cosdisc import METRIC_PATH, CosDisc

os.register_at_fork(after_in_child=lambda: faulthandler.dump_traceback_later(90, exit=True))
torch.set_num_threads(2)
torch.ones(10**6).sum()  # OpenMP's threads are running from here on.
model, metric = CosDisc.from_pretrained({saved!r}, level="sentence"), evaluate.load(METRIC_PATH, model={saved!r})

def score(batch):
    result = metric.compute(predictions=batch["sentence1"], references=batch["sentence2"])
    return dict(f1=result["f1"], vector=model.encode(batch["sentence1"]))

rows = datasets.Dataset.from_list({rows!r})
expected, mapped = score(rows[:]), rows.map(score, batched=True, num_proc=2)[:]
for name, values in expected.items():
    np.testing.assert_allclose(mapped[name], values, atol=1e-5)
assert torch.get_num_threads() == 2
"""


@forks
def test_the_metric_and_encode_run_in_the_workers_of_datasets_map(saved, python, write):
    script = IN_MAP.format(saved=saved, rows=tiny.text_pairs(200))
    python(write("run.py", script), OMP_NUM_THREADS="2", COSDISC_DEVICE="cpu")


@forks
def test_a_fork_while_another_thread_tokenises(model):
    splitter, texts = model.backbone.tokenizer, tiny.sentences(200) * 100
    with ThreadPoolExecutor() as pool:
        work = pool.submit(splitter.split, texts)
        while not work.done():
            assert finishes_in_a_child(lambda: splitter.split(["a dog"]))


def test_threads_with_different_prompts_do_not_disturb_each_other(model):
    splitter = pickle.loads(pickle.dumps(model.backbone.tokenizer))
    with ThreadPoolExecutor(4) as pool:
        pieces = pool.map(
            lambda prompt: splitter.split(["[SEP]"] * 50, prompt), ["", "[SEP]"] * 100
        )
    assert [part.lengths[0] for part in pieces] == [5, 1] * 100


def test_every_process_gets_whole_weights_under_fsdp(pretrained, monkeypatch):
    name, use = pretrained("FacebookAI/roberta-base"), "The river <t>bank</t>."
    expected = CosDisc.from_pretrained(name, device="cpu").encode(use)
    for variable in "ACCELERATE_USE_FSDP", "FSDP_CPU_RAM_EFFICIENT_LOADING", "LOCAL_RANK":
        monkeypatch.setenv(variable, "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        vectors = CosDisc.from_pretrained(name, device="cpu").encode(use)
    finally:
        distributed.destroy_process_group()
    np.testing.assert_array_equal(vectors, expected)
    assert os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] == "1"
