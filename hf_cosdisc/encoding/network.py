"""The forward pass, with every shortcut that the architecture allows."""

import copy
import re
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

# Every piece needs its key and value; a layer's other projections only serve their own piece.
_KEY_OR_VALUE = re.compile(r"key|value|qkv|kv|c_attn|in_proj|^[kv](_|$)", re.IGNORECASE)


@dataclass
class _Pass:
    """What one forward pass wants. Kept in a context variable so that threads don't mix."""

    layers: Sequence[int]
    rows: Tensor | None
    shape: torch.Size
    states: dict[int, Tensor] = field(default_factory=dict)


_current: ContextVar[_Pass | None] = ContextVar("pass", default=None)


class _Finished(Exception):
    """The last wanted layer has run."""


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`; for float32 on x86, as a 1×1 convolution.

    That reaches oneDNN without copying the weights. torch's default float32 kernel leaves
    AVX-512 unused on AMD processors.
    """
    if not (_ONEDNN and x.is_cpu and x.dtype == weight.dtype == torch.float32 and x.numel()):
        return nn.functional.linear(x, weight, bias)
    outputs, inputs = weight.shape
    image = x.reshape(1, -1, 1, inputs).permute(0, 3, 1, 2)
    kernel = weight.view(outputs, 1, 1, inputs).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, kernel, bias, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(*x.shape[:-1], outputs)


_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


class _FastLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if (
            torch.jit.is_tracing()  # type: ignore[attr-defined]
            or torch.compiler.is_compiling()
            or not self.weight.is_contiguous()
        ):
            return super().forward(x)
        return linear(x, self.weight, self.bias)


def use_fast_linear(module: nn.Module) -> None:
    """Switch a module's linear layers to `linear`, in place. It saves and pickles as before."""
    for child in module.modules():
        if type(child) is nn.Linear:
            child.__class__ = _FastLinear


class _Linear(nn.Module):
    """A linear layer that, in the last wanted layer, computes only the wanted pieces."""

    def __init__(self, source: Any, layer: int | None) -> None:
        super().__init__()
        weight = source.weight.t() if isinstance(source, Conv1D) else source.weight
        self.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
        self.bias = source.bias
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        wanted = _current.get()
        if (
            wanted is None
            or wanted.rows is None
            or self.layer != max(wanted.layers)
            or x.shape[:-1] != wanted.shape
        ):
            return linear(x, self.weight, self.bias)
        result = x.new_zeros(wanted.shape.numel(), len(self.weight))
        result[wanted.rows] = linear(x.flatten(0, 1)[wanted.rows], self.weight, self.bias)
        return result.view(*wanted.shape, -1)


@dataclass(frozen=True)
class _Tap:
    """Records a block's input, which is the output of the layer numbered `layer`."""

    layer: int

    def __call__(self, block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        wanted = _current.get()
        if wanted is not None and self.layer in wanted.layers:
            wanted.states[self.layer] = args[0] if args else kwargs["hidden_states"]
            if self.layer == max(wanted.layers):
                raise _Finished


def share_weights(module: Any) -> Any:
    """A copy of a module that can be moved, cast and rewired while it shares the weights."""
    shared: dict[int, Any] = {id(b): b for b in module.buffers()}
    for parameter in module.parameters():
        shared[id(parameter)] = copy.copy(parameter).requires_grad_(False)
    return copy.deepcopy(module, shared)


class Network:
    """Runs a copy of a `transformers` model. Layer 0 is the embeddings and `depth` the last."""

    def __init__(self, model: Any, device: torch.device, pad_id: int, probe: Sequence[int]) -> None:
        self.module = share_weights(model).to(device).eval()
        self.device, self._pad_id = device, pad_id
        self.token_types = getattr(model.config, "type_vocab_size", 1) or 1
        self._shortcuts = False
        with torch.no_grad():
            ids = torch.tensor([probe], device=device)
            # Asking for hidden states leaves hooks that cannot be pickled, so a spare copy runs.
            spare = share_weights(self.module)
            reference = spare(input_ids=ids, output_hidden_states=True).hidden_states
        self.depth, self.width = len(reference) - 1, reference[-1].shape[-1]
        self._rewire()
        # Shortcuts and padding are each kept only if they reproduce the plain pass.
        for self._shortcuts, self.pads in (True, True), (False, True), (False, False):
            if not self.pads or self._reproduces(probe, reference):
                break

    @torch.no_grad()
    def __call__(
        self,
        batch: Sequence[Sequence[int]],
        layers: Sequence[int],
        token_type: int = 0,
        rows: Tensor | None = None,
    ) -> list[Tensor]:
        """Hidden states, a (texts × longest, width) tensor for each layer, padded on the right.

        With `rows`, only those rows are sure to be computed.
        """
        longest = max(map(len, batch))
        padded = [[*ids, *[self._pad_id] * (longest - len(ids))] for ids in batch]
        ids = torch.tensor(padded, device=self.device)
        lengths = torch.tensor([len(row) for row in batch], device=self.device)
        inputs: dict[str, Any] = {
            "input_ids": ids,
            "attention_mask": (torch.arange(longest, device=self.device) < lengths[:, None]).long(),
        }
        if token_type:
            inputs["token_type_ids"] = torch.full_like(ids, token_type)
        if not self._shortcuts:
            states = self.module(**inputs, output_hidden_states=True).hidden_states
            return [states[layer][:, :longest].flatten(0, 1) for layer in layers]
        wanted = _Pass(layers, rows, ids.shape)
        token = _current.set(wanted)
        try:
            wanted.states[self.depth] = self.module(**inputs)[0]
        except _Finished:
            pass
        finally:
            _current.reset(token)
        return [wanted.states[layer].flatten(0, 1) for layer in layers]

    def layers_at(self, *twelfths: int) -> tuple[int, ...]:
        """The layers at these places in a model of twelve, scaled to this one's depth."""
        return tuple(sorted({max(1, round(self.depth * n / 12)) for n in twelfths}))

    def _rewire(self) -> None:
        self.module.config.use_cache = False
        stacks = (m for m in self.module.modules() if isinstance(m, nn.ModuleList))
        for number, block in enumerate(next((s for s in stacks if len(s) == self.depth), [])):
            block.register_forward_pre_hook(_Tap(number), with_kwargs=True)
            for parent in list(block.modules()):
                for name, child in parent.named_children():
                    if type(child) in (nn.Linear, Conv1D):
                        layer = None if _KEY_OR_VALUE.search(name) else number + 1
                        setattr(parent, name, _Linear(child, layer))

    def _reproduces(self, probe: Sequence[int], reference: Sequence[Tensor]) -> bool:
        layers, row = (self.depth // 2, self.depth), len(probe) // 2
        rows = torch.tensor([row], device=self.device)
        try:
            states = self([probe, [*probe, *probe]], layers, rows=rows)
            pairs = [(s[row], reference[n][0, row]) for s, n in zip(states, layers, strict=True)]
            tolerance = 1e-4 if states[0].dtype == torch.float32 else 5e-2
            return all((a - b).norm() <= tolerance * b.norm() for a, b in pairs)
        except (KeyError, IndexError, RuntimeError):
            return False
