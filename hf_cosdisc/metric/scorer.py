"""From predictions, references and options to the metric's result."""

import logging
import time
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.loading import LoadOptions
from hf_cosdisc.errors import InputError, check_choice
from hf_cosdisc.fits.automatic import BASELINE, automatic_fit, unrelated_pairs
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.pipeline import Comparison, result_columns
from hf_cosdisc.fits.resolve import FitSelector, Overrides, backbone_of, load
from hf_cosdisc.formula.matching import SURPRISAL
from hf_cosdisc.formula.penalties import ANSWER_PENALTIES
from hf_cosdisc.formula.statistics import classification, frequency_gap
from hf_cosdisc.inputs.batch import RowNames
from hf_cosdisc.inputs.facts import conflicts
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.metric.options import MetricOptions
from hf_cosdisc.metric.rows import Row, RowParser
from hf_cosdisc.model import CosDisc

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores rows with one model."""

    model: CosDisc

    @cached_property
    def baseline(self) -> dict[str, float]:
        """The mean of each measure on unrelated sentences, before the allowance for length."""
        texts = unrelated_pairs(*self.model.fit.lexicon.side_languages)
        pairs, _ = self.model.pipeline.compare(*texts)
        return {
            name: float(np.mean(values ** (1 / pairs.length_exponents), dtype=float))
            for name, values in _measures(pairs).items()
        }

    def score(
        self,
        columns: dict[str, object],
        options: MetricOptions,
        row_name: RowNames = "row {}".format,
    ) -> dict[str, Any]:
        """The result of `compute`, for columns of predictions, references and any labels."""
        started, level = time.perf_counter(), self.model.preprocessor
        parser = RowParser(type(level), self.model.fit.lexicon.side_languages)
        rows = parser.rows(columns, row_name)
        pairs = self._compare(rows, options.get("batch_size"), row_name)
        best = _best_pairs(pairs.score, rows)
        has_text = np.array([row.prediction is not None for row in rows], bool)
        # An empty prediction gets the lowest score: that of opposite vectors, or of no match.
        lowest = -1 if level.is_pooled else 0
        baseline = self.baseline if options.get("rescale_with_baseline") else {}

        result: dict[str, Any] = {}
        for measure, values in _measures(pairs).items():
            chosen = _best_pairs(values, rows) if measure == "undiscounted_scores" else best
            scores = np.where(has_text, values[chosen], lowest)
            # Length lowers the baseline as it does a score. An empty row keeps the highest one.
            exponents = np.broadcast_to(pairs.length_exponents, len(pairs))[chosen]
            zero = baseline.get(measure, 0.0) ** np.where(has_text, exponents, 1)
            result[measure] = ((scores - zero) / (1 - zero)).tolist()
        for mean, measure in ("mean", "scores"), ("undiscounted_mean", "undiscounted_scores"):
            result[mean] = float(np.mean(result[measure])) if rows else None
        if not level.has_targets:
            result["flags"] = _flags(rows, best)
        result |= _classified(pairs, rows, best, has_text)

        signature = self.model.signature
        if options.get("task") == "answers":  # An answer may say more than its reference does.
            del result["precision"], result["f1"]
            signature += "|task:answers"
        signature += f"|rescaled:{BASELINE}" if baseline else ""
        if options.get("verbose"):
            seconds = time.perf_counter() - started
            logger.warning("Scored %d rows in %.1f s with %s", len(rows), seconds, signature)
        return result | {"signature": signature, "hashcode": signature}

    def _compare(self, rows: list[Row], batch_size: int | None, row_name: RowNames) -> Comparison:
        """Each row's prediction against each of its references."""
        row_of_pair = [number for number, row in enumerate(rows) for _ in row.references]
        references = [reference for row in rows for reference in row.references]
        # Its reference stands in for an empty prediction, so that the pair has a frequency.
        predictions = [row.prediction or reference for row in rows for reference in row.references]
        pairs, frequencies = self.model.pipeline.compare(
            predictions, references, batch_size, lambda n: row_name(row_of_pair[n])
        )
        if check_languages(self.model.backbone, self.model.fit, references, strict=False):
            frequencies.check_coverage()
        return pairs


def _measures(pairs: Comparison) -> dict[str, np.ndarray]:
    measures = {"scores": pairs.score, "undiscounted_scores": pairs.cosine}
    if pairs.precision is not None and pairs.recall is not None:
        measures |= {"precision": pairs.precision, "recall": pairs.recall, "f1": pairs.score}
    return measures


def _best_pairs(scores: np.ndarray, rows: list[Row]) -> list[int]:
    """For each row, the number of the pair whose reference scores highest."""
    bounds = pairwise(accumulate((len(row.references) for row in rows), initial=0))
    return [start + int(scores[start:end].argmax()) for start, end in bounds]


def _flags(rows: list[Row], best: list[int]) -> list[list[str]]:
    """What is plainly wrong with each row's prediction, beside its best reference."""
    references = [reference for row in rows for reference in row.references]
    return [
        [conflict.flag for conflict in conflicts(row.prediction, references[pair])]
        if row.prediction
        else ["empty"]
        for row, pair in zip(rows, best, strict=True)
    ]


def _classified(
    pairs: Comparison, rows: list[Row], best: list[int], has_text: np.ndarray
) -> dict[str, Any]:
    """Each row's "same" and probability if the fit has a threshold; with labels, its accuracy."""
    result: dict[str, Any] = {}
    if pairs.calibrations is not None:
        columns = result_columns(pairs)
        for name, if_empty in ("same", False), ("probability", 0.0):
            result[name] = [
                columns[name][pair] if row.prediction else if_empty
                for pair, row in zip(best, rows, strict=True)
            ]
    if rows and rows[0].label is not None:
        same, labels = pairs.same[best] & has_text, np.array([row.label for row in rows], float)
        for name, value in classification(same, labels).items():
            is_taken = name in _measures(pairs)  # At level "tokens", each row has a precision too.
            result[f"verdict_{name}" if is_taken else name] = value
        result["frequency_gap"] = frequency_gap(same, labels, pairs.log_frequency[best])
    return result


@dataclass(frozen=True, eq=False)
class ScorerCache:
    """The scorers that one metric's calls have needed. Each base model loads once."""

    _scorers: dict[object, Scorer] = field(default_factory=dict)
    _backbones: dict[object, Any] = field(default_factory=dict)

    def get(self, options: MetricOptions) -> Scorer:
        """The scorer for `options`, or an InputError if its model cannot honour them."""
        # Of the options that can differ between calls, these change the model or its fit.
        settings = [options.get(name) for name in ("language", "layer", "device", "idf", "task")]
        key = options.get("model"), repr(settings)
        if key not in self._scorers:
            model = _load_model(options, self._backbones)
            fit = _at_layer(model.backbone, model.fit, options.get("layer"))
            fit = _with_idf(fit) if options.get("idf") else fit
            fit = _for_answers(fit) if options.get("task") == "answers" else fit
            self._scorers[key] = Scorer(CosDisc(model.backbone, fit))
        scorer = self._scorers[key]
        if options.get("rescale_with_baseline") and scorer.model.level == "word":
            raise InputError('rescale_with_baseline needs level "tokens" or "sentence".')
        return scorer


def _load_model(options: MetricOptions, backbones: dict[object, Any]) -> CosDisc:
    model = options.get("model")
    selector = FitSelector(options.get("level"), options.get("method"), "tokens")
    load_options = LoadOptions(
        options.get("model_revision"),
        options.get("token"),
        options.get("device"),
        options.get("dtype"),
        trust_remote_code=options.get("trust_remote_code", False),
        loaded=backbones,
    )
    overrides = Overrides(
        options.get("frequencies"),
        options.get("language"),
        options.get("prompt"),
        options.get("prompt_name"),
        options.get("allow_mismatch", False),
    )
    if not isinstance(model, CosDisc) or selector.method == "plain":
        return CosDisc(*load(model, selector, load_options, overrides))
    if not selector.accepts(model.level, model.method):
        raise InputError(f"The model given is a loaded {model.fit.name} fit, and no other.")
    return CosDisc(backbone_of(model, load_options), overrides.applied(model.backbone, model.fit))


def _at_layer(backbone: Backbone, fit: Fit, layer: int | None) -> Fit:
    """The fit on another layer, without its thresholds, which held for the old scores."""
    if layer is None or fit.parameters.layers == (layer,):
        return fit
    check_choice("layer", layer, backbone.network.layers)
    if fit.method != "plain":
        if fit.level != "tokens":
            raise InputError(f'A {fit.name} fit has its own layers. Give method="plain" too.')
        # The weights and α hold on any layer. The transform does not.
        automatic = automatic_fit(backbone, "tokens", fit.lexicon.side_languages, layer)
        fit = replace(fit, transform=automatic.transform, reference=automatic.reference)
    return fit.with_parameters(layers=(layer,), calibration=None, calibrations={})


def _for_answers(fit: Fit) -> Fit:
    """The fit that scores whether a prediction contains its reference."""
    if fit.level != "tokens" or fit.method == "plain":
        raise InputError('task="answers" needs level "tokens", and another method than "plain".')
    penalties = fit.parameters.answer_penalties or ANSWER_PENALTIES
    return fit.with_parameters(penalties=penalties, calibration=None, calibrations={})


def _with_idf(fit: Fit) -> Fit:
    if fit.level != "tokens":
        raise InputError('idf needs level "tokens".')
    return fit.with_parameters(weighting=SURPRISAL, calibration=None, calibrations={})
