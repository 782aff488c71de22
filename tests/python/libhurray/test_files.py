"""Files and streams, alone and both ways with the reference implementation."""

import io
import random
import socket
import threading
from pathlib import Path

import hurray as reference
import numpy as np
import pytest

from kvferry import hurray

VECTORS = Path(__file__).parents[4] / "shared/hurray/vectors"
KV = {"text": "café", "int": -5, "real": 0.125, "flag": True, "raw": b"\0\xff", "list": [1, 2]}
DTYPES = [each for each in vars(hurray.dtype).values() if isinstance(each, hurray.Dtype)]


def samples(module):
    """A tensor of every type, a scalar and an empty one, from either implementation."""
    rng = random.Random(3)
    made = {}
    for dtype in DTYPES:
        data = bytes(rng.randrange(1, 255) for _ in range(3 * dtype.bit_width))
        made[dtype.name] = module.Tensor(data, getattr(module.dtype, dtype.name), [3, 8])
    made["scalar"] = module.Tensor(b"\x07", module.int8, [])
    made["empty"] = module.Tensor(b"", module.int8, [0, 2])
    return made


def contents(tensor):
    """The descriptor and the buffers, in either implementation."""
    if tensor.descriptor.encode()[15] == 0x0B:
        return tensor.descriptor.encode(), [contents(member) for member in tensor.members]
    if isinstance(tensor, hurray.Tensor):
        buffers = [bytes(buffer) for buffer in tensor.buffers]
    else:
        buffers = [np.asarray(tensor.buffer(i)).tobytes() for i in range(tensor.buffer_count)]
    return tensor.descriptor.encode(), buffers


def assert_same(first, second):
    assert [contents(each) for each in first] == [contents(each) for each in second]


def our_stream(tensors):
    file = io.BytesIO()
    hurray.write_stream(file, tensors)
    return file.getvalue()


def their_stream(tensors):
    with reference.StreamWriter() as writer:
        for tensor in tensors:
            composite = isinstance(tensor, reference.Composite)
            (writer.write_composite if composite else writer.write)(tensor)
    return writer.getvalue()


@pytest.mark.parametrize(
    ("writer", "reader"), [(hurray, reference), (reference, hurray)], ids=["out", "in"]
)
def test_every_type_and_metadata_cross_in_a_file(tmp_path, writer, reader):
    path, written = str(tmp_path / "t.hrry"), samples(writer)
    writer.save(path, written, kv=KV)
    loaded = reader.load(path)
    assert loaded.keys() == written.keys()
    assert_same([loaded[name] for name in written], written.values())
    assert repr(sorted(reader.load_kv(path).items())) == repr(sorted(KV.items()))


def test_every_type_crosses_in_a_stream():
    ours, theirs = samples(hurray).values(), samples(reference).values()
    assert_same(reference.StreamReader(our_stream(ours)), ours)
    assert_same(hurray.read_stream(their_stream(theirs)), theirs)


@pytest.mark.skipif(not VECTORS.is_dir(), reason="the conformance vectors are absent")
def test_every_layout_scheme_and_composite_goes_there_and_back(tmp_path):
    ours = [t for path in sorted(VECTORS.glob("streams/ok_*")) for t in hurray.read_stream(path)]
    assert len({tensor.layout for tensor in ours}) == 12
    assert_same(hurray.read_stream(their_stream(reference.StreamReader(our_stream(ours)))), ours)
    named = {f"t{i}": tensor for i, tensor in enumerate(ours)}
    hurray.save(tmp_path / "ours.hrry", named)
    reference.save(str(tmp_path / "theirs.hrry"), reference.load(str(tmp_path / "ours.hrry")))
    back = hurray.load(tmp_path / "theirs.hrry")
    assert_same([back[name] for name in named], ours)


def test_a_view_is_saved_as_its_elements(tmp_path):
    array = np.arange(100_000.0).reshape(-1, 10)
    path = tmp_path / "t.hrry"
    hurray.save(path, {"view": hurray.from_numpy(array)[3:0:-1, ::4]})
    assert path.stat().st_size < 9000
    np.testing.assert_array_equal(np.asarray(reference.load(str(path))["view"]), array[3:0:-1, ::4])


def test_a_loaded_tensor_is_the_files_own_pages(tmp_path):
    path = tmp_path / "t.hrry"
    hurray.save(path, {"a": np.arange(4), "b": np.ones(1)}, kv={"big": 2**64 - 1, "none": []})
    assert hurray.load_kv(path) == {"big": 2**64 - 1, "none": []}
    (array,) = [tensor.to_numpy() for tensor in hurray.load(path, names=["a"]).values()]
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\x09")
    path.unlink()
    assert array.tolist() == [9, 1, 2, 3]


def test_errors_say_what_is_wrong_and_keep_the_old_file(tmp_path):
    path = tmp_path / "t.hrry"
    with pytest.raises(FileNotFoundError, match=r"t\.hrry"):
        hurray.load(path)
    hurray.save(path, {"a": np.ones(2)})
    old = path.read_bytes()
    with pytest.raises(KeyError, match="other"):
        hurray.load(path, names=["other"])
    for tensors, kv in [({"": np.ones(1)}, {}), ({}, {"": 1}), ({}, {"k": [-1, 2**63]})]:
        with pytest.raises(hurray.InvalidDescriptorError):
            hurray.save(path, tensors, kv=kv)
    for tensors, kv in [({"a": [1]}, {}), ({1: np.ones(1)}, {}), ({}, {"k": [1, "a"]})]:
        with pytest.raises(TypeError):
            hurray.save(path, tensors, kv=kv)
    with pytest.raises(hurray.FileError, match="not a regular file"):
        hurray.save(tmp_path, {})
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [old]
    path.write_bytes(old[:-1])
    with pytest.raises(hurray.DamagedFileError, match="cut short"):
        hurray.load(path)


def test_a_stream_yields_each_tensor_as_it_arrives():
    array = np.arange(500_000)
    left, right = socket.socketpair()
    with left, right, left.makefile("wb", 0) as out, right.makefile("rb", 0) as source:
        right.settimeout(30)
        writer = threading.Thread(target=hurray.write_stream, args=(out, [array]))
        writer.start()
        stream = hurray.read_stream(source)
        np.testing.assert_array_equal(next(stream).to_numpy(), array)
        writer.join()
        right.settimeout(0.01)
        with pytest.raises(TimeoutError):
            next(stream)
    with pytest.raises(hurray.InvalidDescriptorError, match=r"buffers\[0\] at offset 53"):
        list(hurray.read_stream(our_stream([array])[:-1]))
