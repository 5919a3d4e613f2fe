"""One forward pass of a `transformers` encoder.

Any architecture runs as it is. Those in PER_TOKEN_LAYERS also get two shortcuts: the pass stops at
the last layer that is asked for, and on a CPU most of that layer runs only for the tokens that are
pooled. To give a new model family these, add it to that table. On a CPU, the families that share
BERT's block also skip all padding (see blocks.py).
"""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hf_cosdisc.encoder import int8
from hf_cosdisc.encoder.blocks import unpadded_blocks
from hf_cosdisc.encoder.kernels import quick_linear_layers
from hf_cosdisc.encoder.weights import has_hooks, is_placed_by_owner, share_weights
from hf_cosdisc.errors import InputError
from hf_cosdisc.formula.transform import widened
from hf_cosdisc.io.forks import cached_property

# The architectures whose blocks take the previous layer's states as their input. With each are a
# block's linear layers whose output for a token is of no use to other tokens, unlike its key.
_BERT = ("attention.self.query", "attention.output.dense", "intermediate.dense", "output.dense")
_LLAMA = ("self_attn.o_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")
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
# The layers that this thread's pass is to record, each with its states once they are computed.
_recorded: ContextVar[dict[int, Tensor | None]] = ContextVar("recorded")


class Network:
    """Runs a `transformers` encoder. Layer 0 is the embeddings, and layer `depth` is the last.

    It runs a copy that shares the weights, unless the model is quantised or offloaded. `probe` is
    the ids of a short text, on which the shortcuts and padding are compared with a plain pass.
    """

    def __init__(self, model: Any, device: torch.device, pad_id: int, probe: Sequence[int]) -> None:
        is_copy = not is_placed_by_owner(model)
        self.module = share_weights(model).to(device).eval() if is_copy else model
        self.device, self.pad_id = device, pad_id
        self.learns = False  # Whether passes keep gradients.
        self.token_types = getattr(model.config, "type_vocab_size", 1) or 1
        self._probe = torch.tensor([probe], device=device)
        # Asking for hidden states leaves hooks that cannot be pickled, so a spare copy runs.
        with torch.no_grad():
            reference = _plain_pass(share_weights(self.module) if is_copy else model, self._probe)
        self.widths: list[int] = [states.shape[-1] for states in reference]
        self.depth, self.width = len(reference) - 1, self.widths[-1]
        self._blocks = self._hook_blocks() if is_copy else []  # Empty if there are no shortcuts.
        self.watch = WeightWatch(self.module)
        self.is_int8 = any(isinstance(module, int8.Int8Linear) for module in model.modules())
        has_berts_block = bool(unpadded_blocks(model.config, self._blocks))
        self._can_skip_padding = has_berts_block and device.type == "cpu" and not has_hooks(model)
        if self._blocks and not self._reproduces(reference):
            self._blocks, self._can_skip_padding = [], False
        # Some architectures let padding leak through the mask. They get batches of one length.
        self._ignores_padding = bool(self._blocks) or self._reproduces(reference)

    def __call__(
        self,
        ids: Tensor,
        mask: Tensor,
        layers: Sequence[int],
        token_type: int = 0,
        rows: Tensor | None = None,
    ) -> list[Tensor]:
        """Each layer's (windows × length, width) states, for (windows, length) `ids` and `mask`.

        If `rows` is given, only those rows of the result are valid.
        """
        inputs = {"attention_mask": mask.to(self.device)}
        ids = ids.to(self.device)
        if token_type:
            inputs["token_type_ids"] = torch.full_like(ids, token_type)
        with torch.set_grad_enabled(self.learns and torch.is_grad_enabled()):
            if self.skips_padding:
                states = self._unpadded_pass(ids, inputs, layers, rows)
            elif self._blocks:
                states = self._short_pass(ids, inputs, layers, rows)
            else:
                with quick_linear_layers(self.device, self.width):
                    states = _plain_pass(self.module, ids, **inputs)
        flat = (states[n][:, : ids.shape[1]].flatten(0, 1).to(self.device) for n in layers)
        return [widened(layer, self.width_of(layers)) for layer in flat]

    @property
    def skips_padding(self) -> bool:
        """Whether padding costs next to nothing."""
        return self._can_skip_padding and not self.learns

    @property
    def can_pad(self) -> bool:
        """Padding changes the last bits of attention, which rounding to int8 would magnify."""
        return self.skips_padding if self.is_int8 else self._ignores_padding

    def quantise(self, tokenizer: Any) -> None:
        """Run in int8 from now on. `tokenizer` is the model's `tokenizers.Tokenizer`."""
        check_suits_int8(self.module)
        int8.quantise(self.module, tokenizer)
        self.is_int8 = True

    def width_of(self, layers: Sequence[int]) -> int:
        """The widest of `layers`. A model's last layer may be narrower, and is padded with 0."""
        return max(self.widths[layer] for layer in layers)

    @cached_property
    def is_causal(self) -> bool:
        """Whether a token's states ignore all that follows it, as in a decoder."""
        length = self._probe.shape[1]
        ids = self._probe.repeat(2, 2)
        ids[1, length:] = self._probe[0, length // 2]  # The two rows differ in their second half.
        (states,) = self(ids, torch.ones_like(ids), [self.depth])
        first, second = states[1 :: 2 * length].float()
        return bool((first - second).norm() <= 1e-6 * first.norm())

    @property
    def blocks(self) -> list[nn.Module]:
        """The module of each layer. It is empty for a model whose layers share one, as ALBERT's."""
        stacks = (module for module in self.module.modules() if isinstance(module, nn.ModuleList))
        return list(next((stack for stack in stacks if len(stack) == self.depth), []))

    @property
    def layers(self) -> range:
        """Every layer. Fits and audits all ask for these, so that they share cached states."""
        return range(self.depth + 1)

    def layers_at_depth(self, *relative_depths: float) -> tuple[int, ...]:
        """The layers nearest to these fractions of the depth, in order. 1 is the last layer."""
        # Rounding to nine places first keeps an error in the last bit from deciding a tie.
        nearest = {round(round(self.depth * fraction, 9)) for fraction in relative_depths}
        return tuple(sorted({max(1, layer) for layer in nearest}))

    def _short_pass(
        self, ids: Tensor, inputs: dict[str, Tensor], layers: Sequence[int], rows: Tensor | None
    ) -> Any:
        """A pass with both shortcuts. Returns the states of `layers`, by layer."""
        config, last = self.module.config, max(layers)
        weights = []
        if last and not getattr(config, "chunk_size_feed_forward", 0):  # Chunks renumber the rows.
            names = PER_TOKEN_LAYERS[config.model_type]
            weights = [self._blocks[last - 1].get_parameter(f"{name}.weight") for name in names]
        states: dict[int, Tensor | None] = dict.fromkeys(layers)
        reset_token = _recorded.set(states)
        try:
            with suppress(_Finished), quick_linear_layers(self.device, self.width, rows, weights):
                states[self.depth] = self.module(input_ids=ids, **inputs)[0]
        finally:
            _recorded.reset(reset_token)
        return states

    def _unpadded_pass(
        self, ids: Tensor, inputs: dict[str, Tensor], layers: Sequence[int], rows: Tensor | None
    ) -> dict[int, Tensor]:
        """As `_short_pass`, but the model only embeds the tokens, and Blocks do the rest."""
        mask, last = inputs["attention_mask"], max(layers)
        lengths, texts = mask.sum(1).unique_consecutive(return_counts=True)
        groups = list(zip(texts.tolist(), lengths.tolist(), strict=True))
        places = mask.flatten().nonzero()[:, 0]  # Each token's row in the padded result.
        states = {0: self._short_pass(ids, inputs, [0], None)[0]}
        hidden = states[0].flatten(0, 1)[places]
        for layer, block in enumerate(unpadded_blocks(self.module.config, self._blocks[:last]), 1):
            if layer == last and rows is not None:
                hidden, places = block(hidden, groups, torch.searchsorted(places, rows)), rows
            else:
                hidden = block(hidden, groups)
            if layer in layers:
                padded = hidden.new_zeros(ids.numel(), hidden.shape[1])
                states[layer] = padded.index_copy_(0, places, hidden).unflatten(0, ids.shape)
        return states

    def _hook_blocks(self) -> list[nn.Module]:
        """Make each block of a known architecture record its input, and return the blocks."""
        self.module.config.use_cache = False
        blocks = self.blocks if _is_known(self.module) else []
        for number, block in enumerate(blocks):
            block.register_forward_pre_hook(partial(_record_input, number), with_kwargs=True)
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
            tolerance = 1e-4 if states[0].dtype == torch.float32 and not self.is_int8 else 5e-2
            for layer, layer_states in zip(layers, states, strict=True):
                actual = layer_states[row, : self.widths[layer]]
                error = actual - reference[layer][0, row].to(actual)
                if not error.norm() <= tolerance * actual.norm():
                    return False
        except (AttributeError, IndexError, RuntimeError, TypeError):
            return False
        return True


class WeightWatch:
    """Notices when weights that are shared with the caller's model have changed.

    Reading every weight on each call would be slow. So it compares a sample of each tensor, and
    the checksum of any tensor that torch says was written to. A write through `.data` is hidden
    from torch, and is noticed only if it touches the sample.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._start()

    def _start(self) -> None:
        weights = [parameter.detach() for parameter in self._module.parameters()]
        self._address, device = weights[0].data_ptr(), weights[0].device
        self._weights = [w.view(-1) for w in weights if w.is_contiguous() and not w.is_meta]
        self._versions = list(map(_version, self._weights))
        self._sums = list(map(_bit_sum, self._weights))
        # The step is odd, so that the samples do not all lie in one column.
        self._views = [w[:: len(w) // 64 | 1] for w in self._weights if w.device == device]
        self._sample = torch.cat(self._views) if self._views else torch.empty(0)

    def check(self) -> None:
        """Raise InputError if the weights have changed."""
        versions = list(map(_version, self._weights))
        rewritten = (n for n, version in enumerate(versions) if version != self._versions[n])
        # A write may have changed nothing, or gone to an original that has since been cast.
        is_changed = any(_bit_sum(self._weights[n]) != self._sums[n] for n in rewritten)
        if is_changed or (self._views and not torch.cat(self._views).equal(self._sample)):
            raise InputError(
                "The original model has been trained since, and this one shares its weights, so "
                "the fit no longer matches. Fit or attach the trained model again; to keep both, "
                "start from copy.deepcopy(model)."
            )
        self._versions = versions
        if next(self._module.parameters()).data_ptr() != self._address:  # It was moved or cast.
            self._start()

    def __reduce__(self) -> tuple[type, tuple[nn.Module]]:
        return WeightWatch, (self._module,)  # A pickled view would hold a copy of all its weights.


def _version(weights: Tensor) -> int:
    """How often torch has written to a tensor in place. It does not count in inference mode."""
    return 0 if weights.is_inference() else weights._version


def _bit_sum(weights: Tensor) -> int:
    """A checksum that is exact, and runs on the tensor's own device as fast as memory is read."""
    integer = {1: torch.int8, 2: torch.int16}.get(weights.itemsize, torch.int32)
    return int(weights.view(integer).sum(dtype=integer))


class _Finished(Exception):
    """Ends a pass once the last layer that is asked for has run."""


def _record_input(layer: int, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A hook on the block whose input is the output of `layer`."""
    states = _recorded.get({})
    if layer in states:
        states[layer] = args[0] if args else kwargs["hidden_states"]
        if layer == max(states):
            raise _Finished


def check_suits_int8(module: Any) -> None:
    """Raise InputError unless a `transformers` encoder is of a family that is tested in int8."""
    if not _is_known(module) or is_placed_by_owner(module):
        raise InputError(
            f'dtype="int8" does not suit this {module.config.model_type} model. Use dtype="auto". '
            f"int8 is for these types, unless quantised or offloaded already: "
            f"{', '.join(sorted(PER_TOKEN_LAYERS))}."
        )


def _is_known(module: Any) -> bool:
    is_stock = type(module).__module__.startswith("transformers.")
    return is_stock and module.config.model_type in PER_TOKEN_LAYERS


def _plain_pass(module: Any, ids: Tensor, **inputs: Tensor) -> Any:
    """Every layer's states, without dropout. The module is left in the mode that it was in."""
    in_training = [submodule for submodule in module.modules() if submodule.training]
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
        for submodule in in_training:
            submodule.training = True


def _as_linear(layer: Conv1D) -> nn.Linear:
    """GPT-2's linear layers keep their weights transposed, which the quick kernel cannot use."""
    inputs, outputs = layer.weight.shape
    plain = nn.Linear(inputs, outputs, device="meta")
    plain.weight = nn.Parameter(layer.weight.T.contiguous(), requires_grad=False)
    plain.bias = layer.bias
    return plain
