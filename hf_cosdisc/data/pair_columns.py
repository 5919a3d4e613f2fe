"""What the columns of a pair file mean, and one row as a checked pair with its label."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hf_cosdisc.errors import InputError, RowErrors, excerpt
from hf_cosdisc.frequency.words import Languages, language_code, side_languages
from hf_cosdisc.inputs.targets import (
    CLOSE,
    OPEN,
    Span,
    Use,
    check_offsets,
    check_text,
    has_markers,
    parse_text,
    parse_use,
)
from hf_cosdisc.io.columns import Columns, Role, Roles, column_key
from hf_cosdisc.io.tables import is_blank

# A typo can only be told among this many labels, or this many ratings.
_MIN_LABELS, _MIN_RATINGS = 8, 20
_MAX_TYPOS = 3
_LABEL_WORDS = {
    **dict.fromkeys(("t", "true", "yes", "y", "same", "relevant"), 1.0),
    **dict.fromkeys(("f", "false", "no", "n", "different", "irrelevant"), 0.0),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"), math.nan),
}
_EMPHASIS = re.compile("</(?:strong|b|em)>")
_LABELS = "gold|meanrelatedness|rating|similarity"
_ROLES = {
    "sentence1": Role("sentence1", "(text|context|sent)[1a]|sentencea", required=True),
    "sentence2": Role("sentence2", "(text|context|sent)[2b]|sentenceb", required=True),
    "word": Role("word", "lemma|targetword|target"),
    "label": Role("label", f"{_LABELS}|score"),
    "language": Role("language", "lang"),
    **{
        name + side: Role(name + side)
        for name in ("word", "start", "end", "ranges", "language")
        for side in "12"
    },
}


def parse_label(value: Any) -> float:
    """1 for yes, 0 for no, a rating as it is, or NaN for a missing label."""
    if value is None:
        return math.nan
    if isinstance(value, Real | np.bool_) and not math.isinf(value):
        return float(value)
    if isinstance(value, str):
        text = value.strip().lower().replace("−", "-")
        if text in _LABEL_WORDS:
            return _LABEL_WORDS[text]
        if re.fullmatch(r"[-+]?(\d{1,15}([.,]\d*)?|[.,]\d+)(e[-+]?\d\d?)?", text):
            return float(text.replace(",", "."))
    raise InputError(f"the label {excerpt(value)} is not T/F, true/false, yes/no, 1/0 or a number.")


def is_label(value: Any) -> bool:
    try:
        parse_label(value)
    except InputError:
        return False
    return True


def settle_labels(labels: Sequence[float], places: Sequence[str]) -> tuple[np.ndarray, bool]:
    """A whole set's labels, and whether they are ratings.

    -1 is "no" in a set of -1 and 1, a hidden label beside no 1, and otherwise a rating.
    Raises RowErrors, named by `places`, for the few labels that are unlike all the others.
    """
    values = np.array(labels, dtype=float)
    present = set(values[~np.isnan(values)].tolist())
    if present < {-1, 0, 1}:
        values[values == -1] = 0 if 1 in present else np.nan
        return values, False
    if problems := _typos(values):
        raise RowErrors([(places[position], what) for position, what in problems.items()])
    return values, True


def _typos(values: np.ndarray) -> dict[int, str]:
    """What is wrong with each label that must be a slip of the hand, by position."""
    given = ~np.isnan(values)
    if given.sum() < _MIN_LABELS:
        return {}
    is_stray, usual = given & ((values > 1) | (values < -1)), "yes or no"
    # Labels of several digits are slips even if they are many. A 2 that recurs is a third grade.
    strays = abs(values[is_stray])
    max_share = 0.05
    if (strays >= 10).all():
        max_share = 0.2
    elif (strays == 2).all():
        max_share = 0
    are_binary = np.isin(values[given & ~is_stray], (-1, 0, 1)).all()
    if len(strays) > max(1, max_share * given.sum()) or not are_binary:
        low, high = _usual_range(np.sort(values[given]))
        is_stray, usual = (values < low) | (values > high), f"from {low:g} to {high:g}"
    return {
        int(n): f"the label is {values[n]:g}, and nearly all the others are {usual}. Correct it."
        for n in np.flatnonzero(is_stray)
    }


def _usual_range(ratings: np.ndarray) -> tuple[float, float]:
    """The range of sorted ratings, without a few outliers.

    A high rating is an outlier if the gap below it is wider than the range of all lower ones.
    Penalties have a long tail below zero, so a low one needs a gap three times as wide.
    """
    low, high = ratings[0], ratings[-1]
    for typos in range(1, _MAX_TYPOS + 1) if len(ratings) >= _MIN_RATINGS else ():
        lowest_kept, highest_kept = ratings[typos], ratings[-1 - typos]
        if 0 < highest_kept - ratings[0] < ratings[-typos] - highest_kept:
            high = highest_kept
        if 0 < 3 * (ratings[-1] - lowest_kept) < lowest_kept - ratings[typos - 1]:
            low = lowest_kept
    return low, high


@dataclass(frozen=True, slots=True)
class Pair:
    """Two uses, their label (NaN if none), and the word that they are filed under."""

    first: Use
    second: Use
    label: float = math.nan
    lemma: str = ""


def is_scored_file(columns: Iterable[str]) -> bool:
    """Whether these are the columns of a file that `cosdisc score` wrote."""
    return {"cosine", "intable"} <= set(map(column_key, columns))


def pair_roles(named: Columns | None = None, columns: Iterable[str] = ()) -> Roles:
    """The roles in a table of pairs. They differ a little in our scored files and in RAW-C."""
    roles = dict(_ROLES)
    if is_scored_file(columns):  # Its score is ours, and the user's was renamed.
        roles["label"] = Role("label", f"{_LABELS}|inputscore")
    if {"meanrelatedness", "string"} <= set(map(column_key, columns)):  # RAW-C's surface form.
        roles["word1"] = roles["word2"] = Role("string")
    return Roles(roles, named)


def pair_cells(roles: Roles, record: Mapping[str, Any]) -> dict[str, Any]:
    """A row's cells by role. Blank ones are left out, except for sentences."""
    cells = {
        role: cell
        for role, cell in roles.cells(record).items()
        if role.startswith("sentence") or not is_blank(cell)
    }
    for side in "12":
        text = cells[f"sentence{side}"]
        if isinstance(text, str) and "</word>" in text and not has_offsets(cells, side):  # AM2iCo
            cells[f"sentence{side}"] = text.replace("<word>", OPEN).replace("</word>", CLOSE)
    return cells


def has_offsets(cells: Mapping[str, Any], side: str) -> bool:
    return f"ranges{side}" in cells or f"start{side}" in cells or f"end{side}" in cells


def has_target(cells: Mapping[str, Any]) -> bool:
    """Whether a row's cells, by role, name a word in any of the ways."""
    is_marked = any(has_markers(str(cells[f"sentence{side}"])) for side in "12")
    return is_marked or "word" in cells or "word1" in cells or has_offsets(cells, "1")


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
    for side, code in zip("12", languages, strict=True):
        try:
            text = cells[f"sentence{side}"]
            use = parse_side(cells, side, code) if targets else parse_text(text, code)
            if targets and (word := word_at_offsets(cells, side, languages)):
                check_offsets(use, word)
            uses.append(use)
        except InputError as error:
            problems.append(f"sentence{side}: {error}")
    if problems:
        raise InputError(" ".join(problems))
    label = parse_label(cells.get("label")) if labelled else math.nan
    lemma = str(cells.get("word") or cells.get("word1") or uses[0].target).strip()
    return Pair(uses[0], uses[1], label, lemma)


def row_languages(cells: Mapping[str, Any], language: Languages, default: str) -> list[str]:
    """Each side's language: `language`, else the row's, else the default."""
    given = side_languages(language)
    stated = [cells.get(f"language{side}") or cells.get("language") for side in "12"]
    if all(stated) and stated[0] != stated[1] and given[0] == given[1]:
        given = None, None  # One language cannot be meant for both sides of a cross-lingual row.
    return [language_code(str(given[n] or stated[n] or default).strip()) for n in (0, 1)]


def word_at_offsets(cells: Mapping[str, Any], side: str, languages: list[str]) -> str:
    """The word that a side's offsets must cover, if any. Across languages, `word` is side 1's."""
    shared = cells.get("word", "") if side == "1" or languages[0] == languages[1] else ""
    return str(cells.get(f"word{side}", shared)).strip() if has_offsets(cells, side) else ""


def parse_side(cells: Mapping[str, Any], side: str, language: str) -> Use:
    """One side's use: by its offsets, else its markers, else its word."""
    text, word = check_text(cells[f"sentence{side}"]), cells.get(f"word{side}", cells.get("word"))
    if f"ranges{side}" in cells:
        return parse_use((text, parse_ranges(cells[f"ranges{side}"])), language)
    if has_offsets(cells, side):
        span = parse_offset(cells.get(f"start{side}")), parse_offset(cells.get(f"end{side}"))
        return parse_use((text, span), language)
    if "word2" in cells and not has_markers(text) and len(_EMPHASIS.findall(text)) > 1:
        raise InputError(
            "two words are highlighted, as in CoSimLex, where both words are in each context. "
            "Write a row for each context, with <t> around one word on each side."
        )
    return parse_use(text if word is None else (text, check_text(word)), language)


def parse_ranges(cell: object) -> list[Span]:
    """The spans of "0-4,8-10", as MCL-WiC writes them, or of "0:4;8:10", as DWUG does."""
    parts = [part.replace(":", "-").partition("-") for part in re.split("[,;]", str(cell))]
    return [(parse_offset(start), parse_offset(end)) for start, _, end in parts]


def format_ranges(spans: Iterable[Span]) -> str:
    return ",".join(f"{start}-{end}" for start, end in spans)


def parse_offset(cell: object) -> int:
    match = re.fullmatch(r"\s*\+?(-?\d{1,9})([.,]0{1,2})?\s*", str(cell))
    if not match:
        raise InputError(f"start and end must be whole numbers, not {excerpt(cell)}.")
    return int(match[1])
