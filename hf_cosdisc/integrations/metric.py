"""The `evaluate` metric."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, cast

import datasets
import evaluate
import numpy as np

from hf_cosdisc.artifact.config import Method
from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.artifact.languages import warn_of_wrong_table
from hf_cosdisc.artifact.resolving import Wanted
from hf_cosdisc.artifact.usage import Usage
from hf_cosdisc.data.labels import parse_label
from hf_cosdisc.encoding.loading import Device, Dtype, Loading, Token
from hf_cosdisc.encoding.targets import Use, check_text
from hf_cosdisc.errors import InputError, as_list, check_positive, check_rows, excerpt
from hf_cosdisc.formula.statistics import classification, frequency_gap
from hf_cosdisc.frequency.cleaning import clean
from hf_cosdisc.frequency.lexicon import Tables
from hf_cosdisc.frequency.words import Languages
from hf_cosdisc.levels import LevelName
from hf_cosdisc.levels.comparison import Comparison, result_columns
from hf_cosdisc.model import CosDisc, ModelLike, compare_uses, load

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
Returns scores, mean, undiscounted_scores, undiscounted_mean and signature, and more by level.
"""


class MetricOptions(TypedDict, total=False):
    """The options of `evaluate.load`. The metric's card describes them."""

    model: ModelLike
    level: LevelName | None
    method: Method | None
    layer: int | None
    labelled: bool
    batch_size: int | None
    frequencies: Tables
    language: Languages
    prompt: str | None
    prompt_name: str | None
    allow_mismatch: bool
    model_revision: str | None
    token: Token
    device: Device
    dtype: Dtype
    trust_remote_code: bool


_EVALUATE_OPTIONS = {
    *("config_name", "keep_in_memory", "cache_dir", "num_process", "process_id", "seed"),
    *("experiment_id", "hash", "max_concurrent_cache_files", "timeout"),
}


@dataclass(frozen=True, slots=True)
class _Row:
    """An empty prediction is None."""

    prediction: Use | None
    references: list[Use]
    label: int | None


class DiscountedSimilarity(evaluate.Metric):
    """Rows are checked as they are added, before Arrow can coerce them. The model loads once."""

    def __init__(self, model: "ModelLike | None" = None, **options: Any) -> None:
        if unknown := set(options) - _EVALUATE_OPTIONS - MetricOptions.__optional_keys__:
            raise InputError(f"The metric has no option {min(unknown)!r}.")
        if options.get("config_name"):
            raise InputError("The metric has no configurations. Give model= and level= by name.")
        self.model = _load(model, cast(MetricOptions, options))
        self.labelled, self._batch_size = options.get("labelled", False), options.get("batch_size")
        check_positive("batch_size", self._batch_size)
        if self.labelled and self.model.threshold is None:
            raise InputError(
                "labelled=True needs a fit with a threshold for the language: one made or "
                f"calibrated on labelled pairs. This one is {self.model.fit.name}."
            )
        super().__init__(**{name: options[name] for name in _EVALUATE_OPTIONS & set(options)})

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
        rows = self._rows(predictions, references, labels)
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
        **others: object,
    ) -> dict[str, Any] | None:
        """Score the rows given and those added. Only process 0 gets a result."""
        if others:
            raise InputError(f"compute takes no {min(others)!r}. Options go to evaluate.load.")
        if predictions is None and references is None:
            predictions, references, labels = [], [], [] if self.labelled else None
        if self.writer is None and self.num_process == 1:  # Nothing needs gathering through Arrow.
            return self._compute(predictions, references, labels)
        self.add_batch(predictions=predictions, references=references, labels=labels)
        result: dict[str, Any] | None = super().compute()
        return result

    def _rows(self, predictions: object, references: object, labels: object) -> list[_Row]:
        if labels is not None and not self.labelled:
            raise InputError("Labels need labelled=True at evaluate.load.")
        if isinstance(predictions, str):
            predictions, references = [predictions], [references]
        columns = {"predictions": predictions, "references": references}
        columns |= {"labels": labels} if self.labelled else {}
        lists = {name: as_list(column, name) for name, column in columns.items()}
        if len(lengths := {len(column) for column in lists.values()}) > 1:
            sizes = ", ".join(f"{len(column)} {name}" for name, column in lists.items())
            raise InputError(f"There are {sizes}: row {min(lengths)} is incomplete.")
        return check_rows(lambda cells: self._row(*cells), zip(*lists.values(), strict=True))

    def _row(self, prediction: object, given: object, label: object = None) -> _Row:
        texts = given if isinstance(given, list | tuple | np.ndarray) else [given]
        references = [use for text in texts if (use := self._use(text, 1))]
        if not references or len(references) < len(texts):
            raise InputError("a reference is empty.")
        if self.labelled and parse_label(label) not in (0, 1):
            raise InputError(f"the label {excerpt(label)} is not yes or no (1 or 0).")
        row = _Row(
            self._use(prediction, 0), references, int(parse_label(label)) if self.labelled else None
        )
        if row.prediction:
            longest = max(references, key=lambda use: len(use.text))
            self.model.batcher.check_length(row.prediction, longest)
        return row

    def _use(self, text: object, side: int) -> Use | None:
        level, cleaned = self.model.batcher, clean(check_text(text))
        return (
            level.parse_item(cleaned, level.lexicon.side_languages[side]).cleaned()
            if cleaned
            else None
        )

    def _compute(
        self, predictions: object, references: object, labels: object = None
    ) -> dict[str, Any]:
        rows = self._rows(predictions, references, labels)
        owners = [number for number, row in enumerate(rows) for _ in row.references]
        # An empty prediction borrows its reference, for the word's frequency, and then scores 0.
        first = [row.prediction or reference for row in rows for reference in row.references]
        second = [reference for row in rows for reference in row.references]
        found, frequencies = compare_uses(
            self.model, first, second, self._batch_size, lambda pair: f"row {owners[pair]}"
        )
        warn_of_wrong_table(self.model.backbone, self.model.fit, frequencies, second)
        return _result(found, rows) | {"signature": self.model.signature}


def _result(found: Comparison, rows: list[_Row]) -> dict[str, Any]:
    """`found` has a pair for each reference of each row."""
    best, has_text = (
        _best_pairs(found.score, rows),
        np.array([bool(r.prediction) for r in rows], bool),
    )
    scores = found.score[best] * has_text
    undiscounted = found.cosine[_best_pairs(found.cosine, rows)] * has_text
    result = {
        "scores": scores.tolist(),
        "mean": float(scores.mean(dtype=float)) if rows else None,
        "undiscounted_scores": undiscounted.tolist(),
        "undiscounted_mean": float(undiscounted.mean(dtype=float)) if rows else None,
    }
    if found.precision is not None and found.recall is not None:
        values = {"precision": found.precision, "recall": found.recall, "f1": found.score}
        result |= {name: (own[best] * has_text).tolist() for name, own in values.items()}
    if found.verdicts is not None:
        columns = result_columns(found)
        for name, blank in ("same", False), ("probability", 0.0):
            result[name] = [
                columns[name][n] if row.prediction else blank
                for n, row in zip(best, rows, strict=True)
            ]
    if rows and rows[0].label is not None:
        same, labels = found.same[best] & has_text, np.array([row.label for row in rows], float)
        result |= classification(same, labels)
        result["frequency_gap"] = frequency_gap(same, labels, found.log_frequency[best])
    return result


def _best_pairs(scores: np.ndarray, rows: list[_Row]) -> list[int]:
    """For each row, the number of the pair whose reference scores highest."""
    best, first, listed = [], 0, scores.tolist()
    for row in rows:
        best.append(max(range(first, first + len(row.references)), key=listed.__getitem__))
        first += len(row.references)
    return best


def _load(model: "ModelLike | None", given: MetricOptions) -> CosDisc:
    wanted, layer = Wanted(given.get("level"), given.get("method"), "tokens"), given.get("layer")
    options = Loading(
        given.get("model_revision"),
        given.get("token"),
        given.get("device"),
        given.get("dtype"),
        trust_remote_code=given.get("trust_remote_code", False),
    )
    usage = Usage(
        given.get("frequencies"),
        given.get("language"),
        given.get("prompt"),
        given.get("prompt_name"),
        given.get("allow_mismatch", False),
    )
    if layer is not None and wanted.method != "plain":
        raise InputError('A fit has its own layers. layer= goes with method="plain".')
    if isinstance(model, CosDisc) and wanted.method != "plain":
        if wanted.accepts(model.level, model.method) and (options, usage) == (Loading(), Usage()):
            return model
        raise InputError(f"The model given is a loaded {model.fit.name} fit, and takes no options.")
    loaded = load(model, wanted, options, usage)
    if layer is None:
        return loaded
    return CosDisc(
        loaded.backbone,
        usage.applied(loaded.backbone, Fit.plain(loaded.backbone, loaded.level, layer)),
    )
