"""Labels: yes or no, or a rating."""

import math
import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from hf_cosdisc.errors import InputError, RowErrors, excerpt

_FEWEST_TO_JUDGE, _FEWEST_RATINGS_TO_JUDGE, _MOST_RATING_SLIPS = 8, 20, 3
_WORDS = {
    **dict.fromkeys(("t", "true", "yes", "y", "same"), 1.0),
    **dict.fromkeys(("f", "false", "no", "n", "different"), 0.0),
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


def settle_labels(labels: Sequence[float], places: Sequence[str]) -> tuple[np.ndarray, bool]:
    """A whole set's labels, and whether they are ratings.

    -1 is "no" in a set of -1 and 1, a rating among ratings, and otherwise a hidden label.
    Raises RowErrors, named by `places`, for the few labels that are unlike all the others.
    """
    values = np.array(labels, dtype=float)
    present = set(values[~np.isnan(values)].tolist())
    if not present <= {-1, 0, 1}:
        if problems := _strays(values):
            raise RowErrors([(places[n], what) for n, what in problems.items()])
        return values, True
    values[values == -1] = 0 if present == {-1, 1} else np.nan
    return values, False


def _strays(values: np.ndarray) -> dict[int, str]:
    """What is wrong with each label that must be a slip of the hand, by position."""
    given = ~np.isnan(values)
    if given.sum() < _FEWEST_TO_JUDGE:
        return {}
    stray, usual = given & (abs(values) > 1), "yes or no"
    # A label of several digits is a slip even where there are many; a 2 may be a third grade.
    most = (0.2 if (abs(values[stray]) >= 10).all() else 0.05) * given.sum()
    if stray.sum() > max(1, most) or not np.isin(values[given & ~stray], (-1, 0, 1)).all():
        low, high = _usual_range(np.sort(values[given]))
        stray, usual = (values < low) | (values > high), f"from {low:g} to {high:g}"
    return {
        int(n): f"the label is {values[n]:g}, and nearly all the others are {usual}. Correct it."
        for n in np.flatnonzero(stray)
    }


def _usual_range(ratings: np.ndarray) -> tuple[float, float]:
    """That of sorted ratings, without a few that lie further out than all the others span.

    Penalties have a long tail below zero, so there it takes three times as much.
    """
    low, high = ratings[0], ratings[-1]
    for slips in (
        range(1, _MOST_RATING_SLIPS + 1) if len(ratings) >= _FEWEST_RATINGS_TO_JUDGE else ()
    ):
        if 0 < ratings[-1 - slips] - ratings[0] < ratings[-slips] - ratings[-1 - slips]:
            high = ratings[-1 - slips]
        if 0 < 3 * (ratings[-1] - ratings[slips]) < ratings[slips] - ratings[slips - 1]:
            low = ratings[slips]
    return low, high
