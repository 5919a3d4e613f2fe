"""Systems' outputs and their references: files of one text a line, or one table."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hf_cosdisc.errors import InputError, check_rows, excerpt
from hf_cosdisc.io import rows
from hf_cosdisc.io.delimited import column_key
from hf_cosdisc.io.files import ending, existing_file, lines

logger = logging.getLogger(__name__)

MAX_CHARACTERS = 200_000_000
_REFERENCE = re.compile(r"(ref|reference|target|gold)s?(\d*|[a-d])")
# A column whose name has one of these words, or is one of the others, holds no system's outputs.
_NO_SYSTEM = re.compile(
    r".*\b(id|ids|idx|uid|uuid|docid|qid|segid|source|src|lang|language)\b.*"
    r"|(column|unnamed) *\d+|index|input( text)?|prompt|question|context|document|article|domain"
    r"|split|notes?|comments?"
)


@dataclass(frozen=True)
class Outputs:
    """`places` says where each row is."""

    systems: dict[str, Sequence[object]]
    references: Sequence[object]
    places: Sequence[str]


def from_line_files(systems: Sequence[Path], references: Sequence[Path]) -> Outputs:
    if len(set(systems)) < len(systems):
        raise InputError("A system's file is given twice.")
    texts = {path: _texts(path) for path in (*references, *systems)}
    # Blank lines after the last reference are no rows.
    last = max(_filled(texts[path]) for path in references)
    texts = {path: own[: max(last, _filled(own))] for path, own in texts.items()}
    first = references[0]
    for path, own in texts.items():
        if len(own) != len(texts[first]):
            raise InputError(
                f"{path} has {len(own):,} lines, and {first} has {len(texts[first]):,}. "
                "Each file needs one line for each row, blank where it has no text."
            )
    return Outputs(
        {str(path): texts[path] for path in systems},
        list(zip(*(texts[path] for path in references), strict=True)),
        [f"line {number}" for number in range(1, len(texts[first]) + 1)],
    )


def _texts(path: Path) -> list[str]:
    """As in sacrebleu, only a line feed ends a text, unless the file has none."""
    if ending(path) in rows.TABLE_ENDINGS:
        raise InputError(
            f"{path} is a table, not one text a line. Give it alone, with a reference column."
        )
    whole = "".join(lines(path, MAX_CHARACTERS))
    end = "\n" if "\n" in whole else "\r"
    return whole.removesuffix(end).split(end) if whole else []


def _filled(texts: Sequence[str]) -> int:
    """How many texts there are up to the last that is not blank."""
    return max((number for number, text in enumerate(texts, 1) if text.strip()), default=0)


def from_table(path: Path, systems: Sequence[str], references: Sequence[str]) -> Outputs:
    """`systems` and `references` name columns. Where they are empty, the header decides."""

    def is_reference(column: str) -> bool:
        if references:
            return column_key(column) in map(column_key, references)
        return bool(_REFERENCE.fullmatch(column_key(column)))

    found = rows.table_rows(existing_file(path), lambda header: any(map(is_reference, header)))
    table = list(found or ())
    cells = check_rows(rows.Row.record, table, lambda number: table[number].where)
    columns = list(dict.fromkeys(column for row in cells for column in row))
    of_references = list(filter(is_reference, columns))
    if not of_references:
        raise InputError(
            f"{path} is no table with rows and a column called reference. Name that column with "
            "--reference-column, or for files of one text a line, give --references FILE."
        )
    by_key = {column_key(column): column for column in columns}
    if missing := [name for name in (*systems, *references) if column_key(name) not in by_key]:
        listed = excerpt(", ".join(columns), 300)
        raise InputError(f"There is no column {missing[0]!r}. The columns are {listed}.")
    chosen = [by_key[column_key(name)] for name in systems] or [
        column
        for column in columns
        if not (is_reference(column) or _NO_SYSTEM.fullmatch(_words(column)))
        and any(_has_letters(row.get(column)) for row in cells)
    ]
    for row, own in zip(table, cells, strict=True):
        if absent := [column for column in chosen if column not in own]:
            raise InputError(f"{row.where}: there is no {absent[0]!r}. Give it, if only as blank.")
    logger.info("Systems: %s. References: %s.", ", ".join(chosen), ", ".join(of_references))
    return Outputs(
        {column: [_text(row.get(column)) for row in cells] for column in chosen},
        [[text for own in of_references for text in _listed(row.get(own))] for row in cells],
        [row.where for row in table],
    )


def _words(column: str) -> str:
    """The headers "Doc ID", "doc_id" and "docId" are all "doc id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column))).casefold()


def _has_letters(cell: object) -> bool:
    return isinstance(cell, str) and any(map(str.isalpha, cell))


def _text(cell: object) -> object:
    return "" if cell is None else cell


def _listed(cell: object) -> list[object]:
    return list(map(_text, cell if isinstance(cell, list) else [cell]))
