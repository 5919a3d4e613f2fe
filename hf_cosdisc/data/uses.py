"""Tables with one use of a word in each row, such as the `uses` files of DWUG and CoMeDi."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hf_cosdisc.data.columns import has_sentences, side
from hf_cosdisc.encoding.offsets import check_offsets, nearest_form, report_mended
from hf_cosdisc.encoding.targets import Use, check_text
from hf_cosdisc.errors import InputError, RowErrors, excerpt
from hf_cosdisc.io.delimited import column_key
from hf_cosdisc.io.files import ending
from hf_cosdisc.io.rows import TABLE_ENDINGS, Row, table_rows

MAX_USES = 1_000_000
# The published files have a few rows whose offsets miss. One with more has been edited.
_MOST_MISPLACED = 0.25
_PART_OF_SPEECH = re.compile(r"_(nn|vb|jj|rb)$")
_TEXT, _WORD = ("context", "sentence", "text"), ("lemma", "word")
_PERIOD = ("grouping", "period")
_OFFSETS = ("indexestargettoken", "indicestargettoken")


@dataclass(frozen=True, slots=True)
class GivenUse:
    """`word` is as the file has it, such as "plane_nn". `period` and `identifier` may be empty."""

    word: str
    use: Use
    period: str
    identifier: str


def lemma_of(word: str) -> str:
    """A word without DWUG's tag for its part of speech."""
    return _PART_OF_SPEECH.sub("", word)


def parse_use_row(row: Mapping[str, Any], language: str) -> GivenUse:
    """By offsets, by markers, or else by finding the word."""
    cells = _cells(row)
    text, word = _first(cells, _TEXT), str(_first(cells, _WORD) or "").strip()
    if text is None:
        raise InputError(f"expected a text in the column context, among {excerpt(list(row), 200)}.")
    own = {"sentence1": text} | ({"word": lemma_of(word)} if word else {})
    own |= {f"{name}1": cells[name] for name in ("start", "end") if name in cells}
    if offsets := _first(cells, _OFFSETS):
        own["start1"], _, own["end1"] = str(offsets).partition(":")
    use = side(own, "1", language)
    if word and "start1" in own:
        check_offsets(use, lemma_of(word))
    period, identifier = _first(cells, _PERIOD), cells.get("identifier")
    return GivenUse(word or use.target, use, _as_text(period), _as_text(identifier))


def _as_text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _cells(row: Mapping[str, Any]) -> dict[str, Any]:
    return {column_key(key): cell for key, cell in row.items() if cell is not None and cell != ""}


def _first(cells: Mapping[str, Any], names: Iterable[str]) -> Any:
    return next((cells[name] for name in names if name in cells), None)


def uses_files(source: object) -> list[Path]:
    """The files of uses that `source` names: a file, a folder with some inside, or several."""
    if isinstance(source, list | tuple) and source and isinstance(source[0], Path):
        found = [uses_files(own) for own in source]
        return [file for own in found for file in own] if all(found) else []
    if not isinstance(source, str | Path) or not os.path.exists(source):  # noqa: PTH110
        return []
    path = Path(source)
    files = sorted(path.rglob("uses.*")) if path.is_dir() else [path]
    return [own for own in files if ending(own) in TABLE_ENDINGS and table_rows(own, _has_uses)]


def has_periods(source: object) -> bool:
    """Whether `source` is files of uses from more than one period."""
    rows = (row for file in uses_files(source) for row in table_rows(file, _has_uses) or ())
    cells = (_cells(row.cells) for row in islice(rows, MAX_USES) if isinstance(row.cells, dict))
    return len({_as_text(_first(own, _PERIOD)) for own in cells}) > 1


def has_one_text(columns: tuple[str, ...]) -> bool:
    return not (set(_TEXT).isdisjoint(map(column_key, columns)) or has_sentences(columns))


def _has_uses(columns: tuple[str, ...]) -> bool:
    return has_one_text(columns) and not set(_WORD).isdisjoint(map(column_key, columns))


def read_uses(files: Sequence[Path], language: str) -> list[GivenUse]:
    uses: list[GivenUse] = []
    for path in files:
        rows = list(islice(table_rows(path, _has_uses) or (), MAX_USES + 1 - len(uses)))
        if len(uses) + len(rows) > MAX_USES:
            raise InputError(f"Files of uses may have {MAX_USES:,} rows. Give a part of them.")
        uses += _parsed(rows, language)
    return uses


def _parsed(rows: list[Row], language: str) -> Iterator[GivenUse]:
    problems, mended = [], []
    for row in rows:
        try:
            yield parse_use_row(row.record(), language)
        except InputError as error:
            problems.append((row.where, str(error)))
            if (
                isinstance(row.cells, dict)
                and not row.problem
                and _first(_cells(row.cells), _OFFSETS)
            ):
                mended.append((row.where, _moved_to_word(row.cells, language)))
    if len(mended) < len(problems) or len(problems) > _MOST_MISPLACED * len(rows):
        raise RowErrors(problems)
    for where, own in mended:
        report_mended(where, own is not None)
        if own:
            yield own


def _moved_to_word(row: Mapping[str, Any], language: str) -> GivenUse | None:
    """The row's use at the form of its word that is nearest to its offsets, if there is one."""
    cells = _cells(row)
    text, word = check_text(_first(cells, _TEXT) or ""), str(_first(cells, _WORD))
    stated = re.match(r"\s*(\d{1,9})", str(_first(cells, _OFFSETS)))
    nearest = stated and nearest_form(text, lemma_of(word), int(stated[1]), language)
    if not nearest:
        return None
    start, end = nearest
    return parse_use_row(cells | dict.fromkeys(_OFFSETS, f"{start}:{end}"), language)
