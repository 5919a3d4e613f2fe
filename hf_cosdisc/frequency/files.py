"""Files of words: saved tables, lists of counts, and word lists."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from hf_cosdisc.errors import InputError, RowErrors, excerpt, first_line
from hf_cosdisc.io.columns import Columns, Role, Roles, column_key, how_to_name
from hf_cosdisc.io.files import check_length, check_size, lines
from hf_cosdisc.io.tables import Delimited, find_header, split_line

MAX_WORDS = 20_000_000
MAX_BYTES = 1_000_000_000
MAX_CHARACTERS = 100_000_000
COUNT_ROLES = {
    "word": Role("words?", "token|term|form|type|ngram|lemma", required=True),
    "count": Role("counts?", "frequency|freq|freqcount|occurrences|n", required=True),
}
_TOTAL_NAMES = {"total", "sum", "grandtotal"}
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\d*[.,]\d+)([eE][-+]?\d+)?")
# The comma comes after the others, as it may be a decimal mark.
_DELIMITERS = "\t;|, "
_NOT_COUNTS = "Give how often each word occurs, or a share of the corpus."

T = TypeVar("T")


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"


def write_parquet(path: Path, counts: Mapping[str, float], origin: Mapping[str, Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {"word": list(counts), "count": pa.array(counts.values(), pa.float64())}
    table = pa.table(columns, metadata={"cosdisc": json.dumps(origin)})
    pq.write_table(table, path, compression="zstd", write_page_checksum=True)


def read_parquet(
    path: Path, origin: type[T], columns: Columns | None
) -> tuple[Iterable[tuple[str, float]], T | None]:
    """The (word, count) entries, and the `origin` record if this is a table that we saved."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
    from pydantic import TypeAdapter

    too_large = InputError(f"{path} is over the limit of {MAX_WORDS:,} words or 1 GB unpacked.")
    check_size(path, MAX_BYTES)
    try:
        metadata = pq.read_metadata(path)
        size = sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))
        if metadata.num_rows > MAX_WORDS or size > MAX_BYTES:
            raise too_large
        assigned = Roles(COUNT_ROLES, columns).assign(metadata.schema.names, path)
        names = assigned["word"] + assigned["count"]
        # A word that is stored once may fill many rows, so it is measured before it is repeated.
        with pq.ParquetFile(
            path, read_dictionary=names[:1], page_checksum_verification=True
        ) as file:
            table = file.read(names).rename_columns(["word", "count"])
        packed = [part for part in table["word"].chunks if isinstance(part, pa.DictionaryArray)]
        lengths = (pc.binary_length(part.dictionary).take(part.indices) for part in packed)
        if sum(chunk.sum().as_py() or 0 for chunk in lengths) > MAX_BYTES:
            raise too_large
        counts = table["count"].cast(pa.float64()).to_numpy()
        if table["word"].null_count or not ((counts >= 0) & (counts < math.inf)).all():
            raise ValueError("it has a missing word, or a count that is missing or negative")
        record = (metadata.metadata or {}).get(b"cosdisc")
        entries = zip(table["word"].cast(pa.string()).to_pylist(), counts.tolist(), strict=True)
        return entries, record and TypeAdapter(origin).validate_json(record)
    except InputError:
        raise
    except (ValueError, OSError, pa.ArrowException) as error:
        raise InputError(
            f"The frequency table {path} is damaged or truncated: {first_line(error)}"
        ) from error


def read_counts(path: Path, columns: Columns | None) -> list[tuple[str, float]]:
    """The (word, count) entries. All bad lines are raised together."""
    roles = Roles(COUNT_ROLES, columns)
    layout, header = find_header(check_length(path, MAX_BYTES), roles, _DELIMITERS)
    if columns or not roles.missing(header):
        assigned = roles.assign(header, path)
        word_at, count_at = (header.index(assigned[role][0]) for role in ("word", "count"))
        layout, width = replace(layout, skip=layout.skip + 1), len(header)
    else:
        layout, word_at, count_at, width = _layout_without_header(path)
    entries, problems = [], []
    # "1.234" and "1,234" may group thousands, unless another count shows that the mark is decimal.
    grouped: dict[str, tuple[int, str]] = {}
    decimal_marks = set()
    for row, (number, cells) in enumerate(layout.readings()[0].rows()):
        if row == MAX_WORDS:
            raise InputError(f"{path} is over the limit of {MAX_WORDS:,} words.")
        if len(cells) < width or any(map(str.strip, cells[width:])):
            word, count = "", layout.delimiter.join(cells)
        else:
            word, count = cells[word_at], cells[count_at].strip()
        value = float(count.replace(",", ".")) if _NUMBER.fullmatch(count) else math.inf
        if not word.strip() or value == math.inf:
            problems.append((f"{path}, line {number}", _what_is_wrong(word, count, row == 0)))
            continue
        entries.append((word, value))
        if mark := "".join(filter(count.__contains__, ".,")):
            if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", count):
                grouped.setdefault(mark, (number, count))
            else:
                decimal_marks.add(mark)
    for number, count in (grouped[mark] for mark in grouped if mark not in decimal_marks):
        what = f"{count} may have a thousands separator. Write counts as plain digits."
        problems.append((f"{path}, line {number}", what))
    if problems:
        raise RowErrors(problems)
    values = [value for _, value in entries]
    _check_are_counts(path, values, count_at < word_at)
    # A spreadsheet's last row may add up the others.
    is_total = len(values) > 2 and column_key(entries[-1][0]) in _TOTAL_NAMES
    return entries[:-1] if is_total and math.isclose(sum(values), 2 * values[-1]) else entries


def _what_is_wrong(word: str, count: str, is_first: bool) -> str:
    line = f"{word} {count}".strip()
    what = f"expected a word and a count of 0 or more in plain digits, got {excerpt(line)}."
    if measure := re.search("zipf|rank", line if is_first else "", re.IGNORECASE):
        return f"{what} These look like {measure[0]} values. {_NOT_COUNTS}"
    remedy = " Other layouts need a header that names every column, two of them word and count. "
    remedy += how_to_name({"word": "NAME", "count": "NAME"})
    return what + remedy if is_first else what


def _check_are_counts(path: Path, values: Sequence[float], number_first: bool) -> None:
    """Counts span orders of magnitude, and rare words share theirs. Ranks and logarithms don't."""
    given = [value for value in values if value]
    if len(given) < 3:
        return
    low, high, distinct = min(given), max(given), len(set(given))
    if not all(value.is_integer() for value in given):
        # Percentages are as small, but span more and add up to 100 at most.
        if 3 < high < 30 and (high < 10 * low or sum(given) > 101):
            raise InputError(
                f"{path} has values from {low:g} to {high:g}, which look like Zipf values or other "
                f"logarithms. {_NOT_COUNTS} A Zipf value z is 10**z per billion."
            )
        return
    rising = all(a < b for a, b in pairwise(given))
    falling = all(a >= b for a, b in pairwise(given))
    is_numbering = high < 2 * distinct == 2 * len(given) and (
        len(given) >= 10 or (rising and number_first)
    )
    is_even = distinct >= max(30, 0.9 * len(given)) and 8 * low < high < 4 * median(given)
    if (is_numbering or is_even) and not falling:
        raise InputError(f"{path} has the numbers of a list of ranks. {_NOT_COUNTS}")


def _layout_without_header(path: Path) -> tuple[Delimited, int, int, int]:
    """The delimiter, the places of the word and the count, and the width that most lines have.

    A line is a word and a count, a count and a word, or a number, a word and a count.
    """
    head = list(islice(lines(path), 200))

    def lines_that_fit(layout: tuple[Delimited, int, int, int]) -> int:
        delimited, word_at, _, width = layout
        rows = (list(filter(None, split_line(line, delimited.delimiter))) for line in head)
        numbers = (row[:word_at] + row[word_at + 1 :] for row in rows if len(row) == width)
        return sum(all(map(_NUMBER.fullmatch, cells)) for cells in numbers)

    shapes = [(0, 1, 2), (1, 0, 2), (1, 2, 3)]
    layouts = [(Delimited(path, mark), *shape) for mark in _DELIMITERS for shape in shapes]
    return max(layouts, key=lines_that_fit)


def read_word_list(path: str | Path) -> list[str]:
    """The entries, without blank lines or the quoting that a spreadsheet adds.

    A first line that looks like a header or a title is an error, since it could be an entry.
    """
    entries, problems = [], []
    for number, line in enumerate(lines(check_length(Path(path), MAX_CHARACTERS)), 1):
        entry = line.strip()
        if quoted := re.fullmatch(r'"((?:[^"]|"")+)"[,;]*', entry):
            entry = quoted[1].replace('""', '"').strip()
        elif len(entry) > 1:
            entry = entry.rstrip(",;\t ")
            if re.search(r"[\t;]|\D,|,\D", entry):
                what = f"expected one word or phrase, got several columns: {excerpt(entry)}."
                problems.append((f"{path}, line {number}", what))
        if entry:
            entries.append(entry)
    if problems:
        raise RowErrors(problems)
    if len(entries) > 1 and _looks_like_heading(entries):
        raise InputError(
            f"{path} starts with {excerpt(entries[0])}, which looks like a header or a title. "
            "Delete that line, or if it is an entry, move it further down."
        )
    return entries


def _looks_like_heading(entries: list[str]) -> bool:
    first, *others = entries
    is_title = " " in first and not first.islower() and not any(" " in entry for entry in others)
    return is_title or bool(COUNT_ROLES["word"].matches([first]))
