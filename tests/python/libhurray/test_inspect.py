"""`kvferry inspect`, against the conformance vectors' manifests and on our own files."""

import io
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kvferry import hurray

SHARED = Path(__file__).parents[4] / "shared/hurray"
needs_vectors = pytest.mark.skipif(not SHARED.is_dir(), reason="the conformance vectors are absent")


def inspect(*arguments, data=b""):
    done = subprocess.run(["kvferry", "inspect", *arguments], input=data, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def as_json(*arguments, data=b""):
    status, out, errors = inspect("--json", *arguments, data=data)
    assert (status, errors) == (0, "")
    return json.loads(out, parse_constant=pytest.fail)


def stream_of(*tensors):
    file = io.BytesIO()
    hurray.write_stream(file, tensors)
    return file.getvalue()


@needs_vectors
@pytest.mark.parametrize("form", ["descriptor", "stream", "file"])
def test_each_vector_gives_its_manifests_result(form):
    entries = [
        (SHARED / folder / entry["file"], entry)
        for folder in ["vectors", "vectors/compat"]
        for entry in json.loads((SHARED / folder / "manifest.json").read_text())[f"{form}s"]
    ]
    assert entries
    for path, entry in entries:
        if not entry["valid"]:
            for arguments in [[path], ["--as", form, path]]:
                status, out, errors = inspect(*arguments)
                assert (status, out) == (1, ""), path
                assert re.search(r"\S at offset \d+: ", errors), path
        elif form == "descriptor":
            assert as_json(path) == {"tensors": [{"name": None, **entry["expect"]}]}, path
        else:
            found = as_json("--values", path)
            assert found["tensors"] == [
                {"name": each["name"], "values": each["values"], **each["expect"]}
                for each in entry["tensors"]
            ], path
            assert (found.get("file"), found.get("kv")) == (entry.get("expect"), entry.get("kv"))


@needs_vectors
def test_upstreams_vectors_give_their_manifests_result():
    manifest = json.loads((SHARED / "upstream/manifest.json").read_text())
    for entry in manifest["descriptors"]:
        (found,) = as_json(SHARED / "upstream" / entry["file"])["tensors"]
        assert entry["expect"] == {
            "version_major": found["version"][0],
            "version_minor": found["version"][1],
            "element_type_tag": found["dtype_tag"],
            "element_type": found["dtype"],
            "buffer_byte_sizes": found["buffer_sizes"],
            "has_quantization": "quantization" in found,
            "has_shard": "shard" in found,
            **{key: found[key] for key in ["shape", "byte_offset", "layout_tag"]},
        }
    for entry in manifest["files"]:
        found = as_json(SHARED / "upstream" / entry["file"])
        assert [(each["key"], each["type"], each["value"]) for each in found["kv"]] == [
            (each["key"], each["kind"], each["value_string"] or each["value_int"])
            for each in entry["kv"]
        ]


def test_values_are_exact_and_always_json():
    arrays = [
        np.array([np.nan, -np.inf, -0.0, 0.1], "f4"),
        np.array([2**64 - 1], "u8"),
        np.array(1 - 2j),
    ]
    found = as_json("--values", "-", data=stream_of(*arrays))
    assert repr([each["values"] for each in found["tensors"]]) == repr(
        [["NaN", "-Infinity", -0.0, float(np.float32(0.1))], [2**64 - 1], [[1.0, -2.0]]]
    )


def test_the_table_keeps_names_as_text(tmp_path):
    path = tmp_path / "t.hrry"
    hurray.save(path, {"a\x1b[2J\nb": np.arange(100).reshape(4, 25)}, kv={"k\x07": "v\x1b"})
    status, out, _ = inspect("--values", path)
    assert status == 0
    assert re.search(r"int64 +\[4, 25\] +row_major +cpu +800 B", out)
    assert "63 and 36 more" in " ".join(out.split())
    assert not re.search(r"[\x00-\x09\x0b-\x1f]|^b", out, re.MULTILINE)


def test_tensors_that_are_alike_share_a_block(tmp_path):
    hurray.save(tmp_path / "t.hrry", {"a": np.ones(2), "b": np.zeros(2), "c": np.ones(2)})
    _, out, _ = inspect("--values", tmp_path / "t.hrry")
    assert re.findall(r"^(.*)\n  values", out, re.MULTILINE) == ["a, c", "b"]


def test_the_form_can_be_named():
    descriptor = hurray.zeros([2]).descriptor.encode()
    assert as_json("--values", "-", data=descriptor)["tensors"][0]["values"] is None
    assert "buffers[0] at offset 53" in inspect("--as", "Stream", "-", data=descriptor)[2]
    assert inspect("-")[0] == 1
    assert as_json("--as", "stream", "-") == {"tensors": []}
    assert inspect("--as", "strem", "-")[0] == 2


def test_a_small_input_with_vast_values_is_refused_at_once():
    vast = hurray.zeros([1], "u8").broadcast_to([2**50]).descriptor.encode() + b"\x01"
    assert as_json("-", data=vast)["tensors"][0]["shape"] == [2**50]
    status, out, errors = inspect("--json", "--values", "-", data=vast)
    assert (status, out) == (1, "")
    assert "shape at offset 20" in errors


def test_a_pipe_that_never_ends_is_refused():
    with open("/dev/zero", "rb") as endless:
        command = ["sh", "-c", "ulimit -v 2000000; cat | kvferry inspect -"]
        done = subprocess.run(command, stdin=endless, capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith("kvferry: ")) == (1, True)
    assert "memory" not in done.stderr
