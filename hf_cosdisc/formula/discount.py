"""The discounted cosine of Wannasuphoprasit, Zhou and Bollegala (2023).

    cos_α(x, y) = x·y / (‖x‖ α(x) ‖y‖ α(y))

The right side is the dot product of x / (‖x‖ α(x)) with y / (‖y‖ α(y)). So α is applied to each
vector alone, in `discounted`, and a pair's score is a plain dot product. Only while α is being
fitted does `training/` divide the pairs' stored cosines by it instead, which comes to the same.

α falls as a word gets more frequent, which raises the scores of frequent words. `log_frequency` is
log2 of a word's share of its corpus: −20 for a word of one in a million.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.formula.transform import Transform

PAPER_CORPUS_WORDS = 772_855_468
SMALLEST_ALPHA = 0.05
Vectors = ArrayLike | Tensor | Sequence[Tensor]
Listed = np.ndarray | Sequence[float] | Sequence[Sequence[float]]
Scores = np.ndarray | Tensor


def discounted(vectors: Tensor, alpha: Tensor) -> Tensor:
    """x / (‖x‖ α(x)), for (n, width) vectors and their (n,) α. A zero vector stays zero."""
    return nn.functional.normalize(vectors, dim=-1, eps=1e-30) / alpha.unsqueeze(-1)


@dataclass(frozen=True)
class Line:
    """The paper's α = 1 + m (b − log2 count), with counts in a corpus the size of the paper's."""

    m: float
    b: float

    def __call__(self, log_frequency: Tensor) -> Tensor:
        log_count = log_frequency + math.log2(PAPER_CORPUS_WORDS)
        return (1 + self.m * (self.b - log_count)).clamp(min=SMALLEST_ALPHA)


@dataclass(frozen=True)
class PaperDiscount:
    """α as the paper has it: one line for stop words, and one for all other words."""

    stop: Line
    other: Line
    kind: Literal["paper"] = "paper"

    def __call__(self, log_frequency: Tensor, is_stop: Tensor) -> Tensor:
        return torch.where(is_stop, self.stop(log_frequency), self.other(log_frequency))


@dataclass(frozen=True)
class ExponentialDiscount:
    """α = exp(m (pivot − log_frequency)), which every method but the paper's uses.

    It is constant below `low` and above `high`, the ends of the range that it was fitted on.
    """

    m: float
    pivot: float
    low: float
    high: float
    kind: Literal["exponential"] = "exponential"

    def __call__(self, log_frequency: Tensor, is_stop: Tensor | None = None) -> Tensor:
        alpha = torch.exp(self.m * (self.pivot - log_frequency.clamp(self.low, self.high)))
        return alpha.clamp(SMALLEST_ALPHA, 1 / SMALLEST_ALPHA)


DiscountCurve = PaperDiscount | ExponentialDiscount


def token_discount(m: float) -> ExponentialDiscount:
    """For level `tokens`: α is 1 for words of under one in a million, and falls from there."""
    return ExponentialDiscount(m, pivot=-20.0, low=-20.0, high=-5.0)


class Head(nn.Module):
    """Turns pooled hidden states into vectors whose dot product is cos_α.

    `discounts` has a curve for each language that has its own, and `discount` serves the rest.
    Without either, α is 1. `dense` is what a sentence model does after its pooling, if anything.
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
        self.discount = discount
        self.discounts = dict(discounts or {})
        self.max_alpha = max_alpha
        self.dense = dense
        # As buffers, the transform's tensors follow the module to another device.
        for name, tensor in vars(transform).items():
            self.register_buffer(name, tensor)

    def forward(
        self,
        states: Tensor,
        log_frequency: Tensor,
        is_stop: Tensor | None = None,
        languages: np.ndarray | None = None,
    ) -> Tensor:
        """(n, width) vectors, from (n, layers, width) states and (n,) facts about their words."""
        x = self.transformed(states)
        alpha = self.alpha(log_frequency.to(x.device), is_stop, languages)
        return discounted(x, alpha.to(x))

    def transformed(self, states: Tensor) -> Tensor:
        """The formula's x: (n, width) vectors that are not yet normalised or discounted."""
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
        """The formula's α(x). A frequency of NaN, which punctuation has, counts as the highest."""
        log_frequency = log_frequency.nan_to_num(nan=0.0)  # log2(1)
        if is_stop is None:
            is_stop = torch.zeros_like(log_frequency, dtype=torch.bool)
        is_stop = is_stop.to(log_frequency.device)
        alpha = torch.ones_like(log_frequency)
        if self.discount is not None:
            alpha = self.discount(log_frequency, is_stop)
        if languages is not None:
            for language, discount in self.discounts.items():
                if (in_language := languages == language).any():
                    rows = torch.from_numpy(in_language).to(alpha.device)
                    alpha = torch.where(rows, discount(log_frequency, is_stop), alpha)
        return alpha.clamp(max=self.max_alpha)

    def norms(
        self,
        log_frequency: Tensor,
        is_stop: Tensor | None = None,
        languages: np.ndarray | None = None,
    ) -> Tensor:
        """1 / α, which is the norm of such a word's discounted vector."""
        return 1 / self.alpha(log_frequency, is_stop, languages)

    def max_norm(self) -> float:
        """The greatest norm that a vector can have. α is monotone, so it is at either extreme."""
        extremes = torch.tensor([-64.0, 0.0, -64.0, 0.0])
        is_stop = torch.tensor([False, False, True, True])
        return max(
            float(self.norms(extremes, is_stop, np.full(4, language)).max())
            for language in ["", *self.discounts]
        )

    def as_distance(self, scores: np.ndarray | float) -> np.ndarray:
        """Scores as distances, from 0 for the highest score that there can be, to 2."""
        distances: np.ndarray = np.clip(1 - np.divide(scores, self.max_norm() ** 2), 0, 2)
        return distances


@overload
def discounted_cos_sim(a: Tensor, b: Vectors, alpha_a: Vectors, alpha_b: Vectors) -> Tensor: ...
@overload
def discounted_cos_sim(a: Listed, b: Listed, alpha_a: Vectors, alpha_b: Vectors) -> np.ndarray: ...
@overload
def discounted_cos_sim(a: Vectors, b: Vectors, alpha_a: Vectors, alpha_b: Vectors) -> Scores: ...
def discounted_cos_sim(a: Vectors, b: Vectors, alpha_a: Vectors, alpha_b: Vectors) -> Scores:
    """The discounted cosine, a·b / (‖a‖ α_a ‖b‖ α_b), for vectors and α of your own.

    Args:
        a, b: Raw vectors, (n, d) and (m, d).
        alpha_a, alpha_b: One positive number, or one for each vector.

    Returns:
        The (n, m) scores: a tensor if `a` or `b` is one, and else a NumPy array.

    Example:
        >>> discounted_cos_sim([[3, 4]], [[4, 3]], 0.9, 1.1)
    """
    left, right = matrices(a, b)
    left = discounted(left, _alphas(alpha_a, left))
    right = discounted(right, _alphas(alpha_b, right))
    return _like(left @ right.T, a, b)


def dot(a: Vectors, b: Vectors) -> Scores:
    """The (n, m) matrix of dot products."""
    left, right = matrices(a, b)
    return _like(left @ right.T, a, b)


def dot_pairwise(a: Vectors, b: Vectors) -> Scores:
    """The (n,) dot products of corresponding rows."""
    left, right = matrices(a, b)
    if len(left) != len(right):
        raise InputError(f"Cannot pair {len(left)} vectors with {len(right)}.")
    return _like((left * right).sum(-1), a, b)


def _tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
        return torch.stack(list(value))
    try:
        return torch.from_numpy(np.require(value, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Expected an array of numbers, such as encode gives ({first_line(error)}). "
            "To score texts, use compare."
        ) from error


def matrices(a: Vectors, b: Vectors) -> tuple[Tensor, Tensor]:
    """Two sets of vectors as checked float tensors on one device."""
    left, right = torch.atleast_2d(_tensor(a)), torch.atleast_2d(_tensor(b))
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[1]:
        raise InputError(
            f"Expected (n, d) and (m, d) vectors, got {tuple(left.shape)} and {tuple(right.shape)}."
        )
    device = right.device if left.is_cpu else left.device
    # Only what is on the device already may ask for float64, which Apple's GPUs lack.
    dtypes = [side.dtype for side in (left, right) if side.device == device]
    dtype = torch.float64 if torch.float64 in dtypes else torch.float32
    return left.to(device, dtype), right.to(device, dtype)


def _alphas(value: Any, vectors: Tensor) -> Tensor:
    alpha = _tensor(value).to(vectors).flatten()
    if len(alpha) not in (1, len(vectors)):
        raise InputError(f"Got {len(alpha)} values of α for {len(vectors)} vectors.")
    if not (alpha.isfinite() & (alpha > 0)).all():
        raise InputError("α must be positive and finite.")
    return alpha


def _like(result: Tensor, *inputs: Vectors) -> Scores:
    """`result` as a tensor if any input is a tensor or a list of them, and else as an array."""
    firsts = [x[0] if isinstance(x, list | tuple) and x else x for x in inputs]
    return result if any(isinstance(x, Tensor) for x in firsts) else result.numpy()
