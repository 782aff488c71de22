"""What an agent leaves alone in its process, and what cannot stop it."""

import os
from pathlib import Path

import numpy as np
import pytest

import kvferry
from support import usage
from support.memory import sized
from support.programs import run_quietly
from support.ranks import MODEL
from support.scrape import get, value
from support.tls import Authority
from support.workers import DEADLINE, eventually

EXPIRY = "certificate_expiry_timestamp_seconds"
_peers = []  # In a worker.


def test_signals_and_children_are_as_they_were_before():
    printed = run_quietly(r"""
        import os, re, signal, subprocess
        import numpy as np

        def state():
            masks = re.findall(r"Sig(?:Blk|Ign|Cgt):\s*(\w+)", open("/proc/self/status").read())
            # The C library takes two signals of its own, with the first thread.
            return [int(mask, 16) & 0x7FFFFFFF for mask in masks], subprocess.run(
                ["ls", "/proc/self/fd"], close_fds=False, capture_output=True).stdout

        signal.signal(signal.SIGHUP, lambda *_: print("hang-up"))
        before = state()
        import kvferry
        for transport in "shm", "tcp", "grpc":
            agents = [kvferry.Agent(transports=[transport]) for _ in "ab"]
            one, other = (a.register("m", {"key": [np.zeros((1, 4, 1, 8), "f")]}) for a in agents)
            other.pull(one.offer([0], 4).ticket, [0]).wait(30)
            assert state() == before, (transport, state(), before)
        os.kill(os.getpid(), signal.SIGHUP)
    """)
    assert printed == "hang-up\n"


def fill_stderr():
    """Makes stderr a pipe that nobody reads."""
    os.dup2(os.pipe()[1], 2)


def let_offers_expire(source):
    offers = [source.pool.offer([0], 1, lease=0.01) for _ in range(2000)]
    return {offer.wait(30) for offer in offers}


def test_an_unread_log_stops_nothing_and_is_counted(cluster):
    worker = cluster.worker(env={"KVFERRY_LOG": "info"})
    worker.call(fill_stderr)
    source = cluster.source(agent=cluster.agent(worker))
    assert worker.call(let_offers_expire, source) == {"expired"}
    cluster.destination().pull(source.offer())
    eventually(lambda: value(source.agent, "dropped_log_lines_total") > 0)


@pytest.mark.parametrize(
    ("name", "fault"),
    [("cert", "empty"), ("key", "missing"), ("ca", "cut"), ("ca", "empty"), ("key", "another's")],
)
def test_a_bad_file_in_a_rotation_leaves_the_last_good_ones_in_use(cluster, tmp_path, name, fault):
    authority, worker = Authority(tmp_path), cluster.worker()
    own, other = authority.tls("own"), authority.tls("other")
    source = cluster.source(agent=cluster.agent(worker, tls=own))
    path, others = (Path(getattr(tls, name)) for tls in (own, other))
    if fault == "missing":
        path.unlink()
    else:
        bad = {"empty": b"", "cut": path.read_bytes()[:100], "another's": others.read_bytes()}
        path.write_bytes(bad[fault])
    eventually(lambda: "warning" in worker.log())
    cluster.destination(agent=cluster.agent(tls=other)).pull(source.offer())
    assert worker.log().count("warning") == 1


def test_an_expired_certificate_shows_in_the_probe_the_metric_and_the_error(cluster, tmp_path):
    authority = Authority(tmp_path)
    own = authority.tls("own")
    source = cluster.source(agent=cluster.prefill_agent(tls=own, http="127.0.0.1:0"))
    first = value(source.agent, EXPIRY)
    authority.expire(own)
    eventually(lambda: "expired" in get(source.agent.http_address, "/readyz").body)
    assert value(source.agent, EXPIRY) == pytest.approx(first - 3 * 86400, abs=600)
    destination = cluster.destination(agent=cluster.agent(tls=authority.tls("other")))
    assert "expired" in destination.failure(source.offer(), timeout=2).message
    assert value(cluster.agent(), EXPIRY) == float("inf")


def test_ctrl_c_ends_a_registration_with_a_frozen_sidecar(cluster):
    sidecar = cluster.sidecar()
    run_quietly(
        f"""
        import os, pathlib, signal, kvferry, numpy as np
        agent = kvferry.Agent(sidecar={sidecar.socket!r})
        os.kill({sidecar.pid}, signal.SIGSTOP)
        tasks = list(pathlib.Path("/proc/{sidecar.pid}/task").iterdir())
        while not all("stopped" in (task / "status").read_text() for task in tasks):
            pass
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        keys = np.frombuffer(kvferry.allocate(64), "f").reshape(1, 2, 1, 8)
        try:
            agent.register("m", {{"key": [keys]}})
        except KeyboardInterrupt:
            os._exit(0)
        os._exit(1)
    """,
        timeout=30,
    )


def test_other_threads_run_while_the_last_pool_closes_its_agent():
    run_quietly("""
        import sys, threading, kvferry, numpy as np
        pool = kvferry.Agent().register("m", {"key": [np.zeros((1, 4, 1, 8), "f")]})
        sys.setswitchinterval(1000)  # A thread now runs only where another lets go.
        go, ran = threading.Event(), []
        threading.Thread(target=lambda: ran.append(go.wait())).start()
        go.set()
        sum(range(10**6))
        assert not ran
        del pool
        assert ran
    """)


def test_the_engine_pays_for_its_pool_and_not_the_sidecar(cluster):
    worker = cluster.worker()
    agent = cluster.attach(cluster.sidecar(), worker)
    before = usage.status(worker.pid, "RssShmem")
    cluster.destination(sized(64), agent=agent, shared=True, fill=None)
    assert usage.status(worker.pid, "RssShmem") - before >= 64 * usage.MIB


def pull_from_many(ticket, count):
    """Each agent is a peer of its own, and all are connected at the end."""
    keys = np.zeros((1, 4, 1, 8), "f")
    pools = [
        kvferry.Agent(transports=["tcp"], copy_threads=1).register(MODEL, {"key": [keys]})
        for _ in range(count)
    ]
    _peers.extend(pools)
    return {pool.pull(ticket, [0], keep=True).wait(DEADLINE).transport for pool in pools}


def offer_a_page(agent):
    _peers.append(agent.register(MODEL, {"key": [np.ones((1, 4, 1, 8), "f")]}))
    return _peers[-1].offer([0], 4, lease=600).ticket


def test_a_low_soft_limit_on_files_does_not_limit_peers(cluster):
    peers = int(os.environ.get("KVFERRY_TEST_PEERS", 60))
    prefill = cluster.worker(prefix=["prlimit", "--nofile=64:"])
    agent = prefill.call(kvferry.Agent)
    ticket = prefill.call(offer_a_page, agent)
    for first in range(0, peers, 250):
        assert cluster.worker().call(pull_from_many, ticket, min(250, peers - first)) == {"tcp"}
    assert agent.stats()["peers"] == peers
