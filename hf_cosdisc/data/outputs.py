"""Systems' outputs and their references: files of one text a line, or one table."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hf_cosdisc.errors import InputError, LeftOut, excerpt
from hf_cosdisc.io.columns import Columns, Role, Roles, column_key
from hf_cosdisc.io.files import check_length, ending, lines
from hf_cosdisc.io.tables import TABLE_ENDINGS, is_blank, list_in, open_table, parse_rows

MAX_CHARACTERS = 200_000_000
_NUMBERED = r"s?(\d*|[a-d])"
_OUTPUT = (
    "(model|system)?(output|prediction|response)|pred|hyp|hypothes[ie]s|candidate|completion"
    "|generation|generatedtext|translation"
)
_ROLES = {
    "reference": Role(
        f"(ref|reference){_NUMBERED}",
        f"(target|gold|groundtruth){_NUMBERED}",
        required=True,
        several=True,
    ),
    "system": Role(rf"({_OUTPUT}){_NUMBERED}|sys(tem)?(\d+|[a-d])", required=True, several=True),
}
# What a tool puts around or between texts, and prose does not have on most of its lines.
_FRAMES = {
    "JSON": re.compile(r"""^(\{\s*["']|\[\s*["'{\[]).*[}\]],?$"""),
    "markup": re.compile(r"^<(?!t>)[/?!|]?\w[^<>]*>|</(?!t>)\w+>$"),
    "several fields": re.compile(r"\t|\|\|\|"),
}


@dataclass(frozen=True)
class Outputs:
    """Each system's outputs and each row's references. `places` says where each row is."""

    systems: dict[str, Sequence[object]]
    references: Sequence[object]
    places: Sequence[str]
    left_out: LeftOut = field(default_factory=LeftOut)


def from_line_files(systems: Sequence[Path], references: Sequence[Path]) -> Outputs:
    if len(set(systems)) < len(systems):
        raise InputError("A system's file is given twice.")
    texts = {path: _read_lines(path) for path in (*references, *systems)}
    for path in references:
        if tabbed := [n for n, text in enumerate(texts[path], 1) if "\t" in text.strip()]:
            raise InputError(
                f"{path}, line {tabbed[0]} has a tab, which may part two references. Give each "
                "reference its own file and --references, or replace the tab with a space."
            )
    # Blank lines after the last reference are no rows.
    count = max(_last_filled(texts[path]) for path in references)
    for path, column in texts.items():
        _check_is_plain_text(path, column)
        del column[max(count, _last_filled(column)) :]
    first = references[0]
    for path, column in texts.items():
        if len(column) != len(texts[first]):
            raise InputError(
                f"{path} has {len(column):,} lines, and {first} has {len(texts[first]):,}. "
                "Each file needs one line for each row, blank where it has no text."
            )
    return Outputs(
        {str(path): texts[path] for path in systems},
        list(zip(*(texts[path] for path in references), strict=True)),
        [f"line {number}" for number in range(1, len(texts[first]) + 1)],
    )


def _read_lines(path: Path) -> list[str]:
    """As in sacrebleu, only a line feed ends a text, unless the file has none."""
    if ending(path) in TABLE_ENDINGS:
        raise InputError(
            f"{path} is a table, not one text a line. Give it alone, with a reference column."
        )
    content = "".join(lines(check_length(path, MAX_CHARACTERS)))
    line_end = "\n" if "\n" in content else "\r"
    return content.removesuffix(line_end).split(line_end) if content else []


def _last_filled(texts: Sequence[str]) -> int:
    """The number of the last line that is not blank."""
    return max((number for number, text in enumerate(texts, 1) if text.strip()), default=0)


def _check_is_plain_text(path: Path, texts: Sequence[str]) -> None:
    """Refuse a file whose lines share a frame that is no part of their texts."""
    sample = [text.strip() for text in texts[:1000] if text.strip()]
    counts = {name: sum(bool(f.search(text)) for text in sample) for name, f in _FRAMES.items()}
    frames = [name for name, count in counts.items() if count > len(sample) / 2]
    if frames or _are_numbered(sample):
        raise InputError(
            f"{path} is not plain text: its lines hold {(frames or ['a number in front'])[0]}, as "
            f"in {excerpt(sample[0])}. Keep only the texts, or give them in a column of a table."
        )


def _are_numbered(texts: Sequence[str]) -> bool:
    """Whether each text follows a counter, id or time stamp of one shape, such as "[12] "."""
    stamps = [match[0] for text in texts if (match := re.match(r"(\S{0,40}\d\S{0,40}\s)+", text))]
    shapes = Counter(re.sub(r"\d+", "0", stamp.split()[0]) for stamp in stamps)
    if len(stamps) < 3 or (commonest := shapes.most_common(1)[0])[1] < 0.9 * len(texts):
        return False
    if re.fullmatch(r"[^\w\[(]?0([.,]0)*[%a-z]*", commonest[0]):  # A quantity, or a counter.
        numbers = [int(re.findall(r"\d{1,18}", stamp)[0]) for stamp in stamps]
        return numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return len(set(stamps)) > len(texts) / 2


def from_table(path: Path, columns: Columns | None = None) -> Outputs:
    """A table with a column for each system. `columns` names the roles system and reference."""
    roles = Roles(_ROLES, columns)
    table = open_table(path, roles, MAX_CHARACTERS)
    if roles.missing(table.columns):
        roles.assign(table.columns, f"{path}, as it is given without --references,")
    rows = list(table.rows())
    records = parse_rows(dict, rows)
    names = list(dict.fromkeys([*table.columns, *(name for record in records for name in record)]))
    assigned = roles.assign(names, path)
    for row, record in zip(rows, records, strict=True):
        if absent := [name for name in assigned["system"] if name not in record]:
            raise InputError(f"{row.where}: there is no {absent[0]!r}. Give it, if only as blank.")
    references = [
        tuple(text for name in assigned["reference"] for text in _references(record.get(name)))
        for record in records
    ]
    left_out = LeftOut()
    for name in roles.unused(names):
        _check_does_not_name_systems(path, name, records, references)
        left_out.add("columns that are no reference, and not named as a system", name)
    systems = {name: _outputs(name, [r[name] for r in records]) for name in assigned["system"]}
    return Outputs(systems, references, [row.where for row in rows], left_out)


def _as_text(cell: object) -> object:
    """A number is an output too. Anything else that is no text is refused when it is scored."""
    if is_blank(cell):
        return ""
    return str(cell) if isinstance(cell, int | float) else cell


def _references(cell: object) -> list[object]:
    items = list_in(cell)
    is_citation = isinstance(cell, str) and not any(isinstance(item, str) for item in items or [""])
    return list(map(_as_text, [cell] if items is None or is_citation else items))


def _outputs(column: str, cells: Sequence[object]) -> Sequence[object]:
    """A column's texts, each taken out of its list where the column holds lists."""
    holds_lists = all(is_blank(cell) or list_in(cell) is not None for cell in cells)
    outputs = []
    for cell in cells:
        items = _references(cell) if holds_lists or isinstance(cell, list) else [_as_text(cell)]
        if len(items) > 1:
            raise InputError(
                f"The column {column!r} has several outputs in one cell: {excerpt(cell)}. "
                "Keep one, or give each its own column."
            )
        outputs.append(items[0] if items else "")
    return outputs


def _check_does_not_name_systems(
    path: Path, column: str, records: Sequence[Mapping[str, Any]], references: Sequence[object]
) -> None:
    """Refuse a table with a row for each system, whose systems would be scored as one."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for record, reference in zip(records, references, strict=True):
        groups[str(record.get(column))][str(reference)] += 1
    if len(groups) < 2:
        return
    first, *others = groups.values()
    repeats_test_set = len(first) > max(1, first.total() / 2) and all(g == first for g in others)
    names_systems = re.fullmatch("(system|sys|model)(name|id)?", column_key(column))
    if repeats_test_set or (names_systems and any(group & first for group in others)):
        raise InputError(
            f"{path} repeats its references for each value of the column {column!r}, such as "
            f"{excerpt(next(iter(groups)))}. Give one row for each reference, with a column for "
            "each system, and name those with --columns system=NAME,system=NAME."
        )
