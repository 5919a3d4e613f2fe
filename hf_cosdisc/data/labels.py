"""Labels: yes or no, or a rating."""

import math
import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from hf_cosdisc.errors import InputError, excerpt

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


def settle_labels(labels: Sequence[float]) -> tuple[np.ndarray, bool]:
    """A whole set's labels, and whether they are ratings.

    -1 is "no" in a set of -1 and 1, a rating among ratings, and otherwise a hidden label.
    """
    values = np.array(labels, dtype=float)
    present = set(values[~np.isnan(values)].tolist())
    if not present <= {-1, 0, 1}:
        return values, True
    values[values == -1] = 0 if present == {-1, 1} else np.nan
    return values, False
