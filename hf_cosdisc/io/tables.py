"""Tables as streams of rows: reading CSV, TSV, JSON and Parquet, and writing all but Parquet.

Only files of word counts, with their millions of rows, are read in bulk, by `frequency/files.py`.
"""

import ast
import csv
import json
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO, TypeVar

from hf_cosdisc.errors import InputError, check_rows, excerpt, first_line
from hf_cosdisc.io.columns import Roles, column_key
from hf_cosdisc.io.files import (
    MAX_LINE,
    check_length,
    existing_file,
    lines,
    open_text,
    replacing,
    start_of,
)

logger = logging.getLogger(__name__)

T = TypeVar("T")

MAX_JSON_CHARACTERS = 200_000_000
DELIMITERS = "\t,;|"
_MAX_HEADER_LINE = 20
_STRING_LITERAL = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
OUTPUT_FORMATS = ("csv", "tsv", "json", "jsonl")
DECIMAL_MARKS = ("point", "comma")
# A cell that looks protected already is protected again, so that reading can undo exactly one.
_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
_NUMBER = re.compile(r"[-+]\d+([.,]\d+)?([eE][-+]?\d+)?")


@dataclass(frozen=True, slots=True)
class Row:
    """A row's place in its file and its cells by column, or else why it cannot be read."""

    where: str
    cells: Any
    problem: str = ""

    def record(self) -> Mapping[str, Any]:
        """The cells. Raises InputError if the row could not be read, or has no named cells."""
        if self.problem:
            raise InputError(self.problem)
        if not isinstance(self.cells, Mapping):
            raise InputError(f"expected an object with named fields, got {excerpt(self.cells)}.")
        return self.cells


@dataclass(frozen=True)
class Table:
    """`rows()` streams the table anew at each call.

    In a few TSV files, the quotes around cells could as well be part of the text.
    `with_literal_quotes` is then that other reading.
    """

    columns: tuple[str, ...]
    rows: Callable[[], Iterator[Row]]
    with_literal_quotes: "Table | None" = None

    @classmethod
    def of_rows(cls, rows: Callable[[], Iterator[Row]]) -> "Table":
        """Rows that name their own cells. The columns are those of the first hundred."""
        records = (row.cells for row in islice(rows(), 100) if isinstance(row.cells, Mapping))
        return cls(tuple(dict.fromkeys(name for record in records for name in record)), rows)

    @classmethod
    def in_memory(cls, records: Any) -> "Table":
        """A list of mappings, a DataFrame or a `datasets` dataset."""
        if hasattr(records, "iloc"):
            records = records.to_dict("records")
        elif hasattr(records, "with_format"):
            records = records.with_format(None)
        elif isinstance(records, Iterator):
            records = list(records)
        return cls.of_rows(lambda: (Row(f"row {n}", cells) for n, cells in enumerate(records)))


def open_table(path: Path, roles: Roles, max_characters: float = math.inf) -> Table:
    """A file as a table. `roles` help to find its header, which may still lack some of them."""
    if is_binary_table(existing_file(path)):
        return Table.of_rows(partial(_BINARY_READERS[path.suffix.lower()], path, max_characters))
    check_length(path, max_characters)
    if is_json(path):
        return Table.of_rows(partial(json_rows, path))
    layout, header = find_header(path, roles)
    if roles.missing(header):  # This may be no table at all, so it is read no further.
        return Table(tuple(filter(None, header)), partial(_rows_below_header, layout))
    columns = _column_names(layout, header)
    readings = [partial(_rows_below_header, reading) for reading in layout.readings()]
    return Table(columns, readings[0], Table(columns, readings[1]) if readings[1:] else None)


def checked_table(path: Path, roles: Roles) -> Table:
    """As `open_table`, and raises InputError unless each role's column is beyond doubt."""
    table = open_table(path, roles)
    roles.assign(table.columns, path)
    return table


def parse_rows(parse: Callable[[Mapping[str, Any]], T], rows: Sequence[Row]) -> list[T]:
    """Apply `parse` to each row's cells. All bad rows are raised together."""
    return check_rows(lambda row: parse(row.record()), rows, lambda n: rows[n].where)


def stream_rows(parse: Callable[[Mapping[str, Any]], T], rows: Iterable[Row]) -> Iterator[T]:
    """As `parse_rows`, for a table too large to hold. The first bad row is raised."""
    for row in rows:
        try:
            yield parse(row.record())
        except InputError as error:
            raise InputError(f"{row.where}: {error}") from None


def is_blank(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def list_in(cell: object) -> list[Any] | None:
    """The items of a cell that is a list, or a list as JSON, pandas or NumPy writes one."""
    if isinstance(cell, list | tuple):
        return list(cell)
    text = cell.strip() if isinstance(cell, str) else ""
    item = rf"{_STRING_LITERAL}|-?\d++\.?\d*+|True|False"
    if not re.fullmatch(rf"\[\s*+((?:{item})[\s,]*+)*+\]", text):
        return None
    try:
        return list(json.loads(text))
    except ValueError:  # NumPy writes no commas, so the items are evaluated one by one.
        try:
            return [ast.literal_eval(literal) for literal in re.findall(item, text)]
        except (ValueError, SyntaxError):
            return None


def is_json(path: Path) -> bool:
    """Whether a file holds JSON objects, whatever it is called."""
    return re.match(r'(\[\s*)?\{\s*"[^"\n]*"\s*:', start_of(path)) is not None


def json_rows(path: Path) -> Iterator[Row]:
    """The rows of a JSON array, or of JSON Lines."""
    if start_of(path).startswith("["):
        with open_text(check_length(path, MAX_JSON_CHARACTERS)) as file:
            text = file.read()
        try:
            items = json.loads(text)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not one JSON array of objects: {error}.") from None
        yield from (Row(f"{path}, item {n}", item) for n, item in enumerate(items, 1))
        return
    for number, line in enumerate(lines(path), 1):
        if line.strip():
            try:
                yield Row(f"{path}, line {number}", json.loads(line))
            except (ValueError, RecursionError) as error:
                what = f"expected one JSON object on each line ({getattr(error, 'msg', error)})."
                yield Row(f"{path}, line {number}", None, what)


def _parquet_rows(path: Path, max_bytes: float) -> Iterator[Row]:
    """A Row for each row. A limit in characters is taken as one in bytes, unpacked."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = size = 0
    try:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(1000):
                if (size := size + batch.nbytes) > max_bytes:
                    raise InputError(f"{path} unpacks past the limit, {max_bytes:,} bytes.")
                for cells in batch.to_pylist():
                    number += 1
                    yield Row(f"{path}, row {number}", cells)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a whole Parquet file: {first_line(error)}") from error


_BINARY_READERS = {".parquet": _parquet_rows}
TABLE_ENDINGS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", *_BINARY_READERS)


def is_binary_table(path: Path) -> bool:
    return path.suffix.lower() in _BINARY_READERS


class _BrokenQuotingError(InputError):
    pass


@dataclass(frozen=True)
class Delimited:
    """How to split a file into cells. `skip` lines come before its first row.

    A space as the delimiter stands for any run of white space. In a `padded` file, a space
    follows each delimiter.
    """

    path: Path
    delimiter: str
    skip: int = 0
    quoted: bool = False
    padded: bool = False

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line number and cells of each row that is not blank."""
        remaining = islice(lines(self.path), self.skip, None)
        number = self.skip + 1
        if self.delimiter == " ":
            split = enumerate(map(str.split, remaining), number)
            yield from ((number, cells) for number, cells in split if cells)
            return
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        reader = csv.reader(
            remaining,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=True,
        )
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield number, cells
                number = self.skip + reader.line_num + 1
        except csv.Error as error:
            raise _BrokenQuotingError(
                f"{self.path}, line {number}: broken quoting ({error}). "
                'Put the cell in quotes, and double each " inside it.'
            ) from None

    def readings(self) -> list["Delimited"]:
        """Whether " encloses cells or is text: the reading that the whole file allows, or both."""
        quoted = replace(self, quoted=True)
        if self.delimiter == " " or not any('"' in line for line in lines(self.path)):
            return [self]
        widths = {len(cells) for _, cells in self.rows()}
        first_row = next(self.rows(), (0, [""]))[1]
        if len(widths) > 1 or all(map(_is_enclosed, first_row)):
            return [quoted]
        try:
            cells = (cell for _, row in quoted.rows() for cell in row)
            if any(self.delimiter in cell and re.search("[\r\n]", cell) for cell in cells):
                return [self]  # Two stray quotes would swallow the rows between them.
        except _BrokenQuotingError:
            return [self]
        if self.delimiter != "\t":
            return [quoted]
        # Most TSV is written without quoting. It is quoted only if a writer would have done so:
        # Excel encloses exactly the cells that hold a comma or a semicolon.
        has_bare_quote = has_escape = False
        is_like_excel = True
        for cell in (cell for _, row in self.rows() for cell in row):
            has_bare_quote |= '"' in cell and not cell.startswith('"')
            has_escape |= cell.startswith('"') and ('""' in cell[1:-1] or not _is_enclosed(cell))
            is_like_excel &= _is_enclosed(cell) == ("," in cell or ";" in cell) or _is_number(cell)
        if has_bare_quote:
            return [self]
        if has_escape:
            return [quoted]
        return [quoted, self] if is_like_excel or _is_enclosed(first_row[0]) else [self]


def _is_enclosed(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"'


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"-?[\d,.]+", cell) is not None


def split_line(line: str, delimiter: str) -> list[str]:
    """One line's cells, read leniently, to tell what kind of file it is from."""
    if delimiter == " ":
        return line.split()
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def find_header(
    path: Path, roles: Roles, delimiters: str = DELIMITERS
) -> tuple[Delimited, list[str]]:
    """The first line that names the required `roles`, or else the one that comes closest.

    Returns how to read the file from that line on, and the line's cells.
    """
    head = list(islice(lines(path), _MAX_HEADER_LINE + 1))
    candidates: dict[tuple[int, ...], tuple[Delimited, list[str]]] = {}
    for skip, line in enumerate(head[:_MAX_HEADER_LINE]):
        for delimiter in sorted(delimiters, key=lambda delimiter: delimiter not in line):
            header = split_line(line, delimiter)
            width = sum(map(bool, header))
            # One name proves little: under a line that is as full, it is more likely a value.
            above = split_line(head[skip - 1], delimiter) if skip else []
            is_data = len(roles.required) == 1 and sum(map(bool, above)) >= width > 1
            below = next(filter(str.strip, head[skip + 1 :]), line)
            is_title = delimiter == " " and len(below.split()) != width
            if is_data or is_title:
                continue
            padded = line.count(delimiter) == line.count(delimiter + " ") > 0
            layout = Delimited(path, delimiter, skip, padded=padded)
            if not (missing := roles.missing(header)):
                if skip:
                    logger.info("%s: the header is on line %d.", path, skip + 1)
                return layout, header
            distance = len(missing), width < 2, skip, -width
            candidates.setdefault(distance, (layout, header))
    return candidates[min(candidates)] if candidates else (Delimited(path, ","), [])


def _column_names(layout: Delimited, header: Sequence[str]) -> tuple[str, ...]:
    names = [name.strip() for name in header]
    counts = Counter(column_key(name) or name for name in names if name)
    if repeated := [name for name in names if counts[column_key(name) or name] > 1]:
        raise InputError(
            f"{layout.path}, line {layout.skip + 1}: the column {repeated[0]!r} is there twice. "
            "Rename one."
        )
    while names and not names[-1]:
        names.pop()
    return tuple(name or f"column{number}" for number, name in enumerate(names, 1))


def _rows_below_header(layout: Delimited) -> Iterator[Row]:
    rows = layout.rows()
    columns = _column_names(layout, next(rows, (0, []))[1])
    return (named_row(layout.path, number, cells, columns) for number, cells in rows)


def named_row(path: Path, number: int, cells: list[str], columns: Sequence[str]) -> Row:
    """The cells of line `number` under `columns`. Blank cells past the last column are dropped."""
    row = Row(f"{path}, line {number}", dict(zip(columns, cells, strict=False)))
    if len(cells) >= len(columns) and not any(map(str.strip, cells[len(columns) :])):
        return row
    remedy = " Quote any cell that holds the delimiter." if len(cells) > len(columns) else ""
    return replace(row, problem=f"expected {len(columns)} cells, found {len(cells)}.{remedy}")


def write_rows(
    file: TextIO,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, Any]],
    format_: str,
    excel: str | None = None,
) -> None:
    """`excel` is the decimal mark of a spreadsheet that is to open the CSV or TSV directly."""
    if format_ in ("csv", "tsv"):
        comma = excel == "comma"
        file.write("\ufeff" if excel else "")
        writer = csv.writer(file, delimiter="\t" if format_ == "tsv" else ";" if comma else ",")
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(name), comma) for name in columns] for row in rows)
    elif format_ == "jsonl":
        file.writelines(_json(row) + "\n" for row in rows)
    else:
        file.write("[")
        file.writelines(("," if n else "") + "\n" + _json(row) for n, row in enumerate(rows))
        file.write("\n]\n")


def save_csv(path: str | Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows that have the same keys, whole or not at all."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, list(rows[0]) if rows else [], rows, "csv")


def unprotected(cell: str) -> str:
    """A cell of a CSV or TSV file written here, as it was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _json(value: Any) -> str:
    return json.dumps(_finite(value), ensure_ascii=False, default=str)


def _finite(value: Any) -> Any:
    """`value` with None for NaN and infinity, which JSON lacks."""
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: Any, decimal_comma: bool = False) -> Any:
    """A cell that a spreadsheet will not run as a formula."""
    if decimal_comma and isinstance(value, float):
        return str(value).replace(".", ",")
    if isinstance(value, list | dict):
        return _json(value)
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
