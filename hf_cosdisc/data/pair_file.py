"""Any source of pairs, and files told apart by their content."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from hf_cosdisc.data.columns import (
    is_scored_file,
    pair_cells,
    pair_roles,
    parse_side,
    row_languages,
    word_at_offsets,
)
from hf_cosdisc.data.published import FORMATS, is_superglue
from hf_cosdisc.data.writing import unprotected
from hf_cosdisc.encoding.offsets import WORD_IS_ABSENT, is_misplaced, move_to_word
from hf_cosdisc.errors import InputError, LeftOut
from hf_cosdisc.frequency.words import language_code
from hf_cosdisc.io.columns import Columns, column_listing, how_to_name
from hf_cosdisc.io.files import existing_file, start_of
from hf_cosdisc.io.tables import Row, Table, json_rows, open_table

logger = logging.getLogger(__name__)

# The published sets have a few rows whose offsets miss. A file with more has been edited.
_MAX_MISPLACED_SHARE = 0.01


@dataclass
class PairFile:
    """A table of pairs, with the columns that the user has `named`.

    `skipped` has the places of the table's rows that cannot be used, which `left_out` counts.
    """

    table: Table
    name: str = ""
    licence: str = ""
    named: Columns | None = None
    is_published: bool = False
    left_out: LeftOut = field(default_factory=LeftOut)

    def __post_init__(self) -> None:
        self.roles = pair_roles(self.named, self.table.columns)
        if self.table.columns:
            self.roles.assign(self.table.columns, self.name or "The table of pairs")
        # The columns that would have a role, had the user not named others.
        unused_by_default = pair_roles(None, self.table.columns).unused(self.table.columns)
        self.displaced = set(self.roles.unused(self.table.columns)) - set(unused_by_default)
        self.skipped: set[str] = set()
        self._mended: dict[str, Row] = {}
        literal = self.table.with_literal_quotes
        if literal and len(self._misplaced(literal)) < len(self._misplaced(self.table)):
            self.table = literal
        if not self.named and (self.is_published or is_superglue(self.table.columns)):
            self._mend_offsets()

    def rows(self, with_skipped: bool = False) -> Iterator[Row]:
        for row in self.table.rows():
            if with_skipped or row.where not in self.skipped:
                yield self._mended.get(row.where, row)

    def cells(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """A row's cells by role."""
        return pair_cells(self.roles, record)

    def stated_languages(self) -> set[str]:
        """The languages that the rows give for themselves."""
        assigned = self.roles.assign(self.table.columns) if self.table.columns else {}
        columns = [names[0] for role, names in assigned.items() if role.startswith("language")]
        records = (row.cells for row in self.table.rows() if isinstance(row.cells, Mapping))
        tags = {record.get(name) for record in (records if columns else ()) for name in columns}
        return {language_code(str(tag).strip()) for tag in tags if tag}

    def _mend_offsets(self) -> None:
        misplaced = self._misplaced(self.table)
        if not misplaced or len(misplaced) > _MAX_MISPLACED_SHARE * len(list(self.table.rows())):
            return
        for where, mended in misplaced.items():
            if mended:
                logger.info("%s: the offsets miss the word, and are moved to it.", where)
                self._mended[where] = mended
            else:
                self.skipped.add(where)
                self.left_out.add(WORD_IS_ABSENT, Path(where).name)

    def _misplaced(self, table: Table) -> dict[str, Row | None]:
        """For each row whose offsets miss, a copy with them on the word, or None for no word."""
        mended = ((row, self._with_offsets_on_word(row)) for row in table.rows())
        return {row.where: copy for row, copy in mended if copy is not row}

    def _with_offsets_on_word(self, row: Row) -> Row | None:
        try:
            cells = self.cells(row.record())
            languages = row_languages(cells, None, "en")
            uses = {side: parse_side(cells, side, languages[int(side) - 1]) for side in "12"}
        except InputError:  # It is reported when the row is parsed.
            return row
        for side, use in uses.items():
            word = word_at_offsets(cells, side, languages)
            if not (word and is_misplaced(use, word)):
                continue
            if not (moved := move_to_word(use.text, word, use.spans[0][0], use.language)):
                return None
            start, end = moved.spans[0]
            offsets: dict[str, object] = {f"start{side}": start, f"end{side}": end}
            if f"ranges{side}" in cells:
                offsets = {f"ranges{side}": f"{start}-{end}"}
            row = replace(row, cells=row.cells | offsets)
        return row


def open_pairs(source: str | Path, columns: Columns | None = None) -> PairFile:
    """A table with a header, or a file in one of the published formats."""
    path, roles = existing_file(source), pair_roles(columns)
    if path.suffix.lower() == ".parquet":
        return PairFile(open_table(path, roles), path.name, named=columns)
    start = start_of(path)
    is_json = not start or re.match(r"\{|\[\s*[\[\]{]", start)
    table = Table.of_rows(partial(json_rows, path)) if is_json else open_table(path, roles)
    has_header = not is_json and not roles.missing(table.columns)
    for known in () if has_header else FORMATS:
        if re.match(known.start, start):
            licence = f"{known.licence}, if this is {known.name}, whose format it has"
            table = Table.of_rows(partial(known.read, path))
            return PairFile(table, path.name, known.licence and licence, columns, is_published=True)
    if has_header and is_scored_file(table.columns):
        table = Table(tuple(map(unprotected, table.columns)), partial(_as_typed, table))
    if start and (missing := roles.missing(table.columns)) and (table.columns or not is_json):
        raise InputError(
            f"{path} has no column for {' and '.join(missing)}, and is in no known format. "
            f"{column_listing(table.columns)} {how_to_name(dict.fromkeys(missing, 'NAME'))} "
            "Plain texts go in --corpus, and an audit of search takes columns query and positive."
        )
    return PairFile(table, path.name, named=columns)


def _as_typed(table: Table) -> Iterator[Row]:
    """The rows of a scored file, without the marks that keep a spreadsheet from running cells."""
    for row in table.rows():
        cells = {unprotected(name): unprotected(cell) for name, cell in row.cells.items()}
        yield replace(row, cells=cells)
