"""The `evaluate` metric: it gathers rows as `evaluate` does, and hands them to a Scorer."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Unpack

import datasets
import evaluate

from hf_cosdisc import __version__
from hf_cosdisc.errors import InputError, check_choice
from hf_cosdisc.inputs.levels import LEVELS
from hf_cosdisc.metric.scorer import (
    LOAD_ONLY,
    CallOptions,
    MetricOptions,
    RowParser,
    ScorerCache,
    parse_options,
)
from hf_cosdisc.model import CosDisc, ModelLike

Texts = str | Iterable[str] | None
References = str | Iterable[str | Sequence[str]] | None
Label = bool | int | str

_CITATION = """@inproceedings{wannasuphoprasit2023solving,
  title = {Solving Cosine Similarity Underestimation between High Frequency Words by
           $\\ell_2$ Norm Discounting},
  author = {Wannasuphoprasit, Saeth and Zhou, Yi and Bollegala, Danushka},
  booktitle = {Findings of the Association for Computational Linguistics: ACL 2023},
  year = {2023}
}"""
_INPUTS = """
predictions: texts. references: for each, a text or a list of texts, of which the best counts.
labels: yes/no for each, if loaded with labelled=True.
lang, model_type, num_layers, rescale_with_baseline and so on: as for bertscore.
idf: weigh each word by its surprisal in the frequency table, not among the references.
Returns precision, recall, f1 and hashcode; scores, mean, undiscounted_scores, undiscounted_mean
and signature; each row's flags, out of number, negation, language and empty; and more by level.
"""
_OPTIONS_OF_EVALUATE = {
    *("config_name", "keep_in_memory", "cache_dir", "num_process", "process_id", "seed"),
    *("experiment_id", "hash", "max_concurrent_cache_files", "timeout"),
}


class DiscountedSimilarity(evaluate.Metric):
    """What `evaluate.load(METRIC_PATH)` returns. A model loads when it is first needed, and once.

    Rows are checked as they are added, because Arrow would silently convert a wrong type.
    """

    def __init__(self, model: "ModelLike | None" = None, **options: Any) -> None:
        if options.get("config_name"):
            raise InputError("The metric has no configurations. Give model= and level= by name.")
        self.labelled = options.pop("labelled", False)
        for_evaluate = {name: options.pop(name) for name in _OPTIONS_OF_EVALUATE & set(options)}
        self._options, self._scorers = parse_options({"model": model, **options}), ScorerCache()
        self._latest_options = self._options
        check_choice("level", self._options.get("level") or "tokens", LEVELS)
        if self.labelled and self.model.threshold is None:
            raise InputError(
                "labelled=True needs a fit with a threshold for the language: one made or "
                f"calibrated on labelled pairs. This one is {self.model.fit.name}."
            )
        super().__init__(**for_evaluate)
        self._arguments = {**self._options, **for_evaluate, "labelled": self.labelled}

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle has the options, and no weights, so that `datasets.map` can fingerprint it."""
        if self.writer is not None:
            raise InputError("A metric with added rows cannot be copied. Call compute first.")
        # A name may come to hold another fit or table, which must change the fingerprint.
        is_named = "model" in self._options or "frequencies" in self._options
        version = self._scorers.get(self._options).model.signature if is_named else __version__
        return partial(type(self), **self._arguments), (), {"_version": version}

    @property
    def model(self) -> CosDisc:
        """The model of the latest `compute`, and before any, that of `evaluate.load`."""
        return self._scorers.get(self._latest_options).model

    def _info(self) -> Any:
        text = datasets.Value("string")
        features = {"predictions": text, "references": datasets.List(text)}
        if self.labelled:
            features["labels"] = datasets.Value("int8")
        return evaluate.MetricInfo(
            description="Frequency-discounted similarity between predictions and references.",
            citation=_CITATION,
            inputs_description=_INPUTS,
            features=datasets.Features(features),
            reference_urls=["https://arxiv.org/abs/2305.10610"],
        )

    def add(
        self,
        *,
        prediction: str | None = None,
        reference: str | Sequence[str] | None = None,
        label: Label | None = None,
        **plural: str | Sequence[str] | Label,
    ) -> None:
        """Add one row. `evaluate.combine` gives its parts under their plural names."""
        row: dict[str, Any] = {"predictions": prediction, "references": reference} | plural
        if label is not None:
            row["labels"] = label
        if unknown := set(row) - {"predictions", "references", "labels"}:
            raise InputError(f"Unknown input {min(unknown)!r}.")
        self.add_batch(**{name: [value] for name, value in row.items()})

    def add_batch(
        self,
        *,
        predictions: Texts = None,
        references: References = None,
        labels: Iterable[Label] | None = None,
    ) -> None:
        """Add rows. If any is bad, none is added."""
        level = self._options.get("level")
        if level is None and "model" in self._options:  # A user's fit may be at any level.
            level = self._scorers.get(self._options).model.level
        # Only the texts are stored, so their language does not matter yet.
        parser = RowParser(LEVELS[level or "tokens"], ("en", "en"))
        rows = parser.rows(self._columns(predictions, references, labels))
        columns = self._columns(
            [row.prediction.marked if row.prediction else "" for row in rows],
            [[use.marked for use in row.references] for row in rows],
            [row.label for row in rows] if self.labelled else None,
        )
        super().add_batch(**columns)

    def compute(
        self,
        *,
        predictions: Texts = None,
        references: References = None,
        labels: Iterable[Label] | None = None,
        **options: Unpack[CallOptions],
    ) -> dict[str, Any] | None:
        """Score the rows given and those added. Only process 0 gets a result, under its options.

        `options` are bertscore's, and override those of `evaluate.load`.
        """
        if others := set(options) & LOAD_ONLY:
            raise InputError(f"compute takes no {min(others)!r}. Give it to evaluate.load.")
        merged = parse_options(options, self._options)
        if self.process_id == 0:  # A mistake in the options must not cost the rows added so far.
            self._scorers.get(merged)
        self._latest_options = merged
        if predictions is None and references is None:
            predictions, references = [], []
            labels = [] if self.labelled else None
        if self.writer is None and self.num_process == 1:  # Nothing needs gathering through Arrow.
            return self._compute(merged, predictions, references, labels)
        self.add_batch(predictions=predictions, references=references, labels=labels)
        result: dict[str, Any] | None = super().compute(options=merged)
        return result

    def _columns(
        self, predictions: object, references: object, labels: object
    ) -> dict[str, object]:
        if labels is not None and not self.labelled:
            raise InputError("Labels need labelled=True at evaluate.load.")
        if isinstance(predictions, str):
            predictions, references = [predictions], [references]
        columns = {"predictions": predictions, "references": references}
        return columns | ({"labels": labels} if self.labelled else {})

    def _compute(
        self, options: MetricOptions, predictions: object, references: object, labels: object = None
    ) -> dict[str, Any]:
        columns = self._columns(predictions, references, labels)
        return self._scorers.get(options).score(columns, options)
