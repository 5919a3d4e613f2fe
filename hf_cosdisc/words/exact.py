"""Exact search, in blocks."""

from collections.abc import Callable

import torch
from torch import Tensor

from hf_cosdisc.encoding.kernels import linear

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
