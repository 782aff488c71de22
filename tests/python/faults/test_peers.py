"""Peers that die, freeze, restart or are cut off."""

import threading
import time

import pytest

from support import gpu, usage
from support.memory import Spec, sized
from support.ranks import error_of
from support.usage import MIB
from support.workers import DEADLINE, eventually

pytestmark = pytest.mark.sidecars

LOST = "UNAVAILABLE", "DEADLINE_EXCEEDED"


def assert_lost(error, address):
    assert error.code in LOST, error
    assert address in error.message


def source_of_its_own(cluster, *specs, **agent_options):
    return cluster.source(*specs, agent=cluster.agent(cluster.worker(), **agent_options))


@pytest.mark.paths
def test_a_restart_on_the_same_port_needs_no_reset(cluster):
    before, destination = source_of_its_own(cluster), cluster.destination()
    address = before.agent.address
    destination.pull(before.offer())
    stale = before.offer(), before.offer(name="request")
    before.worker.kill()

    after = source_of_its_own(cluster, Spec(pages=64), listen=address)
    fresh = after.offer(seed=1), after.offer(seed=1), after.offer(seed=1, name="request")
    destination.pull(fresh[0])
    for offered in stale:
        assert destination.failure(offered).code == "ABORTED"
    destination.pull(fresh[1])
    destination.pull(fresh[2])


@pytest.mark.paths
def test_a_peer_killed_in_mid_transfer_fails_the_pull_and_frees_the_others(cluster):
    specs = sized(32).split_over(tp=2)
    healthy, doomed = cluster.source(specs[0]), source_of_its_own(cluster, specs[1])
    address, destination = doomed.agent.address, cluster.destination(sized(32))
    offers = [rank.offer(1024, write=False, ready_layers=7) for rank in (healthy, doomed)]
    transfer = destination.start(*offers, timeout=4 * DEADLINE)
    transfer.wait_layer(0)

    doomed.worker.kill()
    assert_lost(error_of(transfer.wait, DEADLINE), address)
    assert offers[0].end() == "released"


@pytest.mark.paths
@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("fault", ["dead", "expired", "killed in mid-transfer"])
def test_another_rank_with_the_same_heads_is_tried(cluster, fault, victim):
    latent = Spec(parts=("latent",), total_heads=1, dim=72)
    specs, destination = latent.split_over(tp=2), cluster.destination(latent)
    worker = cluster.shared_worker if fault == "expired" else cluster.worker()
    doomed = cluster.source(specs[victim], agent=cluster.agent(worker))
    offers = [cluster.source(specs[1 - victim]).offer(ready_layers=1)]
    survivor = offers[0]
    offers.insert(victim, doomed.offer(ready_layers=1, lease=0.01 if fault == "expired" else 60))
    expected = destination.expected(survivor)

    if fault == "expired":
        assert offers[victim].end() == "expired"
    elif fault == "dead":
        doomed.worker.kill()
    transfer = destination.start(*offers)
    if fault == "killed in mid-transfer":
        # Not wait_layer: a layer that the caller has been given is never read again.
        eventually(lambda: not destination.holds_only())
        doomed.worker.kill()
    survivor.offer.mark_ready(layers=2)
    transfer.wait()
    destination.assert_equals(expected)
    assert survivor.end() == "released"


@pytest.mark.paths
def test_a_dead_peers_memory_sockets_and_plans_are_freed(cluster):
    decode = cluster.worker()
    destination = cluster.destination(Spec(total_heads=8, dim=128), agent=cluster.agent(decode))
    large = sized(256, layers=2)
    pid = (decode.companions or [decode])[0].pid

    def pools():
        return [target for target in usage.descriptors(pid) if "memfd:kvferry" in target]

    own_pools = pools()

    def held():
        stats = destination.agent.stats()
        mapped = sum(size for size, _ in usage.shared_mappings(pid))
        if gpu.TORCH == "cuda":  # The kernel's list does not show what CUDA has mapped.
            mapped = stats["mappings"] * 256 * MIB
        return [mapped, len(usage.descriptors(pid))], [
            stats[name] for name in ("peers", "plans", "mappings")
        ]

    after_first = None
    workers = [cluster.worker() for _ in range(10 if cluster.path == "mapped" else 3)]
    for worker in workers:
        source = cluster.source(large, agent=cluster.agent(worker), fill=None)
        destination.pull(source.offer())
        assert (held()[0][0] >= 256 * MIB) == (cluster.path == "mapped")
        worker.kill()
        eventually(lambda: held()[1] == [0, 0, 0] and held()[0][0] < 256 * MIB, within=15)
        assert pools() == own_pools
        after_first = after_first or held()[0]
    eventually(lambda: all(now <= then for now, then in zip(held()[0], after_first, strict=True)))


@pytest.mark.paths
def test_a_dead_decode_leaves_offers_to_their_leases(cluster):
    source, decode = cluster.source(), cluster.worker()
    destination = cluster.destination(agent=cluster.agent(decode))
    offered = source.offer(ready_layers=1)
    destination.start(offered).wait_layer(0)
    decode.kill()
    eventually(lambda: source.agent.stats()["peers"] == source.agent.stats()["plans"] == 0)

    offered.offer.mark_ready(layers=2)
    cluster.destination().pull(offered)
    assert offered.end() == "released"


@pytest.mark.paths
def test_a_frozen_decode_cannot_hold_an_offer(cluster):
    spec, decode = sized(64), cluster.worker()
    # With room to stage all of it, a GPU would be done with the pages at once.
    source = cluster.source(spec, agent=cluster.prefill_agent(staging_bytes=16 << 20))
    destination = cluster.destination(spec, agent=cluster.agent(decode))
    offered = source.offer(spec.pages * spec.slots, write=False, ready_layers=1)
    transfer = destination.start(offered)
    transfer.wait_layer(0)

    decode.freeze()
    offered.offer.mark_ready(layers=8)
    cluster.destination(spec).pull(source.offer(40, table=[1, 2, 3]))
    offered.offer.revoke()
    assert offered.offer.wait(DEADLINE / 2) == "revoked"
    source.fill(0)
    decode.thaw()
    assert error_of(transfer.wait, DEADLINE).code in ("ABORTED", "UNAVAILABLE")


# A UCX link does not pass the relay, and goes on working while the relay swallows.
@pytest.mark.parametrize(
    ("path", "how"), [("mapped", "reset"), ("tcp", "reset"), ("grpc", "reset"), ("grpc", "swallow")]
)
def test_pulls_recover_when_the_network_comes_back(cluster, how):
    agent, relay = cluster.relayed_agent()
    source, destination = cluster.source(agent=agent), cluster.destination()
    destination.pull(source.offer())

    relay.cut(how)
    end_of_cut = time.monotonic() + (5 if cluster.path == "grpc" else 1.5)
    while time.monotonic() < end_of_cut:
        transfer = destination.start(source.offer(), timeout=1)
        assert_lost(error_of(transfer.wait, DEADLINE / 3), relay.address)
        time.sleep(0.1)
    relay.restore()
    destination.pull(source.offer(seed=1), timeout=DEADLINE / 3)


@pytest.mark.paths
def test_a_frozen_peer_stalls_nobody_else(cluster):
    healthy, destination = cluster.source(), cluster.destination()
    stalled = cluster.destination(agent=destination.agent)
    worker = cluster.worker()
    unmet, met = (cluster.source(agent=cluster.agent(worker)) for _ in range(2))
    addresses = [unmet.agent.address] * 51 + [met.agent.address] * 51
    offers = [rank.offer(ready_layers=1) for rank in (unmet, met) for _ in range(51)]
    in_mid_transfer = stalled.start(offers[-1], timeout=2)
    in_mid_transfer.wait_layer(0)

    worker.freeze()
    transfers = [stalled.start(offered, timeout=2) for offered in offers[:-1]] + [in_mid_transfer]
    stalled.pool.release([offers[0].ticket, offers[51].ticket])
    assert stalled.agent.finished() == []
    destination.pull(healthy.offer())
    assert not transfers[-2].done()
    for transfer, address in zip(transfers, addresses, strict=True):
        assert_lost(error_of(transfer.wait, DEADLINE / 3), address)

    worker.thaw()
    for rank in unmet, met:
        destination.pull(rank.offer(seed=1))


def wait_in_threads(destination, offers):
    for offered in offers:
        transfer = destination.start(offered)
        threading.Thread(target=error_of, args=[transfer.wait], daemon=True).start()


def test_agents_that_wait_neither_spin_nor_poll(cluster):
    prefill, idle, waiting = cluster.worker(), cluster.shared_worker, cluster.worker()
    frozen = cluster.worker()

    def meet(decode, peers_in):
        """Eight peers, two on each path."""
        everything = {"transports": None}
        destination = cluster.destination(agent=cluster.agent(decode, **everything))
        sources = [
            cluster.source(agent=cluster.agent(peers_in, transports=[transport]), shared=shared)
            for transport in ("shm", "shm", "tcp", "grpc")
            for shared in (cluster.sidecars, True)
        ]
        for source in sources:
            destination.pull(source.offer())
        return destination, sources

    destination, sources = meet(idle, prefill)
    stalled, stuck = meet(waiting, frozen)
    offers = [source.offer() for source in stuck]
    frozen.freeze()

    waiting.call(wait_in_threads, stalled, offers)

    pids = [process.pid for process in (idle, waiting, *idle.companions, *waiting.companions)]
    eventually(lambda: all(map(usage.asleep, pids)))
    before = list(map(usage.wake_ups, pids))
    start = time.monotonic()
    time.sleep(2)
    for pid, count in zip(pids, before, strict=True):
        # A busy machine only lowers this. Each waiting thread looks for Ctrl-C now and then.
        assert usage.wake_ups(pid) - count < 300 * (time.monotonic() - start)
    eventually(lambda: all(map(usage.asleep, pids)))
    for source in sources:
        destination.pull(source.offer(seed=1))
