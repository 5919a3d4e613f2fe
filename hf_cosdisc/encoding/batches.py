"""Batches of similar length, and the hidden states that are read from them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.encoding.network import Network
from hf_cosdisc.formula.pooling import pool

# The most pieces in a batch, and what a batch costs beyond its pieces, also in pieces.
_CPU, _ACCELERATOR = (1536, 128), (32768, 2048)
_LENGTHS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Reading:
    """What to take from one model input: a weighted sum of some pieces, or else every piece."""

    ids: tuple[int, ...]
    positions: Sequence[int] | None = None
    weights: Sequence[float] = ()


def plan(
    network: Network, readings: Sequence[Reading], batch_size: int | None = None
) -> list[list[int]]:
    """Group the readings' numbers into batches, longest first. Equal inputs share a batch."""
    sharing = defaultdict(list)
    for number, reading in enumerate(readings):
        sharing[reading.ids].append(number)
    inputs = sorted(sharing, key=lambda ids: (-len(ids), ids))
    budget, overhead = _CPU if network.device.type == "cpu" else _ACCELERATOR

    def batches_for(start: int, end: int) -> int:
        most = min(batch_size or budget, max(1, budget // len(inputs[start])))
        return -(-(end - start) // most)

    # Cut where the length changes, so that padding and the batches' overheads add up to least.
    cuts = [n for n, ids in enumerate(inputs) if not n or len(ids) < len(inputs[n - 1])]
    best = {0: (0, 0)}
    for number, end in enumerate([*cuts[1:], len(inputs)] if inputs else [], 1):
        starts = cuts[max(0, number - (_LENGTHS_AT_ONCE if network.pads else 1)) : number]
        best[end] = min(
            (best[s][0] + (end - s) * len(inputs[s]) + overhead * batches_for(s, end), s)
            for s in starts
        )
    batches, end = [], len(inputs)
    while end:
        start = best[end][1]
        for part in reversed(np.array_split(range(start, end), batches_for(start, end))):
            batches.append([number for n in part for number in sharing[inputs[n]]])
        end = start
    return batches[::-1]


def read_batch(
    network: Network, readings: Sequence[Reading], layers: Sequence[int], token_type: int
) -> Iterator[Tensor]:
    """Each reading's float32 states: (1, layers, width) if pooled, else (pieces, layers, width).

    The readings are all pooled or all whole.
    """
    inputs = list(dict.fromkeys(reading.ids for reading in readings))
    longest = max(map(len, inputs))
    start = {ids: number * longest for number, ids in enumerate(inputs)}
    if readings[0].positions is None:
        states = torch.stack(network(inputs, layers, token_type), 1).float()
        return (states[start[r.ids] : start[r.ids] + len(r.ids)] for r in readings)
    bags = [[start[r.ids] + p for p in r.positions or ()] for r in readings]
    wanted = sorted({row for bag in bags for row in bag})
    few = len(wanted) < len(inputs) * longest // 2
    rows = torch.tensor(wanted, device=network.device) if few else None
    hidden = network(inputs, layers, token_type, rows)
    return (own[None] for own in pool(hidden, bags, [r.weights for r in readings]))
