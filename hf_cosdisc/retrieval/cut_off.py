"""Cut-offs on a query's best score, below which a search should say "no answer"."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.stats import binomtest

from hf_cosdisc.formula.calibration import matching_threshold
from hf_cosdisc.formula.statistics import Array

FOLDS = 5


def _few_refusals(answerable: Array, unanswerable: Array) -> float:
    # With this method a new query falls below the quantile 5% of the time, even in a small sample.
    quantile = float(np.quantile(answerable, 0.05, method="weibull"))
    return min(quantile, _equal_errors(answerable, unanswerable))


def _equal_errors(answerable: Array, unanswerable: Array) -> float:
    scores = np.r_[answerable, unanswerable]
    labels = np.r_[np.ones(len(answerable)), np.zeros(len(unanswerable))]
    weights = np.where(labels, len(unanswerable), len(answerable))
    return matching_threshold(scores, labels, weights)


_RULES: dict[str, Callable[[Array, Array], float]] = {
    "few refusals": _few_refusals,
    "equal errors": _equal_errors,
}


def cut_offs(answerable: Array, unanswerable: Array, seed: int) -> Iterator[dict[str, Any]]:
    """Each rule's cut-off, and its error rates on queries that did not help to choose it.

    The arrays have each query's best score. If they are equally long, their folds are alike, so a
    query that is in both is held out of both.
    """
    answerable_folds, unanswerable_folds = (
        np.random.default_rng(seed).permutation(len(scores)) % FOLDS
        for scores in (answerable, unanswerable)
    )
    for aim, rule in _RULES.items():
        without_fold = np.zeros(FOLDS)
        for fold in range(FOLDS):
            training = (
                answerable[answerable_folds != fold],
                unanswerable[unanswerable_folds != fold],
            )
            without_fold[fold] = rule(*training)
        yield {
            "aim": aim,
            "cut_off": rule(answerable, unanswerable),
            "wrongly_refused": _rate(answerable < without_fold[answerable_folds]),
            "wrongly_answered": _rate(unanswerable >= without_fold[unanswerable_folds]),
        }


def _rate(is_error: Array) -> dict[str, Any]:
    interval = binomtest(int(is_error.sum()), len(is_error)).proportion_ci(method="wilson")
    return {"rate": float(is_error.mean()), "interval": [interval.low, interval.high]}
