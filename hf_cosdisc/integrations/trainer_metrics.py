"""The metric as a `transformers` Trainer's `compute_metrics`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from hf_cosdisc.errors import InputError
from hf_cosdisc.integrations.generation.options import MetricOptions
from hf_cosdisc.integrations.metric import DiscountedSimilarity

if TYPE_CHECKING:
    from transformers import EvalPrediction, PreTrainedTokenizerBase

_IGNORED = -100


def make_compute_metrics(
    tokenizer: "PreTrainedTokenizerBase",
    metric: DiscountedSimilarity | None = None,
    *,
    causal: bool = False,
    **options: Unpack[MetricOptions],
) -> Callable[["EvalPrediction"], dict[str, float]]:
    """A function that decodes predicted and reference ids, and returns the metric's means.

    `tokenizer` is the trained model's. `metric` is a loaded one, or else one is made from
    `options`, which may be bertscore's. Predictions may be generated ids or logits. Logits count
    only where there is a label, and for a decoder-only model they need `causal=True`. Rows with no
    label are left out.

    Example:
        >>> compute_metrics = make_compute_metrics(tokenizer, rescale_with_baseline=True)
    """
    if metric is not None and options:
        raise InputError("Give a loaded metric or its options, and not both.")
    loaded = DiscountedSimilarity(keep_in_memory=True, **options) if metric is None else metric
    _ = loaded.model  # So that a mistake shows now, and not after an epoch of training.

    def decode(rows: Any) -> list[str]:
        kept = [[int(id_) for id_ in row if id_ != _IGNORED] for row in rows]
        return [tokenizer.decode(ids, skip_special_tokens=True).strip() for ids in kept]

    def compute_metrics(evaluation: Any) -> dict[str, float]:
        predicted, labels = evaluation[0], np.asarray(evaluation[1])
        predicted = np.asarray(predicted[0] if isinstance(predicted, tuple) else predicted)
        from_logits = predicted.ndim == 3
        predicted = predicted.argmax(-1) if from_logits else predicted
        if causal:
            predicted, labels = predicted[:, :-1], labels[:, 1:]
        if from_logits or causal:
            predicted = np.where(labels == _IGNORED, _IGNORED, predicted)
        rows = [row for row in zip(decode(predicted), decode(labels), strict=True) if row[1]]
        result = loaded.compute(predictions=[p for p, _ in rows], references=[r for _, r in rows])
        assert result is not None, "a Trainer gathers its rows, so the metric needs one process"
        names = {"cosdisc": "scores", "cosdisc_undiscounted": "undiscounted_scores"}
        names |= {f"cosdisc_{name}": name for name in ("precision", "recall") if name in result}
        return {name: float(np.mean(result[key] or 0)) for name, key in names.items()}

    return compute_metrics
