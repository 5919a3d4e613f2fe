"""Pairs as DWUG and CoMeDi publish them: a file of uses, and one that rates pairs of them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from hf_cosdisc.data.columns import format_ranges
from hf_cosdisc.data.labels import parse_label
from hf_cosdisc.data.uses import GivenUse, UsesFiles
from hf_cosdisc.encoding.finding import without_tag
from hf_cosdisc.encoding.offsets import is_misplaced
from hf_cosdisc.errors import InputError, LeftOut, excerpt
from hf_cosdisc.io.columns import Columns, Role, Roles
from hf_cosdisc.io.files import file_named
from hf_cosdisc.io.tables import TABLE_ENDINGS, Row, open_table, parse_rows

_ROLES = {
    "identifier1": Role("identifier1", required=True),
    "identifier2": Role("identifier2", required=True),
    "label": Role("mediancleaned", "judgment|label", required=True),
    "word": Role("lemma"),
}


def judgement_files(path: Path) -> list[Path]:
    """Those that `path` stands for: itself, the one beside a file of uses, or all in a folder."""
    name = path.name.lower()
    if path.is_file() and name.startswith(("labels.", "judgments.")):
        roles = Roles(_ROLES)
        return [] if "identifier1" in roles.missing(open_table(path, roles).columns) else [path]
    uses = UsesFiles.of(path) if path.is_dir() or name.startswith("uses.") else None
    folders = [file.parent for file in uses.paths] if uses else []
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
    roles = Roles(_ROLES, columns)
    table = open_table(path, roles)
    roles.assign(table.columns, path)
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
