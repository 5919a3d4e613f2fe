"""The `evaluate` metric."""

from typing import Any

import datasets
import evaluate
import numpy as np

from hf_cosdisc.data.labels import parse_label
from hf_cosdisc.encoding.targets import check_text
from hf_cosdisc.errors import InputError, as_list, check_rows, excerpt
from hf_cosdisc.measures import classification, frequency_gap
from hf_cosdisc.model import CosDisc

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
_OPTIONS = ("frequencies", "language", "device", "dtype", "trust_remote_code", "token")
_EVALUATE_OPTIONS = (
    *("config_name", "keep_in_memory", "cache_dir", "num_process", "process_id", "seed"),
    *("experiment_id", "hash", "max_concurrent_cache_files", "timeout"),
)


class DiscountedSimilarity(evaluate.Metric):
    """Rows are checked as they are added, before Arrow can coerce them. The model loads once."""

    def __init__(
        self,
        model: Any = "google-bert/bert-base-uncased",
        level: str | None = None,
        method: str | None = None,
        labelled: bool = False,
        layer: int | None = None,
        batch_size: int | None = None,
        model_revision: str | None = None,
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name) for name in _OPTIONS if name in kwargs}
        if unknown := set(kwargs) - set(_EVALUATE_OPTIONS):
            raise InputError(f"The metric has no option {min(unknown)!r}.")
        if kwargs.get("config_name"):
            raise InputError("The metric has no configurations. Give model= and level= by name.")
        self.model = _load(model, level, method, layer, revision=model_revision, **options)
        if labelled and self.model.threshold is None:
            raise InputError(
                "labelled=True needs a fit with a threshold: one made on labelled pairs at "
                f'level="word". This one is {self.model.fit.name}.'
            )
        self.labelled, self._batch_size = labelled, batch_size
        super().__init__(**kwargs)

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

    def add(self, *, prediction: Any = None, reference: Any = None, **kwargs: Any) -> None:
        """Add one row."""
        row = {"predictions": prediction, "references": reference}
        row |= {"labels" if name == "label" else name: value for name, value in kwargs.items()}
        self.add_batch(**{name: [value] for name, value in row.items()})

    def add_batch(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> None:
        """Add rows. If any is bad, none is added."""
        if isinstance(predictions, str):
            predictions, references = [predictions], [references]
        columns = {"predictions": predictions, "references": references}
        if self.labelled:
            columns["labels"] = kwargs.pop("labels", None)
        if kwargs:
            raise InputError(f"Unknown input {min(kwargs)!r}. Labels need labelled=True at load.")
        lists = {name: as_list(column, name) for name, column in columns.items()}
        if len(lengths := {len(column) for column in lists.values()}) > 1:
            sizes = ", ".join(f"{len(column)} {name}" for name, column in lists.items())
            raise InputError(f"There are {sizes}: row {min(lengths)} is incomplete.")
        rows = check_rows(self._checked, zip(*lists.values(), strict=True))
        super().add_batch(**{name: [row[n] for row in rows] for n, name in enumerate(lists)})

    def compute(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> Any:
        """Score the rows given and those added. Only process 0 gets a result."""
        if unknown := set(kwargs) - ({"labels"} if self.labelled else set()):
            raise InputError(
                f"compute takes no {min(unknown)!r}. Options go to evaluate.load, and labels "
                "need labelled=True there."
            )
        if predictions is None and references is None and self.writer is None:
            self.add_batch(**{name: [] for name in self.features})  # This process had no rows.
        return super().compute(predictions=predictions, references=references, **kwargs)

    def _checked(self, row: tuple[Any, ...]) -> tuple[Any, ...]:
        prediction, given, *label = row
        several = isinstance(given, list | tuple | np.ndarray)
        references = [check_text(text) for text in (given if several else [given])]
        if not references or not all(map(str.strip, references)):
            raise InputError("a reference is empty.")
        for text in filter(str.strip, [check_text(prediction), *references]):
            self.model.pipeline.parse_item(text, self.model.fit.lexicon.language)
        if any(parse_label(value) not in (0, 1) for value in label):
            raise InputError(f"the label {excerpt(label[0])} is not yes or no (1 or 0).")
        return str(prediction), references, *(int(parse_label(value)) for value in label)

    def _compute(
        self, predictions: list[str], references: list[list[str]], labels: Any = None
    ) -> dict[str, Any]:
        owners = np.repeat(np.arange(len(predictions)), [len(own) for own in references])
        flat = [reference for own in references for reference in own]
        empty = np.array([not predictions[row].strip() for row in owners], dtype=bool)
        # An empty prediction borrows its reference, for the word's frequency, and then scores 0.
        firsts = [flat[n] if empty[n] else predictions[row] for n, row in enumerate(owners)]
        found = self.model.compare(firsts, flat, batch_size=self._batch_size)
        starts = np.searchsorted(owners, np.arange(len(predictions)))

        def best(values: np.ndarray, by: np.ndarray = found.score) -> Any:
            return np.where(empty, 0, values)[np.lexsort((-by, owners))[starts]].tolist()

        scores, undiscounted = best(found.score), best(found.cosine, found.cosine)
        result = {
            "scores": scores,
            "mean": float(np.mean(scores)) if scores else None,
            "undiscounted_scores": undiscounted,
            "undiscounted_mean": float(np.mean(undiscounted)) if scores else None,
            "signature": self.model.signature,
        }
        if found.precision is not None and found.recall is not None:
            result |= {
                "precision": best(found.precision),
                "recall": best(found.recall),
                "f1": scores,
            }
        if found.verdict is not None:
            same = np.array(best(found.same), dtype=bool)
            result |= {"same": same.tolist(), "probability": best(found.probability)}
            if labels:
                truth = np.array(labels, dtype=float)
                frequency = found.log_frequency[np.lexsort((-found.score, owners))[starts]]
                result |= classification(same, truth)
                result["frequency_gap"] = frequency_gap(same, truth, frequency)
        return result


def _load(
    model: Any, level: str | None, method: str | None, layer: int | None, **options: Any
) -> CosDisc:
    if method == "plain":
        return CosDisc.plain(model, level=level or "tokens", layer=layer, **options)
    if layer is not None:
        raise InputError('A fit has its own layers. layer= goes with method="plain".')
    if not isinstance(model, CosDisc):
        return CosDisc.from_pretrained(
            model, level=level, method=method, usual_level="tokens", **options
        )
    if (
        level not in (None, model.level)
        or method not in (None, model.method)
        or any(options.values())
    ):
        raise InputError(f"The model given is a loaded {model.fit.name} fit, and takes no options.")
    return model
