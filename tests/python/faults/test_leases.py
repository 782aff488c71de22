"""Every offer ends exactly once, and no pull succeeds with pages that had been freed."""

import collections
import dataclasses
import time

import pytest

import kvferry
from support.memory import NAN, SENTINEL, Spec, sized
from support.ranks import Offered, error_of
from support.workers import DEADLINE, eventually

pytestmark = [pytest.mark.paths, pytest.mark.sidecars]


def named(source, name, tokens=40):
    """The offer that the source has yet to make."""
    return Offered(source.specs, tokens, 0, kvferry.ticket(source.pool.issuer, name), None)


def test_a_pull_after_the_lease_fails(cluster):
    source, destination = cluster.pair()
    offered = source.offer(lease=0.3)
    assert offered.end() == "expired"
    source.fill(0)
    error = destination.failure(offered)
    assert error.code == "ABORTED"
    assert "expired" in error.message


def restore_and_offer(source, original, lease):
    source.buffers[0][:] = original.buffers[0]
    source.upload()
    spec = source.specs[0]
    return source.offer(spec.pages * spec.slots, write=False, lease=lease)


def end_and_overwrite(source, offer, revoke_after):
    if revoke_after is not None:
        time.sleep(revoke_after)
        offer.revoke()
    offer.wait()
    source.fill(NAN)


def test_no_pull_succeeds_with_pages_that_were_reused(cluster):
    spec = sized(2)
    source, destination = cluster.pair(spec)
    original = cluster.source(spec, agent=source.agent)
    expected = destination.expected(original.offer(spec.pages * spec.slots))
    worker = source.worker

    # Each kind of ending moves towards the moment at which a pull finishes.
    delays = {"expiry": 0.002, "revoke": 0.002}
    outcomes = collections.Counter()
    for kind in [*delays] * 100:
        destination.fill(SENTINEL)
        lease = delays[kind] if kind == "expiry" else DEADLINE
        offered = worker.call(restore_and_offer, source, original, lease)
        revoke_after = delays[kind] if kind == "revoke" else None
        worker.start(end_and_overwrite, source, offered.offer, revoke_after)
        try:
            destination.start(offered).wait()
        except kvferry.Error as error:
            outcomes[error.code] += 1
            delays[kind] *= 1.3
        else:
            destination.assert_equals(expected)
            outcomes["OK"] += 1
            delays[kind] /= 1.3
        worker.result()
    assert set(outcomes) == {"OK", "ABORTED"}, outcomes
    assert min(outcomes.values()) >= 20, outcomes


def test_offers_that_nobody_pulls_end_when_every_rank_has_released(cluster):
    source = cluster.source()
    known, stranger = (cluster.destination(spec) for spec in Spec().split_over(tp=2))
    known.pull(source.offer(), keep=True)
    *unwanted, last = [source.offer() for _ in range(100)]

    known.pool.release([last.ticket, last.ticket])
    known.pool.release(last.ticket)
    for rank in known, stranger:
        rank.pool.release([offered.ticket for offered in unwanted])
    assert {offered.end() for offered in unwanted} == {"released"}
    assert not last.offer.done()
    stranger.pull(last)
    assert last.end() == "released"


def test_a_router_releases_for_all_ranks(cluster):
    source = cluster.source()
    offered = source.offer()
    cluster.destination(Spec().split_over(tp=2)[0]).pull(offered)
    cluster.agent().release(offered.ticket)
    assert offered.end() == "released"


def test_only_renewal_moves_a_lease(cluster):
    source, destination = cluster.pair()
    renewed, neglected = source.offer(lease=1.5), source.offer(lease=1.5)
    destination.pull(neglected, keep=True)
    while not neglected.offer.done():
        destination.agent.renew([renewed.ticket])
        time.sleep(0.05)
    assert neglected.end() == "expired"
    destination.pull(renewed)  # Its first lease ended before the other one.
    assert renewed.end() == "released"


def test_keep_leaves_the_offer_for_another_reader(cluster):
    source, destination = cluster.pair()
    offered = source.offer()
    destination.pull(offered, keep=True)
    destination.refusal(offered, keep=True, tag="other")
    destination.pull(offered, table=[1, 2, 3])
    assert offered.end() == "released"
    assert destination.failure(offered).code == "ABORTED"


def test_a_pull_waits_for_its_named_offer(cluster):
    source, destination = cluster.pair()
    early = named(source, "request-1")
    expected = destination.expected(early)
    transfer = destination.start(early)
    with pytest.raises(TimeoutError):
        transfer.wait(0.1)

    offered = source.offer(name="request-1")
    assert offered.ticket == early.ticket != named(source, "request-2").ticket
    transfer.wait(DEADLINE)
    destination.assert_equals(expected)
    assert offered.end() == "released"


def test_a_named_offer_that_never_comes_times_out(cluster):
    source, destination = cluster.pair()
    assert destination.failure(named(source, "late"), timeout=0.2).code == "DEADLINE_EXCEEDED"
    assert source.offer(name="late").end() == "released"


def test_a_release_can_come_before_its_named_offer(cluster):
    source, destination = cluster.pair()
    destination.pool.release(named(source, "aborted").ticket)
    destination.pull(source.offer())
    assert source.offer(name="aborted").end() == "released"


def test_a_name_is_used_once(cluster):
    source = cluster.source()
    offered = source.offer(name="once")
    assert error_of(source.offer, name="once").code == "ALREADY_EXISTS"
    offered.offer.revoke()
    assert offered.end() == "revoked"
    assert error_of(source.offer, name="once").code == "ALREADY_EXISTS"


def test_a_ticket_from_another_pool_of_the_agent_gets_nothing(cluster):
    source, destination = cluster.pair()
    other = cluster.source(agent=source.agent)
    offered = source.offer(name="same")
    wrong = dataclasses.replace(offered, ticket=named(other, "same").ticket)
    assert destination.failure(wrong, timeout=0.2).code == "DEADLINE_EXCEEDED"
    destination.pull(offered)


def test_early_layers_arrive_while_later_ones_are_computed(cluster):
    spec = Spec(total_layers=14, layers=(10, 11, 12, 13))
    source, destination = cluster.pair(spec)
    offered = source.offer(ready_layers=0, write=False, table=[4, 8, 1])
    expected = destination.expected(offered)
    transfer = destination.start(offered)

    for count, layer in enumerate(spec.layers, start=1):
        with pytest.raises(TimeoutError):
            transfer.wait_layer(layer, timeout=0.05)
        source.write([4, 8, 1], 40, only_layer=layer)
        offered.offer.mark_ready(layers=count)
        transfer.wait_layer(layer, timeout=DEADLINE)
        for part, views in spec.views(expected[0]).items():
            assert (destination.parts[part][count - 1] == views[count - 1]).all()
    transfer.wait(DEADLINE)
    destination.assert_equals(expected)
    assert error_of(transfer.wait_layer, 3).code == "INVALID_ARGUMENT"


def test_waiting_for_a_layer_ends_with_the_pull(cluster):
    source, destination = cluster.pair()
    offered = source.offer(ready_layers=1)
    transfer = destination.start(offered)
    transfer.wait_layer(0, timeout=DEADLINE)
    offered.offer.revoke()
    assert error_of(transfer.wait_layer, 1, timeout=DEADLINE).code == "ABORTED"
    eventually(lambda: source.agent.stats()["offers"] == destination.agent.stats()["pulls"] == 0)
