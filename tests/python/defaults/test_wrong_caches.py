"""Mistakes and accidents that could end in a wrong cache, and a success."""

import numpy as np
import pytest

import kvferry
from support.memory import Spec
from support.ranks import MODEL, error_of
from support.workers import DEADLINE, eventually

pytestmark = pytest.mark.sidecars


def layers(count, dtype=np.float16):
    shape = count, 4, 16, 2, 8
    memory = kvferry.allocate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype).reshape(shape)


def whole(agent, keys, **options):
    return agent.register(MODEL, {"key": list(keys)}, **options)


@pytest.mark.paths("mapped")
def test_a_layer_is_reported_only_once_its_source_confirms_it(cluster):
    prefill, decode = cluster.worker(), cluster.worker()
    source = cluster.source(agent=cluster.agent(prefill))
    destination = cluster.destination(agent=cluster.agent(decode))
    destination.pull(source.offer())
    offered = source.offer(ready_layers=0)
    transfer = destination.start(offered)
    eventually(offered.offer.claimed)

    # Decode hears that the layers are ready only once they hold the next request.
    decode.freeze()
    sent = source.agent.stats()["messages_sent"]
    offered.offer.mark_ready(2)
    eventually(lambda: source.agent.stats()["messages_sent"] > sent)
    offered.offer.revoke()
    assert offered.end() == "revoked"
    source.fill(0)
    decode.thaw()
    assert error_of(transfer.wait_layer, 0, DEADLINE).code == "ABORTED"


def test_ranks_need_a_shard(cluster):
    agent = cluster.agent()
    assert "Shard()" in error_of(whole, agent, layers(2), rank=1, ranks=2).message
    whole(agent, layers(2), rank=1, ranks=2, shard=kvferry.Shard())


def test_whole_models_are_alone_and_alike(cluster, tmp_path):
    agent, keys = cluster.agent(), layers(2)
    destination = whole(agent, keys)
    two, other, four = (whole(agent, layers(count)) for count in (2, 2, 4))
    keys[:] = 7
    for sources, words in ([two, other], "shard"), ([four], "layer"):
        tickets = [source.offer([0], 16).ticket for source in sources]
        error = error_of(lambda t=tickets: destination.pull(t, [0]).wait(DEADLINE))
        assert (error.code, words in error.message) == ("FAILED_PRECONDITION", True), error
    four.save(tmp_path / "four", [0], 16)
    assert error_of(destination.load, tmp_path / "four", [0]).code == "FAILED_PRECONDITION"
    assert (keys == 7).all()


def test_two_requests_of_one_pool_do_not_mix(cluster, tmp_path):
    source, destination = cluster.pair()
    offers = [source.offer(16, table=[page], seed=page) for page in (0, 1)]
    assert "pool" in destination.refusal(*offers)

    half = cluster.source(Spec(heads=2, ranks=2), agent=cluster.agent())
    assert "tag" in error_of(half.pool.save, tmp_path / "half", [0], 16).message


def test_offered_slots_cannot_be_written_and_their_neighbours_can(cluster, tmp_path):
    agent, keys, incoming = cluster.agent(), layers(2), layers(2)
    pool, other = whole(agent, keys), whole(agent, incoming)
    keys[:], incoming[:] = 1, 2
    other.save(tmp_path / "other", [0], 16)
    offer = pool.offer([3], 10)
    ticket = other.offer([0], 16).ticket
    for write in (
        lambda: pool.pull(ticket, [3], keep=True).wait(DEADLINE),
        lambda: pool.pull(ticket, [3], skip_tokens=9, keep=True).wait(DEADLINE),
        lambda: pool.load(tmp_path / "other", [3]),
    ):
        error = error_of(write)
        assert (error.code, "offer" in error.message) == ("FAILED_PRECONDITION", True)
    assert (keys == 1).all()

    pool.pull(ticket, [3], skip_tokens=10, keep=True).wait(DEADLINE)
    assert (keys[:, 3, :10] == 1).all()
    assert (keys[:, 3, 10:] == 2).all()
    offer.revoke()
    offer.wait(DEADLINE)
    pool.pull(ticket, [3]).wait(DEADLINE)
    assert (keys[:, 3] == 2).all()


def test_scales_cover_every_narrow_part(cluster):
    parts = {name: list(layers(1, np.int8)) for name in ("key", "value")}
    agent = cluster.agent()
    error = error_of(agent.register, MODEL, parts, scales={"key": [0.5]})
    assert all(word in error.message for word in ("value", "1.0"))
    agent.register(MODEL, parts, scales={"key": [0.5], "value": [1.0]})


def test_an_engine_that_polls_loses_no_result():
    with kvferry.Agent() as agent:
        pool, made = whole(agent, layers(1)), 0
        agent.finished()
        while made < 300_000:
            try:
                pool.offer([0], 1).revoke()
            except kvferry.Error as error:
                if "finished" in error.message:
                    break
            else:
                made += 1
        assert 2**18 <= made < 300_000
        eventually(lambda: agent.stats()["offers"] == 0)
        results = []
        eventually(lambda: results.extend(agent.finished()) or len(results) == made)
        pool.offer([0], 1)
