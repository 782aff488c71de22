"""What a wheel and a git URL must both give."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from installs import ROOT, TRANSFER, VERSION, ucx_versions, variables
from tests.cli.command import ends_soon


def test_the_demo_runs(installed):
    assert "Try next" in installed.kvferry("demo").stdout
    assert not list(installed.empty.iterdir())


def test_python_moves_a_cache_with_nothing_of_the_checkout(installed):
    done = installed.python("-c", TRANSFER)
    assert done.stderr == ""
    ours = [path for path in done.stdout.splitlines() if Path(path).is_relative_to(ROOT)]
    assert all(Path(path).is_relative_to(installed.prefix) for path in ours)
    assert f"{installed.site}/kvferry/_core." in done.stdout


def test_the_versions_agree(installed):
    script = (
        "import importlib.metadata as m, kvferry as k; print(k.__version__, m.version('kvferry'))"
    )
    assert installed.python("-c", script).stdout.split() == [VERSION, VERSION]
    assert installed.kvferry("--version").stdout == f"kvferry {VERSION}\n"


def test_every_python_file_is_installed(installed):
    source = ROOT / "python"
    wanted = [*source.rglob("*.py"), *source.rglob("*.pyi"), source / "kvferry/py.typed"]
    assert [
        path for path in wanted if not (installed.site / path.relative_to(source)).exists()
    ] == []


def test_the_command_keeps_its_arguments_and_status(installed):
    assert '"two words"' in installed.kvferry("two words", status=2).stderr
    installed.kvferry("explain", "bf16", "fp8", status=3)


def test_a_closed_pipe_ends_the_command_quietly(installed):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [installed.command, "presets"], stdout=writer, stderr=subprocess.PIPE, env=variables()
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_and_its_workers(installed, number):
    arguments = ["bench", "--piece", "4KiB", "--size", "1MiB", "--rounds", "1000"]
    with installed.started("kvferry", *arguments) as command:
        children = Path(f"/proc/{command.pid}/task/{command.pid}/children")
        while not (workers := children.read_text().split()):
            assert command.poll() is None
            time.sleep(0.02)
        assert Path(f"/proc/{command.pid}/exe").resolve().is_relative_to(installed.site)
        command.send_signal(number)
        assert command.wait() == -number
    assert all(map(ends_soon, workers))


ATTACH = """
import sys, kvferry, numpy as np
memory = np.frombuffer(kvferry.allocate(2048), np.float32).reshape(2, 1, 4, 1, 64)
memory[0] = 7
with kvferry.Agent(sidecar=sys.argv[1]) as agent:
    source, destination = (agent.register(model="m", parts={"key": [half]}) for half in memory)
    destination.pull(source.offer(pages=[0], tokens=4).ticket, pages=[0], timeout=60).wait()
    assert (memory[1] == 7).all()
    print(agent.metrics())
"""


def test_the_sidecar_serves_an_engine_and_stops_at_sigterm(installed):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        socket = f"{folder}/agent.sock"
        with installed.started("kvferry", "serve", "--socket", socket) as sidecar:
            metrics = installed.python("-c", ATTACH, socket).stdout
            assert 'kvferry_pulls_total{outcome="succeeded"} 1' in metrics
            sidecar.terminate()
            assert sidecar.wait() == 0


def test_a_folder_chooses_the_ucx(installed, other_ucx):
    prefix, version = other_ucx
    chosen = {"KVFERRY_UCX": prefix, "KVFERRY_LOG": "info"}
    assert ucx_versions(installed.python("-c", TRANSFER, **chosen)) == {version}
    assert ucx_versions(installed.bench(**chosen)) == {version}


def test_a_folder_without_ucx_is_refused(installed):
    error = installed.kvferry("presets", status=2, KVFERRY_UCX=installed.empty).stderr
    assert error.startswith(f"kvferry: KVFERRY_UCX is '{installed.empty}', but it must be")
