"""Every level against its peer on a GPU: python -m evaluation.speed.gpu

The models have the real shapes and tokenizers, and random weights. The work of a dense model does
not depend on its weights, and so this runs on a machine that has only each model's small files.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import evaluate
import pandas as pd
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoConfig, AutoModel, AutoTokenizer

from evaluation import public_data as data
from evaluation.metric import peers, sets
from evaluation.reporting import show
from evaluation.speed.timing import hardware, medians
from hf_cosdisc import METRIC_PATH, CosDisc, attach
from hf_cosdisc.io.processes import default_device

BATCH_SIZES, SENTENCES, ROUNDS = (64, 256, 1024), 10_000, 3
_FOLDER = tempfile.TemporaryDirectory()

# A name for the work, our way to do it, the peer's name, and its way, given a batch size.
Race = tuple[str, Callable[[], object], str, Callable[..., object]]


@cache
def random_copy(name: str) -> str:
    folder = Path(_FOLDER.name, data.short(name))
    with torch.device(default_device()):
        AutoModel.from_config(AutoConfig.from_pretrained(name)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return str(folder)


def shipped_fit(name: str, **options: object) -> CosDisc:
    return CosDisc.from_pretrained(
        name, base_model=random_copy(name), allow_mismatch=True, **options
    )


def vector_races(dtype: str) -> Iterator[Race]:
    """For words, the peer only encodes the sentences, and is not charged for finding the target."""
    pairs = data.wic("train")
    uses = list(dict(data.uses(pairs, 1) + data.uses(pairs, 2)).items())  # No text comes twice.
    texts = list(dict.fromkeys(data.wikipedia().read_text("utf-8").splitlines()))[:SENTENCES]
    for name in data.BERT, data.MINILM:
        short, peer = data.short(name), "sentence-transformers"
        original = SentenceTransformer(random_copy(name)).to(getattr(torch, dtype))
        words, sentences = (shipped_fit(name, level=n, dtype=dtype) for n in ("word", "sentence"))
        yield (
            f"{len(uses):,} words in context, {short}",
            partial(words.encode, uses),
            peer,
            partial(original.encode, [text for text, _ in uses]),
        )
        work, unmodified = f"{len(texts):,} sentences, {short}", partial(original.encode, texts)
        yield work, partial(sentences.encode, texts), peer, unmodified
        attached = attach(original, sentences, allow_mismatch=True)
        attached = partial(attached.encode, texts, batch_size=256)
        yield f"{work}, attached, batches of 256", attached, peer, unmodified


def metric_races(dtype: str) -> Iterator[Race]:
    wmt17 = sets.Rated("WMT17", "en", pd.concat([rated.rows for rated in sets.wmt17()]))
    for rated, name in (wmt17, data.BART), (sets.ted(), data.XLMR):
        predictions, references = list(rated.rows.hypothesis), list(rated.rows.reference)
        model = shipped_fit(name, level="tokens", language=rated.language, dtype=dtype)
        metric = evaluate.load(METRIC_PATH, model=model)
        yield (
            f"the metric, {len(predictions):,} pairs of {rated.name}",
            partial(metric.compute, predictions=predictions, references=references),
            "bert-score",
            partial(
                peers.bert_scorer(rated.language, dtype, random_copy).score, predictions, references
            ),
        )


def row(dtype: str, work: str, ours: Callable, peer: str, theirs: Callable) -> list[str]:
    """Every call returns its result on the CPU, so it has waited for the GPU."""
    runs = {size: partial(theirs, batch_size=size) for size in BATCH_SIZES}
    first_calls = medians({"ours": ours, "theirs": theirs}, rounds=1).values()
    trials = medians(runs, rounds=1)
    size = min(trials, key=trials.get)
    our_time, other = medians({"ours": ours, "theirs": runs[size]}, ROUNDS).values()
    cells = [work, dtype, f"{our_time:.2f}", f"{peer}, batches of {size}", f"{other:.2f}"]
    cells += [f"{our_time / other:.2f}", "; ".join(f"{taken:.1f}" for taken in first_calls)]
    print(*cells, sep=" | ", flush=True)
    return cells


def main() -> None:
    rows = [["work", "precision", "seconds", "against", "seconds", "time ratio"]]
    rows[0].append("first calls, s: ours; theirs")
    for races in metric_races, vector_races:
        for dtype in "bfloat16", "float32":
            rows += [row(dtype, *race) for race in races(dtype)]
    show("speed-gpu", rows, f"Medians of {ROUNDS} interleaved runs. Hardware: {hardware()}.")


if __name__ == "__main__":
    main()
