"""The two kinds of process in the soak. Each checks the guarantees that it can see."""

import collections
import contextlib
import heapq
import itertools
import os
import random
import socket
import stat
import threading
import time

import numpy as np

import kvferry
from support.memory import NAN, SENTINEL
from support.ranks import Destination, Source
from support.workers import Resident

# How far past its deadline work may be before it counts as stuck. Freezes fit in it.
GRACE_SECONDS = 10
LEASE_SECONDS = 4
TIMEOUT_SECONDS = 3


class Engine(Resident):
    """Deals out regions of a pool, and reuses each the moment that its work is final."""

    def __init__(self, rank, regions, seed):
        self.rank = rank
        self.random = random.Random(seed)
        spec = rank.specs[0]
        self.free = list(np.random.default_rng(seed).permutation(spec.pages).reshape(regions, -1))
        self.live = {}  # By handle: the deadline, the region and the request.
        self.counts = collections.Counter()
        self._timers = []
        self._order = itertools.count()
        self.lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def later(self, seconds, action):
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), action))

    def _run(self):
        while True:
            time.sleep(0.002)
            with self.lock:
                while self._timers and self._timers[0][0] < time.monotonic():
                    heapq.heappop(self._timers)[2]()
                for handle in self.rank.agent.finished():
                    _, region, request = self.live.pop(handle)
                    self.on_final(handle, region, request)
                    self.free.append(region)

    def views(self):
        return [view for views in self.rank.parts.values() for view in views]

    def overwrite(self, region, byte):
        for view in self.views():
            view[region] = np.full(8, byte, np.uint8).view(view.dtype)[0]

    def poll(self):
        """The counts since the last call, and how much is under way."""
        assert self._thread.is_alive(), "the engine's thread has died"
        with self.lock:
            overdue = time.monotonic() - GRACE_SECONDS
            stuck = [handle for handle, (deadline, *_) in self.live.items() if deadline < overdue]
            assert not stuck, f"stuck: {stuck}"
            counts, self.counts = self.counts, collections.Counter()
            return counts, len(self.live)


class Prefill(Engine):
    def __init__(self, spec, regions, seed, listen, shared):
        super().__init__(Source(kvferry.Agent(listen=listen), [spec], shared=shared), regions, seed)

    def address(self):
        return self.rank.agent.address

    def offer(self, count):
        with self.lock:
            return [self._offer_one() for _ in range(min(count, len(self.free)))]

    def _offer_one(self):
        rng, spec, region = self.random, self.rank.specs[0], self.free.pop()
        lease = rng.uniform(0.001, 0.5) if rng.random() < 0.1 else LEASE_SECONDS
        tokens = rng.randint(1, len(region) * spec.slots)
        ready = rng.randint(0, spec.total_layers)
        offered = self.rank.offer(
            tokens, table=region, seed=rng.getrandbits(32), lease=lease, ready_layers=ready
        )
        self.later(rng.uniform(0, 0.5), lambda: offered.offer.mark_ready(spec.total_layers))
        if rng.random() < 0.05:
            self.later(rng.uniform(0, 0.5), offered.offer.revoke)
        self.live[offered.offer] = time.monotonic() + lease, region, None
        return offered.detached()

    def on_final(self, offer, region, _):
        self.overwrite(region, NAN)
        self.counts[f"offers {offer.wait(0)}"] += 1


class Decode(Engine):
    def __init__(self, spec, regions, seed, transports):
        super().__init__(Destination(kvferry.Agent(transports=transports), [spec]), regions, seed)

    def pull(self, requests):
        with self.lock:
            for offered in requests:
                self._pull_one(offered)

    def _pull_one(self, offered):
        rng, region = self.random, self.free.pop(0)
        self._assert_unwritten(region)
        transfer = self.rank.start(
            offered, table=region, timeout=TIMEOUT_SECONDS, verify=rng.random() < 0.3
        )
        if rng.random() < 0.1:
            self.later(rng.choice([0.001, 0.4]) * rng.random(), transfer.cancel)
        self.live[transfer] = time.monotonic() + TIMEOUT_SECONDS, region, offered

    def _assert_unwritten(self, region):
        for view in self.views():
            written = np.ascontiguousarray(view[region]).view(np.uint8) != SENTINEL
            assert not written.any(), "a page was written outside any pull"

    def assert_idle(self):
        assert self.rank.holds_only(SENTINEL), "a page was written outside any pull"

    def on_final(self, transfer, region, offered):
        try:
            report = transfer.wait(0)
        except kvferry.Error as error:
            self.counts[f"pulls {error.code}"] += 1
            self.overwrite(region, SENTINEL)
            return
        spec = self.rank.specs[0]
        used = region[: -(-offered.tokens // spec.slots)]
        for part, views in self.rank.parts.items():
            for layer, view in enumerate(views):
                rows = view[used].reshape(-1, spec.total_heads, spec.dim)
                wanted = spec.values(part, layer, offered.tokens, offered.seed).view(rows.dtype)
                assert np.array_equal(rows[: offered.tokens], wanted), f"wrong bytes: {report}"
                assert not rows[offered.tokens :].any(), f"the tail is not zero: {report}"
        self.counts.update({f"pulls OK over {report.transport}": 1, "bytes": report.bytes})
        self.overwrite(used, SENTINEL)


def cut_a_connection(seed):
    """Of this process's TCP connections, which include its lanes."""
    files = [int(name) for name in os.listdir("/proc/self/fd")]
    random.Random(seed).shuffle(files)
    for file in files:
        with contextlib.suppress(OSError):
            copy = os.dup(file)
            if not stat.S_ISSOCK(os.fstat(copy).st_mode):
                os.close(copy)
                continue
            with socket.socket(fileno=copy) as connection:
                if connection.family != socket.AF_UNIX and connection.getpeername():
                    return connection.shutdown(socket.SHUT_RDWR)
