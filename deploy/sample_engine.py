#!/usr/bin/env python3
"""A stand-in for an inference engine, which proves a deployment without a model or a GPU.

Prefill answers POST /prefill with a ticket for pages of known values. Decode asks for one every
few seconds, pulls it into another layout and checks every value. It does the same for an answer of
prefill that is posted to /decode. Decode's GET /health passes once a cache has arrived.
Both also answer POST /v1/completions with kv_transfer_params, so that the proxy can be tried.
"""

import argparse
import contextlib
import json
import logging
import math
import random
import signal
import socket
import sys
import threading
import urllib.request
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kvferry

MODEL = "kvferry-sample@1"
LAYERS, HEADS, DIM, TOKENS = 4, 4, 64, 256
LEASE = 30.0
MAX_BODY_BYTES = 4096

log = logging.getLogger("sample")

Cache = NDArray[np.float16]  # [key or value, layer, page, slot, head, dim]
Message = dict[str, Any]


class WrongValues(Exception):
    pass


class Busy(Exception):
    pass


def known_values(seed: int) -> Cache:
    shape = 2, LAYERS, TOKENS, HEADS, DIM
    return np.random.default_rng(seed).random(shape, np.float32).astype(np.float16)


def allocate(*shape: int) -> Cache:
    """Memory that a sidecar can share."""
    shape = 2, LAYERS, *shape
    return np.frombuffer(kvferry.allocate(2 * math.prod(shape)), np.float16).reshape(shape)


def register(agent: kvferry.Agent, cache: Cache) -> kvferry.Pool:
    return agent.register(model=MODEL, parts={"key": list(cache[0]), "value": list(cache[1])})


class Prefill:
    """Token-major pages of 16."""

    path = "/prefill"
    healthy = True

    def __init__(self, agent: kvferry.Agent) -> None:
        self.cache = allocate(1024, 16, HEADS, DIM)
        self._pool = register(agent, self.cache)
        self._held: dict[kvferry.Offer, list[int]] = {}
        self._lock = threading.Lock()

    def answer(self, request: Message) -> Message:
        with self._lock:
            self._held = {offer: pages for offer, pages in self._held.items() if not offer.done()}
            free = list(set(range(self.cache.shape[2])).difference(*self._held.values()))
            if len(free) < TOKENS // 16:
                raise Busy("every page is offered; try again when decode has caught up")
            pages, seed = random.sample(free, TOKENS // 16), random.getrandbits(32)
            self.cache[:, :, pages] = known_values(seed).reshape(2, LAYERS, -1, 16, HEADS, DIM)
            offer = self._pool.offer(pages=pages, tokens=TOKENS, lease=LEASE, tag=str(seed))
            self._held[offer] = pages
        return {"ticket": offer.ticket, "seed": seed}

    def complete(self, request: Message) -> Message:
        return {"choices": [], "kv_transfer_params": self.answer(request)}


class Decode:
    """Head-major pages of 64."""

    path = "/decode"
    healthy = False

    def __init__(self, agent: kvferry.Agent) -> None:
        self._cache = allocate(16, HEADS, 64, DIM).swapaxes(3, 4)
        self._pool = register(agent, self._cache)
        self._lock = threading.Lock()

    def answer(self, request: Message) -> Message:
        ticket, seed = request.get("ticket"), request.get("seed")
        if not isinstance(ticket, str) or not isinstance(seed, int) or seed < 0:
            raise ValueError("post the answer of prefill, with its ticket and seed")
        with self._lock:
            pages = random.sample(range(self._cache.shape[2]), TOKENS // 64)
            report = self._pool.pull([ticket], pages=pages, tag=str(seed)).wait()
            arrived = self._cache[:, :, pages].reshape(2, LAYERS, TOKENS, HEADS, DIM)
        wrong = np.count_nonzero(arrived != known_values(seed))
        self.healthy = not wrong
        if wrong:
            raise WrongValues(f"{wrong} of {arrived.size} values are wrong")
        milliseconds = 1e3 * report.seconds
        log.info(
            "checked %d bytes over %s in %.1f ms", report.bytes, report.transport, milliseconds
        )
        return {"bytes": report.bytes, "transport": report.transport}

    def complete(self, request: Message) -> Message:
        text = json.dumps(self.answer(dict(request.get("kv_transfer_params") or {})))
        return {"choices": [{"index": 0, "text": text, "finish_reason": "stop"}]}


class Server(ThreadingHTTPServer):
    def __init__(self, engine: Prefill | Decode, port: int) -> None:
        self.engine = engine
        self.daemon_threads = False  # Closing waits for the requests under way.
        if socket.has_dualstack_ipv6():
            self.address_family = socket.AF_INET6
        super().__init__(("", port), Handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        if self.path != "/health":
            return self.reply(404, {"error": "only /health can be read"})
        healthy = self.server.engine.healthy
        self.reply(200 if healthy else 503, {"healthy": healthy})

    def do_POST(self) -> None:
        engine = self.server.engine
        routes = {engine.path: engine.answer, "/v1/completions": engine.complete}
        if self.path not in routes:
            return self.reply(404, {"error": f"post to {engine.path}"})
        try:
            self.reply(200, routes[self.path](self.read()))
        except (ValueError, TypeError) as error:
            self.reply(400, {"error": str(error)})
        except (kvferry.Error, Busy, WrongValues) as error:
            log.warning("%s", error)
            self.reply(503, {"error": str(error)})

    def read(self) -> Message:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 <= length <= MAX_BODY_BYTES:
            raise ValueError(f"a request has at most {MAX_BODY_BYTES} bytes")
        return parse(self.rfile.read(length) or b"{}")

    def reply(self, status: int, message: Message) -> None:
        body = json.dumps(message).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def parse(body: bytes) -> Message:
    message = json.loads(body)
    if not isinstance(message, dict):
        raise ValueError("the body must be a JSON object")
    return message


def keep_pulling(decode: Decode, url: str, interval: float, stop: threading.Event) -> None:
    """Raises only WrongValues: peers come and go."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while not stop.is_set():
        try:
            with opener.open(url + Prefill.path, data=b"", timeout=5) as response:
                decode.answer(parse(response.read(MAX_BODY_BYTES)))
        except (OSError, HTTPException, ValueError, kvferry.Error) as error:
            log.warning("no cache from %s: %s", url, error)
        stop.wait(interval)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["prefill", "decode"])
    parser.add_argument("--port", type=int, default=8000, help="for HTTP, on every interface")
    parser.add_argument("--prefill", metavar="URL", help="where decode asks for tickets")
    parser.add_argument("--interval", type=float, default=2.0, metavar="SECONDS")
    arguments = parser.parse_args()
    if arguments.prefill and arguments.role == "prefill":
        parser.error("--prefill is for decode")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    stop = threading.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: stop.set())

    with contextlib.ExitStack() as stack:
        agent = stack.enter_context(kvferry.Agent.from_environment())
        engine = Prefill(agent) if arguments.role == "prefill" else Decode(agent)
        server = stack.enter_context(Server(engine, arguments.port))
        threading.Thread(target=server.serve_forever).start()
        stack.callback(server.shutdown)
        log.info("%s is ready, with an agent at %s", arguments.role, agent.address)
        if isinstance(engine, Decode) and arguments.prefill:
            keep_pulling(engine, arguments.prefill.rstrip("/"), arguments.interval, stop)
        stop.wait()
        agent.drain(timeout=LEASE)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (kvferry.Error, WrongValues, OSError) as failure:
        sys.exit(f"kvferry-sample-engine: {failure}")
