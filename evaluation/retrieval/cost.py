"""The reranker's time and memory.

python -m evaluation.retrieval.cost [PART]...
"""

import gc
import multiprocessing
import random
import re
import string
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from sentence_transformers import CrossEncoder, SentenceTransformer

from evaluation import public_data as data
from evaluation.reporting import chosen, show
from evaluation.retrieval.benchmark import CROSS_ENCODER
from evaluation.retrieval.collections import Collection, collections
from evaluation.retrieval.runs import CANDIDATES
from evaluation.speed.timing import hardware
from hf_cosdisc import Reranker

TIMED = ("XQuAD en", "CoSQA", "Cranfield", "SciFact")
_CALLS, _SLOW_CALLS = 20, 2


def _calls(collection: Collection, count: int) -> list[tuple[str, list[str]]]:
    """Queries with random candidates. No document comes twice, until the corpus runs out."""
    generator, queries = random.Random(0), list(collection.queries.values())
    texts = generator.sample(list(collection.corpus.values()), len(collection.corpus))
    starts = (n * CANDIDATES % (len(texts) - CANDIDATES) for n in range(count))
    return [(generator.choice(queries), texts[start : start + CANDIDATES]) for start in starts]


def _milliseconds(call: Callable, calls: list[tuple[str, list[str]]]) -> list[float]:
    """Each call's processor time, which other programs disturb less than they do the clock's."""
    times = []
    for query, documents in calls:
        started = time.process_time()
        call(query, documents)
        times.append(1000 * (time.process_time() - started))
    return times


def _with_scores(reranker: Reranker) -> Callable:
    """Scores that are all equal cost what any others do, but are never checked by the model."""
    return partial(reranker.rank, scores=np.zeros(CANDIDATES))


def speed() -> None:
    encoder, peer = SentenceTransformer(data.MINILM), CrossEncoder(CROSS_ENCODER)
    for warm_up in peer.rank, Reranker(encoder, contextual=True).rank:
        warm_up("a query", ["a document"])
    header = ["50 unseen candidates", "words each", "cross-encoder", "encoding them"]
    rows = [[*header, "with `scores=`", "of the cross-encoder", "of encoding", "first call"]]
    rows[0] += ["without `scores=`", "`contextual=True`, with `scores=`"]
    for collection in (each for name in TIMED for each in collections() if each.name == name):
        calls = _calls(collection, _CALLS)
        first, *later = _milliseconds(_with_scores(Reranker(encoder)), calls)
        theirs, encoding, unscored, contextual = (
            np.mean(_milliseconds(call, calls[:_SLOW_CALLS]))
            for call in (
                peer.rank,
                lambda _, documents: encoder.encode_document(documents),
                Reranker(encoder).rank,
                _with_scores(Reranker(encoder, contextual=True)),
            )
        )
        ours, words = np.mean(later), np.mean([len(t.split()) for _, texts in calls for t in texts])
        rows.append([collection.name, *(f"{n:,.0f}" for n in (words, theirs, encoding))])
        rows[-1] += [f"**{ours:.1f}**", f"{ours / theirs:.2%}", f"{ours / encoding:.2%}"]
        rows[-1] += [f"{n:,.0f}" for n in (first, unscored, contextual)]
    building = np.median(_milliseconds(lambda *_: Reranker(encoder), calls[:3]))
    note = f"Building a Reranker for a loaded model takes {building:,.0f} ms."
    show("reranking-speed", rows, f"{note} Hardware: {hardware()}.")


def _megabytes() -> np.ndarray:
    """The process's private memory and its mapped files, such as weights. For Linux."""
    gc.collect()
    status = Path("/proc/self/status").read_text()
    return np.array(
        [int(re.search(rf"Rss{kind}:\s*(\d+)", status)[1]) / 1000 for kind in ("Anon", "File")]
    )


def _worker(name: str, language: str) -> list[np.ndarray]:
    """What a reranker adds to a worker: once built, after real searches, and after new words."""
    searched = [collection for collection in collections() if collection.language == language]
    calls = [
        call
        for collection in searched
        if len(collection.corpus) > 100
        for call in _calls(collection, 150)
    ]
    encoder = SentenceTransformer(name)
    encoder.encode([calls[0][0], *calls[0][1][:2]])
    before = _megabytes()
    rank = _with_scores(Reranker(encoder, language=language))
    sizes = [_megabytes()]
    _milliseconds(rank, calls)
    sizes.append(_megabytes())
    letters = partial(random.Random(0).choices, string.ascii_lowercase, k=8)
    for _ in range(2):
        for query, _ in calls[:40]:
            rank(
                query, [" ".join("".join(letters()) for _ in range(50)) for _ in range(CANDIDATES)]
            )
        sizes.append(_megabytes())
    return [size - before for size in sizes]


def memory() -> None:
    rows = [["MB beyond the model", "built", "after searches", "100,000 new words", "200,000"]]
    context = multiprocessing.get_context("spawn")
    for name, language in (
        (data.MINILM, "en"),
        (data.MULTILINGUAL_MINILM, "de"),
        (data.MULTILINGUAL_MINILM, "zh"),
    ):
        with ProcessPoolExecutor(1, context) as pool:
            sizes = pool.submit(_worker, name, language).result()
        cells = (f"{private:.0f} ({mapped:.0f})" for private, mapped in sizes)
        rows.append([f"{data.short(name)}, {language}", *cells])
    show("reranking-memory", rows)


if __name__ == "__main__":
    chosen({"speed": speed, "memory": memory})
