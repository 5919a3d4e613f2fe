"""Time and memory as the input grows: python -m evaluation.speed.scale [PART]..."""

import csv
import json
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

from evaluation import public_data as data
from evaluation.reporting import chosen, show
from evaluation.speed.timing import COSDISC, medians, run, seconds_and_megabytes

LOOP = r"""
import collections, re, sys
counts, word = collections.Counter(), re.compile(r"\w+")
for line in open(sys.argv[1], encoding="utf-8"):
    counts.update(word.findall(line.lower()))
"""


def scoring() -> None:
    """Every text is different: five random words, one of them marked."""
    tokens = data.wikipedia().read_text("utf-8").split()
    words = [word for word in tokens if word.isalpha() and word.isascii()]  # MiniLM reads these.
    choose, rows = random.Random(0), [["`cosdisc score`, MiniLM", "seconds", "peak memory, MB"]]
    with tempfile.TemporaryDirectory() as folder:
        pairs = Path(folder, "pairs.csv")
        for size in (10_000, 100_000):
            with pairs.open("w", encoding="utf-8", newline="") as file:
                texts = (
                    "{} {} <t>{}</t> {} {}".format(*choose.choices(words, k=5))
                    for _ in range(2 * size)
                )
                csv.writer(file).writerows(
                    [("sentence1", "sentence2"), *zip(texts, texts, strict=True)]
                )
            cost = seconds_and_megabytes(
                COSDISC, "score", pairs, "-m", data.MINILM, "-o", f"{folder}/out.csv"
            )
            rows.append([f"{size:,} pairs", *(f"{value:.0f}" for value in cost)])
    show("scale-score", rows)


def metric() -> None:
    """Every text is different: five random words."""
    words = [word for word in data.wikipedia().read_text("utf-8").split() if word.isalpha()]
    choose, rows = random.Random(0), [["`cosdisc evaluate`, MiniLM", "seconds", "peak memory, MB"]]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("references.txt", "outputs.txt")]
        command = COSDISC, "evaluate", "-m", data.MINILM, "-r", *files
        for size in (10, 10_000, 100_000):  # The first run makes the fit.
            for file in files:
                texts = (" ".join(choose.choices(words, k=5)) for _ in range(size))
                file.write_text("\n".join(texts), "utf-8")
            cost = seconds_and_megabytes(*command)
            rows.append([f"{size:,} rows", *(f"{value:.0f}" for value in cost)])
    show("scale-metric", rows)


def retrieval() -> None:
    """Documents of five random words, and 100 queries of three from them."""
    words = [word for word in data.wikipedia().read_text("utf-8").split() if word.isalpha()]
    choose, rows = random.Random(0), [["`cosdisc audit`, MiniLM", "seconds", "peak memory, MB"]]
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "search.jsonl")
        for size in (10_000, 100_000):
            texts = [choose.choices(words, k=5) for _ in range(size)]
            with table.open("w", encoding="utf-8") as file:
                for first in range(0, size, size // 100):
                    positive, *others = map(" ".join, texts[first : first + size // 100])
                    query = " ".join(texts[first][:3])
                    row = {"query": query, "positive": positive, "negatives": others}
                    print(json.dumps(row), file=file)
            cost = seconds_and_megabytes(COSDISC, "audit", table, "-m", data.MINILM)
            rows.append([f"{size:,} documents", *(f"{value:.0f}" for value in cost)])
    show("scale-retrieval", rows)


def counting() -> None:
    """The Wikipedia sample over and over, so the vocabulary stays the same."""
    text = data.wikipedia().read_bytes()
    rows = [["`cosdisc count`", "seconds", "`re` and `Counter`", "times faster", "peak memory, MB"]]
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.txt")
        command = (COSDISC, "count", corpus, "-o", f"{folder}/table.parquet")
        for millions in (10, 100):
            with corpus.open("wb") as file:
                words = sum(any(map(str.isalnum, part)) for part in text.decode().split())
                file.writelines([text] * round(millions * 1e6 / words))
            runs = {
                "ours": partial(run, *command),
                "loop": partial(run, sys.executable, "-c", LOOP, corpus),
            }
            ours, loop = medians(runs).values()
            memory = seconds_and_megabytes(*command)[1]
            rows.append(
                [
                    f"{millions} million words",
                    f"{ours:.1f}",
                    f"{loop:.1f}",
                    f"{loop / ours:.1f}",
                    f"{memory:.0f}",
                ]
            )
    show("scale-count", rows)


if __name__ == "__main__":
    chosen({"scoring": scoring, "metric": metric, "retrieval": retrieval, "counting": counting})
