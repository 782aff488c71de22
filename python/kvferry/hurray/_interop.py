"""Sharing memory with NumPy, PyTorch and JAX through DLPack."""

import importlib
from typing import Any

from kvferry import _arrays, _core
from kvferry._errors import Error
from kvferry.hurray import _errors
from kvferry.hurray._types import Device

# DLPack's device types. Most kinds have one for all their memory but "peer".
_BY_KIND = {
    "cpu": 1,
    "opencl": 4,
    "vulkan": 7,
    "metal": 8,
    "level_zero": 14,
    "webgpu": 15,
    "hexagon": 16,
}
_BY_CLASS = {
    ("cuda", "standard"): 2,
    ("cuda", "host_pinned"): 3,
    ("cuda", "unified"): 13,
    ("rocm", "standard"): 10,
    ("rocm", "host_pinned"): 11,
}
_BY_TYPE = {number: device for device, number in _BY_CLASS.items()}
_IN_ML_DTYPES = {ours: theirs for theirs, ours in _arrays.ML_DTYPES_NAMES.items()}


def device_type(device: Device) -> int:
    found = _BY_CLASS.get((device.kind, device.memory_class), _BY_KIND.get(device.kind))
    if found is None or device.memory_class == "peer":
        raise _errors.cannot_export(f"DLPack has no {device.memory_class} memory on {device.kind}")
    return found


def export(tensor: _core.Tensor, device: Device) -> Any:
    """An object that speaks DLPack for the tensor."""
    descriptor = tensor.descriptor
    name = descriptor.dtype_name
    if tensor.size is None:
        raise _errors.cannot_export(f"the shape {descriptor.shape} is dynamic or too large")
    if descriptor.strides is None or descriptor.is_quantized:
        what = "quantized" if descriptor.is_quantized else descriptor.layout
        raise _errors.cannot_export(f"DLPack has no {what} tensors; call to_dense() first")
    code, bits, lanes = _arrays.DLPACK_TYPES.get(name, (0, 0, 0))
    if lanes != 1:
        hint = "to_numpy(copy=True) unpacks it" if name == "bool" else "tolist() reads it"
        raise _errors.cannot_export(f"DLPack has no type for Hurray's {name}; {hint}")
    return tensor.export(code, bits, device_type(device))


def share(array: Any) -> _core.Tensor:
    if str(getattr(array, "dtype", "")).endswith("bool"):
        raise _errors.mismatch(
            "Hurray packs eight bools in a byte, so it cannot share this array; "
            "use from_numpy(array, copy=True)"
        )
    try:
        view, where = _arrays.view_of("the array", array, None)
        return _core.tensor_from_view(view, _BY_TYPE.get(where, ("cpu", "standard")))
    except Error as error:
        raise _errors.refine(error) from None


def pack_bools(array: Any) -> _core.Tensor:
    packed = importlib.import_module("numpy").packbits(array, axis=None, bitorder="little")
    return _core.tensor_from_buffer(packed, "bool", array.shape, ("cpu", "standard"))


def ml_dtype(name: str) -> Any:
    """The NumPy type that ml_dtypes adds for this one, or None where NumPy needs none."""
    if name not in _IN_ML_DTYPES:
        return None
    try:
        return getattr(importlib.import_module("ml_dtypes"), _IN_ML_DTYPES[name])
    except ImportError:
        raise _errors.cannot_export(f"NumPy has no {name}; install ml_dtypes") from None
