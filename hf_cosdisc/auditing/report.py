"""The result of an audit: a summary, tables, JSON and a page."""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup, escape

from hf_cosdisc.auditing.figures import rendered
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.card import Rows
from hf_cosdisc.inputs.targets import CLOSE, OPEN
from hf_cosdisc.io.files import replacing
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.terminal import for_stdout, text_table

if TYPE_CHECKING:
    from hf_cosdisc.auditing.figures import CaptionedFigure

REPORT_SUFFIXES = (".html", ".htm", ".json")


@dataclass(frozen=True, eq=False, repr=False)
class Report(ABC):
    """What `audit` and `audit_retrieval` return. Printed, it is the verdict and the tables."""

    signature: str
    seed: int

    @property
    def verdict(self) -> str:
        """The finding, in one sentence."""
        return str(self.to_dict()["verdict"])

    def to_dict(self) -> dict[str, Any]:
        """Everything measured, in JSON's types. Shares are from 0 to 1; slopes are per doubling."""
        found: dict[str, Any] = json.loads(self._json)
        return found

    def save(self, path: str | Path) -> None:
        """Write one self-contained HTML page, or JSON, by the file's ending."""

        check_report_name(path)
        text = self._json if Path(path).suffix.lower() == ".json" else render_page(self)
        with replacing(path) as draft:
            draft.write_text(text, "utf-8")

    @for_stdout
    def __repr__(self) -> str:
        return f"Report({self.verdict!r})"

    @for_stdout
    def __str__(self) -> str:
        return self.as_text()

    def as_text(self, width: int | None = 1000) -> str:
        tables = (f"{title}\n{text_table(rows, width=width)}" for title, rows in self.tables())
        return "\n\n".join([self.verdict, *tables, "\n".join([*self.notes(), self.signature])])

    @abstractmethod
    def findings(self) -> dict[str, Any]: ...

    @abstractmethod
    def tables(self) -> Iterator[tuple[str, Rows]]: ...

    @abstractmethod
    def notes(self) -> Iterator[str]: ...

    @abstractmethod
    def figures(self) -> Iterator["CaptionedFigure"]: ...

    @cached_property
    def _json(self) -> str:
        found = {"verdict": "", "signature": self.signature, "seed": self.seed} | self.findings()
        return json.dumps(found, indent=1, ensure_ascii=False, allow_nan=False)


def check_report_name(path: str | Path) -> None:
    if Path(path).suffix.lower() not in REPORT_SUFFIXES:
        raise InputError(f"A report is saved as .html or .json, not as {Path(path).name}.")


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
        figures=report.figures(),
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
