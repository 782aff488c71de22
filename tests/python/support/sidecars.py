"""Real `kvferry serve` processes."""

import dataclasses
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import kvferry
from support.workers import DEADLINE, Process, eventually

# The one that was built with the module, whichever build that is.
_BESIDE = Path(kvferry.__file__).parents[2] / "bin/kvferry"
PROGRAM = str(_BESIDE) if _BESIDE.exists() else shutil.which("kvferry")


def _flags(options, prefix="--"):
    """An agent's keyword arguments, as flags."""
    for name, value in options.items():
        flag = prefix + name.replace("_", "-")
        if dataclasses.is_dataclass(value):
            yield from _flags(dataclasses.asdict(value), flag + "-")
        elif value is not None:
            yield f"{flag}={','.join(value) if isinstance(value, list) else value}"


class Sidecar(Process):
    def __init__(self, prefix=(), env=None, **options):
        super().__init__()
        self.folder = tempfile.mkdtemp(prefix="kvferry-")  # A socket's path must be short.
        self.socket = f"{self.folder}/agent.sock"
        self._command = [*prefix, PROGRAM, "serve", "--socket", self.socket, *_flags(options)]
        self._env = {**os.environ, **(env or {})}
        self.restart()

    def restart(self, *more_flags):
        self.spawn([*self._command, *more_flags], env=self._env)
        eventually(self._listens)

    def _listens(self):
        assert self.process.poll() is None, self.log()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.socket) == 0

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def status(self):
        return self.process.wait(DEADLINE)

    def drain(self, *flags):
        command = [PROGRAM, "drain", "--socket", self.socket, *flags]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    def close(self):
        super().close()
        shutil.rmtree(self.folder)


def attach(cluster, worker=None, **options):
    """An agent, and its sidecar, which shares no fate with the worker."""
    sidecar = cluster.sidecar(**options)
    return cluster.attach(sidecar, worker), sidecar


def works(function):
    try:
        function()
    except kvferry.Error as error:
        if error.code != "UNAVAILABLE":
            raise
        return False
    return True


def wait_until_registered(rank):
    eventually(lambda: works(lambda: rank.pool.offer(pages=[0], tokens=1).revoke()))
