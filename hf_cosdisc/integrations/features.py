"""A sentence model's own tokenising, as a Batch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.encoding.batch import Batch
from hf_cosdisc.encoding.pieces import Pieces, pieces_of
from hf_cosdisc.errors import InputError
from hf_cosdisc.levels.sentence import SentenceLevel


def batch_of(
    level: SentenceLevel, inputs: Sequence[object], language: str, features: Any
) -> tuple[Batch, Tensor]:
    """The Batch for `inputs`, and where its pieces are in the flattened `features`.

    Any lists among the features become tensors.
    """
    parts = [texts_in(item) for item in inputs]
    texts = [level.prompt + " ".join(own) for own in parts]
    for name, values in features.items():
        if isinstance(values, list):  # NumPy makes tensors several times sooner than a tokenizer.
            features[name] = torch.from_numpy(np.array(values, np.int64))
    mask = features["attention_mask"].bool()
    if features.get("modality", "text") == "text":
        pieces = _placed(level, features.encodings, parts, texts)
    elif level.parameters.weighting:
        raise InputError("This model wraps texts in a chat template, so words cannot be weighted.")
    else:  # Offsets would count the template's characters, and only weights need them.
        nothing = np.zeros(mask.numel(), int)
        pieces = Pieces(nothing, nothing, nothing, nothing > 0, nothing, nothing[:0])
    rows = mask.flatten().nonzero()[:, 0]
    windows = pieces.taken(rows.numpy(), mask.sum(1).numpy())
    languages = [language] * len(texts)
    unweighted = level.annotated(windows, np.arange(len(texts)), texts, languages)
    return unweighted.weighted(level.parameters.weighting), rows


def texts_in(item: object) -> list[str]:
    """The texts of an input: a text, a pair of texts, or either under the key "text"."""
    if isinstance(item, str):
        return [item]
    if isinstance(item, Mapping):
        return texts_in(item.get("text", item.get("content")))
    return [text for own in item for text in texts_in(own)] if isinstance(item, Sequence) else []


def _placed(
    level: SentenceLevel, encodings: Any, parts: list[list[str]], texts: list[str]
) -> Pieces:
    """The padded pieces, with the second text of a pair placed after the first."""
    splitter = level.splitter
    pieces = pieces_of(encodings, texts, splitter.tokenizer)
    shift = np.zeros((len(texts), len(encodings[0])), int)
    for row in (row for row, own in enumerate(parts) if len(own) == 2):
        is_second = np.array(encodings[row].sequence_ids) == 1
        shift[row, is_second] = len(level.prompt) + len(parts[row][0]) + 1
    special = np.isin(pieces.ids, [*splitter.head, *splitter.tail]) & (pieces.starts == pieces.ends)
    moved = shift.ravel()
    return replace(pieces, starts=pieces.starts + moved, ends=pieces.ends + moved, special=special)
