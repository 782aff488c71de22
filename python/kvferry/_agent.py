"""The entry point: one agent per engine process."""

import atexit
import dataclasses
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kvferry import _core, _logs, _parts
from kvferry._arguments import flag, int32, int64, number, optional, text, texts, wrong_type
from kvferry._arrays import Array, current_stream_of
from kvferry._borrow import Borrowed
from kvferry._errors import invalid
from kvferry._handles import Offer, Transfer, Transport, offer_handle, transfer_handle
from kvferry._parts import Shard
from kvferry._pool import Pool
from kvferry._waiting import wait_in_slices

_DEFAULTS = _core.AgentOptions()


@dataclass(frozen=True, kw_only=True)
class Tls:
    """Mutual TLS, from PEM files that are read again when they change.

    `server_name` is the name to verify in a source's certificate, in place of the
    host in its ticket.
    """

    cert: str | os.PathLike[str]
    key: str | os.PathLike[str]
    ca: str | os.PathLike[str]
    server_name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Past a limit, work is refused at once with RESOURCE_EXHAUSTED."""

    offers: int = _DEFAULTS.limits.offers  # Live at once.
    pulls: int = _DEFAULTS.limits.pulls  # In flight at once.
    peers: int = _DEFAULTS.limits.peers  # Connections, in each direction.
    early_arrivals: int = _DEFAULTS.limits.early_arrivals  # Names asked for before their offer.
    names: int = _DEFAULTS.limits.names  # Offers' names that are live, or ended in 120 s.


def _path(name: str, value: object) -> str:
    return text(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _core_tls(name: str, tls: object) -> _core.Tls:
    if not isinstance(tls, Tls):
        raise wrong_type(name, "a kvferry.Tls", tls)
    return _core.Tls(
        _path("tls.cert", tls.cert),
        _path("tls.key", tls.key),
        _path("tls.ca", tls.ca),
        optional(text, "tls.server_name", tls.server_name) or "",
    )


def _core_limits(name: str, limits: object) -> _core.Limits:
    if not isinstance(limits, Limits):
        raise wrong_type(name, "a kvferry.Limits", limits)
    result = _core.Limits()
    for field, value in dataclasses.asdict(limits).items():
        setattr(result, field, int64(f"limits.{field}", value))
    return result


def _arguments_of(options: _core.AgentOptions) -> dict[str, Any]:
    def fields(kind: type, core: object) -> Any:
        return kind(**{field.name: getattr(core, field.name) for field in dataclasses.fields(kind)})

    plain = "listen advertise insecure transports allow_peers copy_threads http data_ports"
    plain += " staging_bytes gpu_sms"
    return {name: getattr(options, name) for name in plain.split()} | {
        "tls": options.tls and fields(Tls, options.tls),
        "limits": fields(Limits, options.limits),
    }


class Agent:
    """Plays prefill, decode or both. It is a context manager, and thread-safe.

    Args:
        listen: host:port, or with a range such as "0.0.0.0:7400-7407" the first port that
            is free. Any but a loopback address needs `tls` or `insecure`.
        advertise: The host, or host:port, that tickets name. The default is `listen`.
        transports: Those allowed, of "shm", "cuda-ipc", "rdma", "tcp" and "grpc". The
            default is all, but with `tls` it leaves out rdma and tcp, which do not encrypt.
        allow_peers: Where tickets may point: addresses, ranges and names.
        copy_threads: How many threads do large copies of host memory.
        staging_bytes: For each GPU, the slots through which pages go that cannot be read in place.
        gpu_sms: The most SMs that copies occupy. 0 leaves that to kvferry.
        http: Where to serve /metrics, /healthz and /readyz, written like `listen`.
        data_ports: The ports on which a source accepts tcp links, such as "7500-7999".
        sidecar: The socket of a `kvferry serve`, which then does this agent's work. It goes
            with no other option but the next, and host pools must be built on `allocate`.
        sidecar_user: The name or number of the sidecar's user, unless it is ours or root.
    """

    __slots__ = ("__weakref__", "_core")

    def __init__(
        self,
        *,
        listen: str = _DEFAULTS.listen,
        advertise: str | None = None,
        tls: Tls | None = None,
        insecure: bool = False,
        transports: Iterable[Transport] | None = None,
        allow_peers: Iterable[str] | None = None,
        copy_threads: int = _DEFAULTS.copy_threads,
        staging_bytes: int = _DEFAULTS.staging_bytes,
        gpu_sms: int = _DEFAULTS.gpu_sms,
        limits: Limits | None = None,
        http: str | None = None,
        data_ports: str | None = None,
        sidecar: str | os.PathLike[str] | None = None,
        sidecar_user: str | int | None = None,
    ) -> None:
        options = _core.AgentOptions()
        options.listen = text("listen", listen)
        options.advertise = optional(text, "advertise", advertise) or ""
        options.tls = optional(_core_tls, "tls", tls)
        options.insecure = flag("insecure", insecure)
        options.transports = optional(texts, "transports", transports)
        options.allow_peers = optional(texts, "allow_peers", allow_peers)
        options.copy_threads = int32("copy_threads", copy_threads)
        options.staging_bytes = int64("staging_bytes", staging_bytes)
        options.gpu_sms = int32("gpu_sms", gpu_sms)
        options.limits = optional(_core_limits, "limits", limits) or _core.Limits()
        options.http = optional(text, "http", http) or ""
        options.data_ports = optional(text, "data_ports", data_ports) or ""
        options.sidecar = optional(_path, "sidecar", sidecar) or ""
        options.sidecar_user = "" if sidecar_user is None else str(sidecar_user)
        if sidecar == "":
            raise invalid("sidecar is empty; pass the path of its socket, or None")
        _logs.start()
        self._core = _core.Agent(options)
        _live[id(self)] = self

    @classmethod
    def from_environment(cls, **overrides: Any) -> "Agent":
        """The agent that an operator has set up. Arguments beat the environment.

        It attaches to the sidecar that KVFERRY_SIDECAR names. Without one it is embedded,
        with the settings that `kvferry serve` would read from KVFERRY_CONFIG and KVFERRY_*.
        """
        _logs.start()
        options = _core.options_from_environment(embedded=overrides.get("sidecar", "") is None)
        if overrides.setdefault("sidecar", options.sidecar or None) is not None:
            overrides.setdefault("sidecar_user", options.sidecar_user or None)
            return cls(**overrides)
        return cls(**_arguments_of(options) | overrides)

    @property
    def address(self) -> str:
        """The host:port in this agent's tickets."""
        return self._core.address

    @property
    def listen_address(self) -> str:
        """The host:port that it is bound to."""
        return self._core.listen_address

    @property
    def http_address(self) -> str | None:
        """The host:port that serves HTTP, if any does."""
        return self._core.http_address or None

    def register(
        self,
        model: str,
        parts: Mapping[str, Iterable[Array]],
        *,
        shard: Shard | Mapping[str, Shard | None] | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        dtype: Any = None,
        scales: Mapping[str, Sequence[Any] | Array] | None = None,
    ) -> Pool:
        """Describes KV memory, without copying or touching it. The pool keeps it alive.

        Args:
            model: Both sides must say the same; include the revision.
            parts: By name, an array per layer with the axes [page, slot, head, dim] or
                [page, slot, head, dim / x, x], and any strides.
            shard: The layers, heads and tokens held, or a dict by part. None is the whole model.
            rank, ranks: This worker, over all kinds of parallelism. Required with a shard.
            dtype: Reads the arrays as this type of the same width: a Hurray name, or PyTorch's or
                NumPy's dtype. Or a dict by part.
            scales: By part, for each layer one float or one per head.
        """
        if shard is not None and (rank is None or ranks is None):
            raise invalid("a pool with a shard needs rank and ranks, to release offers by")
        described, sample = _parts.describe(parts, shard, dtype, scales)
        core = self._core.register(
            text("model", model),
            described,
            optional(int32, "rank", rank),
            optional(int32, "ranks", ranks),
        )
        return Pool(core, current_stream_of(sample), model, described)

    def renew(self, tickets: str | Iterable[str]) -> None:
        """Starts each offer's lease again. Does not block."""
        self._core.renew(texts("tickets", tickets))

    def release(self, tickets: str | Iterable[str]) -> None:
        """Ends the offers for all ranks, for a scheduler or a router. Does not block."""
        self._core.release(texts("tickets", tickets))

    def check_peer(self, address: str) -> None:
        """Raises unless this agent may dial host:port. For the caller's own connections there."""
        self._core.check_peer(text("address", address))

    def lookup(self, address: str, label: str, *, timeout: float = 5.0) -> str:
        """The issuer that the agent at host:port has published under this label. Blocks."""
        return self._core.lookup(
            text("address", address), text("label", label), number("timeout", timeout)
        )

    def finished(self, timeout: float | None = 0) -> list[Offer | Transfer]:
        """What has ended since the last call, without what a `wait` has returned.

        If nothing has, it waits `timeout` seconds for the first, or with None for ever.
        """
        _core.drop_queued_owners()
        poll = self._core.finished
        return [
            offer_handle(core) if isinstance(core, _core.Offer) else transfer_handle(core)
            for core in (poll(0) if timeout == 0 else wait_in_slices(poll, timeout))
        ]

    def borrow(
        self,
        ticket: str,
        *,
        model: str,
        tag: str = "",
        rank: int = 0,
        ranks: int = 1,
        timeout: float = 10.0,
    ) -> Borrowed:
        """Maps the source's pool, which must be on this host and built on `allocate`. Blocks."""
        core = self._core.borrow(
            text("ticket", ticket),
            text("model", model),
            text("tag", tag),
            int32("rank", rank),
            int32("ranks", ranks),
            number("timeout", timeout),
        )
        return Borrowed(core)

    def drain(self, timeout: float | None = None) -> bool:
        """Refuses new offers and pulls from now on, and blocks until the others have ended.

        Returns False if `timeout` seconds pass first.
        """
        return wait_in_slices(self._core.drain, timeout)

    def stats(self) -> dict[str, int]:
        """Totals since the start, and what is held now."""
        return self._core.stats()

    def metrics(self) -> str:
        """What /metrics serves, in Prometheus's text format."""
        return self._core.metrics()

    def close(self) -> None:
        """Closes every pool, gives queued releases a moment to arrive, and stops."""
        self._core.close()
        _logs.flush()
        _core.drop_queued_owners()

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<kvferry.Agent at {self.address}>"


_live: weakref.WeakValueDictionary[int, Agent] = weakref.WeakValueDictionary()


@atexit.register
def _close_live_agents() -> None:
    """One that only its pools or offers keep open is closed later, by the core."""
    try:
        # Copied in one step, since a daemon thread may still be making agents.
        for reference in _live.valuerefs():
            if (agent := reference()) is not None:
                agent.close()
    finally:
        _core.prepare_for_exit()
        _logs.stop()
