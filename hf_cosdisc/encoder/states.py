"""From a Batch to its hidden states, in forward passes of similar length."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hf_cosdisc.encoder.cache import StateCache
from hf_cosdisc.encoder.network import Network
from hf_cosdisc.encoder.weights import exact_digest
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.transform import pool
from hf_cosdisc.inputs.batch import Batch, runs
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.processes import gather, rank_and_size, within_memory
from hf_cosdisc.io.terminal import progress

# The most pieces in a pass, and what a pass costs beyond its pieces, also in pieces.
_CPU, _ACCELERATOR = (1536, 128), (32768, 2048)
_LENGTHS_AT_ONCE = 64

# The windows of one pass, by number. Those in one inner list have the same ids, and run once.
Pass = list[list[int]]


def windows_of(own: Pass) -> np.ndarray:
    return np.array([window for same in own for window in same])


def window_bytes(values: Tensor, batch: Batch) -> list[bytes]:
    """A value for each piece as a hashable value for each window."""
    data, ends = (
        values.numpy().tobytes(),
        (batch.window_lengths.cumsum(0) * values.itemsize).tolist(),
    )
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
        return len(part) * int(batch.window_lengths[part[0][0]])

    return within_memory(forward, passes, padded_size)


def _states(
    network: Network, batch: Batch, own: Pass, layers: Sequence[int], pooled: bool
) -> Tensor:
    windows, inputs = windows_of(own), np.array([same[0] for same in own])
    lengths, firsts = batch.window_lengths.numpy(), batch.window_starts.numpy()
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
    return pool(hidden, rows, torch.from_numpy(sizes), torch.from_numpy(weights[counted]))


_PASSES_PER_EXCHANGE = 16


@dataclass(frozen=True, eq=False)
class Encoder:
    """Gives float32 states on the model's device. Each distinct input runs once."""

    network: Network

    def pooled(self, batch: Batch, layers: Sequence[int], batch_size: int | None = None) -> Tensor:
        """(uses, layers, width)."""
        states = self._read(batch, layers, True, batch_size)
        if torch.equal(batch.window_uses, torch.arange(len(batch))):
            return states
        pooled = states.new_zeros(len(batch), *states.shape[1:])
        return pooled.index_add_(0, batch.window_uses.to(states.device), states)

    def tokens(self, batch: Batch, layers: Sequence[int], batch_size: int | None = None) -> Tensor:
        """(pieces, layers, width)."""
        return self._read(batch, layers, False, batch_size)

    def _read(
        self, batch: Batch, layers: Sequence[int], pooled: bool, batch_size: int | None
    ) -> Tensor:
        self.network.watch.check()
        firsts, sizes = _rows(batch, pooled)
        states = self._empty(sizes, layers, self.network.device)
        passes = plan(self.network, batch, range(len(sizes)), batch_size)
        with progress("Embedding", total=len(sizes), unit="text") as bar:
            for part, part_states in run(self.network, batch, passes, layers, pooled):
                windows = windows_of(part)
                rows = torch.from_numpy(runs(firsts[windows], sizes[windows])).to(states.device)
                states[rows] = part_states
                bar.update(len(windows))
        return states

    def _empty(self, sizes: np.ndarray, layers: Sequence[int], device: torch.device) -> Tensor:
        return torch.empty(sizes.sum(), len(layers), self.network.width_of(layers), device=device)


@dataclass(frozen=True, eq=False)
class DistributedEncoder(Encoder):
    """Deals the passes out among a launcher's processes, through a cache in `folder`, if any.

    Every process must make the same calls, and each gets every result, on the CPU.
    """

    folder: Path | None

    @cached_property
    def _digest(self) -> bytes:
        return exact_digest(self.network.module)

    def _read(
        self, batch: Batch, layers: Sequence[int], pooled: bool, batch_size: int | None
    ) -> Tensor:
        self.network.watch.check()
        firsts, sizes = _rows(batch, pooled)
        states = self._empty(sizes, layers, torch.device("cpu"))
        by_window = np.split(states.numpy(), firsts[1:]) if len(sizes) else []
        cache = self.folder and StateCache(self.folder, self._digest)
        keys = _keys(batch, layers, pooled) if cache else []
        missing = cache.fill(keys, by_window) if cache else list(range(len(sizes)))
        inputs = zlib.crc32(batch.ids.numpy().tobytes() + batch.window_lengths.numpy().tobytes())
        if len(set(gather([inputs]))) > 1:
            raise InputError("The processes have different texts. Give each the whole input.")
        # The plan ignores the number of processes, so the arithmetic is the same for any.
        passes = plan(self.network, batch, sorted(set(gather(missing))), batch_size)
        rank, size = rank_and_size()
        step, unfilled = _PASSES_PER_EXCHANGE * size, set(missing)
        for first in progress("Embedding", range(0, len(passes), step), unit="part"):
            mine = passes[first + rank : first + step : size]
            results = run(self.network, batch, mine, layers, pooled)
            for part, part_states in gather([(part, rows.cpu()) for part, rows in results]):
                windows = windows_of(part)
                states[runs(firsts[windows], sizes[windows])] = part_states
                unfilled.difference_update(windows.tolist())
                if cache:
                    cache.put((keys[window], by_window[window]) for window in windows)
            if cache:
                cache.trim()
        if unfilled:
            raise RuntimeError(f"No process sent states for {len(unfilled):,} of the inputs.")
        return states


def _rows(batch: Batch, pooled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each window's first row of the result, and how many rows it has."""
    sizes = np.ones(len(batch.window_lengths), int) if pooled else batch.window_lengths.numpy()
    return sizes.cumsum() - sizes, sizes


def _keys(batch: Batch, layers: Sequence[int], pooled: bool) -> list[bytes]:
    """All that each window's states depend on, besides the model."""
    setting = repr((tuple(layers), batch.token_type, pooled)).encode()
    ids, weights = window_bytes(batch.ids, batch), window_bytes(batch.weights * pooled, batch)
    return [setting + own + weighed for own, weighed in zip(ids, weights, strict=True)]
