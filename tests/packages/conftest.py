"""Each way to install, made from a clone that is moved away before anything runs."""

import os
import shutil
from pathlib import Path

import pytest

from installs import ROOT, Environment, run

JOBS = os.environ.get("KVFERRY_JOBS", str(os.cpu_count()))


def pytest_addoption(parser):
    parser.addoption("--wheel", type=Path, help="test this wheel, rather than building one")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(ROOT / "tests/packages"):
            # The fixtures compile the whole project.
            item.add_marker(pytest.mark.timeout(300, func_only=True))


def clone(folder):
    """A repository of the checkout's files as they are now, committed or not."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    run("git", *author, "commit", "--no-gpg-sign", "--message", "Test", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def build_variables(tmp_path_factory):
    """They let ccache give one build what another has compiled."""
    scratch = tmp_path_factory.mktemp("scratch")
    return {
        "CCACHE_BASEDIR": run("ccache", "--get-config", "base_dir").stdout.strip() or ROOT,
        "CMAKE_BUILD_PARALLEL_LEVEL": JOBS,
        "CXX": os.environ.get("CXX", "c++"),
        "TMPDIR": scratch,
    }


@pytest.fixture(scope="session")
def wheel(request, tmp_path_factory, build_variables):
    if given := request.config.getoption("--wheel"):
        return given.resolve()
    folder = tmp_path_factory.mktemp("wheel")
    checkout = clone(folder / "checkout")
    run(checkout / "dev", "wheel", **build_variables)
    (built,) = checkout.rename(folder / "moved").glob("dist/kvferry-*.whl")
    return built


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory, wheel):
    environment = Environment(tmp_path_factory.mktemp("from wheel"))
    environment.install(wheel, "numpy")
    return environment


@pytest.fixture(scope="session")
def from_git(tmp_path_factory, build_variables):
    folder = tmp_path_factory.mktemp("git")
    checkout = clone(folder / "checkout")
    environment = Environment(folder)
    environment.install(
        f"git+{checkout.as_uri()}",
        "numpy",
        SKBUILD_BUILD_DIR="build",
        CMAKE_ARGS=f"-DKVFERRY_WERROR={os.environ.get('KVFERRY_WERROR', 'OFF')}",
        **build_variables,
    )
    checkout.rename(folder / "moved")
    return environment


@pytest.fixture(scope="session", params=["wheel", "git"])
def installed(request):
    return request.getfixturevalue(f"from_{request.param}")


@pytest.fixture(scope="session")
def other_ucx(tmp_path_factory):
    """The prefix and version of conda-forge's newest UCX."""
    prefix = tmp_path_factory.mktemp("ucx") / "prefix"
    run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", "ucx")
    return prefix, run(prefix / "bin/ucx_info", "-v").stdout.split()[3]
