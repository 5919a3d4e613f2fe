"""Quicker linear layers on the CPU, for a model that is left as it is."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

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
