"""What every audit returns, and its three forms: text, JSON and an HTML page."""

import base64
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from hf_cosdisc.errors import InputError, check_choice
from hf_cosdisc.fits.card import Rows
from hf_cosdisc.inputs.targets import CLOSE, OPEN
from hf_cosdisc.io.files import replacing
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.io.tables import save_csv
from hf_cosdisc.io.terminal import for_stdout, text_table

if TYPE_CHECKING:
    from hf_cosdisc.auditing.figures import CaptionedFigure

_CHANGED_SHOWN, _CONTEXT = 200, 200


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
        """Everything measured, in JSON's types.

        Shares are from 0 to 1. Slopes are per doubling of frequency.
        """
        findings: dict[str, Any] = json.loads(self._json)
        return findings

    def save(self, path: str | Path) -> None:
        """Write one self-contained HTML page, or JSON, by the file's ending."""
        check_report_name(path)
        text = self._json if Path(path).suffix.lower() == ".json" else _page(self)
        with replacing(path) as draft:
            draft.write_text(text, "utf-8")

    def save_figures(self, folder: str | Path, format: str = "pdf") -> None:
        """Write each figure into `folder` as "pdf", "svg" or "png", and their points as CSV."""
        from hf_cosdisc.auditing.figures import FORMATS, save_figure

        check_choice("figure format", format, FORMATS)
        for captioned in self.figures():
            name = "-".join(re.findall(r"\w+", captioned.title.lower()))
            save_figure(captioned.figure, Path(folder, f"{name}.{format}"))
        for name, rows in self.records().items():
            save_csv(Path(folder, f"{name}.csv"), rows)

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
    def findings(self) -> dict[str, Any]:
        """Everything measured, with the summary under "verdict". `to_dict` keeps the result."""

    @abstractmethod
    def tables(self) -> Iterator[tuple[str, Rows]]:
        """Each table's title and rows, of which the first is the header."""

    @abstractmethod
    def notes(self) -> Iterator[str]:
        """Sentences on how to read the tables."""

    @abstractmethod
    def figures(self) -> Iterator["CaptionedFigure"]:
        """The page's figures, each with a title and a caption."""
        # A subclass imports `figures.py` only in here, since it loads matplotlib.

    def records(self) -> dict[str, list[dict[str, Any]]]:
        """The figures' points: a name for each table, and its rows."""
        return {}

    @cached_property
    def _json(self) -> str:
        findings = {"verdict": "", "signature": self.signature, "seed": self.seed} | self.findings()
        return json.dumps(findings, indent=1, ensure_ascii=False, allow_nan=False)


def check_report_name(path: str | Path) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm", ".json"):
        raise InputError(f"A report is saved as .html or .json, not as {Path(path).name}.")


def _page(report: Report) -> str:
    from hf_cosdisc.auditing.figures import rendered  # Only a page needs matplotlib.

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["png"] = lambda figure: base64.b64encode(rendered(figure)).decode()
    environment.filters["around_target"] = _around_target
    template = files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    findings = report.to_dict()
    return environment.from_string(template).render(
        report=report, findings=findings, changed=findings.get("changed", [])[:_CHANGED_SHOWN]
    )


def _around_target(marked: str) -> tuple[str, str, str]:
    """What to show before the target, the target, and what to show after it."""
    before, _, rest = marked.partition(OPEN)
    target, _, after = rest.partition(CLOSE)
    if not target:
        return marked[: 2 * _CONTEXT], "", ""
    return before[-_CONTEXT:], target, after[:_CONTEXT]
