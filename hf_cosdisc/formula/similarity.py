"""Scores for vectors that a user gives, as lists, arrays or tensors."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.formula.discount import discounted

Vectors = ArrayLike | Tensor | Sequence[Tensor]
Listed = np.ndarray | Sequence[float] | Sequence[Sequence[float]]
Scores = np.ndarray | Tensor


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
        raise InputError(f"Expected an array of numbers: {first_line(error)}") from error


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
