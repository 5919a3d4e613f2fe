"""Every feature through every interface, at several sizes, beside a bare forward pass.

python -m evaluation.speed.wide [PART]... [--most TEXTS] [--cpu-time] [--publish]
"""

import argparse
import json
import logging
import math
import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial  # noqa: TID251
from pathlib import Path
from typing import Any

import evaluate
from sentence_transformers import SentenceTransformer

import hf_cosdisc as cosdisc
from evaluation import public_data as data
from evaluation.reporting import show
from evaluation.speed.timing import COSDISC, hardware, load_with_transformers, run
from hf_cosdisc import CosDisc, DiscountTrainer, Reranker, WordIndex

MODEL = data.MINILM
# 10,000 long texts take minutes in each cell, so they are left out.
COLUMNS = [("short", 1), ("short", 100), ("short", 10_000), ("long", 1), ("long", 100)]
COMMAND = "command line"
# The smallest sample that is stable enough for an unlabelled fit has 3,000 words.
_UNLABELLED = [("short", 10_000), ("long", 100)]
_SEVERAL = [column for column in COLUMNS if column[1] > 1]
_FEW = [column for column in COLUMNS if column[1] <= 100]
_ONE = [column for column in COLUMNS if column[1] == 1]


@dataclass(frozen=True)
class Sample:
    """Labelled word pairs, in each form that a feature takes. Files are written to `folder`."""

    pairs: list[dict[str, Any]]
    size: int  # In texts. A single text comes with its partner, for the features that need two.
    folder: Path

    def side(self, number: int) -> list[tuple[str, tuple[int, int]]]:
        keys = f"sentence{number}", f"start{number}", f"end{number}"
        return [(text, (start, end)) for text, start, end in (map(p.get, keys) for p in self.pairs)]

    @cached_property
    def uses(self) -> list[tuple[str, tuple[int, int]]]:
        return (self.side(1) + self.side(2))[: self.size]

    @cached_property
    def texts(self) -> list[str]:
        return [text for text, _ in self.uses]

    @cached_property
    def first(self) -> list[str]:
        return [text for text, _ in self.side(1)]

    @cached_property
    def second(self) -> list[str]:
        return [text for text, _ in self.side(2)]

    @cached_property
    def words(self) -> list[str]:
        """Twenty of the commonest longer words that both sides have."""
        first, second = (Counter(" ".join(side).split()) for side in (self.first, self.second))
        shared = (word for word, _ in (first & second).most_common())
        return [word for word in shared if word.isalpha() and word.islower() and word[2:]][:20]

    @cached_property
    def rated(self) -> list[dict[str, Any]]:
        return [{key: p[key] for key in ("sentence1", "sentence2", "label")} for p in self.pairs]

    @cached_property
    def collection(self) -> tuple[dict[str, str], dict[str, str], dict[str, set[str]]]:
        """Up to 50 queries, each the start of the document that it is to find."""
        documents = {str(number): text for number, text in enumerate(self.texts)}
        queries = {key: " ".join(documents[key].split()[:6]) for key in list(documents)[:50]}
        return queries, documents, {key: {key} for key in queries}

    def file(self, name: str) -> Path:
        """The attribute `name` as a file, with an item on each line."""
        items = getattr(self, name)
        is_text = isinstance(items[0], str)
        path = self.folder / f"{name}.{'txt' if is_text else 'jsonl'}"
        path.write_text("\n".join(items if is_text else map(json.dumps, items)), "utf-8")
        return path


@dataclass(frozen=True)
class Feature:
    """One row. `reads` names the texts of a Sample that the bare pass gets.

    With `loads`, the work includes setting up, and the bare pass includes loading its model.
    """

    name: str
    interface: str
    work: Callable[[Sample], object]
    columns: Sequence[tuple[str, int]] = tuple(COLUMNS)
    reads: tuple[str, ...] = ("texts",)
    loads: bool = False
    too_slow: Sequence[tuple[str, int]] = ()


# For a feature that reads both sides of the pairs.
paired = partial(Feature, reads=("first", "second"))


@cache
def encoder() -> SentenceTransformer:
    return SentenceTransformer(MODEL)


@cache
def model(level: str) -> CosDisc:
    return CosDisc.from_pretrained(MODEL, level=level)


def command(name: str, *arguments: object) -> None:
    run(COSDISC, name, "--model", MODEL, *arguments)


def vectors() -> Iterator[Feature]:
    words, sentences, attached = model("word"), model("sentence"), cosdisc.attach(encoder())

    def marked(sample: Sample) -> Iterator[str]:
        for ((text, (start, end)),) in sample.side(1), sample.side(2):
            yield f"{text[:start]}<t>{text[start:end]}</t>{text[end:]}"

    def load(sample: Sample) -> None:
        CosDisc.from_pretrained(MODEL).encode(sample.uses)

    def attach(sample: Sample) -> None:
        cosdisc.attach(SentenceTransformer(MODEL)).encode(sample.texts)

    yield Feature("load, and `encode`", "Python", load, _ONE, loads=True)
    yield Feature("load, and `encode`", "`attach`", attach, _ONE, loads=True)
    yield Feature("`encode` words", "Python", lambda s: words.encode(s.uses))
    yield Feature("`encode` sentences", "Python", lambda s: sentences.encode(s.texts))
    yield Feature("`encode` sentences", "`attach`", lambda s: attached.encode(s.texts))
    yield paired("`compare` words", "Python", lambda s: words.compare(s.side(1), s.side(2)))
    yield paired("`compare` words", COMMAND, lambda s: command("compare", *marked(s)), _ONE)
    yield paired("`score` words", COMMAND, lambda s: command("score", s.file("pairs")))


def metric() -> Iterator[Feature]:
    tokens = model("tokens")
    loaded = evaluate.load(cosdisc.METRIC_PATH, model=tokens)
    reward = cosdisc.make_reward(model=tokens)

    def load(sample: Sample) -> None:
        fresh = evaluate.load(cosdisc.METRIC_PATH, model=MODEL)
        fresh.compute(predictions=sample.first, references=sample.second)

    def compute(sample: Sample, **options: Any) -> None:
        loaded.compute(predictions=sample.first, references=sample.second, **options)

    def add(sample: Sample) -> None:
        for prediction, reference in zip(sample.first, sample.second, strict=True):
            loaded.add(prediction=prediction, reference=reference)
        loaded.compute()

    def systems(sample: Sample) -> None:
        outputs = {"old": sample.first, "new": sample.first[::-1]}
        cosdisc.compare_systems(outputs, sample.second, model=tokens)

    def evaluate_files(sample: Sample) -> None:
        command("evaluate", sample.file("first"), "--references", sample.file("second"))

    yield paired("load, and `compute`", "`evaluate`", load, _ONE, loads=True)
    yield paired("`compute`", "`evaluate`", compute)
    yield paired("`compute` answers", "`evaluate`", partial(compute, task="answers"))
    yield paired("`add` each, and `compute`", "`evaluate`", add)
    yield paired("reward", "Python", lambda s: reward(completions=s.first, reference=s.second))
    yield paired(
        "`explain`", "Python", lambda s: cosdisc.explain(tokens, *s.first, *s.second), _ONE
    )
    yield paired("`compare_systems`, two", "Python", systems)
    yield paired("`evaluate`", COMMAND, evaluate_files)


def search() -> Iterator[Feature]:
    reranker, contextual = Reranker(encoder()), Reranker(encoder(), contextual=True)
    attached, query = cosdisc.attach(encoder()), "Who built the house by the river?"
    rank = partial(reranker.rank, query)

    def load(sample: Sample) -> None:
        Reranker(MODEL).rank(query, sample.texts)

    def audit(sample: Sample) -> None:
        cosdisc.audit_retrieval(encoder(), *sample.collection)

    def carry(sample: Sample) -> None:
        cosdisc.carry_threshold(encoder(), attached, sample.texts, 0.3)

    yield Feature("load, and `rank`", "Python", load, _ONE, loads=True)
    yield Feature("`rank`", "Python", lambda s: rank(s.texts))
    yield Feature("`rank` with `scores`", "Python", lambda s: rank(s.texts, scores=[0.5] * s.size))
    yield Feature("`rank`, contextual", "Python", lambda s: contextual.rank(query, s.texts))
    yield Feature("`audit_retrieval`", "Python", audit, _SEVERAL)
    yield Feature("`carry_threshold`", "`attach`", carry, _SEVERAL)


def meaning() -> Iterator[Feature]:
    words = model("word")

    def change(sample: Sample) -> None:
        cosdisc.rank_change(words, sample.first, sample.second, sample.words)

    def change_files(sample: Sample) -> None:
        periods = sample.file("first"), sample.file("second")
        command("change", *periods, "--words", sample.file("words"))

    def senses_file(sample: Sample) -> None:
        command("senses", sample.words[0], sample.file("texts"))

    def association(sample: Sample) -> None:
        cosdisc.association_test(
            words, *(sample.words[n::4] for n in range(4)), contexts=sample.texts
        )

    def association_files(sample: Sample) -> None:
        paths = [sample.folder / f"{name}.txt" for name in "xyab"]
        for number, path in enumerate(paths):
            path.write_text("\n".join(sample.words[number::4]), "utf-8")
        command("bias", *paths, "--corpus", sample.file("texts"))

    def index(sample: Sample) -> None:
        WordIndex.build(words, corpus=sample.texts).most_similar(sample.words[0])

    def index_file(sample: Sample) -> None:
        command("index", "--corpus", sample.file("texts"), "--output", sample.folder / "index")

    def count_file(sample: Sample) -> None:
        run(COSDISC, "count", sample.file("texts"), "--output", sample.folder / "counts.parquet")

    def similar(_: Sample) -> None:
        command("similar", folder.name, "the river <t>bank</t>")

    folder = tempfile.TemporaryDirectory()
    WordIndex.build(words, size=2000).save(folder.name)
    count = cosdisc.FrequencyTable.from_corpus
    yield Feature("`find_senses`", "Python", lambda s: cosdisc.find_senses(words, s.uses), _FEW)
    yield Feature("`senses` of a word", COMMAND, senses_file, _SEVERAL)
    yield Feature("`rank_change` of 20 words", "Python", change, _SEVERAL)
    yield Feature("`change` of 20 words", COMMAND, change_files, _SEVERAL)
    yield Feature("`association_test` of 20 words", "Python", association, _SEVERAL)
    yield Feature("`bias` of 20 words", COMMAND, association_files, _SEVERAL)
    yield Feature("`WordIndex.build`, and a search", "Python", index, _SEVERAL)
    yield Feature("`index`", COMMAND, index_file, _SEVERAL)
    yield Feature("`similar`, among 2,000 words", COMMAND, similar, _ONE[:1])
    yield Feature("count words", "Python", lambda s: count(s.texts, min_count=1))
    yield Feature("`count`", COMMAND, count_file, _SEVERAL)


def fitting() -> Iterator[Feature]:
    words, sentences, tokens = map(model, ("word", "sentence", "tokens"))

    def fit(pairs: object = None, **options: Any) -> None:
        DiscountTrainer(MODEL, pairs, cache=False, **options).train()

    def fit_file(sample: Sample) -> None:
        output = sample.folder / "fit"
        command("fit", "--train", sample.file("pairs"), "--no-cache", "--output", output)

    several, made = partial(Feature, columns=_SEVERAL), partial(Feature, loads=True)
    yield several("`calibrate` words", "Python", lambda s: words.calibrate(s.pairs))
    yield several("`calibrate` sentences", "Python", lambda s: sentences.calibrate(s.rated))
    yield several("`calibrate` tokens", "Python", lambda s: tokens.calibrate(s.rated))
    yield made("fit words", "Python", lambda s: fit(s.pairs), _SEVERAL)
    for level in "sentence", "tokens":
        work = partial(lambda level, s: fit(s.rated, level=level), level)
        yield made(f"fit at level {level}", "Python", work, _SEVERAL, too_slow=[("short", 10_000)])
    yield several("`fit` words", COMMAND, fit_file)
    yield made("fit words, unlabelled", "Python", lambda s: fit(corpus=s.texts), _UNLABELLED)
    yield several("`audit`", "Python", lambda s: cosdisc.audit(words, s.pairs))
    yield several("`audit`", COMMAND, lambda s: command("audit", s.file("pairs")))


PARTS = {part.__name__: part for part in (vectors, metric, search, meaning, fitting)}


@cache
def labelled_pairs(length: str) -> list[dict[str, Any]]:
    """WiC's sentences have about 8 words, and SCWS's passages about 110."""
    if length == "short":
        return data.wic("train").to_list()
    return [pair | {"label": int(pair["label"] > 4)} for pair in data.scws().to_list()]


class Stopwatch:
    """Times work on samples. Each round has new texts, so that no cache is timed."""

    def __init__(self, clock: Callable[[], float], most_texts: int) -> None:
        self.clock, self.most_texts = clock, most_texts
        self.bare_pass = cache(self._bare_pass)

    def timed(self, work: Callable[[], object]) -> float:
        start = self.clock()
        work()
        return self.clock() - start

    def seconds(
        self, work: Callable[[Sample], object], length: str, size: int, rounds: int
    ) -> float:
        """The median of the rounds. Small samples come from the end, where no large one reaches."""
        size, times = min(size, self.most_texts), []
        count, pairs = math.ceil(size / 2), labelled_pairs(length)
        for number in range(rounds):
            start = 0 if size > 100 else len(pairs) - (number + 1) * count - 10 * (size > 1)
            with tempfile.TemporaryDirectory() as folder:
                sample = Sample(pairs[start : start + count], size, Path(folder))
                times.append(self.timed(partial(work, sample)))
        return statistics.median(times)

    def _bare_pass(self, reads: tuple[str, ...], length: str, size: int) -> float:
        def encode(sample: Sample) -> None:
            encoder().encode(list({text for name in reads for text in getattr(sample, name)}))

        return self.seconds(encode, length, size, 5 if size == 1 else 3 if size <= 100 else 1)

    @cached_property
    def loading(self) -> float:
        return min(self.timed(partial(SentenceTransformer, MODEL)) for _ in range(3))

    @cached_property
    def cold_start(self) -> float:
        return min(self.timed(partial(load_with_transformers, MODEL)) for _ in range(3))

    def row(self, feature: Feature) -> list[str]:
        is_command, cells = feature.interface == COMMAND, []
        start = self.cold_start if is_command else self.loading if feature.loads else 0
        if not is_command:  # The first call imports modules and reads tables.
            length, size = min(feature.columns, key=lambda column: column[1])
            with tempfile.TemporaryDirectory() as folder:
                pairs = labelled_pairs(length)[-400:][: math.ceil(size / 2)]
                feature.work(Sample(pairs, size, Path(folder)))
        for column in COLUMNS:
            if column not in feature.columns or column in feature.too_slow:
                cells.append("left out" if column in feature.too_slow else "–")
                continue
            rounds = 3 if column in (*_ONE, ("short", 100)) and not is_command else 1
            seconds = self.seconds(feature.work, *column, rounds)
            ratio = seconds / (start + self.bare_pass(feature.reads, *column))
            cells.append(f"{seconds:.{3 if seconds < 1 else 1}f} ({ratio:.2f})")
        return [feature.name, feature.interface, *cells]


def cpu_time() -> float:
    """Of this process, and of the commands that it has run."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--most", type=int, default=10_000, help="Fewer texts, for a quick look.")
    parser.add_argument("--cpu-time", action="store_true", help="For a busy machine.")
    parser.add_argument("--publish", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"There is no part {min(unknown)!r}.")
    if options.publish and (options.cpu_time or options.most != 10_000):
        parser.error("The published table has every size, in elapsed time.")
    logging.disable(logging.WARNING)
    watch = Stopwatch(cpu_time if options.cpu_time else time.perf_counter, options.most)
    sizes = [f"{min(size, options.most):,} {length}" for length, size in COLUMNS]
    encoder().encode("The first pass is slow.")
    for part in options.parts or PARTS:
        rows = map(watch.row, PARTS[part]())
        show("speed-wide", [["feature", "interface", *sizes], *rows], keyed_by=2)
    print(f"Hardware: {hardware()}.")


if __name__ == "__main__":
    main()
