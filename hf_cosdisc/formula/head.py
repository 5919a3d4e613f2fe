"""From hidden states to vectors whose dot product is the discounted cosine."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hf_cosdisc.formula.discount import DiscountCurve
from hf_cosdisc.formula.transform import Transform


def discounted(vectors: Tensor, alpha: Tensor) -> Tensor:
    """x / (‖x‖ α). A zero vector stays zero."""
    return nn.functional.normalize(vectors, dim=-1, eps=1e-30) / alpha.unsqueeze(-1)


class Head(nn.Module):
    """pool → transform → normalise → ÷ α. Its buffers are the fit's tensors."""

    def __init__(
        self, transform: Transform, discount: DiscountCurve | None, most_alpha: float = math.inf
    ) -> None:
        super().__init__()
        self.discount, self.most_alpha = discount, most_alpha
        for name, tensor in vars(transform).items():
            self.register_buffer(name, tensor)

    @staticmethod
    def pool(layers: Sequence[Tensor], rows: Tensor, sizes: Tensor, weights: Tensor) -> Tensor:
        """Weighted sums of `rows` of each (rows, width) layer, in runs of `sizes` rows.

        The result is (runs, layers, width) float32.
        """
        rows, starts, weights = (
            x.to(layers[0].device) for x in (rows, sizes.cumsum(0) - sizes, weights)
        )
        sums = [
            nn.functional.embedding_bag(
                rows, layer.float(), starts, mode="sum", per_sample_weights=weights
            )
            for layer in layers
        ]
        return torch.stack(sums, 1)

    def forward(
        self, states: Tensor, log_frequency: Tensor, is_stop: Tensor | None = None
    ) -> Tensor:
        """(n, layers, width) states and (n,) log2 frequencies to (n, width) vectors."""
        vectors = Transform(**dict(self.named_buffers()))(states)
        return discounted(vectors, self.alpha(log_frequency, is_stop).to(vectors))

    def alpha(self, log_frequency: Tensor, is_stop: Tensor | None = None) -> Tensor:
        """A frequency of NaN, which punctuation has, counts as the highest."""
        if self.discount is None:
            return torch.ones_like(log_frequency)
        is_stop = torch.zeros_like(log_frequency, dtype=torch.bool) if is_stop is None else is_stop
        return self.discount(log_frequency.nan_to_num(), is_stop).clamp(max=self.most_alpha)

    def lengths(self, log_frequency: Tensor, is_stop: Tensor | None = None) -> Tensor:
        """The norms of the vectors for these frequencies: what becomes of a unit vector."""
        units = torch.ones_like(log_frequency)[..., None]
        return discounted(units, self.alpha(log_frequency, is_stop))[..., 0]

    def longest(self) -> float:
        """The greatest norm that a vector can have. α is monotone, so it is at either extreme."""
        ends, is_stop = torch.tensor([-64.0, 0.0] * 2), torch.tensor([False, False, True, True])
        return float(self.lengths(ends, is_stop).max())
