"""Rows of CSV, TSV, JSON and Parquet files, streamed."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hf_cosdisc.errors import InputError, excerpt, first_line
from hf_cosdisc.io.delimited import DELIMITERS, Delimited, cells_of, column_key
from hf_cosdisc.io.files import check_size, lines, open_text, start_of

logger = logging.getLogger(__name__)

MAX_JSON_BYTES = 200_000_000
TABLE_ENDINGS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_TITLE_LINES = 20


@dataclass(frozen=True, slots=True)
class Row:
    """A row's place in its file and its cells by column, or else why it cannot be read."""

    where: str
    cells: Any
    problem: str = ""

    def checked(self) -> Any:
        if self.problem:
            raise InputError(self.problem)
        return self.cells

    def record(self) -> dict[str, Any]:
        """The cells, which in a JSON file might be anything."""
        if not isinstance(cells := self.checked(), dict):
            raise InputError(f"expected an object with named fields, got {excerpt(cells)}.")
        return cells

    def by_key(self) -> dict[str, Any]:
        """The cells, under their columns' names without case or punctuation."""
        return {column_key(name): cell for name, cell in self.record().items()}


def table_rows(path: Path, is_header: Callable[[tuple[str, ...]], bool]) -> Iterator[Row] | None:
    """The rows of a Parquet, JSON or delimited file. None for one that has no such header."""
    is_parquet = path.suffix.lower() == ".parquet"
    if not (is_parquet or is_json(path)):
        table = find_header(path, is_header)
        return with_header(table) if table else None
    rows = parquet(path) if is_parquet else json_rows(path)
    first = next(rows, None)
    if first is None or not isinstance(first.cells, dict) or not is_header(tuple(first.cells)):
        return None
    return chain([first], rows)


def is_json(path: Path) -> bool:
    """Whether a file holds JSON objects, whatever it is called."""
    return re.match(r'(\[\s*)?\{\s*"[^"\n]*"\s*:', start_of(path)) is not None


def json_rows(path: Path) -> Iterator[Row]:
    return json_array(path) if start_of(path).startswith("[") else json_lines(path)


def json_lines(path: Path) -> Iterator[Row]:
    for number, line in enumerate(lines(path), 1):
        if line.strip():
            try:
                yield Row(f"{path}, line {number}", json.loads(line))
            except (ValueError, RecursionError) as error:
                what = f"expected one JSON object on each line ({getattr(error, 'msg', error)})."
                yield Row(f"{path}, line {number}", None, what)


def json_array(path: Path) -> Iterator[Row]:
    with open_text(check_size(path, MAX_JSON_BYTES)) as file:
        text = file.read(MAX_JSON_BYTES + 1)
    if len(text) > MAX_JSON_BYTES:
        raise InputError(f"{path} is past the limit for a JSON array, {MAX_JSON_BYTES:,} bytes.")
    try:
        items = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not one JSON array of objects: {error}.") from None
    if not isinstance(items, list):
        raise InputError(f"{path} is not one JSON array of objects.")
    return (Row(f"{path}, item {number}", item) for number, item in enumerate(items, 1))


def parquet(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            items = (item for batch in file.iter_batches(1000) for item in batch.to_pylist())
            yield from (Row(f"{path}, row {number}", item) for number, item in enumerate(items, 1))
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a whole Parquet file: {first_line(error)}") from error


def find_header(path: Path, is_header: Callable[[tuple[str, ...]], bool]) -> Delimited | None:
    """How to read a file from its header on, if one of its first lines is a header."""
    for skip, line in enumerate(islice(lines(path), _TITLE_LINES)):
        # Those that split the line come first, or ",text" would pass for one column.
        for delimiter in sorted(DELIMITERS, key=lambda d: d not in line):
            if is_header(tuple(cells_of(line, delimiter))):
                if skip:
                    logger.info(
                        "%s: the header is on line %d; skipped what is above.", path, skip + 1
                    )
                padded = line.count(delimiter) == line.count(delimiter + " ") > 0
                return Delimited(path, delimiter, skip, padded=padded).with_quoting()
    return None


def has_row_above(table: Delimited) -> bool:
    """Whether the line before the header is as full, so that this may be data and no header."""
    near = islice(lines(table.path), max(0, table.skip - 1), table.skip + 1)
    filled = [sum(map(bool, cells_of(line, table.delimiter))) for line in near]
    return len(filled) == 2 and filled[0] >= filled[1] > 1


def with_header(table: Delimited) -> Iterator[Row]:
    rows = table.rows()
    number, header = next(rows)
    names = [name.strip() for name in header]
    keys = Counter(column_key(name) or name for name in names if name)
    if twice := [name for name in names if keys[column_key(name) or name] > 1]:
        raise InputError(
            f"{table.path}, line {number}: the column {twice[0]!r} is there twice. Rename one."
        )
    while not names[-1]:
        names.pop()
    names = [name or f"column{n}" for n, name in enumerate(names, 1)]
    return (named(table.path, number, cells, names) for number, cells in rows)


def named(path: Path, number: int, cells: list[str], names: list[str]) -> Row:
    """The cells under `names`. Blank cells past the last name are dropped."""
    row = Row(f"{path}, line {number}", dict(zip(names, cells, strict=False)))
    if len(cells) >= len(names) and not any(map(str.strip, cells[len(names) :])):
        return row
    remedy = " Quote any cell that holds the delimiter." if len(cells) > len(names) else ""
    return replace(row, problem=f"expected {len(names)} cells, found {len(cells)}.{remedy}")
