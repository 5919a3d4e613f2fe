"""From predictions, references and options to the metric's result.

`parse_options` checks the options, under our names or bertscore's, and `RowParser` the columns.
`ScorerCache` loads the model that the options ask for, and `Scorer.score` gives the result.
"""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import compress
from numbers import Real
from typing import Any, Literal, TypedDict, cast

import numpy as np

from hf_cosdisc.data.pair_columns import parse_label
from hf_cosdisc.encoder.backbone import Backbone
from hf_cosdisc.encoder.loading import Device, Dtype, LoadOptions, Token
from hf_cosdisc.errors import InputError, as_list, check_choice, check_positive, check_rows, excerpt
from hf_cosdisc.fits.automatic import BASELINE, automatic_fit, unrelated_pairs
from hf_cosdisc.fits.fit import Fit, Method
from hf_cosdisc.fits.languages import check_languages
from hf_cosdisc.fits.pipeline import Comparison, result_columns
from hf_cosdisc.fits.resolve import FitSelector, Overrides, backbone_of, load
from hf_cosdisc.formula.matching import ANSWER_PENALTIES, CONFLICTS, SURPRISAL
from hf_cosdisc.formula.statistics import classification, frequency_gap
from hf_cosdisc.frequency.lexicon import Tables
from hf_cosdisc.frequency.words import Languages, clean
from hf_cosdisc.inputs.batch import RowNames
from hf_cosdisc.inputs.facts import conflicts
from hf_cosdisc.inputs.levels import Level, LevelName
from hf_cosdisc.inputs.targets import Use, check_text, marks_a_word
from hf_cosdisc.io.forks import cached_property
from hf_cosdisc.model import CosDisc, ModelLike

_BERTSCORE_ALIASES = {"lang": "language", "model_type": "model", "num_layers": "layer"}
_REFUSED = {
    "all_layers": "A score has one layer. Call once for each, with num_layers=.",
    "baseline_path": "bertscore's baselines are for its own scores. With "
    "rescale_with_baseline=True alone, the baseline is measured for this model and language.",
}
_SCIBERT = "allenai/scibert_scivocab_uncased"
logger = logging.getLogger(__name__)


class CallOptions(TypedDict, total=False):
    """bertscore's arguments of `compute`, and `task`. The metric's card describes them."""

    lang: str | None
    model_type: "ModelLike | None"
    num_layers: int | None
    batch_size: int | None
    device: Device
    idf: bool
    rescale_with_baseline: bool
    verbose: bool
    nthreads: int
    use_fast_tokenizer: bool
    all_layers: bool
    baseline_path: None
    task: Literal["similarity", "answers"] | None


class MetricOptions(CallOptions, total=False):
    """The options of `evaluate.load`, except `labelled`. The metric's card describes them."""

    model: "ModelLike | None"
    level: LevelName | None
    method: Method | None
    layer: int | None
    frequencies: Tables
    language: Languages
    prompt: str | None
    prompt_name: str | None
    allow_mismatch: bool
    model_revision: str | None
    token: Token
    dtype: Dtype
    trust_remote_code: bool


# `compute` takes bertscore's arguments under our names too. The others are fixed at `load`.
LOAD_ONLY = {"labelled", *MetricOptions.__optional_keys__} - {
    *CallOptions.__optional_keys__,
    *_BERTSCORE_ALIASES.values(),
}


def parse_options(given: Mapping[str, Any], defaults: MetricOptions | None = None) -> MetricOptions:
    """Checked options under our names. One that is missing or None comes from `defaults`."""
    if unknown := set(given) - MetricOptions.__optional_keys__:
        names = ["predictions", "references", *MetricOptions.__optional_keys__]
        similar = get_close_matches(min(unknown), set(names) - unknown, n=1, cutoff=0.5)
        hint = f" Did you mean {similar[0]!r}?" if similar else ""
        raise InputError(f"There is no option {min(unknown)!r} here.{hint}")
    options = {name: value for name, value in given.items() if value is not None}
    for name, remedy in _REFUSED.items():
        if options.get(name):
            raise InputError(f"The metric does not take {name}. {remedy}")
    if isinstance(options.get("idf"), Mapping):
        raise InputError(
            "idf takes True or False. For weights of your own, give word counts to "
            "evaluate.load as frequencies=."
        )
    for alias, name in _BERTSCORE_ALIASES.items():
        if alias in options:
            value = options.pop(alias)
            if options.get(name, value) != value:
                raise InputError(f"{alias} and {name} are one option, and have two values.")
            options[name] = value
    options = {**(defaults or {}), **options}
    if given.get("num_layers") is not None and "model" not in options:
        raise InputError(
            "num_layers is a layer of one model, and our default is not bertscore's. Give its "
            'model_type too: "roberta-large" for English, or "bert-base-multilingual-cased".'
        )
    if str(options.get("language")).lower() == "en-sci":
        if "model" not in options:
            raise InputError(f'For lang="en-sci", give lang="en", model_type="{_SCIBERT}".')
        options["language"] = "en"
    check_choice("task", options.get("task", "similarity"), ("similarity", "answers"))
    check_positive("batch_size", options.get("batch_size"))
    return cast(MetricOptions, options)


@dataclass(frozen=True, slots=True)
class Row:
    """A prediction, which is None if it is empty, and at least one reference."""

    prediction: Use | None
    references: list[Use]
    label: int | None


@dataclass(frozen=True)
class RowParser:
    """`languages` are those of the predictions and of the references."""

    level: type[Level]
    languages: tuple[str, str]

    def rows(self, columns: dict[str, object], row_name: RowNames = "row {}".format) -> list[Row]:
        """`columns` holds the predictions, the references and any labels, in that order."""
        lists = {title: as_list(column, title) for title, column in columns.items()}
        if len(lengths := {len(column) for column in lists.values()}) > 1:
            sizes = ", ".join(f"{len(column)} {title}" for title, column in lists.items())
            raise InputError(f"There are {sizes}: row {min(lengths)} is incomplete.")
        rows = zip(*lists.values(), strict=True)
        return check_rows(lambda cells: self._row(*cells), rows, row_name)

    def _row(self, prediction_cell: object, reference_cell: object, *label_cell: object) -> Row:
        prediction, references = self._prediction(prediction_cell), self._references(reference_cell)
        if prediction:
            if marks_a_word(prediction.text) and all(marks_a_word(r.text) for r in references):
                raise InputError('both texts mark a <t>word</t>, which needs level="word".')
            self.level.check_length(prediction, max(references, key=lambda use: len(use.text)))
        return Row(prediction, references, _label(*label_cell) if label_cell else None)

    def _prediction(self, cell: object) -> Use | None:
        texts = cell_items(cell)
        if len(texts) != 1:
            raise InputError(f"expected one output, got {len(texts)}: {excerpt(cell)}.")
        return self._use(texts[0], self.languages[0])

    def _references(self, cell: object) -> list[Use]:
        texts = cell_items(cell)
        if len(texts) > 1 and all(isinstance(text, Real) for text in texts):
            raise InputError(
                f"the references {excerpt(cell)} may be token ids. Decode them, or if they are "
                "answers, give them as text."
            )
        references = [use for text in texts if (use := self._use(text, self.languages[1]))]
        if not references:
            raise InputError("a reference is empty, and the row has no other.")
        return references

    def _use(self, value: object, language: str) -> Use | None:
        text = check_text(value if isinstance(value, str) else _number_as_text(value))
        if (cleaned := clean(text)) != text:  # A text that is clean already is not kept twice.
            text = cleaned
        if not text:
            return None
        if self.level.has_targets:
            return self.level.parse_item(text, language).cleaned()
        return Use(text, (), language)  # Here <t> and </t> are text like any other.


def _label(cell: object) -> int:
    label = parse_label(cell)
    if label not in (0, 1):
        raise InputError(f"the label {excerpt(cell)} is not yes or no (1 or 0).")
    return int(label)


def cell_items(cell: object) -> list[object]:
    """The items of a cell that holds several, or else the cell in a list."""
    cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
    return list(cell) if isinstance(cell, list | tuple) else [cell]


def _number_as_text(value: object) -> object:
    """A table's reader turns the answer "1969" into 1969, or beside an empty cell into 1969.0."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return str(value).removesuffix(".0") if is_number and str(value) != "nan" else value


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
            result["flags"] = _flags(pairs, rows, best)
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
    counts = np.array([len(row.references) for row in rows], int)
    order = np.lexsort((-scores, np.repeat(np.arange(len(rows)), counts)))
    best: list[int] = order[counts.cumsum() - counts].tolist()
    return best


def _flags(pairs: Comparison, rows: list[Row], best: list[int]) -> list[list[str]]:
    """What is plainly wrong with each row's prediction, beside its best reference."""
    references = [reference for row in rows for reference in row.references]
    flags, penalised = [], None if pairs.conflicts is None else pairs.conflicts.tolist()
    for row, pair in zip(rows, best, strict=True):
        if row.prediction is None:
            flags.append(["empty"])
        elif penalised:  # The fit has looked for them already.
            flags.append(list(compress(CONFLICTS, penalised[pair])))
        else:
            flags.append([c.flag for c in conflicts(row.prediction, references[pair])])
    return flags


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
