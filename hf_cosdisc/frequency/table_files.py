"""Frequency tables on disk: Parquet, and lists of counts as people write them."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from hf_cosdisc.delimited import DELIMITERS, Delimited, cells_of, column_key
from hf_cosdisc.errors import InputError, RowErrors, excerpt, first_line
from hf_cosdisc.files import check_size, lines

MAX_WORDS = 20_000_000
MAX_BYTES = 1_000_000_000

T = TypeVar("T")
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\d*[.,]\d+)([eE][-+]?\d+)?")
WORD_NAMES = {"word", "words", "token", "term", "lemma", "type", "form", "ngram"}
_TOTAL_NAMES = {"total", "sum", "grandtotal"}
_COUNT_NAMES = {"count", "counts", "frequency", "freq", "n", "occurrences", "freqcount"}


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"


def write_parquet(path: Path, counts: Mapping[str, float], origin: Mapping[str, Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {"word": list(counts), "count": pa.array(counts.values(), pa.float64())}
    table = pa.table(columns, metadata={"cosdisc": json.dumps(origin)})
    pq.write_table(table, path, compression="zstd", write_page_checksum=True)


def read_parquet(path: Path, origin: type[T]) -> tuple[Iterable[tuple[str, float]], T | None]:
    """The (word, count) entries, and the record that a saved table has."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
    from pydantic import TypeAdapter

    too_large = InputError(f"{path} is over the limit of {MAX_WORDS:,} words or 1 GB unpacked.")
    check_size(path, MAX_BYTES)
    try:
        about = pq.read_metadata(path)
        size = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        if about.num_rows > MAX_WORDS or size > MAX_BYTES:
            raise too_large
        if not {"word", "count"} <= set(about.schema.names):
            raise ValueError("it needs the columns word and count")
        # A word that is stored once may fill many rows, so it is measured before it is repeated.
        with pq.ParquetFile(
            path, read_dictionary=["word"], page_checksum_verification=True
        ) as file:
            table = file.read(["word", "count"])
        packed = [part for part in table["word"].chunks if isinstance(part, pa.DictionaryArray)]
        lengths = (pc.binary_length(part.dictionary).take(part.indices) for part in packed)
        if sum(own.sum().as_py() or 0 for own in lengths) > MAX_BYTES:
            raise too_large
        counts = table["count"].cast(pa.float64()).to_numpy()
        if table["word"].null_count or not ((counts >= 0) & (counts < math.inf)).all():
            raise ValueError("it has a missing word, or a count that is missing or negative")
        record = (about.metadata or {}).get(b"cosdisc")
        entries = zip(table["word"].cast(pa.string()).to_pylist(), counts.tolist(), strict=True)
        return entries, record and TypeAdapter(origin).validate_json(record)
    except InputError:
        raise
    except (ValueError, OSError, pa.ArrowException) as error:
        raise InputError(
            f"The frequency table {path} is damaged or truncated: {first_line(error)}"
        ) from error


def read_text(path: Path) -> Iterator[tuple[str, float]]:
    """The entries of a file with a word and a count on each line, in either order."""
    problems, total = [], 0.0
    # For each mark, a count in which it may group thousands, and whether any shows that it cannot.
    grouped: dict[str, tuple[int, str]] = {}
    fractional = set()
    for seen, (number, word, count) in enumerate(_cells(check_size(path, MAX_BYTES))):
        if seen == MAX_WORDS:
            raise InputError(f"{path} is over the limit of {MAX_WORDS:,} words.")
        value = float(count.replace(",", ".")) if _NUMBER.fullmatch(count) else math.inf
        if not word.strip() or value == math.inf:
            found = excerpt(f"{word} {count}".strip())
            what = f"expected a word and a count of 0 or more in plain digits, got {found}."
            what += " Delete a title, or put the header word,count under it." * (not total)
            problems.append((f"{path}, line {number}", what))
            continue
        if mark := "".join(filter(count.__contains__, ".,")):
            if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", count):
                grouped.setdefault(mark, (number, count))
            else:
                fractional.add(mark)
        # A spreadsheet's last row may add up the others.
        if not (seen > 1 and value == total and column_key(word) in _TOTAL_NAMES):
            total += value
            yield word, value
    for number, count in (found for mark, found in grouped.items() if mark not in fractional):
        what = f"{count} may have a thousands separator. Write counts as plain digits."
        problems.append((f"{path}, line {number}", what))
    if problems:
        raise RowErrors(problems)


def _cells(path: Path) -> Iterator[tuple[int, str, str]]:
    head = list(islice(lines(path), 200))
    skip, delimiter, columns = _header(head)
    body = [line for line in head[skip:] if line.strip(" \r\n" + DELIMITERS)]
    # The comma comes last, as it may be a decimal mark.
    delimiter = delimiter or max("\t ;|,", key=lambda d: _fit(body, d))
    sample = [cells for line in body if len(cells := _split(line, delimiter)) > 1]
    if columns is None:
        first, last = (sum(_is_number(cells[i]) for cells in sample) for i in (0, -1))
        columns = (1, 0, 2) if first > last else (0, 1, 2)
    word, count, width = columns
    rows: Iterable[tuple[int, list[str]]]
    if delimiter == " ":
        numbered = islice(enumerate(lines(path), 1), skip, None)
        rows = ((number, line.split()) for number, line in numbered if line.strip())
    else:
        rows = Delimited(path, delimiter, skip).with_quoting().rows()
    for number, cells in rows:
        if len(cells) < width or any(map(str.strip, cells[width:])):
            yield number, "", delimiter.join(cells)
        else:
            yield number, cells[word], cells[count].strip()


def _header(head: list[str]) -> tuple[int, str, tuple[int, int, int] | None]:
    """The lines up to and with the header, its delimiter, and the columns (word, count, all)."""
    for number, line in enumerate(head[:20], 1):
        for delimiter in DELIMITERS + " ":
            keys = [column_key(cell) for cell in _split(line, delimiter)]
            if len(keys) == 2 and _is_number(_split(line, delimiter)[-1]) and delimiter != " ":
                return 0, "", None
            word = [i for i, key in enumerate(keys) if key in WORD_NAMES]
            count = [i for i, key in enumerate(keys) if key in _COUNT_NAMES]
            if word and count and (delimiter != " " or (len(keys) == 2 and _is_bare(head, number))):
                return number, delimiter, (word[0], count[0], len(keys))
    return 0, "", None


def _is_bare(head: list[str], number: int) -> bool:
    """Whether the rows after line `number` are split by spaces, so that it is not a title."""
    return _fit(head[number:], " ") > max(_fit(head[number:], d) for d in DELIMITERS)


def _fit(body: list[str], delimiter: str) -> int:
    """How many lines split into a word and a count."""
    rows = ([cell for cell in _split(line, delimiter) if cell] for line in body)
    return sum(len(r) == 2 and any(map(_is_number, r)) and r[0][-1] not in ",;" for r in rows)


def _split(line: str, delimiter: str) -> list[str]:
    return line.split() if delimiter == " " else cells_of(line, delimiter)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip().removeprefix("-")) is not None
