"""Searching discounted vectors: exactly, or in an index that knows only cosine or distance."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from hf_cosdisc.encoder.kernels import linear
from hf_cosdisc.errors import InputError, check_choice

if TYPE_CHECKING:
    from hf_cosdisc.model import CosDisc

_QUERIES_AT_ONCE = 512
_SCORES_AT_ONCE = 1 << 22

ScoreFunction = Callable[[Tensor, Tensor], Tensor]
Metric = Literal["cosine", "dot", "cosine_distance", "euclidean", "squared_euclidean"]
_TO_COSINE = {
    "cosine": lambda values: values,
    "dot": lambda values: values,
    "cosine_distance": lambda values: 1 - values,
    "euclidean": lambda values: 1 - values**2 / 2,
    "squared_euclidean": lambda values: 1 - values / 2,
}


def dot_products(queries: Tensor, documents: Tensor) -> Tensor:
    """(n, m) dot products. The fast kernel repacks the documents, which pays for many queries."""
    return linear(queries, documents, None) if len(queries) >= 64 else queries @ documents.T


def three_cos_mul(questions: Tensor, documents: Tensor) -> Tensor:
    """(n, m) scores for (n, 3, d) analogy questions, by Levy and Goldberg's (2014) rule.

    The dot products must lie in [−1, 1]. They are shifted to [0, 1].
    """
    a, b, c = (dot_products(words, documents) for words in questions.unbind(1))
    for similarities in a, b, c:
        similarities.add_(1).div_(2).clamp_(min=0)
    return b * c / (a + 0.001)


def exact_search(
    queries: Tensor, documents: Tensor, k: int, score: ScoreFunction = dot_products
) -> tuple[Tensor, Tensor]:
    """The (n, k) best scores and their documents' rows, computed in blocks to bound memory.

    Of documents that tie, the earlier comes first.
    """
    k = min(k, len(documents))
    best_scores = torch.empty(len(queries), k)
    best_rows = torch.empty(len(queries), k, dtype=torch.long)
    for first in range(0, len(queries) if k else 0, _QUERIES_AT_ONCE):
        batch = slice(first, first + _QUERIES_AT_ONCE)
        block_size = _SCORES_AT_ONCE // len(queries[batch])
        scores, rows = [], []
        for number, block in enumerate(documents.split(block_size)):
            block_scores, block_rows = _stable_top_k(score(queries[batch], block), k)
            scores.append(block_scores)
            rows.append(block_rows + number * block_size)
        best_scores[batch], winners = _stable_top_k(torch.cat(scores, 1), k)
        best_rows[batch] = torch.cat(rows, 1).gather(1, winners)
    return best_scores, best_rows


def _stable_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk`, with ties in column order. Only the rows that have a tie pay for a full sort."""
    values, columns = scores.topk(min(k + 1, scores.shape[1]))
    has_tie = _ties_with_previous(values).any(1)
    ordered, order = scores[has_tie].sort(descending=True)
    ranks = (~_ties_with_previous(ordered)).cumsum(1)
    by_rank_and_column = (ranks * scores.shape[1] + order).argsort()
    columns[has_tie] = order.gather(1, by_rank_and_column[:, : k + 1])
    return values[:, :k], columns[:, :k]


def _ties_with_previous(ordered: Tensor) -> Tensor:
    """Whether each score equals the one before it, up to rounding.

    On some processors the products of equal vectors depend on where they are in the matrix.
    """
    ties = torch.zeros_like(ordered, dtype=torch.bool)
    ties[:, 1:] = torch.isclose(ordered[:, 1:], ordered[:, :-1], rtol=3e-7, atol=1e-7)
    return ties


@dataclass(frozen=True)
class SearchForms:
    """Adds a coordinate, so that cosine, dot product and distance all rank as the score does.

    A document x becomes (x, √(M² − ‖x‖²)) / M and a query q becomes (q / ‖q‖, 0), so their cosine
    is q·x / (‖q‖ M). Keep `max_norm`, M, with the index: no document's norm may be larger.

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
        """Forms for these documents, and for any others whose norm is no larger."""
        return cls(float(_norms(_matrix(documents)).max(initial=0)) or 1.0)

    @classmethod
    def for_model(cls, model: "CosDisc") -> "SearchForms":
        """Forms for any vector that a CosDisc can give, so documents can be added later."""
        return cls(model.head.max_norm())

    def documents(self, vectors: ArrayLike) -> np.ndarray:
        """The (n, d + 1) float32 vectors to store."""
        scaled = _matrix(vectors) / np.float32(self.max_norm)
        lengths = _norms(scaled)
        if lengths.max(initial=0) > 1 + 1e-5:
            raise InputError(
                f"A document has norm {lengths.max() * self.max_norm:.4f}, over these forms' "
                f"max_norm of {self.max_norm:.4f}. Use SearchForms.for_model, and index again."
            )
        return np.hstack([scaled, np.sqrt((1 - lengths**2).clip(0))], dtype=np.float32)

    def queries(self, vectors: ArrayLike) -> np.ndarray:
        """The (n, d + 1) float32 vectors to search with."""
        matrix = _matrix(vectors)
        units = matrix / _norms(matrix).clip(1e-30)
        return np.hstack([units, np.zeros((len(matrix), 1))], dtype=np.float32)

    def scores(
        self, values: ArrayLike, queries: ArrayLike, metric: Metric = "cosine"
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
    """(n, 1) lengths, summed in float64 without a float64 copy of the matrix."""
    norms: np.ndarray = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=float))[:, None]
    return norms
