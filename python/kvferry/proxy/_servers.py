"""The servers of one side: which there are, which are well, and which gets the next request."""

import asyncio
import contextlib
import errno
import logging
import socket
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
from yarl import URL

from kvferry.proxy._connections import CONNECT_SECONDS, Connections
from kvferry.proxy._messages import Failure

log = logging.getLogger("kvferry.proxy")

_LONGEST_SHED_SECONDS = 30.0
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_OWN_SHORTAGE = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def base_url(text: str) -> str:
    """Also takes what OpenAI's clients call a base URL, and a bare host:port."""
    text = text.strip()
    try:
        url = URL(text if "://" in text else f"http://{text}")
        if url.user is not None or url.password is not None or url.query_string or url.fragment:
            raise ValueError("it has a user, a query or a fragment")
        if url.scheme not in ("http", "https") or not url.host or " " in text or not url.port:
            raise ValueError(f"{text!r} is not one")
    except ValueError as error:
        raise ValueError(f"a server's URL must be like http://HOST:PORT, but {error}") from None
    return str(url).rstrip("/").removesuffix("/v1")


def describe(error: BaseException) -> str:
    """For logs. The text of most errors can quote what a server sent."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error)
    return "it is silent" if _is_silence(error) else type(error).__name__


def _is_silence(error: BaseException) -> bool:
    return isinstance(error, asyncio.TimeoutError) and not getattr(error, "errno", None)


class TurnedAway(Failure):
    """A server did none of a request, so another may be asked."""


class Lost(Failure):
    """A server's connection broke. The request may be what killed it."""


@dataclass(eq=False)
class Server:
    """One address of a name."""

    name: URL
    url: str
    healthy: bool = True
    reachable: bool = True  # A server that is slow or unwell is still a last resort.
    faults: int = 0  # In a row.
    shed_until: float = 0
    active: int = 0
    last_turn: int = 0

    @property
    def state(self) -> str:
        shed = time.monotonic() < self.shed_until
        return "down" if not self.healthy else "shed" if shed else "healthy"

    def shed(self) -> None:
        """One that fails at once is always the least busy, and would get nearly every request."""
        if self.state != "shed":
            self.faults = min(self.faults + 1, 10)
            self.shed_until = time.monotonic() + min(2**self.faults / 2, _LONGEST_SHED_SECONDS)

    def request(
        self,
        connections: Connections,
        path: str,
        headers: Mapping[str, str],
        body: Any,
        **options: Any,
    ) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return connections.request(
            self.url + path,
            body,
            headers={**headers, "Host": self.name.host_port_subcomponent or ""},
            server_hostname=self.name.raw_host if self.name.scheme == "https" else None,
            allow_redirects=False,
            **options,
        )


class Side:
    def __init__(self, role: str, urls: Iterable[str]) -> None:
        self.role = role
        listed = [urls] if isinstance(urls, str) else urls
        self._by_name: dict[URL, list[Server]] = {URL(base_url(url)): [] for url in listed}
        if not self._by_name:
            raise ValueError(f"there must be a {role} server")
        self.active = self._turns = 0

    @property
    def servers(self) -> list[Server]:
        return [server for servers in self._by_name.values() for server in servers]

    async def resolve(self) -> None:
        """Finds every address of each name. One that cannot be resolved keeps what it had."""

        async def refresh(name: URL) -> None:
            lookup = asyncio.get_running_loop().getaddrinfo(
                name.raw_host, 0, type=socket.SOCK_STREAM
            )
            with contextlib.suppress(OSError, asyncio.TimeoutError):
                found = await asyncio.wait_for(lookup, CONNECT_SECONDS)
                urls = dict.fromkeys(
                    str(name.with_host(str(entry[4][0]))).rstrip("/") for entry in found
                )
                known = {server.url: server for server in self._by_name[name]}
                self._by_name[name] = [known.get(url) or Server(name, url) for url in urls]

        await asyncio.gather(*map(refresh, self._by_name))

    def _mark(self, server: Server, fault: str | None, reachable: bool = True) -> None:
        if fault and server.healthy:
            log.warning("%s server %s is down: %s", self.role, server.url, fault)
        elif not fault and not server.healthy:
            log.info("%s server %s is up", self.role, server.url)
        server.healthy, server.reachable = fault is None, reachable

    async def check(self, connections: Connections) -> None:
        async def probe(server: Server) -> None:
            timeout = aiohttp.ClientTimeout(CONNECT_SECONDS)
            try:
                async with server.request(
                    connections, "/health", {}, None, timeout=timeout
                ) as response:
                    # A server that lacks the path, or wants a key for it, is alive.
                    fault = f"/health says {response.status}" if response.status >= 500 else None
                    self._mark(server, fault)
            except (aiohttp.ClientError, asyncio.TimeoutError) as error:
                if getattr(error, "errno", None) not in _OWN_SHORTAGE:
                    self._mark(server, describe(error), not isinstance(error, _NOT_CONNECTED))

        await asyncio.gather(*map(probe, self.servers))

    async def require(self, connections: Connections) -> None:
        """Fails if no server takes connections."""
        if not any(server.reachable for server in self.servers):
            await self.resolve()
            await self.check(connections)
        if not any(server.reachable for server in self.servers):
            raise self._unavailable()

    def _unavailable(self) -> Failure:
        return Failure(503, f"no {self.role} server is available")

    def untried(self, tried: set[Server]) -> list[Server]:
        return [server for server in self.servers if server not in tried]

    @contextlib.asynccontextmanager
    async def send(
        self,
        connections: Connections,
        path: str,
        headers: Mapping[str, str],
        body: Any,
        tried: set[Server],
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The response of the least busy healthy server that takes the connection.

        It passes over those in `tried`, and adds those that it tries.
        """
        while untried := self.untried(tried):
            server = min(
                untried,
                key=lambda s: (not s.healthy, s.state == "shed", s.active, s.last_turn),
            )
            tried.add(server)
            self._turns += 1
            server.last_turn = self._turns
            server.active += 1
            self.active += 1
            try:
                async with server.request(connections, path, headers, body) as response:
                    server.reachable = True
                    yield response
                if response.status >= 500:
                    server.shed()
                elif response.status == 200:
                    server.faults = 0
                return
            except Failure:
                server.shed()
                raise
            except _NOT_CONNECTED as error:
                if error.errno in _OWN_SHORTAGE:
                    why = f"the proxy cannot open a connection: {describe(error)}"
                    raise Failure(503, f"{why}; raise its `ulimit -n`, or add a replica") from None
                self._mark(server, describe(error), reachable=False)
            except (aiohttp.ClientError, asyncio.TimeoutError) as error:
                self._mark(server, describe(error))
                if _is_silence(error):
                    raise Failure(504, f"the {self.role} server fell silent") from None
                raise Lost(502, f"the {self.role} server was lost") from None
            finally:
                server.active -= 1
                self.active -= 1
        raise self._unavailable()
