"""Prepares the process for importing kvferry._core."""

import contextlib
import warnings
from pathlib import Path

from _kvferry_native import ucx


def loading() -> contextlib.AbstractContextManager[None]:
    mapped = Path("/proc/self/maps").read_bytes()
    # The dynamic linker gives every gRPC the singletons of the first, unless it is a wheel's
    # that tools/repair_wheel.py has treated.
    if not ucx.SYSTEM_ADAPTER.exists() and b"/libgrpc-" in mapped and b"/libgrpc.so" not in mapped:
        warnings.warn(
            "another package, such as NIXL, has loaded a gRPC of its own, which can crash a "
            "kvferry that was built from source. Import kvferry first, or install its wheel",
            RuntimeWarning,
            stacklevel=2,
        )
    return ucx.chosen(mapped)
