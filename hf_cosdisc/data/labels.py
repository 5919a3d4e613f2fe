"""Labels: yes or no, or a rating."""

import math
import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from hf_cosdisc.errors import InputError, RowErrors, excerpt

_FEWEST_TO_JUDGE, _STRAY_SHARE = 8, 0.05
# How far outside the other ratings' range a slip lies, in widths of that range.
_STRAY_DISTANCE = 2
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
    most = max(1, int(_STRAY_SHARE * given.sum()))
    stray, usual = given & ~np.isin(values, (-1, 0, 1)), "yes or no"
    if stray.sum() > most:
        low, high = np.sort(values[given])[[most, -most - 1]]
        reach = _STRAY_DISTANCE * (high - low) or math.inf
        stray, usual = (values < low - reach) | (values > high + reach), f"{low:g} to {high:g}"
    return {
        int(n): f"the label is {values[n]:g}, and nearly all the others are {usual}. Correct it."
        for n in np.flatnonzero(stray)
    }
