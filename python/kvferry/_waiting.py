"""Waits that Ctrl-C can interrupt."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

from kvferry import _arguments

T = TypeVar("T")

# The core wakes a waiter as soon as there is news. This bounds only how long a
# signal goes unanswered.
_SLICE_SECONDS = 0.1


def wait_in_slices(wait_for: Callable[[float], T], timeout: float | None) -> T:
    """Calls `wait_for(seconds)` until its result is true or `timeout` has passed."""
    left = math.inf if timeout is None else max(_arguments.number("timeout", timeout), 0.0)
    deadline = time.monotonic() + left
    while True:
        result = wait_for(min(left, _SLICE_SECONDS))
        if result or (left := deadline - time.monotonic()) <= 0:
            return result
