"""What crosses between hosts, and whom an agent talks to."""

import logging
import socket
import threading

import pytest

import kvferry
from support import usage
from support.hosts import ADDRESSES, join_hosts, needs_namespaces, shell
from support.memory import sized
from support.ranks import error_of
from support.tls import Authority

_seen = bytearray()


@pytest.fixture
def hosts(cluster):
    return join_hosts(cluster.worker)


def pair(cluster, hosts, **options):
    prefill, decode = (
        host.call(kvferry.Agent, listen=f"{address}:0", **options)
        for host, address in zip(hosts, ADDRESSES, strict=True)
    )
    return cluster.source(sized(1), agent=prefill), cluster.destination(sized(1), agent=decode)


def record_the_wire():
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
    tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    tap.bind(("wire", 0))

    def record():
        while True:
            _seen.extend(tap.recv(1 << 17))

    threading.Thread(target=record, daemon=True).start()


def recorded():
    return bytes(_seen)


@needs_namespaces
@pytest.mark.parametrize(("transports", "used"), [(None, "grpc"), (["tcp"], "tcp")])
def test_under_tls_pages_are_plain_only_on_a_transport_that_is_named(
    cluster, hosts, tmp_path, transports, used
):
    tls = Authority(tmp_path).tls("both", "DNS:kv.test", server_name="kv.test")
    source, destination = pair(cluster, hosts, tls=tls, transports=transports)
    hosts[1].call(record_the_wire)
    assert destination.pull(source.offer(16)).transport == used
    token = sized(1).values("key", 0, 16, 0)[3].tobytes()[:64]
    wire = hosts[1].call(recorded)
    assert len(wire) > 10_000
    assert (token in wire) == (used == "tcp")


@needs_namespaces
def test_a_default_agent_calls_nothing_beyond_loopback(cluster, hosts):
    source, _ = pair(cluster, hosts, insecure=True)
    default, offered = hosts[1].call(kvferry.Agent), source.offer(16)
    error = cluster.destination(sized(1), agent=default).failure(offered)
    assert error.code == "PERMISSION_DENIED"
    assert all(word in error.message for word in ("tls", "insecure"))
    for call in default.renew, default.release:
        assert error_of(call, offered.ticket).code == "PERMISSION_DENIED"
    assert source.agent.stats()["messages_sent"] == 0


@needs_namespaces
@pytest.mark.parametrize("transport", ["tcp", "grpc"])
def test_bytes_that_change_between_hosts_are_noticed(cluster, hosts, transport):
    source, destination = pair(cluster, hosts, insecure=True, transports=[transport])
    destination.pull(source.offer(16))
    # A virtual link computes no checksum, as if a switch had computed a new one.
    chain = "type filter hook output priority 0; meta length > 4000 @th,24000,8 set 0xee;"
    hosts[0].call(shell, f"nft add table ip flip; nft 'add chain ip flip out {{ {chain} }}'")
    assert error_of(destination.pull, source.offer(16)).code == "DATA_LOSS"


@needs_namespaces
def test_tcp_follows_the_control_connection_among_several_addresses(cluster, hosts):
    for number, host in enumerate(hosts, 1):
        host.call(shell, f"ip address flush dev wire; ip address add 10.21{number}.9.1/24 dev wire")
        host.call(shell, f"ip address add {ADDRESSES[number - 1]}/24 dev wire")
    source, destination = pair(cluster, hosts, insecure=True)
    assert destination.pull(source.offer(16)).transport == "tcp"


def own_addresses(pid):
    with open(f"/proc/{pid}/net/tcp6") as table:
        return [row for row in table if row.split()[3] == "0A"]


@needs_namespaces
def test_an_ipv4_wildcard_opens_no_ipv6_address(hosts):
    options = {"advertise": ADDRESSES[0], "insecure": True}
    hosts[0].call(kvferry.Agent, listen="0.0.0.0:7400", http="0.0.0.0:9400", **options)
    assert usage.listening_ports(hosts[0].pid) == {7400, 9400}
    assert own_addresses(hosts[0].pid) == []


def test_a_mismatch_shows_neither_tag(cluster, caplog):
    caplog.set_level(logging.DEBUG, "kvferry")
    offered = cluster.source(agent=cluster.agent()).offer(tag="digest-one")
    message = cluster.destination().refusal(offered, tag="digest-two")
    assert "tag" in message
    assert "digest-" not in message + caplog.text
