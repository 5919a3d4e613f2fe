"""From the metric's options to a model, and from rows to the metric's result."""

import logging
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.languages import warn_of_wrong_table
from hf_cosdisc.artifact.resolving import Wanted
from hf_cosdisc.artifact.usage import Usage
from hf_cosdisc.encoding.batch import RowNames
from hf_cosdisc.encoding.loading import Loading
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.statistics import classification, frequency_gap
from hf_cosdisc.formula.weighting import SURPRISAL
from hf_cosdisc.integrations.generation.options import MetricOptions
from hf_cosdisc.integrations.generation.rows import Row, RowParser
from hf_cosdisc.levels.comparison import Comparison, result_columns
from hf_cosdisc.model import CosDisc, compare_uses, load
from hf_cosdisc.unlabelled.reference import reference_fit
from hf_cosdisc.unlabelled.unrelated import BASELINE, unrelated_pairs

logger = logging.getLogger(__name__)

_CHOOSE_THE_MODEL = ("language", "layer", "device", "idf")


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
        result: dict[str, Any] = {}
        for measure, values in _measures(found).items():
            pairs = _best_pairs(values, rows) if measure == "undiscounted_scores" else best
            floor = baseline.get(measure, 0.0)
            result[measure] = ((values[pairs] * has_text - floor) / (1 - floor)).tolist()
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
        # An empty prediction borrows its reference, for the word's frequency, and then scores 0.
        first: list[Use] = [row.prediction or own for row in rows for own in row.references]
        second = [reference for row in rows for reference in row.references]
        found, frequencies = compare_uses(
            self.model, first, second, batch_size, lambda pair: name(owners[pair])
        )
        warn_of_wrong_table(self.model.backbone, self.model.fit, frequencies, second)
        return found


@dataclass(frozen=True, eq=False)
class Scorers:
    """The scorers that one metric's calls have needed. Each base model loads once."""

    _scorers: dict[object, Scorer] = field(default_factory=dict)
    _backbones: dict[object, Any] = field(default_factory=dict)

    def get(self, options: MetricOptions) -> Scorer:
        key = options.get("model"), *(repr(options.get(name)) for name in _CHOOSE_THE_MODEL)
        if key not in self._scorers:
            self._scorers[key] = Scorer(_model(options, self._backbones))
        return self._scorers[key]


def _model(given: MetricOptions, backbones: dict[object, Any]) -> CosDisc:
    model, wanted = given.get("model"), Wanted(given.get("level"), given.get("method"), "tokens")
    options = Loading(
        given.get("model_revision"),
        given.get("token"),
        given.get("device"),
        given.get("dtype"),
        trust_remote_code=given.get("trust_remote_code", False),
        loaded=backbones,
    )
    usage = Usage(
        given.get("frequencies"),
        given.get("language"),
        given.get("prompt"),
        given.get("prompt_name"),
        given.get("allow_mismatch", False),
    )
    if isinstance(model, CosDisc) and wanted.method != "plain":
        if not wanted.accepts(model.level, model.method):
            raise InputError(f"The model given is a loaded {model.fit.name} fit, and no other.")
        if options != Loading():
            raise InputError("The model given is loaded already, so it keeps its device and dtype.")
        backbone, fit = model.backbone, usage.applied(model.backbone, model.fit)
    else:
        loaded = load(model, wanted, options, usage)
        backbone, fit = loaded.backbone, loaded.fit
    layer = given.get("layer")
    if layer is not None and fit.parameters.layers != (layer,):
        plain = Fit.plain(backbone, fit.level, layer)
        if fit.method == "plain":
            fit = usage.applied(backbone, plain)
        elif fit.level == "tokens":  # The weights and α hold on any layer. The transform does not.
            there = reference_fit(backbone, "tokens", fit.lexicon.side_languages, layer)
            fit = replace(fit, transform=there.transform, reference=there.reference)
            fit = fit.with_parameters(layers=(layer,), verdict=None, verdicts={})
        else:
            raise InputError(f'A {fit.name} fit has its own layers. Give method="plain" too.')
    if given.get("idf"):
        if fit.level != "tokens":
            raise InputError('idf needs level "tokens".')
        fit = fit.with_parameters(weighting=SURPRISAL, verdict=None, verdicts={})
    return CosDisc(backbone, fit)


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
        result |= classification(same, labels)
        result["frequency_gap"] = frequency_gap(same, labels, found.log_frequency[best])
    return result


def _best_pairs(scores: np.ndarray, rows: list[Row]) -> list[int]:
    """For each row, the number of the pair whose reference scores highest."""
    best, first, listed = [], 0, scores.tolist()
    for row in rows:
        best.append(max(range(first, first + len(row.references)), key=listed.__getitem__))
        first += len(row.references)
    return best
