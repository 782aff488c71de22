"""Agents that an operator sets up, and the ports that a firewall must open for them."""

import socket

import pytest

import kvferry
from support import usage
from support.ports import free_port
from support.ranks import error_of


def test_settings_come_from_a_file_variables_and_arguments(monkeypatch, tmp_path):
    (tmp_path / "a.yaml").write_text("advertise: file.test:1\nhttp: 127.0.0.1:0\ngrace: 1\n")
    monkeypatch.setenv("KVFERRY_CONFIG", str(tmp_path / "a.yaml"))

    def host(**overrides):
        with kvferry.Agent.from_environment(**overrides) as agent:
            assert agent.http_address.startswith("127.0.0.1:")
            return agent.address.partition(":")[0]

    assert host() == "file.test"
    monkeypatch.setenv("KVFERRY_ADVERTISE", "variable.test:1")
    assert host() == "variable.test"
    assert host(advertise="argument.test:1") == "argument.test"
    monkeypatch.setenv("KVFERRY_LIMITS_PEERS", "none")
    assert "KVFERRY_LIMITS_PEERS" in error_of(host).message


def test_an_address_that_nothing_listens_on_is_not_advertised(monkeypatch):
    monkeypatch.setenv("KVFERRY_ADVERTISE", "192.0.2.7")
    assert "KVFERRY_LISTEN" in error_of(kvferry.Agent.from_environment).message


def test_a_sidecar_is_used_where_one_is_named(cluster, monkeypatch):
    sidecar = cluster.sidecar()
    address = cluster.attach(sidecar).address
    monkeypatch.setenv("KVFERRY_SIDECAR", sidecar.socket)
    monkeypatch.setenv("KVFERRY_LISTEN", "127.0.0.2:0")
    with kvferry.Agent.from_environment() as agent:
        assert agent.address == address
    with kvferry.Agent.from_environment(sidecar=None) as agent:
        assert agent.address.startswith("127.0.0.2:")


@pytest.mark.paths("tcp")
def test_tcp_links_keep_to_data_ports_and_use_grpc_while_none_is_free(cluster, caplog):
    port, worker = free_port(), cluster.worker()
    both = ["tcp", "grpc"]
    agent = cluster.agent(worker, transports=both, data_ports=f"{port}-{port}")
    source = cluster.source(agent=agent)

    def transport_of_a_new_peer():
        return (
            cluster.destination(agent=cluster.agent(transports=both)).pull(source.offer()).transport
        )

    with socket.create_server(("127.0.0.1", port)):
        assert transport_of_a_new_peer() == "grpc"
    assert "data_ports" in caplog.text
    assert [transport_of_a_new_peer() for _ in range(3)] == ["tcp"] * 3
    assert usage.listening_ports(worker.pid) == {int(agent.address.rpartition(":")[2])}
