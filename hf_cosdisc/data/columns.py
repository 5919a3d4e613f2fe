"""What the columns of a pair file mean, and one row as a checked pair."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from hf_cosdisc.data.labels import parse_label
from hf_cosdisc.delimited import column_key
from hf_cosdisc.encoding.inflection import find_word
from hf_cosdisc.encoding.targets import Span, Use, check_text, has_markers, parse_text, parse_use
from hf_cosdisc.errors import InputError, excerpt
from hf_cosdisc.frequency.words import Languages, language_code, side_languages

# Each role's names, best first.
_NAMES = {
    "word": ("word", "lemma", "targetword", "target"),
    "label": ("label", "gold", "meanrelatedness", "rating", "score", "similarity", "tag"),
    "language": ("language", "lang"),
    **{
        f"sentence{n}": tuple(
            name + side for name in ("sentence", "text", "context", "sent") for side in (n, letter)
        )
        for n, letter in ("1a", "2b")
    },
    **{
        role + n: (role + n,)
        for role in ("word", "start", "end", "ranges", "language")
        for n in "12"
    },
}


@dataclass(frozen=True, slots=True)
class Pair:
    """Two uses, their label (NaN if none), and the word that they are filed under."""

    first: Use
    second: Use
    label: float = math.nan
    lemma: str = ""


@lru_cache(maxsize=64)
def roles(names: tuple[str, ...]) -> dict[str, str]:
    """The column that plays each role, among the columns `names`."""
    by_key = {column_key(str(name)): name for name in reversed(names)}
    if {"cosine", "intable"} <= by_key.keys():  # In our own output, the score is no label.
        by_key.pop("score", None)
        if "inputscore" in by_key:
            by_key["score"] = by_key["inputscore"]
    found = {role: [by_key[k] for k in keys if k in by_key] for role, keys in _NAMES.items()}
    chosen = {role: columns[0] for role, columns in found.items() if columns}
    if "meanrelatedness" in by_key and "string" in by_key:  # RAW-C gives the surface form.
        chosen["word1"] = chosen["word2"] = by_key["string"]
    return chosen


def has_sentences(names: tuple[str, ...]) -> bool:
    return {"sentence1", "sentence2"} <= roles(names).keys()


def by_role(row: Any) -> dict[str, Any]:
    """The cells that have a role. Blank ones are left out, except for sentences."""
    if not isinstance(row, Mapping) or not has_sentences(tuple(row)):
        found = ", ".join(map(str, row)) if isinstance(row, Mapping) else row
        raise InputError(f"expected the columns sentence1 and sentence2, got {excerpt(found, 99)}.")
    cells = {role: row[name] for role, name in roles(tuple(row)).items()}
    return {r: c for r, c in cells.items() if r.startswith("sentence") or not _is_blank(c)}


def has_target(row: Any) -> bool:
    """Whether a row names a word, in any of the ways."""
    cells = by_role(row)
    marked = any(has_markers(str(cells[f"sentence{n}"])) for n in "12")
    return marked or not cells.keys().isdisjoint({"word", "word1", "start1", "ranges1"})


def parse_pair(
    row: Any, targets: bool, language: Languages, default_language: str, labelled: bool = True
) -> Pair:
    """One row as a Pair. The language is `language`, else the row's, else the default."""
    cells, uses, problems = by_role(row), [], []
    given = side_languages(language)
    own = [cells.get(f"language{n}") or cells.get("language") for n in "12"]
    if all(own) and own[0] != own[1] and given[0] == given[1]:
        given = None, None  # One language cannot be meant for both sides of a cross-lingual row.
    for n, chosen, stated in zip("12", given, own, strict=True):
        tag = chosen or stated or default_language
        try:
            code, text = language_code(str(tag).strip()), check_text(cells[f"sentence{n}"])
            uses.append(_use(text, cells, n, code) if targets else parse_text(text, code))
        except InputError as error:
            problems.append(f"sentence{n}: {error}")
    if problems:
        raise InputError(" ".join(problems))
    label = parse_label(cells.get("label")) if labelled else math.nan
    lemma = str(cells.get("word") or cells.get("word1") or uses[0].target).strip()
    return Pair(uses[0], uses[1], label, lemma)


def misalignment(row: Any) -> str:
    """What is wrong, if a row's offsets cut through its own word. Editing a text does that."""
    cells = by_role(row)
    for n in "12":
        text, word = cells[f"sentence{n}"], cells.get(f"word{n}", cells.get("word", "")).strip()
        if not word or f"start{n}" not in cells:
            continue
        try:
            ((start, end),) = parse_use((text, _span(cells, n)), "en").spans
        except InputError:
            continue
        for left, right in find_word(text, word, "") if text[start:end] != word else ():
            if start < right and left < end and not (start <= left and right <= end):
                return (
                    f"sentence{n}: the offsets give {excerpt(text[start:end])}, but "
                    f"{excerpt(word)} is at ({left}, {right}). Count from 0, end exclusive."
                )
    return ""


def _use(text: str, cells: Mapping[str, Any], n: str, language: str) -> Use:
    word = cells.get(f"word{n}", cells.get("word"))
    if f"ranges{n}" in cells:
        return parse_use((text, _ranges(cells[f"ranges{n}"])), language)
    if f"start{n}" in cells or f"end{n}" in cells:
        return parse_use((text, _span(cells, n)), language)
    return parse_use(text if word is None else (text, check_text(word)), language)


def _span(cells: Mapping[str, Any], n: str) -> Span:
    return _offset(cells.get(f"start{n}")), _offset(cells.get(f"end{n}"))


def _ranges(value: Any) -> list[Span]:
    parts = [part.partition("-") for part in str(value).split(",")]
    return [(_offset(start), _offset(end)) for start, _, end in parts]


def _offset(value: Any) -> int:
    match = re.fullmatch(r"\s*\+?(-?\d{1,9})([.,]0{1,2})?\s*", str(value))
    if not match:
        raise InputError(f"start and end must be whole numbers, not {excerpt(value)}.")
    return int(match[1])


def _is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))
