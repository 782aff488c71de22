"""NixlConnector's settings, which a server may still have after its connector has changed."""

import ipaddress
import os
from collections.abc import Mapping
from typing import Any

_HOST, _PORT = "VLLM_NIXL_SIDE_CHANNEL_HOST", "VLLM_NIXL_SIDE_CHANNEL_PORT"
_PORTS = 64  # One for each worker on a host.

# Why each has no effect.
IGNORED = {
    "backends": "kvferry picks among shm, cuda-ipc, rdma (verbs), tcp and grpc, and has no "
    "libfabric; to choose, set transports",
    "enforce_handshake_compat": "the check is always on; model_id says which weights are the same",
    "engine_ttl": "a peer is forgotten when its connection ends",
    "mamba_checkpoint_backoff": "prefill always stops one token short for recurrent state",
    "num_threads": "it sizes NIXL's progress threads; the nearest setting is copy_threads",
    "push_registration_timeout": "decode always pulls",
    "transfer_mode": "decode always pulls",
    "ucx_backend_params": "UCX reads its own UCX_* environment variables",
}


def notes_on(extra: Mapping[str, Any]) -> list[str]:
    """A line for each of NIXL's keys. Raises ValueError if the router would have to change."""
    if extra.get("transfer_mode") not in (None, "pull"):
        raise ValueError(
            "KvferryConnector only pulls; remove transfer_mode from kv_connector_extra_config, "
            "and have the router ask prefill first and decode second"
        )
    return [
        f"kvferry ignores NixlConnector's {key}: {IGNORED[key]}" for key in extra if key in IGNORED
    ]


def side_channel() -> str | None:
    """The `listen` that NIXL's environment variables stand for, if other hosts could dial it."""
    host = os.environ.get(_HOST, "").strip().strip("[]")
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = host in ("", "localhost")
    if local:
        return None
    port = os.environ.get(_PORT, "5600").strip()
    if not port.isdecimal():
        raise ValueError(f"{_PORT} must be a port's number, not {port!r}; or set KVFERRY_LISTEN")
    return f"{f'[{host}]' if ':' in host else host}:{port}-{min(int(port) + _PORTS - 1, 65535)}"
