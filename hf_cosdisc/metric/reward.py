"""The metric as a reward function for TRL's trainers."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import torch

from hf_cosdisc.errors import InputError, as_list
from hf_cosdisc.io.processes import default_device
from hf_cosdisc.io.tables import is_blank
from hf_cosdisc.metric.options import MetricOptions, parse_options
from hf_cosdisc.metric.rows import cell_items
from hf_cosdisc.metric.scorer import Scorer, ScorerCache


def make_reward(
    *, reference_column: str = "reference", **options: Unpack[MetricOptions]
) -> Callable[..., list[float | None]]:
    """A reward function for TRL's `reward_funcs`: each completion's score against its reference.

    Of a chat, the assistant's last message is scored. Reasoning up to `</think>` is left out. A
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
