"""Drawing senses and change. Importing this loads matplotlib."""

import math
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from hf_cosdisc.auditing.figures import BLACK, BLUE, LITERAL, ORANGE, add_key
from hf_cosdisc.errors import InputError
from hf_cosdisc.words.senses import Senses, around_target

if TYPE_CHECKING:
    from hf_cosdisc.words.change import ChangeRanking, WordChange

# The largest senses have a colour each. Periods have a marker each, if there are enough.
_COLOURED_SENSES, _MARKERS = 6, "o^sDv"
_MAX_BARS, _RANKED_WORDS, _TRAJECTORIES = 100, 25, 9
_CHANGE = "change, with its 95% interval"


def senses_figure(result: Senses) -> Figure:
    """The uses on their first two principal axes, beside a bar of each period's uses."""
    periods = np.array(result.periods or ["all uses"] * len(result.labels))
    names = result.period_names or periods[:1].tolist()
    if not 0 < len(names) <= _MAX_BARS:
        raise InputError(f"A picture needs some uses, in up to {_MAX_BARS} periods.")
    grey = (0.7, 0.7, 0.7, 1.0)
    colours = np.array([*map(colormaps["tab10"], range(_COLOURED_SENSES)), grey])
    colour_of = result.labels.clip(max=_COLOURED_SENSES)
    centred = result.vectors - result.vectors.mean(0)
    y, x = (centred @ np.linalg.eigh(centred.T @ centred)[1][:, -2:]).T
    in_period = [periods == name for name in names]
    counts = np.array([np.bincount(colour_of[rows], minlength=len(colours)) for rows in in_period])

    figure = Figure((9, max(5.5, 2.2 + 0.2 * len(names))), layout="constrained")
    scatter, bars = figure.subplots(1, 2)
    labels, has_markers = _short(names), 1 < len(names) <= len(_MARKERS)
    for number, rows in enumerate(in_period):
        marker = _MARKERS[number if has_markers else 0]
        scatter.scatter(x[rows], y[rows], 24, colours[colour_of[rows]], marker=marker, alpha=0.8)
        scatter.scatter([], [], 24, BLACK, marker=marker)
        sizes, total = counts[number], rows.sum()
        bar = bars.barh(number, sizes, 0.7, sizes.cumsum() - sizes, color=colours)
        has_room = sizes > 0.12 * counts.sum(1).max()
        shares = np.where(has_room, [f"{size / total:.0%}" for size in sizes], "").tolist()
        bars.bar_label(bar, shares, label_type="center", color="white", size=8, weight="bold")
    scatter.set(xticks=[], yticks=[], title="the uses, on their two main axes")
    if has_markers:
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 2}
        add_key(scatter, scatter.collections[1::2], labels, **place)
    ticks = [f"{label} (n = {size})" for label, size in zip(labels, counts.sum(1), strict=True)]
    margin = max(0.6, 2 - len(names) / 2)
    bars.set_yticks(range(len(names)), ticks, **LITERAL)
    bars.set(
        title="the senses of each period", xlabel="uses", ylim=(len(names) - 1 + margin, -margin)
    )
    bars.xaxis.set_major_locator(MaxNLocator(6, integer=True))

    coloured, others = result.senses[:_COLOURED_SENSES], result.senses[_COLOURED_SENSES:]
    captions = [f"{n}: {_caption(sense.examples[0])}" for n, sense in enumerate(coloured)]
    captions += [f"{len(others)} more, no larger"] if others else []
    captions = [f"{text} (n = {size})" for text, size in zip(captions, counts.sum(0), strict=False)]
    patches = [Patch(color=colour) for colour in colours[: len(captions)]]
    add_key(figure, patches, captions, loc="outside lower left")
    return figure


def change_figure(ranking: "ChangeRanking") -> Figure:
    """The most changed words: on one scale for two periods, or else each with its trajectory."""
    if not ranking.changes:
        raise InputError("No word has enough uses, so there is nothing to draw.")
    if len(ranking.periods) == 2:
        entries = ranking.changes[:_RANKED_WORDS]
        figure = Figure((6, 1.4 + 0.25 * len(entries)), layout="constrained")
        axes, rows = figure.subplots(), range(len(entries))
        axes.hlines(rows, *np.transpose([entry.interval for entry in entries]), color=BLUE)
        axes.plot([entry.change for entry in entries], rows, "o", c=BLUE, label=_CHANGE)
        axes.plot([entry.chance for entry in entries], rows, "|", c=BLACK, label="by chance")
        ticks = [f"{e.word[:30]} (n = {e.uses[0]} + {e.uses[1]})" for e in entries]
        axes.set_yticks(rows, ticks, **LITERAL)
        axes.xaxis.set_major_locator(MaxNLocator(6))
        axes.set_ylim(len(entries) - 0.4, -0.6)
        axes.set_xlabel(f"{ranking.measure}: {' to '.join(_short(ranking.periods))}", **LITERAL)
    else:
        entries = ranking.changes[:_TRAJECTORIES]
        columns = min(3, len(entries))
        lines = math.ceil(len(entries) / columns)
        figure = Figure((max(5.5, 3 * columns), 1 + 2.2 * lines), layout="constrained")
        for number, entry in enumerate(entries):
            first = figure.axes[0] if number else None
            axes = figure.add_subplot(lines, columns, number + 1, sharey=first)
            _trajectory(axes, entry, ranking.periods)
        figure.supylabel(f"{ranking.measure} from the first period", size="medium")
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _trajectory(axes: Axes, entry: "WordChange", periods: tuple[str, ...]) -> None:
    x, points = list(map(periods.index, entry.trajectory)), list(entry.trajectory.values())
    axes.vlines(x, *np.transpose([point.interval for point in points]), color=BLUE)
    axes.plot(x, [point.change for point in points], "o-", c=BLUE, ms=4, label=_CHANGE)
    axes.plot(x, [point.chance for point in points], ":", c=BLACK, label="by chance")
    axes.axvline(periods.index(entry.shift) - 0.5, c=ORANGE, ls="--", label="largest shift")
    step = math.ceil(len(periods) / 6)
    slanted: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor", "size": 8}
    axes.set_xticks(range(0, len(periods), step), _short(periods)[::step], **slanted | LITERAL)
    axes.set_xlim(-0.5, len(periods) - 0.5)
    p_value = "< 0.001" if entry.p_value < 0.001 else f"= {entry.p_value:.3f}"
    axes.set_title(f"{entry.word[:20]} (n = {sum(entry.uses)}, p {p_value})", size=9, **LITERAL)


def _caption(marked: str) -> str:
    """As much of a use as fits on a line. Chinese or Japanese characters are twice as wide."""
    is_wide = any(unicodedata.east_asian_width(c) == "W" for c in around_target(marked))
    return around_target(marked, 20 if is_wide else 40)


def _short(periods: Sequence[str]) -> list[str]:
    """Periods' names as labels. Files lose their folders, if that leaves them distinct."""
    names = [Path(name).name if Path(name).suffix[1:2].isalpha() else name for name in periods]
    names = names if len(set(names)) == len(names) else list(periods)
    return [name if len(name) <= 24 else f"…{name[-23:]}" for name in names]
