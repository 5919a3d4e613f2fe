"""Any file of pairs, told apart by its content."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hf_cosdisc import rows
from hf_cosdisc.data.columns import has_sentences, misalignment
from hf_cosdisc.data.published import FORMATS
from hf_cosdisc.errors import InputError, excerpt
from hf_cosdisc.files import existing_file, not_utf8


@dataclass(frozen=True)
class PairFile:
    """`rows()` streams the file anew at each call."""

    rows: Callable[[], Iterator[rows.Row]]
    licence: str = ""
    name: str = ""


def open_pairs(source: str | Path) -> PairFile:
    path = existing_file(source)
    return replace(_recognised(path), name=path.name)


def _recognised(path: Path) -> PairFile:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save the sheet as 'CSV UTF-8'.")
    if path.suffix.lower() == ".parquet":
        return PairFile(lambda: rows.parquet(path))
    start = _start(path)
    is_json = re.match(r"\{|\[\s*[\[\]{]", start)
    if not is_json and (table := rows.find_header(path, has_sentences)):
        return PairFile(lambda: map(_aligned, rows.with_header(table)))
    if known := next((format_ for format_ in FORMATS if re.match(format_.start, start)), None):
        licence = known.licence and f"{known.licence}, if this is {known.name}, whose format it has"
        return PairFile(lambda: known.read(path), licence)
    if is_json or not start:
        return PairFile(lambda: (rows.json_array if start[:1] == "[" else rows.json_lines)(path))
    raise InputError(
        f"{path} has no header with the columns sentence1 and sentence2, and is in no known "
        f"format. It starts with {excerpt(start.splitlines()[0])}. Plain texts go in --corpus."
    )


def _aligned(row: rows.Row) -> rows.Row:
    problem = row.problem or misalignment(row.cells)
    return replace(row, problem=problem) if problem else row


def _start(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(20_000).lstrip()
    except UnicodeDecodeError:
        raise not_utf8(path) from None
