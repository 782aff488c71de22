"""What only an engine with a sidecar meets: either of the two dies or freezes.

The tests marked `sidecars` in other files check that all the rest is the same.
"""

import json
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kvferry
from support import usage
from support.memory import Spec, sized
from support.programs import run_quietly
from support.ranks import MODEL, error_of
from support.sidecars import attach, wait_until_registered, works
from support.workers import DEADLINE, eventually

REUSED = 0xC3


@pytest.fixture
def sidecars():
    return True


@pytest.fixture
def path():
    return "mapped"


def pool_files(pid):
    names = [name for _, name in usage.shared_mappings(pid)] + usage.descriptors(pid)
    return [name for name in names if "memfd:kvferry" in name]


def test_the_sidecar_has_the_ports_and_the_engine_none(cluster):
    engine = cluster.worker()
    agent, sidecar = attach(cluster, engine, transports=["tcp"])
    cluster.destination(agent=cluster.agent(transports=["tcp"])).pull(
        cluster.source(agent=agent).offer()
    )

    host, _, port = agent.address.rpartition(":")
    assert host == "127.0.0.1"
    assert int(port) in usage.listening_ports(sidecar.pid)
    assert usage.listening_ports(engine.pid) == set()


def test_engines_of_one_sidecar_pull_from_each_other(cluster):
    agent, sidecar = attach(cluster)
    source = cluster.source(agent=cluster.attach(sidecar, cluster.shared_worker))
    destination = cluster.destination(agent=agent)
    report = destination.pull(source.offer())
    assert agent.stats()["byte_copy_bytes"] == report.bytes  # One copy, from pool to pool.


def test_memory_that_cannot_be_shared_is_refused_with_the_fix(cluster):
    agent, _ = attach(cluster)
    error = error_of(cluster.source, agent=agent, shared=False)
    assert error.code == "FAILED_PRECONDITION"
    assert "kvferry.allocate" in error.message


def test_a_pool_can_lie_in_more_files_than_one_message_carries(cluster):
    def pool(value):
        layers = [np.frombuffer(kvferry.allocate(64), np.float16) for _ in range(300)]
        for number, layer in enumerate(layers):
            layer[:] = value * number
        parts = {"key": [layer.reshape(1, 4, 1, 8) for layer in layers]}
        return attach(cluster)[0].register(model=MODEL, parts=parts), layers

    (source, sent), (destination, received) = pool(1), pool(0)
    destination.pull(source.offer(pages=[0], tokens=4).ticket, pages=[0]).wait(DEADLINE)
    assert np.array_equal(sent, received)
    with attach(cluster)[0].borrow(source.offer(pages=[0], tokens=4).ticket, model=MODEL) as loan:
        assert np.array_equal(sent, [np.from_dlpack(view).ravel() for view in loan.parts["key"]])


def test_a_sidecar_with_no_room_for_files_refuses_the_pool_and_goes_on(cluster):
    agent, _ = attach(cluster, prefix=["prlimit", "--nofile=100"])
    layers = [np.frombuffer(kvferry.allocate(2), np.float16) for _ in range(150)]
    parts = {"key": [layer.reshape(1, 1, 1, 1) for layer in layers]}
    assert "ulimit -n" in error_of(agent.register, model=MODEL, parts=parts).message
    cluster.destination().pull(cluster.source(agent=agent).offer())


def test_the_agents_options_belong_to_the_sidecar(cluster):
    limits = kvferry.Limits(offers=1)
    agent, sidecar = attach(cluster, allow_peers=["10.0.0.0/8"], limits=limits)
    source = cluster.source(agent=agent)
    offered = source.offer()
    assert error_of(source.offer).code == "RESOURCE_EXHAUSTED"
    assert error_of(cluster.destination(agent=agent).start, offered).code == "PERMISSION_DENIED"
    cluster.source(agent=cluster.attach(sidecar)).offer()  # The limit is each engine's.
    for reason in "limit", "allow_peers":
        assert f'kvferry_refusals_total{{reason="{reason}"}} 1\n' in agent.metrics()

    error = error_of(kvferry.Agent, sidecar=sidecar.socket, transports=["tcp"])
    assert "kvferry serve" in error.message


def fork_a_sleeper():
    if (pid := os.fork()) == 0:
        signal.alarm(2 * DEADLINE)
        signal.pause()
    return pid


@pytest.mark.parametrize("forked", [False, True])
def test_a_dead_engines_work_ends_and_its_memory_is_unmapped(cluster, forked):
    engine = cluster.worker()
    agent, sidecar = attach(cluster, engine)
    neighbour = cluster.attach(sidecar)
    offered = cluster.source(agent=agent).offer(ready_layers=1)
    pulled = cluster.destination().start(offered)
    awaited = cluster.source().offer(ready_layers=1)
    cluster.destination(agent=agent).start(awaited).wait_layer(0)
    pulled.wait_layer(0)
    assert pool_files(sidecar.pid)
    if forked:  # The child keeps the socket open.
        cluster.callback(os.kill, engine.call(fork_a_sleeper), signal.SIGKILL)

    engine.kill()
    assert error_of(pulled.wait, DEADLINE / 2).code == "ABORTED"
    assert awaited.end() == "released"
    eventually(lambda: neighbour.stats()["offers"] == neighbour.stats()["pulls"] == 0)
    cluster.shared_worker.reset()  # The source that the sidecar had mapped.
    eventually(lambda: not pool_files(sidecar.pid))


def test_calls_fail_while_the_sidecar_is_dead_and_work_once_it_is_back(cluster):
    agent, sidecar = attach(cluster)
    source, destination = cluster.source(agent=agent), cluster.destination(agent=agent)
    far_source, far_destination = cluster.pair()
    offered, issuer = source.offer(name="request"), source.pool.issuer
    awaited = far_source.offer(ready_layers=1)
    transfer = destination.start(awaited)
    transfer.wait_layer(0)

    sidecar.kill()
    assert offered.end() == "revoked"
    assert "sidecar" in error_of(transfer.wait, DEADLINE).message
    for call in (
        source.offer,
        lambda: destination.start(awaited),
        lambda: agent.renew(awaited.ticket),
        lambda: agent.borrow(awaited.ticket, model=MODEL),
        lambda: cluster.source(agent=agent),
    ):
        assert error_of(call).code == "UNAVAILABLE"
    assert agent.stats()["offers"] == 0

    sidecar.restart()
    assert awaited.end() == "released"  # For the pull that died.
    wait_until_registered(source)
    wait_until_registered(destination)
    assert source.pool.issuer != issuer
    again = source.offer(seed=1, name="request")
    assert again.ticket == kvferry.ticket(source.pool.issuer, "request")
    far_destination.pull(again)
    destination.pull(far_source.offer(seed=2))


def limit_files(pid, most):
    hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)[1]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (most or hard, hard))


def test_a_pool_that_cannot_be_registered_again_at_once_is_later(cluster):
    engine = cluster.worker()
    agent, sidecar = attach(cluster, engine)
    source = cluster.source(*[Spec(parts=(f"part{i}",)) for i in range(16)], agent=agent)
    limit_files(engine.pid, len(usage.descriptors(engine.pid)) + 4)
    sidecar.kill()
    sidecar.restart()
    eventually(lambda: "cannot register a pool again" in engine.log())
    assert error_of(source.offer).code == "UNAVAILABLE"
    limit_files(engine.pid, None)
    wait_until_registered(source)


def test_a_new_sidecars_limits_apply(cluster):
    agent, sidecar = attach(cluster)
    source = cluster.source(agent=agent)
    sidecar.kill()
    sidecar.restart("--limits-offers=1")
    eventually(lambda: works(source.offer))
    assert error_of(source.offer).code == "RESOURCE_EXHAUSTED"


def test_a_loan_does_not_outlive_the_sidecar(cluster):
    agent, sidecar = attach(cluster)
    own = cluster.source(agent=agent)
    loan = agent.borrow(cluster.source().offer().ticket, model=MODEL)
    sidecar.kill()
    assert error_of(loan.check).code == "UNAVAILABLE"
    sidecar.restart()
    wait_until_registered(own)
    assert error_of(loan.check).code == "UNAVAILABLE"


@pytest.mark.parametrize("then", ["thaw", "kill"])
def test_a_frozen_sidecars_work_stays_open_until_it_answers_or_dies(cluster, then):
    spec = sized(32)
    agent, sidecar = attach(cluster)
    source, destination = cluster.source(spec), cluster.destination(spec, agent=agent)
    own = cluster.source(agent=agent).offer(lease=1)
    offered = source.offer(spec.pages * spec.slots, write=False, ready_layers=7)
    transfer = destination.start(offered, timeout=1)

    sidecar.freeze()
    transfer.cancel()
    own.offer.revoke()
    with ThreadPoolExecutor() as threads:
        closing = threads.submit(destination.pool.close)
        try:
            with pytest.raises(TimeoutError):
                transfer.wait(1.2)
            assert not own.offer.done()
            assert not closing.done()
        finally:
            getattr(sidecar, then)()
        closing.result(DEADLINE)
    assert error_of(transfer.wait, 0).code in ("CANCELLED", "DEADLINE_EXCEEDED", "UNAVAILABLE")
    assert own.end() in ("revoked", "expired")

    destination.fill(REUSED)
    cluster.destination(spec).start(source.offer(offered.tokens, write=False)).wait(DEADLINE)
    assert destination.holds_only(REUSED)


def test_no_call_waits_for_a_frozen_sidecar_and_all_are_served_after(cluster):
    agent, sidecar = attach(cluster)
    source, destination = cluster.source(agent=agent), cluster.destination(agent=agent)
    far_destination, overdue = cluster.destination(), cluster.source().offer()

    sidecar.freeze()
    late = destination.start(overdue, timeout=0.01)
    table = np.zeros(1 << 14, int)  # Together, far more than a socket holds.
    offers = [source.pool.offer(pages=table, tokens=len(table) * 16) for _ in range(100)]
    offered = source.offer()
    expected = far_destination.expected(offered)
    early = far_destination.start(offered)
    agent.release([offer.ticket for offer in offers])
    assert agent.stats()["offers"] == 101
    sidecar.thaw()

    early.wait(DEADLINE)
    far_destination.assert_equals(expected)
    assert {offer.wait(DEADLINE) for offer in offers} == {"released"}
    assert error_of(late.wait, DEADLINE).code == "DEADLINE_EXCEEDED"
    assert destination.holds_only()
    assert overdue.end() == "released"


def test_a_frozen_engine_stalls_no_other_and_hears_all_when_it_wakes(cluster):
    engine = cluster.worker()
    agent, sidecar = attach(cluster, engine)
    source = cluster.source(agent=agent)
    offers = engine.call(many_offers, source, 5000)
    neighbour = cluster.attach(sidecar)

    engine.freeze()
    neighbour.release(offers)
    eventually(lambda: neighbour.stats()["offers_released"] == len(offers))
    cluster.destination(agent=neighbour).pull(cluster.source().offer())
    engine.thaw()
    assert agent.drain(DEADLINE)


def many_offers(source, count):
    return [source.pool.offer(pages=[0], tokens=1, lease=120).ticket for _ in range(count)]


def test_an_engine_can_start_before_its_sidecar(cluster):
    sidecar = cluster.sidecar()
    sidecar.kill()
    with ThreadPoolExecutor() as threads:
        agent = threads.submit(cluster.attach, sidecar)
        sidecar.restart()
        cluster.destination().pull(cluster.source(agent=agent.result()).offer())


def test_snapshots_are_the_engines_own_and_need_no_sidecar(cluster, tmp_path):
    agent, sidecar = attach(cluster)
    source, destination = cluster.source(agent=agent), cluster.destination(agent=agent)
    offered = source.offer(table=[4, 5, 6])
    expected = destination.expected(offered)
    sidecar.kill()
    source.pool.save(tmp_path / "a.hrry", pages=[4, 5, 6], tokens=40)
    destination.pool.load([tmp_path / "a.hrry"], pages=destination.table_for(offered))
    destination.assert_equals(expected)


def test_a_fork_and_an_exit_with_work_under_way_are_clean(cluster):
    sidecar, offered = cluster.sidecar(), cluster.source().offer(ready_layers=1)
    run_quietly(f"""
        import os, sys, warnings, kvferry, numpy as np
        warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads.
        memory = np.frombuffer(kvferry.allocate(12288), np.float16)
        layers = list(memory.reshape(4, 3, 16, 4, 8))
        parts = {{"key": layers[:2], "value": layers[2:]}}
        pool = kvferry.Agent(sidecar={sidecar.socket!r}).register(model={MODEL!r}, parts=parts)
        transfer = pool.pull({offered.ticket!r}, pages=range(3))
        if (pid := os.fork()) == 0:
            try:
                pool.offer(pages=[0], tokens=1)
            except kvferry.Error as error:
                assert "fork" in error.message
                del pool, transfer
                kvferry.Agent(sidecar={sidecar.socket!r}).close()
                sys.exit(0)
            sys.exit(1)
        assert os.waitpid(pid, 0)[1] == 0
        transfer.wait_layer(0)
    """)
    assert offered.end() == "released"


def test_a_long_life_leaks_nothing_in_the_sidecar(cluster):
    sidecar, far = cluster.sidecar(), cluster.source()

    def held_after_an_engine():
        with kvferry.Agent(sidecar=sidecar.socket) as agent:
            cluster.destination(agent=agent).pull(far.offer())
            with agent.borrow(far.offer().ticket, model=MODEL):
                cluster.source(agent=agent).offer()
        return len(usage.descriptors(sidecar.pid)), usage.status(sidecar.pid, "Threads")

    files, threads = held_after_an_engine()
    for _ in range(30):
        held_after_an_engine()
    eventually(lambda: len(usage.descriptors(sidecar.pid)) <= files + 2)
    eventually(lambda: usage.status(sidecar.pid, "Threads") <= threads + 2)


def test_its_log_can_be_json(cluster):
    agent, sidecar = attach(cluster, log_format="JSON")
    sidecar.terminate()
    assert sidecar.status() == 0
    lines = [json.loads(line) for line in sidecar.log().splitlines()]
    assert any(agent.address in line["message"] for line in lines)
