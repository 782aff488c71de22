"""What KvferryConnector adds to an engine step that starts no transfer. Run: ./dev bench-vllm

It times every call that vLLM makes to the connector in such a step, in the scheduler and in one
worker, and the pickling of the step's orders. The engines are those of tests/vllm.

Paced steps come as an engine's do, so renewals fall due and the CPU's caches go cold. They
alternate with the steps of a connector that does nothing, which pays for cold caches too.
"""

import argparse
import pickle
import statistics
import sys
import time
from typing import Any

from rig.engine import TO_PREFILL, Engine, new_prompt, run
from rig.worker import Worker
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    KVConnectorTransferResults,
)
from vllm.v1.outputs import KVConnectorOutput

TARGET_US = 100
LAYERS = 32  # Without a full CUDA graph, vLLM calls two hooks for each.


class NoOrders(KVConnectorMetadata):  # type: ignore[misc]
    pass


class Nothing(KVConnectorBase_V1):  # type: ignore[misc]
    """The floor: a connector whose every method returns at once."""

    def __init__(self) -> None:
        pass

    def build_connector_meta(self, scheduler_output: Any) -> NoOrders:
        return NoOrders()

    def wait_for_layer_load(self, layer_name: str) -> None:
        pass

    def save_kv_layer(self, layer_name: str, kv_layer: Any, attn_metadata: Any, **_: Any) -> None:
        pass

    def wait_for_save(self, *_: Any) -> None:
        pass

    start_load_kv = get_num_new_matched_tokens = update_state_after_alloc = wait_for_save


NOTHING = Nothing()


def worker_step(_: Any, pickled: bytes, floor: bool) -> float:
    connector = NOTHING if floor else get_kv_transfer_group()
    start = time.perf_counter()
    step = pickle.loads(pickled)
    connector.handle_preemptions(step)
    connector.bind_connector_metadata(step)
    for _ in range(LAYERS):
        connector.wait_for_layer_load("")
        connector.save_kv_layer("", None, None)
    connector.finish_forward()
    connector.start_load_kv(None)
    connector.wait_for_save()
    results = connector.get_transfer_results(set())
    connector.get_block_ids_with_load_errors()
    connector.build_connector_worker_meta()
    connector.get_kv_connector_stats()
    connector.get_kv_connector_kv_cache_events()
    connector.clear_connector_metadata()
    seconds = time.perf_counter() - start
    if not floor and (step.loads or step.sends or results != KVConnectorTransferResults()):
        raise RuntimeError("a transfer began or ended in a step that should be idle")
    return seconds


def step_microseconds(engine: Any, pause: float, floor: bool = False) -> float:
    connector, output = NOTHING if floor else engine.scheduler.connector, KVConnectorOutput()
    time.sleep(pause)
    start = time.perf_counter()
    connector.has_pending_push_work()
    pickled = pickle.dumps(connector.build_connector_meta(None), pickle.HIGHEST_PROTOCOL)
    connector.update_connector_output(output)
    connector.get_kv_connector_stats()
    connector.take_events()
    seconds = time.perf_counter() - start
    seconds += engine.executor.collective_rpc("timed_step", args=(pickled, floor))[0]
    return float(1e6 * seconds)


def measure(name: str, engine: Any, options: argparse.Namespace) -> bool:
    step_microseconds(engine, 0)  # A request's first renewal belongs to its arrival.
    warm = statistics.median(step_microseconds(engine, 0) for _ in range(2000))
    paced, floor = [], []
    for _ in range(round(options.seconds / options.period)):
        paced.append(step_microseconds(engine, options.period / 2))
        floor.append(step_microseconds(engine, options.period / 2, floor=True))
    cold, least = statistics.median(paced), statistics.median(floor)
    mean = statistics.fmean(paced) - statistics.fmean(floor)
    print(f"| {name} | {warm:.0f} | {cold:.0f} | {least:.0f} | {mean:.0f} |", flush=True)
    return max(warm, cold - least) < TARGET_US


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000, help="how many wait (%(default)s)")
    parser.add_argument("--seconds", type=float, default=12, help="for each case (%(default)s)")
    parser.add_argument("--period", type=float, default=0.01, help="of a step (%(default)s s)")
    options = parser.parse_args()
    count = options.requests

    Worker.timed_step = worker_step
    settings = {"blocks": 2 * count + 64, "max_num_seqs": 2 * count, "async_scheduling": False}
    settings["max_num_batched_tokens"] = 4 * count + 512
    prefill = Engine(extra={"kv_lease_duration": 3600}, **settings)
    decode = Engine(extra={"pull_timeout": 3600}, **settings)

    def prefill_all() -> list[tuple[list[int], dict[str, Any]]]:
        prompts = [new_prompt(4) for _ in range(count)]
        answers = [prefill.submit(prompt, dict(TO_PREFILL), max_tokens=1) for prompt in prompts]
        run(prefill, until=lambda: all(answer.end for answer in answers))
        return [(prompt, answer.params) for prompt, answer in zip(prompts, answers, strict=True)]

    print("| µs a step | Back to back | Paced | Paced, empty connector | Mean difference |")
    print("|---|--:|--:|--:|--:|")
    met = [measure("Nothing waits", decode, options)]

    requests = prefill_all()
    prefill.step()
    met.append(measure(f"Prefill holds {count:,} offers", prefill, options))

    for prompt, params in requests:
        # Renewals then come as often as with the default lease, but nothing can expire.
        handoff = params["remote_request_id"].replace(",3600.0,", ",30.0,")
        decode.submit(prompt, params | {"remote_request_id": handoff})
    met.append(measure(f"Decode renews {count:,} queued requests", decode, options))
    run(prefill, decode, until=lambda: not (prefill.busy or decode.busy))

    for prompt, params in prefill_all():  # Prefill takes no further step, so the pulls wait.
        decode.submit(prompt, params)
    decode.step()
    met.append(measure(f"Decode has {count:,} loads in flight", decode, options))

    decode.close()
    prefill.close()
    if not all(met):
        print(f"The connector adds more than the target of {TARGET_US} µs.", file=sys.stderr)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
