"""Clean virtual environments, and what the tests run in them."""

import contextlib
import os
import re
import signal
import subprocess
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
AS_ROOT = [] if os.geteuid() == 0 else ["sudo"]
TRANSFER = (HERE / "transfer.py").read_text()
VERSION = re.search(r"project\(kvferry VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]


def variables(**added):
    """Ours, without those that would lead to the checkout or choose a UCX."""
    unwanted = ("PYTHON", "LD_", "UCX_", "VIRTUAL_ENV", "KVFERRY_UCX", "KVFERRY_LOG")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    return kept | {name: str(value) for name, value in added.items()}


def run(*command, cwd=None, status=0, **added):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=variables(**added),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def ucx_versions(done):
    """Those that a run with KVFERRY_LOG=info started."""
    return set(re.findall(r"started UCX (\S+)", done.stderr))


class Environment:
    """A new virtual environment, and an empty directory to work in."""

    def __init__(self, folder):
        self.prefix, self.empty = folder / "venv", folder / "empty"
        self.empty.mkdir()
        run("/usr/bin/python3", "-m", "venv", self.prefix)
        (self.site,) = self.prefix.glob("lib/python3*/site-packages")
        self.command = self.prefix / "bin/kvferry"

    def install(self, *arguments, **options):
        return self.python("-m", "pip", "install", *arguments, **options)

    def python(self, *arguments, **options):
        return run(self.prefix / "bin/python", *arguments, cwd=self.empty, **options)

    def kvferry(self, *arguments, **options):
        return run(self.command, *arguments, cwd=self.empty, **options)

    def bench(self, **options):
        """A short run of the command over both of UCX's transports."""
        small = ["--piece", "4KiB", "--size", "1MiB", "--rounds", "1", "--memory", "host"]
        return self.kvferry("bench", "--transport", "shm,tcp", *small, **options)

    def borrow_packages(self):
        """Lets it import the tests' large packages, such as PyTorch, after its own."""
        (self.site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    @contextlib.contextmanager
    def started(self, program, *arguments, **added):
        with subprocess.Popen(
            [self.prefix / "bin" / program, *map(str, arguments)],
            cwd=self.empty,
            env=variables(**added),
            stdout=subprocess.DEVNULL,
            # A shell starts background jobs with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                yield process
            finally:
                process.kill()
