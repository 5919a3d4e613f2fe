"""From predictions, references and options to the metric's result."""

import logging
import time
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from hf_cosdisc.data.pair_columns import parse_label
from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.loading import LoadOptions
from hf_cosdisc.errors import InputError, as_list, check_choice, check_rows, excerpt
from hf_cosdisc.fits.automatic import BASELINE, reference_fit, unrelated_pairs
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.pipeline import Comparison, result_columns
from hf_cosdisc.fits.resolve import FitSelector, Overrides, backbone_of, load
from hf_cosdisc.formula.matching import SURPRISAL
from hf_cosdisc.formula.statistics import classification, frequency_gap
from hf_cosdisc.frequency.words import clean
from hf_cosdisc.inputs.batch import RowNames
from hf_cosdisc.inputs.levels import Level
from hf_cosdisc.inputs.targets import Use, check_text, marks_a_word
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.metric.options import MetricOptions
from hf_cosdisc.model import CosDisc

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Row:
    """An empty prediction is None."""

    prediction: Use | None
    references: list[Use]
    label: int | None


@dataclass(frozen=True)
class RowParser:
    """`languages` are the predictions' and the references'."""

    level: type[Level]
    languages: tuple[str, str]

    def rows(self, columns: dict[str, object], name: RowNames = "row {}".format) -> list[Row]:
        """`columns` are the predictions, the references and any labels, under their names."""
        lists = {title: as_list(column, title) for title, column in columns.items()}
        if len(lengths := {len(column) for column in lists.values()}) > 1:
            sizes = ", ".join(f"{len(column)} {title}" for title, column in lists.items())
            raise InputError(f"There are {sizes}: row {min(lengths)} is incomplete.")
        cells = zip(*lists.values(), strict=True)
        return check_rows(lambda own: self._row(*own), cells, name)

    def _row(self, predicted: object, given: object, *labels: object) -> Row:
        outputs, texts = _listed(predicted), _listed(given)
        if len(outputs) != 1:
            raise InputError(f"expected one output, got {len(outputs)}: {excerpt(predicted)}.")
        if len(texts) > 1 and all(isinstance(text, Real) for text in texts):
            raise InputError(
                f"the references {excerpt(given)} may be token ids. Decode them, or if they are "
                "answers, give them as text."
            )
        references = [use for text in texts if (use := self._use(text, self.languages[1]))]
        if not references:
            raise InputError("a reference is empty, and the row has no other.")
        if labels and parse_label(labels[0]) not in (0, 1):
            raise InputError(f"the label {excerpt(labels[0])} is not yes or no (1 or 0).")
        prediction = self._use(outputs[0], self.languages[0])
        if prediction:
            if all(marks_a_word(use.text) for use in (prediction, *references)):
                raise InputError('both texts mark a <t>word</t>, which needs level="word".')
            self.level.check_length(prediction, max(references, key=lambda use: len(use.text)))
        return Row(prediction, references, int(parse_label(labels[0])) if labels else None)

    def _use(self, text: object, language: str) -> Use | None:
        checked = check_text(_number_as_text(text))
        cleaned = clean(checked)
        # A text that was clean already is not kept twice.
        own = checked if cleaned == checked else cleaned
        if own and not self.level.has_targets:
            return Use(own, (), language)  # Markers are text like any other.
        return self.level.parse_item(own, language).cleaned() if own else None


def _listed(cell: object) -> list[object]:
    cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
    return list(cell) if isinstance(cell, list | tuple) else [cell]


def _number_as_text(value: object) -> object:
    """A table's reader turns the answer "1969" into 1969, or beside an empty cell into 1969.0."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return str(value).removesuffix(".0") if is_number and str(value) != "nan" else value


@dataclass(frozen=True, eq=False)
class Scorer:
    model: CosDisc

    @property
    def parser(self) -> RowParser:
        return RowParser(type(self.model.preprocessor), self.model.fit.lexicon.side_languages)

    @cached_property
    def baseline(self) -> dict[str, float]:
        """The mean of each measure on unrelated passages."""
        texts = unrelated_pairs(*self.parser.languages)
        found = self.model.pipeline.compare(*texts)[0]
        return {name: float(own.mean(dtype=float)) for name, own in _measures(found).items()}

    def check(self, options: MetricOptions) -> None:
        if options.get("rescale_with_baseline") and self.model.preprocessor.has_targets:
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
        lowest = -1 if self.model.preprocessor.is_pooled else 0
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
        found, frequencies = self.model.pipeline.compare(
            first, second, batch_size, lambda pair: name(owners[pair])
        )
        if check_languages(self.model.backbone, self.model.fit, second, strict=False):
            frequencies.check_coverage()
        return found


def _measures(found: Comparison) -> dict[str, np.ndarray]:
    measures = {"scores": found.score, "undiscounted_scores": found.cosine}
    if found.precision is not None and found.recall is not None:
        measures |= {"precision": found.precision, "recall": found.recall, "f1": found.score}
    return measures


def _verdicts(found: Comparison, rows: list[Row], best: list[int]) -> dict[str, Any]:
    """What a fit with a threshold adds, and with labels, how often it is right."""
    result: dict[str, Any] = {}
    if found.calibrations is not None:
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


_CHOOSE_THE_MODEL = ("language", "layer", "device", "idf")


@dataclass(frozen=True, eq=False)
class Scorers:
    """The scorers that one metric's calls have needed. Each base model loads once."""

    _scorers: dict[object, Scorer] = field(default_factory=dict)
    _backbones: dict[object, Any] = field(default_factory=dict)

    def get(self, options: MetricOptions) -> Scorer:
        key = options.get("model"), *(repr(options.get(name)) for name in _CHOOSE_THE_MODEL)
        if key not in self._scorers:
            model = _loaded(options, self._backbones)
            fit = _at_layer(model.backbone, model.fit, options.get("layer"))
            fit = _with_idf(fit) if options.get("idf") else fit
            self._scorers[key] = Scorer(CosDisc(model.backbone, fit))
        return self._scorers[key]


def _loaded(given: MetricOptions, backbones: dict[object, Any]) -> CosDisc:
    model, wanted = (
        given.get("model"),
        FitSelector(given.get("level"), given.get("method"), "tokens"),
    )
    options = LoadOptions(
        given.get("model_revision"),
        given.get("token"),
        given.get("device"),
        given.get("dtype"),
        trust_remote_code=given.get("trust_remote_code", False),
        loaded=backbones,
    )
    usage = Overrides(
        given.get("frequencies"),
        given.get("language"),
        given.get("prompt"),
        given.get("prompt_name"),
        given.get("allow_mismatch", False),
    )
    if not isinstance(model, CosDisc) or wanted.method == "plain":
        return CosDisc(*load(model, wanted, options, usage))
    if not wanted.accepts(model.level, model.method):
        raise InputError(f"The model given is a loaded {model.fit.name} fit, and no other.")
    return CosDisc(backbone_of(model, options), usage.applied(model.backbone, model.fit))


def _at_layer(backbone: Backbone, fit: Fit, layer: int | None) -> Fit:
    if layer is None or fit.parameters.layers == (layer,):
        return fit
    check_choice("layer", layer, backbone.network.layers)
    if fit.method != "plain":
        if fit.level != "tokens":
            raise InputError(f'A {fit.name} fit has its own layers. Give method="plain" too.')
        # The weights and α hold on any layer. The transform does not.
        there = reference_fit(backbone, "tokens", fit.lexicon.side_languages, layer)
        fit = replace(fit, transform=there.transform, reference=there.reference)
    return fit.with_parameters(layers=(layer,), calibration=None, calibrations={})


def _with_idf(fit: Fit) -> Fit:
    if fit.level != "tokens":
        raise InputError('idf needs level "tokens".')
    return fit.with_parameters(weighting=SURPRISAL, calibration=None, calibrations={})
