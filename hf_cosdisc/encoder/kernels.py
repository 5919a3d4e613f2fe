"""Linear layers on a CPU, where nearly all of a pass's time goes.

They call oneDNN through operators that torch ships for its compiler and does not document. So each
is tried on a small product before it is relied on.
"""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# Below this width, calling a kernel costs more than any kernel can save.
NARROW_WIDTH = 128


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, on x86 through oneDNN, with no copy of the weights.

    torch's default float32 kernel leaves AVX-512 unused on AMD processors.
    """
    is_plain = type(weight) in (Tensor, nn.Parameter) and weight.is_contiguous() and x.numel()
    is_suitable = is_plain and x.is_cpu and x.dtype == weight.dtype and _has_onednn(x.dtype)
    if not is_suitable or torch.is_autocast_enabled("cpu") or not torch.backends.mkldnn.enabled:
        return nn.functional.linear(x, weight, bias)
    return _as_convolution(x, weight, bias) if torch.is_grad_enabled() else _onednn(x, weight, bias)


def run_linear(layer: nn.Module, x: Tensor) -> Tensor:
    """`layer(x)`, by the quickest kernel."""
    if type(layer) is nn.Linear and layer.in_features >= NARROW_WIDTH:
        return linear(x, layer.weight, layer.bias)
    output: Tensor = layer(x)
    return output


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return output


def _as_convolution(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 1×1 convolution is a little slower than `_onednn`, but has a gradient."""
    outputs, inputs = weight.shape
    image = x.reshape(1, -1, 1, inputs).permute(0, 3, 1, 2)
    kernel = weight.view(outputs, 1, 1, inputs).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, kernel, bias, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(*x.shape[:-1], outputs)


@cache
def _has_onednn(dtype: torch.dtype) -> bool:
    x = torch.arange(24, dtype=dtype, device="cpu").view(3, 8) % 5
    try:
        results = [kernel(x, x[:2], x[0, :2]) for kernel in (_onednn, _as_convolution)]
    except (AttributeError, RuntimeError, TypeError):
        return False
    expected = (x[:, None] * x[:2]).sum(-1) + x[0, :2]
    return all(map(expected.equal, results)) and "AVX" in torch.backends.cpu.get_cpu_capability()


def quick_linear_layers(
    device: torch.device, width: int, rows: Tensor | None = None, weights: Collection[Tensor] = ()
) -> AbstractContextManager[object]:
    """A context in which this thread's linear layers run as `linear`, if that is quicker.

    The layers with these `weights` compute only `rows` of their flattened input, and zero the rest.
    """
    is_tracing = torch.jit.is_tracing() or torch.compiler.is_compiling()  # type: ignore[attr-defined]
    if device.type != "cpu" or width < NARROW_WIDTH or is_tracing:
        return nullcontext()
    return _QuickLinear(rows, set(map(id, weights)))


class _QuickLinear(TorchFunctionMode):
    def __init__(self, rows: Tensor | None, weight_ids: set[int]) -> None:
        super().__init__()
        self._rows, self._weight_ids = rows, weight_ids

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.matmul and all(operand.ndim == 4 for operand in args):
            # Attention: torch copies a batch's heads, but reads a lone text's in place and rounds
            # them otherwise. int8 would magnify that.
            args = [operand.contiguous() for operand in args]
        if function is not nn.functional.linear or kwargs or args[1].ndim != 2:
            return function(*args, **kwargs or {})
        x, weight, *bias = args
        if self._rows is None or id(weight) not in self._weight_ids:
            return linear(*args)
        result = x.new_zeros(*x.shape[:-1], len(weight))
        result.flatten(0, -2)[self._rows] = linear(x.flatten(0, -2)[self._rows], weight, *bias)
        return result
