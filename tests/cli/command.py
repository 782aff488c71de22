"""Runs the built `kvferry` command."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAM = shutil.which("kvferry") or str(HERE.parents[1] / "build/bin/kvferry")


def run(*arguments, status=0):
    done = subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=100, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def error_of(*arguments, status=2):
    """The message for bad input, which is the last line of stderr."""
    done = run(*arguments, status=status)
    assert done.stdout == ""
    assert done.stderr.splitlines()[-1].startswith("kvferry: ")
    return done.stderr.splitlines()[-1]


@contextlib.contextmanager
def started(*arguments):
    with subprocess.Popen(
        [PROGRAM, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def ends_soon(pid):
    for _ in range(200):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False
