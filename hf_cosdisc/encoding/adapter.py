"""A small change to a model's weights, which a tuned fit brings along."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hf_cosdisc.encoding.weights import is_placed_by_owner, share_weights
from hf_cosdisc.errors import InputError
from hf_cosdisc.runtime.forks import cached_property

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
