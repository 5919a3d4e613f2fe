"""Using the weights of a caller's model, without copying or altering them."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from hf_cosdisc.errors import InputError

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
