"""What all figures share."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from hf_cosdisc.errors import check_choice
from hf_cosdisc.io.files import replacing

BLUE, ORANGE, GREEN, BLACK = "#0072B2", "#D55E00", "#009E73", "#222222"
# For a user's text, in which dollar signs are no formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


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
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        if format_ == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(data, format=format_, dpi=130)
    return data.getvalue()


def save_figure(figure: Figure, path: str | Path) -> None:
    data = rendered(figure, figure_format(path))
    with replacing(path) as draft:
        draft.write_bytes(data)
