"""Which UCX the wheel runs on, alone and beside others."""

import json
import os
import shutil
from pathlib import Path

import pytest

from installs import ROOT, TRANSFER, Environment, run, ucx_versions

SYSTEM = Path(run("pkg-config", "--variable=libdir", "ucx").stdout.strip())
SYSTEM_VERSION = run("pkg-config", "--modversion", "ucx").stdout.strip()


def ucx_folders(done):
    """Where the pieces of UCX came from, in a run of TRANSFER."""
    paths = map(Path, done.stdout.splitlines())
    folders = {path.parent for path in paths if path.name.startswith("libuc")}
    return {folder for folder in folders if not folder.match("_kvferry_native/system")}


@pytest.mark.parametrize("setting", ["system", " System "])
def test_the_systems_ucx_loads_its_own_verbs(from_wheel, setting):
    done = from_wheel.python("-c", TRANSFER, KVFERRY_UCX=setting)
    assert ucx_folders(done) == {SYSTEM, SYSTEM / "ucx"}
    assert f"{SYSTEM}/ucx/libuct_ib.so" in done.stdout


@pytest.mark.parametrize("setting", ["", "auto", "bundled"])
def test_the_bundled_ucx_has_verbs_and_takes_nothing_from_the_system(from_wheel, setting):
    done = from_wheel.python("-c", TRANSFER, KVFERRY_UCX=setting)
    ours = from_wheel.site / "kvferry.libs"
    assert ucx_folders(done) == {ours, ours / "ucx"}
    verbs = [Path(line) for line in done.stdout.splitlines() if "ibverbs" in line or "mlx5" in line]
    assert verbs
    assert all(path.is_relative_to(ours) for path in verbs)


@pytest.mark.parametrize(("setting", "words"), [("system", "libucp.so.0"), ("auto", "cuda")])
def test_doctor_names_the_ucx(from_wheel, setting, words):
    done = from_wheel.kvferry("doctor", "--json", "--transports", "shm,tcp", KVFERRY_UCX=setting)
    assert words in json.loads(done.stdout)["host"]["ucx"]


def test_the_system_is_what_the_dynamic_linker_finds(from_wheel, other_ucx):
    prefix, version = other_ucx
    assert version != SYSTEM_VERSION
    search = {"LD_LIBRARY_PATH": prefix / "lib", "KVFERRY_UCX": "system", "KVFERRY_LOG": "info"}
    done = from_wheel.python("-c", TRANSFER, **search)
    assert ucx_versions(done) == {version}
    assert ucx_folders(done) == {prefix / "lib", prefix / "lib/ucx"}
    assert ucx_versions(from_wheel.bench(**search)) == {version}


@pytest.mark.parametrize("newer", ["SOURCE_UCX", "KVFERRY_UCX"])
def test_the_two_ends_may_have_different_versions(from_wheel, other_ucx, newer):
    prefix, version = other_ucx
    chosen = {"SOURCE_UCX": "system", "KVFERRY_UCX": "system", newer: prefix}
    done = from_wheel.python("-c", TRANSFER, KVFERRY_LOG="info", **chosen)
    assert ucx_versions(done) == {version, SYSTEM_VERSION}


def test_all_of_ucx_comes_from_the_folder(from_wheel, tmp_path):
    for name in "libucm", "libucs", "libuct", "libucp":
        shutil.copy(SYSTEM / f"{name}.so.0", tmp_path)
    done = from_wheel.python("-c", TRANSFER, KVFERRY_UCX=tmp_path, UCX_MODULE_DIR=tmp_path)
    assert ucx_folders(done) == {tmp_path}


def test_an_old_ucx_is_passed_over_unless_it_is_asked_for(from_wheel, tmp_path):
    source = tmp_path / "old.c"
    source.write_text("void ucp_get_version(int* a, int* b, int* c) { *a = 1; *b = 9; *c = 0; }")
    run("cc", "-shared", "-Wl,-soname,libucp.so.0", "-o", tmp_path / "libucp.so.0", source)
    done = from_wheel.python("-c", TRANSFER, LD_LIBRARY_PATH=tmp_path)
    assert from_wheel.site / "kvferry.libs" in ucx_folders(done)
    done = from_wheel.kvferry("demo", status=2, LD_LIBRARY_PATH=tmp_path, KVFERRY_UCX="system")
    assert "is UCX 1.9, and kvferry needs" in done.stderr


@pytest.mark.parametrize("mode", [os.RTLD_LOCAL, os.RTLD_GLOBAL], ids=["local", "global"])
def test_it_shares_a_ucx_that_is_loaded_already(from_wheel, other_ucx, mode):
    prefix, _ = other_ucx
    first = f"import ctypes; ctypes.CDLL('{prefix}/lib/libucp.so.0', {mode})\n"
    done = from_wheel.python("-c", first + TRANSFER, SOURCE_UCX=prefix)
    assert ucx_folders(done) == {prefix / "lib", prefix / "lib/ucx"}


@pytest.mark.parametrize(
    ("mode", "setting", "words"),
    [(os.RTLD_GLOBAL, "bundled", "globally"), (os.RTLD_LOCAL, SYSTEM, "already loaded")],
)
def test_it_refuses_to_mix_two_copies(from_wheel, other_ucx, mode, setting, words):
    script = f"import ctypes; ctypes.CDLL('{other_ucx[0]}/lib/libucp.so.0', {mode}); import kvferry"
    assert words in from_wheel.python("-c", script, status=1, KVFERRY_UCX=setting).stderr


@pytest.fixture(scope="module")
def with_nixl(tmp_path_factory, wheel):
    """NIXL's wheel has a private UCX, gRPC, Protobuf and Abseil."""
    environment = Environment(tmp_path_factory.mktemp("nixl"))
    pinned = (ROOT / "bench/compare/requirements.txt").read_text().split()
    nixl = [line for line in pinned if line.startswith("nixl-cu12")]
    environment.install("--no-deps", wheel, *nixl)
    environment.borrow_packages()
    return environment


START_NIXL = """
from nixl_cu12._api import nixl_agent
nixl = nixl_agent("test")
assert "UCX" in nixl.backends
"""
USE_NIXL = """
import torch
cells = torch.arange(2048).reshape(2, 1024)
other = nixl_agent("other")
ours, theirs = nixl.register_memory(cells[0]), other.register_memory(cells[1])
name = nixl.add_remote_agent(other.get_agent_metadata())
read = nixl.initialize_xfer("READ", ours.trim(), theirs.trim(), name)
state = nixl.transfer(read)
while state == "PROC":
    state = nixl.check_xfer_state(read)
assert state == "DONE" and cells[0].tolist() == list(range(1024, 2048))
os._exit(0)  # NIXL's libnl can crash at exit, with or without kvferry.
"""
# UCX hears of freed memory by patching the first instructions of munmap.
READ_PATCH = """
import ctypes
patches.append(ctypes.string_at(ctypes.CDLL("libc.so.6").munmap, 16))
"""


@pytest.mark.parametrize("setting", ["system", "bundled"])
def test_it_leaves_nixls_ucx_its_hooks(with_nixl, setting):
    steps = ["patches = []", READ_PATCH, START_NIXL, READ_PATCH, TRANSFER, READ_PATCH]
    check = """
assert patches[0] != patches[1] == patches[2]
assert "UCX_MEM_MMAP_HOOK_MODE" not in os.environ
"""
    with_nixl.python(
        "-c", "\n".join([*steps, check, USE_NIXL]), KVFERRY_UCX=setting, UCX_NET_DEVICES="lo"
    )


@pytest.mark.parametrize("setting", ["system", "bundled"])
def test_nixl_can_come_second(with_nixl, setting):
    steps = ["import kvferry", START_NIXL, TRANSFER, USE_NIXL]
    with_nixl.python("-c", "\n".join(steps), KVFERRY_UCX=setting, UCX_NET_DEVICES="lo")
