"""Files of pairs: tables, and data sets in the forms that their makers publish.

To add a published format, write a function that yields its rows with the column names of
`pair_columns`, and list it in `PAIR_FORMATS`. Data sets that are folders, and splits, are found
by `pairs.find_pairs`.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from hf_cosdisc.data.pair_columns import (
    is_scored_file,
    pair_cells,
    pair_roles,
    parse_side,
    row_languages,
    word_at_offsets,
)
from hf_cosdisc.errors import InputError, LeftOut
from hf_cosdisc.frequency.words import language_code
from hf_cosdisc.inputs.targets import WORD_IS_ABSENT, is_misplaced, move_to_word
from hf_cosdisc.io.columns import Columns, column_listing, how_to_name
from hf_cosdisc.io.files import existing_file, is_compressed, lines, start_of, uncompressed
from hf_cosdisc.io.tables import (
    Delimited,
    Row,
    Table,
    is_binary_table,
    json_rows,
    named_row,
    open_table,
    unprotected,
)

logger = logging.getLogger(__name__)

_XL_WIC_LANGUAGES = "bg|da|de|en|et|fa|fr|hr|it|ja|ko|nl|zh"
# The published sets have a few rows whose offsets miss. A file with more has been edited.
_MIN_ROWS_PER_MISPLACED = 100


def wic(path: Path) -> Iterator[Row]:
    """WiC gives each target as the number of a space-separated token."""

    def with_offsets(cells: dict[str, Any]) -> dict[str, Any]:
        indices = re.fullmatch(r"\s*(\d{1,9})-(\d{1,9})\s*", cells.pop("indices"))
        if not indices:
            raise InputError("expected two token numbers, such as 2-4, in the third cell.")
        for n in (1, 2):
            tokens = list(re.finditer("[^ ]+", cells[f"sentence{n}"]))
            if int(indices[n]) >= len(tokens):
                raise InputError(
                    f"sentence{n} has {len(tokens)} tokens, and no token {indices[n]}."
                )
            cells[f"start{n}"], cells[f"end{n}"] = tokens[int(indices[n])].span()
        return cells

    rows = _headerless(path, ["word", "pos", "indices", "sentence1", "sentence2"])
    return _with_gold((_converted(row, with_offsets) for row in rows), path)


def xl_wic(path: Path) -> Iterator[Row]:
    """XL-WiC gives the language in the file's name only."""
    names = ["word", "pos", "start1", "end1", "start2", "end2", "sentence1", "sentence2"]
    labelled = len(next(Delimited(path, "\t").rows())[1]) > len(names)
    rows = _headerless(path, [*names, "label"] if labelled else names)
    if code := re.search(rf"(?:^|[._-])({_XL_WIC_LANGUAGES})[._-]", path.name):
        rows = (replace(row, cells=row.cells | {"language": code[1]}) for row in rows)
    if code and code[1] == "fa":
        rows = (_converted(row, _from_token_numbers) for row in rows)
    return rows if labelled else _with_gold(rows, path)


def _from_token_numbers(cells: dict[str, Any]) -> dict[str, Any]:
    """In XL-WiC's Persian files, start is a token's number, and end is that plus its length."""
    for n in "12":
        text, start, end = (cells[name + n] for name in ("sentence", "start", "end"))
        tokens = [token.start() for token in re.finditer("[^ ]+", text)]
        if not (start + end).isdecimal() or text[int(start) : int(end)] == cells["word"]:
            continue
        if int(start) < len(tokens):
            first = tokens[int(start)]
            cells[f"start{n}"], cells[f"end{n}"] = first, first + int(end) - int(start)
    return cells


def scws(path: Path) -> Iterator[Row]:
    def with_markers(cells: dict[str, Any]) -> dict[str, Any]:
        for name in ("sentence1", "sentence2"):
            cells[name] = re.sub(r"<b> ?(.*?) ?</b>", r"<t>\1</t>", cells[name])
        return cells

    names = ["id", "word1", "pos1", "word2", "pos2", "sentence1", "sentence2", "label"]
    for number, cells in Delimited(path, "\t").rows():
        yield _converted(named_row(path, number, cells[: len(names)], names), with_markers)


def sts(path: Path) -> Iterator[Row]:
    rows = Delimited(path, ",").readings()[0].rows()
    return (named_row(path, n, cells, ["sentence1", "sentence2", "label"]) for n, cells in rows)


def mcl_wic(path: Path) -> Iterator[Row]:
    """MCL-WiC gives the languages in each id, and the labels in a file beside the data."""
    gold = _gold_file(path, uncompressed(path).with_suffix(".gold").name)
    try:
        tags = {r.cells["id"]: r.cells["tag"] for r in json_rows(gold)} if gold.exists() else None
    except (KeyError, TypeError):
        raise InputError(f"{gold} needs an id and a tag in each item.") from None

    def joined(cells: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(cells.get("id"), str):
            raise InputError("expected an object with an id.")
        if codes := re.search(r"\.([a-z]{2})-([a-z]{2})\.", cells["id"]):
            cells |= {"language1": codes[1], "language2": codes[2]}
        if tags is not None and cells["id"] not in tags:
            raise InputError(f"{gold.name} has no label for {cells['id']!r}.")
        return cells if tags is None else cells | {"label": tags[cells["id"]]}

    return (_converted(row, joined) for row in json_rows(path))


@dataclass(frozen=True)
class Format:
    """A published text format with no header that names our columns.

    The first format whose `start_pattern` matches the start of a file reads it. Offsets that miss
    their word are then mended, as `PairFile` says. `licence` is that of the data set.
    """

    name: str
    start_pattern: str
    read: Callable[[Path], Iterator[Row]]
    licence: str = ""


_CELL = r"[^\t\n]*\t"
_CSV_CELL = r'(?:"(?:[^"]|"")*+"|[^,"\n][^,\n]*),'
PAIR_FORMATS = (
    Format("WiC", rf"{_CELL}{_CELL}\d+-\d+\t", wic, "CC BY-NC 4.0"),
    Format("XL-WiC", rf"{_CELL}{_CELL}(\d+\t){{4}}", xl_wic, "CC BY-NC 4.0"),
    Format("SCWS", rf"\d+\t({_CELL}){{4}}[^\t]*<b>", scws),
    Format("MCL-WiC", r'\[\s*\{[^{}]*"id":\s*"\w+\.\w\w-\w\w\.\d+"', mcl_wic, "CC BY-NC-SA 4.0"),
    # Keep this one last: it takes any three columns that end in a number.
    Format("STS Benchmark", rf"(?![\[{{])({_CSV_CELL}){{2}}\d+(\.\d+)?\s*(\n|$)", sts),
)


def is_superglue(columns: Iterable[str]) -> bool:
    """Whether these are the columns of SuperGLUE's WiC, which comes in many containers."""
    return {"idx", "word", "sentence1", "sentence2", "start1", "start2"} <= set(columns)


def _gold_file(data: Path, name: str) -> Path:
    """The labels beside `data`, which may be compressed as it is."""
    packed = data.with_name(name + data.suffix)
    return packed if is_compressed(data) and packed.exists() else data.with_name(name)


def _headerless(path: Path, names: list[str]) -> Iterator[Row]:
    return (named_row(path, number, cells, names) for number, cells in Delimited(path, "\t").rows())


def _converted(row: Row, convert: Callable[[Any], dict[str, Any]]) -> Row:
    try:
        return replace(row, cells=convert(dict(row.record())))
    except InputError as error:
        return replace(row, problem=str(error))


def _with_gold(rows: Iterator[Row], path: Path) -> Iterator[Row]:
    gold = _gold_file(path, re.sub(r"data(?!.*data)", "gold", uncompressed(path).name))
    if "data" not in path.name or not gold.exists():
        yield from rows
        return
    labels = (line.strip() for line in lines(gold) if line.strip())
    for row, label in zip_longest(rows, labels):
        if row is None or label is None:
            more = "more" if row is None else "fewer"
            raise InputError(f"{gold} has {more} labels than {path.name} has rows.")
        yield replace(row, cells=row.cells | {"label": label})


@dataclass
class PairFile:
    """A table of pairs, with the columns that the user has `named` for some roles.

    In a published data set, offsets that miss their word are moved to it. Rows that lack the word
    altogether are `skipped`, and counted in `left_out`.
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
        # `displaced` columns would have had a role, had the user not named others.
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
        min_rows = _MIN_ROWS_PER_MISPLACED * len(misplaced)
        if sum(1 for _ in islice(self.table.rows(), min_rows)) < min_rows:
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
    if is_binary_table(path):
        return PairFile(open_table(path, roles), path.name, named=columns)
    start = start_of(path)
    is_json = not start or re.match(r"\{|\[\s*[\[\]{]", start)
    table = Table.of_rows(partial(json_rows, path)) if is_json else open_table(path, roles)
    has_header = not is_json and not roles.missing(table.columns)
    for known in () if has_header else PAIR_FORMATS:
        if re.match(known.start_pattern, start):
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
