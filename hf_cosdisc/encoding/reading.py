"""A Batch's hidden states: from one process, or shared among several and kept on disk."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.encoding.batch import Batch, runs
from hf_cosdisc.encoding.cache import StateCache
from hf_cosdisc.encoding.fingerprint import exact_digest
from hf_cosdisc.encoding.network import Network
from hf_cosdisc.encoding.passes import plan, run, window_bytes, windows_of
from hf_cosdisc.errors import InputError
from hf_cosdisc.runtime.forks import cached_property
from hf_cosdisc.runtime.processes import gather, rank_and_size
from hf_cosdisc.runtime.progress import progress

_PASSES_PER_EXCHANGE = 16


@dataclass(frozen=True, eq=False)
class Reader:
    """Gives float32 states on the model's device. Each distinct input runs once."""

    network: Network

    def pooled(self, batch: Batch, layers: Sequence[int], batch_size: int | None = None) -> Tensor:
        """(uses, layers, width)."""
        states = self._read(batch, layers, True, batch_size)
        if torch.equal(batch.owners, torch.arange(len(batch))):
            return states
        pooled = states.new_zeros(len(batch), *states.shape[1:])
        return pooled.index_add_(0, batch.owners.to(states.device), states)

    def pieces(self, batch: Batch, layers: Sequence[int], batch_size: int | None = None) -> Tensor:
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
class DistributedReader(Reader):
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
        inputs = zlib.crc32(batch.ids.numpy().tobytes() + batch.lengths.numpy().tobytes())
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
    sizes = np.ones(len(batch.lengths), int) if pooled else batch.lengths.numpy()
    return sizes.cumsum() - sizes, sizes


def _keys(batch: Batch, layers: Sequence[int], pooled: bool) -> list[bytes]:
    """All that each window's states depend on, besides the model."""
    setting = repr((tuple(layers), batch.token_type, pooled)).encode()
    ids, weights = window_bytes(batch.ids, batch), window_bytes(batch.weights * pooled, batch)
    return [setting + own + weighed for own, weighed in zip(ids, weights, strict=True)]
