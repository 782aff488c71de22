"""Turns arguments into what the core takes, with errors that name the argument.

A wrong type is a TypeError, and a wrong value a kvferry.Error. What a value may be
beyond fitting its C++ type is for the core to say.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeVar

from kvferry._errors import invalid

T = TypeVar("T")


class CudaStream(Protocol):
    """Such as torch.cuda.Stream."""

    @property
    def cuda_stream(self) -> int: ...


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def optional(check: Callable[[str, Any], T], name: str, value: object) -> T | None:
    return None if value is None else check(name, value)


def int64(name: str, value: Any, low: int = -(2**63), end: int = 2**63) -> int:
    if isinstance(value, bool):
        raise wrong_type(name, "an integer", value)
    try:
        result = operator.index(value)
    except TypeError:
        raise wrong_type(name, "an integer", value) from None
    if not low <= result < end:
        raise invalid(f"{name} is out of range: it must be from {low} to {end - 1}")
    return result


def int32(name: str, value: Any) -> int:
    return int64(name, value, -(2**31), 2**31)


def number(name: str, value: Any) -> float:
    if isinstance(value, bool | str) or not hasattr(value, "__float__"):
        raise wrong_type(name, "a number", value)
    try:
        result = float(value)
    except OverflowError:
        raise invalid(f"{name} is out of range") from None
    if math.isnan(result):
        raise invalid(f"{name} must be a number, not NaN")
    return result


def flag(name: str, value: Any) -> bool:
    # Not by truth, or lossy="no" would mean yes.
    if value not in (True, False):
        raise wrong_type(name, "True or False", value)
    return bool(value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, "a string", value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise invalid(f"{name} is not valid Unicode") from None
    return value


def items(name: str, value: Any, wanted: str) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise wrong_type(name, wanted, value)
    return list(value)


def texts(name: str, value: Any) -> list[str]:
    """One string stands for a list of one."""
    values = [value] if isinstance(value, str) else items(name, value, "a list of strings")
    return [text(f"{name}[{index}]", item) for index, item in enumerate(values)]


def stream(value: int | CudaStream | None, current: Callable[[], int | None]) -> int | None:
    if value is None:
        return current()
    return int64("stream", getattr(value, "cuda_stream", value), 0, 2**64)
