"""Waits that Ctrl-C can interrupt."""

import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from kvferry import _arguments, _logs

T = TypeVar("T")

# The core wakes a waiter as soon as there is news. This bounds only how long a
# signal goes unanswered.
_SLICE_SECONDS = 0.1


def wait_in_slices(wait_for: Callable[[float], T], timeout: float | None) -> T:
    """Calls `wait_for(seconds)` until its result is true or `timeout` has passed."""
    left = math.inf if timeout is None else max(_arguments.number("timeout", timeout), 0.0)
    deadline = time.monotonic() + left
    # Only the main thread gets signals, so the others need not keep waking.
    longest = _SLICE_SECONDS if threading.current_thread() is threading.main_thread() else 3600.0
    while True:
        try:
            result = wait_for(min(left, longest))
        finally:
            _logs.flush()
        if result or (left := deadline - time.monotonic()) <= 0:
            return result
