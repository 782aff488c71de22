"""The two processes of one setting, which the comparison drives through pipes."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from .cases import Case
from .endpoints import Endpoint, Kvferry, Setting

PR_SET_PDEATHSIG = 1
ANSWER_SECONDS = 90


class FailureError(Exception):
    """A library could not do what it was asked. Its processes are of no more use."""


@dataclass(frozen=True)
class Round:
    seconds: float
    submit_seconds: float | None
    cpu_seconds: float  # Of both processes.


class Worker:
    """Lives in a child, and holds that side's endpoint for the present case."""

    def __init__(self, setting: Setting, is_source: bool) -> None:
        self.setting, self.is_source = setting, is_source
        self.endpoint: Endpoint | None = None

    def load(self, case: Case) -> Any:
        self.endpoint = self.setting.endpoint(self.setting, case, self.is_source)
        return self.endpoint.hello()

    def unload(self) -> None:
        if self.endpoint is not None:
            self.endpoint.close()
        self.endpoint = None
        gc.collect()

    def cpu(self) -> float:
        return time.process_time()

    def timed(self, method: str, ticket: Any) -> tuple[float, float | None]:
        assert self.endpoint is not None
        start = time.perf_counter()
        submitted = self.endpoint.move(method, ticket)
        return time.perf_counter() - start, submitted and submitted - start


def serve(pipe: Connection, setting: Setting, is_source: bool, log: Path) -> None:
    # A stopped process would not notice its pipe closing.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(setting.environment)
    worker = Worker(setting, is_source)
    while True:
        name, arguments = pipe.recv()
        try:
            call = getattr(worker, name, None) or getattr(worker.endpoint, name)
            pipe.send((None, call(*arguments)))
        except Exception as error:
            pipe.send((f"{type(error).__name__}: {error}", None))


class Pair:
    SOURCE, DESTINATION = 0, 1

    def __init__(self, setting: Setting, log: Path) -> None:
        self.setting = setting
        self._pipes, self._processes = [], []
        context = multiprocessing.get_context("spawn")
        for is_source in (True, False):
            ours, theirs = context.Pipe()
            process = context.Process(
                target=serve, args=(theirs, setting, is_source, log), daemon=True
            )
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()

    def load(self, case: Case) -> None:
        with self._awake():
            hellos = self._both("load", case)
            for side in (self.SOURCE, self.DESTINATION):
                self._call(side, "connect", hellos[1 - side])

    def unload(self) -> None:
        with self._awake():
            for side in (self.DESTINATION, self.SOURCE):
                self._call(side, "unload")

    def poison(self) -> None:
        with self._awake():
            self._call(self.DESTINATION, "poison")

    def check(self) -> None:
        with self._awake():
            self._call(self.DESTINATION, "check")

    def run(self, method: str) -> Round:
        active = self.SOURCE if method == "write" else self.DESTINATION
        with self._awake():
            ticket = self._call(1 - active, "prepare")
            before = sum(self._both("cpu"))
            seconds, submit_seconds = self._call(active, "timed", method, ticket)
            return Round(seconds, submit_seconds, sum(self._both("cpu")) - before)

    @contextlib.contextmanager
    def _awake(self) -> Iterator[None]:
        """Peers spin while they are idle, so they are stopped during the others' turns."""
        self._signal(signal.SIGCONT)
        try:
            yield
        finally:
            if self.setting.endpoint is not Kvferry:
                self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        for process in self._processes:
            if process.pid is not None and process.is_alive():
                os.kill(process.pid, number)

    def _ask(self, side: int, name: str, arguments: tuple[object, ...]) -> None:
        with contextlib.suppress(OSError):  # Reading the answer will say what happened.
            self._pipes[side].send((name, arguments))

    def _answer(self, side: int) -> Any:
        try:
            if not self._pipes[side].poll(ANSWER_SECONDS):
                raise FailureError(f"no answer in {ANSWER_SECONDS} s")
            error, result = self._pipes[side].recv()
        except (EOFError, OSError):
            self._processes[side].join(5)
            raise FailureError(f"its process ended with {self._processes[side].exitcode}") from None
        if error:
            raise FailureError(error)
        return result

    def _call(self, side: int, name: str, *arguments: object) -> Any:
        self._ask(side, name, arguments)
        return self._answer(side)

    def _both(self, name: str, *arguments: object) -> list[Any]:
        for side in (self.SOURCE, self.DESTINATION):
            self._ask(side, name, arguments)
        return [self._answer(side) for side in (self.SOURCE, self.DESTINATION)]
