"""Exact search, in blocks."""

from collections.abc import Callable

import torch
from torch import Tensor

from hf_cosdisc.encoding.network import linear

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
    """The (n, k) best scores and their documents' numbers, in memory that is bounded."""
    k = min(k, len(documents))
    values, numbers = torch.empty(len(queries), k), torch.empty(len(queries), k, dtype=torch.long)
    for first in range(0, len(queries) if k else 0, _QUERIES_AT_ONCE):
        rows = slice(first, first + _QUERIES_AT_ONCE)
        step = max(k, _SCORES_AT_ONCE // len(queries[rows]))
        parts = [
            score(queries[rows], block).topk(min(k, len(block))) for block in documents.split(step)
        ]
        values[rows], places = torch.cat([part.values for part in parts], 1).topk(k)
        found = torch.cat([part.indices + n * step for n, part in enumerate(parts)], 1)
        numbers[rows] = found.gather(1, places)
    return values, numbers
