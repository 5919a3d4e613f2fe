"""How an adapter is trained."""

import math
from dataclasses import dataclass

from hf_cosdisc.errors import InputError


@dataclass(frozen=True)
class Tuning:
    """The settings of `method="tuned"`.

    Args:
        epochs: Passes over each training set, times its weight in `set_weights`.
        batch_size: Pairs, or sense-tagged texts, in a step of each process.
        rank, learning_rate: LoRA's rank, and AdamW's highest rate.
        discount: Whether α is in the loss and in the fit.
        bfloat16: Train in bfloat16, which is quicker on GPUs and on processors that have it.

    Example:
        >>> Tuning(epochs=3, bfloat16=True)
    """

    epochs: float = 2.0
    batch_size: int = 24
    rank: int = 8
    learning_rate: float = 1e-3
    discount: bool = True
    bfloat16: bool = False

    def __post_init__(self) -> None:
        for name in "epochs", "batch_size", "rank", "learning_rate":
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be above 0, not {getattr(self, name)}.")
