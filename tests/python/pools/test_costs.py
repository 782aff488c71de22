"""What a transfer costs, by counts and sizes. Its times are for the benchmarks."""

import os
import threading
import time

import pytest

from support import usage
from support.memory import HEAD_MAJOR, Spec, sized
from support.ranks import MODEL
from support.usage import MIB
from support.workers import DEADLINE, eventually

KERNELS = "byte_copy_bytes", "relayout_bytes", "cast_bytes"


def kernels_run(*agents):
    return {name for agent in agents for name in KERNELS if agent.stats()[name]}


def test_direct_use_runs_no_kernel(cluster):
    source, agent = cluster.source(shared=True), cluster.agent()
    with agent.borrow(source.offer().ticket, model=MODEL) as view:
        assert view.mode == "direct"
    assert kernels_run(source.agent, agent) == set()
    assert source.agent.stats()["chunks_sent"] == 0


@pytest.mark.paths
@pytest.mark.parametrize(
    ("spec", "mode", "kernel"),
    [
        (Spec(), "relocate", "byte_copy_bytes"),
        (Spec(HEAD_MAJOR), "convert", "relayout_bytes"),
        (Spec(dtype="float32"), "convert", "cast_bytes"),
    ],
    ids=["same", "layout", "type"],
)
def test_only_convert_reorders_or_casts(cluster, spec, mode, kernel):
    source, destination = cluster.source(), cluster.destination(spec)
    assert destination.pull(source.offer()).mode == mode
    assert {kernel} <= kernels_run(source.agent, destination.agent) <= {kernel, "byte_copy_bytes"}


def test_a_mapped_pool_is_read_in_one_pass(cluster):
    source, destination = cluster.source(shared=True), cluster.destination()
    report = destination.pull(source.offer(48))
    assert kernels_run(source.agent) == set()
    assert destination.agent.stats()["byte_copy_bytes"] == report.bytes


@pytest.mark.paths
def test_a_large_pull_needs_little_memory_beyond_the_pools(cluster):
    spec = sized(384)
    workers = cluster.worker(), cluster.worker()
    at_start = [usage.status(worker.call(os.getpid), "VmRSS") for worker in workers]
    source = cluster.source(spec, agent=cluster.agent(workers[0]), fill=7)
    destination = cluster.destination(spec, agent=cluster.agent(workers[1]))

    offered = source.offer(spec.pages * spec.slots, write=False)
    assert destination.start(offered).wait(DEADLINE).bytes == 384 * MIB
    pools = 1, 2 if cluster.path == "mapped" else 1
    for worker, before, count in zip(workers, at_start, pools, strict=True):
        assert usage.status(worker.pid, "VmHWM") - before - count * 384 * MIB < 128 * MIB
    assert destination.pages_hold_only(7)


@pytest.mark.paths
def test_peers_that_come_and_go_leave_no_memory_behind(cluster):
    prefill = cluster.worker()
    source = cluster.source(agent=cluster.agent(prefill))

    def resident_after(peers):
        for _ in range(peers):
            with cluster.agent() as agent:
                cluster.destination(agent=agent).pull(source.offer())
        eventually(lambda: source.agent.stats()["peers"] == 0)
        return usage.status(prefill.pid, "RssAnon")

    before = resident_after(5)
    assert resident_after(25) - before < 12 * MIB


def test_a_large_pool_costs_no_more_to_set_up(cluster):
    def set_up(pages):
        # Pages outermost, or with huge pages the one that moves would touch them all.
        spec = Spec("PLKSHD", total_layers=80, total_heads=1, slots=1, pages=pages)
        prefill, decode = cluster.prefill_agent(), cluster.agent()
        processes = prefill.worker.pid, os.getpid()
        before = [usage.status(pid, "VmRSS") for pid in processes]
        source = cluster.source(spec, agent=prefill, fill=None)
        destination = cluster.destination(spec, agent=decode, fill=None)
        offered = source.offer(1, table=[0], write=False)
        assert destination.start(offered, table=[0]).wait(DEADLINE).bytes == 80 * 2 * 16
        for pid, resident in zip(processes, before, strict=True):
            assert usage.status(pid, "VmRSS") - resident < 100 * MIB  # The pool has 244.
        return source, destination, decode.stats()

    *_, small = set_up(100)
    source, destination, large = set_up(100_000)
    assert 0 < large["negotiation_bytes"] < 1.05 * small["negotiation_bytes"]

    short, long = (source.offer(tokens, write=False) for tokens in (1, 10_000))
    assert abs(len(long.ticket) - len(short.ticket)) <= 4
    destination.start(short).wait(DEADLINE)
    later = destination.agent.stats()
    for name in "negotiations", "negotiation_bytes", "plans", "mappings":
        assert later[name] == large[name], name
    assert later["negotiations"] == 1


@pytest.mark.paths
def test_a_long_prompt_is_submitted_without_waiting_for_the_source(cluster):
    spec = Spec(total_layers=80, total_heads=1, slots=1, pages=2048)
    worker = cluster.worker()
    offered = cluster.source(spec, agent=cluster.agent(worker)).offer(2048)
    destination = cluster.destination(spec)
    expected = destination.expected(offered)

    worker.freeze()
    transfer = destination.start(offered)
    assert not transfer.done()
    worker.thaw()
    transfer.wait(DEADLINE)
    destination.assert_equals(expected)
    assert destination.agent.stats()["messages_sent"] < 327_680 / 500


def test_other_threads_run_during_a_wait(cluster):
    source, destination = cluster.pair()
    transfer = destination.start(source.offer(ready_layers=0))

    def count_then_cancel():
        # Each sleep gives up the GIL. If the wait held it, each would cost a whole slice.
        for _ in range(1000):
            time.sleep(0.0001)
        transfer.cancel()

    threading.Thread(target=count_then_cancel).start()
    with pytest.raises(Exception, match="CANCELLED"):
        transfer.wait(DEADLINE / 2)
