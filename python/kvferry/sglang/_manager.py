"""One scheduler's agent and pools, which all its senders or receivers share."""

import functools
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from sglang.srt.disaggregation.base.conn import BaseKVManager
from sglang.srt.environ import envs
from sglang.srt.runtime_context import get_disagg, get_parallel, get_serving
from sglang.srt.utils.network import NetworkAddress

import kvferry
from kvferry._engines.metrics import Metrics
from kvferry._engines.views import Rank, register
from kvferry.sglang import _settings
from kvferry.sglang._bootstrap import Registration, Row, Server
from kvferry.sglang._caches import Unsupported
from kvferry.sglang._identity import model_strings
from kvferry.sglang._peers import Peers, ask
from kvferry.sglang._pools import Metadata, Track, describe
from kvferry.sglang._version import logger

_REGISTER_SECONDS = 60  # On another node, the bootstrap server may start later.


@functools.cache
def _metrics() -> Metrics:
    # The first import decides whether values are shared between processes, which SGLang sets up.
    from prometheus_client import Counter, Histogram

    return Metrics("sglang", ["model_name"], Counter, Histogram)


class Manager(BaseKVManager):  # type: ignore[misc]
    deferred_bootstrap = None  # The scheduler reads it.

    def __init__(
        self, args: Any, disaggregation_mode: Any, server_args: Any, is_mla_backend: bool = False
    ) -> None:
        parallel = get_parallel()
        if parallel.attn_cp_size > 1 or parallel.attn_dcp_size > 1:
            raise Unsupported("context parallelism in SGLang")
        if get_disagg().disaggregation_decode_allocation_policy != "early":
            raise Unsupported("--disaggregation-decode-allocation-policy other than early")
        self.kv_args, self.settings = args, _settings.read()
        self._prefills = disaggregation_mode.value == "prefill"
        self.rank: int = parallel.pp_rank * parallel.attn_tp_size + parallel.attn_tp_rank
        self.dp_rank: int = parallel.attn_dp_rank if parallel.dp_size == 1 else args.system_dp_rank
        self.server = Server(
            dp_size=parallel.num_dp_ranks,
            ranks=parallel.pp_size * parallel.attn_tp_size,
            stages=parallel.pp_size,
            follow_bootstrap_room=parallel.load_balance_method == "follow_bootstrap_room",
            http_port=get_serving().port,
        )
        self.lease = float(envs.SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT.get())
        self.timeout = float(envs.SGLANG_DISAGGREGATION_WAITING_TIMEOUT.get())
        try:
            self.agent = kvferry.Agent.from_environment(**self.settings.agent)
        except kvferry.Error as error:
            raise ValueError(f"kvferry cannot start: {_settings.explain(error)}") from None
        self.threads = ThreadPoolExecutor(16, "kvferry-bootstrap")
        self.prefill_info_table = Peers(self.agent, self.threads)
        self.pools: list[tuple[Track, kvferry.Pool]] = []
        self.metrics, self.labels = _metrics(), [get_serving().served_model_name]
        self.metrics.start(self.labels)
        self._owner = secrets.token_hex(16)

    def kvferry_attach(self, queue: Any) -> None:
        """The plugin calls this with the queue that owns the manager, which has the tensors."""
        scheduler, parallel = queue.scheduler, get_parallel()
        self.runner = scheduler.tp_worker.model_runner
        self.caches_prefixes: bool = get_disagg().disaggregation_decode_enable_radix_cache
        self._models = model_strings(scheduler.model_config, self.settings.model_id)
        tp = Rank(parallel.attn_tp_rank, parallel.attn_tp_size)
        self._tracks = describe(queue, self.kv_args.state_types, tp)
        self.metadata = Metadata(queue.metadata_buffers, self.kv_args.aux_data_ptrs)
        if self.rank == 0 or not self._prefills:  # No other rank of prefill has the whole row.
            self._tracks.append(Track(self.metadata.cache, 1))
        device = torch.device(queue.token_to_kv_pool.device)
        if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
            raise Unsupported(f"a cache on {device}, which is neither a CPU nor NVIDIA's GPU")
        self._stream = torch.cuda.Stream() if device.type == "cuda" else None
        self.register_buffer_to_engine()
        logger.info("kvferry serves %s at %s", self._models[0], self.agent.address)

    def register_buffer_to_engine(self) -> None:
        self.deregister_buffer_to_engine()
        for track in self._tracks:
            model = f"{self._models[track.drafts]} {track.cache.name}"
            pool = register(self.agent, model, track.cache.views, self.rank, self.server.ranks)
            self.pools.append((track, pool))
        if self._prefills:
            self.register_to_bootstrap()

    def deregister_buffer_to_engine(self) -> None:
        for _, pool in self.pools:
            pool.close()
        self.pools = []

    def should_verify_kv_checksum(self, bootstrap_addr: str) -> bool:
        return False  # It is of prefill's layout and type. The setting `verify` does that job.

    def stream_after(self, event: Any) -> Any:
        """A stream that is past the work queued so far, and past the event if there is one."""
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.current_stream())
            if event is not None:
                self._stream.wait_event(event)
        return self._stream

    # In prefill.

    @property
    def bootstrap_url(self) -> str:
        host = get_serving().host
        if first_node := get_parallel().dist_init_addr:
            host = NetworkAddress.parse(first_node).resolved().host
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return str(NetworkAddress(host, get_disagg().disaggregation_bootstrap_port).to_url())

    def register_to_bootstrap(self) -> None:
        labels = {track.cache.name: f"sglang {secrets.token_hex(8)}" for track, _ in self.pools}
        for track, pool in self.pools:
            pool.publish(labels[track.cache.name])
        row = Row(self.server, self.dp_rank, self.rank, self.agent.address, labels)
        deadline = time.monotonic() + _REGISTER_SECONDS
        while True:
            try:
                ask("PUT", f"{self.bootstrap_url}/kvferry", Registration(row, self._owner))
                return
            except kvferry.Error:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    # In decode.

    def try_ensure_parallel_info(self, bootstrap_addr: str) -> bool:
        # The scheduler counts on finding it in the table next.
        return self.prefill_info_table.get(bootstrap_addr, margin=0.5) is not None

    def has_parallel_info(self, bootstrap_addr: str) -> bool:
        return self.prefill_info_table.answered(bootstrap_addr)

    def _ensure_prefill_recompute_executor(self) -> ThreadPoolExecutor:
        return self.threads

    def submit_prefill_recompute(self, kv_receiver: Any, payload: dict[str, Any]) -> None:
        if self.rank == 0:
            kv_receiver.ask_prefill_again(payload)
