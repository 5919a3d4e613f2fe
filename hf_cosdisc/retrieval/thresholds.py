"""Cut-offs on scores: carrying one over to another model, and choosing one for "no answer"."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.stats import binomtest
from torch import Tensor

from hf_cosdisc.encoder.sentence_models import is_sentence_transformer
from hf_cosdisc.errors import InputError, as_list, check_rows
from hf_cosdisc.formula.calibration import matching_threshold
from hf_cosdisc.formula.statistics import Array
from hf_cosdisc.inputs.targets import check_text

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

MAX_TEXTS = 50_000
_FEWEST_PAIRS, _SCORES_AT_ONCE, _BINS = 10, 1 << 23, 1 << 20
FOLDS = 5


def carry_threshold(
    original: "SentenceTransformer",
    attached: "SentenceTransformer",
    texts: Iterable[str],
    threshold: float,
) -> float:
    """The threshold at which `attached` finds as many pairs among `texts` as `original` does.

    Args:
        original, attached: The model before and after `attach`.
        texts: Up to 50,000 of your own, with their duplicates left in.
        threshold: The one that you use with `original.similarity`.

    Example:
        >>> carry_threshold(encoder, attach(encoder), texts, 0.9)
    """
    for model in original, attached:
        if not is_sentence_transformer(model):
            raise InputError(
                f"carry_threshold takes two SentenceTransformers, not a {type(model).__name__}. "
                "To find a cut-off for a Reranker, use audit_retrieval."
            )
    listed = as_list(texts, "texts")
    if not 2 <= len(listed) <= MAX_TEXTS:
        raise InputError(f"Give from 2 to {MAX_TEXTS:,} texts, not {len(listed):,}.")
    check_rows(check_text, listed)
    wanted = sum(int((scores > threshold).sum()) for scores in _Pairs(original, listed))
    if wanted < _FEWEST_PAIRS:
        raise InputError(
            f"Only {wanted} pairs of these texts score above {threshold}, and carrying it over "
            f"needs {_FEWEST_PAIRS}. Give more texts, with their duplicates."
        )
    # There may be a billion scores, so they are counted in fine bins, from the highest down.
    pairs = _Pairs(attached, listed)
    low, high = pairs.bounds()
    bin_width, counts = (high - low) / (_BINS - 1), torch.zeros(_BINS, dtype=torch.long)
    for scores in pairs:
        counts += torch.bincount(((high - scores) / bin_width).long(), minlength=_BINS)
    pairs_above = counts.cumsum(0)
    last_bin = int(torch.searchsorted(pairs_above, wanted))
    next_bin = int(torch.searchsorted(pairs_above, pairs_above[last_bin], right=True))
    # Half-way to the next pair, so that rounding cannot move one across.
    return high - bin_width * (last_bin + 1 + next_bin) / 2


class _Pairs:
    """The scores of all pairs of different rows, a block at a time, on the CPU."""

    def __init__(self, model: "SentenceTransformer", texts: list[str]) -> None:
        self._similarity = model.similarity
        vectors: Tensor = model.encode(texts, convert_to_tensor=True, show_progress_bar=False)
        self._vectors = vectors.float()

    def __iter__(self) -> Iterator[Tensor]:
        vectors, rows = self._vectors, max(1, _SCORES_AT_ONCE // len(self._vectors))
        for first in range(0, len(vectors) - 1, rows):
            scores = self._similarity(vectors[first : first + rows], vectors[first:])
            yield scores[torch.ones_like(scores, dtype=torch.bool).triu(1)].cpu().double()

    def bounds(self) -> tuple[float, float]:
        """Just below the lowest score, and just above the highest."""
        ends = [float(end) for scores in self for end in scores.aminmax()]
        return min(ends) - 1e-3, max(ends) + 1e-3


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
