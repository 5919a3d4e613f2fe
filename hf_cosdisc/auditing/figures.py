"""Drawing: what all figures share, and those of a bias audit. Importing this loads matplotlib."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from hf_cosdisc.auditing.measures import DISCOUNTED, PLAIN, CorpusProfile, ScoredPairs
from hf_cosdisc.errors import check_choice
from hf_cosdisc.formula.statistics import Array, bin_means, frequency_bins, trend
from hf_cosdisc.io.files import replacing
from hf_cosdisc.io.terminal import printable

logger = logging.getLogger(__name__)

FORMATS = ("png", "svg", "pdf")
BLUE, ORANGE, GREEN, BLACK = "#0072B2", "#D55E00", "#009E73", "#222222"
# For Chinese, Japanese and Korean, which matplotlib's own font lacks.
_EAST_ASIAN_FONTS = (
    *("Noto Sans CJK JP", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei"),
    *("Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)
# Text options for a user's words: any script can be drawn, and dollar signs are not a formula.
LITERAL: dict[str, Any] = {
    "parse_math": False,
    "usetex": False,
    "family": ["sans-serif", *(font for font in _EAST_ASIAN_FONTS if font in get_font_names())],
}
# An SVG keeps text as text, and a PDF embeds TrueType: publishers refuse the default, Type 3.
_REAL_FONTS: dict[Any, Any] = {"svg.fonttype": "none", "pdf.fonttype": 42}
_KEY_BELOW = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.17), "frameon": False}


@dataclass(frozen=True)
class CaptionedFigure:
    title: str
    caption: str
    figure: Figure


def figure_format(path: str | Path) -> str:
    format_ = Path(path).suffix.lower()[1:]
    check_choice("figure format", format_, FORMATS)
    return format_


def rendered(figure: Figure, format_: str = "png", dpi: int = 130) -> bytes:
    """The figure as a file's bytes."""
    data = io.BytesIO()
    with rc_context(_REAL_FONTS), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        figure.savefig(data, format=format_, dpi=dpi)
    if format_ != "svg" and any("Glyph" in str(warning.message) for warning in caught):
        logger.warning("No font here has all of the figure's characters. Save it as .svg instead.")
    # XML cannot hold the control characters that a user's text may have.
    return printable(data.getvalue().decode()).encode() if format_ == "svg" else data.getvalue()


def add_key(place: Any, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """A legend of users' texts. Matplotlib 3.9 would drop a label that starts with "_"."""
    legend = place.legend(handles, ["label"] * len(labels), frameon=False, **options)
    for text, label in zip(legend.get_texts(), labels, strict=False):
        text.set(text=label, **LITERAL)


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write a PDF or SVG with real fonts, or a PNG fit for print, by the file's ending."""
    data = rendered(figure, figure_format(path), dpi=300)
    with replacing(path) as draft:
        draft.write_bytes(data)


def audit_figures(
    scored: ScoredPairs | None, profile: CorpusProfile | None
) -> Iterator[CaptionedFigure]:
    """The figures that the data allows, numbered as in the paper."""
    if scored:
        yield CaptionedFigure(
            "1. Cosine against frequency",
            "Plain cosine for each pair, by people's label. A falling line is the bias.",
            _by_label(scored, [PLAIN]),
        )
    if profile:
        yield CaptionedFigure(
            "2. Norm against frequency",
            "The paper plots the mean of a word's norms, on the left; the norm of its mean, on the "
            "right, is also shorter the more its uses differ, so it tends to fall with frequency. "
            "Both are on the last layer, from up to eight uses.",
            _norms(profile),
        )
    figure, (axes,) = frequency_axes("pairs" if scored else "words")
    if scored:
        axes.hist(scored.log_frequency, 30, color=BLUE)
    elif profile:
        axes.hist(profile.frequencies.log, 30, color=BLUE)
    yield CaptionedFigure("3. Frequencies", "How the data is spread over frequency.", figure)
    if scored:
        names = [name for name in (PLAIN, DISCOUNTED) if name in scored.systems]
        missing = "" if DISCOUNTED in names else " No fit was applied, so there is no after."
        yield CaptionedFigure(
            "4. Before and after",
            "Level lines mean that frequency no longer moves the score." + missing,
            _by_label(scored, names),
        )
        yield CaptionedFigure(
            '5. The share of "same"',
            "In ten bins of equal size, or fewer where frequencies are tied. "
            "One threshold suits every frequency where a system follows people.",
            same_rate_figure(scored),
        )
    if profile:
        figure, (axes,) = frequency_axes("mean cosine between a word's uses")
        scatter_with_trend(axes, profile.frequencies.log, profile.self_similarity, "words", BLUE)
        yield CaptionedFigure(
            "Self-similarity against frequency",
            "Part of any fall is bias, and part is that frequent words have more meanings.",
            figure,
        )


def same_rate_figure(scored: ScoredPairs) -> Figure:
    """How often people and each system say "same", in ten frequency bins."""
    figure, (axes,) = frequency_axes('share of pairs called "same"')
    bins = frequency_bins(scored.log_frequency, 10)
    lines = [("people", scored.pairs.scaled_labels > 0.5, BLACK, "o-")]
    styles = {PLAIN: ("plain cosine", ORANGE, "s--"), DISCOUNTED: ("discounted", GREEN, "^-")}
    for name, (label, colour, style) in styles.items():
        if name in scored.systems:
            lines.append((label, scored.systems[name].same, colour, style))
    for label, same, colour, style in lines:
        x, y = bin_means(scored.log_frequency, bins), bin_means(same, bins)
        axes.plot(x, y, style, color=colour, label=label)
    axes.set_ylim(-0.03, 1.03)
    axes.legend(ncols=3, **_KEY_BELOW)
    return figure


def _norms(profile: CorpusProfile) -> Figure:
    figure, panels = frequency_axes("norm", 2)
    norms = {"mean of the norms": profile.mean_of_norms, "norm of the mean": profile.norm_of_mean}
    is_stop = profile.frequencies.is_stop
    kinds = [("other words", ~is_stop, BLUE), ("stop words", is_stop, ORANGE)]
    for axes, (title, values) in zip(panels, norms.items(), strict=True):
        for name, rows, colour in kinds:
            scatter_with_trend(axes, profile.frequencies.log[rows], values[rows], name, colour)
        axes.set_title(title)
    return figure


def _by_label(scored: ScoredPairs, names: list[str]) -> Figure:
    figure, panels = frequency_axes("score", len(names))
    same = scored.pairs.scaled_labels > 0.5
    for axes, name in zip(panels, names, strict=True):
        scores = scored.systems[name].scores
        for label, rows, colour in ("same", same, BLUE), ("different", ~same, ORANGE):
            scatter_with_trend(axes, scored.log_frequency[rows], scores[rows], label, colour)
        axes.set_title("plain cosine" if name == PLAIN else name)
    return figure


def frequency_axes(label: str, panels: int = 1) -> tuple[Figure, list[Any]]:
    """A figure with a row of panels, each with log frequency across and `label` up."""
    figure = Figure((7.5, 4), layout="constrained")
    row = list(figure.subplots(1, panels, sharey=True, squeeze=False)[0])
    for axes in row:
        axes.set_xlabel("log2 frequency (rare → frequent)")
        axes.locator_params("x", nbins=6, integer=True)
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_ylabel(label)
    return figure, row


def scatter_with_trend(axes: Any, x: Array, y: Array, label: str, colour: str) -> None:
    if not len(x):
        return
    slope, r = trend(x, y)
    size, opacity = (16, 0.5) if len(x) < 1000 else (7, 0.25)
    marker, dashes = ("^", "--") if colour == ORANGE else ("o", "-")  # For print without colour.
    axes.scatter(x, y, size, colour, marker=marker, alpha=opacity, linewidths=0)
    ends = np.array([x.min(), x.max()])
    line = y.mean() + slope * (ends - x.mean())
    axes.plot(ends, line, dashes, color=colour, lw=2, label=f"{label} ({len(x):,}), r = {r:.2f}")
    axes.legend(**_KEY_BELOW)
