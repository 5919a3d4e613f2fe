"""Weighted sums of hidden states."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Weighting:
    """A word's pieces weigh (a / (a + frequency)) ** power, where a is `smoothing`.

    With `per_word` they share that weight, so that a rare word does not count once more for each
    piece that it is split into. Other pieces weigh a constant.
    """

    smoothing: float
    punctuation: float
    special: float
    power: float = 1.0
    per_word: bool = False

    def __post_init__(self) -> None:
        if self.smoothing <= 0 or min(self.punctuation, self.special, self.power) < 0:
            raise ValueError("weights must not be negative")

    def __call__(
        self, log_frequency: np.ndarray, special: np.ndarray, pieces: np.ndarray
    ) -> np.ndarray:
        """`log_frequency` is NaN for a piece of no word. `pieces` is how many its word has."""
        weights = (self.smoothing / (self.smoothing + np.exp2(log_frequency))) ** self.power
        weights = weights / pieces if self.per_word else weights
        return np.where(
            special, self.special, np.where(np.isnan(log_frequency), self.punctuation, weights)
        )


def pool(
    layers: Sequence[Tensor], bags: Sequence[Sequence[int]], weights: Sequence[Sequence[float]]
) -> Tensor:
    """Sum each bag's rows of each (rows, width) layer, weighted: (bags, layers, width) float32."""
    device = layers[0].device
    rows = torch.tensor([*chain(*bags)], dtype=torch.long, device=device)
    flat = torch.tensor([*chain(*weights)], dtype=torch.float32, device=device)
    starts = torch.tensor([0, *accumulate(map(len, bags[:-1]))], device=device)
    return torch.stack([sum_bags(layer.float(), rows, starts, flat) for layer in layers], 1)


def sum_bags(states: Tensor, rows: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of `states[rows]`, with a new bag from each of `starts`."""
    return torch.nn.functional.embedding_bag(
        rows, states, starts, mode="sum", per_sample_weights=weights
    )
