"""Arrays and block tables, as NumPy and PyTorch hand them over."""

import array
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

import kvferry
from support.ranks import error_of
from support.workers import DEADLINE, eventually

SHAPE = 6, 4, 2, 8


@pytest.fixture
def register(cluster):
    agent = cluster.agent()
    return lambda layer, **options: agent.register(model="m", parts={"key": [layer]}, **options)


def move(source, destination, source_pages=range(6), destination_pages=range(6), tokens=24):
    offer = source.offer(pages=source_pages, tokens=tokens)
    return destination.pull(offer.ticket, pages=destination_pages, timeout=DEADLINE).wait()


def numbered(dtype=np.float32):
    return (np.arange(np.prod(SHAPE)) % 120).astype(dtype).reshape(SHAPE)


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        (torch.float32, "float32"),
        (torch.float16, "float16"),
        (torch.bfloat16, "bfloat16"),
        (torch.float8_e4m3fn, "float8_e4m3"),
        (torch.float8_e5m2, "float8_e5m2"),
        (torch.float4_e2m1fn_x2, "float4_e2m1"),
        (torch.int8, "int8"),
        (ml_dtypes.bfloat16, "bfloat16"),
        (ml_dtypes.float8_e4m3fn, "float8_e4m3"),
        (ml_dtypes.float8_e5m2, "float8_e5m2"),
        (np.float16, "f16"),
        (np.int64, "int64"),
    ],
    ids=str,
)
def test_each_library_type_is_the_hurray_type_of_that_name(register, dtype, name):
    from_torch = isinstance(dtype, torch.dtype)
    bits = numbered(f"u{dtype.itemsize if from_torch else np.dtype(dtype).itemsize}")
    received = np.zeros_like(bits)
    typed = torch.from_numpy(received).view(dtype) if from_torch else received.view(dtype)
    assert move(register(bits, dtype=name), register(typed)).mode == "relocate"
    assert np.array_equal(received, bits)


def test_strided_tensors_are_used_in_place(register):
    source = torch.randn(8, 2, 6, 4, requires_grad=True).permute(2, 3, 1, 0)
    memory = torch.zeros(7, 4, 2, 16)
    move(register(source), register(memory[1:, :, :, 1::2]))
    assert torch.equal(memory[1:, :, :, 1::2], source)
    assert not memory[0].any()
    assert not memory[..., ::2].any()


def test_a_read_only_pool_offers_but_cannot_pull(register):
    constant = np.broadcast_to(numbered()[:1], SHAPE)
    pool, received = register(constant), np.zeros(SHAPE, np.float32)
    move(pool, register(received))
    assert np.array_equal(received, constant)

    frozen = numbered()
    frozen.flags.writeable = False
    error = error_of(move, pool, register(frozen))
    assert "read-only" in error.message
    assert np.array_equal(frozen, numbered())


def test_a_producer_from_before_versioned_dlpack_works(register):
    class Old:
        def __dlpack__(self, stream=None):
            return received.__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    received = np.zeros(SHAPE, np.float32)
    move(register(numbered()), register(Old()))
    assert np.array_equal(received, numbered())


def test_a_cuda_array_is_asked_not_to_synchronize(register):
    class OnGpu:
        def __dlpack__(self, stream=None, **options):
            raise BufferError(f"asked with stream={stream}")

        def __dlpack_device__(self):
            return 2, 0

    assert "stream=-1" in error_of(register, OnGpu()).message


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        lambda pages: range(5, -1, -2),
        lambda pages: list(np.int16(pages)),
        lambda pages: np.int64(pages[::-1])[::-1],
        lambda pages: np.repeat(np.uint32(pages), 3)[::3],
        np.uint8,
        torch.tensor,
        lambda pages: torch.tensor(pages, dtype=torch.int32),
        lambda pages: array.array("i", pages),
    ],
)
def test_block_tables_come_in_any_integer_container(register, convert):
    received = np.zeros(SHAPE, np.float32)
    move(register(numbered()), register(received), convert([5, 3, 1]), [0, 1, 2], tokens=12)
    move(register(numbered()), register(received), [0, 1, 2], convert([5, 3, 1]), tokens=12)
    assert np.array_equal(received[[0, 2, 5, 3, 1]], numbered()[[5, 1, 0, 1, 2]])


@pytest.mark.parametrize(
    "pages",
    [[1.0], [True], ["1"], [[1]], np.ones(1), np.ones(1, bool), torch.ones(1), "1", b"1", 1, None],
    ids=repr,
)
def test_block_tables_of_other_types_are_errors(register, pages):
    with pytest.raises(TypeError, match="pages"):
        register(numbered()).offer(pages=pages, tokens=1)


def test_a_pool_keeps_its_arrays_until_it_closes(register):
    layer = numbered()
    alive, pool = weakref.ref(layer), register(layer)
    del layer
    gc.collect()
    received = np.zeros(SHAPE, np.float32)
    move(pool, register(received))
    assert np.array_equal(received, numbered())
    assert alive() is not None
    pool.close()
    assert alive() is None


def test_an_offer_keeps_its_pool_and_agent_when_every_handle_is_dropped(register):
    layer = numbered()
    alive = weakref.ref(layer)
    ticket = kvferry.Agent().register(model="m", parts={"key": [layer]}).offer(range(6), 24).ticket
    del layer
    gc.collect()
    assert alive() is not None

    received = np.zeros(SHAPE, np.float32)
    register(received).pull(ticket, pages=range(6), timeout=DEADLINE).wait()
    assert np.array_equal(received, numbered())
    eventually(lambda: alive() is None)


def test_allocated_memory_is_zeroed_writable_and_outlives_its_handle():
    memory = kvferry.allocate(5000)
    assert bytes(memory) == bytes(5000)
    as_numpy, as_torch = np.frombuffer(memory, np.uint8), torch.frombuffer(memory, dtype=torch.int8)
    del memory
    gc.collect()
    as_torch[4999] = 9
    assert as_numpy[4999] == 9
    assert as_numpy.ctypes.data % 4096 == 0
