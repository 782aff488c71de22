"""Hosts and containers of the tests' own, made of namespaces."""

import os
from pathlib import Path

import pytest

import kvferry
from support.hosts import ADDRESSES, join_hosts, needs_namespaces, shell
from support.memory import HEAD_MAJOR, sized
from support.ranks import error_of
from support.workers import DEADLINE

pytestmark = needs_namespaces


@pytest.fixture
def hosts(cluster):
    return join_hosts(cluster.worker)


def drop(hosts, percent):
    rules = f"""
        flush ruleset
        table inet faults {{
            chain input {{
                type filter hook input priority 0
                iifname wire numgen random mod 100 <= {percent - 1} counter drop
            }}
        }}
    """
    for host in hosts:
        host.call(shell, f"nft -f - <<EOF\n{rules if percent else 'flush ruleset'}\nEOF")


@pytest.mark.paths("tcp", "grpc")
def test_pulls_survive_loss_and_recover_from_a_partition(cluster, hosts):
    spec = sized(8)
    prefill, decode = (
        cluster.agent(host, listen=f"{address}:0", insecure=True)
        for host, address in zip(hosts, ADDRESSES, strict=True)
    )
    source = cluster.source(spec, agent=prefill)
    destination = cluster.destination(spec.but(layout=HEAD_MAJOR), agent=decode)
    assert destination.pull(source.offer(256)).transport == cluster.transport

    drop(hosts, 2)
    for seed in range(3):
        destination.pull(source.offer(256, seed=seed), verify=True)

    cut_short = source.offer(256, ready_layers=1, lease=3)
    transfer = destination.start(cut_short, timeout=2)
    transfer.wait_layer(0)
    drop(hosts, 100)
    cut_short.offer.mark_ready(layers=8)
    for failed in transfer, destination.start(source.offer(16), timeout=1):
        error = error_of(failed.wait, DEADLINE / 3)
        assert error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
        assert prefill.address in error.message
    destination.fill(0xC3)
    assert cut_short.end() == "expired"

    drop(hosts, 0)
    cluster.destination(spec, agent=decode).pull(source.offer(256, seed=9))
    assert destination.holds_only(0xC3)


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0"])
def test_a_wildcard_listener_advertises_an_address_that_others_reach(cluster, hosts, listen):
    options = {"listen": listen, "insecure": True, "transports": ["tcp"]}
    try:
        agent = cluster.agent(hosts[0], **options)
    except kvferry.Error as error:
        assert "advertise" in error.message  # noqa: PT017
        agent = cluster.agent(hosts[0], advertise=ADDRESSES[0], **options)
    assert agent.address.startswith(f"{ADDRESSES[0]}:")
    destination = cluster.destination(
        agent=cluster.agent(hosts[1], transports=["tcp"], insecure=True)
    )
    destination.pull(cluster.source(agent=agent).offer())


def shared_memory_in_use():
    return os.listdir("/dev/shm") + Path("/proc/sysvipc/shm").read_text().splitlines()[1:]


@pytest.mark.paths
def test_a_tight_container_works_and_leaves_nothing_behind(cluster):
    container = cluster.worker(prefix=["unshare", "--mount", "--ipc"])
    container.call(shell, "mount -t tmpfs -o size=64m tmpfs /dev/shm")
    inside = (
        f"nsenter --target {container.pid} --mount --ipc prlimit --memlock=65536 "
        "setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock"
    )
    for spec in sized(256), sized(1):
        workers = [cluster.worker(prefix=inside.split()) for _ in range(2)]
        source = cluster.source(spec, agent=cluster.agent(workers[0]), fill=7)
        destination = cluster.destination(spec, agent=cluster.agent(workers[1]))
        offered = source.offer(spec.pages * spec.slots, write=False)
        assert destination.start(offered).wait(DEADLINE).transport == cluster.transport
        assert destination.pages_hold_only(7)
        for worker in workers:
            worker.kill()
        assert container.call(shared_memory_in_use) == []
