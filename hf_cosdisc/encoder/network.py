"""The forward pass, with the shortcuts that its architecture is known to allow."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

from hf_cosdisc.encoder.weights import WeightWatch, is_placed_by_owner, share_weights
from hf_cosdisc.formula.transform import widened
from hf_cosdisc.io.forks import cached_property

# Below this width, calling a kernel costs more than any kernel can save.
_NARROWEST = 128


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`; for float32 on x86, as a 1×1 convolution.

    That reaches oneDNN without copying the weights. torch's default float32 kernel leaves
    AVX-512 unused on AMD processors.
    """
    is_plain = type(weight) in (Tensor, nn.Parameter) and weight.is_contiguous() and x.numel()
    is_float32 = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_plain and is_float32 and x.is_cpu and torch.backends.mkldnn.enabled and _has_onednn():
        return _as_convolution(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


def _as_convolution(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs, inputs = weight.shape
    image = x.reshape(1, -1, 1, inputs).permute(0, 3, 1, 2)
    kernel = weight.view(outputs, 1, 1, inputs).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, kernel, bias, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(*x.shape[:-1], outputs)


@cache
def _has_onednn() -> bool:
    """torch does not document `mkldnn_convolution`, so it is tried before it is relied on."""
    x = torch.arange(24.0).view(3, 8)
    try:
        is_right = torch.equal(_as_convolution(x, x[:2], x[0, :2]), x @ x[:2].T + x[0, :2])
    except (AttributeError, RuntimeError, TypeError):
        return False
    return is_right and "AVX" in torch.backends.cpu.get_cpu_capability()


def quick_linear_layers(
    device: torch.device, width: int, rows: Tensor | None = None, weights: Collection[Tensor] = ()
) -> AbstractContextManager[object]:
    """Within this, in this thread, linear layers run as `linear`.

    The layers with these `weights` compute only `rows` of their flattened input, and zero the rest.
    """
    is_tracing = torch.jit.is_tracing() or torch.compiler.is_compiling()  # type: ignore[attr-defined]
    if device.type != "cpu" or width < _NARROWEST or is_tracing:
        return nullcontext()
    return _QuickLinear(rows, set(map(id, weights)))


class _QuickLinear(TorchFunctionMode):
    def __init__(self, rows: Tensor | None, weights: set[int]) -> None:
        super().__init__()
        self._rows, self._weights = rows, weights

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not nn.functional.linear or kwargs or args[1].ndim != 2:
            return function(*args, **kwargs or {})
        x, weight, *bias = args
        if self._rows is None or id(weight) not in self._weights:
            return linear(*args)
        result = x.new_zeros(*x.shape[:-1], len(weight))
        result.flatten(0, -2)[self._rows] = linear(x.flatten(0, -2)[self._rows], weight, *bias)
        return result


_BERT = ("attention.self.query", "attention.output.dense", "intermediate.dense", "output.dense")
_LLAMA = ("self_attn.o_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")
# The architectures whose blocks take the previous layer's states, so that a pass can stop early.
# With each are the linear layers of a block that take one row a piece and serve that piece alone.
PER_TOKEN_LAYERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("bert", "camembert", "electra", "roberta", "xlm-roberta"), _BERT),
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), _LLAMA),
    "bart": ("self_attn.q_proj", "self_attn.out_proj", "fc1", "fc2"),
    "deberta-v2": _BERT[1:],
    "distilbert": ("attention.q_lin", "attention.out_lin", "ffn.lin1", "ffn.lin2"),
    "gpt2": ("attn.c_proj", "mlp.c_fc", "mlp.c_proj"),
    "modernbert": ("attn.Wo", "mlp.Wi", "mlp.Wo"),
    "mpnet": ("attention.attn.q", "attention.attn.o", *_BERT[2:]),
    "t5": (),
}

# The layers that this thread's pass wants, each with its states once they are there.
_wanted: ContextVar[dict[int, Tensor | None]] = ContextVar("wanted")


class _Finished(Exception):
    """The last wanted layer has run."""


@dataclass(frozen=True)
class _Tap:
    """Records a block's input, which is the output of the layer numbered `layer`."""

    layer: int

    def __call__(self, block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        wanted = _wanted.get({})
        if self.layer in wanted:
            wanted[self.layer] = args[0] if args else kwargs["hidden_states"]
            if self.layer == max(wanted):
                raise _Finished


class Network:
    """Runs a `transformers` encoder. Layer 0 is the embeddings and `depth` the last.

    It runs a copy that shares the weights, except of a model that is quantised or spread over
    devices. `probe` is the ids of a short input. Gradients are kept only if it `learns`.
    """

    def __init__(self, model: Any, device: torch.device, pad_id: int, probe: Sequence[int]) -> None:
        is_copy = not is_placed_by_owner(model)
        self.module = share_weights(model).to(device).eval() if is_copy else model
        self.device, self.pad_id, self.learns = device, pad_id, False
        self.token_types = getattr(model.config, "type_vocab_size", 1) or 1
        self._probe = torch.tensor([probe], device=device)
        # Asking for hidden states leaves hooks that cannot be pickled, so a spare copy runs.
        with torch.no_grad():
            reference = _all_layers(share_weights(self.module) if is_copy else model, self._probe)
        self.widths: list[int] = [states.shape[-1] for states in reference]
        self.depth, self.width = len(reference) - 1, self.widths[-1]
        self._blocks = self._tapped_blocks() if is_copy else []
        self.watch = WeightWatch(self.module)
        if self._blocks and not self._reproduces(reference):
            self._blocks = []
        # Some architectures let padding leak through the mask. They get batches of one length.
        self.pads = bool(self._blocks) or self._reproduces(reference)

    def __call__(
        self,
        ids: Tensor,
        mask: Tensor,
        layers: Sequence[int],
        token_type: int = 0,
        rows: Tensor | None = None,
    ) -> list[Tensor]:
        """An (inputs × length, width) tensor for each layer. With `rows`, only those are right."""
        inputs = {"attention_mask": mask.to(self.device)}
        ids = ids.to(self.device)
        if token_type:
            inputs["token_type_ids"] = torch.full_like(ids, token_type)
        with torch.set_grad_enabled(self.learns and torch.is_grad_enabled()):
            if self._blocks:
                states = self._up_to_last_wanted(ids, inputs, layers, rows)
            else:
                with quick_linear_layers(self.device, self.width):
                    states = _all_layers(self.module, ids, **inputs)
        own = (states[n][:, : ids.shape[1]].flatten(0, 1).to(self.device) for n in layers)
        return [widened(layer, self.width_of(layers)) for layer in own]

    def width_of(self, layers: Sequence[int]) -> int:
        """Some models narrow their last layer. Beside wider ones, it is padded with zeros."""
        return max(self.widths[layer] for layer in layers)

    @cached_property
    def is_causal(self) -> bool:
        """Whether a piece's states ignore all that follows it, as in a decoder."""
        ids = self._probe.repeat(2, 2)
        ids[1, self._probe.shape[1] :] = self._probe[0, self._probe.shape[1] // 2]
        first, second = self(ids, torch.ones_like(ids), [self.depth])[0][1 :: ids.shape[1]].float()
        return bool((first - second).norm() <= 1e-6 * first.norm())

    @property
    def blocks(self) -> list[nn.Module]:
        """The module of each layer. A model whose layers share one has none."""
        stacks = (own for own in self.module.modules() if isinstance(own, nn.ModuleList))
        return list(next((stack for stack in stacks if len(stack) == self.depth), []))

    @property
    def layers(self) -> range:
        """Fits and audits read every layer, so that they share one cache."""
        return range(self.depth + 1)

    def layers_at_depth(self, *relative_depths: float) -> tuple[int, ...]:
        """The layers nearest to these fractions of the depth, in order. 1 is the last layer."""
        # Rounding to nine places first keeps an error in the last bit from deciding a tie.
        nearest = {round(round(self.depth * fraction, 9)) for fraction in relative_depths}
        return tuple(sorted({max(1, layer) for layer in nearest}))

    def _up_to_last_wanted(
        self, ids: Tensor, inputs: dict[str, Tensor], layers: Sequence[int], rows: Tensor | None
    ) -> Any:
        config, wanted = self.module.config, dict[int, Tensor | None].fromkeys(layers)
        is_whole = max(layers) and not getattr(config, "chunk_size_feed_forward", 0)
        names = PER_TOKEN_LAYERS[config.model_type] if is_whole else ()
        weights = [self._blocks[max(layers) - 1].get_parameter(f"{name}.weight") for name in names]
        token = _wanted.set(wanted)
        try:
            with suppress(_Finished), quick_linear_layers(self.device, self.width, rows, weights):
                wanted[self.depth] = self.module(input_ids=ids, **inputs)[0]
        finally:
            _wanted.reset(token)
        return wanted

    def _tapped_blocks(self) -> list[nn.Module]:
        """The blocks of a known architecture, each set to record its input."""
        module = self.module
        module.config.use_cache = False
        if not _is_known(module):
            return []
        blocks = self.blocks
        for number, block in enumerate(blocks):
            block.register_forward_pre_hook(_Tap(number), with_kwargs=True)
            for name, child in list(block.named_modules()):
                if isinstance(child, Conv1D) and child.weight.is_cpu:
                    block.set_submodule(name, _as_linear(child))
        return blocks

    def _reproduces(self, reference: Sequence[Tensor]) -> bool:
        """Whether the probe, padded beside a longer input, gets the states of a plain pass."""
        length, layers = self._probe.shape[1], (self.depth // 2, self.depth)
        ids, row = self._probe.repeat(2, 2), length // 2
        mask = torch.ones_like(ids)
        ids[0, length:], mask[0, length:] = self.pad_id, 0
        try:
            states = self(ids, mask, layers, rows=torch.tensor([row]))
            pairs = [
                (own[row, : self.widths[n]], reference[n][0, row])
                for own, n in zip(states, layers, strict=True)
            ]
            tolerance = 1e-4 if states[0].dtype == torch.float32 else 5e-2
            return all((a - b.to(a)).norm() <= tolerance * a.norm() for a, b in pairs)
        except (AttributeError, IndexError, RuntimeError, TypeError):
            return False


def _is_known(module: Any) -> bool:
    is_stock = type(module).__module__.startswith("transformers.")
    return is_stock and module.config.model_type in PER_TOKEN_LAYERS


def _all_layers(module: Any, ids: Tensor, **inputs: Tensor) -> Any:
    """A plain pass without dropout, which leaves the module in the mode that it was in."""
    training = [own for own in module.modules() if own.training]
    module.eval()
    try:
        run = partial(module, input_ids=ids, **inputs, output_hidden_states=True)
        output = run()
        if output.hidden_states is None:
            # transformers learns what a class can record as it builds one, which unpickling skips.
            with torch.device("meta"):
                type(module)(module.config)
            output = run()
        if _is_known(module):  # transformers 4 lists ModernBERT's last layer without its norm.
            return (*output.hidden_states[:-1], output.last_hidden_state)
        return output.hidden_states
    finally:
        for own in training:
            own.training = True


def _as_linear(layer: Conv1D) -> nn.Linear:
    """GPT-2's linear layers keep their weights transposed, which the quick kernel cannot use."""
    inputs, outputs = layer.weight.shape
    plain = nn.Linear(inputs, outputs, device="meta")
    plain.weight = nn.Parameter(layer.weight.T.contiguous(), requires_grad=False)
    plain.bias = layer.bias
    return plain
