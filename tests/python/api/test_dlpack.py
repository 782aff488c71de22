"""The corners of dlpack.h, with a producer and a reader written from that header."""

import ctypes

import numpy as np
import pytest

import kvferry
from kvferry import hurray
from support.ranks import MODEL, error_of
from support.workers import DEADLINE

NAME = b"dltensor_versioned"
FLOAT4, UINT8 = (17, 4, 1), (1, 8, 1)
IS_COPIED, IS_PADDED = 2, 4


class Managed(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def _function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


make_capsule = _function(
    "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)
open_capsule = _function(
    "PyCapsule_GetPointer", ctypes.POINTER(Managed), ctypes.py_object, ctypes.c_char_p
)
_kept = []  # With no deleter, a producer cannot learn when its memory is free.


class Producer:
    def __init__(self, data, shape, dtype, **fields):
        self.data = data
        code, bits, lanes = dtype
        self.managed = Managed(
            **{"major": 1, "minor": 1, "device_type": 1} | fields,
            data=data.ctypes.data,
            ndim=len(shape),
            code=code,
            bits=bits,
            lanes=lanes,
            shape=(ctypes.c_int64 * len(shape))(*shape),
        )
        _kept.append(self)

    def __dlpack_device__(self):
        return self.managed.device_type, 0

    def __dlpack__(self, **_):
        return make_capsule(ctypes.addressof(self.managed), NAME, None)


@pytest.fixture
def agent():
    with kvferry.Agent() as agent:
        yield agent


def test_packed_fp4_is_a_pool_and_a_tensor(agent):
    packed = np.arange(64, dtype=np.uint8)
    source = agent.register(MODEL, {"key": [Producer(packed, (2, 4, 2, 8), FLOAT4)]})
    arrived = np.zeros((2, 4, 2, 4), np.uint8)
    destination = agent.register(MODEL, {"key": [arrived]}, dtype="float4_e2m1")
    destination.pull(source.offer([0, 1], 8).ticket, [0, 1]).wait(DEADLINE)
    assert arrived.tobytes() == packed.tobytes()

    tensor = hurray.Tensor.from_dlpack(Producer(np.uint8([0x21, 0xF4]), (2, 2), FLOAT4))
    assert tensor.tolist() == [[0.5, 1], [2, -6]]
    odd = Producer(packed, (2, 4, 2, 7), FLOAT4)
    assert "whole bytes" in error_of(agent.register, MODEL, {"key": [odd]}).message


@pytest.mark.parametrize(("dtype", "flags"), [((0, 4, 1), 0), (FLOAT4, IS_PADDED), ((11, 8, 1), 0)])
def test_the_hint_for_a_type_that_hurray_lacks_works(agent, dtype, flags):
    parts = {"key": [Producer(np.zeros(128, np.uint8), (2, 4, 2, 8), dtype, flags=flags)]}
    assert 'pass dtype="uint8"' in error_of(agent.register, MODEL, parts).message
    agent.register(MODEL, parts, dtype="uint8")


def test_an_unknown_major_version_is_not_read(agent):
    array = Producer(np.zeros(128, np.uint8), (2, 4, 2, 8), UINT8, major=2)
    assert "major version 2" in error_of(agent.register, MODEL, {"key": [array]}).message


@pytest.mark.parametrize("device_type", [1, 2, 3, 13])
def test_a_tensor_stays_in_its_kind_of_memory(device_type):
    array = Producer(np.zeros(4, np.uint8), (4,), UINT8, device_type=device_type)
    assert hurray.Tensor.from_dlpack(array).__dlpack_device__() == (device_type, 0)


def test_a_copy_is_made_on_request_and_says_so():
    values = np.arange(6).reshape(2, 3)
    tensor = hurray.Tensor.from_dlpack(values.T)
    copied = np.from_dlpack(tensor, copy=True)
    assert (copied.tolist(), np.shares_memory(copied, values)) == (values.T.tolist(), False)
    for copy in True, None:
        capsule = tensor.__dlpack__(max_version=(1, 1), copy=copy)
        assert open_capsule(capsule, NAME).contents.flags == (IS_COPIED if copy else 0)
