"""Memory of the stand-in GPU, which only the module in build/stand-in has.

KVFERRY_TEST_GPU says whose pools lie there: source, destination, or both with a comma.
Between two GPUs, the path "mapped" is cuda-ipc.
"""

import ctypes
import functools
import os
import weakref

import numpy as np

from kvferry import _core

SIDES = set(filter(None, os.environ.get("KVFERRY_TEST_GPU", "").split(",")))
assert {"source", "destination"} >= SIDES, SIDES

_DLPACK_CUDA = 2
_ORDINAL = 1


class _Memory(ctypes.Structure):
    _fields_ = (("device", ctypes.c_size_t), ("host", ctypes.c_size_t))


class _TensorStart(ctypes.Structure):
    _fields_ = (("data", ctypes.c_size_t), ("device", ctypes.c_int32 * 2))


_tensor_in = ctypes.PYFUNCTYPE(ctypes.POINTER(_TensorStart), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _library():
    library = ctypes.CDLL(_core.__file__)
    library.TestGpuAllocate.restype = ctypes.POINTER(_Memory)
    return library


def allocate(size):
    """The test's own view of new GPU memory. The product never gets this address."""
    memory = _library().TestGpuAllocate(ctypes.c_size_t(size))
    host = (ctypes.c_uint8 * size).from_address(memory.contents.host)
    host.to_device = memory.contents.device - memory.contents.host
    weakref.finalize(host, _library().TestGpuFree, memory).atexit = False
    return np.ndarray(size, np.uint8, host)


class DeviceArray:
    """A view of `allocate`'s memory as a CUDA array, whose address faults when it is touched."""

    def __init__(self, view):
        self.view = base = view
        while isinstance(base, np.ndarray):
            base = base.base
        self.to_device = base.to_device

    def __dlpack_device__(self):
        return _DLPACK_CUDA, _ORDINAL

    def __dlpack__(self, stream=None):
        capsule = self.view.__dlpack__()
        tensor = _tensor_in(capsule, b"dltensor").contents
        tensor.data += self.to_device
        tensor.device[:] = self.__dlpack_device__()
        return capsule


def device_arrays(parts):
    return {part: [DeviceArray(view) for view in views] for part, views in parts.items()}
