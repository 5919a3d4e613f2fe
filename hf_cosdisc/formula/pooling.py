"""Weighted sums of hidden states."""

from collections.abc import Sequence
from itertools import accumulate, chain

import torch
from torch import Tensor


def pool(
    layers: Sequence[Tensor], bags: Sequence[Sequence[int]], weights: Sequence[Sequence[float]]
) -> Tensor:
    """Sum each bag's rows of each (rows, width) layer, weighted: (bags, layers, width) float32."""
    device = layers[0].device
    rows = torch.tensor([*chain(*bags)], dtype=torch.long, device=device)
    flat = torch.tensor([*chain(*weights)], dtype=torch.float32, device=device)
    starts = torch.tensor([0, *accumulate(map(len, bags[:-1]))], device=device)
    sums = [
        torch.nn.functional.embedding_bag(
            rows, layer.float(), starts, mode="sum", per_sample_weights=flat
        )
        for layer in layers
    ]
    return torch.stack(sums, 1)
