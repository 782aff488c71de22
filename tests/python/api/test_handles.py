"""Offers and transfers as Python objects."""

import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

import kvferry
from support.ranks import error_of
from support.workers import DEADLINE, eventually

pytestmark = pytest.mark.sidecars


@pytest.fixture
def pair(cluster):
    """Both in this process, on one agent."""
    agent = cluster.agent()
    return cluster.source(agent=agent), cluster.destination(agent=agent)


def test_finished_gives_each_handle_once_and_the_very_same(pair):
    source, destination = pair
    offered = source.offer()
    transfer = destination.start(offered)
    eventually(lambda: transfer.done() and offered.offer.done())
    assert {id(handle) for handle in source.agent.finished()} == {id(transfer), id(offered.offer)}
    assert source.agent.finished() == []
    assert len({transfer, offered.offer, transfer}) == 2


def test_finished_leaves_out_what_wait_has_returned(pair):
    source, destination = pair
    offered = source.offer()
    destination.pull(offered)
    destination.refusal(refused := source.offer(tag="other"))
    assert offered.end() == refused.end() == "released"
    assert source.agent.finished() == []


def test_work_goes_on_when_its_handle_is_dropped(pair):
    source, destination = pair
    offered = source.offer().detached()
    expected = destination.expected(offered)
    destination.start(offered)
    ended = []
    eventually(lambda: ended.extend(source.agent.finished()) or len(ended) == 2)
    assert {type(handle) for handle in ended} == {kvferry.Offer, kvferry.Transfer}
    destination.assert_equals(expected)


def test_a_wait_can_time_out_while_the_work_goes_on(pair):
    source, destination = pair
    offered = source.offer(ready_layers=0)
    before = time.monotonic()
    transfer = destination.start(offered)
    started = time.monotonic()
    for wait in offered.offer.wait, transfer.wait, lambda timeout: transfer.wait_layer(0, timeout):
        for timeout in 0, 0.15:
            with pytest.raises(TimeoutError):
                wait(timeout=timeout)
    assert offered.ticket not in repr(offered.offer)

    ready = time.monotonic()
    offered.offer.mark_ready(layers=2)
    report = transfer.wait(DEADLINE)
    ended = time.monotonic()
    assert report == transfer.wait(timeout=0)
    assert (report.mode, report.transport, report.sources) == ("relocate", "shm", 1)
    assert report.reason
    assert ready - started <= report.seconds <= ended - before  # It counts the wait for the source.


def test_a_failure_is_raised_by_every_wait(pair):
    source, destination = pair
    transfer = destination.start(source.offer(ready_layers=0))
    transfer.cancel()
    assert [error_of(transfer.wait).code for _ in range(2)] == ["CANCELLED"] * 2


def test_a_stream_is_an_integer_or_has_one(pair):
    source, _ = pair
    for stream in 2**64, types.SimpleNamespace(cuda_stream=2**64):
        assert "stream is out of range" in error_of(source.offer, stream=stream).message


@pytest.mark.paths
def test_many_threads_share_one_agent(cluster):
    prefill, decode = cluster.agent(), cluster.agent()

    def work(seed):
        source, destination = cluster.source(agent=prefill), cluster.destination(agent=decode)
        for tokens in range(1, 200, 10):
            offered = source.offer(tokens, seed=seed)
            destination.pull(offered)
            assert offered.end() == "released"
        source.pool.close()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
    assert decode.stats()["pulls_succeeded"] == prefill.stats()["offers_released"] == 160
