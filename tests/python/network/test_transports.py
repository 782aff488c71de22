"""Which way the pages go, and the address that tickets name."""

import json
import socket

import pytest

import kvferry
from support import usage
from support.memory import HEAD_MAJOR, Spec, sized
from support.ranks import error_of
from support.workers import DEADLINE

DEFAULTS = {"transports": None}
NO_SHARED_MEMORY = {"UCX_POSIX_DIR": "/nonexistent"}


def warnings_of(worker):
    return worker.log().splitlines()


@pytest.mark.parametrize("shared", [False, True])
def test_one_host_uses_shared_memory_by_default_whatever_ucx_is_told(cluster, shared):
    decode = cluster.worker(env={"UCX_TLS": "tcp"})
    source = cluster.source(agent=cluster.prefill_agent(**DEFAULTS), shared=shared)
    destination = cluster.destination(agent=cluster.agent(decode, **DEFAULTS))
    assert destination.pull(source.offer()).transport == "shm"
    assert warnings_of(decode) == warnings_of(source.worker) == []


def test_a_slower_path_is_taken_with_one_warning_per_peer(cluster):
    decode = cluster.worker(env=NO_SHARED_MEMORY)
    agent = cluster.agent(decode, **DEFAULTS)
    peers = [cluster.prefill_agent(**DEFAULTS) for _ in range(2)]
    for peer in peers * 2:
        source, destination = cluster.source(agent=peer), cluster.destination(agent=agent)
        for seed in range(2):
            assert destination.pull(source.offer(seed=seed)).transport == "tcp"
    assert len(warnings_of(decode)) == 2, decode.log()
    for peer, warning in zip(peers, warnings_of(decode), strict=True):
        assert all(word in warning for word in (peer.address, "shm", "tcp")), warning


def test_a_required_transport_that_does_not_work_is_an_error(cluster):
    decode = cluster.worker(env=NO_SHARED_MEMORY)
    source = cluster.source(agent=cluster.prefill_agent(**DEFAULTS))
    destination = cluster.destination(agent=cluster.agent(decode, transports=["shm"]))
    offered = source.offer()
    message = destination.refusal(offered)
    assert all(word in message for word in ("shm", "tcp", "grpc")), message
    assert offered.end() == "released"


def test_the_best_transport_that_both_allow_is_used(cluster):
    def pull(prefill, decode):
        source = cluster.source(agent=cluster.prefill_agent(transports=prefill), shared=True)
        return cluster.destination(agent=cluster.agent(transports=decode)).pull(source.offer())

    assert pull(["grpc", "tcp"], None).transport == "tcp"
    assert pull(None, ["grpc", "rdma"]).transport == "grpc"
    assert pull(["grpc", "tcp", "shm"], ["tcp", "shm"]).transport == "shm"
    message = error_of(pull, ["tcp"], ["shm", "grpc"]).message
    assert all(word in message for word in ("shm", "tcp", "grpc")), message


@pytest.mark.paths("grpc")
def test_an_agent_limited_to_grpc_opens_one_port(cluster):
    prefill, decode = cluster.worker(), cluster.worker()
    source = cluster.source(agent=cluster.agent(prefill))
    destination = cluster.destination(agent=cluster.agent(decode))
    destination.pull(source.offer())
    for rank in source, destination:
        port = int(rank.agent.listen_address.rpartition(":")[2])
        assert usage.listening_ports(rank.worker.pid) == {port}


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.paths
@pytest.mark.skipif(not has_ipv6(), reason="this host has no IPv6")
def test_listening_on_ipv6_works(cluster):
    agent = cluster.prefill_agent(listen="[::1]:0")
    assert agent.address.startswith("[::1]:")
    cluster.destination().pull(cluster.source(agent=agent).offer())


@pytest.mark.parametrize("advertise", ["0.0.0.0", "0.0.0.0:7400", "[::]:7400"])
def test_a_wildcard_is_never_advertised(advertise):
    assert error_of(kvferry.Agent, advertise=advertise).code == "INVALID_ARGUMENT"


def test_an_advertised_host_keeps_the_bound_port(cluster):
    agent = cluster.prefill_agent(advertise="localhost")
    assert agent.address == agent.listen_address.replace("127.0.0.1", "localhost")
    cluster.destination().pull(cluster.source(agent=agent).offer())


@pytest.mark.paths
def test_a_pull_goes_to_the_advertised_address(cluster):
    agent, relay = cluster.relayed_agent()
    assert agent.address == relay.address != agent.listen_address
    offered = cluster.source(sized(1), agent=agent).offer(32)
    report = cluster.destination(sized(1)).pull(offered)
    assert relay.forwarded > 0
    assert (relay.forwarded > report.bytes) == (cluster.path == "grpc")


def test_a_ticket_is_short_text_that_survives_json(cluster):
    source, destination = cluster.pair()
    ticket = source.offer().ticket
    assert ticket.isascii()
    assert ticket.isprintable()
    assert len(ticket) < 200
    carried = json.loads(json.dumps({"tickets": [ticket]}), parse_int=float)["tickets"]
    destination.pool.pull(carried, pages=[0, 1, 2]).wait(DEADLINE)


@pytest.mark.paths
def test_verification_passes_across_layouts_and_shards(cluster):
    offers = cluster.offers(sized(4).split_over(tp=2), tokens=100)
    for spec in sized(4).but(layout=HEAD_MAJOR, slots=32).split_over(tp=4):
        cluster.destination(spec).pull(*offers, verify=True)
    cluster.destination().pull(*cluster.offers([Spec()]), verify=True)


@pytest.mark.paths("grpc")
def test_verification_catches_one_flipped_bit(cluster):
    agent, relay = cluster.relayed_agent()
    source, destination = cluster.source(sized(4), agent=agent), cluster.destination(sized(4))
    offered = source.offer(128)
    destination.pull(offered, verify=True, keep=True)

    # Without verification the flip gets through, which shows that it hits a page.
    relay.flip_at = relay.forwarded + 10_000
    with pytest.raises(AssertionError, match=r"1 of \d+ bytes are wrong"):
        destination.pull(offered, keep=True)

    relay.flip_at = relay.forwarded + 10_000
    error = error_of(destination.pull, offered, verify=True)
    assert error.code == "DATA_LOSS"
    assert "digest" in error.message
    assert offered.end() == "released"
    destination.pull(source.offer(128), verify=True)
