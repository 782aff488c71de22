"""One client's request, and what the client is sent."""

import asyncio
import contextlib
import socket
import time
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from kvferry.proxy import _answers, _messages
from kvferry.proxy._censor import Censor
from kvferry.proxy._messages import Failure, Fields
from kvferry.proxy._servers import TurnedAway

_MAX_ANSWER_BYTES = 64 << 20  # Of a whole answer, or of one event.
_FORWARDED = ("Authorization", "traceparent", "tracestate", "X-Session-ID", "X-Vllm-Priority")
_NAMED_EVENTS = ("/v1/responses", "/v1/messages")
_PIECE_BYTES = 1 << 18
# A server that turns a request away does so at once. Until then the body is kept for another.
_KEEP_SECONDS = 1.0


class ClientLeft(Exception):
    """Unlike aiohttp's own error, this cannot be taken for the loss of a server."""


@dataclass
class Budget:
    """The bytes of all the bodies in memory."""

    limit: int
    held: int = 0


def _header_text(value: str) -> str:
    """aiohttp gives bytes that are not UTF-8 as surrogates, and would drop them on sending."""
    return "".join(chr(ord(c) - 0xDC00) if "\udc80" <= c <= "\udcff" else c for c in value)


async def read_answer(upstream: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in upstream.content.iter_any():
        body += chunk
        _check_size(body)
    return bytes(body)


def _check_size(received: bytearray) -> None:
    if len(received) > _MAX_ANSWER_BYTES:
        raise Failure(502, f"a server's answer is larger than {_MAX_ANSWER_BYTES} bytes")


class _Body:
    """Sent in pieces, so that no second copy of it is made."""

    def __init__(self, fields: Fields, sent: Callable[[], None]) -> None:
        self._pieces, self._sent = _messages.pieces(fields), sent
        self.size = sum(map(len, self._pieces))

    async def __aiter__(self) -> AsyncIterator[memoryview]:
        for piece in self._pieces:
            for start in range(0, len(piece), _PIECE_BYTES):
                yield piece[start : start + _PIECE_BYTES]
        self._pieces = []
        self._sent()


class Exchange:
    def __init__(self, request: web.Request, budget: Budget, timeout: float) -> None:
        self.request, self._budget, self._timeout = request, budget, timeout
        self.id, self.started = uuid.uuid4().hex, time.monotonic()
        self._headers = {
            name: _header_text(request.headers[name])
            for name in _FORWARDED
            if name in request.headers
        }
        self._headers.update({"X-Request-Id": self.id, "Content-Type": "application/json"})
        self.fields: Fields | None = None  # The client's, until they are dropped.
        self.notes: list[str] = []  # For its line in the log.
        self.censor = Censor()
        self.first_output: float | None = None  # Seconds. Decode has taken the request by then.
        self._held = 0
        self._dropping: asyncio.TimerHandle | None = None
        self._stream: web.StreamResponse | None = None
        # The kernel then ends the connection of a client that reads nothing.
        if (own := request.get_extra_info("socket")) and own.family != socket.AF_UNIX:
            milliseconds = int(min(timeout * 1000, 2**31 - 1))
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)

    async def read(self) -> None:
        try:
            body = await asyncio.wait_for(self._receive(), self._timeout)
        except web.RequestPayloadError:
            raise Failure(400, "the body does not match its length or encoding") from None
        except ConnectionError:
            raise ClientLeft from None
        except asyncio.TimeoutError:
            raise Failure(408, f"the body took over {self._timeout} s to arrive") from None
        self.fields = _messages.from_client(body)

    async def _receive(self) -> bytearray:
        limit, body = self.request.client_max_size, bytearray()
        while max(self.request.content_length or 0, len(body)) <= limit:
            if not (chunk := await self.request.content.readany()):
                return body
            if self._budget.held + len(chunk) > self._budget.limit:
                raise Failure(503, "the proxy holds too many large requests; try again")
            self._budget.held += len(chunk)
            self._held += len(chunk)
            body += chunk
        raise Failure(413, f"the body is larger than the limit of {limit} bytes")

    def drop_body(self) -> None:
        self._budget.held -= self._held
        self.fields, self._held = None, 0
        self.keep_body()

    def keep_body(self) -> None:
        if self._dropping is not None:
            self._dropping.cancel()

    def message(self, fields: Fields | None, *, last: bool) -> tuple[dict[str, str], object]:
        """The headers and the body for a server. After the last one, the client's is dropped."""
        if fields is None:
            return self._headers, None

        def sent() -> None:
            if last:
                self._dropping = asyncio.get_running_loop().call_later(
                    _KEEP_SECONDS, self.drop_body
                )

        if self._held <= _PIECE_BYTES // 4:  # Quicker in one piece, and cheap to keep.
            return self._headers, _messages.encode(fields)
        body = _Body(fields, sent)
        return self._headers | {"Content-Length": str(body.size)}, body

    def _has_output(self) -> None:
        self.first_output = time.monotonic() - self.started
        self.drop_body()

    def _respond(self, status: int, body: bytes) -> web.Response:
        headers = {"X-Request-Id": self.id}
        return web.Response(
            status=status, body=body, content_type="application/json", headers=headers
        )

    async def relay(
        self, upstream: aiohttp.ClientResponse, complete: Callable[[bytes], bytes] = bytes
    ) -> web.StreamResponse:
        """`complete` adds to an answer that is not streamed."""
        if upstream.status == 200 and upstream.content_type == "text/event-stream":
            return await self._relay_events(upstream)
        body = await read_answer(upstream)
        if self._stream is not None or 200 < upstream.status < 400:
            raise Failure(502, f"a server answered with status {upstream.status}")
        if upstream.status == 200:
            check_not_aborted(body)
            self._has_output()
            try:
                return self._respond(200, self.censor.answer(complete(body)))
            except ValueError as error:
                raise Failure(502, f"the decode server's answer is malformed: {error}") from None
        response = self._respond(upstream.status, self.censor.error(upstream.status, body))
        for name in ("Retry-After", "WWW-Authenticate"):
            if name in upstream.headers:
                response.headers[name] = upstream.headers[name]
        return response

    async def _relay_events(self, upstream: aiohttp.ClientResponse) -> web.StreamResponse:
        await self._write(b"")
        unsent, whole = bytearray(), False
        async for chunk in upstream.content.iter_any():
            unsent += chunk
            _check_size(unsent)
            if b"\n" not in chunk:  # Only whole lines can be cleaned.
                continue
            end = unsent.rfind(b"\n") + 1
            lines = bytes(unsent[:end]).splitlines(keepends=True)
            if self.first_output is None:
                first = next((line for line in lines if not _answers.is_preamble(line)), None)
                if first is None:
                    continue
                check_not_aborted(first.removeprefix(b"data:"))
                self._has_output()
            del unsent[:end]
            cleaned = b"".join(map(self.censor.line, lines))
            whole = whole or _answers.has_last_event(cleaned)
            await self._write(cleaned)
        if unsent.split() == [b"data:", b"[DONE]"]:
            return await self._write(bytes(unsent))
        if not whole:
            raise Failure(502, "the decode server ended its stream before the answer's end")
        return await self._write(b"")

    async def _write(self, data: bytes) -> web.StreamResponse:
        try:
            if self._stream is None:
                self._stream = web.StreamResponse(
                    headers={
                        "Content-Type": "text/event-stream",
                        "Cache-Control": "no-cache",
                        "X-Accel-Buffering": "no",
                        "X-Request-Id": self.id,
                    }
                )
                await self._stream.prepare(self.request)
            if data:
                await self._stream.write(data)
        except OSError:
            raise ClientLeft from None
        return self._stream

    async def fail(self, failure: Failure) -> web.StreamResponse:
        if self._stream is None:
            return self._respond(failure.status, failure.body())
        name = b"event: error\n" if self.request.path in _NAMED_EVENTS else b""
        with contextlib.suppress(ClientLeft):
            await self._write(b"\n" + name + b"data: " + failure.body() + b"\n\n")
        return self._stream


def check_not_aborted(body: bytes) -> None:
    if _answers.is_empty_abort(body):
        raise TurnedAway(503, "a server aborted the request, as one that is stopping does")
