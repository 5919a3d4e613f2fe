"""Data sets in the forms that their makers publish."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from hf_cosdisc.errors import InputError
from hf_cosdisc.io.files import is_compressed, lines, uncompressed
from hf_cosdisc.io.tables import Delimited, Row, json_rows, named_row

_XL_WIC_LANGUAGES = "bg|da|de|en|et|fa|fr|hr|it|ja|ko|nl|zh"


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
    rows = _headerless(path, names + ["label"] * labelled)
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
    """A published format, known by the start of its files. `licence` is its data set's."""

    name: str
    start: str
    read: Callable[[Path], Iterator[Row]]
    licence: str = ""


_CELL = r"[^\t\n]*\t"
_CSV_CELL = r'(?:"(?:[^"]|"")*+"|[^,"\n][^,\n]*),'
FORMATS = (
    Format("WiC", rf"{_CELL}{_CELL}\d+-\d+\t", wic, "CC BY-NC 4.0"),
    Format("XL-WiC", rf"{_CELL}{_CELL}(\d+\t){{4}}", xl_wic, "CC BY-NC 4.0"),
    Format("SCWS", rf"\d+\t({_CELL}){{4}}[^\t]*<b>", scws),
    Format("MCL-WiC", r'\[\s*\{[^{}]*"id":\s*"\w+\.\w\w-\w\w\.\d+"', mcl_wic, "CC BY-NC-SA 4.0"),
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
