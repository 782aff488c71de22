"""Offers that grow, what their owners learn, and issuers that are looked up."""

import pytest

import kvferry
from support.memory import Spec, sized
from support.ranks import error_of
from support.tls import Authority
from support.workers import DEADLINE, eventually

pytestmark = pytest.mark.sidecars


@pytest.mark.paths
def test_each_chunk_moves_before_the_next_is_computed(cluster):
    spec = sized(16)
    source, destination = cluster.pair(spec)
    offered = source.offer(500, table=[], ready_tokens=0, write=False)
    expected = destination.expected(offered)
    transfer = destination.start(offered)
    table = destination.table_for(offered)
    for ready in 1, 200, 207, 499:
        source.extend(offered, ready)
        page, slot = table[(ready - 1) // spec.slots], (ready - 1) % spec.slots
        wanted = spec.views(expected[0])["value"][-1][page, slot]
        eventually(
            lambda at=(page, slot), w=wanted: (destination.parts["value"][-1][at] == w).all()
        )
        with pytest.raises(TimeoutError):
            transfer.wait_layer(0, timeout=0)
    source.extend(offered, 500)
    assert transfer.wait().bytes == 500 * 32768
    destination.assert_equals(expected)


@pytest.mark.paths
def test_the_last_chunk_can_come_by_layer(cluster):
    source, destination = cluster.pair()
    table = Spec().table(40, seed=1000)
    offered = source.offer(40, table=table[:2], ready_tokens=20)
    expected = destination.expected(offered)
    transfer = destination.start(offered)
    assert "whole block table" in error_of(offered.offer.mark_ready, 1).message
    offered.offer.extend(table, 20)
    for layer in 0, 1:
        source.write(table, 40, only_layer=layer)
        offered.offer.mark_ready(layer + 1)
        transfer.wait_layer(layer)
    transfer.wait()
    destination.assert_equals(expected)


def test_a_bad_extension_changes_nothing(cluster):
    source, destination = cluster.pair()
    offered = source.offer(40, ready_tokens=17)
    table = Spec().table(40, seed=1000)
    for pages, ready, words in [
        ([table[0], table[2], table[1]], 40, "entry 1"),
        (table[:2], 40, "need 3 pages"),
        (table, 41, "ready_tokens is 41"),
    ]:
        assert words in error_of(offered.offer.extend, pages, ready).message
    offered.offer.extend(table[:1], 3)
    source.extend(offered, 40)
    destination.pull(offered)
    assert "with ready_tokens" in error_of(source.offer().offer.extend, table, 40).message


def test_a_pull_says_that_it_waited_for_growth(cluster):
    source, destination = cluster.pair()
    offered = source.offer(40, ready_tokens=17)
    destination.pull(offered, tokens=17, keep=True)
    error = error_of(destination.start(offered, timeout=1).wait)
    assert error.code == "DEADLINE_EXCEEDED"
    assert "has not extended" in error.message


def test_extended_slots_are_held(cluster):
    agent = cluster.agent()
    rank = cluster.destination(agent=agent)
    offer = rank.pool.offer([], 40, ready_tokens=0)
    offer.extend([5], 16)
    error = rank.failure(cluster.source().offer(16), table=[5])
    assert "overwrite page 5" in error.message


def test_an_offer_is_claimed_also_by_ranks_that_need_none_of_it(cluster):
    specs = Spec().split_over(tp=2)
    sources = [cluster.source(spec) for spec in specs]
    offers = [source.offer(ready_tokens=0) for source in sources]
    first = cluster.destination(specs[0]).start(*offers)
    with pytest.raises(TimeoutError):
        first.wait(0.1)
    assert not any(offered.offer.claimed() for offered in offers)
    second = cluster.destination(specs[1]).start(*offers)
    eventually(lambda: all(offered.offer.claimed() for offered in offers))
    assert not offers[0].offer.delivered()
    for source, offered in zip(sources, offers, strict=True):
        source.extend(offered, 40)
    first.wait()
    second.wait()
    assert [(each.end(), each.offer.delivered()) for each in offers] == [("released", True)] * 2


def test_an_offer_is_delivered_only_if_every_rank_succeeded(cluster):
    source = cluster.source()
    first, second = (cluster.destination(spec) for spec in Spec().split_over(tp=2))
    for other in (
        lambda offered: second.refusal(offered, tag="another"),
        lambda offered: second.pool.release(offered.ticket),
        lambda offered: second.agent.release(offered.ticket),
    ):
        offered = source.offer()
        first.pull(offered)
        other(offered)
        assert offered.end() == "released"
        assert (offered.offer.claimed(), offered.offer.delivered()) == (True, False)


def test_a_published_issuer_is_found_until_its_pool_closes(cluster):
    source, destination = cluster.pair()
    other = cluster.source(agent=source.agent)
    lookup, address = destination.agent.lookup, source.agent.address
    assert error_of(lookup, address, "kv").code == "NOT_FOUND"
    source.pool.publish("kv")
    source.pool.publish("kv")
    assert error_of(other.pool.publish, "kv").code == "ALREADY_EXISTS"
    offered = source.offer(name="7")
    assert kvferry.ticket(lookup(address, "kv"), "7") == offered.ticket
    source.pool.close()
    other.pool.publish("kv")
    assert lookup(address, "kv") == other.pool.issuer


def test_a_lookup_keeps_to_tls_and_allow_peers(cluster, tmp_path):
    tls = Authority(tmp_path).tls("both")
    source = cluster.source(agent=cluster.prefill_agent(tls=tls))
    source.pool.publish("kv")
    address = source.agent.address
    assert cluster.agent(tls=tls).lookup(address, "kv", timeout=DEADLINE) == source.pool.issuer
    assert error_of(cluster.agent().lookup, address, "kv").code == "UNAVAILABLE"
    narrow = cluster.agent(tls=tls, allow_peers=["10.0.0.0/8"])
    assert error_of(narrow.lookup, address, "kv").code == "PERMISSION_DENIED"
