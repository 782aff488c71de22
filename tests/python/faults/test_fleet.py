"""Slow peers, long tables, closed pools and passing failures, with real connections.

The simulation has the cases that need a clock: overload, pauses and 64 peers.
"""

import socket

import numpy as np
import pytest

import kvferry
from support.memory import Spec, sized
from support.ports import free_port
from support.ranks import error_of
from support.workers import DEADLINE, eventually


@pytest.mark.paths("grpc")
def test_a_slow_handshake_is_used_once_it_ends(cluster):
    agent, relay = cluster.relayed_agent()
    source, destination = cluster.source(agent=agent), cluster.destination()
    relay.delay = 1.2
    for seed in range(5):
        destination.pull(source.offer(seed=seed))
    assert relay.connections <= 3
    eventually(lambda: destination.agent.stats()["peers"] == 1)
    # The spare dial is closed, and sooner than the source would hang up on it.
    eventually(lambda: relay.connections - len(relay.ended) == 1, within=12)


@pytest.mark.paths("grpc")
def test_an_agent_that_closes_during_a_handshake_leaves_no_socket(cluster):
    agent, relay = cluster.relayed_agent()
    source, destination = cluster.source(agent=agent), cluster.destination()
    cluster.agent()  # It keeps gRPC running, so that the handshake goes on.
    relay.delay = 2  # Longer than closing takes.
    destination.start(source.offer())
    eventually(lambda: relay.connections)
    destination.agent.close()
    eventually(lambda: len(relay.ended) == relay.connections, within=12)


@pytest.mark.paths("tcp")
def test_pulls_from_a_dead_peer_share_their_dials(cluster):
    agent, relay = cluster.relayed_agent()
    offered, destination = cluster.source(agent=agent).offer(), cluster.destination()
    relay.cut("reset")
    transfers = [destination.start(offered, keep=True) for _ in range(400)]
    assert {error_of(transfer.wait).code for transfer in transfers} == {"UNAVAILABLE"}
    assert relay.connections < 100


@pytest.mark.paths("grpc")
def test_the_oldest_pull_ends_first_and_a_short_one_does_not_wait_for_it(cluster):
    agent, relay = cluster.relayed_agent()
    source, destination = cluster.source(sized(16), agent=agent), cluster.destination(sized(16))
    long, short = source.offer(480, table=range(30), write=False), source.offer(1, table=[31])
    relay.bytes_per_second = 100e6
    destination.start(long, table=range(30), keep=True).wait()  # It opens the lanes.
    relay.forwarded = 0
    started = [destination.start(long, table=range(30), keep=True) for _ in range(10)]
    started.append(destination.start(short, table=[31]))

    # How much the link had carried when each ended. In equal turns, all would end near the total.
    # Neighbours can swap, since the lanes hold a few of these pulls at once.
    carried = {}
    for i, transfer in enumerate(started):
        transfer.add_done_callback(lambda _, i=i: carried.update({i: relay.forwarded}))
    eventually(lambda: len(carried) == len(started))
    assert max(carried[0], carried[10]) < 0.6 * relay.forwarded
    first, last = started[0].wait().waits, started[9].wait().waits
    assert last.credit > first.credit
    assert last.link > 0


@pytest.mark.sidecars
@pytest.mark.paths("mapped")
def test_long_block_tables_travel_under_credit(cluster):
    # Together they are more than a link may hold unread.
    tokens, pulls = 1 << 18, 100
    spec = Spec(parts=("latent",), pages=tokens, slots=1, total_layers=1, total_heads=1, dim=1)
    source, destination = cluster.pair(spec)
    offered, table = source.offer(tokens), np.arange(tokens)
    expected = destination.expected(offered, table)
    for transfer in [destination.start(offered, table=table, keep=True) for _ in range(pulls)]:
        assert transfer.wait().transport in ("shm", "cuda-ipc")
    destination.assert_equals(expected)


@pytest.mark.paths("shm")
def test_a_pool_that_closes_while_it_negotiates_leaves_no_plan(cluster):
    source, agent = cluster.source(), cluster.agent()
    offered = source.offer()
    first = cluster.destination(agent=agent)
    first.pull(offered, keep=True)
    for _ in range(50):
        destination = cluster.destination(agent=agent)
        destination.start(offered, keep=True)
        destination.pool.close()
    first.pool.close()
    eventually(lambda: source.agent.stats()["plans"] == agent.stats()["plans"] == 0)


@pytest.mark.paths("tcp")
def test_the_better_transport_comes_back(cluster):
    port, both = free_port(), ["tcp", "grpc"]
    source = cluster.source(agent=cluster.prefill_agent(transports=both, data_ports=str(port)))
    destination = cluster.destination(agent=cluster.agent(transports=both))
    with socket.create_server(("127.0.0.1", port)):
        assert destination.pull(source.offer()).transport == "grpc"
    eventually(lambda: destination.pull(source.offer()).transport == "tcp")


@pytest.mark.paths("grpc")
def test_the_reset_of_an_idle_connection_fails_no_pull(cluster):
    agent, relay = cluster.relayed_agent()
    source, destination = cluster.source(agent=agent), cluster.destination()
    for seed in range(5):
        destination.pull(offered := source.offer(seed=seed))
        offered.end()
        offered = source.offer(seed=seed)
        relay.cut("reset")
        relay.restore()
        destination.pull(offered)


@pytest.mark.sidecars
@pytest.mark.paths("tcp")
def test_a_stall_names_its_stage(cluster):
    worker = cluster.worker()
    source, destination = cluster.source(agent=cluster.agent(worker)), cluster.destination()
    report = destination.pull(source.offer())
    assert report.waits.connection > 0
    assert 0 < sum(vars(report.waits).values()) <= report.seconds + 1e-6

    unmade = kvferry.ticket(source.pool.issuer, "never made")
    error = error_of(destination.pool.pull([unmade], pages=[0], timeout=0.5).wait, DEADLINE)
    assert "s for the offer" in error.message

    offered = source.offer()
    worker.freeze()
    assert "s for the connection" in destination.failure(offered, timeout=2).message
