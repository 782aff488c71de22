"""An engine's settings for kvferry: a few of its own, and any of an agent's options."""

import inspect
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import kvferry


class _Wrong(Exception):
    """Says what the value must be."""


def _flag(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false", "1", "0"):
        raise _Wrong("true or false")
    return word in ("true", "1")


def _seconds(value: Any) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise _Wrong("a positive number of seconds")
    return seconds


def _count(value: Any) -> int:
    if not re.fullmatch("[0-9]{1,9}", str(value).strip()):
        raise _Wrong("a number of tokens")
    return int(value)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _Wrong("a string that is not empty")
    return value.strip()


_BY_TYPE: dict[object, Callable[[Any], Any]] = {
    bool: _flag,
    float: _seconds,
    int: _count,
    str | None: _text,
}
_NESTED = {"tls": kvferry.Tls, "limits": kvferry.Limits}


def _agent_option(name: str, value: Any) -> Any:
    if name in _NESTED and isinstance(value, Mapping):
        try:
            return _NESTED[name](**value)
        except TypeError:
            keys = ", ".join(inspect.signature(_NESTED[name]).parameters)
            raise _Wrong(f"an object with the keys {keys}") from None
    if name in ("transports", "allow_peers") and isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return _flag(value) if name == "insecure" else value


@dataclass(frozen=True, kw_only=True)
class Settings:
    lossy: bool = False
    verify: bool = False
    model_id: str | None = None
    agent: Mapping[str, Any] = field(default_factory=dict)


Kind = TypeVar("Kind", bound=Settings)


def read(kind: type[Kind], given: Mapping[str, Any], where: str, ignored: Collection[str]) -> Kind:
    """Raises ValueError, naming the key and `where` it stands. A null stands for the default."""
    readers = {each.name: _BY_TYPE[each.type] for each in fields(kind) if each.type in _BY_TYPE}
    known = [*readers, *inspect.signature(kvferry.Agent).parameters]
    own: dict[str, Any] = {}
    agent = {}
    for name, value in given.items():
        if name not in known and name not in ignored:
            raise ValueError(
                f"kvferry has no setting {name!r}; remove it from {where}, which takes "
                f"{', '.join(known)}"
            )
        try:
            if value is not None and name in readers:
                own[name] = readers[name](value)
            elif value is not None and name in known:
                agent[name] = _agent_option(name, value)
        except _Wrong as wanted:
            raise ValueError(f"{name} in {where} must be {wanted}, not {value!r}") from None
    return kind(**own, agent=agent)
