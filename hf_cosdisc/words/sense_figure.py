"""A picture of a word's senses."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hf_cosdisc.auditing.drawing import LITERAL
from hf_cosdisc.errors import InputError
from hf_cosdisc.words.excerpts import around_target

_SHOWN, _MOST_PERIODS, _MARKERS = 6, 40, "o^sDv"


def sense_figure(
    vectors: np.ndarray,
    labels: np.ndarray,
    periods: Sequence[str],
    order: Sequence[str],
    examples: Sequence[str],
) -> Figure:
    """The largest senses have a colour and an example each. The others are grey."""
    when = np.array(periods or ["all uses"] * len(labels))
    names = order or when[:1].tolist()
    if not 0 < len(names) <= _MOST_PERIODS:
        raise InputError(f"A picture needs some uses, in up to {_MOST_PERIODS} periods.")
    groups = labels.clip(max=_SHOWN)
    colours = np.array([*map(colormaps["tab10"], range(_SHOWN)), (0.7, 0.7, 0.7, 1.0)])
    figure = Figure((9, 6), layout="constrained")
    places, bars = figure.subplots(1, 2, width_ratios=(2, 1))
    x, y = _on_a_plane(vectors).T
    for number, name in enumerate(names):
        own, marker = when == name, _MARKERS[number % len(_MARKERS)]
        places.scatter(x[own], y[own], 28, colours[groups[own]], marker=marker, alpha=0.8)
        shares = np.bincount(groups[own], minlength=len(colours)) / own.sum()
        bars.bar(number, shares, bottom=shares.cumsum() - shares, color=colours)
    places.set(xticks=[], yticks=[], title="the uses, on their two main axes")
    symbols = ["●▲■◆▼"[number % len(_MARKERS)] for number in range(len(names))]
    ticks = [f"{symbol} {name[-20:]}" for symbol, name in zip(symbols, names, strict=True)]
    bars.set_xticks(range(len(names)), ticks, rotation=90 * (len(names) > 2), **LITERAL)
    bars.set(title="shares", ylim=(0, 1))
    texts = [f"{n}: {around_target(own, 40)}" for n, own in enumerate(examples[:_SHOWN])]
    texts += [f"{len(examples) - _SHOWN} smaller senses"] * (len(examples) > _SHOWN)
    patches = [Patch(color=colour) for colour in colours[: len(texts)]]
    legend = figure.legend(patches, texts, loc="outside lower left", frameon=False)
    for text in legend.get_texts():
        text.set(**LITERAL)
    return figure


def _on_a_plane(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, -2:]
    places: np.ndarray = centred @ axes[:, ::-1]
    return places
