"""Bad input gets an error that names the cause, and nothing is written."""

import math
import socket

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import kvferry
from kvferry import Shard
from support.ranks import MODEL, error_of
from support.workers import DEADLINE


def layer(shape=(4, 16, 4, 8), dtype=np.float16):
    return np.zeros(shape, dtype)


def assert_invalid(error, *words):
    assert error.code == "INVALID_ARGUMENT", error
    assert all(word in error.message for word in words), error


def cases(*rows):
    return pytest.mark.parametrize(("options", "word"), rows, ids=[row[1] for row in rows])


RANKED = {"rank": 0, "ranks": 1}


@cases(
    ({"model": ""}, "model"),
    ({"model": "\ud800"}, "Unicode"),
    ({"parts": {"key": [layer((4, 16, 8))]}}, "axes"),
    ({"parts": {"key": [layer((4, 16, 4, 2, 2, 2))]}}, "axes"),
    ({"parts": {"key": [layer((4, 0, 4, 8))]}}, "key"),
    ({"parts": {"key": [layer(), layer((4, 8, 4, 8))]}}, "slot"),
    ({"parts": {"key": [layer()], "value": [layer((5, 16, 4, 8))]}}, "page"),
    ({"parts": {"key": [layer(dtype=object)]}}, "DLPack"),
    ({"parts": {"key": [layer(dtype=">f2")]}}, "byte order"),
    ({"parts": {"key": [layer(dtype=ml_dtypes.float8_e4m3fnuz)]}}, "float8_e4m3fnuz"),
    ({"dtype": "float32"}, "16 bits"),
    ({"dtype": "int4"}, "8-bit"),
    ({"dtype": "float17"}, "float17"),
    ({"dtype": {"keys": "bfloat16"}}, "keys"),
    ({"shard": Shard()}, "rank"),
    ({"shard": Shard(layers=[0, 1]), **RANKED}, "layers"),
    ({"shard": Shard(layers=[-1]), **RANKED}, "layer"),
    ({"shard": Shard(layers=[3, 3]), "parts": {"key": [layer(), layer()]}, **RANKED}, "layer 3"),
    ({"shard": Shard(first_head=2, total_heads=4), **RANKED}, "head"),
    ({"shard": Shard(total_heads=0), **RANKED}, "total_heads"),
    ({"shard": {}, **RANKED}, "lacks"),
    ({"rank": 2, "ranks": 2}, "rank"),
    ({"rank": 0, "ranks": 2**40}, "ranks"),
    ({"scales": {"key": []}}, "entries"),
    ({"scales": {"key": [[1, 2, 3]]}}, "scale"),
    ({"scales": {"key": [0]}}, "scale"),
    ({"scales": {"key": [1e300]}}, "scale"),
    ({"scales": {"key": [math.nan]}}, "NaN"),
    ({"scales": {"value": [1]}}, "value"),
)
def test_a_bad_pool_is_not_registered(cluster, options, word):
    options = {"model": MODEL, "parts": {"key": [layer()]}} | options
    assert_invalid(error_of(cluster.agent().register, **options), word)


@cases(
    ({"pages": [0, 1, 32]}, "32"),
    ({"pages": [0, -1, 2]}, "-1"),
    ({"pages": [0, 1, 2**70]}, "pages[2]"),
    ({"pages": np.uint64([0, 1, 2**63])}, "page"),
    ({"pages": [0, 1]}, "40"),
    ({"pages": np.zeros((3, 1), int)}, "one axis"),
    ({"tokens": -1}, "tokens"),
    ({"tokens": 2**63 - 1}, "tokens"),
    ({"tokens": 2**63}, "tokens"),
    ({"first_token": 41}, "first_token"),
    ({"first_token": -1}, "first_token"),
    ({"lease": 0}, "lease"),
    ({"lease": math.nan}, "lease"),
    ({"ready_layers": 3}, "ready_layers"),
    ({"stream": -1}, "stream"),
)
def test_a_bad_offer_is_not_made(cluster, options, word):
    rank = cluster.destination()
    assert_invalid(error_of(rank.pool.offer, **{"pages": [0, 1, 2], "tokens": 40} | options), word)
    assert rank.agent.stats()["offers"] == 0


@cases(
    ({"table": [0, 1, 32]}, "32"),
    ({"table": [0, -1, 2]}, "-1"),
    ({"table": [7, 1, 7]}, "7"),
    ({"table": [0, 1]}, "40"),
    ({"tokens": -1}, "tokens"),
    ({"skip_tokens": -1}, "skip_tokens"),
    ({"first_token": -1}, "first_token"),
    ({"timeout": -1}, "timeout"),
)
def test_a_bad_pull_writes_nothing(cluster, options, word):
    source, destination = cluster.pair()
    assert_invalid(destination.failure(source.offer(), **options), word)
    destination.pull(source.offer())


@cases(
    ({"listen": "127.0.0.1"}, "listen"),
    ({"listen": "127.0.0.1:70000"}, "70000"),
    ({"transports": []}, "transport"),
    ({"transports": ["udp"]}, "udp"),
    ({"allow_peers": ["127.0.0.0/99"]}, "127.0.0.0/99"),
    ({"copy_threads": -1}, "copy_threads"),
    ({"limits": kvferry.Limits(offers=-1)}, "limit"),
)
def test_bad_agent_options_are_named(options, word):
    assert_invalid(error_of(kvferry.Agent, **options), word)


def test_a_port_in_use_is_named(cluster):
    taken = cluster.agent().listen_address
    assert taken in error_of(kvferry.Agent, listen=taken).message


def test_wrong_python_types_are_type_errors(cluster):
    rank = cluster.destination()
    agent, pool = rank.agent, rank.pool
    calls = {
        "positional": lambda: kvferry.Agent("127.0.0.1:0"),
        "tls": lambda: kvferry.Agent(tls="cert.pem"),
        "model": lambda: agent.register(model=b"m", parts={}),
        "parts": lambda: agent.register(model="m", parts=[layer()]),
        "per-layer": lambda: agent.register(model="m", parts={"key": layer()}),
        "DLPack": lambda: agent.register(model="m", parts={"key": [[1.0]]}),
        "Shard": lambda: agent.register(model="m", parts={"key": []}, shard=(0, 4), **RANKED),
        "tokens": lambda: pool.offer(pages=[0], tokens=1.0),
        "first_token": lambda: pool.offer(pages=[0], tokens=1, first_token=False),
        "lease": lambda: pool.offer(pages=[0], tokens=1, lease="30"),
        "stream": lambda: pool.offer(pages=[0], tokens=1, stream="default"),
        "tickets": lambda: pool.pull([None], pages=[0]),
        "lossy": lambda: pool.pull("ticket", pages=[0], lossy="no"),
        "nbytes": lambda: kvferry.allocate(1.5),
    }
    for word, call in calls.items():
        with pytest.raises(TypeError, match=word):
            call()


def test_impossible_allocations_are_refused():
    assert_invalid(error_of(kvferry.allocate, -1), "nbytes")
    assert error_of(kvferry.allocate, 2**60).code == "RESOURCE_EXHAUSTED"


@pytest.mark.parametrize("overlap", ["parts", "layers", "pages", "heads"])
def test_overlapping_views_can_offer_but_not_pull(cluster, overlap):
    memory = np.full((4, 32, 16, 4, 8), 3, np.float16)
    views = list(memory)
    if overlap == "parts":
        views[2] = views[0]
    elif overlap == "layers":
        views[1] = memory.reshape(-1, 16, 4, 8)[31:63]
    else:
        strides = (512, 64, 16, 2) if overlap == "pages" else (1024, 64, 0, 2)
        views[0] = as_strided(views[0], strides=strides)
    pool = cluster.agent().register(model=MODEL, parts={"key": views[:2], "value": views[2:]})
    pool.offer(pages=[0], tokens=1)

    ticket = cluster.source().offer().ticket
    assert_invalid(error_of(pool.pull, ticket, pages=[0, 1, 2]), "overlap")
    assert (memory == 3).all()


def test_broken_tickets_are_refused_by_every_call(cluster):
    source, destination = cluster.pair()
    offered = source.offer()
    good, agent, pool = offered.ticket, destination.agent, destination.pool
    calls = [
        lambda ticket: pool.pull([good, ticket], pages=[0, 1, 2]),
        lambda ticket: pool.release([ticket]),
        lambda ticket: agent.release([ticket]),
        lambda ticket: agent.renew([good, ticket]),
        lambda ticket: agent.borrow(ticket, model=MODEL),
    ]
    for broken in "", "ticket", good[:10], good[1:], "\0" + good, "é" * 50, good * 10_000:
        for call in calls:
            error = error_of(call, broken)
            assert_invalid(error, "ticket")
            assert len(error.message) < 1000
    assert_invalid(error_of(pool.pull, [], pages=[0]), "ticket")
    assert_invalid(error_of(kvferry.ticket, "issuer", "name"), "issuer")
    assert destination.holds_only()
    destination.pull(offered, keep=True)

    # One broken ticket does not leak the offers of the others.
    assert_invalid(error_of(pool.release, ["broken", good]), "ticket")
    assert offered.end() == "released"


@pytest.mark.paths
def test_a_peer_that_is_not_there_is_named(cluster):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        offered = cluster.source(agent=cluster.prefill_agent(advertise=address)).offer()
        error = cluster.destination().failure(offered, timeout=0.5)
    assert error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
    assert address in error.message


def test_closed_pools_and_agents_refuse_work(cluster):
    source, destination = cluster.pair()
    offered = source.offer()
    destination.pool.close()
    assert "closed" in destination.refusal(offered)
    assert "closed" in error_of(destination.pool.offer, pages=[0], tokens=1).message
    destination.agent.close()
    assert "closed" in error_of(cluster.destination, agent=destination.agent).message
    destination.pool.close()
    destination.agent.close()
    with pytest.raises(TimeoutError):
        offered.offer.wait(timeout=DEADLINE / 300)
