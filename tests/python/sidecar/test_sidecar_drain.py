"""A sidecar that is told to stop serves what it has promised first."""

import os
import urllib.error
import urllib.request

import pytest

from support.ranks import error_of
from support.sidecars import attach, wait_until_registered
from support.workers import DEADLINE, eventually


@pytest.fixture
def sidecars():
    return True


@pytest.fixture
def path():
    return "mapped"


def ready(agent):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{agent.http_address}/readyz", timeout=DEADLINE):
            return True
    except urllib.error.HTTPError as error:
        error.close()
        return False


@pytest.mark.parametrize("how", ["SIGTERM", "kvferry drain"])
def test_draining_lets_offers_be_pulled_and_takes_no_more(cluster, how):
    agent, sidecar = attach(cluster, http="127.0.0.1:0", grace=4 * DEADLINE)
    source, destination = cluster.source(agent=agent), cluster.destination()
    under_way, not_yet_pulled = source.offer(ready_layers=1), source.offer()
    expected = destination.expected(under_way)
    transfer = destination.start(under_way)
    assert ready(agent)
    assert "kvferry_live_offers 2" in agent.metrics()

    drain = sidecar.terminate() if how == "SIGTERM" else sidecar.drain()
    eventually(lambda: not ready(agent))
    assert "drain" in error_of(source.offer).message
    latecomer = cluster.source(agent=cluster.attach(sidecar))
    assert "drain" in error_of(latecomer.offer).message

    under_way.offer.mark_ready(layers=2)
    transfer.wait(DEADLINE)
    destination.assert_equals(expected)
    assert (drain or sidecar.process).poll() is None
    destination.pull(not_yet_pulled)
    assert under_way.end() == not_yet_pulled.end() == "released"
    if drain:
        assert (drain.communicate(timeout=DEADLINE)[1], drain.returncode) == ("", 0)
        sidecar.terminate()
    assert sidecar.status() == 0
    assert not os.path.exists(sidecar.socket)

    sidecar.restart()
    wait_until_registered(source)


def test_an_offer_that_was_accepted_as_the_drain_began_is_served(cluster):
    agent, sidecar = attach(cluster, grace=4 * DEADLINE)
    source, destination = cluster.source(agent=agent), cluster.destination()
    sidecar.freeze()
    sidecar.terminate()
    offers = [source.offer() for _ in range(20)]
    sidecar.thaw()
    for offered in offers:
        destination.pull(offered)
    assert sidecar.status() == 0


@pytest.mark.parametrize(
    ("lease", "grace", "signals", "end"),
    [(0.5, 100, 1, "expired"), (100, 0.2, 1, "revoked"), (100, 100, 2, "revoked")],
)
def test_a_drain_ends_with_the_lease_the_grace_or_a_second_signal(
    cluster, lease, grace, signals, end
):
    agent, sidecar = attach(cluster, grace=grace)
    offered = cluster.source(agent=agent).offer(lease=lease)
    for _ in range(signals):
        sidecar.terminate()
        eventually(lambda: "draining" in sidecar.log())
    assert sidecar.status() == 0
    assert offered.end() == end


def test_the_drain_command_gives_up_at_its_timeout(cluster):
    agent, sidecar = attach(cluster)
    offered = cluster.source(agent=agent).offer()
    drain = sidecar.drain("--timeout", "100ms")
    assert "still under way" in drain.communicate(timeout=DEADLINE)[1]
    assert drain.returncode == 1
    cluster.destination().pull(offered)
