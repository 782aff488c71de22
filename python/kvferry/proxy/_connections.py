"""Connections to the servers. They are reused, which saves a millisecond, but not for long.

One that was kept would go on feeding a pod that has left its Service.
"""

import asyncio
import contextlib
import socket
from collections import Counter
from collections.abc import AsyncIterator
from types import SimpleNamespace
from typing import Any

import aiohttp

CONNECT_SECONDS = 5.0
_IDLE_SECONDS = 1.0
_LOST_HOST_SECONDS = 20


def _watchful_socket(address: Any) -> socket.socket:
    """The kernel ends it once the other host has vanished, however long an answer may take."""
    result = socket.socket(*address[:3])
    result.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    result.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5)
    result.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 3)
    result.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _LOST_HOST_SECONDS * 1000)
    return result


async def _note_reuse(_: aiohttp.ClientSession, context: SimpleNamespace, __: object) -> None:
    context.trace_request_ctx["reused"] = True


class Connections:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._single_use, self._current = self._session(force_close=True), self._reusing()
        self._requests = Counter({self._current: 0})

    def _session(self, *traces: aiohttp.TraceConfig, **options: Any) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_watchful_socket, **options),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=self._timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept-Encoding": "identity"},
            trace_configs=list(traces),
        )

    def _reusing(self) -> aiohttp.ClientSession:
        trace = aiohttp.TraceConfig()
        trace.on_connection_reuseconn.append(_note_reuse)
        return self._session(trace, keepalive_timeout=_IDLE_SECONDS)

    async def retire(self) -> None:
        """No later request goes over a connection that exists now."""
        self._current = self._reusing()
        unused = [session for session, requests in self._requests.items() if not requests]
        for session in unused:
            del self._requests[session]
        self._requests[self._current] = 0
        for session in unused:
            await session.close()

    async def close(self) -> None:
        for session in self._single_use, *self._requests:
            await session.close()

    @contextlib.asynccontextmanager
    async def request(
        self, url: str, data: Any, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Posts `data`, or gets where there is none. Only bytes can be sent a second time."""
        method = "GET" if data is None else "POST"
        session, note = self._current, {"reused": False}

        async def ask() -> aiohttp.ClientResponse:
            if isinstance(data, bytes):
                try:
                    return await session.request(
                        method, url, data=data, trace_request_ctx=note, **options
                    )
                except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                    if not note["reused"]:  # A server may close an idle one at any moment.
                        raise
            return await self._single_use.request(method, url, data=data, **options)

        self._requests[session] += 1
        try:
            # aiohttp's own timer starts only once a server has taken the whole body.
            response = await asyncio.wait_for(ask(), self._timeout)
            try:
                yield response
            finally:
                response.close()  # With a body left unread, this makes a server abort.
        finally:
            self._requests[session] -= 1
