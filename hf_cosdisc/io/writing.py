"""Writing rows as CSV, TSV, JSON or JSON Lines."""

import csv
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from hf_cosdisc.io.files import replacing

OUTPUT_FORMATS = ("csv", "tsv", "json", "jsonl")
DECIMAL_MARKS = ("point", "comma")
# A cell that looks protected already is protected again, so that reading can undo exactly one.
_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
_NUMBER = re.compile(r"[-+]\d+([.,]\d+)?([eE][-+]?\d+)?")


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
