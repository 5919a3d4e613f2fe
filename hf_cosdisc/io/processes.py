"""Which device to use, and running under `accelerate launch` or `torchrun`.

Accelerate sets up the process group. Ranks and every exchange then come from `torch.distributed`
alone, since the two libraries can disagree on whether there is a group.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

from hf_cosdisc.errors import is_out_of_memory

T = TypeVar("T")
Group = TypeVar("Group", list[Any], np.ndarray)
Result = TypeVar("Result")
_SECONDS_TO_START = 60

# OpenMP's threads do not survive a fork, and a child that waits for them hangs. So a forked worker
# computes on one thread, as those of torch's DataLoader do. Windows does not fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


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


def side_by_side(work: Callable[[T], Result], items: Sequence[T]) -> Iterator[Result]:
    """`map(work, items)`, by a few Python threads that divide torch's threads among them.

    Threads that share one small operation spend much of their time waiting for each other. More
    than four workers would wait for Python instead.
    """
    threads = torch.get_num_threads()
    workers = max(count for count in (1, 2, 3, 4) if threads % count == 0)
    # Only under OpenMP does each thread have a count of its own. Autocast would not be inherited.
    can_divide = torch.backends.openmp.is_available() and not torch.is_autocast_enabled("cpu")
    if workers == 1 or len(items) < 3 * workers or not can_divide:
        yield from map(work, items)
        return
    started = threading.Barrier(workers)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # A thread's first call sets its count to the default.
        torch.set_num_threads(threads // workers)
        started.wait(_SECONDS_TO_START)  # So that each worker gets one of these calls.

    with ThreadPoolExecutor(workers) as pool:
        try:
            list(pool.map(take_share, range(workers)))
        finally:
            torch.set_num_threads(threads)  # The workers changed the default for new threads too.
        yield from pool.map(work, items)


def join(device: str | torch.device | None = None) -> str | torch.device | None:
    """Join the launcher's processes, if there is a launcher. Returns this process's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return device
    from accelerate import PartialState

    # Unless told to use the CPU for these two, Accelerate makes every process a lone rank 0.
    device = device or default_device()
    exchanges_on_cpu = str(device).partition(":")[0] in ("cpu", "mps")
    assigned: torch.device = PartialState(cpu=exchanges_on_cpu).device
    return device if exchanges_on_cpu else assigned


def rank_and_size() -> tuple[int, int]:
    if not (distributed.is_available() and distributed.is_initialized()):
        return 0, 1
    return distributed.get_rank(), distributed.get_world_size()


def gather(items: list[T]) -> list[T]:
    """Every process's items, in order of rank. A process may bring none."""
    if (size := rank_and_size()[1]) == 1:
        return items
    by_rank: list[Any] = [None] * size
    distributed.all_gather_object(by_rank, items)
    return [item for rank_items in by_rank for item in rank_items]


def averaged(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The mean of each tensor over the processes, in one exchange."""
    if (size := rank_and_size()[1]) == 1:
        return tensors
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    total = flat.cpu() if distributed.get_backend() == "gloo" else flat
    distributed.all_reduce(total)
    means = (total.to(flat.device) / size).split([tensor.numel() for tensor in tensors])
    return [mean.view_as(tensor) for mean, tensor in zip(means, tensors, strict=True)]
