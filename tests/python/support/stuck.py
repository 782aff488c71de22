"""Stops one thread of a child process, while its others run on."""

import contextlib
import ctypes
import os
from pathlib import Path

import pytest

from support.workers import eventually

_SEIZE, _INTERRUPT, _DETACH = 0x4206, 0x4207, 17
_ANY_THREAD = 0x40000000  # __WALL.


def _ptrace(request, thread):
    return ctypes.CDLL(None).ptrace(ctypes.c_long(request), ctypes.c_long(thread), None, None)


@contextlib.contextmanager
def stuck_loop(pid):
    """The process must have one agent, with nothing to do."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    (task,) = [task for task in tasks if (task / "comm").read_text() == "kvferry-loop\n"]
    # Asleep, it holds no lock.
    eventually(lambda: (task / "stat").read_text().split()[2] == "S")
    thread = int(task.name)
    if _ptrace(_SEIZE, thread) != 0:
        pytest.skip("needs ptrace")
    try:
        _ptrace(_INTERRUPT, thread)
        os.waitpid(thread, _ANY_THREAD)
        yield
    finally:
        _ptrace(_DETACH, thread)
