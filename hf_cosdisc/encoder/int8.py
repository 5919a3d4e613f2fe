"""Linear layers that multiply in int8, on x86 processors.

Each token gets its own scale as it arrives, so its result does not depend on any other token. A few
input dimensions are far larger than the rest, and would use up the 256 steps. So each dimension is
first centred, and part of its range is moved into the weights (SmoothQuant; Xiao et al., 2023).
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from hf_cosdisc.encoder.kernels import quick_linear_layers
from hf_cosdisc.encoder.weights import has_hooks
from hf_cosdisc.errors import InputError
from hf_cosdisc.io.forks import cached_property

# These show which dimensions are large. That depends on the model, and hardly on the text.
_SAMPLE_TEXTS = (
    "The council voted on Tuesday to close the old bridge, which has carried traffic since 1932.",
    "I told her that we would be late, but she just laughed and put the kettle on for more tea.",
    "Most patients who took the lower dose had fewer side effects, and recovered within a week.",
    "Why does the program crash when I open a second file? It worked before the last update.",
    "Shares in the airline fell 4.5% after it warned that fuel costs would wipe out its profit.",
    "Cut the onions finely, fry them in butter until they are soft, and then stir in the rice.",
    "He scored twice in the second half, and the visitors never looked like getting back into it.",
    "Glaciers carve wide valleys as they move, and leave ridges of rock behind when they melt.",
    "The tenant must not keep animals in the flat unless the owner has agreed to it in writing.",
    '"Nobody goes there now," said the old man, pointing across the water at the dark island.',
    "Der Zug nach Hamburg fällt heute aus, weil ein Baum auf die Gleise gestürzt ist, sagt sie.",
    "Les enfants ont passé tout l'été chez leur tante, dans un petit village au bord de la mer.",
    "Вчера вечером мы долго гуляли по городу, а потом зашли в маленькое кафе на углу нашей улицы.",
    "这家图书馆每天早上八点开门，周末有很多学生来这里看书，也有人只是来喝一杯茶。",
)


class Int8Linear(nn.Linear):
    """A linear layer's float weights, which it shares, run in int8 on inputs like `sample`."""

    def __init__(self, layer: nn.Linear, sample: Tensor) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        centre = sample.mean(0)
        # The fourth power notices a dimension that is large for a few tokens only.
        spread = (sample - centre).square().square().mean(0) ** 0.25
        spread = (spread + spread.median() / 2).clamp(min=1e-12)
        weight_size = self.weight.square().mean(0).sqrt().clamp(min=1e-6)
        self._smoothing = (weight_size / spread).sqrt()
        self._shift = -centre * self._smoothing
        self._centre_output = nn.functional.linear(centre, self.weight, self.bias)

    @cached_property
    def _quantised(self) -> tuple[Tensor, Tensor, Tensor]:
        """The packed int8 weights, and the scale and the sum of each output's weights."""
        weight = self.weight / self._smoothing
        scales = weight.abs().amax(1).clamp(min=1e-20) / _largest_weight()
        steps = weight.div_(scales[:, None]).round_()
        return _packed(steps), scales, steps.sum(1) * scales

    def forward(self, input: Tensor) -> Tensor:
        packed, weight_scales, weight_sums = self._quantised
        x = torch.addcmul(self._shift, input, self._smoothing).flatten(0, -2)
        low, high = x.amin(1, keepdim=True), x.amax(1, keepdim=True)
        middle, step = (high + low) / 2, ((high - low) / 254).clamp_(min=1e-20)
        output = _product(x.sub_(middle).div_(step).round_(), packed, weight_scales)
        torch.addcmul(self._centre_output, output, step, out=output).addcmul_(middle, weight_sums)
        return output.view(*input.shape[:-1], self.out_features)

    def __getstate__(self) -> dict[str, Any]:
        """Packed weights cannot be copied or pickled, so a copy packs its own."""
        return {key: value for key, value in super().__getstate__().items() if key != "_quantised"}


@torch.no_grad()
def quantise(encoder: Any, tokenizer: Any) -> None:
    """Give a float32 `transformers` encoder's blocks Int8Linear layers, in place.

    `tokenizer` is its `tokenizers.Tokenizer`, whose padding and truncation this turns off. A layer
    with hooks stays as it is, since its replacement would not run them.
    """
    if encoder.device.type != "cpu" or not _largest_weight():
        raise InputError(
            'dtype="int8" needs device="cpu", on an x86 processor. Elsewhere, use dtype="auto".'
        )
    stacks = (module for module in encoder.modules() if isinstance(module, nn.ModuleList))
    in_blocks = {module for stack in stacks for module in stack.modules()}
    replacements: dict[nn.Module, Int8Linear] = {}

    def measure(layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        if layer not in replacements:
            replacements[layer] = Int8Linear(layer, inputs[0].flatten(0, -2))

    layers = [m for m in in_blocks if type(m) is nn.Linear and not has_hooks(m)]
    hooks = [layer.register_forward_pre_hook(measure) for layer in layers]
    if not hooks:
        raise InputError('This model has no layers that run in int8 here. Use dtype="auto".')
    tokenizer.no_padding()
    tokenizer.no_truncation()
    texts = [tokenizer.encode(text).ids for text in _SAMPLE_TEXTS]
    length = min(map(len, texts))  # Cut to one length, with the last token kept, none is padded.
    with quick_linear_layers(encoder.device, encoder.config.hidden_size):
        encoder(input_ids=torch.tensor([ids[: length - 1] + ids[-1:] for ids in texts]))
    for hook in hooks:
        hook.remove()
    for name, layer in list(encoder.named_modules()):
        if layer in replacements:
            encoder.set_submodule(name, replacements[layer])


def _packed(steps: Tensor) -> Tensor:
    packed: Tensor = torch.ops.onednn.qlinear_prepack(steps.to(torch.int8), None)
    return packed


def _product(steps: Tensor, packed: Tensor, weight_scales: Tensor) -> Tensor:
    """The float32 product of whole numbers from −127 to 127 with packed weights."""
    # oneDNN wants them unsigned. Flipping the sign bit adds 128, far quicker than a cast does.
    unsigned = steps.to(torch.int8).view(torch.uint8).bitwise_xor_(128)
    zero_points = torch.zeros(len(weight_scales), dtype=torch.long)
    inputs, weights = (unsigned, 1.0, 128), (packed, weight_scales, zero_points)
    product: Tensor = torch.ops.onednn.qlinear_pointwise(
        *inputs, *weights, None, 1.0, 0, torch.float32, "none", [], ""
    )
    return product


@cache
def _largest_weight() -> int:
    """127 if this processor's products are exact with it, or else 63, or 0 if it has no kernel.

    Without VNNI, a processor adds pairs of products in 16 bits, which large weights overflow.
    """
    x = torch.full((16, 64), 127.0)
    for largest in 127, 63:
        try:
            product = _product(x, _packed(torch.full((16, 64), largest)), torch.ones(16))
        except (AttributeError, RuntimeError, TypeError):
            break
        if (product == 64 * 127 * largest).all():
            return largest
    return 0
