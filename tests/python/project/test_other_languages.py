"""What `cmake --install` gives programs in C, in Rust, and in C++ with another Abseil."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import kvferry
from support import languages

BUILD = Path(kvferry.__file__).parents[2]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("it needs a build tree")
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", folder], check=True, capture_output=True
    )
    return folder


@pytest.mark.parametrize("example", languages.COMMANDS)
def test_an_example_moves_a_cache_to_python(prefix, tmp_path, example):
    program = languages.build(example, next(prefix.glob("lib*/pkgconfig")), tmp_path)
    subprocess.run([sys.executable, "-c", languages.PULL, program], check=True)


def test_the_c_library_shows_only_its_interface(prefix):
    command = ["nm", "--dynamic", "--defined-only", "-j", *prefix.glob("lib*/libkvferry_c.so")]
    symbols = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    header = (prefix / "include/kvferry/c.h").read_text()
    assert len(symbols) > 20
    assert [name for name in symbols if f" {name}(" not in header] == []


def test_another_abseil_stops_the_build(prefix, tmp_path):
    (tmp_path / "absl/base").mkdir(parents=True)
    (tmp_path / "absl/base/config.h").write_text("#define ABSL_LTS_RELEASE_VERSION 20990101\n")
    command = [
        "c++",
        "-std=c++20",
        "-E",
        "-I",
        tmp_path,
        "-I",
        prefix / "include",
        "-x",
        "c++",
        "-",
    ]
    built = subprocess.run(
        command, input="#include <kvferry/view.h>", capture_output=True, text=True
    )
    assert built.returncode != 0
    assert "another Abseil" in built.stderr


def test_generated_stubs_live_beside_the_package(prefix, tmp_path):
    protos = prefix / "share/kvferry/proto"
    subprocess.run(
        ["protoc", "-I", protos, f"--python_out={tmp_path}", "kvferry/v1/agent.proto"], check=True
    )
    code = (
        "import kvferry, kvferry.v1.agent_pb2 as pb; kvferry.Agent().close(); pb.Pool(plain=True)"
    )
    path = os.pathsep.join([str(tmp_path), str(BUILD / "python")])
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, check=True)
