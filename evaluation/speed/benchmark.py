"""Speed against the peers on a CPU, as medians of interleaved runs.

python -m evaluation.speed.benchmark [PART]...
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import evaluate
import numpy as np
from sentence_transformers import SentenceTransformer
from sklearn.preprocessing import normalize

from evaluation import public_data as data
from evaluation.metric import sets
from evaluation.metric.benchmark import Ratings, our_scores
from evaluation.metric.peers import bert_scorer
from evaluation.reporting import PUBLISH, chosen, difference, show, weighted_mean
from evaluation.speed import peers
from evaluation.speed.timing import (
    COSDISC,
    RATIO_HEADER,
    hardware,
    has_bfloat16,
    load_with_transformers,
    medians,
    ratio_row,
    run,
    seconds_and_megabytes,
)
from hf_cosdisc import METRIC_PATH, CosDisc, attach
from hf_cosdisc.fits.card import points

BATCH_SIZES = (8, 32, 128)
# We run the shipped fit, and also the last layer, which is the work that the peers do.
SHIPPED, LAST_LAYER = "**cosdisc**", "cosdisc, last layer"
OURS = {SHIPPED: CosDisc.from_pretrained, LAST_LAYER: CosDisc.plain}
# These hold torch, oneDNN and MKL to the instructions of a processor without AVX-512.
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def workloads() -> dict[str, peers.Uses]:
    """Short sentences, and long ones whose target is the first word."""
    lines = [line for line in data.wikipedia().read_text("utf-8").splitlines() if " " in line]
    return {
        "WiC": data.uses(data.wic("dev"), 1)[:400],
        "Wikipedia": [(line, (0, line.index(" "))) for line in lines[:150]],
    }


def error(vectors: np.ndarray, exact: np.ndarray) -> str:
    """The mean distance from the exact vectors, with both at a length of 1."""
    return f"{np.linalg.norm(normalize(vectors) - normalize(exact), axis=1).mean():.3f}"


@cache
def engine(name: str, dtype: str) -> peers.Peer:
    if name not in OURS:
        return peers.ENGINES[name][0](data.BERT, dtype)
    model = OURS[name](data.BERT, dtype=dtype, device="cpu")
    return lambda uses, _: model.encode(uses, convert_to_tensor=True)


def embed(name: str, dtype: str, uses: peers.Uses, batch_size: int) -> np.ndarray:
    return engine(name, dtype)(uses, batch_size).numpy()


def engine_rows(dtype: str, peer_names: Sequence[str]) -> list[list[str]]:
    """Each engine has its own process, since their thread pools slow each other down in one."""
    rows = {name: [dtype, name] for name in [*OURS, *peer_names]}
    processes = {name: ProcessPoolExecutor(1, get_context("spawn")) for name in rows}

    def vectors(name: str, uses: peers.Uses, batch_size: int = 32) -> np.ndarray:
        return processes[name].submit(embed, name, dtype, uses, batch_size).result()

    sample = workloads()["WiC"][:100]
    samples = {name: vectors(name, sample) for name in rows}
    for uses in workloads().values():
        runs = {name: partial(vectors, name, uses) for name in rows}
        for name in peer_names:
            trials = medians({size: partial(runs[name], size) for size in BATCH_SIZES}, rounds=1)
            runs[name] = partial(runs[name], min(trials, key=trials.get))
        seconds = medians(runs)
        for name, taken in seconds.items():
            ratio = "" if name in OURS else f"{seconds[SHIPPED] / taken:.2f}"
            rows[name] += [f"{taken:.2f}", ratio]
    exact = {name: embed(name, "float32", sample, 0) for name in OURS}
    for name, process in processes.items():
        rows[name].append(error(samples[name], exact.get(name, exact[LAST_LAYER])))
        process.shutdown()
    return list(rows.values())


ENGINE_HEADER = ["precision", "engine", "WiC, s", "ratio", "Wikipedia, s", "ratio", "error"]


def engines() -> None:
    rows = [ENGINE_HEADER]
    for dtype in "float32", "bfloat16", "int8":
        if dtype == "bfloat16" and not has_bfloat16():
            rows.append([dtype, "not measured: this processor lacks it", *[""] * 5])
        else:
            rows += engine_rows(dtype, [n for n, (_, has) in peers.ENGINES.items() if dtype in has])
    show("speed-engines", rows, f"Hardware: {hardware()}.")


def metric_rows() -> list[list[str]]:
    """Each metric with its default model and batch size, loaded beforehand."""
    rows = [["work", "bert-score, s", "ours, s", "ratio", "ours in int8, s", "ratio"]]
    for rated, pairs in (sets.wmt17()[0], 64), (sets.ted(), 128):
        sample = rated.sampled(pairs, 1).rows  # One output for each reference: no text repeats.
        texts = {"predictions": list(sample.hypothesis), "references": list(sample.reference)}
        runs = {"peer": partial(bert_scorer(rated.language).score, *texts.values())}
        for dtype in "float32", "int8":
            loaded = evaluate.load(METRIC_PATH, dtype=dtype, device="cpu")
            runs[dtype] = partial(loaded.compute, **texts, lang=rated.language)
            runs[dtype]()
        peer, *ours = medians(runs).values()
        rows.append([f"{len(sample)} pairs of {rated.name}", f"{peer:.1f}"])
        rows[-1] += [f"{figure:.2f}" for taken in ours for figure in (taken, taken / peer)]
    return rows


def metric() -> None:
    show("speed-metric", metric_rows(), f"Hardware: {hardware()}.")


def avx2() -> None:
    """The libraries read their limits as they load, so this needs a process of its own."""
    if AVX2.items() <= os.environ.items():
        show("speed-avx2", [ENGINE_HEADER, *engine_rows("float32", ["sentence-transformers"])])
        show("speed-metric-avx2", metric_rows(), f"Hardware: {hardware()}.")
    else:
        command = [sys.executable, "-m", "evaluation.speed.benchmark", "avx2"]
        subprocess.run(command + ["--publish"] * PUBLISH, env=os.environ | AVX2, check=True)


def precision() -> None:
    """What int8 costs in quality."""
    rows = [["measure", "model", "float32", "int8", "difference", "mean change of a score"]]
    pairs = data.wic("dev")
    for name, method in (data.BERT, "calibrated"), (data.ROBERTA, "tuned"):
        exact, rounded = (
            CosDisc.from_pretrained(name, method=method, dtype=dtype, device="cpu").compare(
                data.uses(pairs, 1), data.uses(pairs, 2)
            )
            for dtype in ("float32", "int8")
        )
        right = [(result.same == np.array(pairs["label"])) * 1.0 for result in (exact, rounded)]
        rows.append(["WiC dev accuracy", f"{data.short(name)}, {method}"])
        rows[-1] += [points(each.mean()) for each in right]
        rows[-1].append(difference(weighted_mean, right[1], right[0]))
        rows[-1].append(f"{np.abs(rounded.score - exact.score).mean():.4f}")
    for title, rated, name in (
        ("WMT17", sets.wmt17(), data.BART),
        ("TED en-de, 150 segments", [sets.ted().sampled(150)], data.XLMR),
    ):
        load = partial(CosDisc.from_pretrained, name, level="tokens", device="cpu")
        exact, rounded = (our_scores(load(dtype=dtype), rated) for dtype in ("float32", "int8"))
        ratings = Ratings.of(rated)
        rows.append([f"{title}, Pearson", data.short(name)])
        rows[-1] += [ratings.value("pearson", scores) for scores in (exact, rounded)]
        rows[-1].append(ratings.gain("pearson", rounded, exact))
        rows[-1].append(f"{np.abs(rounded - exact).mean():.4f}")
    show("int8-quality", rows)


def others() -> None:
    rows = [RATIO_HEADER]
    texts, original = list(data.stsb("dev")["sentence1"]), SentenceTransformer(data.MINILM)
    runs = (partial(model.encode, texts) for model in (attach(original), original))
    rows.append(ratio_row(f"attached MiniLM, {len(texts):,} sentences", "unmodified", *runs, 5))

    python = partial(partial, run, sys.executable, "-c")
    rows.append(
        ratio_row(
            "`cosdisc --help`",
            "`import torch`",
            partial(run, COSDISC, "--help"),
            python("import torch"),
            5,
        )
    )
    rows.append(
        ratio_row(
            "`import hf_cosdisc`",
            "`import torch`",
            python("import hf_cosdisc"),
            python("import torch"),
            5,
        )
    )
    compare = partial(run, COSDISC, "compare", "--word", "bank", "By the bank.", "The bank shut.")
    load = partial(load_with_transformers, data.BERT)
    rows.append(ratio_row("`cosdisc compare`", "loading with transformers", compare, load, 5))
    show("speed-others", rows)


def fitting() -> None:
    """Once each, with no cache, and with starting and loading counted on our side only."""
    pairs, peer = data.wic("train"), SentenceTransformer(data.BERT)
    texts = [*pairs["sentence1"], *pairs["sentence2"]]
    with tempfile.TemporaryDirectory() as folder:
        train = data.path("wic/train.data.txt")
        ours, memory = seconds_and_megabytes(
            COSDISC, "fit", "--train", train, "--no-cache", "-o", folder
        )
    (other,) = medians({"peer": partial(peer.encode, texts)}, rounds=1).values()
    header = ["BERT on WiC train", "`SentenceTransformer.encode`", "time ratio", "peak memory"]
    row = [
        f"`cosdisc fit`, {ours:.0f} s",
        f"{other:.0f} s",
        f"{ours / other:.2f}",
        f"{memory / 1000:.1f} GB",
    ]
    show("speed-fit", [header, row])


if __name__ == "__main__":
    chosen({part.__name__: part for part in (engines, metric, avx2, precision, others, fitting)})
