"""Past a limit, work is refused at once, and accepted again when there is room."""

import numpy as np
import pytest

import kvferry
from kvferry import Limits
from support.memory import sized
from support.ranks import error_of
from support.workers import DEADLINE, eventually


def assert_exhausted(error, word):
    assert error.code == "RESOURCE_EXHAUSTED", error
    assert word in error.message


def test_live_offers_are_limited(cluster):
    source = cluster.source(agent=cluster.prefill_agent(limits=Limits(offers=3)))
    offers = [source.offer() for _ in range(3)]
    assert_exhausted(error_of(source.offer), "offers")
    cluster.destination().pull(offers[0])
    assert offers[0].end() == "released"
    source.offer()


def test_pulls_in_flight_are_limited(cluster):
    source = cluster.source()
    destination = cluster.destination(agent=cluster.agent(limits=Limits(pulls=2)))
    transfers = [destination.start(source.offer(ready_layers=0)) for _ in range(2)]
    offered = source.offer()
    assert_exhausted(error_of(destination.start, offered), "pulls")
    transfers[0].cancel()
    error_of(transfers[0].wait)
    destination.pull(offered)


def test_incoming_peers_are_limited(cluster):
    source = cluster.source(agent=cluster.prefill_agent(limits=Limits(peers=2)))
    first, second, third = (cluster.destination() for _ in range(3))
    for destination in first, second:
        destination.pull(source.offer())
    refused = source.offer()
    assert_exhausted(third.failure(refused), "peers")
    second.pull(source.offer())
    first.agent.close()
    # The third takes the place by itself, to release the offer that it could not pull.
    assert refused.offer.wait(DEADLINE) == "released"
    third.pull(source.offer())


def test_outgoing_peers_are_limited(cluster):
    destination = cluster.destination(agent=cluster.agent(limits=Limits(peers=1)))
    busy = cluster.source().offer(ready_layers=0)
    transfer = destination.start(busy)
    assert_exhausted(destination.failure(cluster.source().offer()), "peers")
    busy.offer.mark_ready(layers=2)
    transfer.wait(DEADLINE)


def test_early_arrivals_are_limited(cluster):
    source = cluster.source(agent=cluster.prefill_agent(limits=Limits(early_arrivals=2)))
    pool, issuer = cluster.destination().pool, source.pool.issuer
    *waiting, extra = (
        pool.pull(kvferry.ticket(issuer, str(page)), pages=[page], timeout=DEADLINE)
        for page in range(3)
    )
    assert_exhausted(error_of(extra.wait), "wait for their offers")
    for page, transfer in enumerate(waiting):
        source.offer(16, name=str(page))
        transfer.wait()


def test_tickets_in_one_pull_are_limited(cluster):
    source, destination = cluster.pair()
    issuer = source.pool.issuer
    tickets = [kvferry.ticket(issuer, str(number)) for number in range(100_000)]
    assert_exhausted(error_of(destination.pool.pull, tickets, pages=[0]), "tickets")


@pytest.mark.paths("grpc")
def test_a_short_prompt_does_not_wait_behind_a_long_one(cluster):
    spec = sized(128)
    agent, relay = cluster.relayed_agent()
    source, destination = cluster.source(spec, agent=agent), cluster.destination(spec)
    other = cluster.destination(sized(1), agent=destination.agent)
    short = source.offer(16)

    relay.bytes_per_second = 32 << 20
    long = destination.start(source.offer(spec.pages * spec.slots, write=False))
    eventually(lambda: relay.forwarded > 1 << 20)
    other.pull(short)
    assert relay.forwarded < 64 << 20
    relay.bytes_per_second = None
    long.wait()


@pytest.mark.paths
def test_many_pulls_at_once_all_arrive_in_bounded_staging(cluster):
    spec = sized(1).but(pages=256)
    source, destination = cluster.pair(spec)
    offered = source.offer(16)
    transfers = [destination.start(offered, table=[page], keep=True) for page in range(256)]
    for transfer in transfers:
        for side in source, destination:
            assert side.agent.stats()["staging_bytes"] <= 64 << 20
        transfer.wait()
    for layer, view in enumerate(destination.parts["value"]):
        assert (view.view("float16") == spec.values("value", layer, 16, 0)).all()


@pytest.mark.sidecars
def test_names_are_limited_when_the_offer_is_made(cluster):
    source = cluster.source(agent=cluster.prefill_agent(limits=kvferry.Limits(names=3)))
    destination = cluster.destination()
    for number in range(3):
        destination.pull(source.offer(name=str(number)))
    assert_exhausted(error_of(source.offer, name="3"), "names")


@pytest.mark.parametrize(
    "pages",
    [range(2**40), range(2**70), np.broadcast_to(np.int64(0), 2**40)],
    ids=["long", "longer", "array"],
)
def test_a_vast_block_table_is_refused_before_it_is_read(cluster, pages):
    pool = cluster.source(agent=cluster.agent()).pool
    assert "the block table has" in error_of(pool.offer, pages, 5).message
