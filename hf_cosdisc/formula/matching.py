"""Greedy matching of two texts' pieces."""

from dataclasses import dataclass

import torch
from torch import Tensor

_CELLS_AT_ONCE = 1 << 24


@dataclass(frozen=True, eq=False)
class Pieces:
    """One text: (pieces, width) unit vectors, and each one's α and weight."""

    vectors: Tensor
    alpha: Tensor
    weights: Tensor


def greedy_match(prediction: Pieces, reference: Pieces) -> Tensor:
    """Precision, recall and F1, with the discount and without: (2, 3). An empty text scores 0."""
    if not (len(prediction.vectors) and len(reference.vectors)):
        return torch.zeros(2, 3)
    step = max(1, _CELLS_AT_ONCE // len(reference.vectors))
    forward, backward = [], reference.vectors.new_zeros(2, len(reference.vectors))
    for vectors, alpha in zip(
        prediction.vectors.split(step), prediction.alpha.split(step), strict=True
    ):
        cosines = vectors @ reference.vectors.T
        matches = torch.stack([cosines / torch.outer(alpha, reference.alpha), cosines])
        forward.append(matches.amax(-1))
        backward = torch.maximum(backward, matches.amax(-2))
    return f1_of(torch.cat(forward, -1), prediction.weights, backward, reference.weights)


def f1_of(forward: Tensor, weights: Tensor, backward: Tensor, backward_weights: Tensor) -> Tensor:
    """Precision, recall and F1 from each piece's best match, along the last dimension.

    A match is held within [0, 1]. As α is at most 1, a copy scores 1 and nothing scores more.
    """
    precision, recall = _mean(forward, weights), _mean(backward, backward_weights)
    f1 = 2 * precision * recall / (precision + recall).clamp(min=1e-30)
    return torch.stack([precision, recall, f1], -1).clamp(max=1)


def _mean(matches: Tensor, weights: Tensor) -> Tensor:
    return (matches.clamp(0, 1) * weights).sum(-1) / weights.sum(-1).clamp(min=1e-30)
