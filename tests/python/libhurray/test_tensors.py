"""kvferry.hurray's types, devices and tensors, with NumPy as the oracle."""

import copy
import gc
import importlib
import pickle
import random
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest

import kvferry
from kvferry import hurray

NUMPY_TYPES = [np.dtype(code) for code in "bBhHiIlLefdFD"]


def test_dtypes_are_frozen_singletons():
    from kvferry.hurray.dtype import int4

    assert hurray.Dtype.from_name(" BF16") is hurray.bfloat16 is hurray.dtype.bfloat16
    assert pickle.loads(pickle.dumps(int4)) is copy.deepcopy(int4) is int4
    assert (int4.name, int4.bit_width, int4.is_float, int4.is_sub_byte) == ("int4", 4, False, True)
    types = {each for each in vars(hurray.dtype).values() if isinstance(each, hurray.Dtype)}
    assert len(types) == 26
    assert all(hasattr(hurray, each.name) == each.is_array_api for each in types)
    with pytest.raises(AttributeError):
        int4.bit_width = 8
    with pytest.raises(hurray.InvalidDescriptorError, match="float17"):
        hurray.Dtype.from_name("float17")


def test_devices_parse_print_and_hash():
    assert hurray.Device("CUDA:1") == hurray.Device("cuda", 1) != hurray.device.cuda
    assert str(importlib.import_module("kvferry.hurray.device").cuda) == "cuda:0"
    assert len({hurray.Device("cpu"), hurray.device.cpu, hurray.Device("cpu", 0, "unified")}) == 2
    with pytest.raises(AttributeError):
        hurray.device.cpu.kind = "cuda"
    for arguments in [("tpu",), ("cuda", -1), ("cuda:1", 2), ("cpu", 0, "peer"), ("cuda:",)]:
        with pytest.raises(hurray.InvalidDescriptorError):
            hurray.Device(*arguments)


def test_a_tensor_describes_and_shares_its_buffer():
    memory = bytearray(50)
    tensor = hurray.Tensor(memory, hurray.float32, [3, 4])
    assert (tensor.shape, tensor.ndim, tensor.size, tensor.nbytes) == ((3, 4), 2, 12, 48)
    assert (tensor.strides, tensor.is_contiguous(), tensor.device) == (
        (4, 1),
        True,
        hurray.device.cpu,
    )
    tensor[1, 0] = np.array(1, np.float32)
    assert memory[16:20] == np.float32(1).tobytes()
    with pytest.raises(BufferError):
        memory.clear()
    with pytest.raises(hurray.InvalidDescriptorError, match=r"50 bytes.* needs 52"):
        hurray.Tensor(memory, "f32", [13])
    with pytest.raises(hurray.InvalidDescriptorError, match="one run"):
        hurray.Tensor(memoryview(memory)[::2], "u8", [2])


def test_a_dynamic_dimension_is_unknown_until_a_view_resolves_it():
    tensor = hurray.Tensor(bytes(48), hurray.float32, [None, 4])
    assert (tensor.shape, tensor.size, tensor.nbytes) == ((None, 4), None, None)
    assert tensor.view(-1, 4).shape == (3, 4)
    with pytest.raises(BufferError, match="dynamic"):
        tensor.to_numpy()
    with pytest.raises(ValueError, match="dynamic"):
        hurray.zeros_like(tensor)


def random_key(rng, shape):
    def bound():
        return rng.choice([None, None, rng.randint(-7, 7)])

    key = [
        rng.randrange(-size, size)
        if size and rng.random() < 0.2
        else slice(bound(), bound(), rng.choice([None, 1, 2, -1, -2, 10**30]))
        for size in shape
    ]
    start = rng.randint(0, len(key))
    key[start : rng.randint(start, len(key))] = [...]
    if rng.random() < 0.2:
        key.insert(rng.randint(0, len(key)), None)
    return tuple(key)


def random_view(rng, tensor, array):
    """One step on both. A reshape must be refused exactly when NumPy's would copy."""
    choice = rng.randrange(3)
    if choice == 0:
        key = random_key(rng, array.shape)
        return tensor[key], array[key]
    if choice == 1:
        axes = rng.sample(range(array.ndim), array.ndim)
        return tensor.permute(axes), array.transpose(axes)
    first = rng.choice([n for n in range(1, 13) if array.size % n == 0])
    shape = rng.choice([(first, -1), (-1, 1, first)])
    try:
        reshaped = array.reshape(shape, copy=False)
    except ValueError:
        with pytest.raises(ValueError, match="contiguous first"):
            tensor.view(shape)
        return tensor, array
    return tensor.view(shape), reshaped


def test_random_views_and_writes_match_numpy():
    rng = random.Random(6)
    for _ in range(1500):
        shape = [rng.randint(1, 6) for _ in range(rng.randint(0, 4))]
        theirs = np.arange(1, 1 + np.prod(shape)).astype(rng.choice(NUMPY_TYPES)).reshape(shape)
        ours = theirs.copy()
        tensor, array = hurray.from_numpy(ours), theirs
        for _ in range(3):
            tensor, array = random_view(rng, tensor, array)
        assert tensor.is_contiguous() == array.flags.c_contiguous
        assert tensor.tolist() == array.tolist()
        np.testing.assert_array_equal(tensor.to_numpy(), array, strict=True)
        np.testing.assert_array_equal(tensor.to_numpy(copy=True), array, strict=True)
        if array.ndim and rng.random() < 0.5:
            tensor.copy_from(tensor[::-1])
            array[...] = array[::-1].copy()
        else:
            tensor.clear()
            array[...] = 0
        np.testing.assert_array_equal(ours, theirs)


def test_bad_indices_are_refused():
    tensor = hurray.zeros([2, 3], hurray.int8)
    assert tensor.slice(1, 1, 3).shape == (2, 2)
    for key in [2, -3, (0, 0, 0), (..., ...), 2**70]:
        with pytest.raises(IndexError):
            tensor[key]
    for key in [True, 0.5, [0], "a"]:
        with pytest.raises(TypeError):
            tensor[key]
    with pytest.raises(IndexError):
        tensor.slice(1, 0, 4)


@pytest.mark.parametrize(
    "derive", [lambda t: t[1:].T, lambda t: t[1:].to_numpy(), lambda t: t.buffers[0]]
)
@pytest.mark.parametrize("share", [hurray.from_numpy, lambda a: hurray.Tensor(a, "i64", [4])])
def test_memory_lives_as_long_as_any_view(share, derive):
    array = np.arange(4)
    alive = weakref.ref(array)
    view = derive(share(array))
    del array
    gc.collect()
    assert alive() is not None
    del view
    gc.collect()
    assert alive() is None


def test_nothing_is_cast():
    tensor = hurray.zeros([2], "f32")
    with pytest.raises(hurray.DtypeError, match="float64 into float32"):
        tensor.copy_from(np.ones(2))
    with pytest.raises(TypeError, match="float64"):
        hurray.from_numpy(np.ones(2), hurray.float32)
    for array in [np.ones(2, ">f4"), np.array(["a"]), np.ones(2, ml_dtypes.float8_e4m3)]:
        with pytest.raises(hurray.InvalidDescriptorError):
            hurray.from_numpy(array)
    assert tensor.tolist() == [0, 0]


def test_read_only_memory_stays_so():
    frozen = np.ones(2)
    frozen.flags.writeable = False
    for tensor in [
        hurray.Tensor(b"ab", "u8", [2]),
        hurray.from_numpy(frozen),
        hurray.zeros(2).broadcast_to([3, 2]),
    ]:
        assert not tensor.to_numpy().flags.writeable
        assert tensor.buffers[0].readonly
        with pytest.raises(hurray.AccessError, match="read-only"):
            tensor[0].clear()


def test_memory_on_another_device_is_never_touched():
    tensor = hurray.Tensor(bytearray(4), "u8", [4], "cuda:1")
    assert tensor[1:].__dlpack_device__() == (2, 1)
    for call in [
        tensor.clear,
        tensor.tolist,
        lambda: tensor.buffers,
        lambda: hurray.empty_like(tensor),
    ]:
        with pytest.raises(kvferry.Error, match="cuda"):
            call()


def test_bools_are_packed_only_on_request():
    mask = np.array([[True, False, True], [True, False, False]])
    with pytest.raises(hurray.DtypeError, match="copy=True"):
        hurray.from_numpy(mask)
    tensor = hurray.from_numpy(mask, copy=True)
    assert bytes(tensor.buffers[0]) == b"\x0d"
    with pytest.raises(BufferError, match="copy=True"):
        tensor.to_numpy()
    np.testing.assert_array_equal(np.asarray(tensor.T), mask.T, strict=True)


@pytest.mark.parametrize(
    "theirs",
    [
        np.float16,
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e5m2,
        ml_dtypes.float8_e8m0fnu,
    ],
)
def test_every_code_has_the_value_that_ml_dtypes_gives(theirs):
    width = np.dtype(theirs).itemsize
    # Hurray reserves code 0 of the exponent-only type.
    array = np.arange(1, 256**width).astype(f"u{width}").view(theirs)
    tensor = hurray.from_numpy(array)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(tensor.tolist(), array.astype(np.float64))
    assert tensor.to_numpy().dtype == theirs
    assert np.shares_memory(tensor.to_numpy(), array)


@pytest.mark.parametrize(
    "name", ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "int4", "uint4", "int2", "uint2"]
)
def test_sub_byte_codes_have_the_values_that_ml_dtypes_gives(name):
    dtype = hurray.Dtype.from_name(name)
    codes = np.arange(2**dtype.bit_width, dtype=np.uint8)
    bits = np.unpackbits(codes[:, None], axis=1, count=dtype.bit_width, bitorder="little")
    tensor = hurray.Tensor(np.packbits(bits, bitorder="little"), dtype, len(codes))
    assert tensor.tolist() == codes.view(getattr(ml_dtypes, name)).astype(float).tolist()
    with pytest.raises(BufferError, match=dtype.name):
        tensor.to_numpy()


def test_torch_shares_memory_both_ways():
    import torch

    for dtype in [torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.complex64]:
        source = torch.arange(12.0).reshape(3, 4).to(dtype).T[1:]
        tensor = hurray.from_torch(source)
        back = tensor.to_torch()
        assert tensor.tolist() == source.tolist()
        assert (back.dtype, back.data_ptr(), back.stride()) == (dtype, source.data_ptr(), (1, 4))
    with pytest.raises(BufferError, match="negative strides"):
        tensor[::-1].to_torch()
    with pytest.raises(hurray.InvalidDescriptorError, match="resolve_neg"):
        hurray.from_torch(source.conj().imag)


def test_jax_shares_memory_and_never_narrows():
    # JAX's threads would stay in this process, where other tests fork.
    program = """if True:
        import numpy as np, pytest
        from kvferry import hurray
        tensor = hurray.zeros([2, 3], "f32")
        tensor.copy_from(np.arange(6, dtype="f4").reshape(2, 3))
        assert tensor.to_jax().unsafe_buffer_pointer() == tensor.to_numpy().ctypes.data
        assert tensor[:, ::-2].to_jax().tolist() == [[2, 0], [5, 3]]
        assert hurray.Tensor(b"ab", "u8", [2]).to_jax().tolist() == [97, 98]
        assert hurray.from_dlpack(tensor.to_jax()).tolist() == tensor.tolist()
        with pytest.raises(hurray.DtypeError, match="jax_enable_x64"):
            hurray.zeros([2], "f64").to_jax()
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_descriptor_is_all_that_must_cross():
    memory = kvferry.allocate(48)
    view = hurray.Tensor(memory, "i32", [3, 4])[::-1, 1]
    view.copy_from(np.array([1, 2, 3], np.int32))
    descriptor = hurray.Descriptor.decode(view.descriptor.encode())
    assert {descriptor} == {view.descriptor}
    assert hurray.Tensor.from_descriptor(descriptor, memory).tolist() == [1, 2, 3]
    with pytest.raises(hurray.InvalidDescriptorError, match="needs 48"):
        hurray.Tensor.from_descriptor(descriptor, memory[:40])


def test_tensors_can_be_a_pools_parts():
    source = hurray.Tensor(kvferry.allocate(2 * 4 * 16 * 2), "bf16", [2, 4, 2, 2, 4])
    source.copy_from(np.arange(128).astype(ml_dtypes.bfloat16).reshape(source.shape))
    destination = hurray.zeros_like(source)
    with kvferry.Agent() as prefill, kvferry.Agent() as decode:
        offer = prefill.register(model="m", parts={"key": list(source)}).offer(pages=[3], tokens=2)
        pool = decode.register(model="m", parts={"key": list(destination)})
        pool.pull([offer.ticket], pages=[1]).wait()
    assert destination[:, 1].tolist() == source[:, 3].tolist()


def test_no_writer_takes_a_view_whose_elements_alias():
    memory = np.zeros(3, np.int32)
    aliased = hurray.Tensor.from_dlpack(np.lib.stride_tricks.as_strided(memory, (2, 2), (4, 4)))
    values = np.int32([[1, 2], [3, 4]])
    for write in aliased.copy_from, lambda value: aliased.__setitem__(slice(None), value):
        with pytest.raises(kvferry.Error, match=r"share|overlap|alias"):
            write(values)
    assert not memory.any()
