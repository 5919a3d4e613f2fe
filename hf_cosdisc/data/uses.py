"""Tables with one use of a word in each row, such as the `uses` files of DWUG and CoMeDi."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hf_cosdisc.data.columns import pair_roles, parse_offset, parse_ranges
from hf_cosdisc.encoding.finding import without_tag
from hf_cosdisc.encoding.offsets import (
    WORD_IS_ABSENT,
    check_offsets,
    covers_whole_words,
    move_to_word,
)
from hf_cosdisc.encoding.targets import Use, check_text, parse_use
from hf_cosdisc.errors import InputError, LeftOut, RowErrors
from hf_cosdisc.io.columns import Columns, Role, Roles
from hf_cosdisc.io.files import ending, file_named
from hf_cosdisc.io.tables import TABLE_ENDINGS, Row, Table, is_blank, open_table

logger = logging.getLogger(__name__)

MAX_USES = 1_000_000
# The published files have a few rows whose offsets miss. One with more has been edited.
_MAX_MISPLACED_SHARE = 0.25
USE_ROLES = {
    "word": Role("lemma", "word", required=True),
    "text": Role("context|sentence|text", required=True),
    "period": Role("grouping|period"),
    "identifier": Role("identifier"),
    "offsets": Role("(indexes|indices)targettoken"),
    "start": Role("start"),
    "end": Role("end"),
}


@dataclass(frozen=True, slots=True)
class GivenUse:
    """`word` is as the file has it, such as "plane_nn". `period` and `identifier` may be empty."""

    word: str
    use: Use
    period: str
    identifier: str


def parse_use_cells(cells: Mapping[str, Any], language: str) -> GivenUse:
    """A row's cells, by role, as a use: by its offsets, its markers, or else its word."""
    text, word = check_text(cells["text"]), without_tag(_stripped(cells.get("word")))
    if not is_blank(cells.get("offsets")):
        spans = parse_ranges(cells["offsets"])
    elif not (is_blank(cells.get("start")) and is_blank(cells.get("end"))):
        spans = [(parse_offset(cells.get("start")), parse_offset(cells.get("end")))]
    else:
        return _given_use(cells, parse_use((text, word) if word else text, language))
    use = parse_use((text, spans), language)
    # No dictionary has the spellings of old texts, so offsets around whole words are trusted.
    if word and not covers_whole_words(use):
        check_offsets(use, word)
    return _given_use(cells, use)


def _given_use(cells: Mapping[str, Any], use: Use) -> GivenUse:
    word, period, identifier = (_stripped(cells.get(r)) for r in ("word", "period", "identifier"))
    return GivenUse(word or use.target, use, period, identifier)


def _stripped(cell: object) -> str:
    return "" if is_blank(cell) else str(cell).strip()


@dataclass(frozen=True)
class UsesFiles:
    """Files of uses, with the roles of their columns."""

    paths: list[Path]
    roles: Roles

    @classmethod
    def of(cls, source: object, columns: Columns | None = None) -> "UsesFiles | None":
        """The files that `source` names: a table, a folder with files called uses, or a list.

        None if it is anything else, such as a corpus.
        """
        if isinstance(source, cls):
            return source
        roles = Roles(USE_ROLES, columns)
        if isinstance(source, list | tuple) and source and isinstance(source[0], Path):
            parts = [part for path in source if (part := cls.of(path, columns))]
            paths = [path for part in parts for path in part.paths]
            return cls(paths, roles) if len(parts) == len(source) else None
        if not isinstance(source, str | Path) or not os.path.exists(source):  # noqa: PTH110
            return None
        if Path(source).is_dir():
            folders = sorted({path.parent for path in Path(source).rglob("[uU]ses.*")})
            files = (file_named(folder, ["uses"], TABLE_ENDINGS) for folder in folders)
            visible = [f for f in files if f and not _is_hidden(f.relative_to(source))]
            return cls(visible, roles) if visible else None
        if ending(Path(source)) not in TABLE_ENDINGS:
            return None
        names = open_table(Path(source), roles).columns
        is_meant = Path(source).name.lower().startswith("uses.") or set(roles.named) - {"text"}
        has_uses = not roles.missing(names) and pair_roles().missing(names)
        return cls([Path(source)], roles) if is_meant or has_uses else None

    @property
    def has_periods(self) -> bool:
        """Whether the rows are from more than one period."""
        periods: set[str] = set()
        for path in self.paths:
            table = self._table(path)
            for column in self.roles.assign(table.columns).get("period", ()):
                records = (row.cells for row in islice(table.rows(), MAX_USES) if not row.problem)
                periods |= {_stripped(r.get(column)) for r in records if isinstance(r, dict)}
        return len(periods) > 1

    def read(self, language: str) -> tuple[list[GivenUse], LeftOut]:
        """Every use, and the rows left out: those whose offsets miss, and that lack their word."""
        uses: list[GivenUse] = []
        left_out = LeftOut()
        for path in self.paths:
            table, room = self._table(path), MAX_USES - len(uses)
            readings = [table, table.with_literal_quotes] if table.with_literal_quotes else [table]
            parsed = (self._parse(reading, language, room) for reading in readings)
            good, bad = min(parsed, key=lambda result: len(result[1]))
            if not good and not bad:
                raise InputError(f"{path} has no uses. Restore its rows, or move it away.")
            uses += good + self._mend(bad, len(good) + len(bad), language, left_out)
        return uses, left_out

    def _table(self, path: Path) -> Table:
        table = open_table(path, self.roles)
        self.roles.assign(table.columns, path)
        return table

    def _parse(
        self, table: Table, language: str, max_rows: int
    ) -> tuple[list[GivenUse], list[tuple[Row, str]]]:
        """The uses, and the bad rows with what is wrong with each."""
        rows = list(islice(table.rows(), max_rows + 1))
        if len(rows) > max_rows:
            raise InputError(f"Files of uses may have {MAX_USES:,} rows. Give a part of them.")
        uses, bad_rows = [], []
        for row in rows:
            try:
                uses.append(parse_use_cells(self.roles.cells(row.record()), language))
            except InputError as error:
                bad_rows.append((row, str(error)))
        return uses, bad_rows

    def _mend(
        self, bad_rows: list[tuple[Row, str]], total: int, language: str, left_out: LeftOut
    ) -> list[GivenUse]:
        """Move DWUG's offsets to their word where a few miss it. Any other fault is raised."""
        errors = RowErrors([(row.where, problem) for row, problem in bad_rows])
        if len(bad_rows) > _MAX_MISPLACED_SHARE * total:
            raise errors
        uses = []
        for row, _ in bad_rows:
            try:
                cells = self.roles.cells(row.record())
                start, text = parse_ranges(cells.get("offsets"))[0][0], check_text(cells["text"])
            except InputError:
                raise errors from None
            if moved := move_to_word(text, without_tag(_stripped(cells["word"])), start, language):
                logger.info("%s: the offsets miss the word, and are moved to it.", row.where)
                uses.append(_given_use(cells, moved))
            else:
                left_out.add(WORD_IS_ABSENT, row.where)
        return uses


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)
