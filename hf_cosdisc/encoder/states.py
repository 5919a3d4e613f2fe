"""The Encoder: from a Batch to its hidden states, in forward passes of similar length."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from hf_cosdisc.encoder.cache import StateCache
from hf_cosdisc.encoder.kernels import NARROW_WIDTH
from hf_cosdisc.encoder.network import Network
from hf_cosdisc.encoder.weights import exact_digest
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.transform import pool
from hf_cosdisc.inputs.batch import Batch, runs
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.processes import gather, rank_and_size, side_by_side, within_memory
from hf_cosdisc.io.terminal import progress

# The most tokens in a pass, and the fixed cost of a pass, also in tokens. On a CPU, a small pass
# stays in the cache, and reuses the memory that the last one freed.
_CPU, _UNPADDED, _ACCELERATOR = (1536, 128), (512, 512), (32768, 2048)
# The most distinct lengths that are padded to one, which bounds the time that planning takes.
_LENGTHS_AT_ONCE = 64
_PASSES_PER_EXCHANGE = 16

# The numbers of the windows in one forward pass. Those in an inner list are equal, and run once.
Pass = list[list[int]]


@dataclass(frozen=True, eq=False)
class Encoder:
    """Gives float32 states on the model's device. `batch_size` is the most windows in a pass."""

    network: Network

    def pooled(self, batch: Batch, layers: Sequence[int], batch_size: int | None = None) -> Tensor:
        """(uses, layers, width): the sum of each use's token states, times `batch.weights`."""
        by_window = self._encode(batch, layers, True, batch_size)
        if torch.equal(batch.window_uses, torch.arange(len(batch))):
            return by_window
        by_use = by_window.new_zeros(len(batch), *by_window.shape[1:])
        return by_use.index_add_(0, batch.window_uses.to(by_window.device), by_window)

    def tokens(self, batch: Batch, layers: Sequence[int], batch_size: int | None = None) -> Tensor:
        """(tokens, layers, width)."""
        return self._encode(batch, layers, False, batch_size)

    def _encode(
        self, batch: Batch, layers: Sequence[int], pooled: bool, batch_size: int | None
    ) -> Tensor:
        """(rows, layers, width), with a row for each window if `pooled`, or else for each token."""
        network = self.network
        network.watch.check()
        first_rows, row_counts = _result_rows(batch, pooled)
        shape = row_counts.sum(), len(layers), network.width_of(layers)
        states = torch.empty(shape, device=network.device)
        passes = _plan_passes(network, batch, range(len(row_counts)), batch_size)
        with progress("Embedding", total=len(row_counts), unit="text") as bar:
            for part, part_states in _run_passes(network, batch, passes, layers, pooled):
                windows = np.concatenate(part)
                rows = torch.from_numpy(runs(first_rows[windows], row_counts[windows]))
                states[rows.to(states.device)] = part_states
                bar.update(len(windows))
        return states


@dataclass(frozen=True, eq=False)
class DistributedEncoder(Encoder):
    """Shares the passes among a launcher's processes, and caches the states in `folder`, if any.

    Every process must make the same calls, and each gets every result, on the CPU.
    """

    folder: Path | None

    @cached_property
    def _digest(self) -> bytes:
        return exact_digest(self.network.module, self.network.is_int8)

    def _encode(
        self, batch: Batch, layers: Sequence[int], pooled: bool, batch_size: int | None
    ) -> Tensor:
        network = self.network
        network.watch.check()
        first_rows, row_counts = _result_rows(batch, pooled)
        states = torch.empty(row_counts.sum(), len(layers), network.width_of(layers), device="cpu")
        by_window = np.split(states.numpy(), first_rows[1:]) if len(row_counts) else []
        cache = self.folder and StateCache(self.folder, self._digest)
        keys = _cache_keys(batch, layers, pooled) if cache else []
        missing = cache.fill(keys, by_window) if cache else list(range(len(row_counts)))
        checksum = zlib.crc32(batch.ids.numpy().tobytes() + batch.window_lengths.numpy().tobytes())
        if len(set(gather([checksum]))) > 1:
            raise InputError("The processes have different texts. Give each the whole input.")
        # The plan ignores the number of processes, so the arithmetic is the same for any.
        passes = _plan_passes(network, batch, sorted(set(gather(missing))), batch_size)
        rank, processes = rank_and_size()
        step, unfilled = _PASSES_PER_EXCHANGE * processes, set(missing)
        for first in progress("Embedding", range(0, len(passes), step), unit="part"):
            local_passes = passes[first + rank : first + step : processes]
            results = _run_passes(network, batch, local_passes, layers, pooled)
            for part, part_states in gather([(part, rows.cpu()) for part, rows in results]):
                windows = np.concatenate(part)
                states[runs(first_rows[windows], row_counts[windows])] = part_states
                unfilled.difference_update(windows.tolist())
                if cache:
                    cache.put((keys[window], by_window[window]) for window in windows)
            if cache:
                cache.trim()
        if unfilled:
            raise RuntimeError(f"No process sent states for {len(unfilled):,} of the inputs.")
        return states


def _plan_passes(
    network: Network, batch: Batch, windows: Sequence[int], batch_size: int | None
) -> list[Pass]:
    """Group `windows` into passes, longest first. The order of the uses makes no difference."""
    window_ids, windows_by_ids = _bytes_by_window(batch.ids, batch), defaultdict(list)
    for window in windows:
        windows_by_ids[window_ids[window]].append(window)
    inputs = sorted(sorted(windows_by_ids), key=len, reverse=True)
    lengths = [len(ids) // batch.ids.itemsize for ids in inputs]
    is_compute_bound = network.device.type == "cpu" and network.width >= NARROW_WIDTH
    on_cpu = _UNPADDED if network.skips_padding else _CPU
    max_tokens, pass_cost = on_cpu if is_compute_bound else _ACCELERATOR

    def pass_count(start: int, end: int) -> int:
        per_pass = min(batch_size or max_tokens, max(1, max_tokens // lengths[start]))
        return math.ceil((end - start) / per_pass)

    def cost(start: int, end: int) -> int:
        return (end - start) * lengths[start] + pass_cost * pass_count(start, end)

    # Dynamic programming cuts the inputs into groups, each padded to its longest, at least cost.
    # best[end] is that cost for inputs[:end], and where their last group starts.
    cuts = [n for n, length in enumerate(lengths) if n == 0 or length < lengths[n - 1]]
    lengths_at_once = _LENGTHS_AT_ONCE if network.can_pad else 1
    best = {0: (0, 0)}
    for number, end in enumerate([*cuts, len(inputs)][1:], 1):
        starts = cuts[max(0, number - lengths_at_once) : number]
        best[end] = min((best[start][0] + cost(start, end), start) for start in starts)
    passes, end = [], len(inputs)
    while end:
        start = best[end][1]
        for part in reversed(np.array_split(np.arange(start, end), pass_count(start, end))):
            passes.append([windows_by_ids[inputs[n]] for n in part.tolist()])
        end = start
    return passes[::-1]


def _run_passes(
    network: Network, batch: Batch, passes: list[Pass], layers: Sequence[int], pooled: bool
) -> Iterator[tuple[Pass, Tensor]]:
    """Each pass with its (rows, layers, width) states. One too large for memory comes in parts."""

    def forward(part: Pass) -> Tensor:
        if not network.learns or part in passes:
            return _states(network, batch, part, layers, pooled)
        # The parts' activations would add up to the whole's, so backpropagation recomputes them.
        arguments = network, batch, part, layers, pooled
        states: Tensor = checkpoint(_states, *arguments, use_reentrant=False)
        return states

    def padded_size(part: Pass) -> int:
        return len(part) * int(batch.window_lengths[part[0][0]])

    def in_parts(part: Pass) -> list[tuple[Pass, Tensor]]:
        return list(within_memory(forward, [part], padded_size))

    if network.skips_padding and network.width >= NARROW_WIDTH:
        return chain.from_iterable(side_by_side(in_parts, passes))
    return within_memory(forward, passes, padded_size)


def _states(
    network: Network, batch: Batch, part: Pass, layers: Sequence[int], pooled: bool
) -> Tensor:
    """Pad one pass, run it, and pick out or pool its tokens' states."""
    windows, distinct = np.concatenate(part), np.array([equal[0] for equal in part])
    lengths, starts = batch.window_lengths.numpy(), batch.window_starts.numpy()
    positions = np.arange(lengths[distinct].max())
    mask = positions < lengths[distinct, None]
    ids = batch.ids.numpy()[starts[distinct, None] + positions * mask]
    padded = torch.from_numpy(np.where(mask, ids, network.pad_id)), torch.from_numpy(mask).long()
    # Each token's row in the network's flattened output. Equal windows share their rows.
    first_rows = np.repeat(np.arange(len(part)) * len(positions), list(map(len, part)))
    rows = torch.from_numpy(runs(first_rows, lengths[windows]))
    if not pooled:
        hidden = network(*padded, layers, batch.token_type)
        return torch.stack([layer[rows.to(layer.device)].float() for layer in hidden], 1)
    weights = batch.weights.numpy()[runs(starts[windows], lengths[windows])]
    weighted = np.flatnonzero(weights)
    per_window = np.diff(np.searchsorted(weighted, lengths[windows].cumsum()), prepend=0)
    rows, are_few = rows[weighted], len(weighted) < ids.size // 2
    hidden = network(*padded, layers, batch.token_type, rows.unique() if are_few else None)
    return pool(hidden, rows, torch.from_numpy(per_window), torch.from_numpy(weights[weighted]))


def _result_rows(batch: Batch, pooled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each window's first row in the result, and how many rows it has."""
    counts = np.ones(len(batch.window_lengths), int) if pooled else batch.window_lengths.numpy()
    return counts.cumsum() - counts, counts


def _cache_keys(batch: Batch, layers: Sequence[int], pooled: bool) -> list[bytes]:
    """All that each window's states depend on, besides the model."""
    setting = repr((tuple(layers), batch.token_type, pooled)).encode()
    ids = _bytes_by_window(batch.ids, batch)
    weights = _bytes_by_window(batch.weights * pooled, batch)
    return [b"".join((setting, *window)) for window in zip(ids, weights, strict=True)]


def _bytes_by_window(values: Tensor, batch: Batch) -> list[bytes]:
    """Cut (tokens,) values into windows, as bytes, which can be hashed and sorted."""
    data = values.numpy().tobytes()
    ends = (batch.window_lengths.cumsum(0) * values.itemsize).tolist()
    return [data[start:end] for start, end in pairwise([0, *ends])]
