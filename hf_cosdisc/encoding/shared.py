"""Embedding that is shared among processes and kept for the next fit."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.encoding.batches import Reading, plan, read_batch
from hf_cosdisc.encoding.cache import StateCache, default_cache
from hf_cosdisc.encoding.fingerprint import exact_digest
from hf_cosdisc.processes import gather, rank_and_size
from hf_cosdisc.progress import progress

_BATCHES_PER_EXCHANGE = 16


class SharedReader:
    """Reads like a Backbone, through a cache, with the batches dealt out among the processes.

    Every process must make the same calls, and each gets every result, on the CPU. `cache` is a
    folder, True for the default one, or False for none.
    """

    def __init__(self, backbone: Backbone, cache: bool | str | Path = True) -> None:
        self.backbone = backbone
        self.splitter, self.network = backbone.splitter, backbone.network
        self._folder = default_cache() if cache is True else Path(cache) if cache else None

    @cached_property
    def _digest(self) -> bytes:
        return exact_digest(self.backbone.encoder)

    def read(
        self,
        readings: Sequence[Reading],
        layers: Sequence[int],
        token_type: int = 0,
        batch_size: int | None = None,
    ) -> list[Tensor]:
        network = self.network
        cache = self._folder and StateCache(self._folder, self._digest, layers, token_type)
        states: list[Any] = cache.get(readings) if cache else [None] * len(readings)
        missing = sorted(set(gather([n for n, found in enumerate(states) if found is None])))
        # The plan ignores the number of processes, so the arithmetic is the same for any.
        batches = plan(network, [readings[n] for n in missing], batch_size)
        rank, size = rank_and_size()
        step = _BATCHES_PER_EXCHANGE * size
        with progress("Embedding", total=len(batches), unit="batch") as bar:
            for first in range(0, len(batches), step):
                mine: list[tuple[int, Tensor]] = []
                for batch in batches[first + rank : first + step : size]:
                    numbers = [missing[n] for n in batch]
                    found = read_batch(network, [readings[n] for n in numbers], layers, token_type)
                    mine += zip(numbers, (s.to("cpu", copy=True) for s in found), strict=True)
                    bar.update(min(size, len(batches) - bar.n))
                everyone = gather(mine)
                for number, state in everyone:
                    states[number] = state
                if cache:
                    cache.put((readings[number], state) for number, state in everyone)
        return [state.view(-1, len(layers), network.width) for state in states]


Reader = Backbone | SharedReader
