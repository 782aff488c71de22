"""Makes a process run short of descriptors, threads or memory, through tests/faults/shortage.cc."""

import ctypes
import mmap
import os
import resource
from pathlib import Path

import pytest

from support.sidecars import PROGRAM

LIBRARY = Path(PROGRAM).parents[1] / "lib/libshortage.so"
KINDS = "threads", "allocations", "files"
_ENOUGH_FILES = 1024

needs_library = pytest.mark.skipif(
    not LIBRARY.exists() or "LD_PRELOAD" in os.environ,
    reason="it needs the build's libshortage.so, and no sanitizer",
)


class Shortage:
    def __init__(self, path):
        self.path = Path(path)
        if not self.path.exists():
            self.path.write_bytes(b"\xff" * 24 + bytes(8))
        with self.path.open("r+b") as file:
            self._values = (ctypes.c_int64 * 4).from_buffer(mmap.mmap(file.fileno(), 32))
        self.env = {"LD_PRELOAD": str(LIBRARY), "SHORTAGE_FILE": str(path)}

    @property
    def refusals(self):
        return self._values[3]

    def begin(self, kind, room, pid=0):
        """The process may have `room` more, and no more than that."""
        self._values[3] = 0
        own = Path(f"/proc/{pid or 'self'}")
        if kind == "threads":
            room += len(os.listdir(own / "task")) - 1
        elif kind == "files":
            used = {int(name) for name in os.listdir(own / "fd")}
            room = [number for number in range(_ENOUGH_FILES) if number not in used][room]
            _set_soft_limit(pid, room)
        self.limit(kind, room)

    def limit(self, kind, value):
        self._values[KINDS.index(kind)] = value

    def end(self, pid=0):
        self._values[:3] = [-1] * 3
        _set_soft_limit(pid, _ENOUGH_FILES)


def _set_soft_limit(pid, files):
    resource.prlimit(
        pid, resource.RLIMIT_NOFILE, (files, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
