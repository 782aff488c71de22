"""Pools outside the test's own memory: on the stand-in GPU, or in PyTorch's tensors.

KVFERRY_TEST_GPU says whose pools lie there: source, destination, or both with a comma.
KVFERRY_TEST_TORCH is cuda for a real GPU, or cpu to rehearse that. Without it the GPU is the
stand-in, which only the module in build/stand-in has.
Between two GPUs, the path "mapped" is cuda-ipc.
"""

import ctypes
import functools
import os
import weakref

import numpy as np

import kvferry
from kvferry import _core

SIDES = set(filter(None, os.environ.get("KVFERRY_TEST_GPU", "").split(",")))
assert {"source", "destination"} >= SIDES, SIDES

TORCH = os.environ.get("KVFERRY_TEST_TORCH")
assert TORCH in (None, "cuda", "cpu"), TORCH
IS_CUDA = bool(SIDES) and TORCH != "cpu"  # As the product sees it.

_DLPACK_DEVICE = {None: (2, 1), "cuda": (2, 0), "cpu": (1, 0)}[TORCH]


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


class _DeviceArray:
    """A view of the test's memory, handed over as the same view of the device's."""

    def __init__(self, view, memory):
        self.view, self.memory = view, memory

    def __dlpack_device__(self):
        return _DLPACK_DEVICE

    def __dlpack__(self, stream=None):
        capsule = self.view.__dlpack__()
        tensor = _tensor_in(capsule, b"dltensor").contents
        tensor.data += self.memory.address - self.memory.host.ctypes.data
        tensor.device[:] = _DLPACK_DEVICE
        return capsule


class HostMemory:
    """`host` is the test's view. After `download` it is current, and `upload` publishes it."""

    def __init__(self, host):
        self.host = host

    def array(self, view):
        """What the product gets for a view of `host`."""
        return view

    def upload(self):
        pass

    def download(self):
        pass


class StandInMemory(HostMemory):
    """Mapped twice. The product's address faults when the host touches it."""

    def __init__(self, size):
        memory = _library().TestGpuAllocate(ctypes.c_size_t(size))
        host = (ctypes.c_uint8 * size).from_address(memory.contents.host)
        weakref.finalize(host, _library().TestGpuFree, memory).atexit = False
        super().__init__(np.ndarray(size, np.uint8, host))
        self.address = memory.contents.device

    def array(self, view):
        return _DeviceArray(view, self)


def tensor_of_bytes(size, shared):
    import torch

    if TORCH == "cpu" and shared:
        return torch.frombuffer(kvferry.allocate(size), dtype=torch.uint8)
    return torch.zeros(size, dtype=torch.uint8, device=TORCH)


class TorchMemory(HostMemory):
    """A tensor, with a shadow in host memory. Both copies synchronize."""

    def __init__(self, size, shared):
        import torch

        super().__init__(np.zeros(size, np.uint8))
        self._shadow, self._tensor = torch.from_numpy(self.host), tensor_of_bytes(size, shared)
        self.address = self._tensor.data_ptr()

    def array(self, view):
        import torch

        if min(view.strides) < 0:  # PyTorch has no such views.
            return _DeviceArray(view, self)
        width = view.itemsize
        typed = self._tensor.view(getattr(torch, f"int{8 * width}"))
        offset = view.ctypes.data - self.host.ctypes.data
        return typed.as_strided(view.shape, [s // width for s in view.strides], offset // width)

    def upload(self):
        self._tensor.copy_(self._shadow)

    def download(self):
        self._shadow.copy_(self._tensor)


def allocate(size, shared):
    return TorchMemory(size, shared) if TORCH else StandInMemory(size)
