"""The metric as a `transformers` Trainer's `compute_metrics`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import dropwhile
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch

from hf_cosdisc.errors import InputError
from hf_cosdisc.metric.options import MetricOptions, in_our_names
from hf_cosdisc.metric.scorer import Scorers

if TYPE_CHECKING:
    from evaluate import Metric
    from transformers import PreTrainedTokenizerBase

_IGNORED = -100


def make_compute_metrics(
    tokenizer: "PreTrainedTokenizerBase",
    metric: "Metric | None" = None,
    *,
    causal: bool | None = None,
    generated: bool | None = None,
    **options: Unpack[MetricOptions],
) -> Callable[..., dict[str, float]]:
    """A function that decodes predicted and reference ids, and returns the metric's means.

    Predictions may be generated ids, logits, or the logits' argmax. The last two count only where
    there is a label. A decoder's prompt does not count, nor does a row with no label.

    Args:
        tokenizer: The trained model's.
        metric: A loaded metric. By default, one is made from `options`, which may be bertscore's.
        causal: Whether the model is decoder-only. By default, it is if the labels mask a prompt or
            the predictions run one token ahead of them.
        generated: Whether ids come from `generate`, and not from an argmax. By default, their
            lengths, padding and alignment with the labels tell.

    Example:
        >>> compute_metrics = make_compute_metrics(tokenizer, rescale_with_baseline=True)
    """
    if metric is not None and options:
        raise InputError("Give a loaded metric or its options, and not both.")
    # The model loads now, so that a mistake does not wait for an epoch of training to show.
    if metric is None:
        chosen = in_our_names(options)
        scorer = Scorers().get(chosen)
        scorer.check(chosen)

        def compute(**columns: object) -> Any:
            return scorer.result(scorer.parser.rows(columns), chosen)
    else:
        _, compute = metric.model, metric.compute
    pending: list[_Row] = []

    def decode(ids: list[int]) -> str:
        kept = [id_ for id_ in ids if id_ != _IGNORED]
        return str(tokenizer.decode(kept, skip_special_tokens=True)).strip()

    def compute_metrics(evaluation: Any, compute_result: bool = True) -> dict[str, float]:
        pending.extend(row for row in _rows(evaluation) if decode(row.labels))
        if not compute_result:  # With batch_eval_metrics, it is true for the last batch only.
            return {}
        rows, pending[:] = pending[:], []
        if not rows:
            raise InputError("No row has a label to compare with: all are -100 or special tokens.")
        result = compute(
            predictions=list(map(decode, _answers(rows, tokenizer, causal, generated))),
            references=[decode(row.labels) for row in rows],
        )
        assert result is not None, "a Trainer gathers its rows, so the metric needs one process"
        names = {"cosdisc": "scores", "cosdisc_undiscounted": "undiscounted_scores"}
        names |= {f"cosdisc_{name}": name for name in ("precision", "recall") if name in result}
        return {name: float(np.mean(result[key])) for name, key in names.items()}

    return compute_metrics


@dataclass(frozen=True)
class _Row:
    """Token ids. `inputs` is empty unless the Trainer has `include_for_metrics=["inputs"]`."""

    predicted: list[int]
    labels: list[int]
    inputs: list[int]
    from_logits: bool

    @property
    def first_label(self) -> int:
        return next(place for place, id_ in enumerate(self.labels) if id_ != _IGNORED)


def _rows(evaluation: Any) -> list[_Row]:
    """From one batch of arrays or tensors, or from a list of batches."""
    batches = [(evaluation[0], evaluation[1], getattr(evaluation, "inputs", None))]
    predictions, labels, inputs = batches[0]
    if isinstance(labels, list) and labels and np.ndim(labels[0]) == 2:
        batches = list(zip(predictions, labels, inputs or [None] * len(labels), strict=True))
    rows = []
    for predictions, labels, inputs in batches:
        predictions = predictions[0] if isinstance(predictions, tuple) else predictions
        inputs = inputs.get("input_ids") if isinstance(inputs, Mapping) else inputs
        for number, (predicted, label_ids) in enumerate(zip(predictions, labels, strict=True)):
            predicted = torch.as_tensor(predicted)
            from_logits = predicted.ndim == 2
            ids = (predicted.argmax(-1) if from_logits else predicted.long()).tolist()
            prompt = [] if inputs is None else torch.as_tensor(inputs[number]).tolist()
            prompt = _without_trailing(prompt, {_IGNORED})
            rows.append(_Row(ids, torch.as_tensor(label_ids).long().tolist(), prompt, from_logits))
    return rows


def _answers(
    rows: list[_Row], tokenizer: Any, causal: bool | None, generated: bool | None
) -> list[list[int]]:
    """The part of each row's prediction that stands for its labels."""
    pad = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    in_step, ahead = (_agreement(rows, shift, pad) for shift in (0, 1))
    masks_prompt = all(row.first_label for row in rows)
    repeats_inputs = all(
        row.inputs and row.predicted[: len(row.inputs)] == row.inputs != row.predicted
        for row in rows
    )
    if rows[0].from_logits:
        generated = False
    elif generated is None:
        if repeats_inputs or any(len(row.predicted) != len(row.labels) for row in rows):
            generated = True
        elif (causal or masks_prompt) and in_step != ahead:
            generated = in_step > ahead
        else:
            generated = ahead <= max(in_step, 0.5) and _looks_generated(
                rows, pad, tokenizer.all_special_ids
            )
    if not generated:
        shift = int(masks_prompt or ahead > max(in_step, 0.5) if causal is None else causal)
        return [[id_ for id_, _ in _labelled(row.predicted, row, shift)] for row in rows]
    if causal is not False and repeats_inputs:
        if all(_inputs_hold_labels(row) for row in rows):
            raise InputError(
                "The inputs hold their answers, so the model generated what follows an answer. "
                "To generate, give it the prompts alone."
            )
        return [row.predicted[len(row.inputs) :] for row in rows]
    if causal is not False and masks_prompt:
        lengths = (len(_without_trailing(row.predicted, {pad, _IGNORED})) for row in rows)
        # Rows that are shorter than their prompts have had them removed already.
        if all(length >= row.first_label - 1 for length, row in zip(lengths, rows, strict=True)):
            return [row.predicted[row.first_label :] for row in rows]
    elif causal:
        raise InputError(
            "Nothing shows where a prompt ends in the generated ids. Give the Trainer "
            'include_for_metrics=["inputs"], or pass causal=False if the prompts are removed.'
        )
    return [row.predicted for row in rows]


def _labelled(ids: list[int], row: _Row, shift: int) -> list[tuple[int, int]]:
    """Each label that counts, after the id that lies `shift` places before it."""
    pairs = zip(ids, row.labels[shift:], strict=False)
    return [(id_, label) for id_, label in pairs if label != _IGNORED]


def _agreement(rows: list[_Row], shift: int, pad: int | None) -> float:
    """The share of labels that equal the prediction `shift` places before them."""
    pairs = (pair for row in rows for pair in _labelled(row.predicted, row, shift))
    return float(np.mean([id_ == label for id_, label in pairs if label != pad] or 0))


def _inputs_hold_labels(row: _Row) -> bool:
    pairs = _labelled(row.inputs, row, 0)
    return bool(pairs) and all(id_ == label for id_, label in pairs)


def _looks_generated(rows: list[_Row], pad: int | None, special: Collection[int]) -> bool:
    """`generate` starts a row with a special token and pads its end. An argmax does neither."""
    if all(row.predicted[0] in special and row.predicted[0] != row.labels[0] for row in rows):
        return True
    bodies = (_without_trailing(row.predicted, {pad, _IGNORED}) for row in rows)
    is_padded = any(pad in row.predicted[1:] for row in rows)
    return is_padded and not any(pad in body[1:] for body in bodies)


def _without_trailing(ids: list[int], fillers: Collection[int | None]) -> list[int]:
    return list(dropwhile(lambda id_: id_ in fillers, reversed(ids)))[::-1]
