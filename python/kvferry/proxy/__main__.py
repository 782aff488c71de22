"""Sends each OpenAI-style request to a prefill server, then to a decode server."""

import argparse
import asyncio
import logging
import math
import resource
import signal
import sys
from collections.abc import Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from kvferry.proxy import _app
from kvferry.proxy._servers import log


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, as in 0.0.0.0:8000")
    return host.strip("[]"), int(port)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m kvferry.proxy", description=__doc__)
    for role in ("prefill", "decode"):
        parser.add_argument(
            f"--{role}",
            required=True,
            nargs="+",
            action="extend",
            metavar="URL",
            help=f"the {role} servers",
        )
    options: list[tuple[str, Callable[[str], object], object, str, str]] = [
        ("listen", _address, "127.0.0.1:8000", "HOST:PORT", "port 0 takes a free one"),
        ("max-body-bytes", int, _app.MAX_BODY_BYTES, "BYTES", "the largest request"),
        ("timeout", float, _app.TIMEOUT, "SECONDS", "how long a server may stay silent"),
        ("health-interval", float, _app.HEALTH_INTERVAL, "SECONDS", "between health checks"),
        ("grace", float, 30.0, "SECONDS", "how long requests may go on after SIGTERM"),
    ]
    for name, parse, default, metavar, meaning in options:
        parser.add_argument(
            f"--{name}",
            type=parse,
            default=default,
            metavar=metavar,
            help=f"{meaning} (default: %(default)s)",
        )
    parser.add_argument(
        "--log",
        type=str.lower,
        choices=["info", "warning"],
        default="info",
        help="info, the default, has a line for each request",
    )
    return parser


def _shorten_bad_http(record: logging.LogRecord) -> bool:
    """aiohttp would log a traceback that quotes the client's bytes."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, HttpProcessingError | web.RequestPayloadError):
        log.info("a client sent malformed HTTP: %s", type(error).__name__)
        return False
    return True


class _ShortenFullTable(logging.Filter):
    """asyncio would log a traceback for each connection that it has no descriptor for."""

    _next = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.getMessage().startswith("socket.accept() out of system resource"):
            return True
        if record.created >= self._next:
            self._next = record.created + 10
            log.warning(
                "the proxy cannot accept connections; raise its `ulimit -n`, or add a replica"
            )
        return False


async def _serve(app: web.Application, host: str, port: int, grace: float) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal() -> None:
        stop.set()
        for number in (signal.SIGINT, signal.SIGTERM):  # A second one ends the process.
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal)
    # aiohttp waits this long twice before it cancels a handler, and takes 0 for no limit.
    wait = max(grace / 2, 0.001)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=wait)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=2048).start()
        shown = f"[{host}]" if ":" in host else host
        print(f"listening on http://{shown}:{runner.addresses[0][1]}", flush=True)
        await stop.wait()
        log.info("stopping, once the requests under way have ended")
    finally:
        await runner.cleanup()


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    if not 0 <= arguments.grace < math.inf:
        parser.error(f"grace must be 0 or more seconds, not {arguments.grace}")
    try:
        app = _app.create_app(
            arguments.prefill,
            arguments.decode,
            max_body_bytes=arguments.max_body_bytes,
            timeout=arguments.timeout,
            health_interval=arguments.health_interval,
        )
    except ValueError as error:
        parser.error(str(error))
    logging.basicConfig(level=arguments.log.upper(), format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("aiohttp.server").addFilter(_shorten_bad_http)
    logging.getLogger("asyncio").addFilter(_ShortenFullTable())
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # A stream takes two.
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    host, port = arguments.listen
    try:
        asyncio.run(_serve(app, host, port, arguments.grace))
    except OSError as error:
        print(f"cannot listen on {host}:{port}: {error}; change --listen", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
