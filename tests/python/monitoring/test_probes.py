"""The HTTP port, and ranges of ports."""

import concurrent.futures
import contextlib
import socket

import pytest

import kvferry
from support import usage
from support.ranks import error_of
from support.scrape import get, series
from support.stuck import stuck_loop
from support.workers import DEADLINE, eventually

ANY_PORT = "127.0.0.1:0"


@pytest.fixture
def agent():
    with kvferry.Agent(http=ANY_PORT) as agent:
        yield agent


def port_of(address):
    return int(address.rpartition(":")[2])


def connect(agent):
    return socket.create_connection(("127.0.0.1", port_of(agent.http_address)), DEADLINE)


def free_range(count):
    """Below the ports that the kernel hands out, so that nothing takes one meanwhile."""
    for first in range(20_000, 30_000, 50):
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for port in range(first, first + count):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return range(first, first + count)
    raise AssertionError("no ports are free")


def test_there_is_no_http_unless_asked_for():
    with kvferry.Agent() as agent:
        assert agent.http_address is None


def test_metrics_are_served_as_prometheus_wants_them(agent):
    response = get(agent.http_address, "/metrics?from=test")
    assert response.status == 200
    assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
    assert series(response.body) == series(agent.metrics())
    head = get(agent.http_address, "/metrics", "HEAD")
    assert (head.body, int(head.getheader("Content-Length"))) == ("", len(response.body))
    assert get(agent.http_address, "/").status == 404
    assert get(agent.http_address, "/metrics", "POST").status == 405


def test_a_draining_agent_is_alive_but_not_ready(agent):
    def statuses():
        return [get(agent.http_address, path).status for path in ("/healthz", "/readyz")]

    assert statuses() == [200, 200]
    agent.drain(0)
    assert statuses() == [200, 503]
    agent.close()
    with pytest.raises(ConnectionRefusedError):
        statuses()


def test_a_stuck_loop_fails_its_probes_and_is_still_scraped(cluster):
    worker = cluster.worker()
    address = cluster.agent(worker, http=ANY_PORT).http_address
    with stuck_loop(worker.pid):
        response = get(address, "/healthz")
        assert (response.status, response.body) == (503, "the agent's loop is stuck\n")
        assert get(address, "/readyz").status == 503
        assert get(address, "/metrics").status == 200
    eventually(lambda: get(address, "/healthz").status == 200)


def test_silent_and_slow_clients_hold_up_nothing(cluster):
    worker = cluster.worker()
    agent = cluster.agent(worker, http=ANY_PORT)
    before = len(usage.descriptors(worker.pid))
    with contextlib.ExitStack() as clients:
        for start in [b"", b"GET /metr", b"GET /metrics HTTP/1.1\r\n\r\n"] * 50:
            last = clients.enter_context(connect(agent))
            last.sendall(start)
        slow = clients.enter_context(connect(agent))
        slow.sendall(b"GET /healthz HTTP/1.0\n")
        assert get(agent.http_address, "/readyz").status == 200
        assert len(usage.descriptors(worker.pid)) - before <= 65
        slow.sendall(b"\n")  # Its 10 seconds are not over, so the probe did not wait for it.
        assert slow.recv(100).startswith(b"HTTP/1.1 200 ")
        silent = clients.enter_context(connect(agent))
        get(agent.http_address, "/healthz")
        agent.close()
        assert silent.recv(100) == b""


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"\x16\x03\x01\x00\x05hello", 400),
        (b"GET\r\n\r\n", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"GET /metrics HTTP/1.1\r\nCookie: " + b"x" * 40_000, 431),
    ],
    ids=["tls", "no path", "http2", "long"],
)
def test_a_bad_request_gets_an_answer(agent, request_, status):
    with connect(agent) as client:
        client.sendall(request_)
        assert client.recv(100).startswith(b"HTTP/1.1 %d " % status)
    assert get(agent.http_address, "/healthz").status == 200


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_agents_that_start_together_share_out_their_ranges(host):
    ports = free_range(8)
    listen, http = (f"{host}:{part[0]}-{part[-1]}" for part in (ports[:4], ports[4:]))
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        agents = list(threads.map(lambda _: kvferry.Agent(listen=listen, http=http), range(4)))
    assert sorted(port_of(agent.address) for agent in agents) == list(ports[:4])
    assert sorted(port_of(agent.http_address) for agent in agents) == list(ports[4:])
    for options in {"listen": listen}, {"http": http}:
        error = error_of(kvferry.Agent, **options)
        assert error.code == "UNAVAILABLE"
        assert f"{next(iter(options.values()))}: every port is in use" in error.message

    get(agents[2].http_address, "/healthz")
    agents[2].close()
    with kvferry.Agent(listen=listen, http=http) as again:
        assert (again.address, again.http_address) == (agents[2].address, agents[2].http_address)
    for agent in agents:
        agent.close()


@pytest.mark.parametrize("option", ["listen", "http"])
@pytest.mark.parametrize("ports", ["9-8", "0-8", "8-65536", "8-", "-8", "8-9-10", "a-b", ""])
def test_a_bad_range_is_refused(option, ports):
    error = error_of(kvferry.Agent, **{option: f"127.0.0.1:{ports}"})
    assert error.code == "INVALID_ARGUMENT"
    assert error.message.startswith(f"{option}: ")
    assert "7400" in error.message


def test_a_range_cannot_be_advertised_as_one_port():
    error = error_of(kvferry.Agent, listen="127.0.0.1:7400-7407", advertise="my-host:7400")
    assert "advertise only the host" in error.message
