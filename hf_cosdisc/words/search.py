"""Searching discounted vectors: exactly, or in an index that knows only cosine or distance."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from hf_cosdisc.encoder.network import linear
from hf_cosdisc.errors import InputError, check_choice

if TYPE_CHECKING:
    from hf_cosdisc.model import CosDisc

_QUERIES_AT_ONCE, _SCORES_AT_ONCE = 512, 1 << 22


def products(queries: Tensor, documents: Tensor) -> Tensor:
    """(n, m) dot products. The fast kernel reorders the documents, which pays for many queries."""
    return linear(queries, documents, None) if len(queries) >= 64 else queries @ documents.T


def top_k(
    queries: Tensor,
    documents: Tensor,
    k: int,
    score: Callable[[Tensor, Tensor], Tensor] = products,
) -> tuple[Tensor, Tensor]:
    """The (n, k) best scores and their documents' numbers, in memory that is bounded.

    Of documents that tie, the earlier comes first.
    """
    k = min(k, len(documents))
    values, numbers = torch.empty(len(queries), k), torch.empty(len(queries), k, dtype=torch.long)
    for first in range(0, len(queries) if k else 0, _QUERIES_AT_ONCE):
        rows = slice(first, first + _QUERIES_AT_ONCE)
        step = _SCORES_AT_ONCE // len(queries[rows])
        parts = [_best(score(queries[rows], block), k) for block in documents.split(step)]
        values[rows], places = _best(torch.cat([own for own, _ in parts], 1), k)
        found = torch.cat([own + n * step for n, (_, own) in enumerate(parts)], 1)
        numbers[rows] = found.gather(1, places)
    return values, numbers


def _best(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk`, which orders ties as it likes, with a full sort for rows that have any."""
    values, places = scores.topk(min(k + 1, scores.shape[1]))
    tied = _ties_with_the_one_before(values).any(1)
    ordered, order = scores[tied].sort(descending=True)
    ranks = (~_ties_with_the_one_before(ordered)).cumsum(1)
    by_rank_and_place = (ranks * scores.shape[1] + order).argsort()
    places[tied] = order.gather(1, by_rank_and_place[:, : k + 1])
    return values[:, :k], places[:, :k]


def _ties_with_the_one_before(ordered: Tensor) -> Tensor:
    """Up to rounding, since on some processors equal vectors' products depend on their place."""
    ties = torch.zeros_like(ordered, dtype=torch.bool)
    ties[:, 1:] = torch.isclose(ordered[:, 1:], ordered[:, :-1], rtol=3e-7, atol=1e-7)
    return ties


Measure = Literal["cosine", "dot", "cosine_distance", "euclidean", "squared_euclidean"]
_TO_COSINE = {
    "cosine": lambda values: values,
    "dot": lambda values: values,
    "cosine_distance": lambda values: 1 - values,
    "euclidean": lambda values: 1 - values**2 / 2,
    "squared_euclidean": lambda values: 1 - values / 2,
}


@dataclass(frozen=True)
class SearchForms:
    """Unit vectors with one more coordinate, which every usual metric ranks as the score does.

    A document x becomes (x, √(M² − ‖x‖²)) / M and a query q becomes (q / ‖q‖, 0), so their cosine
    is q·x / (‖q‖ M). Keep `max_norm`, M, with the index: no document may be longer.

    Example:
        >>> forms = SearchForms.for_model(model)
        >>> cosines = forms.queries(vectors) @ forms.documents(vectors).T  # What a store computes.
        >>> scores = forms.scores(cosines, vectors)
    """

    max_norm: float

    def __post_init__(self) -> None:
        if not 0 < self.max_norm < inf:
            raise InputError(f"max_norm must be positive and finite, not {self.max_norm}.")

    @classmethod
    def for_vectors(cls, documents: ArrayLike) -> "SearchForms":
        """Forms for these documents, and for any others that are no longer."""
        return cls(float(_norms(_matrix(documents)).max(initial=0)) or 1.0)

    @classmethod
    def for_model(cls, model: "CosDisc") -> "SearchForms":
        """Forms for any vector that a CosDisc can give, so documents can be added later."""
        return cls(model.head.max_norm())

    def documents(self, vectors: ArrayLike) -> np.ndarray:
        """(n, d + 1) float32."""
        scaled = _matrix(vectors) / np.float32(self.max_norm)
        lengths = _norms(scaled)
        if lengths.max(initial=0) > 1 + 1e-5:
            raise InputError(
                f"A document has norm {lengths.max() * self.max_norm:.4f}, over these forms' "
                f"max_norm of {self.max_norm:.4f}. Use SearchForms.for_model, and index again."
            )
        return np.hstack([scaled, np.sqrt((1 - lengths**2).clip(0))], dtype=np.float32)

    def queries(self, vectors: ArrayLike) -> np.ndarray:
        """(n, d + 1) float32."""
        matrix = _matrix(vectors)
        units = matrix / _norms(matrix).clip(1e-30)
        return np.hstack([units, np.zeros((len(matrix), 1))], dtype=np.float32)

    def scores(
        self, values: ArrayLike, queries: ArrayLike, metric: Measure = "cosine"
    ) -> np.ndarray:
        """The discounted scores, from an index's (n, k) results for the n original `queries`.

        `metric` is what the index returned: "cosine", "dot", "cosine_distance", "euclidean", or
        "squared_euclidean", as FAISS's L2 indexes do.
        """
        check_choice("metric", metric, _TO_COSINE)
        cosines = _TO_COSINE[metric](np.atleast_2d(np.asarray(values, dtype=float)))
        norms = _norms(_matrix(queries))
        if len(norms) != len(cosines):
            raise InputError(f"There are results for {len(cosines)} queries, not {len(norms)}.")
        scores: np.ndarray = (cosines * norms * self.max_norm).astype(np.float32)
        return scores


def _matrix(vectors: ArrayLike) -> np.ndarray:
    vectors = vectors.detach().float().cpu() if hasattr(vectors, "detach") else vectors
    matrix = np.atleast_2d(np.asarray(vectors, dtype=np.float32))
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise InputError("Expected an (n, d) array of finite numbers.")
    return matrix


def _norms(matrix: np.ndarray) -> np.ndarray:
    norms: np.ndarray = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=float))[:, None]
    return norms
