"""What an audit of frequency bias found."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_cosdisc.artifact.summary import Rows
from hf_cosdisc.auditing import wording
from hf_cosdisc.auditing.performance import Performance, Scored
from hf_cosdisc.auditing.profile import Profile
from hf_cosdisc.auditing.report import Report
from hf_cosdisc.errors import LeftOut

if TYPE_CHECKING:
    from hf_cosdisc.auditing.drawing import Plate


@dataclass(frozen=True, eq=False, repr=False)
class BiasReport(Report):
    """`retuned` is each system's accuracy with thresholds cross-validated on the audit's pairs."""

    scored: Scored | None
    performances: Mapping[str, Performance]
    retuned: Mapping[str, float]
    profile: Profile | None
    left_out: LeftOut

    def findings(self) -> dict[str, Any]:
        found = {} if self.scored is None else self._of_pairs(self.scored)
        found["corpus"] = self.profile and self.profile.to_dict(self.seed)
        found["left_out"] = self.left_out.to_dict()
        return {"verdict": wording.verdict(found), **found}

    def tables(self) -> Iterator[tuple[str, Rows]]:
        return wording.tables(self.to_dict())

    def notes(self) -> Iterator[str]:
        yield from self.left_out.notes()
        yield from wording.notes(self.to_dict())

    def plates(self) -> Iterator["Plate"]:
        from hf_cosdisc.auditing.figures import plates

        return plates(self.scored, self.profile)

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
