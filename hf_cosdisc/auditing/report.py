"""The result of an audit: a verdict, tables, JSON and a page."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hf_cosdisc.auditing import wording
from hf_cosdisc.auditing.performance import Performance, Scored
from hf_cosdisc.auditing.profile import Profile
from hf_cosdisc.errors import InputError
from hf_cosdisc.io.files import replacing

REPORT_SUFFIXES = (".html", ".htm", ".json")


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """`retuned` is each system's accuracy with thresholds cross-validated on the audit's pairs."""

    signature: str
    seed: int
    scored: Scored | None
    performances: Mapping[str, Performance]
    retuned: Mapping[str, float]
    profile: Profile | None

    def to_dict(self) -> dict[str, Any]:
        """Everything measured, in JSON's types. Shares are from 0 to 1; slopes are per doubling."""
        found: dict[str, Any] = json.loads(self._json)
        return found

    @property
    def verdict(self) -> str:
        return str(self.to_dict()["verdict"])

    def save(self, path: str | Path) -> None:
        """Write one self-contained HTML page, or JSON, by the file's ending."""
        from hf_cosdisc.auditing.page import render_page

        check_report_name(path)
        text = self._json if Path(path).suffix.lower() == ".json" else render_page(self)
        with replacing(path) as draft:
            draft.write_text(text, "utf-8")

    def __repr__(self) -> str:
        return f"Report({self.verdict!r})"

    @cached_property
    def _json(self) -> str:
        found: dict[str, Any] = {"signature": self.signature, "seed": self.seed}
        if self.scored is not None:
            found |= self._of_pairs(self.scored)
        found["corpus"] = self.profile and self.profile.to_dict(self.seed)
        found = {"verdict": wording.verdict(found), **found}
        return json.dumps(found, indent=1, ensure_ascii=False, allow_nan=False)

    def _of_pairs(self, scored: Scored) -> dict[str, Any]:
        pairs, systems = scored.pairs, {}
        for name, own in self.performances.items():
            systems[name] = {
                **own.measures,
                "threshold": scored.systems[name].threshold,
                "retuned_accuracy": self.retuned.get(name),
                "intervals": own.intervals,
                "against_plain": {
                    key: {"difference": value, "interval": own.difference_intervals[key]}
                    for key, value in own.differences.items()
                },
            }
        in_order = list(scored.systems.values())
        plain, final = in_order[0], in_order[-1]
        changed = [
            {
                "row": int(row),
                "sentence1": pairs.first[row].marked,
                "sentence2": pairs.second[row].marked,
                "label": bool(pairs.shares[row]),
                "plain": float(plain.scores[row]),
                "score": float(final.scores[row]),
                "same": bool(final.same[row]),
                "corrected": bool(final.same[row] == pairs.shares[row]),
            }
            for row in np.flatnonzero(plain.same != final.same)
            if not pairs.graded
        ]
        return {
            "data": pairs.name,
            "pairs": len(pairs),
            "graded": pairs.graded,
            "coverage": scored.coverage,
            "systems": systems,
            "changed": changed,
        }


def check_report_name(path: str | Path) -> None:
    if Path(path).suffix.lower() not in REPORT_SUFFIXES:
        raise InputError(f"A report is saved as .html or .json, not as {Path(path).name}.")
