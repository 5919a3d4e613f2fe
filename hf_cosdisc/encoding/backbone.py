"""A base model, ready to turn uses and texts into hidden states."""

import copy
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hf_cosdisc.encoding import loading
from hf_cosdisc.encoding.batches import Reading, plan, read_batch
from hf_cosdisc.encoding.fingerprint import Fingerprint, fingerprint
from hf_cosdisc.encoding.network import Network, share_weights
from hf_cosdisc.encoding.pieces import Splitter
from hf_cosdisc.errors import InputError, first_line
from hf_cosdisc.progress import progress


def encoder_of(model: Any) -> Any:
    """The part of a model that encodes text, without any task head or decoder."""
    if model.config.is_encoder_decoder or model.config.model_type in ("t5", "mt5", "umt5"):
        return model.get_encoder()
    return model.base_model


def is_sentence_transformer(model: Any) -> bool:
    return isinstance(model, nn.Sequential) and hasattr(model, "encode")


def transformer_of(sentence_model: Any) -> Any:
    """The `transformers` model inside a SentenceTransformer."""
    if not hasattr(sentence_model[0], "auto_model"):
        raise InputError(
            f"This model starts with {type(sentence_model[0]).__name__}, not a Transformer. "
            "Static embeddings have no contextual vectors to correct; use a transformer model."
        )
    return sentence_model[0].auto_model


class Backbone:
    """A model and its tokenizer. Objects that the caller passes in are never altered.

    `model` is a Hub id, a folder, a `transformers` model or a SentenceTransformer.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        revision: str | None = None,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        token: str | bool | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        self.device, self.dtype = loading.choose_device(device), loading.choose_dtype(dtype)
        self.sentence_model = model if is_sentence_transformer(model) else None
        if self.sentence_model is not None:
            model, tokenizer = transformer_of(model), model.tokenizer
        self.loaded_here = isinstance(model, str | Path)
        if self.loaded_here:
            self.source = loading.locate(model, revision, token)
            model, own = loading.load(self.source, self.dtype, trust_remote_code)
            tokenizer = own if tokenizer is None else copy.deepcopy(tokenizer)
        elif not hasattr(model, "config") or tokenizer is None:
            raise InputError(
                "The model must be a Hub id, a folder, a SentenceTransformer, or a transformers "
                "model together with tokenizer=."
            )
        else:
            name = model.name_or_path
            self.source = loading.Source(str(Path(name).resolve()) if _is_folder(name) else name)
            model, tokenizer = share_weights(model), copy.deepcopy(tokenizer)
            if model.dtype != self.dtype:
                model.to(self.dtype)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(f"{self.source.name} has no fast tokenizer, which offsets need.")
        self.model, self.tokenizer = model, tokenizer
        self.encoder = encoder_of(model)
        limit = _max_length(self.encoder, tokenizer)
        self.splitter = Splitter(tokenizer.backend_tokenizer, tokenizer.unk_token_id, limit)
        ((ids, offsets),) = self.splitter.split(["a b c"])
        probe = self.splitter.across(ids, offsets)[0].ids
        try:
            self.network = Network(self.encoder, self.device, tokenizer.pad_token_id or 0, probe)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"{type(self.encoder).__name__} gives no hidden states for text alone "
                f"({first_line(error)}). Use a text model, or pass this one's text encoder."
            ) from error

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint(self.encoder, self.splitter.backend)

    @cached_property
    def is_stored(self) -> bool:
        """Whether loading `source` gives this model. One that was passed in may have changed."""
        if self.loaded_here or not self.source.name:
            return self.loaded_here
        try:
            return Backbone(self.source.name, device="cpu").fingerprint.matches(self.fingerprint)
        except (FileNotFoundError, InputError):
            return False

    def save(self, folder: Path) -> None:
        with loading.quiet():
            self.model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)

    def read(
        self,
        readings: Sequence[Reading],
        layers: Sequence[int],
        token_type: int = 0,
        batch_size: int | None = None,
    ) -> list[Tensor]:
        """Each reading's states, in order and on the device. Each distinct input runs once."""
        states: dict[int, Tensor] = {}
        for batch in progress("Embedding", plan(self.network, readings, batch_size), unit="batch"):
            found = read_batch(self.network, [readings[n] for n in batch], layers, token_type)
            states.update(zip(batch, found, strict=True))
        return [states[number] for number in range(len(readings))]


def _is_folder(name: str) -> bool:
    return bool(name) and Path(name).is_dir()


def _max_length(encoder: Any, tokenizer: Any) -> int:
    positions = getattr(encoder.config, "max_position_embeddings", None) or -1
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1  # RoBERTa's kind numbers positions from after the padding id.
    stated = [n for n in (positions, tokenizer.model_max_length) if 0 < n < 10**9]
    return int(min(*stated, 8192)) if stated else 512
