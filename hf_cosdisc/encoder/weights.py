"""A model's weights: sharing them, adding an adapter, and their fingerprint."""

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


def share_weights(module: M, replaced: Mapping[int, nn.Module] | None = None) -> M:
    """A copy of a module that can be moved, cast and rewired while it shares the weights.

    `replaced` has what takes the place of some of its modules, by their `id`.
    """
    shared: dict[int, Any] = {id(b): b for b in module.buffers()} | dict(replaced or {})
    for parameter in module.parameters():
        shared[id(parameter)] = copy.copy(parameter).requires_grad_(False)
    return copy.deepcopy(module, shared)


def is_placed_by_owner(model: nn.Module) -> bool:
    """Whether a model is quantised, offloaded or spread over devices, and so must run as it is."""
    return bool(getattr(model, "is_quantized", False)) or any(
        hasattr(own, "_hf_hook") or ".quantized." in type(own).__module__ for own in model.modules()
    )


def with_adapters_merged(model: Any) -> Any:
    """A copy that shares the weights, except those that a PEFT adapter changes as it now acts.

    A model that is placed by its owner stands for itself.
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
            tuned = [layer.modules_to_save[own] for own in active if own in layer.modules_to_save]
            merged.set_submodule(name, [*tuned, layer.original_module][0])
    del merged.peft_config
    merged._hf_peft_config_loaded = False
    return merged


class WeightWatch:
    """Notices when weights that are shared with a caller's model have been trained."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._start()

    def check(self) -> None:
        if self._views and not torch.equal(self._sample(), self._before):
            raise InputError(
                "The original model has been trained since, and this one shares its weights, so "
                "the fit no longer matches. Fit or attach the trained model again; to keep both, "
                "start from copy.deepcopy(model)."
            )
        if next(self._module.parameters()).data_ptr() != self._place:  # It was moved or cast.
            self._start()

    def _start(self) -> None:
        weights = [own.detach() for own in self._module.parameters()]
        self._place, device = weights[0].data_ptr(), weights[0].device
        flat = [own.view(-1) for own in weights if own.device == device and own.is_contiguous()]
        # The step is odd, so that the samples do not all lie in one column.
        self._views = [own[:: len(own) // 64 | 1] for own in flat if not own.is_meta]
        self._before = self._sample() if self._views else torch.empty(0)

    def _sample(self) -> Tensor:
        return torch.cat(self._views)

    def __reduce__(self) -> tuple[type, tuple[nn.Module]]:
        return WeightWatch, (self._module,)  # A pickled view would hold a copy of all its weights.


DOWN, UP = ".lora_A.weight", ".lora_B.weight"


@dataclass(frozen=True, eq=False)
class Adapter:
    """LoRA's tensors under PEFT's names. A linear layer's weights gain B·A, with no more scale."""

    tensors: Mapping[str, Tensor]

    @cached_property
    def layers(self) -> list[str]:
        return sorted(name.removesuffix(DOWN) for name in self.tensors if name.endswith(DOWN))

    @property
    def is_whole(self) -> bool:
        """Whether it has two finite matrices of one rank for each layer, and nothing else."""
        if set(self.tensors) != {name + part for name in self.layers for part in (DOWN, UP)}:
            return False
        if not all(own.ndim == 2 and own.isfinite().all() for own in self.tensors.values()):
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
