"""Tensors in the Hurray format: views with no copy, DLPack, streams and files."""

from kvferry._core import Descriptor
from kvferry.hurray import device, dtype
from kvferry.hurray._errors import (
    AccessError,
    DamagedFileError,
    DtypeError,
    ExportError,
    FileError,
    InvalidDescriptorError,
    MissingFileError,
    OutOfRangeError,
    TooLargeError,
    UnsupportedError,
)
from kvferry.hurray._files import load, load_kv, read_stream, save, write_stream
from kvferry.hurray._paging import Paging
from kvferry.hurray._tensor import Tensor
from kvferry.hurray._types import Device, Dtype
from kvferry.hurray.dtype import (
    bfloat16,
    bool,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

empty = Tensor.empty
empty_like = Tensor.empty_like
zeros = Tensor.zeros
zeros_like = Tensor.zeros_like
from_dlpack = Tensor.from_dlpack
from_numpy = Tensor.from_numpy
from_torch = Tensor.from_torch

__all__ = [
    "AccessError",
    "DamagedFileError",
    "Descriptor",
    "Device",
    "Dtype",
    "DtypeError",
    "ExportError",
    "FileError",
    "InvalidDescriptorError",
    "MissingFileError",
    "OutOfRangeError",
    "Paging",
    "Tensor",
    "TooLargeError",
    "UnsupportedError",
    "bfloat16",
    "bool",
    "device",
    "dtype",
    "empty",
    "empty_like",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "from_numpy",
    "from_torch",
    "int8",
    "int16",
    "int32",
    "int64",
    "load",
    "load_kv",
    "read_stream",
    "save",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "write_stream",
    "zeros",
    "zeros_like",
]
