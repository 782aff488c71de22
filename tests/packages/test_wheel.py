"""The wheel carries what it needs, and disturbs no other package."""

import re
import shlex
import shutil
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

from installs import AS_ROOT, ROOT, TRANSFER, VERSION, Environment, run
from support import languages
from support.debian import debian_mirror


@pytest.fixture(scope="module")
def files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_the_metadata(wheel, files):
    assert "-manylinux_" in wheel.name
    metadata = message_from_bytes(files[f"kvferry-{VERSION}.dist-info/METADATA"])
    assert metadata["License-Expression"] == "Apache-2.0"
    assert {"proxy", "transformers"} <= set(metadata.get_all("Provides-Extra"))
    assert all("extra ==" in needed for needed in metadata.get_all("Requires-Dist"))


def test_each_library_has_its_licence(files):
    folder = f"kvferry-{VERSION}.dist-info/licenses"
    assert files[f"{folder}/LICENSE"] == (ROOT / "LICENSE").read_bytes()
    listed = re.findall(r"^(\S+) \S+$", files[f"{folder}/third-party/README.txt"].decode(), re.M)
    for name in listed:
        assert re.search(rb"(?i)copyright|licen", files[f"{folder}/third-party/{name}.txt"])
    assert {"nanobind", "libcli11-dev"} <= set(listed)
    if any(b"libcuda.so.1" in data for name, data in files.items() if "/_core." in name):
        assert any(name.startswith("cuda") for name in listed)
    assert {"ucx", "rdma-core"} <= set(listed)
    assert f"{folder}/third-party/common-licenses/Apache-2.0" in files

    packages = [name for name in listed if name.startswith("lib") and not name.endswith("-dev")]
    packages.remove("libnl")  # From conda-forge, as are all that end in .kvferry.so.
    covered = run("dpkg-query", "--listfiles", *packages).stdout
    stems = re.findall(r"^kvferry\.libs/(.+?)-[0-9a-f]{8}\.", "\n".join(files), re.M)
    assert "libgrpc" in stems
    assert [stem for stem in stems if f"/{stem}." not in covered] == []


def test_no_variable_is_shared_with_other_wheels(from_wheel):
    libraries = from_wheel.site.glob("kvferry*/**/*.so*")
    symbols = run("readelf", "--dyn-syms", *libraries).stdout
    assert " WEAK " in symbols
    assert " UNIQUE " not in symbols


@pytest.fixture(scope="module")
def other_grpc(tmp_path_factory):
    """conda-forge's gRPC, Protobuf and Abseil, which are years newer than the wheel's."""
    prefix = tmp_path_factory.mktemp("conda") / "grpc"
    run("micromamba", "create", "-qy", "--prefix", prefix, "--channel", "conda-forge", "libgrpc")
    return [prefix / "lib" / name for name in ("libprotobuf.so", "libgrpc++.so")]


@pytest.mark.parametrize("example", languages.COMMANDS)
def test_the_c_library_works_beside_another_grpc(wheel, other_grpc, tmp_path, example):
    # A shell splits pkg-config's flags at spaces, so this path has none.
    from_wheel = Environment(tmp_path)
    from_wheel.install(wheel, "numpy")

    def folder(option):
        return Path(from_wheel.python("-m", "kvferry", option).stdout.strip())

    program = languages.build(example, folder("--pkg-config"), tmp_path)
    preload = "LD_PRELOAD=" + ":".join(map(str, other_grpc))
    from_wheel.python("-c", languages.PULL, "env", preload, program)
    assert (folder("--proto") / "kvferry/v1/agent.proto").exists()


def test_it_works_beside_torch_and_grpcio(tmp_path, wheel):
    environment = Environment(tmp_path)
    environment.install(wheel)
    environment.borrow_packages()
    assert str(environment.site) in environment.python("-c", "import kvferry as k; print(k)").stdout
    test = f"{ROOT}/tests/python/project/test_package.py::test_it_works_beside_torch_and_grpcio"
    environment.python("-m", "pytest", test, KVFERRY_UCX="bundled")


@pytest.fixture(scope="session")
def bare_root():
    """The least of Debian that has Python and venv. It is kept, and never changed."""
    release, mirror = debian_mirror()
    root = ROOT / "build" / f"bare-{release}"
    if not (root / "complete").exists():
        least = ["--variant=minbase", "--include=python3-venv"]
        run(*AS_ROOT, "rm", "-rf", root)
        run(*AS_ROOT, "unshare", "--mount", "/usr/sbin/debootstrap", *least, release, root, mirror)
        run(*AS_ROOT, "touch", root / "complete")
    return root


def test_it_runs_where_there_is_only_python(bare_root, wheel, from_wheel, tmp_path):
    packages = run("dpkg-query", f"--admindir={bare_root}/var/lib/dpkg", "--show").stdout
    assert "python3-venv" in packages
    assert not re.search("ucx|grpc|protobuf|absl|numa", packages)

    shutil.copy(wheel, tmp_path)
    from_wheel.python("-m", "pip", "download", "--dest", tmp_path, "numpy")
    (tmp_path / "transfer.py").write_text(TRANSFER)
    (tmp_path / "steps").write_text("""
        python3 -m venv /tmp/venv
        mkdir /tmp/empty && cd /tmp/empty
        /tmp/venv/bin/pip install --no-index /mnt/kvferry-*.whl
        /tmp/venv/bin/kvferry demo
        /tmp/venv/bin/pip install --no-index /mnt/numpy-*.whl
        /tmp/venv/bin/python /mnt/transfer.py
        KVFERRY_UCX=system /tmp/venv/bin/kvferry demo 2>&1 || echo "status $?"
    """)
    tmp_path.chmod(0o755)
    # The mounts and the network last only as long as these namespaces.
    enter = f"""
        cd {shlex.quote(str(bare_root))}
        ip link set lo up
        mount -t proc proc proc
        mount -t sysfs sysfs sys
        mount -t tmpfs tmpfs tmp
        mount -t tmpfs tmpfs dev/shm
        for device in null urandom; do mount --bind /dev/$device dev/$device; done
        mount --bind {shlex.quote(str(tmp_path))} mnt
        chroot --userspec=65534:65534 . env -i PATH=/usr/bin HOME=/tmp sh -e /mnt/steps
    """
    namespaces = ["--mount", "--net", "--pid", "--fork", "--kill-child"]
    output = run(*AS_ROOT, "unshare", *namespaces, "sh", "-ec", enter).stdout
    assert "Try next" in output
    assert "kvferry.libs/libucp.kvferry.so" in output
    assert re.search("kvferry: cannot load UCX: .*\nstatus 2", output)
