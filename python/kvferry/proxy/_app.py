"""The proxy's routes."""

import asyncio
import contextlib
import math
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

import aiohttp
from aiohttp import web

from kvferry.proxy import _messages
from kvferry.proxy._messages import PARAMS, Censor, Failure, Json
from kvferry.proxy._servers import CONNECT_SECONDS, Side, log

MAX_BODY_BYTES = 32 << 20
TIMEOUT = 600.0
HEALTH_INTERVAL = 5.0

_MAX_ANSWER_BYTES = 256 << 20  # Of a whole answer, or of one event.
_IDLE_SECONDS = 2.0  # vLLM closes an idle connection after 5, and a request could cross that.
_FORWARDED = ("Authorization", "traceparent", "tracestate", "X-Session-ID", "X-Vllm-Priority")


class _ClientLeft(Exception):
    """Unlike aiohttp's own error, this cannot be taken for the loss of a server."""


class _Exchange:
    """One client's request."""

    def __init__(self, request: web.Request) -> None:
        self.request = request
        self.id = uuid.uuid4().hex
        self.headers = {
            name: request.headers[name] for name in _FORWARDED if name in request.headers
        }
        self.headers.update({"X-Request-Id": self.id, "Content-Type": "application/json"})
        self.notes: list[str] = []  # For its line in the log.
        self.censor = Censor()
        self._stream: web.StreamResponse | None = None

    async def read(self) -> bytes:
        limit = self.request.client_max_size
        try:
            if (self.request.content_length or 0) <= limit:
                return await self.request.read()
        except web.HTTPRequestEntityTooLarge:
            pass
        except web.RequestPayloadError:
            raise Failure(400, "the body does not match its length or encoding") from None
        except ConnectionError:
            raise _ClientLeft from None
        raise Failure(413, f"the body is larger than the limit of {limit} bytes")

    def answer(self, status: int, body: bytes) -> web.Response:
        headers = {"X-Request-Id": self.id}
        return web.Response(
            status=status, body=body, content_type="application/json", headers=headers
        )

    async def relay(self, upstream: aiohttp.ClientResponse) -> web.StreamResponse:
        if upstream.status == 200 and upstream.content_type == "text/event-stream":
            return await self._relay_events(upstream)
        body = await _read(upstream)
        if upstream.status == 200:
            return self.answer(200, self.censor.answer(body))
        if upstream.status < 400:
            raise Failure(502, f"a server answered with status {upstream.status}")
        response = self.answer(upstream.status, self.censor.error(upstream.status, body))
        for name in ("Retry-After", "WWW-Authenticate"):
            if name in upstream.headers:
                response.headers[name] = upstream.headers[name]
        return response

    async def _relay_events(self, upstream: aiohttp.ClientResponse) -> web.StreamResponse:
        await self._write(b"")
        unfinished = bytearray()
        async for chunk in upstream.content.iter_any():
            # Only whole lines can be cleaned.
            end = chunk.rfind(b"\n") + 1
            if end:
                lines = (bytes(unfinished) + chunk[:end]).splitlines(keepends=True)
                await self._write(b"".join(map(self.censor.line, lines)))
                unfinished.clear()
            unfinished += chunk[end:]
            _check_size(unfinished)
        return await self._write(self.censor.line(bytes(unfinished)))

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
        except ConnectionError:
            raise _ClientLeft from None
        return self._stream

    async def fail(self, failure: Failure) -> web.StreamResponse:
        if self._stream is None:
            return self.answer(failure.status, failure.body())
        with contextlib.suppress(_ClientLeft):
            await self._write(b"\ndata: " + failure.body() + b"\n\n")
        return self._stream


def _check_size(received: bytearray) -> None:
    if len(received) > _MAX_ANSWER_BYTES:
        raise Failure(502, f"a server's answer is larger than {_MAX_ANSWER_BYTES} bytes")


async def _read(upstream: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in upstream.content.iter_any():
        body += chunk
        _check_size(body)
    return bytes(body)


def _route(
    handle: Callable[[_Exchange], Awaitable[web.StreamResponse]],
) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    """Answers failures, and logs a line that has nothing of the request's or answer's text."""

    async def handler(request: web.Request) -> web.StreamResponse:
        exchange, start, outcome = _Exchange(request), time.monotonic(), "abandoned"
        try:
            response = await handle(exchange)
            outcome = str(response.status)
            return response
        except Failure as failure:
            outcome = str(failure.status)
            if failure.status >= 500:
                exchange.notes.append(str(failure))
            return await exchange.fail(failure)
        except _ClientLeft:
            return web.Response(status=499)
        finally:
            notes = "".join(f"; {note}" for note in exchange.notes)
            seconds = time.monotonic() - start
            log.info("%s %s %s in %.3f s%s", exchange.id, request.path, outcome, seconds, notes)

    return handler


class _Proxy:
    _session: aiohttp.ClientSession

    def __init__(self, prefill: Side, decode: Side, timeout: float, interval: float) -> None:
        self._prefill, self._decode = prefill, decode
        self._timeout, self._interval = timeout, interval

    async def run(self, _: web.Application) -> AsyncIterator[None]:
        async def watch(side: Side) -> None:
            while True:
                await asyncio.sleep(self._interval)
                await side.check(self._session)

        sides = self._prefill, self._decode
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=self._timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept-Encoding": "identity"},
        ) as self._session:
            await asyncio.gather(*(side.check(self._session) for side in sides))
            watchers = [asyncio.create_task(watch(side)) for side in sides]
            yield
            for watcher in watchers:
                watcher.cancel()
            await asyncio.wait(watchers)

    async def health(self, _: web.Request) -> web.Response:
        counts = {
            side.role: {"healthy": sum(s.healthy for s in side.servers), "total": len(side.servers)}
            for side in (self._prefill, self._decode)
        }
        ready = all(count["healthy"] for count in counts.values())
        return web.json_response(counts, status=200 if ready else 503)

    async def models(self, exchange: _Exchange) -> web.StreamResponse:
        return await self._ask_decode(exchange, None)

    async def complete(self, exchange: _Exchange) -> web.StreamResponse:
        request = _messages.from_client(await exchange.read())
        if reason := _messages.why_not_split(request):
            exchange.notes.append(f"no prefill, since {reason}")
            return await self._ask_decode(exchange, request)

        # Or prefill would hold the pages, for nobody, to the end of their lease.
        await self._decode.require(self._session)
        body = _messages.encode(_messages.for_prefill(exchange.request.path, request))
        async with self._prefill.send(
            self._session, exchange.request.path, exchange.headers, body, repeatable=True
        ) as upstream:
            exchange.notes.append(f"prefill {upstream.url.origin()}")
            if upstream.status != 200:
                return await exchange.relay(upstream)
            try:
                params = _messages.decode(await _read(upstream)).get(PARAMS)
            except ValueError:
                raise Failure(502, "the prefill server's answer is not a JSON object") from None
        if params:
            request[PARAMS] = params
            exchange.censor = Censor(params)
        else:
            log.warning(
                "%s: prefill server %s gave no %s, so decode computes the prompt again; "
                "check its --kv-transfer-config",
                exchange.id,
                upstream.url.origin(),
                PARAMS,
            )
        return await self._ask_decode(exchange, request)

    async def _ask_decode(self, exchange: _Exchange, request: Json | None) -> web.StreamResponse:
        body = None if request is None else _messages.encode(request)
        # A server that got the parameters may have released the pages that they name.
        async with self._decode.send(
            self._session, exchange.request.path, exchange.headers, body, repeatable=body is None
        ) as upstream:
            exchange.notes.append(f"decode {upstream.url.origin()}")
            return await exchange.relay(upstream)


@web.middleware
async def _json_errors(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        failure = Failure(
            error.status,
            f"the proxy serves POST {', POST '.join(_messages.ONE_TOKEN)}, "
            "GET /v1/models and GET /health",
        )
        allow = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        return web.Response(
            status=error.status, body=failure.body(), content_type="application/json", headers=allow
        )


def create_app(
    prefill: Iterable[str],
    decode: Iterable[str],
    *,
    max_body_bytes: int = MAX_BODY_BYTES,
    timeout: float = TIMEOUT,
    health_interval: float = HEALTH_INTERVAL,
) -> web.Application:
    """Serve it with `handler_cancellation=True`, so that a client's leaving stops its work.

    Args:
        prefill, decode: The servers' URLs.
        max_body_bytes: The largest request.
        timeout: Seconds for which a server may stay silent.
        health_interval: Seconds between checks of each server's /health.
    """
    limits = {
        "max_body_bytes": max_body_bytes,
        "timeout": timeout,
        "health_interval": health_interval,
    }
    for name, value in limits.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be a positive number, not {value}")
    proxy = _Proxy(Side("prefill", prefill), Side("decode", decode), timeout, health_interval)
    app = web.Application(client_max_size=max_body_bytes, middlewares=[_json_errors])
    app.cleanup_ctx.append(proxy.run)
    for path in _messages.ONE_TOKEN:
        app.router.add_post(path, _route(proxy.complete))
    app.router.add_get("/v1/models", _route(proxy.models))
    app.router.add_get("/health", proxy.health)
    return app
