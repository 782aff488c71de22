"""The same pair of whole SGLang servers on kvferry and on Mooncake.

Run: ./dev bench-sglang. The servers are those of tests/sglang, on the CPU, with pages of one
token in a fragmented pool. Both pairs take each prompt in turn, and their answers must agree.
"""

import argparse
import os
import signal
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from sglang_rig.servers import Fleet, greedy, tokens

from support import checkpoints

# SGLang's own clock, from the end of the forward pass until prefill knows that decode has it all.
STAGE = {"stage": "prefill_transfer_kv_cache"}
BACKENDS = [("kvferry", "shm"), ("kvferry", "tcp"), ("mooncake", None)]
# The cache of SmolLM2-135M, with little else to compute.
SIZES = {"num_hidden_layers": 30, "num_attention_heads": 3, "num_key_value_heads": 3}
# Mooncake's best settings in ./dev compare. By default its queue overflows on so many pieces.
ENVIRONMENT = {
    "RIG_SHUFFLE_PAGES": "1",
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
    "MC_TCP_SLICE_SIZE": str(1 << 20),
    "MC_LOG_LEVEL": "ERROR",
}


class Pair:
    def __init__(self, fleet: Any, model: Path, backend: str, transport: str | None) -> None:
        flags = "--disable-radix-cache"
        settings = {"transports": transport}
        self.prefill = fleet.server(model, "prefill", flags, backend, settings, **ENVIRONMENT)
        self.decode = fleet.server(model, "decode", flags, backend, settings, **ENVIRONMENT)
        self.router = fleet.router(self.prefill, self.decode)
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

    def transfer(self, prompt: list[int]) -> tuple[float, list[int]]:
        before = self.prefill.metric("per_stage_req_latency_seconds_sum", **STAGE)
        answer = self.router.ask("/generate", greedy(prompt, 2, return_logprob=False))
        after = self.prefill.metric("per_stage_req_latency_seconds_sum", **STAGE)
        return after - before, answer["output_ids"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    lines = [
        "| Prompt tokens | kvferry, `shm` | kvferry, `tcp` | Mooncake, TCP |",
        "|--:" * 4 + "|",
    ]
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(None), Fleet() as fleet:
        model = checkpoints.tiny(Path(folder), hidden_size=192, **SIZES)
        pairs = [Pair(fleet, model, *each) for each in BACKENDS]
        for count in (64, 512):
            seconds: list[list[float]] = [[] for _ in pairs]
            for _ in range(rounds):
                prompt, answers = tokens(count), []
                for pair, its_seconds in zip(pairs, seconds, strict=True):
                    with pair.awake():
                        pair.transfer(tokens(2))  # Its connections may have timed out.
                        taken, answer = pair.transfer(prompt)
                    its_seconds.append(taken)
                    answers.append(answer)
                if any(answer != answers[0] for answer in answers):
                    raise SystemExit(f"the pairs' answers differ: {answers}")
            medians = (f"{1e3 * statistics.median(each):.1f} ms" for each in seconds)
            lines.append(f"| {count} | {' | '.join(medians)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
