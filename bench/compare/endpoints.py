"""One side of a transfer, for each library. Each imports its library only when it is used."""

import ctypes
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .cases import AXES, POISON, TYPES, Array, Case, Pool


@dataclass(frozen=True)
class Setting:
    """One way to configure a library. It gets a pair of processes to itself."""

    endpoint: type["Endpoint"]
    label: str
    transport: str
    environment: dict[str, str] = field(default_factory=dict)
    threads: int = 0
    shareable: bool = False
    # The destination starts every method but "write".
    methods: tuple[str, ...] = ("read", "write")
    device: str | None = None  # The pools are PyTorch's tensors there.


def typed_view(case: Case, pool: Pool, tensor: Any) -> Any:
    """Case.view for a tensor of bytes, in the pool's own type."""
    import torch

    stored = tensor.view(getattr(torch, TYPES[pool.dtype][0].__name__)).view(case.shape(pool))
    return stored.permute([pool.order.index(axis) for axis in AXES])


class Endpoint:
    """The calls come in this order: hello, connect, then prepare and move for each round."""

    def __init__(self, setting: Setting, case: Case, is_source: bool) -> None:
        self.setting, self.case, self.is_source = setting, case, is_source
        self.pool = case.source if is_source else case.destination
        self.memory = self.allocate(case.nbytes(self.pool))
        if is_source:
            case.fill(self.memory)
        # With a device, `memory` only serves to fill and check the pool.
        self.tensor = self.on_device(self.memory) if setting.device else None
        self.address = self.memory.ctypes.data if self.tensor is None else self.tensor.data_ptr()
        if not is_source:
            self.poison()

    def allocate(self, nbytes: int) -> Array:
        # NumPy asks for huge pages itself, but does not align to a page.
        padded = np.empty(nbytes + 4096, np.uint8)
        return padded[-padded.ctypes.data % 4096 :][:nbytes]

    def on_device(self, memory: Array) -> Any:
        import torch

        return torch.from_numpy(memory).to(self.setting.device, copy=bool(self.setting.device))

    def synchronize(self) -> None:
        if self.setting.device == "cuda":
            import torch

            torch.cuda.synchronize()

    def poison(self) -> None:
        if self.tensor is None:
            self.memory.fill(POISON)
        else:
            self.tensor.fill_(POISON)
            self.synchronize()

    def check(self) -> None:
        self.case.check(self.memory if self.tensor is None else self.tensor.cpu().numpy())

    def hello(self) -> Any:
        """Registers the memory, and gives what the other side needs to reach it."""

    def connect(self, hello: Any) -> None:
        """Does all that can be done once for many transfers."""

    def prepare(self) -> Any:
        """On the side that does not start the transfer; gives `move` its ticket."""

    def move(self, method: str, ticket: Any) -> float | None:
        """The timed part. Gives the clock's reading at the end of submitting, if known."""
        raise NotImplementedError

    def close(self) -> None:
        """Ends the use of the memory."""

    def addresses(self, remote: int) -> tuple[Array, Array, Array]:
        """The local and remote address and the length of each merged run."""
        source, destination, lengths = self.case.runs()
        own, other = (source, destination) if self.is_source else (destination, source)
        return own + self.address, other + remote, lengths


class Kvferry(Endpoint):
    def allocate(self, nbytes: int) -> Array:
        import kvferry

        if self.setting.shareable and self.is_source:
            return np.frombuffer(kvferry.allocate(nbytes), np.uint8)
        return super().allocate(nbytes)

    def hello(self) -> None:
        import kvferry

        case, pool = self.case, self.pool
        transport: Any = self.setting.transport
        self.agent = kvferry.Agent(transports=[transport], copy_threads=self.setting.threads)
        self.table = case.table(pool)
        ranks = case.view(pool, self.memory)
        if self.tensor is not None:
            ranks = typed_view(case, pool, self.tensor)
        self.pools = [
            self.agent.register(
                model="compare",
                parts={"key": list(view[:, 0]), "value": list(view[:, 1])},
                dtype=pool.dtype,
                shard=kvferry.Shard(
                    layers=range(case.layers),
                    first_head=rank * case.heads // pool.tp,
                    total_heads=case.heads,
                ),
                rank=rank,
                ranks=pool.tp,
            )
            for rank, view in enumerate(ranks)
        ]

    def prepare(self) -> list[str]:
        self.agent.finished()
        return [pool.offer(pages=self.table, tokens=self.case.tokens).ticket for pool in self.pools]

    def move(self, method: str, ticket: list[str]) -> float:
        transfer = self.pools[0].pull(ticket, pages=self.table, lossy=True, timeout=30)
        submitted = time.perf_counter()
        transfer.wait()
        return submitted

    def close(self) -> None:
        self.agent.close()


class Nixl(Endpoint):
    def hello(self) -> tuple[bytes, int]:
        from nixl import nixl_agent, nixl_agent_config

        self.agent = nixl_agent(f"agent-{os.getpid()}", nixl_agent_config(backends=[]))
        # Error handling would rule out shared memory, and costs time elsewhere.
        options = {"ucx_error_handling_mode": "none"}
        if self.setting.threads:
            options["num_threads"] = str(self.setting.threads)
        self.agent.create_backend("UCX", options)
        self.kind = "VRAM" if self.setting.device == "cuda" else "DRAM"
        self.agent.register_memory([(self.address, self.memory.nbytes, 0, "")], self.kind)
        return self.agent.get_agent_metadata(), self.address

    def connect(self, hello: tuple[bytes, int]) -> None:
        case = self.case

        def prepared(agent: str, address: int) -> Any:
            pieces = np.zeros((case.piece_count, 3), np.uint64)
            pieces[:, 0] = address + np.arange(case.piece_count) * case.piece_bytes
            pieces[:, 1] = case.piece_bytes
            return self.agent.prep_xfer_dlist(agent, pieces, self.kind)

        # This path merges neighbours itself.
        other = case.destination if self.is_source else case.source
        self.sides = [
            prepared("NIXL_INIT_AGENT", self.address),
            case.piece_numbers(self.pool).astype(np.int32),
            prepared(self.agent.add_remote_agent(hello[0]), hello[1]),
            case.piece_numbers(other).astype(np.int32),
        ]

    def move(self, method: str, ticket: None) -> float:
        handle = self.agent.make_prepped_xfer(method.upper(), *self.sides)
        state = self.agent.transfer(handle)
        submitted = time.perf_counter()
        while state == "PROC":
            # Polling without a pause would take a core from the progress threads.
            os.sched_yield()
            state = self.agent.check_xfer_state(handle)
        self.agent.release_xfer_handle(handle)
        if state != "DONE":
            raise RuntimeError(f"the transfer ended as {state}")
        return submitted

    def close(self) -> None:
        del self.sides, self.agent


class Mooncake(Endpoint):
    BATCH = 32768  # Its queue takes at most 65,535 requests.

    def hello(self) -> tuple[str, int]:
        from mooncake.engine import TransferEngine

        self.engine = TransferEngine()
        self._expect(self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""), "initialize")
        self._expect(self.engine.register_memory(self.address, self.memory.nbytes), "register")
        return f"127.0.0.1:{self.engine.get_rpc_port()}", self.address

    def connect(self, hello: tuple[str, int]) -> None:
        self.peer = hello[0]
        columns = self.addresses(hello[1])
        self.batches = [
            [column[first : first + self.BATCH].tolist() for column in columns]
            for first in range(0, len(columns[0]), self.BATCH)
        ]

    def move(self, method: str, ticket: None) -> None:
        call = getattr(self.engine, f"batch_transfer_sync_{method}")
        for batch in self.batches:
            self._expect(call(self.peer, *batch), method)

    def close(self) -> None:
        del self.engine

    @staticmethod
    def _expect(code: int, what: str) -> None:
        if code != 0:
            raise RuntimeError(f"{what} returned {code}")


class UcxGet(Endpoint):
    """One ucp_get_nbx per piece, through ucx_get.cc."""

    def allocate(self, nbytes: int) -> Array:
        self.library = ctypes.PyDLL(str(Path(os.environ["KVFERRY_BUILD"], "bench/libucx_get.so")))
        self.library.LastError.restype = ctypes.c_char_p
        shareable = self.setting.shareable and self.is_source
        self.own = None if shareable else super().allocate(nbytes)
        start = ctypes.c_void_p(None if self.own is None else self.own.ctypes.data)
        self._call("Open", ctypes.byref(start), ctypes.c_size_t(nbytes))
        return np.ctypeslib.as_array(ctypes.cast(start, ctypes.POINTER(ctypes.c_uint8)), [nbytes])

    def hello(self) -> tuple[bytes, bytes, int]:
        def blob(name: str) -> bytes:
            start, size = ctypes.c_void_p(), ctypes.c_size_t()
            self._call(name, ctypes.byref(start), ctypes.byref(size))
            return ctypes.string_at(start, size.value)

        hello = blob("WorkerAddress"), blob("RemoteKey"), self.address
        if self.is_source:
            self._call("Serve")
        return hello

    def connect(self, hello: tuple[bytes, bytes, int]) -> None:
        if not self.is_source:
            self._call("Connect", hello[0], hello[1])
            self.pieces = np.stack(self.addresses(hello[2]), axis=1).astype(np.uint64)

    def move(self, method: str, ticket: None) -> None:
        self._call("Read", self.pieces.ctypes, ctypes.c_size_t(len(self.pieces)))

    def close(self) -> None:
        self._call("Close")

    def _call(self, name: str, *arguments: object) -> None:
        if getattr(self.library, name)(*arguments) != 0:
            raise RuntimeError(f"{name}: {self.library.LastError().decode()}")


class Torch(Endpoint):
    """What follows a peer's transfer: permute and cast the staged pages into the pool."""

    def hello(self) -> None:
        if self.is_source:
            return
        import torch

        case, source = self.case, self.case.source
        staged = self.allocate(case.nbytes(source))
        case.fill(staged)

        own = self.on_device(self.memory) if self.tensor is None else self.tensor

        # Both get the axes [L, P, K, source page within P, S, R, H, D].
        group = self.pool.page_size // source.page_size
        self.sources = typed_view(case, source, self.on_device(staged))
        self.sources = self.sources.unflatten(3, (-1, group)).permute(1, 3, 2, 4, 5, 0, 6, 7)
        self.layers = typed_view(case, self.pool, own)[0].transpose(1, 2)
        self.layers = self.layers.unflatten(4, (source.tp, -1)).unflatten(3, (group, -1))
        self.table = self.on_device(case.table(self.pool))
        self.scratch = torch.empty_like(self.layers[0])
        pages = (len(self.table), self.memory.nbytes // 8 // case.layers // len(self.table))
        self.rows = own.view(torch.int64).view(-1, *pages)
        self.scratch_rows = own.new_empty(0, dtype=torch.int64)
        self.scratch_rows.set_(self.scratch.untyped_storage(), 0, pages)

    def move(self, method: str, ticket: None) -> None:
        for source, layer, rows in zip(self.sources, self.layers, self.rows, strict=True):
            if method == "index_put":
                layer[self.table] = source.to(layer.dtype)
            else:
                self.scratch.copy_(source)
                rows.index_copy_(0, self.table, self.scratch_rows)
        self.synchronize()
