"""Running under `accelerate launch` or `torchrun`."""

import os
from collections.abc import Sequence
from typing import TypeVar

import torch

T = TypeVar("T")


def join(device: str | torch.device | None = None) -> str | torch.device | None:
    """Join the launcher's processes, if there is a launcher. Returns this process's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return device
    from accelerate import PartialState

    # Unless told that this is a CPU run, Accelerate makes every process a lone rank 0.
    on_cpu = str(device) == "cpu" or not torch.accelerator.is_available()
    own: torch.device = PartialState(cpu=on_cpu).device
    return own


def rank_and_size() -> tuple[int, int]:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return 0, 1
    return torch.distributed.get_rank(), torch.distributed.get_world_size()


def gather(items: list[T]) -> list[T]:
    """Every process's items, in order of rank. A process may bring none."""
    if rank_and_size()[1] == 1:
        return items
    from accelerate import PartialState
    from accelerate.utils import gather_object

    PartialState()
    return list(gather_object(items))


def averaged(tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """The mean of each tensor over the processes, in one exchange."""
    if (size := rank_and_size()[1]) == 1:
        return tensors
    from accelerate.utils import reduce

    total = reduce(torch.cat([own.flatten() for own in tensors]), "sum")
    parts = (total / size).split([own.numel() for own in tensors])
    return [part.view_as(own) for part, own in zip(parts, tensors, strict=True)]
