"""One test's agents, pools and processes."""

import contextlib

import kvferry
from support import gpu
from support.memory import Spec
from support.ranks import Destination, Source
from support.relay import Relay
from support.sidecars import Sidecar
from support.workers import Remote, Worker

# Every way that pages travel on one host. "mapped" is shm from kvferry.allocate.
PATHS = ["shm", "mapped", "tcp", "grpc"]


class Cluster(contextlib.ExitStack):
    """Prefill runs in `shared_worker` and decode in this process, unless told otherwise.

    With `sidecars`, each agent is attached to one of its own, which freezes and dies with
    the agent's worker.
    """

    def __init__(self, shared_worker, path="shm", sidecars=False):
        super().__init__()
        self.sidecars = sidecars
        self.shared_worker = shared_worker
        self.path = path
        self.transport = "shm" if path == "mapped" else path

    def worker(self, **options):
        """A process of the test's own, which it may freeze or kill."""
        worker = Worker(**options)
        self.callback(worker.close)
        self.callback(lambda: print(worker.log(), end=""))
        return worker

    def _with_transports(self, options):
        ipc = ["cuda-ipc"] if self.path == "mapped" and gpu.IS_CUDA else []
        return {"transports": [*ipc, self.transport]} | options

    def _agent(self, worker, **options):
        if worker is None:
            return self.enter_context(kvferry.Agent(**options))
        return worker.call(kvferry.Agent, **options)

    def sidecar(self, **options):
        sidecar = Sidecar(**self._with_transports(options))
        self.callback(sidecar.close)
        self.callback(lambda: print(sidecar.log(), end=""))
        return sidecar

    def attach(self, sidecar, worker=None):
        agent = self._agent(worker, sidecar=sidecar.socket)
        self.callback(sidecar.thaw)  # Or closing the agent would wait for it.
        return agent

    def agent(self, worker=None, **options):
        if not self.sidecars:
            return self._agent(worker, **self._with_transports(options))
        sidecar = self.sidecar(**options)
        if worker is not None:
            worker.companions.append(sidecar)
        return self.attach(sidecar, worker)

    def prefill_agent(self, **options):
        return self.agent(self.shared_worker, **options)

    def relayed_agent(self, worker=None, **options):
        """A prefill agent whose tickets name a relay, and the relay."""
        relay = Relay()
        self.callback(relay.close)
        agent = self.agent(worker or self.shared_worker, advertise=relay.address, **options)
        relay.target = agent.listen_address
        return agent, relay

    def source(self, *specs, agent=None, **options):
        options.setdefault("shared", self.path == "mapped" or self.sidecars)
        options.setdefault("on_gpu", "source" in gpu.SIDES)
        return _make(Source, agent or self.prefill_agent(), specs, options)

    def destination(self, *specs, agent=None, **options):
        options.setdefault("shared", self.sidecars)
        options.setdefault("on_gpu", "destination" in gpu.SIDES)
        return _make(Destination, agent or self.agent(), specs, options)

    def pair(self, *specs):
        return self.source(*specs), self.destination(*specs)

    def offers(self, specs, tokens=40, **options):
        """One request, offered by an agent for each spec."""
        return [self.source(spec).offer(tokens, **options) for spec in specs]


def _make(kind, agent, specs, options):
    specs = specs or [Spec()]
    if isinstance(agent, Remote):
        return agent.worker.call(kind, agent, specs, **options)
    return kind(agent, specs, **options)
