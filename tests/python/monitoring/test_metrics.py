"""The metrics say what happened, under labels that never grow."""

import re

import numpy as np
import pytest

import kvferry
from support.memory import HEAD_MAJOR, Spec, sized
from support.programs import ROOT
from support.ranks import MODEL, error_of
from support.scrape import counted, series, value
from support.workers import DEADLINE, eventually


def test_the_manual_lists_every_metric_and_label():
    manual = (ROOT / "docs/monitoring.md").read_text()
    with kvferry.Agent() as agent:
        text = agent.metrics()
    names = set(re.findall(r"^# TYPE (\S+)", text, re.MULTILINE))
    assert names == set(re.findall(r"^\| `(kvferry_\w+)`", manual, re.MULTILINE))
    for label in set(re.findall(r'(?:outcome|reason|mode|transport)="([^"]+)"', text)):
        assert f"`{label}`" in manual
    assert {key for key, number in series(text).items() if number} == {
        ("ready",),
        ("certificate_expiry_timestamp_seconds",),
        ("build_info", kvferry.__version__),
    }


@pytest.mark.paths
def test_both_sides_count_the_bytes_of_a_pull(cluster):
    source, same = cluster.pair()
    other = cluster.destination(Spec(HEAD_MAJOR), agent=same.agent)
    before = series(same.agent.metrics())
    reports = [
        same.pull(source.offer(40)),
        same.pull(source.offer(40), skip_tokens=16),
        other.pull(source.offer(7)),
    ]
    token_bytes = 2 * 2 * 4 * 8 * 2  # Layers, parts, heads, dim, and float16.
    relocate, convert = f"relocate/{cluster.transport}", f"convert/{cluster.transport}"
    assert counted(same.agent, "pulls_total") == {"succeeded": 3}
    assert counted(same.agent, "pulled_bytes_total") == {
        relocate: (40 + 24) * token_bytes,
        convert: 7 * token_bytes,
    }
    assert counted(source.agent, "served_bytes_total") == {cluster.transport: 71 * token_bytes}
    assert counted(same.agent, "pull_seconds_count") == {relocate: 2, convert: 1}
    assert counted(same.agent, "pull_seconds_sum")[convert] == pytest.approx(reports[2].seconds)
    assert value(same.agent, "plans") == value(source.agent, "plans") == 2
    assert series(same.agent.metrics()).keys() == before.keys()


def test_a_page_that_offers_share_is_held_once():
    def held():
        return [value(agent, name) for name in ("pools", "pool_pages", "live_offers", "pages_held")]

    with kvferry.Agent() as agent:
        pool, other = (
            agent.register("m", {"key": [np.zeros((pages, 2, 1, 1), np.float32)]})
            for pages in (10_000, 8)
        )
        first = pool.offer(pages=[0, 9999, 5000, 7], tokens=6)  # Page 7 is past the tokens.
        second = pool.offer(pages=[0, 9999, 3, 3], tokens=8)
        window = other.offer(pages=[5, 6, 0], tokens=6, first_token=4)
        assert held() == [2, 10_008, 3, 5]
        first.revoke()
        first.wait(DEADLINE)
        assert held() == [2, 10_008, 2, 4]
        other.close()
        assert (window.wait(DEADLINE), held()) == ("revoked", [1, 10_000, 1, 3])
        agent.release(second.ticket)
        assert second.wait(DEADLINE) == "released"
        assert pool.offer(pages=[1], tokens=1, lease=0.05).wait(DEADLINE) == "expired"
        assert held() == [1, 10_000, 0, 0]
        assert counted(agent, "offers_total") == {"released": 1, "expired": 1, "revoked": 2}
        assert value(agent, "offer_seconds_count") == 4
        assert value(agent, "offer_seconds_sum") >= 0.05
    assert held() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("reason", "spec", "pool", "pull"),
    [
        # Words in users' text must not decide the reason.
        ("model", Spec(), {"model": 'the tag differs"}\nlossy'}, {}),
        ("tag", Spec(), {}, {"tag": "the model differs"}),
        ("parts", Spec(parts=("model",)), {}, {}),
        ("shape", Spec(dim=24), {}, {}),
        ("shape", Spec(total_heads=6), {}, {}),
        ("type", Spec(dtype="uint8"), {}, {}),
        ("lossy", Spec(dtype="bfloat16"), {}, {}),
        ("coverage", Spec(total_layers=3), {}, {}),
        ("tokens", Spec(), {}, {"tokens": 41}),
    ],
)
def test_a_refused_pull_counts_under_its_reason(cluster, reason, spec, pool, pull):
    source, destination = cluster.source(), cluster.destination(spec, **pool)
    for _ in range(2):  # The second finds the first's negotiation.
        destination.refusal(source.offer(), **pull)
    assert counted(destination.agent, "refusals_total") == {reason: 2}
    assert counted(destination.agent, "pulls_total") == {"refused": 2}
    assert counted(destination.agent, "pulled_bytes_total") == {}
    assert counted(source.agent, "refusals_total") == {}


def test_a_pull_with_no_shared_transport_is_refused(cluster):
    destination = cluster.destination(agent=cluster.agent(transports=["grpc"]))
    destination.refusal(cluster.source().offer())
    assert counted(destination.agent, "refusals_total") == {"transport": 1}


def test_calls_that_start_nothing_count_only_as_refusals(cluster):
    agent = cluster.agent(limits=kvferry.Limits(offers=1), allow_peers=["127.0.0.2"])
    source = cluster.source(agent=agent)
    offered = source.offer()
    error_of(source.offer)
    error_of(cluster.destination(agent=agent).start, offered)
    error_of(source.pool.pull, "no ticket", pages=[0])
    agent.drain(0)
    error_of(source.offer)
    assert counted(agent, "refusals_total") == {"limit": 1, "allow_peers": 1, "draining": 1}
    assert counted(agent, "pulls_total") == {}
    assert value(agent, "ready") == 0


@pytest.mark.paths("grpc")
def test_each_failure_has_its_outcome(cluster):
    agent, relay = cluster.relayed_agent()
    source, destination = cluster.source(sized(1), agent=agent), cluster.destination(sized(1))
    expected = {}

    def fails(outcome, transfer):
        error_of(transfer.wait, DEADLINE)
        expected[outcome] = 1
        assert counted(destination.agent, "pulls_total") == expected

    revoked = source.offer(32)
    revoked.offer.revoke()
    revoked.end()
    fails("aborted", destination.start(revoked))
    fails("timeout", destination.start(source.offer(32, ready_layers=0), timeout=0.05))
    transfer = destination.start(source.offer(32, ready_layers=0))
    assert value(destination.agent, "live_pulls") == 1
    transfer.cancel()
    fails("cancelled", transfer)
    fails("failed", destination.start(source.offer(32), table=[0]))
    relay.flip_at = relay.forwarded + 10_000
    fails("damaged", destination.start(source.offer(32), verify=True))
    gone = cluster.source(sized(1))
    offered = gone.offer(32)
    gone.agent.close()
    fails("unavailable", destination.start(offered))
    assert counted(destination.agent, "refusals_total") == {}


def test_borrows_count_and_move_no_bytes(cluster):
    source, agent = cluster.source(shared=True), cluster.agent()
    with agent.borrow(source.offer().ticket, model=MODEL):
        pass
    error_of(agent.borrow, source.offer().ticket, model="another")
    error_of(agent.borrow, cluster.source(shared=False).offer().ticket, model=MODEL)
    assert counted(agent, "borrows_total") == {"succeeded": 1, "refused": 2}
    assert counted(agent, "refusals_total") == {"model": 1, "transport": 1}
    assert counted(source.agent, "served_bytes_total") == {}


def test_a_slower_transport_counts_as_a_fallback(cluster):
    decode = cluster.agent(cluster.worker(env={"UCX_POSIX_DIR": "/nonexistent"}), transports=None)
    source = cluster.source(agent=cluster.prefill_agent(transports=None))
    cluster.destination(agent=decode).pull(source.offer())
    assert counted(decode, "fallbacks_total") == {"tcp": 1}
    assert counted(source.agent, "served_bytes_total").keys() == {"tcp"}


@pytest.mark.sidecars
def test_pools_over_one_memory_count_it_once(cluster):
    agent = cluster.agent()
    shared, own = (np.frombuffer(kvferry.allocate(1 << 14), "f").reshape(8, 16, 4, 8) for _ in "ab")
    groups = [agent.register(MODEL, {name: [shared]}) for name in ("full", "window")]
    other = agent.register(MODEL, {"key": [own]})
    offers = [groups[0].offer(range(5), 80), groups[1].offer(range(5, 8), 48)]
    eventually(lambda: value(agent, "pages_held") == 8)
    assert value(agent, "pool_pages") == 16
    for pool, left in (other, 8), (groups[0], 8), (groups[1], 0):
        pool.close()
        eventually(lambda left=left: value(agent, "pool_pages") == left)
    assert all(offer.done() for offer in offers)


def test_a_session_counts_as_fallen_back_for_as_long_as_it_lasts(cluster):
    both = {"transports": ["shm", "tcp"]}
    prefill = cluster.agent(cluster.worker(env={"UCX_POSIX_DIR": "/nonexistent"}), **both)
    destination = cluster.destination(agent=cluster.agent(**both))
    destination.pull(cluster.source(agent=prefill).offer())
    assert counted(destination.agent, "fallback_sessions") == {"tcp": 1}
    prefill.close()
    eventually(lambda: counted(destination.agent, "fallback_sessions") == {})


def test_no_two_families_share_a_name_in_openmetrics(cluster):
    names = re.findall(r"^# TYPE (\w+?)(?:_total)? ", cluster.agent().metrics(), re.MULTILINE)
    assert len(names) == len(set(names)) > 15
