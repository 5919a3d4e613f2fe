"""The paper's table and five figures, measured again with its published parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_cosdisc.auditing.audit import BiasReport, audit
from hf_cosdisc.auditing.measures import (
    DISCOUNTED,
    PLAIN,
    ScoredPairs,
    System,
    performances,
    score_pairs,
)
from hf_cosdisc.auditing.report import Report
from hf_cosdisc.data.pairs import LabelledPairs, Pairs, labelled_pairs
from hf_cosdisc.encoder.cache import Cache
from hf_cosdisc.errors import InputError
from hf_cosdisc.fits.card import Rows, bracket, gain, points, title
from hf_cosdisc.formula.statistics import trend
from hf_cosdisc.model import CosDisc

if TYPE_CHECKING:
    from hf_cosdisc.auditing.figures import CaptionedFigure

MODEL = "google-bert/bert-base-uncased"
# From the paper, except the discounted accuracy, which is in its authors' notebook only.
PUBLISHED = {
    "dev accuracy, plain": 0.667,
    "dev precision, plain": 0.64,
    "dev recall, plain": 0.747,
    "dev accuracy, discounted": 0.656,
    "dev precision, discounted": 0.61,
    "dev recall, discounted": 0.837,
    "dev F1, discounted": 0.71,
    "train r, same meaning, plain": -0.300,
    "train r, same meaning, discounted": -0.137,
    "train r, different meaning, plain": -0.213,
    "train r, different meaning, discounted": -0.084,
    "drop in slope, same meaning": 0.52,
    "drop in slope, different meaning": 0.57,
}
CONSTANT = "constant α"
_MEASURES = ("accuracy", "precision", "recall", "f1", "auc", "frequency_gap")


def reproduce(model: CosDisc, train: Pairs, dev: LabelledPairs, cache: Cache) -> "PaperReport":
    """Run `model`, which has a fit of method "paper", on WiC's two splits."""
    if labelled_pairs(train, targets=True).first == dev.first:
        raise InputError(
            f"{dev.name} holds one split. Give a folder with WiC's train and dev files."
        )
    report = audit(model, train, cache=cache)
    assert isinstance(report, BiasReport) and report.scored and model.threshold
    scored = score_pairs(CosDisc(model.backbone.distributed(cache), model.fit), dev)
    on_train, cosines = report.scored.systems, scored.systems[PLAIN].scores
    alpha = float(np.sqrt(on_train[PLAIN].scores / on_train[DISCOUNTED].scores).mean())
    scores = {
        PLAIN: cosines,
        DISCOUNTED: scored.systems[DISCOUNTED].scores,
        CONSTANT: cosines / alpha**2,
    }
    # The paper gives plain cosine the same threshold as the discount, and not one of its own.
    systems = {name: System(s, s > model.threshold, model.threshold) for name, s in scores.items()}
    systems["plain, with its own θ"] = scored.systems[PLAIN]
    scored = replace(scored, systems=systems)
    return PaperReport(report.signature, report.seed, report, scored, alpha)


@dataclass(frozen=True, eq=False, repr=False)
class PaperReport(Report):
    """`train` is the audit that the figures come from. `alpha` is the mean α of its pairs."""

    train: BiasReport
    dev: ScoredPairs
    alpha: float

    def findings(self) -> dict[str, Any]:
        dev = performances(self.dev, self.seed, trends=False)
        here = self._trends()
        for name, performance in dev.items():
            here |= {f"dev {title(key)}, {name}": v for key, v in performance.measures.items()}
        changes = (
            f"{title(key)} from {points(dev[PLAIN].measures[key])} to "
            f"{points(dev[DISCOUNTED].measures[key])}"
            for key in ("recall", "precision", "accuracy")
        )
        return {
            "verdict": f"Where the meaning is the same, the discount removes "
            f"{here['drop in slope, same meaning']:.0%} of the trend with frequency. On the "
            f"development pairs it takes {', '.join(changes)}.",
            "published": {key: {"paper": PUBLISHED[key], "here": here[key]} for key in PUBLISHED},
            "dev": {name: vars(performance) for name, performance in dev.items()},
        }

    def tables(self) -> Iterator[tuple[str, Rows]]:
        findings = self.to_dict()
        rows = [["measure", "paper", "here"]]
        for name, values in findings["published"].items():
            rows.append([name, f"{values['paper']:.3f}", f"{values['here']:.3f}"])
        yield "The published figures, and ours", rows

        rows = [["system", "θ", *map(title, _MEASURES)]]
        for name, system in findings["dev"].items():
            cells = (
                f"{points(system['measures'][key])} {bracket(system['intervals'][key])}"
                for key in _MEASURES
            )
            rows.append([name, f"{self.dev.systems[name].threshold:.3f}", *cells])
        ours = findings["dev"][DISCOUNTED]
        gains = (gain(ours["differences"][k], ours["difference_intervals"][k]) for k in _MEASURES)
        yield "The development pairs, × 100", [*rows, ["discounted − plain", "", *gains]]

    def notes(self) -> Iterator[str]:
        assert self.train.scored
        splits = (f"{s.pairs.name} ({len(s.pairs):,} pairs)" for s in (self.train.scored, self.dev))
        yield f"The data is {' and '.join(splits)}. The figures show the first."
        yield (
            "r is the correlation of a pair's score with its word's log frequency. The drop in "
            "slope is the share of that trend which the discount removes."
        )
        yield f"The constant α is {self.alpha:.3f}, the mean α of the training pairs."
        yield "Brackets are 95% intervals from a paired bootstrap."

    def figures(self) -> Iterator["CaptionedFigure"]:
        return islice(self.train.figures(), 5)

    def records(self) -> dict[str, list[dict[str, Any]]]:
        published = self.to_dict()["published"]
        table = [{"measure": name, **values} for name, values in published.items()]
        return {"table": table, **self.train.records()}

    def _trends(self) -> dict[str, float]:
        """How the training pairs' scores vary with frequency, before and after the discount."""
        train, measures = self.train.scored, {}
        assert train
        for meaning, label in ("same meaning", 1), ("different meaning", 0):
            rows, slopes = train.pairs.labels == label, {}
            for name in PLAIN, DISCOUNTED:
                slopes[name], r = trend(train.log_frequency[rows], train.systems[name].scores[rows])
                measures[f"train r, {meaning}, {name}"] = r
            measures[f"drop in slope, {meaning}"] = 1 - slopes[DISCOUNTED] / slopes[PLAIN]
        return measures
