"""Decode's knowledge of prefill servers. The scheduler never waits for the network here."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import msgspec
import urllib3

import kvferry
from kvferry.sglang._bootstrap import MAX_BYTES, Row, Server

_TIMEOUT = 5.0
_FRESH = 2.0  # Seconds. No prefill restarts sooner than this.
_MAX_PEERS = 4096
# It knows no proxy variables, and with these settings follows no redirect.
_http = urllib3.PoolManager(retries=urllib3.Retry(2, redirect=False, backoff_factor=0.1))


def ask(method: str, url: str, body: Any = None, timeout: float = _TIMEOUT) -> bytes:
    """Raises kvferry.Error, unless the status is 200."""
    options: dict[str, Any] = {"timeout": timeout, "preload_content": False, "redirect": False}
    if body is not None:
        options |= {
            "body": msgspec.json.encode(body),
            "headers": {"Content-Type": "application/json"},
        }
    try:
        with _http.request(method, url, **options) as response:
            answer: bytes = response.read(MAX_BYTES)
    except urllib3.exceptions.HTTPError as error:
        raise kvferry.Error("UNAVAILABLE", f"{url!r} does not answer: {error}") from None
    if response.status != 200:
        raise kvferry.Error(
            "UNAVAILABLE",
            f"{url!r} answers {response.status} {answer[:200]!r}; check that prefill is up, with "
            "--disaggregation-transfer-backend kvferry",
        )
    return answer


@dataclass
class Peer:
    """A prefill server, or why there is none."""

    rows: list[Row] = field(default_factory=list)
    issuers: list[dict[str, list[str]]] = field(default_factory=list)  # By DP rank, then by cache.
    error: kvferry.Error | None = None
    checked: float = field(default_factory=time.monotonic)

    @property
    def server(self) -> Server:
        return self.rows[0].server if self.rows else Server(1, 1, 1, True, 0)

    # SGLang reads these two.

    @property
    def dp_size(self) -> int:
        return self.server.dp_size

    @property
    def follow_bootstrap_room(self) -> bool:
        return self.server.follow_bootstrap_room


def _find(agent: kvferry.Agent, address: str, known: Peer | None) -> Peer:
    try:
        agent.check_peer(address)  # It came in a request's body.
        try:
            rows = msgspec.json.decode(ask("GET", f"http://{address}/kvferry"), type=list[Row])
        except msgspec.DecodeError as error:
            raise kvferry.Error("UNAVAILABLE", f"{address!r} lists no agents: {error}") from None
        if known is not None and known.rows == rows and known.checked > -math.inf:
            return Peer(rows, known.issuers)
        peer = Peer(rows)
        peer.issuers = [{} for _ in range(peer.dp_size)]
        for row in rows:
            for cache, label in row.labels.items():
                issuer = agent.lookup(row.address, label, timeout=_TIMEOUT)
                peer.issuers[row.dp_rank % peer.dp_size].setdefault(cache, []).append(issuer)
        peer.checked = time.monotonic()
        return peer
    except kvferry.Error as error:
        return Peer(error=error)


class Peers:
    """By bootstrap address. It serves as SGLang's `prefill_info_table`."""

    def __init__(self, agent: kvferry.Agent, threads: ThreadPoolExecutor) -> None:
        self._agent, self._threads = agent, threads
        self._known: dict[str, Peer] = {}
        self._asked: dict[str, Future[Peer]] = {}

    def __getitem__(self, address: str) -> Peer:
        """As it was last seen."""
        return self._known[address]

    def get(self, address: str, margin: float = 0.0) -> Peer | None:
        """If it was seen lately. Otherwise it is asked for, and a later call has it."""
        if self.answered(address):
            self._known.pop(address, None)
            self._known[address] = self._asked.pop(address).result()
            if len(self._known) > _MAX_PEERS:
                del self._known[next(iter(self._known))]
        peer = self._known.get(address)
        age = math.inf if peer is None else time.monotonic() - peer.checked
        # A busy peer is asked again in time, so that no request waits for that.
        if age > _FRESH / 2 and address not in self._asked and len(self._asked) < _MAX_PEERS:
            self._asked[address] = self._threads.submit(_find, self._agent, address, peer)
        return peer if age + margin < _FRESH else None

    def when_known(self, address: str, then: Callable[[Peer], None]) -> None:
        """Calls it now, or later on another thread."""
        if (peer := self.get(address)) is not None:
            then(peer)
        elif address in self._asked:
            self._asked[address].add_done_callback(lambda asked: then(asked.result()))

    def answered(self, address: str) -> bool:
        return address in self._asked and self._asked[address].done()

    @staticmethod
    def doubt(peer: Peer) -> None:
        """Its issuers may be those from before a restart of its sidecar."""
        peer.checked = -math.inf
