"""What the proxy costs: memory under many streams, and time before a short request's first token.

The servers behind it are scripted, on loopback, and answer at once.
"""

import argparse
import asyncio
import contextlib
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from multiprocessing import Process
from pathlib import Path

import aiohttp
from aiohttp import web

PATH = "/v1/completions"
EVENT = b'data: {"choices": [{"index": 0, "text": " ferry", "finish_reason": null}]}\n\n'
TOKEN_SECONDS = 0.2


async def complete(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    if not body["stream"]:
        return web.json_response({"choices": [], "kv_transfer_params": {"remote_host": "a"}})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for token in range(body["max_tokens"]):
        if token:
            await asyncio.sleep(TOKEN_SECONDS)
        await response.write(EVENT)
    await response.write(b"data: [DONE]\n\n")
    return response


def serve(listener: socket.socket) -> None:
    app = web.Application()
    app.router.add_post(PATH, complete)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=4096)


@contextlib.contextmanager
def servers() -> Iterator[tuple[str, str, int]]:
    """The scripted server's URL, the proxy's, and the proxy's process id."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    engine = Process(target=serve, args=[listener], daemon=True)
    engine.start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    flags = ["--listen=127.0.0.1:0", f"--prefill={url}", f"--decode={url}"]
    with subprocess.Popen(
        [sys.executable, "-m", "kvferry.proxy", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as proxy:
        assert proxy.stdout is not None
        try:
            yield url, proxy.stdout.readline().split()[-1], proxy.pid
        finally:
            proxy.kill()
            engine.kill()


async def first_token(
    session: aiohttp.ClientSession, url: str, tokens: int, stream: bool = True
) -> float:
    """Seconds to the first line of the answer, which is then read whole."""
    body = {"prompt": "a ferry " * 128, "max_tokens": tokens, "stream": stream}
    start = time.perf_counter()
    async with session.post(url + PATH, json=body) as response:
        text = await response.content.readline()
        seconds = time.perf_counter() - start
        text += await response.read()
    if response.status != 200 or text.count(EVENT) != tokens * stream:
        raise RuntimeError(f"a broken answer, with status {response.status}")
    return seconds


async def measure(engine: str, proxy: str, pid: int, rounds: int, streams: int) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        direct, through = [], []
        for _ in range(rounds):
            prefill = await first_token(session, engine, 1, stream=False)
            direct.append(prefill + await first_token(session, engine, 1))
            through.append(await first_token(session, proxy, 1))
        alone, total = (1e3 * statistics.median(times) for times in (direct, through))
        print(
            f"First token, median of {rounds}: {total:.2f} ms through the proxy, and "
            f"{alone:.2f} ms from asking both servers directly."
            f" The proxy adds {total - alone:.2f} ms."
        )
        tokens = 50
        waits = await asyncio.gather(*(first_token(session, proxy, tokens) for _ in range(streams)))
    if max(waits) >= (tokens - 1) * TOKEN_SECONDS:
        raise RuntimeError("the streams were not all open at once; ask for fewer")
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    print(f"Peak memory with {streams} streams open: {int(status['VmHWM'].split()[0]) >> 10} MiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--streams", type=int, default=1000)
    arguments = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with servers() as (engine, proxy, pid):
        asyncio.run(measure(engine, proxy, pid, arguments.rounds, arguments.streams))


if __name__ == "__main__":
    main()
