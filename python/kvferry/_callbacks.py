"""Runs the callbacks of offers and transfers, on one thread for the whole process."""

import logging
import os
import threading
from collections.abc import Callable

from kvferry import _core

_lock = threading.Lock()
_waiting: dict[int, list[Callable[[], object]]] = {}  # By the handle's id.
_started = False


def add(work: _core.Offer | _core.Transfer, callback: Callable[[], object]) -> None:
    global _started
    work.done()  # It raises in the child of a fork.
    with _lock:
        if not _started:
            threading.Thread(target=_run_forever, name="kvferry-callbacks", daemon=True).start()
            _started = True
        _waiting.setdefault(work.id, []).append(callback)
    work.announce_end()


def _run(number: int) -> None:
    with _lock:
        callbacks = _waiting.pop(number, [])
    for callback in callbacks:
        try:
            callback()
        except BaseException:  # No other callback must be lost for it.
            logging.getLogger("kvferry").exception("a done callback raised")


def _run_forever() -> None:
    while True:
        for number in _core.next_ended():
            _run(number)


def _forget_the_parents() -> None:
    global _lock, _started
    _lock, _started = threading.Lock(), False
    _waiting.clear()
    _core.forget_ended()


os.register_at_fork(after_in_child=_forget_the_parents)
