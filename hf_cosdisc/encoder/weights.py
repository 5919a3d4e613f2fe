"""A model's weights: sharing them between copies, merging adapters in, and hashing them."""

import copy
import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hf_cosdisc.errors import InputError
from hf_cosdisc.io.forks import cached_property

M = TypeVar("M", bound=nn.Module)
# How the names of LoRA's two matrices end.
DOWN, UP = ".lora_A.weight", ".lora_B.weight"
_PRECISIONS = ("bfloat16", "float16", "float32")  # Coarsest first.
_SAMPLES_PER_TENSOR = 64
_WEIGHTS_AT_ONCE = 2**18


def share_weights(module: M, replaced: Mapping[int, nn.Module] | None = None) -> M:
    """A copy of a module that can be moved, cast and rewired while it shares the weights.

    `replaced` maps the `id` of a submodule to the module that the copy has in its place.
    """
    shared: dict[int, Any] = {id(b): b for b in module.buffers()} | dict(replaced or {})
    for parameter in module.parameters():
        # `detach` shares the version counter too, by which a WeightWatch sees in-place writes.
        shared[id(parameter)] = nn.Parameter(parameter.detach(), requires_grad=False)
    return copy.deepcopy(module, shared)


def is_placed_by_owner(model: nn.Module) -> bool:
    """Whether a model is quantised, offloaded or spread over devices, and so must run as it is."""
    return bool(getattr(model, "is_quantized", False)) or any(
        hasattr(module, "_hf_hook") or ".quantized." in type(module).__module__
        for module in model.modules()
    )


def has_hooks(module: nn.Module) -> bool:
    """Whether the caller has hooked it or a part of it. transformers' own hooks only record."""
    tables = (t for m in module.modules() for t in (m._forward_hooks, m._forward_pre_hooks))
    hooks = (hook for table in tables for hook in table.values())
    return any(not str(hook.__module__).startswith("transformers.") for hook in hooks)


def with_adapters_merged(model: Any) -> Any:
    """A copy that shares the weights, except those into which it merges the active PEFT adapters.

    A quantised or offloaded model cannot be copied, and is returned itself.
    """
    if is_placed_by_owner(model):
        return model
    if not getattr(model, "peft_config", None):
        return share_weights(model)
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import ModulesToSaveWrapper

    if any(config.is_prompt_learning for config in model.peft_config.values()):
        raise InputError("A learned prompt cannot be merged into its model. Use a LoRA adapter.")
    merged = share_weights(model.get_base_model() if hasattr(model, "get_base_model") else model)
    for name, layer in reversed(list(merged.named_modules())):
        if isinstance(layer, BaseTunerLayer):
            base = layer.get_base_layer()
            for parameter in base.parameters():
                parameter.data = parameter.data.clone()
            if layer.disable_adapters and layer.merged:
                layer.unmerge()
            elif not (layer.disable_adapters or layer.merged):
                layer.merge()
            merged.set_submodule(name, base)
        elif isinstance(layer, ModulesToSaveWrapper):
            active = [] if layer.disable_adapters else layer.active_adapters
            tuned = [layer.modules_to_save[key] for key in active if key in layer.modules_to_save]
            merged.set_submodule(name, tuned[0] if tuned else layer.original_module)
    del merged.peft_config
    merged._hf_peft_config_loaded = False
    return merged


@dataclass(frozen=True, eq=False)
class Adapter:
    """LoRA's tensors under PEFT's names. Merging adds B·A, unscaled, to a layer's weights."""

    tensors: Mapping[str, Tensor]

    @cached_property
    def layers(self) -> list[str]:
        return sorted(name.removesuffix(DOWN) for name in self.tensors if name.endswith(DOWN))

    @property
    def is_whole(self) -> bool:
        """Whether it has two finite matrices of one rank for each layer, and nothing else."""
        if set(self.tensors) != {name + part for name in self.layers for part in (DOWN, UP)}:
            return False
        if not all(
            matrix.ndim == 2 and matrix.isfinite().all() for matrix in self.tensors.values()
        ):
            return False
        return all(
            len(self.tensors[n + DOWN]) == self.tensors[n + UP].shape[1] for n in self.layers
        )

    @cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for name, tensor in sorted(self.tensors.items()):
            digest.update(name.encode() + tensor.cpu().float().numpy().tobytes())
        return digest.digest()

    def merged_into(self, encoder: nn.Module) -> nn.Module:
        """A copy of `encoder`, which shares all the weights that the adapter leaves alone."""
        check_adaptable(encoder)
        merged = share_weights(encoder)
        modules = dict(merged.named_modules())
        for name in self.layers:
            change = self.tensors[name + UP].float() @ self.tensors[name + DOWN].float()
            layer = modules.get(name)
            change = change.T if isinstance(layer, Conv1D) else change
            if not isinstance(layer, nn.Linear | Conv1D) or layer.weight.shape != change.shape:
                raise InputError(f"The fit's adapter is for a layer that this model lacks, {name}.")
            weight = layer.weight
            tuned = (weight.float() + change.to(weight.device)).to(weight.dtype)
            layer.weight = nn.Parameter(tuned.contiguous(), requires_grad=False)
        return merged


def check_adaptable(encoder: nn.Module) -> None:
    if is_placed_by_owner(encoder):
        raise InputError(
            "A tuned fit changes some weights, which a quantised or offloaded model does not "
            "allow. Load the model whole."
        )


@dataclass(frozen=True)
class Fingerprint:
    """Tells whether two models are the same, even if one was cast to a lower precision.

    `precision` is the one that the weights had. The three fields named after precisions are hashes
    of a sample of the weights, rounded to each. `all_weights` has the same three hashes of every
    weight, so it also differs for a few retrained rows. Formats 1 and 2 lack it.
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
        # Knuth's multiplier scatters the picks over the tensor.
        picks = torch.arange(_SAMPLES_PER_TENSOR) * 2654435761 % weights.numel()
        samples.append(weights.flatten()[picks.to(weights.device)].float().cpu())
        checksums.append([_checksum(weights, getattr(torch, name)) for name in _PRECISIONS])
    sampled = torch.stack(samples)
    precisions, hashes = [], {}
    for name in _PRECISIONS:
        rounded = sampled.to(getattr(torch, name)).float()
        # Sorted, since the order of the tensors may differ between releases of transformers.
        hashes[name] = _digest(b"".join(sorted(row.tobytes() for row in rounded.numpy())))
        # Most weights and not all, since some models keep a few layers in float32.
        if (rounded == sampled).float().mean() > 0.75:
            precisions.append(name)
    precision: Any = precisions[0] if precisions else "float32"
    by_precision = zip(*checksums, strict=True)
    all_weights: Any = tuple(_digest(repr(sorted(sums)).encode()) for sums in by_precision)
    size = backend.get_vocab_size(with_added_tokens=False)
    vocabulary = json.dumps([backend.id_to_token(i) for i in range(size)])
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


def exact_digest(model: Any, is_int8: bool = False) -> bytes:
    """A hash of all that a forward pass depends on: the weights, configuration and precision."""
    config = model.config.to_dict() | {"int8": is_int8}
    config.pop("_name_or_path", None)
    return weights_digest(model, json.dumps(config, sort_keys=True, default=str).encode())


def weights_digest(model: nn.Module, start: bytes = b"") -> bytes:
    digest = hashlib.sha256(start)
    for weights in _weights(model):
        digest.update(weights.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.digest()


def _weights(model: nn.Module) -> Iterator[Tensor]:
    """Each weight tensor once, even if it is tied. Offloaded ones are fetched module by module."""
    from accelerate.utils import align_module_device

    seen: dict[int, nn.Parameter] = {}  # Holding the tensors keeps their ids from being reused.
    for name, module in model.named_modules():
        new = {key: p for key, p in module.named_parameters(recurse=False) if id(p) not in seen}
        seen |= {id(parameter): parameter for parameter in new.values()}
        if name.partition(".")[0] == "pooler":  # Unused, and random if the checkpoint has none.
            continue
        is_offloaded = any(parameter.is_meta for parameter in new.values())
        with align_module_device(module, "cpu") if is_offloaded else nullcontext():
            fetched = (getattr(module, key).detach() for key in new)
            yield from (weights for weights in fetched if weights.numel())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
