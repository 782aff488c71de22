"""The settings in `kv_connector_extra_config`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kvferry import _core
from kvferry._engines import settings
from kvferry.vllm import _nixl

SETTINGS = "kv_connector_extra_config"


@dataclass(frozen=True, kw_only=True)
class Options(settings.Settings):
    pull_timeout: float = 30.0
    # These have NixlConnector's names and defaults.
    kv_lease_duration: float = 30.0
    bidirectional_kv_xfer: bool = False
    decoder_kv_blocks_ttl: float = 480.0
    kv_recompute_threshold: int = 64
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


def read_options(extra: Mapping[str, Any], *, prefills: bool = True) -> Options:
    """Raises ValueError, naming the key. A null stands for the default."""
    options = settings.read(Options, extra, SETTINGS, _nixl.IGNORED)
    options, agent = replace(options, notes=_nixl.notes_on(extra)), dict(options.agent)
    offers = prefills or options.bidirectional_kv_xfer
    if offers and not options.has_sidecar and (listen := _nixl.side_channel()):
        settled = agent.get("listen", _core.options_from_environment().listen)
        if settled == _core.AgentOptions().listen:
            note = f"kvferry listens on {listen}, as NIXL would; KVFERRY_LISTEN overrides that"
            return replace(options, agent=agent | {"listen": listen}, notes=[*options.notes, note])
    return options
