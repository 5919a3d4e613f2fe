"""Reading a corpus, and counting its words with memory for the vocabulary only.

A corpus is texts, files of text or tables, or a `datasets` dataset.
"""

import logging
import os
import re
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_cosdisc.errors import InputError, LeftOut, excerpt
from hf_cosdisc.frequency.words import SEGMENTED, without_secrets, words
from hf_cosdisc.io.columns import Columns, Role, Roles
from hf_cosdisc.io.files import (
    check_is_text,
    ending,
    existing_file,
    is_compressed,
    lines,
    not_utf8,
    uncompressed,
)
from hf_cosdisc.io.parts import parts
from hf_cosdisc.io.tables import TABLE_ENDINGS, is_blank, is_json, open_table, stream_rows
from hf_cosdisc.io.terminal import no_bars_in_logs, progress

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset


# Texts or rows with a text, one or more files or folders, or a `datasets` dataset.
Corpus: TypeAlias = (
    "str | Path | Iterable[str | Path | Mapping[str, object]] | Dataset | IterableDataset"
)

logger = logging.getLogger(__name__)

_ROLES = {"text": Role("text", "sentence|content|context", required=True)}
_ABOUT_A_FOLDER = re.compile(r"readme|licen[cs]e|copying|notice|changelog|citation", re.IGNORECASE)
_BLOCK_BYTES = 1 << 22
_PENDING_LIMIT = 500_000
# Below these sizes, starting a process costs more than it saves.
_BLOCKS_PER_PROCESS, _ROWS_PER_PROCESS = 128, 200_000
# More threads than this only wait for the one that adds up their counts.
_THREADS = 4
Tally = Iterable[tuple[str, int]]


def text_column(columns: Columns | None) -> str | None:
    """The column that the user has named for a corpus's one role, text."""
    return next(iter(Roles(_ROLES, columns).named.get("text", ())), None)


def _roles(column: str | None) -> Roles:
    return Roles(_ROLES, {"text": column} if column else None)


@dataclass(frozen=True)
class CorpusFiles:
    """Files with a text on each line, or tables with one in `column`."""

    paths: list[Path]
    column: str | None = None
    left_out: LeftOut = field(default_factory=LeftOut)

    @classmethod
    def of(cls, corpus: Any, column: str | None = None) -> "CorpusFiles | None":
        """The files, if the corpus is one or more `Path`s, or a string that is plainly a path."""
        if isinstance(corpus, cls):
            return corpus
        if isinstance(corpus, os.PathLike) or _is_path(corpus):
            corpus = [Path(corpus)]
        if not (isinstance(corpus, list | tuple) and corpus and isinstance(corpus[0], os.PathLike)):
            return None
        left_out = LeftOut()
        paths = [file for name in corpus for file in _files(Path(name), left_out)]
        if column and not any(map(is_table, paths)):
            raise InputError(f"The corpus is plain text, and has no column {column!r}.")
        for note in left_out.notes():
            logger.warning(note)
        return cls(paths, column, left_out)

    @property
    def are_plain(self) -> bool:
        """Whether all are text as it stands, which can be read from any place."""
        return not any(is_table(path) or is_compressed(path) for path in self.paths)

    def __iter__(self) -> Iterator[str]:
        return (text for text, _ in self.located())

    def located(self) -> Iterator[tuple[str, str]]:
        """Each text, and its file and line."""
        roles = _roles(self.column)
        for path in self.paths:
            if not is_table(path):
                prefix = f"{path}, line "
                yield from ((line.strip(), f"{prefix}{n}") for n, line in enumerate(lines(path), 1))
                continue
            table = open_table(path, roles)
            # The first line of a CSV file with one column could as well be a text.
            if len(table.columns) > 1 or self.column or ending(path) in (".csv", ".tsv"):
                roles.assign(table.columns, path)
            for row in table.rows():
                (text,) = stream_rows(partial(_text_of, roles), [row])
                yield text, row.where


def rereadable(corpus: Any) -> Any:
    """The corpus, as a list if it is an iterator that one reading would use up."""
    return list(corpus) if isinstance(corpus, Iterator) else corpus


def is_dataset(corpus: Any) -> bool:
    datasets = sys.modules.get("datasets")
    return datasets is not None and isinstance(corpus, datasets.Dataset | datasets.IterableDataset)


def texts(corpus: Any, column: str | None = None) -> Iterator[str]:
    """Each text of a corpus, streamed. Blank ones are left out."""
    return (text for text, _ in located_texts(corpus, column))


def located_texts(corpus: Any, column: str | None = None) -> Iterator[tuple[str, str]]:
    """As `texts`, each with its file and line, or else its row."""
    items: Iterable[Any] = [corpus] if isinstance(corpus, str) else corpus
    roles = _roles(column)
    if files := CorpusFiles.of(corpus, column):
        yield from ((text, where) for text, where in files.located() if text.strip())
        return
    if is_dataset(corpus):
        batches = corpus.with_format(None).iter(batch_size=1000)
        items = (text or "" for batch in batches for text in _text_cell(roles, batch))
    elif isinstance(corpus, Mapping) or hasattr(corpus, "columns"):
        raise InputError("The corpus has several splits or columns. Pick the one with the texts.")
    for number, item in enumerate(items):
        try:
            text = _text_of(roles, item)
        except InputError as error:
            raise InputError(f"Row {number} of the corpus: {error}") from None
        if number == 0 and items is corpus and _names_a_file(text):
            raise InputError(
                f"The corpus is a list of strings, which are texts, and {excerpt(text)} is the "
                "name of a file. To read files, give Paths: [Path(name) for name in names]."
            )
        if text.strip():
            yield text, f"row {number}"


def _text_of(roles: Roles, item: Any) -> str:
    """A text, or a row's text. An empty cell is blank, and a number in a cell is text."""
    if isinstance(item, Mapping):
        cell = _text_cell(roles, item)
        item = "" if is_blank(cell) else str(cell) if isinstance(cell, int | float) else cell
    if not isinstance(item, str):
        raise InputError(f"expected text, got {excerpt(item)}.")
    return item


def _text_cell(roles: Roles, row: Mapping[str, Any]) -> Any:
    has_one_column = len(row) == 1 and not roles.named
    return next(iter(row.values())) if has_one_column else roles.cells(row)["text"]


def _is_path(corpus: Any) -> bool:
    if not (isinstance(corpus, str) and corpus):
        return False
    looks_like_text = re.search(r"\s", corpus) and not re.search(r"\.\w{2,7}$", corpus)
    return not looks_like_text or os.path.exists(corpus)  # noqa: PTH110 (a text may be too long)


def _names_a_file(text: str) -> bool:
    return re.search(r"[./\\]\w", text) is not None and os.path.exists(text)  # noqa: PTH110


def is_table(path: Path) -> bool:
    return ending(path) in TABLE_ENDINGS or is_json(path)


def _files(path: Path, left_out: LeftOut) -> list[Path]:
    """A file, or a folder's text, Markdown or table files, which must all be of one kind."""
    if not path.is_dir():
        return [check_is_text(existing_file(path))]
    files: dict[Path, Path] = {}
    for file in sorted(path.rglob("*")):
        name = file.relative_to(path)
        if not file.is_file() or any(part.startswith(".") for part in name.parts):
            continue
        is_text = ending(file) in (".txt", ".md", *TABLE_ENDINGS)
        if not is_text or _ABOUT_A_FOLDER.fullmatch(uncompressed(file).stem):
            left_out.add("files that are no part of a corpus, unless they are named", name)
            continue
        first = next(iter(files.values()), file)
        rival = first if ending(first) != ending(file) else files.get(uncompressed(file))
        if rival:
            raise InputError(
                f"{path} has both {rival.relative_to(path)} and {name}, and either could be the "
                "corpus. Name the files to read, or move the others away."
            )
        files[uncompressed(file)] = file
    if not files:
        raise FileNotFoundError(f"There are no .txt, .md or table files in {path}.")
    return list(files.values())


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


@no_bars_in_logs("datasets")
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
