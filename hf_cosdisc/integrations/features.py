"""A batch as sentence-transformers passes it between modules, with what the discount needs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from hf_cosdisc.encoding.pieces import WORD_START, Window, own_characters
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError
from hf_cosdisc.pipeline.base import Bag


def sentence_features(
    pipeline: Any,
    tokenizer: Any,
    features: dict[str, Any],
    uses: Sequence[Use],
    prompt: str,
    skip: int,
) -> dict[str, Any]:
    """Add to the model's own features. The first `skip` pieces, a prompt's, are not pooled."""
    if pipeline.fit.parameters.weighting and features.get("modality", "text") != "text":
        raise InputError("This model wraps texts in a chat template, so words cannot be weighted.")
    features, blank = dict(features), tokenizer.backend_tokenizer.token_to_id(WORD_START)
    ids, masks = features["input_ids"].tolist(), features["attention_mask"].tolist()
    # A chat template's input may come without these, and needs them for weights only.
    blanks = torch.zeros(*features["input_ids"].shape, 2, dtype=torch.long)
    offsets = features.pop("offset_mapping", blanks).tolist()
    special = features.pop("special_tokens_mask", blanks[..., 0]).tolist()
    prompted = [with_prompt(use, prompt) for use in uses]
    bags: list[Bag] = []
    for row, use in enumerate(prompted):
        first = masks[row].index(1) if any(masks[row]) else 0
        own = slice(first, first + sum(masks[row]))
        spans = [
            own_characters(use.text, id_ == blank, span) if span[1] <= len(use.text) else (0, 0)
            for id_, span in zip(ids[row][own], offsets[row][own], strict=True)
        ]
        window = Window(tuple(ids[row][own]), spans, special[row][own])
        positions, weights = pipeline.bags(use, [window], skip)[0] if spans else ([], [])
        bags.append(([first + position for position in positions], weights))
    if token_type := pipeline.fit.parameters.token_type:
        features["token_type_ids"] = torch.full_like(features["input_ids"], token_type)
    return features | {
        "cosdisc_bags": bags,
        "cosdisc_alpha": pipeline.alpha_of(uses if skip else prompted),
    }


def with_prompt(use: Use, prompt: str) -> Use:
    spans = tuple((start + len(prompt), end + len(prompt)) for start, end in use.spans)
    return replace(use, text=prompt + use.text, spans=spans) if prompt else use
