"""Arrays by DLPack, and their element types."""

import sys
from collections.abc import Callable
from typing import Any, Protocol

from kvferry import _arguments, _core
from kvferry._errors import Error, invalid


class Array(Protocol):
    """Anything that speaks DLPack, such as a NumPy array or a PyTorch tensor."""

    def __dlpack__(self) -> Any: ...


# Hurray's names, and DLPack's code, bits and lanes.
DLPACK_TYPES = {
    **{f"int{bits}": (0, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits, 1) for bits in (16, 32, 64)},
    "bfloat16": (4, 16, 1),
    "complex64": (5, 64, 1),
    "complex128": (5, 128, 1),
    "float8_e4m3": (10, 8, 1),
    "float8_e5m2": (12, 8, 1),
    "float8_e8m0": (14, 8, 1),
    "float4_e2m1": (17, 4, 2),
}
_HURRAY_NAMES = {dlpack: name for name, dlpack in DLPACK_TYPES.items()}

# Its "float8_e4m3" is not Hurray's, and its narrower types take a byte each.
ML_DTYPES_NAMES = {
    "bfloat16": "bfloat16",
    "float8_e4m3fn": "float8_e4m3",
    "float8_e5m2": "float8_e5m2",
    "float8_e8m0fnu": "float8_e8m0",
}

_CUDA_DEVICE_TYPES = (2, 13)  # Device and managed memory.
_NO_SYNCHRONIZATION = -1


def allocate(nbytes: int) -> memoryview:
    """Zeroed memory that other processes on this host can map.

    A pool whose arrays are all built on it, with `numpy.frombuffer` or
    `torch.frombuffer`, is read in place and can be borrowed. It lasts as long as
    anything refers to it.
    """
    return _core.allocate(_arguments.int64("nbytes", nbytes, 0))


def _capsule(array: Any) -> object:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        if array.is_neg():  # DLPack would silently drop the sign.
            raise BufferError("it is a negated view; call resolve_neg() first")
        array = array.detach()
        if array.is_cuda:
            # Unlike __dlpack__, this works whichever device is the current one.
            return torch.utils.dlpack.to_dlpack(array)
    on_cuda = array.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
    stream = _NO_SYNCHRONIZATION if on_cuda else None
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    except TypeError:  # A producer from before DLPack 1.0.
        return array.__dlpack__(stream=stream)


def type_name(name: str, dtype: Any) -> str:
    """Hurray's name for a dtype of PyTorch or NumPy. A string already is one."""
    if isinstance(dtype, str):
        return _arguments.text(name, dtype)
    theirs = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if ours := ML_DTYPES_NAMES.get(theirs) or {"float4_e2m1fn_x2": "float4_e2m1"}.get(theirs):
        return ours
    if theirs in DLPACK_TYPES and not theirs.startswith(("float8", "float4")):
        return theirs
    raise _arguments.wrong_type(name, "a dtype that Hurray has, or its name there", dtype)


def _reinterpret(name: str, dtype: str, array_bits: int) -> str:
    try:
        canonical, bits = _core.element_type(dtype)
    except Error as error:
        raise invalid(f"dtype of {name}: {error.message}") from None
    if max(bits, 8) != array_bits:
        raise invalid(
            f"dtype {dtype!r} reads arrays of {max(bits, 8)}-bit elements, but those of "
            f"{name} have {array_bits} bits; dtype reinterprets and never converts"
        )
    return canonical


def view_of(name: str, array: Any, dtype: str | None) -> tuple[_core.View, int]:
    """Describes the array without copying it, and gives DLPack's type of its device.

    `name` is for errors.
    """
    if not hasattr(array, "__dlpack__"):
        raise _arguments.wrong_type(name, "an array that supports DLPack", array)
    declared = getattr(array, "dtype", None)
    from_ml_dtypes = getattr(getattr(declared, "type", None), "__module__", "") == "ml_dtypes"
    if from_ml_dtypes:
        array = array.view(f"u{array.itemsize}")  # NumPy exports only its own types.
    try:
        imported = _core.Array(_capsule(array))
    except (BufferError, RuntimeError, ValueError) as error:
        raise invalid(f"{name} cannot be shared through DLPack: {error}") from error

    _, bits, lanes = imported.type
    if dtype is not None:
        dtype = _reinterpret(name, dtype, bits * lanes)
    elif from_ml_dtypes:
        dtype = ML_DTYPES_NAMES.get(str(declared))
    else:
        dtype = _HURRAY_NAMES.get(imported.type)
    if dtype is None:
        width = bits * lanes
        fix = f'pass dtype="uint{width}"' if width in (8, 16, 32, 64) else "view it as uint8"
        raise invalid(
            f"{name} has the type {declared or imported.type}, which Hurray lacks; "
            f"{fix} to move its bytes as they are"
        )
    return _core.make_view(imported, dtype), imported.device_type


def current_stream_of(array: Any) -> Callable[[], int | None]:
    """A way to ask the array's library for the calling thread's stream on the array's GPU.

    It gives None for host memory, and for a library that has no such notion.
    """
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and isinstance(array, torch.Tensor) and array.is_cuda:
        device = array.device
        return lambda: int(torch.cuda.current_stream(device).cuda_stream)
    if cupy is not None and isinstance(array, cupy.ndarray):
        ordinal = array.device.id
        return lambda: int(cupy.cuda.get_current_stream(ordinal).ptr)
    return lambda: None
