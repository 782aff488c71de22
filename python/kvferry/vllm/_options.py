"""The settings in `kv_connector_extra_config`."""

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import kvferry
from kvferry import _core
from kvferry.vllm import _nixl


@dataclass(frozen=True, kw_only=True)
class Options:
    lossy: bool = False
    verify: bool = False
    pull_timeout: float = 30.0
    model_id: str | None = None
    # These have NixlConnector's names and defaults.
    kv_lease_duration: float = 30.0
    bidirectional_kv_xfer: bool = False
    decoder_kv_blocks_ttl: float = 480.0
    kv_recompute_threshold: int = 64
    agent: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()  # For the log, at start-up.

    @property
    def has_sidecar(self) -> bool:
        return bool(self.agent.get("sidecar", _core.options_from_environment().sidecar))

    @property
    def uses_cuda_ipc(self) -> bool:
        if self.has_sidecar:
            return True
        names = self.agent.get("transports") or _core.options_from_environment().transports
        return names is None or any("ipc" in name.lower() for name in names)


def _wrong(name: str, wanted: str, value: object) -> ValueError:
    return ValueError(f"{name} in kv_connector_extra_config must be {wanted}, not {value!r}")


def _flag(name: str, value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "false", "1", "0"):
        raise _wrong(name, "true or false", value)
    return word in ("true", "1")


def _seconds(name: str, value: Any) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise _wrong(name, "a positive number of seconds", value)
    return seconds


def _count(name: str, value: Any) -> int:
    if not re.fullmatch("[0-9]{1,9}", str(value).strip()):
        raise _wrong(name, "a number of tokens", value)
    return int(value)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _wrong(name, "a string that is not empty", value)
    return value.strip()


_OWN = {
    "lossy": _flag,
    "verify": _flag,
    "kv_lease_duration": _seconds,
    "pull_timeout": _seconds,
    "model_id": _text,
    "bidirectional_kv_xfer": _flag,
    "decoder_kv_blocks_ttl": _seconds,
    "kv_recompute_threshold": _count,
}
_NESTED = {"tls": kvferry.Tls, "limits": kvferry.Limits}


def _agent_option(name: str, value: Any) -> Any:
    if name in _NESTED and isinstance(value, Mapping):
        try:
            return _NESTED[name](**value)
        except TypeError:
            keys = ", ".join(inspect.signature(_NESTED[name]).parameters)
            raise _wrong(name, f"an object with the keys {keys}", dict(value)) from None
    if name in ("transports", "allow_peers") and isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return _flag(name, value) if name == "insecure" else value


def read_options(extra: Mapping[str, Any], *, prefills: bool = True) -> Options:
    """Raises ValueError, naming the key. A null stands for the default."""
    known = [*_OWN, *inspect.signature(kvferry.Agent).parameters]
    if unknown := [name for name in extra if name not in (*known, *_nixl.IGNORED)]:
        raise ValueError(
            f"KvferryConnector has no setting {unknown[0]!r}; remove it from "
            f"kv_connector_extra_config, which takes {', '.join(known)}"
        )
    given = {name: value for name, value in extra.items() if name in known and value is not None}
    own: dict[str, Any] = {k: _OWN[k](k, v) for k, v in given.items() if k in _OWN}
    agent = {k: _agent_option(k, v) for k, v in given.items() if k not in _OWN}
    options = Options(**own, agent=agent, notes=_nixl.notes_on(extra))
    offers = prefills or options.bidirectional_kv_xfer
    if offers and not options.has_sidecar and (listen := _nixl.side_channel()):
        settled = agent.get("listen", _core.options_from_environment().listen)
        if settled == _core.AgentOptions().listen:
            note = f"kvferry listens on {listen}, as NIXL would; KVFERRY_LISTEN overrides that"
            return replace(options, agent=agent | {"listen": listen}, notes=[*options.notes, note])
    return options
