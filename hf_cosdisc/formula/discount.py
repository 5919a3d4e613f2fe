"""The formula: α, and the Head that divides each unit vector by it.

cos_α(x, y) = x·y / (‖x‖ α(x) ‖y‖ α(y))

α falls as a word gets more frequent. Frequencies here are log2 of a word's share of its corpus.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from hf_cosdisc.formula.transform import Transform

PAPER_CORPUS_WORDS = 772_855_468
SMALLEST_ALPHA = 0.05


@dataclass(frozen=True)
class Line:
    """α = 1 + m (b − log2 count), with counts in a corpus the size of the paper's."""

    m: float
    b: float

    def __call__(self, log_frequency: Tensor) -> Tensor:
        log_count = log_frequency + math.log2(PAPER_CORPUS_WORDS)
        return (1 + self.m * (self.b - log_count)).clamp(min=SMALLEST_ALPHA)


@dataclass(frozen=True)
class PaperDiscount:
    """One line for stop words and one for the rest."""

    stop: Line
    other: Line
    kind: Literal["paper"] = "paper"

    def __call__(self, log_frequency: Tensor, is_stop: Tensor) -> Tensor:
        return torch.where(is_stop, self.stop(log_frequency), self.other(log_frequency))


@dataclass(frozen=True)
class ExponentialDiscount:
    """log α = m (pivot − log frequency), level outside the frequencies that it was fitted on."""

    m: float
    pivot: float
    low: float
    high: float
    kind: Literal["exponential"] = "exponential"

    def __call__(self, log_frequency: Tensor, is_stop: Tensor | None = None) -> Tensor:
        alpha = torch.exp(self.m * (self.pivot - log_frequency.clamp(self.low, self.high)))
        return alpha.clamp(SMALLEST_ALPHA, 1 / SMALLEST_ALPHA)


def token_discount(m: float) -> ExponentialDiscount:
    """For level `tokens`: α is 1 for words of under one in a million, and falls from there."""
    return ExponentialDiscount(m, pivot=-20.0, low=-20.0, high=-5.0)


DiscountCurve = PaperDiscount | ExponentialDiscount


def discounted(vectors: Tensor, alpha: Tensor) -> Tensor:
    """x / (‖x‖ α). A zero vector stays zero."""
    return nn.functional.normalize(vectors, dim=-1, eps=1e-30) / alpha.unsqueeze(-1)


class Head(nn.Module):
    """pool → transform → normalise → ÷ α. Its buffers are the fit's tensors.

    `discounts` are those of single languages. `dense` is what a sentence model does to its pooled
    vector, if anything.
    """

    def __init__(
        self,
        transform: Transform,
        discount: DiscountCurve | None,
        discounts: Mapping[str, DiscountCurve] | None = None,
        max_alpha: float = math.inf,
        dense: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.discount, self.discounts = discount, dict(discounts or {})
        self.max_alpha, self.dense = max_alpha, dense
        for name, tensor in vars(transform).items():
            self.register_buffer(name, tensor)

    def forward(
        self,
        states: Tensor,
        log_frequency: Tensor,
        is_stop: Tensor | None = None,
        languages: np.ndarray | None = None,
    ) -> Tensor:
        """(n, layers, width) states, and (n,) facts about their words, to (n, width) vectors."""
        vectors = self.transformed(states)
        return discounted(vectors, self.alpha(log_frequency, is_stop, languages).to(vectors))

    def transformed(self, states: Tensor) -> Tensor:
        vectors = Transform(**dict(self.named_buffers(recurse=False)))(states)
        if self.dense is None:
            return vectors
        features = {"sentence_embedding": vectors.to(next(self.dense.parameters()))}
        projected: Tensor = self.dense(features)["sentence_embedding"].to(vectors)
        return projected

    def alpha(
        self,
        log_frequency: Tensor,
        is_stop: Tensor | None = None,
        languages: np.ndarray | None = None,
    ) -> Tensor:
        """A frequency of NaN, which punctuation has, counts as the highest."""
        log_frequency, alpha = log_frequency.nan_to_num(), torch.ones_like(log_frequency)
        is_stop = alpha < 0 if is_stop is None else is_stop
        if self.discount is not None:
            alpha = self.discount(log_frequency, is_stop)
        for language, discount in self.discounts.items():
            if languages is not None and (is_own := torch.from_numpy(languages == language)).any():
                alpha = torch.where(is_own, discount(log_frequency, is_stop), alpha)
        return alpha.clamp(max=self.max_alpha)

    def norms(
        self,
        log_frequency: Tensor,
        is_stop: Tensor | None = None,
        languages: np.ndarray | None = None,
    ) -> Tensor:
        """The norms of the vectors for such words: what becomes of a unit vector."""
        units = torch.ones_like(log_frequency)[..., None]
        return discounted(units, self.alpha(log_frequency, is_stop, languages))[..., 0]

    def max_norm(self) -> float:
        """The greatest norm that a vector can have. α is monotone, so it is at either extreme."""
        ends, is_stop = torch.tensor([-64.0, 0.0] * 2), torch.tensor([False, False, True, True])
        languages = (np.array([code] * 4) for code in ["", *self.discounts])
        return max(float(self.norms(ends, is_stop, own).max()) for own in languages)

    def as_distance(self, scores: np.ndarray | float) -> np.ndarray:
        """From 0, for the highest score that there can be, to 2."""
        distances: np.ndarray = np.clip(1 - np.divide(scores, self.max_norm() ** 2), 0, 2)
        return distances
