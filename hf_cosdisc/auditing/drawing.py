"""What all figures share."""

import io
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from hf_cosdisc.errors import check_choice
from hf_cosdisc.io.files import replacing
from hf_cosdisc.io.terminal import printable

logger = logging.getLogger(__name__)

BLUE, ORANGE, GREEN, BLACK = "#0072B2", "#D55E00", "#009E73", "#222222"
# For Chinese, Japanese and Korean, which matplotlib's own font lacks.
_EAST_ASIAN_FONTS = (
    *("Noto Sans CJK JP", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei"),
    *("Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)
# For a user's text, which is in any script, and in which dollar signs are no formula.
LITERAL: dict[str, Any] = {
    "parse_math": False,
    "usetex": False,
    "family": ["sans-serif", *(own for own in _EAST_ASIAN_FONTS if own in get_font_names())],
}


@dataclass(frozen=True)
class Plate:
    title: str
    caption: str
    figure: Figure


def figure_format(path: str | Path) -> str:
    format_ = Path(path).suffix.lower()[1:]
    check_choice("figure format", format_, ("png", "svg", "pdf"))
    return format_


def rendered(figure: Figure, format_: str = "png") -> bytes:
    """In an SVG, text stays text, so that the viewer's fonts draw any script."""
    from matplotlib import rc_context

    data = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph .* missing")
        figure.savefig(data, format=format_, dpi=130)
    if format_ != "svg" and any("Glyph" in str(own.message) for own in caught):
        logger.warning("No font here has all of the figure's characters. Save it as .svg instead.")
    # XML cannot hold the control characters that a user's text may have.
    return printable(data.getvalue().decode()).encode() if format_ == "svg" else data.getvalue()


def save_figure(figure: Figure, path: str | Path) -> None:
    data = rendered(figure, figure_format(path))
    with replacing(path) as draft:
        draft.write_bytes(data)
