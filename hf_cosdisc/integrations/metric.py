"""The `evaluate` metric."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import datasets
import evaluate

from hf_cosdisc.errors import InputError, check_choice
from hf_cosdisc.inputs.levels import LEVELS
from hf_cosdisc.metric.options import CallOptions, MetricOptions, in_our_names
from hf_cosdisc.metric.scorer import RowParser, Scorers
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
lang, model_type, num_layers, idf, rescale_with_baseline and so on: as for bertscore.
Returns precision, recall, f1 and hashcode; scores, mean, undiscounted_scores, undiscounted_mean
and signature; and more by level.
"""
_EVALUATE_OPTIONS = {
    *("config_name", "keep_in_memory", "cache_dir", "num_process", "process_id", "seed"),
    *("experiment_id", "hash", "max_concurrent_cache_files", "timeout"),
}


class DiscountedSimilarity(evaluate.Metric):
    """Rows are checked as they are added, before Arrow can coerce them.

    A model loads when it is first needed, and once.
    """

    def __init__(self, model: "ModelLike | None" = None, **options: Any) -> None:
        if options.get("config_name"):
            raise InputError("The metric has no configurations. Give model= and level= by name.")
        theirs = {name: options.pop(name) for name in _EVALUATE_OPTIONS & set(options)}
        self._options, self._scorers = in_our_names({"model": model, **options}), Scorers()
        self._latest = self._options
        check_choice("level", self._options.get("level") or "tokens", LEVELS)
        self.labelled = self._options.get("labelled", False)
        if self.labelled and self.model.threshold is None:
            raise InputError(
                "labelled=True needs a fit with a threshold for the language: one made or "
                f"calibrated on labelled pairs. This one is {self.model.fit.name}."
            )
        super().__init__(**theirs)

    @property
    def model(self) -> CosDisc:
        """The model of the latest `compute`, and before any, that of `evaluate.load`."""
        return self._scorers.get(self._latest).model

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
        row |= {} if label is None else {"labels": label}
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
        rows = self._parser().rows(self._columns(predictions, references, labels))
        super().add_batch(
            predictions=[row.prediction.marked if row.prediction else "" for row in rows],
            references=[[use.marked for use in row.references] for row in rows],
            **{"labels": [row.label for row in rows]} if self.labelled else {},
        )

    def compute(
        self,
        *,
        predictions: Texts = None,
        references: References = None,
        labels: Iterable[Label] | None = None,
        **options: Unpack[CallOptions],
    ) -> dict[str, Any] | None:
        """Score the rows given and those added. Only process 0 gets a result, under its options.

        `options` are bertscore's, and come before those of `evaluate.load`.
        """
        if others := set(options) - CallOptions.__optional_keys__:
            raise InputError(
                f"compute takes no {min(others)!r}. Other options than bertscore's go to "
                "evaluate.load."
            )
        chosen = in_our_names(options, self._options)
        if self.process_id == 0:  # A mistake in the options must not cost the rows added so far.
            self._scorers.get(chosen).check(chosen)
        self._latest = chosen
        if predictions is None and references is None:
            predictions, references, labels = [], [], [] if self.labelled else None
        if self.writer is None and self.num_process == 1:  # Nothing needs gathering through Arrow.
            return self._compute(chosen, predictions, references, labels)
        self.add_batch(predictions=predictions, references=references, labels=labels)
        result: dict[str, Any] | None = super().compute(options=chosen)
        return result

    def _parser(self) -> RowParser:
        """For rows that are only stored. A fit of the user's own may be at any level."""
        level = self._options.get("level")
        if level is None and "model" in self._options:
            level = self._scorers.get(self._options).model.level
        return RowParser(LEVELS[level or "tokens"], ("en", "en"))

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
        scorer = self._scorers.get(options)
        rows = scorer.parser.rows(self._columns(predictions, references, labels))
        return scorer.result(rows, options)
