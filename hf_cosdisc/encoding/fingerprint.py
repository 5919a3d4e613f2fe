"""A model's identity, from its vocabulary and weights and not from its name."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

_SAMPLES_PER_TENSOR = 64


@dataclass(frozen=True)
class Fingerprint:
    """Hashes of the vocabulary and of sampled weights, rounded to each precision.

    `precision` is the one that the weights had.
    """

    vocabulary: str
    precision: Literal["bfloat16", "float16", "float32"]
    bfloat16: str
    float16: str
    float32: str

    def matches(self, other: "Fingerprint") -> bool:
        """Whether the two are the same model, judged at the coarser of their precisions."""
        order = ("bfloat16", "float16", "float32")
        coarser = min(order.index(self.precision), order.index(other.precision))
        same_weights = any(getattr(self, p) == getattr(other, p) for p in order[coarser:])
        return self.vocabulary == other.vocabulary and same_weights


def fingerprint(model: Any, backend: Any) -> Fingerprint:
    """Fingerprint a `transformers` encoder and its `tokenizers.Tokenizer`."""
    samples = []
    for weights in _weights(model):
        picks = torch.arange(_SAMPLES_PER_TENSOR) * 2654435761 % weights.numel()
        samples.append(weights.flatten()[picks.to(weights.device)].float().cpu())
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
    return Fingerprint(_digest(vocabulary.encode()), precision, **hashes)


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
