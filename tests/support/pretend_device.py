"""An accelerator that needs no hardware, and is as strict as Apple's under torch 2.7.

Its tensors are CPU tensors whose storage is marked. They report the device "mps:0", and what the
real device would refuse raises `DeviceError`. It sees calls to torch in the current thread, so it
checks neither the backward pass nor whether a kernel gives the right numbers.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("mps:0")
_ANSWERS = {"device": DEVICE, "is_cpu": False, "is_mps": True}
_MISSING_KERNELS = {"embedding_bag", "linalg_eigh", "linalg_qr", "mkldnn_convolution"}
# These take tensors from both sides, and the result is where the first is.
_CROSSING = {"copy_", "view_as", "expand_as", "__set__", "_has_compatible_shallow_copy_type"}


class DeviceError(BaseException):
    """Not an Exception, so that no fallback in the code under test can hide it."""


def is_on_device(value):
    return isinstance(value, Tensor) and hasattr(_storage(value), "is_pretend")


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.layout == torch.strided else None


def _is_device(place):
    return torch.device(place).type == DEVICE.type


def _tensors(values):
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _tensors(value)]
    return [values] if isinstance(values, Tensor) else []


class PretendDevice(TorchFunctionMode):
    """`calls` counts the operations on the device."""

    def __init__(self):
        super().__init__()
        self.calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__" and is_on_device(args[0]):
            attribute = getattr(function.__self__, "__name__", "")
            return _ANSWERS[attribute] if attribute in _ANSWERS else function(*args)
        if name in ("to", "cpu", "type_as"):
            return self._moved(args[0], *(["cpu"] if name == "cpu" else args[1:]), **kwargs)
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        inputs = _tensors((*args, *kwargs.values()))
        stays = any(map(is_on_device, inputs))
        if stays:
            self.calls += 1
            _check(name, args, inputs)
            if name in _CROSSING or name in ("__getitem__", "__setitem__"):
                stays = is_on_device(inputs[0])
        if kwargs.get("device") is not None and (stays := _is_device(kwargs["device"])):
            kwargs["device"] = "cpu"
            if name in ("as_tensor", "asarray"):  # These would share the source's memory.
                return self._moved(function(*args, **kwargs), DEVICE)
        result = function(*args, **kwargs)
        if stays:
            on_host = [_storage(tensor) for tensor in inputs if not is_on_device(tensor)]
            for tensor in _tensors(result):
                if not any(_storage(tensor) is storage for storage in on_host):
                    _mark(tensor)
        return result

    def _moved(self, tensor, *args, copy=False, **kwargs):
        was_there = goes_there = is_on_device(tensor)
        dtype = tensor.dtype
        for target in (*args, *kwargs.values()):
            if isinstance(target, Tensor):
                goes_there, dtype = is_on_device(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                goes_there = _is_device(target)
        result = tensor.to(dtype, copy=copy or goes_there != was_there)
        return _mark(result) if goes_there else result


def _mark(tensor):
    if tensor.dtype == torch.float64:
        raise DeviceError("float64 on the device")
    _storage(tensor).is_pretend = True
    return tensor


def _check(name, args, inputs):
    """Raises what the device would, for a call with at least one tensor on it."""
    if name in ("numpy", "__array__"):
        raise DeviceError("numpy() of a tensor on the device")
    if name in _MISSING_KERNELS:
        raise DeviceError(f"no kernel for {name} on the device")
    if name in ("__getitem__", "__setitem__"):
        # A tensor on the device takes indices from the CPU, and a plain slice takes values too.
        index = args[1] if isinstance(args[1], tuple) else (args[1],)
        is_slice = not any(isinstance(i, list) or getattr(i, "ndim", 0) for i in index)
        inputs = [args[0], *filter(is_on_device, index), *([] if is_slice else _tensors(args[2:]))]
        inputs = [args[0], *(tensor for tensor in inputs if tensor.ndim)]
    elif name in _CROSSING:
        return
    # A single number on the CPU goes with anything.
    if len({is_on_device(t) for t in inputs if t.ndim or is_on_device(t)}) > 1:
        raise DeviceError(f"mixed devices in {name}")
