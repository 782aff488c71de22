"""Other processes that a test drives as if their objects were its own.

`worker.call(function, ...)` runs a module-level function there. Results come back
by pickle, except agents, pools, handles and the like, which stay and are stood in
for by a `Remote`.
"""

import contextlib
import functools
import inspect
import io
import operator
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import kvferry

DEADLINE = 30  # Seconds for what should take milliseconds, on a busy machine.


class Resident:
    """Instances stay in the process that made them."""


def eventually(condition, within=DEADLINE):
    deadline = time.monotonic() + within
    while not condition():
        assert time.monotonic() < deadline, f"still false after {within} s"
        time.sleep(0.01)


def _dumps(value, persistent_id):
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer)
    pickler.persistent_id = persistent_id
    pickler.dump(value)
    return buffer.getvalue()


def _loads(data, persistent_load):
    unpickler = pickle.Unpickler(io.BytesIO(data))
    unpickler.persistent_load = persistent_load
    return unpickler.load()


class Remote:
    def __init__(self, worker, key):
        self.worker = worker
        self.key = key

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = self.worker.call(_attribute, self, name)
        if value is NotImplemented:
            return functools.partial(self.worker.call, _call_method, self, name)
        return value


def _attribute(target, name):
    value = getattr(target, name)
    return NotImplemented if inspect.ismethod(value) else value


def _call_method(target, name, /, *args, **kwargs):
    return operator.methodcaller(name, *args, **kwargs)(target)


class Process:
    """One that a test may freeze or kill. Its `companions` then share its fate."""

    def __init__(self):
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.companions = []

    def spawn(self, command, **options):
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log, **options
        )
        self.pid = self.process.pid

    def log(self):
        """All that the process has printed."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def freeze(self):
        for each in *self.companions, self:
            each.process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, each.pid, os.WSTOPPED)

    def thaw(self):
        for each in *self.companions, self:
            each.process.send_signal(signal.SIGCONT)

    def kill(self):
        for each in *self.companions, self:
            each.process.kill()
            each.process.wait()

    def close(self):
        self.kill()
        self._log.close()


class Worker(Process):
    def __init__(self, env=None, prefix=()):
        """`prefix` is a command that execs the rest of its arguments."""
        super().__init__()
        ours, theirs = socket.socketpair()
        with theirs:
            self.spawn(
                [*prefix, sys.executable, "-c", _SERVE, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **(env or {})},
            )
        self._connection = Connection(ours.detach())
        self.busy = False

    def start(self, function, /, *args, **kwargs):
        assert not self.busy
        self.busy = True
        request = _dumps(
            (function, args, kwargs),
            lambda item: (item.worker.pid, item.key) if isinstance(item, Remote) else None,
        )
        self._connection.send_bytes(request)

    def result(self):
        try:
            assert self._connection.poll(3 * DEADLINE), f"the worker is stuck:\n{self.log()}"
            reply = self._connection.recv_bytes()
        except (EOFError, ConnectionError):
            raise AssertionError(f"worker exit {self.process.wait()}:\n{self.log()}") from None
        self.busy = False
        value, trace = _loads(reply, lambda key: Remote(self, key))
        if trace:
            raise value from RuntimeError(f"in the worker:\n{trace}")
        return value

    def call(self, function, /, *args, **kwargs):
        self.start(function, *args, **kwargs)
        return self.result()

    def kill(self):
        super().kill()
        self._connection.close()

    def reset(self):
        """Closes and forgets all that the process holds, for the next test."""
        self.call(_reset)
        self.companions.clear()
        self._log.seek(0)  # The process shares this position.
        self._log.truncate()


_SERVE = (
    f"import sys; sys.path.insert(0, {str(Path(__file__).parent.parent)!r});"
    "from support.workers import serve; serve(int(sys.argv[1]))"
)
_RESIDENT = (Resident, kvferry.Agent, kvferry.Pool, kvferry.Offer, kvferry.Transfer)
_held = {}


def _reset():
    for item in _held.values():
        if isinstance(item, kvferry.Agent):
            item.close()
    _held.clear()


def _hold(item):
    if not isinstance(item, _RESIDENT):
        return None
    _held[id(item)] = item
    return id(item)


def _find(reference):
    pid, key = reference
    return _held[key] if pid == os.getpid() else None


def serve(descriptor):
    connection = Connection(descriptor)
    with contextlib.suppress(EOFError):
        while True:
            function, args, kwargs = _loads(connection.recv_bytes(), _find)
            try:
                reply = function(*args, **kwargs), None
            except Exception as error:
                reply = error, traceback.format_exc()
            connection.send_bytes(_dumps(reply, _hold))
