"""The result of an audit: a verdict, tables, JSON and a page."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_cosdisc.artifact.summary import Rows
from hf_cosdisc.errors import InputError
from hf_cosdisc.io.files import replacing
from hf_cosdisc.io.terminal import for_stdout, text_table
from hf_cosdisc.runtime.forks import cached_property

if TYPE_CHECKING:
    from hf_cosdisc.auditing.drawing import Plate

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
        from hf_cosdisc.auditing.page import render_page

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
    def plates(self) -> Iterator["Plate"]: ...

    @cached_property
    def _json(self) -> str:
        found = {"verdict": "", "signature": self.signature, "seed": self.seed} | self.findings()
        return json.dumps(found, indent=1, ensure_ascii=False, allow_nan=False)


def check_report_name(path: str | Path) -> None:
    if Path(path).suffix.lower() not in REPORT_SUFFIXES:
        raise InputError(f"A report is saved as .html or .json, not as {Path(path).name}.")
