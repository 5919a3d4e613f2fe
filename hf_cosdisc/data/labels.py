"""Labels: yes or no, or a rating."""

import math
import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from hf_cosdisc.errors import InputError, RowErrors, excerpt

# It takes this many labels, or ratings, to tell a typo, and ratings have at most this many.
_MIN_LABELS, _MIN_RATINGS, _MAX_TYPOS = 8, 20, 3
_WORDS = {
    **dict.fromkeys(("t", "true", "yes", "y", "same", "relevant"), 1.0),
    **dict.fromkeys(("f", "false", "no", "n", "different", "irrelevant"), 0.0),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"), math.nan),
}


def parse_label(value: Any) -> float:
    """1 for yes, 0 for no, a rating as it is, or NaN for a missing label."""
    if value is None:
        return math.nan
    if isinstance(value, Real | np.bool_) and not math.isinf(value):
        return float(value)
    if isinstance(value, str):
        text = value.strip().lower().replace("−", "-")
        if text in _WORDS:
            return _WORDS[text]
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
    share = 0.2 if (strays >= 10).all() else 0 if (strays == 2).all() else 0.05
    are_binary = np.isin(values[given & ~is_stray], (-1, 0, 1)).all()
    if len(strays) > max(1, share * given.sum()) or not are_binary:
        low, high = _usual_range(np.sort(values[given]))
        is_stray, usual = (values < low) | (values > high), f"from {low:g} to {high:g}"
    return {
        int(n): f"the label is {values[n]:g}, and nearly all the others are {usual}. Correct it."
        for n in np.flatnonzero(is_stray)
    }


def _usual_range(ratings: np.ndarray) -> tuple[float, float]:
    """That of sorted ratings, without a few that lie further out than all the others span.

    Penalties have a long tail below zero, so there it takes three times as much.
    """
    low, high = ratings[0], ratings[-1]
    for slips in range(1, _MAX_TYPOS + 1) if len(ratings) >= _MIN_RATINGS else ():
        if 0 < ratings[-1 - slips] - ratings[0] < ratings[-slips] - ratings[-1 - slips]:
            high = ratings[-1 - slips]
        if 0 < 3 * (ratings[-1] - ratings[slips]) < ratings[slips] - ratings[slips - 1]:
            low = ratings[slips]
    return low, high
