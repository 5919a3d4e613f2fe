"""Counting a corpus's words, with memory for the vocabulary only."""

import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_cosdisc.frequency.corpus import CorpusFiles, is_dataset, texts
from hf_cosdisc.frequency.words import SEGMENTED, without_secrets, words
from hf_cosdisc.io.files import not_utf8
from hf_cosdisc.io.parts import parts
from hf_cosdisc.io.terminal import progress

_BLOCK_BYTES = 1 << 22
_PENDING_LIMIT = 500_000
# Below these sizes, starting a process costs more than it saves.
_BLOCKS_PER_PROCESS, _ROWS_PER_PROCESS = 128, 200_000
# More threads than this only wait for the one that adds up their counts.
_THREADS = 4

Tally = Iterable[tuple[str, int]]


@dataclass(frozen=True)
class _Block:
    """Bytes of a file that start and end between words."""

    path: Path
    start: int
    end: int

    def read(self) -> str:
        with self.path.open("rb") as file:
            file.seek(self.start)
            data = file.read(self.end - self.start)
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise not_utf8(self.path) from None
        if self.start == 0 and "\0" in text[:100]:
            raise not_utf8(self.path)
        return text


def count_words(
    corpus: Any, language: str, column: str | None = None, num_proc: int | None = None
) -> Counter[str]:
    """Count in `num_proc` processes; by default, as many as the corpus's size is worth."""
    files = CorpusFiles.of(corpus, column)
    corpus = files or corpus
    # Plain text files are cut into blocks of bytes, which processes can read independently.
    is_plain = files is not None and files.are_plain
    blocks = [block for path in corpus.paths for block in _blocks(path)] if is_plain else []
    if is_plain:
        max_shards = len(blocks)
        worthwhile = max_shards // (2 if language in SEGMENTED else _BLOCKS_PER_PROCESS)
    elif not is_dataset(corpus):
        max_shards = worthwhile = 1
    elif hasattr(corpus, "num_shards"):
        max_shards = worthwhile = corpus.num_shards
    else:
        max_shards, worthwhile = len(corpus), len(corpus) // _ROWS_PER_PROCESS
    shards = max(1, min(max_shards, num_proc or min(worthwhile, _cores())))
    threads = 1 if num_proc else min(_THREADS, _cores() // shards)

    def count_shard(shard: int) -> Counter[str]:
        if is_plain:
            chunks: Iterable[str] = map(_Block.read, blocks[shard::shards])
        else:
            stream = texts(corpus.shard(shards, shard) if shards > 1 else corpus, column)
            chunks = map("\n".join, parts(stream, len, _BLOCK_BYTES))
        if shard == 0:
            chunks = progress("Counting", chunks, len(blocks[::shards]) or None, "block")
        if language in SEGMENTED:
            return _count((Counter(chunk.splitlines()).items() for chunk in chunks), language)
        return _count(_tallies(chunks, threads), language)

    return count_shard(0) if shards == 1 else _in_processes(count_shard, shards)


def _tallies(chunks: Iterable[str], threads: int) -> Iterator[Tally]:
    """How often each run between spaces occurs in each chunk. Arrow works without the GIL."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def tally(chunk: str) -> Tally:
        text = pa.array([chunk.encode(errors="replace")], pa.large_string())
        runs, times = pc.value_counts(pc.ascii_split_whitespace(text).flatten()).flatten()
        return zip(runs.to_pylist(), times.to_pylist(), strict=True)

    with ThreadPoolExecutor(threads) as pool:
        started: deque[Future[Tally]] = deque()
        for chunk in chunks:
            started.append(pool.submit(tally, chunk))
            if len(started) > threads:
                yield started.popleft().result()
        yield from (future.result() for future in started)


def _count(tallies: Iterable[Tally], language: str) -> Counter[str]:
    """Splitting at spaces is fast and segmenting is slow, so each run is segmented once."""
    counts: Counter[str] = Counter()
    pending: Counter[str] = Counter()

    def segment_pending() -> None:
        for run, times in pending.items():
            for word in words(without_secrets(run), language):
                counts[word] += times
        pending.clear()

    for tally in tallies:
        for run, times in tally:
            pending[run] = pending.get(run, 0) + times
        if len(pending) > _PENDING_LIMIT or language in SEGMENTED:
            segment_pending()
    segment_pending()
    return counts


def _in_processes(count_shard: Callable[[int], Counter[str]], shards: int) -> Counter[str]:
    import datasets

    def as_columns(batch: dict[str, list[int]]) -> dict[str, list[Any]]:
        counts = count_shard(batch["shard"][0])
        return {"word": list(counts), "count": list(counts.values())}

    features = datasets.Features(word=datasets.Value("string"), count=datasets.Value("int64"))
    counted = datasets.Dataset.from_dict({"shard": range(shards)}).map(
        as_columns,
        batched=True,
        num_proc=shards,
        remove_columns="shard",
        features=features,
        keep_in_memory=True,
        new_fingerprint="counts",  # Spares hashing the corpus.
        desc="Shards",
    )
    total: Counter[str] = Counter()
    for batch in counted.iter(100_000):
        for word, count in zip(batch["word"], batch["count"], strict=True):
            total[word] += count
    return total


def _blocks(path: Path) -> Iterator[_Block]:
    size, start = path.stat().st_size, 0
    with path.open("rb") as file:
        while start < size:
            file.seek(start + _BLOCK_BYTES)
            ahead = file.read(1 << 14)
            # The end of a line or of the file, else a space, else the start of a character.
            places = (rb"[\r\n]", rb"\s", rb"[^\x80-\xbf]") if file.tell() < size else (rb"[\r\n]",)
            cuts = (re.search(place, ahead) for place in places)
            end = start + _BLOCK_BYTES + next((cut.start() for cut in cuts if cut), len(ahead))
            yield _Block(path, start, min(end, size))
            start = end


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 16)
