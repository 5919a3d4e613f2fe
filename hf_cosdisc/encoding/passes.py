"""Cutting a Batch into forward passes of similar length, and running one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hf_cosdisc.encoding.batch import Batch, runs
from hf_cosdisc.encoding.network import Network
from hf_cosdisc.formula.head import Head
from hf_cosdisc.runtime.devices import within_memory

# The most pieces in a pass, and what a pass costs beyond its pieces, also in pieces.
_CPU, _ACCELERATOR = (1536, 128), (32768, 2048)
_LENGTHS_AT_ONCE = 64

# The windows of one pass, by number. Those in one inner list have the same ids, and run once.
Pass = list[list[int]]


def windows_of(own: Pass) -> np.ndarray:
    return np.array([window for same in own for window in same])


def window_bytes(values: Tensor, batch: Batch) -> list[bytes]:
    """A value for each piece as a hashable value for each window."""
    data, ends = values.numpy().tobytes(), (batch.lengths.cumsum(0) * values.itemsize).tolist()
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def plan(
    network: Network, batch: Batch, windows: Sequence[int], batch_size: int | None = None
) -> list[Pass]:
    """Passes over `windows`, longest first, whatever the order of the uses."""
    ids, sharing = window_bytes(batch.ids, batch), defaultdict(list)
    for window in windows:
        sharing[ids[window]].append(window)
    inputs = sorted(sorted(sharing), key=len, reverse=True)
    lengths = [len(own) // batch.ids.itemsize for own in inputs]
    is_costly = network.device.type == "cpu" and network.width >= 128
    budget, overhead = _CPU if is_costly else _ACCELERATOR

    def passes_for(start: int, end: int) -> int:
        most = min(batch_size or budget, max(1, budget // lengths[start]))
        return -(-(end - start) // most)

    def cost(start: int, end: int) -> int:
        return best[start][0] + (end - start) * lengths[start] + overhead * passes_for(start, end)

    # Cut where the length changes, so that padding and the passes' overheads add up to least.
    cuts = [n for n, length in enumerate(lengths) if not n or length < lengths[n - 1]]
    best = {0: (0, 0)}
    for number, end in enumerate([*cuts[1:], len(inputs)] if inputs else [], 1):
        starts = cuts[max(0, number - (_LENGTHS_AT_ONCE if network.pads else 1)) : number]
        best[end] = min((cost(start, end), start) for start in starts)
    passes, end = [], len(inputs)
    while end:
        start = best[end][1]
        for part in reversed(np.array_split(np.arange(start, end), passes_for(start, end))):
            passes.append([sharing[inputs[n]] for n in part.tolist()])
        end = start
    return passes[::-1]


def run(
    network: Network, batch: Batch, passes: list[Pass], layers: Sequence[int], pooled: bool
) -> Iterator[tuple[Pass, Tensor]]:
    """Each pass with its float32 states, (rows, layers, width). One that does not fit in memory
    comes in parts. There is a row for each window if `pooled`, and else for each piece."""

    def forward(part: Pass) -> Tensor:
        if not network.learns or part in passes:
            return _states(network, batch, part, layers, pooled)
        # The parts' activations would add up to the whole's, so backpropagation recomputes them.
        arguments = network, batch, part, layers, pooled
        states: Tensor = checkpoint(_states, *arguments, use_reentrant=False)
        return states

    def padded_size(part: Pass) -> int:
        return len(part) * int(batch.lengths[part[0][0]])

    return within_memory(forward, passes, padded_size)


def _states(
    network: Network, batch: Batch, own: Pass, layers: Sequence[int], pooled: bool
) -> Tensor:
    windows, inputs = windows_of(own), np.array([same[0] for same in own])
    lengths, firsts = batch.lengths.numpy(), batch.firsts.numpy()
    places = np.arange(lengths[inputs].max())
    mask = places < lengths[inputs, None]
    ids = np.where(mask, batch.ids.numpy()[firsts[inputs, None] + places * mask], network.pad_id)
    padded = torch.from_numpy(ids), torch.from_numpy(mask).long()
    row_starts = np.repeat(np.arange(len(own)) * len(places), list(map(len, own)))
    rows = torch.from_numpy(runs(row_starts, lengths[windows]))
    if not pooled:
        hidden = network(*padded, layers, batch.token_type)
        return torch.stack([layer[rows.to(layer.device)].float() for layer in hidden], 1)
    weights = batch.weights.numpy()[runs(firsts[windows], lengths[windows])]
    counted = np.flatnonzero(weights)
    sizes = np.diff(np.searchsorted(counted, lengths[windows].cumsum()), prepend=0)
    rows, are_few = rows[counted], len(counted) < ids.size // 2
    hidden = network(*padded, layers, batch.token_type, rows.unique() if are_few else None)
    return Head.pool(hidden, rows, torch.from_numpy(sizes), torch.from_numpy(weights[counted]))
