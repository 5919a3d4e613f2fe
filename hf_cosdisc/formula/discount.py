"""α, the factor that a vector's norm is multiplied by.

    cos_α(x, y) = x·y / (‖x‖ α(x) ‖y‖ α(y))

α falls as a word gets more frequent. Frequencies here are log2 of a word's share of its corpus.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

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


def piece_discount(m: float) -> ExponentialDiscount:
    """For level `tokens`: α is 1 for words of under one in a million, and falls from there."""
    return ExponentialDiscount(m, pivot=-20.0, low=-20.0, high=-5.0)


DiscountCurve = PaperDiscount | ExponentialDiscount
