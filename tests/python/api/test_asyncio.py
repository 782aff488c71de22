"""Awaiting offers and pulls, their callbacks, and their labels."""

import asyncio
import logging
import queue
import random
import threading

import numpy as np
import pytest

import kvferry
from support.ranks import error_of
from support.workers import DEADLINE, eventually

SENT = np.arange(1, 1 + 64 * 16 * 8 * 64, dtype=np.float32).reshape(64, 16, 8, 64)


@pytest.fixture
def pools():
    with kvferry.Agent() as prefill, kvferry.Agent(transports=["tcp"]) as decode:
        got = np.zeros_like(SENT)
        yield prefill.register("m", {"key": [SENT]}), decode.register("m", {"key": [got]}), got


def test_cancelled_pulls_never_write_late_and_take_no_thread_each(pools):
    source, destination, got = pools
    dice, threads, outcomes = random.Random(0), set(), []

    async def serve(pages):
        for _ in range(125):
            theirs = dice.sample(range(64), len(pages))
            offer = source.offer(theirs, 16 * len(pages))
            pull = asyncio.ensure_future(destination.pull(offer.ticket, pages))
            if dice.random() < 1 / 3:
                await asyncio.sleep(dice.random() / 1000)
                while pull.cancel():  # Again and again, as an impatient caller might.
                    await asyncio.sleep(0)
            try:
                await pull
            except asyncio.CancelledError:
                got[pages] = -1  # The next request's.
                assert await offer == "released"
                assert (got[pages] == -1).all()
            else:
                assert (got[pages] == SENT[theirs]).all()
            outcomes.append(pull.cancelled())
            threads.update(thread.name for thread in threading.enumerate())

    async def main():
        await asyncio.gather(*(serve(list(range(8 * n, 8 * n + 8))) for n in range(8)))

    before = {thread.name for thread in threading.enumerate()}
    asyncio.run(main())
    assert len(outcomes) == 1000
    assert any(outcomes)
    assert threads - before <= {"kvferry-callbacks"}


def test_a_timeout_and_a_block_stop_the_work(pools):
    source, destination, _ = pools

    async def main():
        offer = source.offer([0], 16, ready_layers=0)
        pull = destination.pull(offer.ticket, [0], keep=True)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(pull, 0.01)
        assert error_of(pull.wait, 0).code == "CANCELLED"
        async with offer:
            assert not offer.done()
        assert offer.wait(0) == "revoked"
        with pytest.raises(kvferry.Error, match="ABORTED"):
            await destination.pull(offer.ticket, [0])

    asyncio.run(main())


def test_callbacks_run_once_each_whatever_another_does(pools, caplog):
    offer, seen = pools[0].offer([0], 16), queue.Queue()
    offer.add_done_callback(lambda _: 1 / 0)
    offer.add_done_callback(seen.put)
    assert seen.empty()
    offer.revoke()
    assert seen.get(timeout=DEADLINE) is offer
    offer.add_done_callback(lambda _: seen.put(threading.current_thread().name))
    assert seen.get(timeout=DEADLINE) == "kvferry-callbacks"
    assert "ZeroDivisionError" in caplog.text


def test_finished_waits_for_the_first():
    with kvferry.Agent() as agent:
        pool = agent.register("m", {"key": [SENT]})
        assert agent.finished(timeout=0.01) == []
        pool.offer([0], 9, first_token=2, lease=0.05, label="request-44")
        (offer,) = agent.finished(timeout=None)
        assert (offer.label, offer.first_token, offer.tokens) == ("request-44", 2, 9)
        assert repr(offer) == "<kvferry.Offer 'request-44', done>"


@pytest.mark.sidecars
def test_a_label_is_in_errors_but_not_in_metrics(cluster):
    source, destination = cluster.pair()
    pull = destination.start(source.offer(), tag="another", label="request\n44")
    assert error_of(pull.wait).message.startswith('"request\\x0a44": ')
    assert "x0a44" not in destination.agent.metrics()


def test_a_label_is_in_logs(pools, caplog):
    caplog.set_level(logging.INFO, "kvferry")
    assert pools[0].offer([0], 16, lease=0.01, label="request-44").wait() == "expired"
    eventually(lambda: 'offer "request-44" of pool' in caplog.text)


def test_a_pool_shows_how_it_was_understood():
    import ml_dtypes
    import torch

    with kvferry.Agent() as agent:
        parts = {part: [np.zeros((3, 16, 4, 8), np.uint8)] for part in ("key", "value")}
        types = {"key": torch.float8_e4m3fn, "value": np.dtype(np.int8)}
        pool = agent.register(
            "m", parts, shard=kvferry.Shard(layers=[7]), rank=0, ranks=1, dtype=types
        )
        assert (pool.model, pool.pages, pool.page_size) == ("m", 3, 16)
        assert pool.parts["value"] == {7: ("int8", (3, 16, 4, 8))}
        assert "3 pages of 16 tokens, 'key': 1 layers of float8_e4m3 [4, 8]" in repr(pool)
        with pytest.raises(TypeError, match="a dtype that Hurray has"):
            agent.register("m", parts, dtype=ml_dtypes.float8_e4m3)  # Not Hurray's of that name.
