"""Files of uses, and of judgements about pairs of them, as DWUG and CoMeDi publish them."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

from hf_cosdisc.data.pair_columns import (
    format_ranges,
    pair_roles,
    parse_label,
    parse_offset,
    parse_ranges,
)
from hf_cosdisc.errors import InputError, LeftOut, RowErrors, excerpt
from hf_cosdisc.inputs.lemmas import without_tag
from hf_cosdisc.inputs.targets import (
    WORD_IS_ABSENT,
    Use,
    check_offsets,
    check_text,
    covers_whole_words,
    is_misplaced,
    move_to_word,
    parse_use,
)
from hf_cosdisc.io.columns import Columns, Role, Roles
from hf_cosdisc.io.files import ending, file_named
from hf_cosdisc.io.tables import (
    TABLE_ENDINGS,
    Row,
    Table,
    checked_table,
    is_blank,
    open_table,
    parse_rows,
    stream_rows,
)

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
_JUDGEMENT_ROLES = {
    "identifier1": Role("identifier1", required=True),
    "identifier2": Role("identifier2", required=True),
    "label": Role("mediancleaned", "judgment|label", required=True),
    "word": Role("lemma"),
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


def _placed(given: GivenUse, row: Row) -> GivenUse:
    return replace(given, use=replace(given.use, where=row.where))


@dataclass(frozen=True)
class UsesFiles:
    """Files of uses, or such tables in memory, with the roles of their columns."""

    paths: Sequence[Path | Table]
    roles: Roles

    @classmethod
    def of(cls, source: object, columns: Columns | None = None) -> "UsesFiles | None":
        """The files that `source` names: a table, a folder with files called uses.*, or a list.

        None if it is anything else, such as a corpus.
        """
        if isinstance(source, cls):
            return source
        roles = Roles(USE_ROLES, columns)
        if isinstance(source, list | tuple) and source and isinstance(source[0], Path):
            parts = [part for path in source if (part := cls.of(path, columns))]
            paths = [path for part in parts for path in part.paths]
            return cls(paths, roles) if len(parts) == len(source) else None
        if hasattr(source, "iloc") and hasattr(source, "columns"):  # A DataFrame.
            return None if roles.missing(source.columns) else cls([Table.in_memory(source)], roles)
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
        for table in self._tables():
            for column in self.roles.assign(table.columns).get("period", ()):
                records = (row.cells for row in islice(table.rows(), MAX_USES) if not row.problem)
                periods |= {_stripped(r.get(column)) for r in records if isinstance(r, dict)}
        return len(periods) > 1

    @property
    def has_words(self) -> bool:
        """Whether the rows name their words, and so are uses, not texts to search."""
        return all("word" in self.roles.assign(table.columns) for table in self._tables())

    def texts(self) -> Iterator[tuple[str, object, str]]:
        """Each row's text, its cell for the period, and its place, streamed."""

        def parse(record: Mapping[str, Any]) -> tuple[str, object]:
            cells = self.roles.cells(record)
            return _stripped(cells["text"]), cells["period"]

        for table in self._tables():
            for row in table.rows():
                yield *next(stream_rows(parse, [row])), row.where

    def _tables(self) -> Iterator[Table]:
        for path in self.paths:
            yield path if isinstance(path, Table) else checked_table(path, self.roles)

    def read(self, language: str) -> tuple[list[GivenUse], LeftOut]:
        """Every use, and the rows left out: those whose offsets miss, and that lack their word."""
        uses: list[GivenUse] = []
        left_out = LeftOut()
        for path, table in zip(self.paths, self._tables(), strict=True):
            readings = [table, table.with_literal_quotes] if table.with_literal_quotes else [table]
            parsed = (self._parse(reading, language, MAX_USES - len(uses)) for reading in readings)
            good, bad = min(parsed, key=lambda result: len(result[1]))
            if not good and not bad:
                name = "The table" if path is table else path
                raise InputError(f"{name} has no uses. Restore its rows, or move it away.")
            uses += good + self._mend(bad, len(good) + len(bad), language, left_out)
        return uses, left_out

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
                uses.append(_placed(parse_use_cells(self.roles.cells(row.record()), language), row))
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
                uses.append(_placed(_given_use(cells, moved), row))
            else:
                left_out.add(WORD_IS_ABSENT, row.where)
        return uses


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def judgement_files(path: Path) -> list[Path]:
    """The files of judgements: `path` itself, the one beside a file of uses, or a folder's."""
    name = path.name.lower()
    if path.is_file() and name.startswith(("labels.", "judgments.")):
        roles = Roles(_JUDGEMENT_ROLES)
        return [] if "identifier1" in roles.missing(open_table(path, roles).columns) else [path]
    uses = UsesFiles.of(path) if path.is_dir() or name.startswith("uses.") else None
    folders = [file.parent for file in uses.paths if isinstance(file, Path)] if uses else []
    files = {
        folder: file_named(folder, ["labels", "judgments"], TABLE_ENDINGS) for folder in folders
    }
    if any(files.values()) and (bare := [folder for folder in files if not files[folder]]):
        raise InputError(f"{bare[0]} has uses, and no file called judgments or labels.")
    return [file for file in files.values() if file]


def judged_pairs(
    path: Path, language: str, columns: Columns | None, left_out: LeftOut
) -> Iterator[Row]:
    """A row for each pair, with the median of its ratings. Among ratings, 0 is "cannot decide"."""
    roles = Roles(_JUDGEMENT_ROLES, columns)
    table = checked_table(path, roles)
    uses_path = file_named(path.parent, ["uses"], TABLE_ENDINGS)
    if not (uses_files := UsesFiles.of(uses_path)):
        raise InputError(f"{path} needs beside it a file of uses, such as uses.csv.")
    uses = {(use.word, use.identifier): use for use in uses_files.read(language)[0]}
    by_identifier = {use.identifier: use for use in uses.values()}
    are_unique = len(by_identifier) == len(uses)
    rows = list(table.rows())
    judgements = parse_rows(partial(_judgement, roles), rows)
    if not (are_unique or all(word for word, _, _ in judgements)):
        raise InputError(f"Several lemmas share an identifier, so {path} needs the column lemma.")
    if all(math.isnan(rating) for _, _, rating in judgements):
        raise InputError(f"{path} has no ratings.")
    absent = {name for _, names, _ in judgements for name in names} - by_identifier.keys()
    if len(absent) > len(by_identifier) / 2:
        raise InputError(
            f"{uses_path} lacks uses that {path.name} names, such as {excerpt(min(absent))}."
        )
    is_graded = any(rating > 1 for _, _, rating in judgements)
    ratings: dict[tuple[GivenUse, GivenUse], list[float]] = defaultdict(list)
    places: dict[tuple[GivenUse, GivenUse], str] = {}
    for row, (word, names, rating) in zip(rows, judgements, strict=True):
        first, second = (by_identifier.get(n) if are_unique else uses.get((word, n)) for n in names)
        place = f"{path.parent.name}/{Path(row.where).name}"
        if not (first and second):
            left_out.add("a judged use is absent, or lacks its word", place)
        elif math.isnan(rating) or (is_graded and rating == 0):
            left_out.add("the annotator could not decide", place)
        else:
            pair = (second, first) if (second, first) in ratings else (first, second)
            ratings[pair].append(rating)
            places.setdefault(pair, row.where)
    for pair, pair_ratings in ratings.items():
        yield Row(places[pair], _pair_cells(*pair) | {"label": median(pair_ratings)})


def _judgement(roles: Roles, record: Mapping[str, Any]) -> tuple[str, list[str], float]:
    cells = roles.cells(record)
    identifiers = [str(cells[role]).strip() for role in ("identifier1", "identifier2")]
    return str(cells.get("word", "")).strip(), identifiers, parse_label(cells["label"])


def _pair_cells(first: GivenUse, second: GivenUse) -> dict[str, object]:
    word = without_tag(first.word)
    cells: dict[str, object] = {"word": word}
    for side, given in ("1", first), ("2", second):
        cells[f"sentence{side}"], cells[f"identifier{side}"] = given.use.text, given.identifier
        cells[f"ranges{side}"] = format_ranges(given.use.spans)
        if is_misplaced(given.use, word):  # The file of uses vouches for this spelling.
            cells[f"word{side}"] = given.use.target
    return cells
