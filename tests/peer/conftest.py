"""Generates the protocol's stubs before the peer is imported, and provides its counterparts."""

import atexit
import contextlib
import importlib
import pathlib
import shutil
import subprocess
import tempfile

import pytest

import kvferry

PROTO = pathlib.Path(__file__).resolve().parents[2] / "proto"


def generate_stubs():
    folder = tempfile.mkdtemp(prefix="kvferry-stubs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    command = ["protoc", f"-I{PROTO}", f"--python_out={folder}", "kvferry/v1/agent.proto"]
    subprocess.run(command, check=True)
    kvferry.__path__.append(str(pathlib.Path(folder, "kvferry")))
    importlib.invalidate_caches()


generate_stubs()


@pytest.fixture
def closing():
    """Takes context managers, and leaves them when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context
