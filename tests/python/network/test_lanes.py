"""Large pulls over tcp and grpc spread over further connections, which data threads own."""

import socket

import pytest

from support.memory import HEAD_MAJOR, sized
from support.ranks import error_of
from support.tls import Authority
from support.workers import DEADLINE, eventually

SPEC = sized(32)
TOKENS = SPEC.pages * SPEC.slots
pytestmark = pytest.mark.paths("tcp", "grpc")


def relayed(cluster, **options):
    """A source behind a relay, a destination whose lanes to it are open, and the relay."""
    agent, relay = cluster.relayed_agent(**options)
    source = cluster.source(SPEC, agent=agent)
    destination = cluster.destination(SPEC.but(layout=HEAD_MAJOR), agent=cluster.agent(**options))
    destination.pull(source.offer(1))
    assert relay.connections == 1
    destination.pull(source.offer(TOKENS))
    eventually(lambda: relay.connections > 2)
    return source, destination, relay


def test_the_pages_take_the_control_port(cluster):
    source, destination, relay = relayed(cluster)
    before = relay.forwarded
    report = destination.pull(source.offer(TOKENS, seed=1))
    assert relay.forwarded - before > report.bytes


def test_they_are_encrypted_unless_tcp_is_named(cluster, tmp_path, path):
    source, destination, relay = relayed(cluster, tls=Authority(tmp_path).tls("both"))
    relay.recording = bytearray()
    report = destination.pull(source.offer(TOKENS, seed=1))
    assert len(relay.recording) > report.bytes
    head = SPEC.values("key", 0, TOKENS, 1)[3, 0].tobytes()
    assert (head in relay.recording) == (path == "tcp")


def test_a_pull_goes_on_when_one_of_its_connections_is_cut(cluster):
    source, destination, relay = relayed(cluster)
    offered = source.offer(TOKENS, seed=1)
    expected = destination.expected(offered)
    relay.bytes_per_second, before = 4e6, relay.forwarded
    transfer = destination.start(offered)
    eventually(lambda: relay.forwarded > before + (1 << 20))
    relay.reset_newest()
    relay.bytes_per_second = None
    transfer.wait(DEADLINE)
    destination.assert_equals(expected)


def test_a_stuck_lane_holds_the_pages_of_neither_side(cluster):
    source, destination, relay = relayed(cluster)
    offered = source.offer(TOKENS, seed=1)
    relay.bytes_per_second, before = 1e3, relay.forwarded
    transfer = destination.start(offered)
    eventually(lambda: relay.forwarded > before + 1000)
    offered.offer.revoke()
    assert offered.end() == "revoked"
    transfer.cancel()
    assert error_of(transfer.wait, DEADLINE).code in ("CANCELLED", "ABORTED")


def test_a_wrong_secret_gets_no_page_and_harms_no_lane(cluster):
    source, destination, relay = relayed(cluster)
    host, port = relay.target.split(":")
    with socket.create_connection((host, int(port)), DEADLINE) as stranger:
        stranger.sendall(b"KVFLANEP" + bytes(16))
        assert len(stranger.makefile("rb").read()) == 8  # The incarnation, and then the end.
    connections = relay.connections
    destination.pull(source.offer(TOKENS, seed=1))
    assert relay.connections == connections
