"""Batches of similar length, and the hidden states that are read from them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hf_cosdisc.encoding.network import Network
from hf_cosdisc.formula.pooling import pool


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
    # A CPU is fastest while a batch's activations stay in its cache.
    budget = 1024 if network.device.type == "cpu" else 32768
    batches: list[list[int]] = []
    texts = longest = 0
    for ids in sorted(sharing, key=lambda ids: (-len(ids), ids)):
        wasteful = len(ids) < 0.93 * longest and texts * longest >= budget // 4
        if (
            not batches
            or (texts + 1) * longest > budget
            or texts == batch_size
            or wasteful
            or (len(ids) < longest and not network.pads)
        ):
            batches.append([])
            texts, longest = 0, len(ids)
        batches[-1] += sharing[ids]
        texts += 1
    return batches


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
    return iter(pool(hidden, bags, [r.weights for r in readings]).split(1))
