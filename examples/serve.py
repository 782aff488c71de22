"""Serves a small model on the CPU, with a prefill worker, a decode worker and a proxy.

./dev serve-example
"""

import argparse
import asyncio
import contextlib
import json
import logging
import os
import shlex
import signal
import socket
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from kvferry.proxy import create_app

WORKER = Path(__file__).with_name("serve_worker.py")
REQUEST = {"prompt": "The ferry left the harbour at dawn, and", "max_tokens": 16, "stream": True}


@contextlib.asynccontextmanager
async def start_worker(role: str, model: str | None) -> AsyncIterator[Process]:
    # In a session of its own, so that Ctrl-C reaches only this process.
    worker = await asyncio.create_subprocess_exec(
        *[sys.executable, str(WORKER), role, *([model] if model else [])],
        stdin=PIPE,
        stdout=PIPE,
        start_new_session=True,
        env={"OMP_NUM_THREADS": str(max(len(os.sched_getaffinity(0)) // 2, 1)), **os.environ},
    )
    try:
        yield worker
    finally:
        with contextlib.suppress(ProcessLookupError):
            worker.terminate()
        try:
            await asyncio.wait_for(worker.wait(), 30)
        except asyncio.TimeoutError:
            worker.kill()
            await worker.wait()


async def serve(listener: socket.socket, model: str | None) -> int:
    """Runs until it is cancelled, or a worker ends."""
    async with contextlib.AsyncExitStack() as stack:
        print("Loading the model, which the first run also downloads.", file=sys.stderr)
        workers = {
            role: await stack.enter_async_context(start_worker(role, model))
            for role in ("prefill", "decode")
        }
        urls = {}
        for role, worker in workers.items():
            assert worker.stdout is not None
            urls[role] = (await worker.stdout.readline()).decode().strip()
            if not urls[role]:
                print(f"The {role} worker did not start.", file=sys.stderr)
                return await worker.wait() or 1

        proxy = create_app([urls["prefill"]], [urls["decode"]])
        runner = web.AppRunner(
            proxy, handler_cancellation=True, access_log=None, shutdown_timeout=0.5
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        urls["proxy"] = f"http://127.0.0.1:{listener.getsockname()[1]}"

        for role, url in urls.items():
            print(f"{role:>7}: {url}")
        curl = ["curl", "-N", f"{urls['proxy']}/v1/completions"]
        curl += ["-H", "Content-Type: application/json", "-d", json.dumps(REQUEST)]
        print(f"Ctrl-C stops all three. Try:\n\n{shlex.join(curl)}\n", flush=True)

        ends = {asyncio.create_task(worker.wait()): role for role, worker in workers.items()}
        ended, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        print(f"The {ends[ended.pop()]} worker has ended.", file=sys.stderr)
        return 1


async def serve_until_signal(listener: socket.socket, model: str | None) -> int:
    task = asyncio.create_task(serve(listener, model))
    stop = asyncio.Event()
    task.add_done_callback(lambda _: stop.set())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
    task.cancel()
    try:
        return await task
    except asyncio.CancelledError:
        return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=8000, help="the proxy's; 0 takes a free one")
    parser.add_argument("--model", help="a name on Hugging Face, or a folder")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="  proxy: %(message)s")
    try:
        listener = socket.create_server(("127.0.0.1", arguments.port))
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {arguments.port}: {error}; pass another --port")
    with listener:
        return asyncio.run(serve_until_signal(listener, arguments.model))


if __name__ == "__main__":
    sys.exit(main())
