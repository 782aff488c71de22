"""Carries the core's log lines to the logger "kvferry".

The agent's threads only queue a line. A daemon thread delivers it, or a caller whose wait
has just ended, so that what a pull logged is out by the time its result is.
"""

import contextlib
import logging
import os
import threading

from kvferry import _core

# By the core's levels, of which the last is "off".
_LEVELS = logging.DEBUG, logging.INFO, logging.WARNING, logging.CRITICAL + 1
_FLUSH_SECONDS = 0.5

_logger = logging.getLogger("kvferry")
_delivering = threading.RLock()
_starting = threading.Lock()
_started = False
_stopped = False


def start() -> None:
    """Before each agent starts."""
    global _started
    with _starting:
        if _stopped:
            return
        _adopt_chosen_level()
        # Debug lines come with every pull, so they are made only if they are wanted now.
        lowest = logging.DEBUG if _logger.isEnabledFor(logging.DEBUG) else logging.INFO
        if not _started:
            try:
                threading.Thread(target=_deliver_forever, name="kvferry-log", daemon=True).start()
            except RuntimeError:  # The interpreter is exiting, so lines stay on stderr.
                return
            _started = True
        _core.queue_logs(_LEVELS.index(lowest))


def flush() -> None:
    """Handles the lines logged so far, unless another thread is stuck in a handler."""
    if _core.has_undelivered_logs() and _delivering.acquire(timeout=_FLUSH_SECONDS):
        try:
            _deliver()
        finally:
            _delivering.release()


def stop() -> None:
    """At exit. Later lines go to stderr, and no handler is running on return."""
    global _stopped
    with _starting:
        _stopped = True
        _core.stop_queueing_logs()
    _deliver()


def _adopt_chosen_level() -> None:
    """KVFERRY_LOG sets the logger's level, unless the program has."""
    chosen = _core.chosen_log_level()
    if chosen is not None and _logger.level == logging.NOTSET:
        _logger.setLevel(_LEVELS[chosen])


def _deliver_forever() -> None:
    while True:
        _core.wait_for_logs()
        _deliver()


def _deliver() -> None:
    with _delivering:
        for line in _core.take_logs():
            # A broken filter or handler must not fail a pull, or end the thread.
            with contextlib.suppress(Exception):
                _handle(*line)
        _core.mark_logs_delivered()


def _handle(time: float, level: int, source: str, message: str) -> None:
    if not _logger.isEnabledFor(_LEVELS[level]):
        return
    if not _logger.hasHandlers():
        _core.print_log(time, level, source, message)
        return
    text = message if source == "kvferry" else f"{source}: {message}"
    record = _logger.makeRecord(_logger.name, _LEVELS[level], source, 0, text, (), None)
    record.relativeCreated -= (record.created - time) * 1000
    record.created, record.msecs = time, time % 1 * 1000
    _logger.handle(record)


def _forget_parent() -> None:
    global _delivering, _starting, _started
    _delivering, _starting = threading.RLock(), threading.Lock()
    if _started:
        _started = False
        _core.stop_queueing_logs()
        _core.replace_log_queue()


os.register_at_fork(after_in_child=_forget_parent)
