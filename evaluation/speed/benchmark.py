"""Speed against the peers, as medians of interleaved runs.

python -m evaluation.speed.benchmark [PART]...
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from evaluation import public_data as data
from evaluation.reporting import PUBLISH, chosen, show
from evaluation.speed import peers
from evaluation.speed.timing import (
    COSDISC,
    RATIO_HEADER,
    hardware,
    medians,
    ratio_row,
    run,
    seconds_and_megabytes,
)
from hf_cosdisc import CosDisc, attach
from hf_cosdisc.encoder.kernels import linear
from hf_cosdisc.fits.card import points
from hf_cosdisc.fits.pipeline import compare_vectors
from hf_cosdisc.inputs.batch import for_alpha

ALONE = "one sentence at a time"
# These hold torch, oneDNN and MKL to the instructions of a processor without AVX-512.
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def best_rate(device: torch.device) -> float:
    """The most float32 FLOP/s that any kernel gives on a large linear layer."""
    x, weight = torch.randn(2048, 768, device=device), torch.randn(3072, 768, device=device)
    runs = {
        "default": lambda: (x @ weight.T)[0, 0].item(),
        "ours": lambda: linear(x, weight, None)[0, 0].item(),
    }
    fastest = min(min(medians(runs, rounds=3).values()) for _ in range(10))
    return 2 * x.numel() * len(weight) / fastest


def needed_flops(model: CosDisc, uses: list) -> float:
    """What the matrix products that really run cost, with no padding and each text once.

    In the last layer, every piece needs its key and value, and only targets need the rest.
    """
    config, batch = (
        model.backbone.model.config,
        model.preprocessor.batch(model.preprocessor.parse(uses)),
    )
    distinct = {tuple(ids.tolist()) for ids in batch.ids.split(batch.window_lengths.tolist())}
    lengths, width = np.array(list(map(len, distinct))), config.hidden_size
    own_piece = 4 * width**2 + 4 * width * config.intermediate_size
    for_all = (lengths * (4 * width**2 + 4 * width * lengths)).sum()
    whole_layers, targets = max(model.fit.parameters.layers) - 1, int((batch.weights > 0).sum())
    return float(
        whole_layers * (for_all + lengths.sum() * own_piece) + for_all + targets * own_piece
    )


def words() -> None:
    pairs = data.wic("dev")
    first, second, labels = data.uses(pairs, 1), data.uses(pairs, 2), np.array(pairs["label"])
    model, half = (CosDisc.from_pretrained(data.BERT, dtype=d) for d in ("float32", "bfloat16"))
    layers, uses, output = model.fit.parameters.layers, first + second, {}
    ways = {
        "cosdisc": lambda _: model.compare(first, second),
        "cosdisc, bfloat16": lambda _: half.compare(first, second),
        "sentence-transformers": peers.sentence_transformers(data.BERT),
        **peers.optional(data.BERT),
        ALONE: peers.one_at_a_time(data.BERT, layers),
    }
    seconds = medians(
        {n: lambda n=n, way=way: output.update({n: way(uses)}) for n, way in ways.items()}
    )
    frequencies = model.preprocessor.batch(model.preprocessor.parse(uses)).frequencies
    exact = compare_vectors(model.head(output[ALONE], *for_alpha(frequencies)), frequencies).score
    rate = best_rate(model.backbone.device)
    limit = needed_flops(model, uses) / rate
    rows = [["WiC dev, 638 pairs", "seconds", "× sentence-transformers", "share of the limit"]]
    for name, taken in seconds.items():
        share = f"{limit / taken:.0%}" if name == "cosdisc" else ""
        rows.append(
            [name, f"{taken:.1f}", f"{seconds['sentence-transformers'] / taken:.2f}", share]
        )
    full, rounded = (points((output[name].same == labels).mean()) for name in list(ways)[:2])
    note = (
        f"The limit is {limit:.1f} s: the FLOPs that cosdisc runs, at {rate / 1e9:.0f} GFLOP/s, "
        f"the best float32 rate measured. It stops at layer {max(layers)}, and runs most of "
        f"that one at the target only. Its scores are within "
        f"{np.abs(output['cosdisc'].score - exact).max():.0e} of a plain forward pass. Accuracy is "
        f"{full}, and {rounded} in bfloat16. Hardware: {hardware()}."
    )
    show("speed-words", rows, note)


def words_with_avx2() -> None:
    """The libraries read their limits as they load, so this needs a process of its own."""
    if not AVX2.items() <= os.environ.items():
        command = [
            sys.executable,
            "-m",
            "evaluation.speed.benchmark",
            "avx2",
            *["--publish"] * PUBLISH,
        ]
        subprocess.run(command, env=os.environ | AVX2, check=True)
        return
    pairs, model = data.wic("dev"), CosDisc.from_pretrained(data.BERT)
    first, second = data.uses(pairs, 1), data.uses(pairs, 2)
    peer = partial(peers.sentence_transformers(data.BERT), first + second)
    ours, other = medians({"ours": partial(model.compare, first, second), "peer": peer}).values()
    rate = best_rate(model.backbone.device)
    share = needed_flops(model, first + second) / rate / ours
    header = ["held to AVX2", "seconds", "× sentence-transformers", "share of the limit"]
    rows = [
        ["cosdisc", f"{ours:.1f}", f"{other / ours:.2f}", f"{share:.0%}"],
        ["sentence-transformers", f"{other:.1f}", "1.00", ""],
    ]
    show("speed-avx2", [header, *rows], f"The best rate is then {rate / 1e9:.0f} GFLOP/s.")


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
    load = "from transformers import AutoModel, AutoTokenizer\n"
    load += f"[kind.from_pretrained({data.BERT!r}) for kind in (AutoTokenizer, AutoModel)]"
    rows.append(
        ratio_row("`cosdisc compare`", "loading with transformers", compare, python(load), 5)
    )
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
    chosen({"words": words, "avx2": words_with_avx2, "others": others, "fitting": fitting})
