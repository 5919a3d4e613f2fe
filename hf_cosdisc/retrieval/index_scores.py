"""Recognising the scores that a user's index returned, by running the model on a few of its hits.

A user's `scores=` must be the model's similarities, and `check_similarities` refuses distances.
LangChain and LlamaIndex pass on whatever the store returned, without saying what it is: a cosine
from their own stores, a squared distance from FAISS, exp(−distance) from LlamaIndex's Chroma, or a
fused rank. `store_kind` finds out which, and `conversions` turns it into a similarity.
"""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from hf_cosdisc.errors import InputError, as_list

logger = logging.getLogger(__name__)

_SAMPLE_SIZE, _FEWEST_TO_CORRELATE = 8, 5
_TOLERANCE = 0.05  # A share of the span from unrelated texts to a copy.
_HOW_TO_CONVERT = (
    "For unit vectors, give 1 − d for a cosine distance, 1 − d / 2 for a squared Euclidean one, "
    "and 1 − d² / 2 for a Euclidean one. Or leave scores= out, and the model computes them."
)


def as_scores(scores: object, pairs: int) -> np.ndarray:
    """One finite number for each pair, from a list, an array or a tensor."""
    listed: list[Any] = as_list(scores, "scores") if np.iterable(scores) else [scores]
    if len(listed) == 1 and isinstance(listed[0], list):  # As FAISS gives one query's scores.
        listed = listed[0]
    try:
        numbers = np.array([float(score) for score in listed], np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"scores must be a list with one number for each document: {error}"
        ) from error
    if len(numbers) != pairs or not np.isfinite(numbers).all():
        raise InputError(
            f"Give one finite score for each of the {pairs} documents. There are {len(numbers)}, "
            f"of which {np.isfinite(numbers).sum()} are finite."
        )
    return numbers


class Sample(NamedTuple):
    """A few pairs, spread from the lowest score to the highest, as the model itself scores them."""

    rows: np.ndarray
    similarities: np.ndarray
    queries: Tensor  # (rows, width)
    documents: Tensor

    def error(self, scores: np.ndarray) -> float:
        """`scores` are those of all the pairs."""
        return float(np.abs(scores[self.rows] - self.similarities).max())


def sample_rows(scores: np.ndarray) -> np.ndarray:
    """The rows of a Sample."""
    ranks = np.linspace(0, len(scores) - 1, min(len(scores), _SAMPLE_SIZE)).round().astype(int)
    return np.argsort(scores, kind="stable").take(ranks)


def look_like_distances(scores: np.ndarray, word_scores: np.ndarray) -> bool:
    """Whether the scores rise, as distances do in an index's hits, while the word matches fall."""
    rise = len(scores) >= _FEWEST_TO_CORRELATE and (np.diff(scores) >= 0).all()
    return bool(rise and _correlation(scores, word_scores) < 0)


def check_similarities(scores: np.ndarray, sample: Sample, span: float) -> bool:
    """Compare the pairs' scores with the model's similarities, and its vectors' distances.

    Raises InputError for distances, and warns of scores on another scale. Returns False if the
    sample cannot tell. `span` is how far a copy scores above an unrelated text.
    """
    are_similarities = sample.error(scores) < _TOLERANCE * span
    scores, similarities = scores[sample.rows], sample.similarities
    are_distances = any(
        np.allclose(scores, distances, rtol=0.01, atol=0.005)
        for distances in _distances(sample.queries, sample.documents)
    )
    if are_similarities:
        return not are_distances
    is_reversed = len(scores) >= _FEWEST_TO_CORRELATE and _correlation(scores, similarities) < -0.9
    example = f"one is {scores[-1]:.3f} where the model's similarity is {similarities[-1]:.3f}"
    if are_distances or is_reversed:
        raise InputError(
            f"The scores are distances, which would reverse the ranking: {example}. "
            + _HOW_TO_CONVERT
        )
    logger.warning(
        "The scores are not this model's similarities: %s. They are used as given, with higher as "
        "better. Check that they are in the documents' order, and that the prompts are the "
        "index's. %s",
        example,
        _HOW_TO_CONVERT,
    )
    return True


def _distances(queries: Tensor, documents: Tensor) -> Iterator[np.ndarray]:
    """Each kind of distance that vector stores return, with the vectors normalised or not."""
    for a, b in (queries, documents), (normalize(queries), normalize(documents)):
        dot, euclidean = (a * b).sum(1).numpy(), (a - b).norm(dim=1).numpy()
        yield from (1 - dot, (1 - dot) / 2, -dot, euclidean, euclidean**2)
        yield (a - b).abs().sum(1).numpy()


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0


def store_kind(scores: np.ndarray, sample: Sample, span: float) -> str:
    """Which of the `conversions` gives the model's similarities, or "" if none does."""
    errors = {kind: sample.error(converted) for kind, converted in conversions(scores).items()}
    kind = min(errors, key=errors.__getitem__)
    if errors[kind] < _TOLERANCE * span:
        return kind
    logger.warning(
        "The store's scores do not follow from this model's similarities, so the model "
        "will encode every candidate. If the store uses this model, check the prompts."
    )
    return ""


def are_plausible(similarities: np.ndarray, is_cosine: bool) -> bool:
    """Hits out of order may be another store's. Fused ranks are near 0, and BM25 is over 1."""
    is_in_range = 0.05 < similarities[0] < 1.01 or not is_cosine
    return bool(is_in_range and (np.diff(similarities) <= 0).all())


def conversions(scores: np.ndarray) -> dict[str, np.ndarray]:
    """The similarities that the scores would stand for, if they were of each kind."""
    kinds = {
        "similarity": scores,
        "negated similarity": -scores,
        "(1 + cosine) / 2": 2 * scores - 1,
        "cosine distance": 1 - scores,
        "Euclidean distance": 1 - scores**2 / 2,
        "squared Euclidean distance": 1 - scores / 2,
    }
    if (scores > 0).all():
        kinds["exp(−cosine distance)"] = 1 + np.log(scores)
        kinds["exp(−squared Euclidean distance)"] = 1 + np.log(scores) / 2
    return kinds
