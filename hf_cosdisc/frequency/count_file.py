"""Lists of words and counts, as people write them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from statistics import median

from hf_cosdisc.errors import InputError, RowErrors, check_choice, excerpt
from hf_cosdisc.frequency import parquet
from hf_cosdisc.io.delimited import Delimited, cells_of, column_key
from hf_cosdisc.io.files import check_size, lines

# Each role's names, best first.
NAMES = {
    "word": ("word", "words", "token", "term", "form", "type", "ngram", "lemma"),
    "count": ("count", "counts", "frequency", "freq", "freqcount", "occurrences", "n"),
}
_TOTAL_NAMES = {"total", "sum", "grandtotal"}
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\d*[.,]\d+)([eE][-+]?\d+)?")
# The comma comes after the others, as it may be a decimal mark.
_DELIMITERS = "\t;|, "
_NOT_COUNTS = "Give how often each word occurs, or a share of the corpus."


@dataclass(frozen=True)
class _Layout:
    """How many lines come before the first entry, and where its cells are."""

    skip: int
    delimiter: str
    word: int
    count: int
    width: int


def read_counts(path: Path, columns: Mapping[str, str]) -> list[tuple[str, float]]:
    """The (word, count) entries. All bad lines are raised together."""
    head = list(islice(lines(check_size(path, parquet.MAX_BYTES)), 200))
    layout = _with_header(head, columns) or _without_header(head)
    if columns and not layout.skip:
        raise InputError(f"{path} has no header with the columns {', '.join(columns.values())}.")
    entries, problems = [], []
    # For each mark, a count in which it may group thousands, and whether any shows that it cannot.
    grouped: dict[str, tuple[int, str]] = {}
    fractional = set()
    for seen, (number, word, count) in enumerate(_cells(path, layout)):
        if seen == parquet.MAX_WORDS:
            raise InputError(f"{path} is over the limit of {parquet.MAX_WORDS:,} words.")
        value = float(count.replace(",", ".")) if _NUMBER.fullmatch(count) else math.inf
        if not word.strip() or value == math.inf:
            problems.append((f"{path}, line {number}", _what_is_wrong(word, count, not seen)))
            continue
        entries.append((word, value))
        if mark := "".join(filter(count.__contains__, ".,")):
            if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", count):
                grouped.setdefault(mark, (number, count))
            else:
                fractional.add(mark)
    for number, count in (found for mark, found in grouped.items() if mark not in fractional):
        what = f"{count} may have a thousands separator. Write counts as plain digits."
        problems.append((f"{path}, line {number}", what))
    if problems:
        raise RowErrors(problems)
    values = [value for _, value in entries]
    _check_are_counts(path, values, layout.count < layout.word)
    # A spreadsheet's last row may add up the others.
    is_total = len(values) > 2 and column_key(entries[-1][0]) in _TOTAL_NAMES
    return entries[:-1] if is_total and math.isclose(sum(values), 2 * values[-1]) else entries


def _what_is_wrong(word: str, count: str, is_first: bool) -> str:
    found = f"{word} {count}".strip()
    what = f"expected a word and a count of 0 or more in plain digits, got {excerpt(found)}."
    if measure := re.search("zipf|rank", found if is_first else "", re.IGNORECASE):
        return f"{what} These look like {measure[0]} values. {_NOT_COUNTS}"
    remedy = " Put a header above the entries that names every column, two of them word and count."
    return what + remedy * is_first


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


def _cells(path: Path, layout: _Layout) -> Iterator[tuple[int, str, str]]:
    """Each line's number, word and count. A line of another shape has no word."""
    rows: Iterator[tuple[int, list[str]]]
    if layout.delimiter == " ":
        numbered = islice(enumerate(lines(path, parquet.MAX_BYTES), 1), layout.skip, None)
        rows = ((number, line.split()) for number, line in numbered if line.strip())
    else:
        table = Delimited(path, layout.delimiter, layout.skip, limit=parquet.MAX_BYTES)
        rows = table.with_quoting().rows()
    for number, cells in rows:
        if len(cells) < layout.width or any(map(str.strip, cells[layout.width :])):
            yield number, "", layout.delimiter.join(cells)
        else:
            yield number, cells[layout.word], cells[layout.count].strip()


def _with_header(head: list[str], columns: Mapping[str, str]) -> _Layout | None:
    for role in columns:
        check_choice("role for a column", role, NAMES)
    names = [[column_key(columns[role])] if role in columns else NAMES[role] for role in NAMES]
    for number, line in enumerate(head[:20], 1):
        below = [own for own in head[number:] if own.strip(_DELIMITERS + "\r\n")][:1]
        for delimiter in _DELIMITERS:
            keys = [column_key(cell) for cell in _split(line, delimiter)]
            word, count = ([keys.index(name) for name in own if name in keys] for own in names)
            # A title such as "Word count" has no entries of its own shape under it.
            is_title = delimiter == " " and below and len(below[0].split()) != len(keys)
            if word and count and not is_title:
                return _Layout(number, delimiter, word[0], count[0], len(keys))
    return None


def _without_header(head: list[str]) -> _Layout:
    """The layout that most lines have: word and count, count and word, or number, word, count."""

    def matches(layout: _Layout, line: str) -> bool:
        cells = [cell for cell in _split(line, layout.delimiter) if cell]
        numbers = [cell for n, cell in enumerate(cells) if n != layout.word]
        return len(cells) == layout.width and all(_NUMBER.fullmatch(n.strip()) for n in numbers)

    shapes = [(0, 1, 2), (1, 0, 2), (1, 2, 3)]
    layouts = [_Layout(0, delimiter, *shape) for delimiter in _DELIMITERS for shape in shapes]
    return max(layouts, key=lambda layout: sum(matches(layout, line) for line in head))


def _split(line: str, delimiter: str) -> list[str]:
    return line.split() if delimiter == " " else cells_of(line, delimiter)
