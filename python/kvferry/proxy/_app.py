"""The proxy's routes, and the way of a request through the two servers."""

import asyncio
import contextlib
import functools
import json
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator

import aiohttp
from aiohttp import web

from kvferry.proxy import _messages
from kvferry.proxy._censor import Censor
from kvferry.proxy._connections import Connections
from kvferry.proxy._exchange import Budget, ClientLeft, Exchange, check_not_aborted, read_answer
from kvferry.proxy._messages import PARAMS, Failure, Fields
from kvferry.proxy._metrics import Metrics
from kvferry.proxy._prompt_outputs import PromptOutputs
from kvferry.proxy._releases import Releases
from kvferry.proxy._servers import Lost, Server, Side, TurnedAway, log

MAX_BODY_BYTES = 32 << 20
TIMEOUT = 600.0
HEALTH_INTERVAL = 5.0

_RESOLVE_SECONDS = 1.0  # Well within the time for which a pod that is being deleted still serves.
_LEAST_BUDGET = 128 << 20
_BUSY = (429, 502, 503)
# They change nothing, and go to a decode server. The engines' other routes stay shut.
_READ_ONLY = {
    "GET": ("/v1/models", "/version", "/tokenizer_info"),
    "POST": ("/tokenize", "/detokenize", "/v1/messages/count_tokens"),
}

_Step = Callable[[Exchange], Awaitable[web.StreamResponse]]
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class _Attempts:
    """A request goes to a second server of a side, but never to a third: it may be the cause."""

    def __init__(self, side: Side) -> None:
        self.side, self.spare = side, True
        self.tried: set[Server] = set()

    def may_repeat(self, exchange: Exchange) -> bool:
        has_body = exchange.fields is not None or exchange.request.method != "POST"
        unanswered = exchange.first_output is None
        return self.spare and has_body and unanswered and bool(self.side.untried(self.tried))


class _Proxy:
    _connections: Connections

    def __init__(
        self, prefill: Side, decode: Side, budget: int, timeout: float, interval: float
    ) -> None:
        self._prefill, self._decode = prefill, decode
        self._budget, self._timeout, self._interval = Budget(budget), timeout, interval
        self._metrics, self._releases = Metrics(), Releases()
        self._metrics.held_bytes.set_function(lambda: self._budget.held)

    async def run(self, _: web.Application) -> AsyncIterator[None]:
        async def every(seconds: float, call: Callable[[], Awaitable[None]]) -> None:
            while True:
                await asyncio.sleep(seconds)
                await call()

        sides = self._prefill, self._decode
        self._connections = Connections(self._timeout)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._connections.close)
            checks = [functools.partial(side.check, self._connections) for side in sides]
            await asyncio.gather(*(side.resolve() for side in sides))
            await asyncio.gather(*(check() for check in checks))
            loops = [every(_RESOLVE_SECONDS, side.resolve) for side in sides]
            loops += [every(self._interval, check) for check in checks]
            loops.append(every(_RESOLVE_SECONDS, self._connections.retire))
            watchers = list(map(asyncio.create_task, loops))
            yield
            for watcher in watchers:
                watcher.cancel()
            await asyncio.wait(watchers)
        await self._releases.close()

    def route(self, step: _Step) -> _Handler:
        """Answers failures, and logs a line that has nothing of the request's or answer's text."""

        async def handler(request: web.Request) -> web.StreamResponse:
            exchange, outcome = Exchange(request, self._budget, self._timeout), "abandoned"
            try:
                if request.method == "POST":
                    await exchange.read()
                response = await step(exchange)
                outcome = str(response.status)
                return response
            except Failure as failure:
                outcome = str(failure.status)
                if failure.status >= 500:
                    exchange.notes.append(str(failure))
                return await exchange.fail(failure)
            except ClientLeft:
                return web.Response(status=499)
            finally:
                exchange.drop_body()
                self._metrics.requests.labels(request.path, outcome).inc()
                if exchange.first_output is not None and request.path in _messages.ONE_TOKEN:
                    self._metrics.first_output.observe(exchange.first_output)
                notes = "".join(f"; {note}" for note in exchange.notes)
                seconds = time.monotonic() - exchange.started
                log.info("%s %s %s in %.3f s%s", exchange.id, request.path, outcome, seconds, notes)

        return handler

    async def health(self, _: web.Request) -> web.Response:
        counts = {
            side.role: {"healthy": sum(s.healthy for s in side.servers), "total": len(side.servers)}
            for side in (self._prefill, self._decode)
        }
        ready = all(count["healthy"] for count in counts.values())
        return web.json_response(counts, status=200 if ready else 503)

    async def metrics(self, _: web.Request) -> web.Response:
        text = self._metrics.text([self._prefill, self._decode])
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4"})

    async def pass_through(self, exchange: Exchange) -> web.StreamResponse:
        return await self._on_decode_alone(exchange, (TurnedAway, Lost))

    async def complete(self, exchange: Exchange) -> web.StreamResponse:
        assert exchange.fields is not None
        if reason := _messages.why_not_split(exchange.fields):
            exchange.notes.append(f"no prefill, since {reason}")
            return await self._on_decode_alone(exchange, (TurnedAway,))
        decode = _Attempts(self._decode)
        while True:
            # The first decode server may have released the pages, so prefill is asked again.
            with self._repeating(exchange, decode, (TurnedAway,)):
                await self._decode.require(self._connections)
                return await self._hand_off(exchange, decode)

    @contextlib.contextmanager
    def _repeating(
        self, exchange: Exchange, attempts: _Attempts, faults: tuple[type[Failure], ...]
    ) -> Iterator[None]:
        """Swallows such a fault if there is another server to ask."""
        try:
            yield
        except faults as fault:
            if not attempts.may_repeat(exchange):
                raise Failure(fault.status, str(fault)) from None
            attempts.spare = False
            exchange.keep_body()
            self._metrics.retries.labels(attempts.side.role).inc()

    @contextlib.asynccontextmanager
    async def _ask(
        self, exchange: Exchange, attempts: _Attempts, message: tuple[dict[str, str], object]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        side, path = attempts.side, exchange.request.path
        async with side.send(self._connections, path, *message, attempts.tried) as upstream:
            exchange.notes.append(f"{side.role} {upstream.url.origin()}")
            if upstream.status in _BUSY and attempts.may_repeat(exchange):
                raise TurnedAway(upstream.status, f"the {side.role} server is busy")
            yield upstream

    async def _on_decode_alone(
        self, exchange: Exchange, faults: tuple[type[Failure], ...]
    ) -> web.StreamResponse:
        attempts = _Attempts(self._decode)
        while True:
            with self._repeating(exchange, attempts, faults):
                message = exchange.message(exchange.fields, last=True)
                async with self._ask(exchange, attempts, message) as upstream:
                    return await exchange.relay(upstream)

    async def _ask_prefill(self, exchange: Exchange) -> Fields | web.StreamResponse:
        """Its answer, or else its error as the client gets it."""
        assert exchange.fields is not None
        attempts = _Attempts(self._prefill)
        request = _messages.for_prefill(exchange.request.path, exchange.fields)
        while True:
            with self._repeating(exchange, attempts, (TurnedAway, Lost)):
                message = exchange.message(request, last=False)
                async with self._ask(exchange, attempts, message) as upstream:
                    if upstream.status != 200:
                        return await exchange.relay(upstream)
                    body = await read_answer(upstream)
                    check_not_aborted(body)
                    try:
                        return _messages.fields_of(body)
                    except ValueError:
                        raise Failure(
                            502, "the prefill server's answer is not a JSON object"
                        ) from None

    async def _hand_off(self, exchange: Exchange, decode: _Attempts) -> web.StreamResponse:
        answer = await self._ask_prefill(exchange)
        if isinstance(answer, web.StreamResponse):
            return answer
        params = bytes(answer[PARAMS]) if _messages.option(answer, PARAMS) else b""
        whole = False
        try:
            assert exchange.fields is not None
            try:
                outputs = PromptOutputs(exchange.fields, answer)
                exchange.censor = Censor(json.loads(params or "null"))
            except (ValueError, RecursionError) as error:
                raise Failure(502, f"the prefill server's answer is malformed: {error}") from None
            if not params:
                log.warning(
                    "%s: %s gave no %s, so decode computes the prompt again; "
                    "check its --kv-transfer-config",
                    *(exchange.id, exchange.notes[-1], PARAMS),
                )
            whole = bool(params) and outputs.whole
            message = exchange.message(
                outputs.for_decode(exchange.fields) | {PARAMS: answer[PARAMS]}
                if whole
                else exchange.fields,
                last=True,
            )
            async with self._ask(exchange, decode, message) as upstream:
                return await exchange.relay(upstream, outputs.add_to if whole else bytes)
        finally:
            # Only its output shows that decode has the pages.
            if not (whole and exchange.first_output is not None) and self._releases.release(params):
                self._metrics.releases.inc()


@web.middleware
async def _json_errors(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        routes = [
            f"{route.method} {route.resource.canonical}"
            for route in request.app.router.routes()
            if route.resource and route.method != "HEAD"
        ]
        failure = Failure(error.status, f"the proxy serves {', '.join(routes)}")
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
        prefill, decode: The servers' URLs. A name stands for all its addresses.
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
    budget = max(_LEAST_BUDGET, 4 * max_body_bytes)
    sides = Side("prefill", prefill), Side("decode", decode)
    proxy = _Proxy(*sides, budget, timeout, health_interval)
    app = web.Application(client_max_size=max_body_bytes, middlewares=[_json_errors])
    app.cleanup_ctx.append(proxy.run)
    for path in _messages.ONE_TOKEN:
        app.router.add_post(path, proxy.route(proxy.complete))
    for method, paths in _READ_ONLY.items():
        for path in paths:
            app.router.add_route(method, path, proxy.route(proxy.pass_through))
    app.router.add_get("/health", proxy.health)
    app.router.add_get("/metrics", proxy.metrics)
    return app
