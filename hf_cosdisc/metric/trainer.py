"""The metric in training: a Trainer's `compute_metrics`, and a reward function for TRL."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch

from hf_cosdisc.errors import InputError, as_list
from hf_cosdisc.io.processes import default_device
from hf_cosdisc.io.tables import is_blank
from hf_cosdisc.metric.scorer import MetricOptions, Scorer, ScorerCache, cell_items, parse_options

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
        causal: Whether the model is decoder-only. By default this is inferred: it is true if the
            labels mask a prompt, or the predictions run one token ahead of them.
        generated: Whether ids come from `generate`, and not from an argmax. By default this is
            inferred from their lengths, padding and alignment with the labels.

    Example:
        >>> compute_metrics = make_compute_metrics(tokenizer, rescale_with_baseline=True)
    """
    if metric is not None and options:
        raise InputError("Give a loaded metric or its options, and not both.")
    # The model loads now, so that a mistake shows before an epoch of training.
    if metric is None:
        options = parse_options(options)
        scorer = ScorerCache().get(options)
    else:
        _ = metric.model
    pending: list[_TokenRow] = []

    def decode(ids: list[int]) -> str:
        kept = [token for token in ids if token != _IGNORED]
        return str(tokenizer.decode(kept, skip_special_tokens=True)).strip()

    def compute_metrics(evaluation: Any, compute_result: bool = True) -> dict[str, float]:
        pending.extend(row for row in _token_rows(evaluation) if decode(row.labels))
        if not compute_result:  # With batch_eval_metrics, it is true for the last batch only.
            return {}
        rows = pending.copy()
        pending.clear()
        if not rows:
            raise InputError("No row has a label to compare with: all are -100 or special tokens.")
        columns: dict[str, object] = {
            "predictions": [decode(ids) for ids in _answers(rows, tokenizer, causal, generated)],
            "references": [decode(row.labels) for row in rows],
        }
        result = scorer.score(columns, options) if metric is None else metric.compute(**columns)
        keys = {"cosdisc": "scores", "cosdisc_undiscounted": "undiscounted_scores"}
        keys |= {f"cosdisc_{key}": key for key in ("precision", "recall") if key in result}
        return {name: float(np.mean(result[key])) for name, key in keys.items()}

    return compute_metrics


@dataclass(frozen=True)
class _TokenRow:
    """Token ids. `inputs` is empty unless the Trainer has `include_for_metrics=["inputs"]`."""

    predicted: list[int]
    labels: list[int]
    inputs: list[int]
    from_logits: bool

    @property
    def prompt_length(self) -> int:
        """How many labels are masked before the first that counts."""
        return next(position for position, label in enumerate(self.labels) if label != _IGNORED)

    @property
    def continues_inputs(self) -> bool:
        length = len(self.inputs)
        return 0 < length < len(self.predicted) and self.predicted[:length] == self.inputs

    @property
    def inputs_hold_labels(self) -> bool:
        pairs = self.aligned(self.inputs, shift=0)
        return bool(pairs) and all(token == label for token, label in pairs)

    def aligned(self, ids: list[int], shift: int) -> list[tuple[int, int]]:
        """(id, label) for each label that counts, where the id is `shift` positions earlier."""
        pairs = zip(ids, self.labels[shift:], strict=False)
        return [(token, label) for token, label in pairs if label != _IGNORED]


def _token_rows(evaluation: Any) -> list[_TokenRow]:
    """The rows of an `EvalPrediction`, which holds one batch or a list of batches."""
    predictions, labels, inputs = evaluation[0], evaluation[1], getattr(evaluation, "inputs", None)
    if isinstance(labels, list) and labels and np.ndim(labels[0]) == 2:
        batches = zip(predictions, labels, inputs or [None] * len(labels), strict=True)
        return [row for batch in batches for row in _batch_rows(*batch)]
    return _batch_rows(predictions, labels, inputs)


def _batch_rows(predictions: Any, labels: Any, inputs: Any) -> list[_TokenRow]:
    predictions = predictions[0] if isinstance(predictions, tuple) else predictions
    inputs = inputs.get("input_ids") if isinstance(inputs, Mapping) else inputs
    rows = []
    for number, (predicted, label_ids) in enumerate(zip(predictions, labels, strict=True)):
        predicted = torch.as_tensor(predicted)
        from_logits = predicted.ndim == 2
        ids = _ids(predicted.argmax(-1) if from_logits else predicted)
        prompt = [] if inputs is None else _unpadded(_ids(inputs[number]), _IGNORED)
        rows.append(_TokenRow(ids, _ids(label_ids), prompt, from_logits))
    return rows


def _answers(
    rows: list[_TokenRow], tokenizer: Any, causal: bool | None, generated: bool | None
) -> list[list[int]]:
    """The part of each row's prediction that stands for its labels."""
    pad = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    # A decoder's argmax runs one token ahead of its labels, and everything else keeps in step.
    in_step, ahead = _agreement(rows, 0, pad), _agreement(rows, 1, pad)
    runs_ahead = ahead > max(in_step, 0.5)
    masks_prompt = all(row.prompt_length for row in rows)
    if rows[0].from_logits:
        generated = False
    elif generated is None:
        lengths_differ = any(len(row.predicted) != len(row.labels) for row in rows)
        if lengths_differ or all(row.continues_inputs for row in rows):
            generated = True
        elif (causal or masks_prompt) and in_step != ahead:
            generated = in_step > ahead
        else:
            generated = not runs_ahead and _looks_generated(rows, pad, tokenizer.all_special_ids)
    if generated:
        return _without_prompts(rows, pad, causal)
    if causal is None:
        causal = masks_prompt or runs_ahead
    return [[token for token, _ in row.aligned(row.predicted, int(causal))] for row in rows]


def _without_prompts(rows: list[_TokenRow], pad: int, causal: bool | None) -> list[list[int]]:
    """Generated ids, less the prompt that a decoder-only model repeats."""
    if causal is False:
        return [row.predicted for row in rows]
    if all(row.continues_inputs for row in rows):
        if all(row.inputs_hold_labels for row in rows):
            raise InputError(
                "The inputs hold their answers, so the model generated what follows an answer. "
                "To generate, give it the prompts alone."
            )
        return [row.predicted[len(row.inputs) :] for row in rows]
    if all(row.prompt_length for row in rows):
        # Rows that are shorter than their prompts have had them removed already.
        if all(len(_unpadded(row.predicted, pad)) >= row.prompt_length - 1 for row in rows):
            return [row.predicted[row.prompt_length :] for row in rows]
    elif causal:
        raise InputError(
            "Nothing shows where a prompt ends in the generated ids. Give the Trainer "
            'include_for_metrics=["inputs"], or pass causal=False if the prompts are removed.'
        )
    return [row.predicted for row in rows]


def _agreement(rows: list[_TokenRow], shift: int, pad: int) -> float:
    """The fraction of labels that equal the prediction `shift` positions before them."""
    pairs = (pair for row in rows for pair in row.aligned(row.predicted, shift))
    return float(np.mean([token == label for token, label in pairs if label != pad] or 0))


def _looks_generated(rows: list[_TokenRow], pad: int, special: Collection[int]) -> bool:
    """`generate` starts a row with a special token and pads its end. An argmax does neither."""
    if all(row.predicted[0] in special and row.predicted[0] != row.labels[0] for row in rows):
        return True
    is_padded = any(pad in row.predicted[1:] for row in rows)
    return is_padded and not any(pad in _unpadded(row.predicted, pad)[1:] for row in rows)


def _ids(values: Any) -> list[int]:
    return torch.as_tensor(values).long().tolist()


def _unpadded(ids: list[int], pad: int) -> list[int]:
    """`ids` without the `pad` and -100 at their end."""
    end = len(ids)
    while end and ids[end - 1] in (pad, _IGNORED):
        end -= 1
    return ids[:end]


def make_reward(
    *, reference_column: str = "reference", **options: Unpack[MetricOptions]
) -> Callable[..., list[float | None]]:
    """A reward function for TRL's `reward_funcs`: each completion's score against its reference.

    For a chat, the assistant's last message is scored. Reasoning up to `</think>` is left out. A
    row with no reference gets None, which tells TRL that this reward does not apply to it.

    Args:
        reference_column: The data set's column that holds a text, a list of texts of which the
            best counts, or a chat.
        options: The metric's, under our names or bertscore's.

    Example:
        >>> reward = make_reward(model="bert-base-uncased", reference_column="answer")
        >>> reward(completions=["It is wet.", "A dog."], answer=["It is raining.", None])
    """
    return _Reward(reference_column, parse_options(options))


class _Reward:
    """A class and not a closure, because TRL's asynchronous trainer pickles it for a worker."""

    def __init__(self, column: str, options: MetricOptions) -> None:
        self.__name__ = f"cosdisc_{column}"  # TRL logs the rewards under this name.
        self.column, self.options = column, options
        self.scorer: Scorer | None = self._load()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"scorer": None}  # The worker has no GPU, and loads the model anew.

    def _load(self) -> Scorer:
        options, rank = self.options.copy(), os.environ.get("LOCAL_RANK")
        needs_loading = isinstance(options.get("model", ""), str | Path)
        # Until the trainer is configured, "cuda" means the first GPU in every process.
        if rank and needs_loading and (kind := str(default_device())) in ("cuda", "xpu"):
            options.setdefault("device", f"{kind}:{int(rank) % torch.accelerator.device_count()}")
        return ScorerCache().get(options)

    def __call__(self, completions: Sequence[object], **columns: object) -> list[float | None]:
        if self.column not in columns:
            given = ", ".join(name for name, value in columns.items() if isinstance(value, list))
            raise InputError(
                f"The reward needs the column {self.column!r}, and got: {given or 'none'}. Name "
                "yours with reference_column=. TRL does not pass on a column called 'completion'."
            )
        outputs = [_answer(_last_reply(cell)) for cell in as_list(completions, "completions")]
        references = [_last_reply(cell) for cell in as_list(columns[self.column], "references")]
        if len(outputs) != len(references):
            raise InputError(f"There are {len(outputs)} completions, {len(references)} references.")
        rows = [n for n, cell in enumerate(references) if not all(map(is_blank, cell_items(cell)))]
        self.scorer = self.scorer or self._load()
        result = self.scorer.score(
            {"outputs": [outputs[n] for n in rows], "references": [references[n] for n in rows]},
            self.options,
            lambda number: f"completion {rows[number]}",
        )
        rewards = dict(zip(rows, result["scores"], strict=True))
        return [rewards.get(row) for row in range(len(outputs))]


def _last_reply(cell: object) -> object:
    """The text of a chat's last message from the assistant. Anything else stays as it is."""
    if not (isinstance(cell, list) and all(isinstance(m, Mapping) and "role" in m for m in cell)):
        return cell
    replies = [message.get("content") for message in cell if message["role"] == "assistant"]
    content = replies[-1] if replies else None
    if isinstance(content, list):  # Parts, some of which may be images.
        return " ".join(part["text"] for part in content if part.get("text"))
    return content or ""


def _answer(completion: object) -> object:
    """What follows the reasoning. A completion that is cut off while it reasons has no answer."""
    if not isinstance(completion, str):
        return completion
    return completion.rpartition("</think>")[2].partition("<think>")[0]
