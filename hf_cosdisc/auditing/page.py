"""An audit as one self-contained HTML page."""

import base64
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup, escape

from hf_cosdisc.auditing.drawing import rendered
from hf_cosdisc.auditing.report import Report
from hf_cosdisc.encoding.targets import CLOSE, OPEN

_CHANGED_SHOWN, _CONTEXT = 200, 200


def render_page(report: Report) -> str:
    found = report.to_dict()
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"png": _png, "highlighted": _highlighted}
    source = files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    return environment.from_string(source).render(
        found=found,
        tables=report.tables(),
        notes=report.notes(),
        plates=report.plates(),
        changed=found.get("changed", [])[:_CHANGED_SHOWN],
    )


def _png(figure: Any) -> str:
    return "data:image/png;base64," + base64.b64encode(rendered(figure)).decode()


def _highlighted(text: str) -> Markup:
    before, _, rest = text.partition(OPEN)
    target, _, after = rest.partition(CLOSE)
    if not target:
        return escape(text[: 2 * _CONTEXT])
    return Markup("{}<mark>{}</mark>{}").format(before[-_CONTEXT:], target, after[:_CONTEXT])
