"""The servers of one side: which are well, and which gets the next request."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass

import aiohttp
from yarl import URL

from kvferry.proxy._messages import Failure

log = logging.getLogger("kvferry.proxy")

CONNECT_SECONDS = 5.0
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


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
    return "it is silent" if isinstance(error, asyncio.TimeoutError) else type(error).__name__


@dataclass
class Server:
    url: str
    healthy: bool = True
    reachable: bool = True  # A server that is slow or unwell is still a last resort.
    active: int = 0
    last_turn: int = 0


class Side:
    def __init__(self, role: str, urls: Iterable[str]) -> None:
        self.role = role
        listed = [urls] if isinstance(urls, str) else urls
        self.servers = [Server(url) for url in dict.fromkeys(map(base_url, listed))]
        if not self.servers:
            raise ValueError(f"there must be a {role} server")
        self._turns = 0

    def _mark(self, server: Server, fault: str | None, reachable: bool = True) -> None:
        if fault and server.healthy:
            log.warning("%s server %s is down: %s", self.role, server.url, fault)
        elif not fault and not server.healthy:
            log.info("%s server %s is up", self.role, server.url)
        server.healthy, server.reachable = fault is None, reachable

    async def check(self, session: aiohttp.ClientSession) -> None:
        async def probe(server: Server) -> None:
            try:
                async with session.get(
                    f"{server.url}/health",
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(CONNECT_SECONDS),
                ) as response:
                    # A server that lacks the path, or wants a key for it, is alive.
                    fault = f"/health says {response.status}" if response.status >= 500 else None
                    self._mark(server, fault)
            except (aiohttp.ClientError, asyncio.TimeoutError) as error:
                self._mark(server, describe(error), not isinstance(error, _NOT_CONNECTED))

        await asyncio.gather(*map(probe, self.servers))

    async def require(self, session: aiohttp.ClientSession) -> None:
        """Fails if no server takes connections."""
        if not any(server.reachable for server in self.servers):
            await self.check(session)
        if not any(server.reachable for server in self.servers):
            raise self._unavailable()

    def _unavailable(self) -> Failure:
        return Failure(503, f"no {self.role} server is available")

    @contextlib.asynccontextmanager
    async def send(
        self,
        session: aiohttp.ClientSession,
        path: str,
        headers: Mapping[str, str],
        body: bytes | None,
        *,
        repeatable: bool,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The response of the least busy healthy server that takes the connection.

        A request that has arrived goes to a second server only if it is `repeatable`, and
        never to a third, since it may be what kills them.
        """
        untried = list(self.servers)
        while untried:
            server = min(untried, key=lambda s: (not s.healthy, s.active, s.last_turn))
            untried.remove(server)
            self._turns += 1
            server.last_turn = self._turns
            server.active += 1
            response = None
            try:
                request = session.request(
                    "GET" if body is None else "POST",
                    server.url + path,
                    data=body,
                    headers=headers,
                    allow_redirects=False,
                )
                # aiohttp's own timer starts only once a server has taken the whole body.
                response = await asyncio.wait_for(request, session.timeout.sock_read)
                server.reachable = True
                if response.status in (429, 502, 503) and repeatable and untried:
                    repeatable = False
                    continue
                yield response
                return
            except _NOT_CONNECTED as error:
                self._mark(server, describe(error), reachable=False)
            except (aiohttp.ClientError, asyncio.TimeoutError) as error:
                self._mark(server, describe(error))
                if isinstance(error, asyncio.TimeoutError):
                    raise Failure(504, f"the {self.role} server fell silent") from None
                if response is not None or not repeatable or not untried:
                    raise Failure(502, f"the {self.role} server was lost") from None
                repeatable = False
            finally:
                server.active -= 1
                if response is not None:
                    # With a body left unread this disconnects, which makes a server abort.
                    response.release()
        raise self._unavailable()
