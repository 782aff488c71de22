"""Which versions of SGLang the backend runs on."""

import contextlib
import inspect
import logging
import pkgutil
from collections.abc import Iterator

from _kvferry_plugins.sglang import HOOKS

TESTED = "1.0"
logger = logging.getLogger("sglang.kvferry")

# The parameters that the scheduler passes to a backend.
_BASE = "sglang.srt.disaggregation.base.conn."
_CALLS = {
    _BASE + "BaseKVSender.init": "self num_kv_indices aux_index",
    _BASE + "BaseKVSender.send": "self kv_indices state_indices num_kv_tokens",
    _BASE + "BaseKVReceiver.init": "self prefill_dp_rank",
    _BASE + "BaseKVReceiver.send_metadata": "self kv_indices aux_index state_indices "
    "decode_prefix_len destination",
}


def _check() -> None:
    for target, (_, first) in HOOKS.items():
        function = pkgutil.resolve_name(target)
        if not hasattr(function, "__wrapped__"):
            raise AttributeError(f"{target} could not be hooked")
        if list(inspect.signature(function).parameters)[: len(first)] != first:
            raise AttributeError(f"{target} has other parameters")
    for target, parameters in _CALLS.items():
        if list(inspect.signature(pkgutil.resolve_name(target)).parameters) != parameters.split():
            raise AttributeError(f"{target} has other parameters")


@contextlib.contextmanager
def require_sglang() -> Iterator[None]:
    """Checks what the plugin hooks, and explains a failure of the block's imports."""
    from sglang.version import __version__

    try:
        _check()
        yield
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"kvferry's backend was written for SGLang {TESTED}, and cannot run on {__version__}: "
            f"{error}; install sglang=={TESTED}.*, or a newer kvferry"
        ) from None
    if not __version__.startswith(TESTED + "."):
        logger.warning("kvferry was tested with SGLang %s, and this is %s", TESTED, __version__)
