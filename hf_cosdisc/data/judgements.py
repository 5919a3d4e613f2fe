"""Pairs as DWUG and CoMeDi publish them: a file of uses, and one that rates pairs of them."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from hf_cosdisc.data.labels import parse_label
from hf_cosdisc.data.uses import GivenUse, lemma_of, read_uses, uses_files
from hf_cosdisc.errors import InputError, check_rows, excerpt
from hf_cosdisc.io.delimited import column_key
from hf_cosdisc.io.rows import Row, table_rows

logger = logging.getLogger(__name__)

_SIDES, _RATINGS = ("identifier1", "identifier2"), ("mediancleaned", "judgment", "label")


def judgement_files(path: Path) -> list[Path]:
    """Those that `path` stands for: itself, the one beside a file of uses, or all in a folder."""
    if path.is_dir() or path.name.lower().startswith("uses."):
        found = (_beside(own, "labels", "judgments") for own in uses_files(path))
        return [own for own in found if own]
    is_named = path.is_file() and path.name.lower().startswith(("labels.", "judgments."))
    return [path] if is_named and table_rows(path, _rates_pairs) else []


def _beside(path: Path, *stems: str) -> Path | None:
    return next((own for stem in stems for own in sorted(path.parent.glob(f"{stem}.*"))), None)


def _rates_pairs(columns: tuple[str, ...]) -> bool:
    return set(_SIDES) <= set(map(column_key, columns))


def judged_pairs(path: Path, language: str) -> Iterator[Row]:
    """A row for each pair, with the median of its ratings. Among ratings, 0 is "cannot decide"."""
    rows, of_uses = table_rows(path, _rates_pairs), _beside(path, "uses")
    if rows is None or of_uses is None or not uses_files(of_uses):
        raise InputError(
            f"{path} needs the columns identifier1 and identifier2, and beside it a file of uses "
            "with the columns identifier, lemma and context."
        )
    uses = {(own.word, own.identifier): own for own in read_uses([of_uses], language)}
    by_identifier = {own.identifier: own for own in uses.values()}
    are_unique = len(by_identifier) == len(uses)
    listed = list(rows)
    ratings: dict[tuple[GivenUse, GivenUse], list[float]] = defaultdict(list)
    places: dict[tuple[GivenUse, GivenUse], str] = {}
    judged = check_rows(_judgement, listed, lambda number: listed[number].where)
    if not (are_unique or all(word for word, _, _ in judged)):
        raise InputError(f"Several lemmas share an identifier, so {path} needs the column lemma.")
    if all(math.isnan(rating) for _, _, rating in judged):
        raise InputError(f"{path} has no ratings in a column judgment, label or median_cleaned.")
    is_rated = any(rating > 1 for _, _, rating in judged)
    for row, (word, identifiers, rating) in zip(listed, judged, strict=True):
        first, second = (
            by_identifier.get(own) if are_unique else uses.get((word, own)) for own in identifiers
        )
        is_undecided = math.isnan(rating) or (is_rated and rating == 0)
        if first and second and not is_undecided:
            pair = (second, first) if (second, first) in ratings else (first, second)
            ratings[pair].append(rating)
            places.setdefault(pair, row.where)
    absent = {own for _, both, _ in judged for own in both} - by_identifier.keys()
    if len(absent) > len(by_identifier) / 2:
        raise InputError(
            f"{of_uses} lacks uses that {path.name} names, such as {excerpt(min(absent))}."
        )
    if absent:
        logger.warning(
            "%s: the pairs of %d uses that are not there are left out.", path, len(absent)
        )
    for pair, own in ratings.items():
        yield Row(places[pair], _cells(*pair) | {"label": median(own)})


def _judgement(row: Row) -> tuple[str, list[str], float]:
    cells = row.by_key()
    rating = parse_label(next((cells[name] for name in _RATINGS if name in cells), None))
    identifiers = [str(cells.get(name)).strip() for name in _SIDES]
    return str(cells.get("lemma", "")).strip(), identifiers, rating


def _cells(first: GivenUse, second: GivenUse) -> dict[str, object]:
    cells: dict[str, object] = {"word": lemma_of(first.word)}
    for n, own in ("1", first), ("2", second):
        cells[f"sentence{n}"], cells[f"identifier{n}"] = own.use.text, own.identifier
        cells[f"start{n}"], cells[f"end{n}"] = own.use.spans[0]
    return cells
