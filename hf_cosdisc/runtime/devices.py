"""Which device to use, and going on when its memory runs out."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch

from hf_cosdisc.errors import is_out_of_memory

Group = TypeVar("Group", list[Any], torch.Tensor)
Result = TypeVar("Result")


def default_device() -> str | torch.device:
    """The device that $COSDISC_DEVICE names, or else the accelerator, or else the CPU."""
    named = os.environ.get("COSDISC_DEVICE")
    return named or torch.accelerator.current_accelerator(check_available=True) or "cpu"


def within_memory(
    work: Callable[[Group], Result], groups: Iterable[Group], size: Callable[[Group], int]
) -> Iterator[tuple[Group, Result]]:
    """Each group with its result, in order. A group that runs out of memory is done in halves.

    From then on, groups of more than half its `size` are halved before they are tried. A single
    item that does not fit raises torch's error.
    """
    limit = math.inf
    for whole in groups:
        waiting = [whole]
        while waiting:
            group = waiting.pop()
            if len(group) > 1 and size(group) > limit:
                waiting += [group[len(group) // 2 :], group[: len(group) // 2]]
                continue
            try:
                result = work(group)
            except (RuntimeError, MemoryError) as error:
                if len(group) == 1 or not is_out_of_memory(error):
                    raise
                limit = size(group) / 2
                waiting.append(group)  # Not retried here, where the error still holds tensors.
            else:
                yield group, result
