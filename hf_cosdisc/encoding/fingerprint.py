"""A model's identity, from its vocabulary and weights and not from its name."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import safe_open
from torch import nn

_SAMPLES_PER_TENSOR, _WEIGHTS_AT_ONCE = 64, 2**18
_PRECISIONS = ("bfloat16", "float16", "float32")


@dataclass(frozen=True)
class Fingerprint:
    """Hashes of the vocabulary and of sampled weights, rounded to each precision.

    `precision` is the one that the weights had. `all_weights` has the same three hashes of every
    weight, which notice a few retrained rows. Formats 1 and 2 lack it.
    """

    vocabulary: str
    precision: Literal["bfloat16", "float16", "float32"]
    bfloat16: str
    float16: str
    float32: str
    all_weights: tuple[str, str, str] | None = None

    @property
    def label(self) -> str:
        """A short name for exactly these weights."""
        return (self.all_weights[-1] if self.all_weights else self.float32)[:8]

    def matches(self, other: "Fingerprint") -> bool:
        """Whether the two are the same model, judged at the coarser of their precisions."""
        coarser = min(_PRECISIONS.index(self.precision), _PRECISIONS.index(other.precision))
        hashes = [(getattr(self, name), getattr(other, name)) for name in _PRECISIONS]
        if self.all_weights and other.all_weights:
            hashes = list(zip(self.all_weights, other.all_weights, strict=True))
        same_weights = any(ours == theirs for ours, theirs in hashes[coarser:])
        return self.vocabulary == other.vocabulary and same_weights


def fingerprint(model: Any, backend: Any) -> Fingerprint:
    """Fingerprint a `transformers` encoder and its `tokenizers.Tokenizer`."""
    samples, checksums = [], []
    for weights in _weights(model):
        picks = torch.arange(_SAMPLES_PER_TENSOR) * 2654435761 % weights.numel()
        samples.append(weights.flatten()[picks.to(weights.device)].float().cpu())
        checksums.append([_checksum(weights, getattr(torch, name)) for name in _PRECISIONS])
    sampled = torch.stack(samples)
    rounded = {name: sampled.to(getattr(torch, name)).float() for name in ("bfloat16", "float16")}
    # Most and not all, since some models keep a few layers in float32.
    exact = [name for name, r in rounded.items() if (r == sampled).float().mean() > 0.75]
    hashes = {
        name: _digest(b"".join(sorted(row.tobytes() for row in values.numpy())))
        for name, values in {**rounded, "float32": sampled}.items()
    }
    size = backend.get_vocab_size(with_added_tokens=False)
    vocabulary = json.dumps([backend.id_to_token(i) for i in range(size)])
    precision: Any = exact[0] if exact else "float32"
    all_weights: Any = tuple(
        _digest(repr(sorted(c)).encode()) for c in zip(*checksums, strict=True)
    )
    return Fingerprint(_digest(vocabulary.encode()), precision, all_weights=all_weights, **hashes)


def has_weights_of(checkpoint: Iterable[Path], model: nn.Module, dtype: torch.dtype) -> bool:
    """Whether safetensors files hold each of the model's weights, once rounded to `dtype`."""
    missing = {_checksum(weights, dtype) for weights in _weights(model)}
    for file in checkpoint:
        with safe_open(file, "pt") as tensors:
            missing -= {_checksum(tensors.get_tensor(name), dtype) for name in tensors.keys()}  # noqa: SIM118
    return not missing


def _checksum(weights: torch.Tensor, dtype: torch.dtype) -> int:
    """A CRC, which is several times quicker than SHA-256. Nothing here is meant to stop forgery."""
    checksum = 0
    for part in weights.flatten().split(_WEIGHTS_AT_ONCE):
        checksum = zlib.crc32(part.cpu().to(dtype).view(torch.uint8).numpy().data, checksum)
    return checksum


def exact_digest(model: Any) -> bytes:
    """A hash of all that a forward pass depends on: every weight, and the configuration."""
    config = model.config.to_dict()
    config.pop("_name_or_path", None)
    return weights_digest(model, json.dumps(config, sort_keys=True, default=str).encode())


def weights_digest(model: nn.Module, start: bytes = b"") -> bytes:
    digest = hashlib.sha256(start)
    for weights in _weights(model):
        digest.update(weights.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.digest()


def _weights(model: nn.Module) -> Iterator[torch.Tensor]:
    """Each weight once. Offloaded ones are fetched a module at a time."""
    seen: dict[int, nn.Parameter] = {}
    for name, module in model.named_modules():
        own = {key: p for key, p in module.named_parameters(recurse=False) if id(p) not in seen}
        seen |= {id(p): p for p in own.values()}
        # The pooler is unused, and random wherever a checkpoint has none.
        if own and name.partition(".")[0] != "pooler":
            with _fetched(module) if any(p.is_meta for p in own.values()) else nullcontext():
                yield from (p for key in own if (p := getattr(module, key).detach()).numel())


def _fetched(module: nn.Module) -> Any:
    from accelerate.utils import align_module_device

    return align_module_device(module, "cpu")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
