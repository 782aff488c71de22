"""The Nth descriptor, thread or large allocation fails, for every N up to a first pull."""

import itertools
import os
import signal
import socket
import subprocess
import traceback

import numpy as np
import pytest

import kvferry
from support import usage
from support.cluster import PATHS
from support.ranks import MODEL, error_of
from support.scrape import get
from support.shortage import KINDS, Shortage, needs_library
from support.sidecars import PROGRAM
from support.workers import DEADLINE, eventually

pytestmark = needs_library

SHAPE = 2, 64, 16, 4, 64  # 1 MiB, which is more than one chunk.
NO_SHORTAGE = 77


class Engine:
    """A first pull, in steps. After a failure it goes on from the step that failed."""

    def __init__(self, path, options=({}, {})):
        self.options = options
        self.pages = [
            np.frombuffer(kvferry.allocate(1 << 20), np.float16).reshape(SHAPE)
            if path == "mapped"
            else np.zeros(SHAPE, np.float16)
            for _ in options
        ]
        self.pages[0][:] = np.random.default_rng(0).random(SHAPE)
        self.wanted = self.pages[0].tobytes()
        self.agents, self.pools = [], []

    def pulls(self, timeout):
        try:
            for options in self.options[len(self.agents) :]:
                self.agents.append(kvferry.Agent(**options))
            for agent, pages in list(zip(self.agents, self.pages, strict=True))[len(self.pools) :]:
                self.pools.append(agent.register(MODEL, {"key": list(pages)}))
            offer = self.pools[0].offer(range(64), 1024)
            self.pools[1].pull(offer.ticket, range(64), timeout=timeout).wait(DEADLINE)
        except kvferry.Error as error:
            print(error, flush=True)
            return False
        return True

    def recover(self):
        self.pages[1][:] = 0
        eventually(lambda: self.pulls(5))
        assert self.pages[1].tobytes() == self.wanted
        for agent in self.agents:
            agent.close()


def one_run(shortage, path, kind, room):
    signal.alarm(DEADLINE // 2)
    engine = Engine(path, [{"transports": ["shm" if path == "mapped" else path]}] * 2)
    shortage.begin(kind, room)
    pulled = engine.pulls(0.3)
    shortage.end()
    assert not pulled or engine.pages[1].tobytes() == engine.wanted
    enough = pulled and not shortage.refusals
    engine.recover()
    return NO_SHORTAGE if enough else 0


def sweep(path, kind):
    """The statuses of the runs, each in a new process, until one fails or lacks nothing."""
    shortage, statuses = Shortage(os.environ["SHORTAGE_FILE"]), []
    while not any(statuses) and len(statuses) < 200:
        print(f"--- room for {len(statuses)}", flush=True)
        if (pid := os.fork()) == 0:
            try:
                os._exit(one_run(shortage, path, kind, len(statuses)))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        shortage.end()
    return statuses


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", PATHS)
def test_an_engine_survives_and_recovers(cluster, tmp_path, way, kind):
    worker = cluster.worker(env=Shortage(tmp_path / "shortage").env)
    *short, last = worker.call(sweep, way, kind)
    assert last == NO_SHORTAGE, f"with room for {len(short)}"
    assert short


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("role", ["source", "destination"])
def test_a_sidecar_survives_and_recovers(cluster, tmp_path, role, kind):
    shortage = Shortage(tmp_path / "shortage")
    for room in itertools.count():
        sidecar = cluster.sidecar(env=shortage.env, transports=["shm", "tcp", "grpc"])
        eventually(lambda sidecar=sidecar: "serves engines" in sidecar.log())
        options = [{"sidecar": sidecar.socket}, {}]
        engine = Engine("mapped", options if role == "source" else options[::-1])
        shortage.begin(kind, room, sidecar.pid)
        enough = engine.pulls(0.3) and not shortage.refusals
        assert sidecar.process.poll() is None, room
        shortage.end(sidecar.pid)
        engine.recover()
        sidecar.kill()
        if enough:
            break
    assert room > 0


@pytest.mark.parametrize("kind", ["threads", "files"])
def test_a_sidecar_that_cannot_start_names_the_limit(tmp_path, kind):
    shortage = Shortage(tmp_path / "shortage")
    for room in itertools.count(5 if kind == "files" else 0):  # The loader needs some.
        shortage.limit(kind, room)
        prefix = ["prlimit", f"--nofile={room}"] if kind == "files" else []
        command = [*prefix, PROGRAM, "serve", "--socket", tmp_path / "s"]
        env = os.environ | shortage.env
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as sidecar:
            line = sidecar.stderr.readline()
            sidecar.terminate()
            if "has started" in line:
                break
            assert "ulimit" in line or "Too many open files" in line, room
    assert room > 5


def fill_the_table():
    held = []
    try:
        while True:
            held.append(os.dup(1))
    except OSError:
        return held


def close_all(descriptors):
    for each in descriptors:
        os.close(each)


def test_the_listener_outlives_a_full_table_and_the_probe_tells(cluster):
    worker = cluster.worker(prefix=["prlimit", "--nofile=200"])
    source = cluster.source(agent=cluster.agent(worker, http="127.0.0.1:0"))
    host, port = source.agent.address.split(":")
    held = worker.call(fill_the_table)
    worker.call(close_all, held[:4])
    with socket.create_connection((host, int(port))):
        eventually(lambda: "ulimit -n" in get(source.agent.http_address, "/readyz").body)
        assert "ulimit -n" in error_of(worker.call, kvferry.Agent).message
        worker.call(close_all, held[4:])
        eventually(lambda: get(source.agent.http_address, "/readyz").status == 200)
    cluster.destination().pull(source.offer())


def test_silent_connections_take_few_descriptors_and_keep_no_peer_out(cluster):
    worker = cluster.worker()
    source = cluster.source(agent=cluster.agent(worker))
    host, port = source.agent.address.split(":")
    before = len(usage.descriptors(worker.pid))
    for _ in range(300):
        cluster.enter_context(socket.create_connection((host, int(port))))
    cluster.destination().pull(source.offer())
    assert len(usage.descriptors(worker.pid)) < before + 100


def test_a_thread_that_cannot_start_is_named_and_blocks_no_signal(cluster, tmp_path):
    shortage = Shortage(tmp_path / "shortage")
    worker = cluster.worker(env=shortage.env)
    worker.call(os.getpid)
    shortage.begin("threads", 0, worker.pid)
    error = error_of(worker.call, kvferry.Agent)
    assert (error.code, "ulimit -u" in error.message) == ("RESOURCE_EXHAUSTED", True)
    assert worker.call(signal.pthread_sigmask, signal.SIG_BLOCK, []) == set()
