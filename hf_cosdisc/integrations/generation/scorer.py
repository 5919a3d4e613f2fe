"""From rows to the metric's result."""

import logging
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_cosdisc.artifact.languages import warn_of_wrong_table
from hf_cosdisc.encoding.batch import RowNames
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.statistics import classification, frequency_gap
from hf_cosdisc.integrations.generation.options import MetricOptions
from hf_cosdisc.integrations.generation.rows import Row, RowParser
from hf_cosdisc.levels.comparison import Comparison, result_columns
from hf_cosdisc.model import CosDisc, compare_uses
from hf_cosdisc.runtime.forks import cached_property
from hf_cosdisc.unlabelled.unrelated import BASELINE, unrelated_pairs

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Scorer:
    model: CosDisc

    @property
    def parser(self) -> RowParser:
        return RowParser(type(self.model.batcher), self.model.fit.lexicon.side_languages)

    @cached_property
    def baseline(self) -> dict[str, float]:
        """The mean of each measure on unrelated passages."""
        texts = unrelated_pairs(*self.parser.languages)
        found = compare_uses(self.model, *texts)[0]
        return {name: float(own.mean(dtype=float)) for name, own in _measures(found).items()}

    def check(self, options: MetricOptions) -> None:
        if options.get("rescale_with_baseline") and self.model.batcher.has_targets:
            raise InputError('rescale_with_baseline needs level "tokens" or "sentence".')

    def result(
        self, rows: list[Row], options: MetricOptions, name: RowNames = "row {}".format
    ) -> dict[str, Any]:
        started = time.perf_counter()
        baseline = self.baseline if options.get("rescale_with_baseline") else {}
        found = self._compared(rows, options.get("batch_size"), name)
        has_text = np.array([bool(row.prediction) for row in rows], bool)
        best = _best_pairs(found.score, rows)
        # An empty prediction gets the lowest score: that of no match, or of opposite vectors.
        lowest = -1 if self.model.batcher.is_pooled else 0
        result: dict[str, Any] = {}
        for measure, values in _measures(found).items():
            pairs = _best_pairs(values, rows) if measure == "undiscounted_scores" else best
            floor = baseline.get(measure, 0.0)
            scores = np.where(has_text, values[pairs], lowest)
            result[measure] = ((scores - floor) / (1 - floor)).tolist()
        for mean, measure in ("mean", "scores"), ("undiscounted_mean", "undiscounted_scores"):
            result[mean] = float(np.mean(result[measure])) if rows else None
        signature = self.model.signature + (f"|rescaled:{BASELINE}" if baseline else "")
        if options.get("verbose"):
            seconds = time.perf_counter() - started
            logger.warning("Scored %d rows in %.1f s with %s", len(rows), seconds, signature)
        return (
            result | _verdicts(found, rows, best) | {"signature": signature, "hashcode": signature}
        )

    def _compared(self, rows: list[Row], batch_size: int | None, name: RowNames) -> Comparison:
        """A pair for each reference of each row."""
        owners = [number for number, row in enumerate(rows) for _ in row.references]
        # An empty prediction borrows its reference, for the word's frequency.
        first: list[Use] = [row.prediction or own for row in rows for own in row.references]
        second = [reference for row in rows for reference in row.references]
        found, frequencies = compare_uses(
            self.model, first, second, batch_size, lambda pair: name(owners[pair])
        )
        warn_of_wrong_table(self.model.backbone, self.model.fit, frequencies, second)
        return found


def _measures(found: Comparison) -> dict[str, np.ndarray]:
    measures = {"scores": found.score, "undiscounted_scores": found.cosine}
    if found.precision is not None and found.recall is not None:
        measures |= {"precision": found.precision, "recall": found.recall, "f1": found.score}
    return measures


def _verdicts(found: Comparison, rows: list[Row], best: list[int]) -> dict[str, Any]:
    """What a fit with a threshold adds, and with labels, how often it is right."""
    result: dict[str, Any] = {}
    if found.verdicts is not None:
        columns = result_columns(found)
        for name, blank in ("same", False), ("probability", 0.0):
            result[name] = [
                columns[name][n] if row.prediction else blank
                for n, row in zip(best, rows, strict=True)
            ]
    if rows and rows[0].label is not None:
        same = found.same[best] & np.array([bool(row.prediction) for row in rows])
        labels = np.array([row.label for row in rows], float)
        for name, value in classification(same, labels).items():
            is_taken = name in _measures(found)  # At level "tokens", by each row's own.
            result[f"verdict_{name}" if is_taken else name] = value
        result["frequency_gap"] = frequency_gap(same, labels, found.log_frequency[best])
    return result


def _best_pairs(scores: np.ndarray, rows: list[Row]) -> list[int]:
    """For each row, the number of the pair whose reference scores highest."""
    best, first, listed = [], 0, scores.tolist()
    for row in rows:
        best.append(max(range(first, first + len(row.references)), key=listed.__getitem__))
        first += len(row.references)
    return best
