"""Any source of pairs, and files told apart by their content."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hf_cosdisc.data.columns import NAME_THEM, Named, by_role, has_sentences, is_own_output, roles
from hf_cosdisc.data.published import FORMATS, is_superglue, mended
from hf_cosdisc.data.writing import unprotected
from hf_cosdisc.encoding.offsets import report_mended
from hf_cosdisc.errors import InputError, excerpt
from hf_cosdisc.frequency.words import language_code
from hf_cosdisc.io import rows
from hf_cosdisc.io.delimited import column_key
from hf_cosdisc.io.files import existing_file, start_of
from hf_cosdisc.io.rows import Row
from hf_cosdisc.runtime.forks import cached_property

# The published sets have a few rows whose offsets miss. A file with more has been edited.
_MOST_MISPLACED = 0.01


@dataclass(frozen=True)
class PairFile:
    """`read()` streams the source anew at each call. `named` are the user's names for columns."""

    read: Callable[[], Iterator[Row]]
    licence: str = ""
    name: str = ""
    named: Named = ()
    published: bool = False

    def rows(self) -> Iterator[Row]:
        keys = set(map(column_key, self.columns))
        for role, name in self.named:
            if name and keys and column_key(name) not in keys:
                raise InputError(f"There is no column {name!r} for {role}. {self.listing}")
        found = (self._mended.get(row.where, row) for row in self.read())
        return (row for row in found if row is not None)

    def cells(self, row: Row) -> dict[str, Any]:
        """A row's cells by role."""
        return by_role(row.checked(), self.named)

    @cached_property
    def columns(self) -> list[str]:
        first = next(self.read(), None)
        return list(map(str, first.cells)) if first and hasattr(first.cells, "keys") else []

    def stated_languages(self) -> set[str]:
        """The languages that the rows give for themselves."""
        named = roles(tuple(self.columns), self.named)
        columns = [name for role, name in named.items() if role.startswith("language")]
        found = (
            row.cells.get(name)
            for row in (self.read() if columns else ())
            if row.cells
            for name in columns
        )
        return {language_code(str(tag).strip()) for tag in set(found) if tag}

    @property
    def listing(self) -> str:
        return f"The columns are {excerpt(', '.join(self.columns), 300)}."

    @cached_property
    def _mended(self) -> dict[str, Row | None]:
        """What takes the place of a published set's few rows whose offsets miss their word."""
        if self.named or not (self.published or is_superglue(self.columns)):
            return {}
        found, count = {}, 0
        for row in self.read():
            count += 1
            if (own := mended(row)) is not row:
                found[row.where] = own
        if len(found) > _MOST_MISPLACED * count:
            return {}
        for where, own in found.items():
            report_mended(where, own is not None)
        return found


def open_pairs(source: str | Path, named: Named = ()) -> PairFile:
    path = existing_file(source)
    return replace(_recognised(path, named), name=path.name, named=named)


def _recognised(path: Path, named: Named) -> PairFile:
    if path.suffix.lower() == ".parquet":
        return PairFile(partial(rows.parquet, path))
    start = start_of(path)
    is_json = re.match(r"\{|\[\s*[\[\]{]", start)
    if not is_json and (table := rows.find_header(path, partial(has_sentences, named=named))):
        return PairFile(lambda: map(_as_typed, rows.with_header(table)))
    if known := next((format_ for format_ in FORMATS if re.match(format_.start, start)), None):
        licence = known.licence and f"{known.licence}, if this is {known.name}, whose format it has"
        return PairFile(partial(known.read, path), licence, published=True)
    if is_json or not start:
        return PairFile(partial(rows.json_rows, path))
    raise InputError(
        f"{path} has no header with the columns sentence1 and sentence2, and is in no known "
        f"format. It starts with {excerpt(start.splitlines()[0], 300)}. {NAME_THEM} "
        "Plain texts go in --corpus, and an audit of search takes the columns query and positive."
    )


def _as_typed(row: Row) -> Row:
    """A row of our own output, without the marks that keep a spreadsheet from running its cells."""
    if not is_own_output(tuple(row.cells)):
        return row
    return replace(row, cells={unprotected(k): unprotected(v) for k, v in row.cells.items()})
