"""The same pair of whole vLLM servers on KvferryConnector and on NixlConnector.

Run: ./dev bench-vllm servers. The servers are those of tests/vllm, on the CPU. Both pairs take
each prompt in turn, behind kvferry's proxy, and their answers must agree.
"""

import argparse
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from rig.clients import COMPLETIONS, events, greedy, prefilled, tokens
from rig.servers import Fleet, connector

from support import checkpoints
from support.services import eventually

# Each connector's own histogram of a load's seconds.
TRANSFER_SECONDS = {
    "KvferryConnector": "kvferry_load_seconds",
    "NixlConnector": "nixl_xfer_time_seconds",
}


class Pair:
    def __init__(self, fleet: Any, model: str | Path, name: str) -> None:
        self.metric = TRANSFER_SECONDS[name]
        self.prefill = fleet.server(model, connector("kv_producer", name))
        self.decode = fleet.server(model, connector("kv_consumer", name))
        self.proxy = fleet.router(self.prefill, self.decode)
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        for server in self.prefill, self.decode:
            os.killpg(server.process.pid, number)

    @contextmanager
    def awake(self) -> Iterator[None]:
        """An idle server may spin, so each pair is stopped during the other's turn."""
        self._signal(signal.SIGCONT)
        try:
            yield
        finally:
            self._signal(signal.SIGSTOP)

    def _first_token(self, service: Any, body: dict[str, Any]) -> tuple[float, str]:
        # NixlConnector counts the last token as loaded too, though it computes it again.
        loaded = self.decode.prompt_tokens("external_kv_transfer") + len(body["prompt"]) - 1
        start = time.perf_counter()
        stream = events(service.post(COMPLETIONS, body | {"stream": True}, stream=True))
        text = next(stream)["choices"][0]["text"]
        seconds = time.perf_counter() - start
        list(stream)
        eventually(lambda: self.decode.prompt_tokens("external_kv_transfer") >= loaded)
        return seconds, text

    def measure(self, prompts: list[list[int]]) -> tuple[list[float], list[str]]:
        """Seconds of a transfer, to decode's first token after a hand-off, and to the proxy's."""
        count, total = (self.decode.metric(f"{self.metric}_{end}") for end in ("count", "sum"))
        decode, first = self._first_token(
            self.decode, prefilled(self.prefill, greedy(prompts[0], 1))
        )
        whole, second = self._first_token(self.proxy, greedy(prompts[1], 1))
        eventually(lambda: self.decode.metric(f"{self.metric}_count") == count + 2)
        transfer = (self.decode.metric(f"{self.metric}_sum") - total) / 2
        return [transfer, decode, whole], [first, second]


def compare(pairs: dict[str, Pair], length: int, rounds: int) -> Iterator[str]:
    figures: dict[str, list[list[float]]] = {name: [] for name in pairs}
    for _ in range(rounds + 1):  # The first one connects.
        prompts, answers = [tokens(length), tokens(length)], []
        for name, pair in pairs.items():
            with pair.awake():
                seconds, texts = pair.measure(prompts)
            figures[name].append(seconds)
            answers.append(texts)
        if answers[0] != answers[1]:
            raise SystemExit(f"the two pairs answer differently: {answers}")
    for name, rows in figures.items():
        medians = (statistics.median(column) * 1e3 for column in zip(*rows[1:], strict=True))
        yield f"| {length} | {name} | " + " | ".join(f"{each:.1f}" for each in medians) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[64, 512], help="up to 1,000")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tiny", action="store_true", help="a random model in place of SmolLM2")
    arguments = parser.parse_args()
    if not arguments.tiny and not checkpoints.download(checkpoints.SMOL):
        parser.error(f"cannot download {checkpoints.SMOL}; --tiny needs no download")

    table = [
        "| Prompt tokens | Connector | Transfer, ms | Decode's first token, ms | TTFT, ms |",
        "|--:|---|--:|--:|--:|",
    ]
    logs = Path("build/bench-vllm.log")
    with tempfile.TemporaryDirectory() as folder, logs.open("w") as log, redirect_stdout(log):
        model = checkpoints.tiny(Path(folder)) if arguments.tiny else checkpoints.SMOL
        with Fleet() as fleet:
            pairs = {name: Pair(fleet, model, name) for name in TRANSFER_SECONDS}
            for length in arguments.tokens:
                table += compare(pairs, length, arguments.rounds)
    print(
        *table, f"Medians of {arguments.rounds} rounds. The servers' logs are in {logs}", sep="\n"
    )


if __name__ == "__main__":
    main()
