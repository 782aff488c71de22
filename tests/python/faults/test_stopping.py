"""Cancels, timeouts, drains and closes: once a pull is final, its pages are never written."""

import pytest

import kvferry
from support.memory import sized
from support.ranks import error_of
from support.workers import DEADLINE, eventually

pytestmark = pytest.mark.sidecars

REUSED = 0xC3


def assert_no_late_write(cluster, source, destination, offered, closed=False):
    assert offered.end() == "released"
    # A whole pull into another pool outlasts whatever was still on its way.
    other = cluster.destination(*destination.specs, agent=None if closed else destination.agent)
    other.start(source.offer(offered.tokens, write=False)).wait(DEADLINE)
    assert destination.holds_only(REUSED)


@pytest.mark.paths("grpc")
@pytest.mark.parametrize("code", ["CANCELLED", "DEADLINE_EXCEEDED"])
def test_pages_can_be_reused_after_a_slow_pull_is_stopped(cluster, code):
    spec = sized(64)
    agent, relay = cluster.relayed_agent()
    source, destination = cluster.source(spec, agent=agent), cluster.destination(spec)
    offered = source.offer(spec.pages * spec.slots, write=False)

    relay.bytes_per_second = 16 << 20
    transfer = destination.start(offered, timeout=DEADLINE if code == "CANCELLED" else 1)
    eventually(lambda: relay.forwarded > 2 << 20 or transfer.done())
    if code == "CANCELLED":
        transfer.cancel()
    assert error_of(transfer.wait).code == code

    destination.fill(REUSED)
    relay.bytes_per_second = None
    assert_no_late_write(cluster, source, destination, offered)


@pytest.mark.paths
@pytest.mark.parametrize("code", ["CANCELLED", "DEADLINE_EXCEEDED"])
def test_pages_can_be_reused_though_a_frozen_source_wakes(cluster, code):
    spec, worker = sized(64), cluster.worker()
    source, destination = (
        cluster.source(spec, agent=cluster.agent(worker)),
        cluster.destination(spec),
    )
    offered = source.offer(spec.pages * spec.slots, write=False, ready_layers=7)

    transfer = destination.start(offered, timeout=DEADLINE if code == "CANCELLED" else 1.5)
    transfer.wait_layer(0)
    worker.freeze()
    if code == "CANCELLED":
        transfer.cancel()
    assert error_of(transfer.wait, DEADLINE).code == code

    destination.fill(REUSED)
    worker.thaw()
    offered.offer.mark_ready(layers=8)
    assert_no_late_write(cluster, source, destination, offered)


@pytest.mark.paths
@pytest.mark.parametrize("what", ["pool", "agent"])
def test_closing_a_destination_cancels_its_pulls_and_releases(cluster, what):
    spec = sized(32)
    source, destination = cluster.pair(spec)
    offered = source.offer(spec.pages * spec.slots, write=False, ready_layers=7)
    transfer = destination.start(offered)
    transfer.wait_layer(0)

    getattr(destination, what).close()
    assert transfer.done()
    destination.fill(REUSED)
    assert error_of(transfer.wait).code == "CANCELLED"
    assert_no_late_write(cluster, source, destination, offered, closed=what == "agent")


@pytest.mark.paths
@pytest.mark.parametrize("what", ["pool", "agent"])
def test_closing_a_source_revokes_its_offers(cluster, what):
    spec = sized(32)
    source, destination = cluster.pair(spec)
    idle = source.offer(1)
    busy = source.offer(spec.pages * spec.slots, write=False, ready_layers=7)
    transfer = destination.start(busy)
    transfer.wait_layer(0)

    getattr(source, what).close()
    assert idle.offer.wait(0) == busy.offer.wait(0) == "revoked"
    assert error_of(transfer.wait, DEADLINE / 2).code in ("ABORTED", "UNAVAILABLE")


@pytest.mark.paths
def test_draining_refuses_new_work_and_lets_the_rest_finish(cluster):
    source, destination = cluster.pair()
    under_way, not_yet_pulled = source.offer(ready_layers=1), source.offer()
    expected = destination.expected(under_way)
    transfer = destination.start(under_way)

    assert not source.agent.drain(timeout=0.05)
    assert not destination.agent.drain(timeout=0)
    assert "drain" in error_of(source.offer).message
    assert "drain" in error_of(destination.start, not_yet_pulled).message

    under_way.offer.mark_ready(layers=2)
    assert destination.agent.drain(timeout=DEADLINE)
    transfer.wait(0)
    destination.assert_equals(expected)
    cluster.destination().pull(not_yet_pulled)
    assert source.agent.drain(timeout=DEADLINE)
    assert under_way.end() == not_yet_pulled.end() == "released"


def test_no_pull_waits_for_a_named_offer_that_a_drain_rules_out(cluster):
    source, destination = cluster.pair()
    tickets = [kvferry.ticket(source.pool.issuer, name) for name in ("before", "after")]
    early = destination.pool.pull(tickets[0], pages=[0], timeout=4 * DEADLINE)
    destination.pull(source.offer())  # By now the early pull has arrived.

    if cluster.sidecars:
        source.agent.worker.companions[0].drain().communicate(timeout=DEADLINE)
    else:
        assert source.agent.drain(DEADLINE)
    for transfer in early, destination.pool.pull(tickets[1], pages=[0], timeout=4 * DEADLINE):
        error = error_of(transfer.wait, DEADLINE)
        assert (error.code, "draining" in error.message) == ("ABORTED", True)


def test_draining_ends_with_the_last_lease(cluster):
    source = cluster.source()
    offered = source.offer(lease=0.2)
    assert source.agent.drain(DEADLINE)
    assert offered.offer.wait(0) == "expired"
