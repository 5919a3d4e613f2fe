"""What the columns of a pair file mean, and one row as a checked pair."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from hf_cosdisc.data.labels import parse_label
from hf_cosdisc.encoding.offsets import check_offsets
from hf_cosdisc.encoding.targets import (
    CLOSE,
    OPEN,
    Span,
    Use,
    check_text,
    has_markers,
    parse_text,
    parse_use,
)
from hf_cosdisc.errors import InputError, check_choice, excerpt
from hf_cosdisc.frequency.words import Languages, language_code, side_languages
from hf_cosdisc.io.delimited import column_key

# The columns that a user has named for some roles. An empty name leaves a role unfilled.
Named = tuple[tuple[str, str], ...]

NAME_THEM = "Name yours, as in columns={'label': 'my column'} or --columns 'label=my column'."
_EMPHASIS = re.compile("</(?:strong|b|em)>")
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


def named_columns(columns: Mapping[str, str | None] | None) -> Named:
    for role in columns or ():
        check_choice("role for a column", role, _NAMES)
    return tuple((role, name or "") for role, name in (columns or {}).items())


@lru_cache(maxsize=64)
def is_own_output(names: tuple[str, ...]) -> bool:
    """Whether these are the columns of a file that `cosdisc score` wrote."""
    return {"cosine", "intable"} <= {column_key(str(name)) for name in names}


@lru_cache(maxsize=64)
def roles(names: tuple[str, ...], named: Named = ()) -> dict[str, str]:
    """The column that plays each role, among the columns `names`."""
    by_key = {column_key(str(name)): name for name in reversed(names)}
    own = {role: by_key.get(column_key(name)) if name else None for role, name in named}
    by_key = {key: name for key, name in by_key.items() if name not in own.values()}
    if is_own_output(names):  # There, the score is no label.
        by_key.pop("score", None)
        if "inputscore" in by_key:
            by_key["score"] = by_key["inputscore"]
    found = {role: [by_key[k] for k in keys if k in by_key] for role, keys in _NAMES.items()}
    chosen = {role: columns[0] for role, columns in found.items() if columns}
    if "meanrelatedness" in by_key and "string" in by_key:  # RAW-C gives the surface form.
        chosen["word1"] = chosen["word2"] = by_key["string"]
    return {role: name for role, name in (chosen | own).items() if name is not None}


def has_sentences(names: tuple[str, ...], named: Named = ()) -> bool:
    return {"sentence1", "sentence2"} <= roles(names, named).keys()


def by_role(row: Any, named: Named = ()) -> dict[str, Any]:
    """The cells that have a role. Blank ones are left out, except for sentences."""
    if not isinstance(row, Mapping):
        raise InputError(f"expected the columns sentence1 and sentence2, got {excerpt(row)}.")
    if not has_sentences(tuple(row), named):
        found = excerpt(", ".join(map(str, row)), 200)
        raise InputError(f"expected the columns sentence1 and sentence2, got {found}. {NAME_THEM}")
    cells = {role: row[name] for role, name in roles(tuple(row), named).items()}
    cells = {r: c for r, c in cells.items() if r.startswith("sentence") or not _is_blank(c)}
    for role in (f"sentence{n}" for n in "12" if not has_offsets(cells, n)):
        if isinstance(cells[role], str) and "</word>" in cells[role]:  # As AM2iCo marks targets.
            cells[role] = cells[role].replace("<word>", OPEN).replace("</word>", CLOSE)
    return cells


def has_offsets(cells: Mapping[str, Any], n: str) -> bool:
    return f"ranges{n}" in cells or f"start{n}" in cells or f"end{n}" in cells


def has_target(cells: Mapping[str, Any]) -> bool:
    """Whether a row's cells, by role, name a word in any of the ways."""
    marked = any(has_markers(str(cells[f"sentence{n}"])) for n in "12")
    return marked or "word" in cells or "word1" in cells or has_offsets(cells, "1")


def parse_pair(
    cells: Mapping[str, Any],
    targets: bool,
    language: Languages,
    default_language: str,
    labelled: bool = True,
) -> Pair:
    """A row's cells, by role, as a Pair whose texts are as they were typed."""
    uses, problems = [], []
    languages = row_languages(cells, language, default_language)
    for n, code in zip("12", languages, strict=True):
        try:
            use = side(cells, n, code) if targets else parse_text(cells[f"sentence{n}"], code)
            if targets and has_offsets(cells, n) and (word := word_of(cells, n, languages)):
                check_offsets(use, word)
            uses.append(use)
        except InputError as error:
            problems.append(f"sentence{n}: {error}")
    if problems:
        raise InputError(" ".join(problems))
    label = parse_label(cells.get("label")) if labelled else math.nan
    lemma = str(cells.get("word") or cells.get("word1") or uses[0].target).strip()
    return Pair(uses[0], uses[1], label, lemma)


def row_languages(cells: Mapping[str, Any], language: Languages, default: str) -> list[str]:
    """Each side's language: `language`, else the row's, else the default."""
    given = side_languages(language)
    own = [cells.get(f"language{n}") or cells.get("language") for n in "12"]
    if all(own) and own[0] != own[1] and given[0] == given[1]:
        given = None, None  # One language cannot be meant for both sides of a cross-lingual row.
    return [language_code(str(a or b or default).strip()) for a, b in zip(given, own, strict=True)]


def word_of(cells: Mapping[str, Any], n: str, languages: list[str]) -> str:
    """The word that a side's offsets must cover. Across languages, `word` is the first side's."""
    shared = cells.get("word", "") if n == "1" or languages[0] == languages[1] else ""
    return str(cells.get(f"word{n}", shared)).strip()


def side(cells: Mapping[str, Any], n: str, language: str) -> Use:
    """One side's use: by its offsets, else its markers, else its word."""
    text, word = check_text(cells[f"sentence{n}"]), cells.get(f"word{n}", cells.get("word"))
    if f"ranges{n}" in cells:
        return parse_use((text, _ranges(cells[f"ranges{n}"])), language)
    if has_offsets(cells, n):
        return parse_use((text, _span(cells, n)), language)
    if "word2" in cells and not has_markers(text) and len(_EMPHASIS.findall(text)) > 1:
        raise InputError(
            "two words are highlighted, as in CoSimLex, where both words are in each context. "
            "Write a row for each context, with <t> around one word on each side."
        )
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
