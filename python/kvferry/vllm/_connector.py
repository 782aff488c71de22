"""The class that vLLM loads. It hands each call to the scheduler's half or to a worker's."""

from collections.abc import Mapping
from typing import Any

from vllm.config.kv_transfer import KVCacheAccess
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorRole,
    SupportsHMA,
)
from vllm.v1.metrics.cache_hit_source import CacheHitSource

from kvferry.vllm._decode import Decode
from kvferry.vllm._groups import Groups, check_engine
from kvferry.vllm._handoff import is_later_prompt
from kvferry.vllm._messages import Roster, Step
from kvferry.vllm._options import Options, read_options
from kvferry.vllm._prefill import Prefill
from kvferry.vllm._stats import Metrics, Stats
from kvferry.vllm._version import logger
from kvferry.vllm._worker import Worker


def _options_of(transfer: Any) -> Options:
    return read_options(transfer.kv_connector_extra_config, prefills=transfer.is_kv_producer)


class KvferryConnector(KVConnectorBase_V1, SupportsHMA):  # type: ignore[misc]
    """Pulls a request's cache from a prefill server. KVConnectorBase_V1 describes each method."""

    _cache_hit_source = CacheHitSource.P2P

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._options = _options_of(self._kv_transfer_config)
        check_engine(vllm_config, kv_cache_config)
        if role == KVConnectorRole.WORKER:
            self._worker = Worker(vllm_config, kv_cache_config, self._options)
        else:
            for note in self._options.notes:
                logger.warning("%s", note)
            if self._options.bidirectional_kv_xfer and not self._kv_transfer_config.is_kv_consumer:
                # Its only loads are of last turns, which it can always do without.
                self._kv_transfer_config.kv_load_failure_policy = "recompute"

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> Any:
        if _options_of(kv_transfer_config).uses_cuda_ipc:
            return KVCacheAccess.REGISTERS | KVCacheAccess.LEGACY_IPC
        return KVCacheAccess.REGISTERS

    @classmethod
    def supports_sleep_mode(cls, kv_transfer_config: Any) -> bool:
        # A sidecar must map the cache, and most GPUs cannot share the memory of sleep mode.
        return not _options_of(kv_transfer_config).has_sidecar

    @classmethod
    def get_required_kvcache_layout(cls, vllm_config: Any) -> str | None:
        # Only a preference. A head's slots are then one piece, however the ranks split the heads.
        model = vllm_config.model_config
        return None if model is None or model.use_mla else "LBHNC"

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> Stats:
        return Stats({name: list(values) for name, values in (data or {}).items()})

    @classmethod
    def build_prom_metrics(
        cls, vllm_config: Any, metric_types: Any, labelnames: Any, per_engine_labelvalues: Any
    ) -> Metrics:
        return Metrics(vllm_config, metric_types, labelnames, per_engine_labelvalues)

    def get_kv_connector_stats(self) -> Stats | None:
        return self._worker.take_stats() if self.role == KVConnectorRole.WORKER else None

    def shutdown(self) -> None:
        if self.role == KVConnectorRole.WORKER:
            self._worker.close()

    # In the scheduler.

    def bind_kv_cache_manager(self, kv_cache_manager: Any) -> None:
        super().bind_kv_cache_manager(kv_cache_manager)
        config, cache = self._vllm_config, self._kv_cache_config
        self._groups = groups = Groups(config, cache, kv_cache_manager)
        self._prefill = Prefill(config, cache, groups, self._options)
        self._decode = Decode(config, groups)

    @property
    def supports_divergent_local_hybrid_hits(self) -> bool:
        return self._groups.loads_all_but_attention

    def set_xfer_handshake_metadata(self, metadata: Mapping[Any, Any]) -> None:
        for roster in metadata.values():
            self._prefill.meet(roster)
            self._decode.meet(roster)

    def set_xfer_handshake_metadata_pp_aware(self, metadata: Mapping[Any, Any]) -> None:
        self.set_xfer_handshake_metadata(metadata)

    def on_new_request(self, request: Any) -> None:
        params = request.kv_transfer_params
        if not params:
            return
        if not isinstance(params, Mapping):
            request.kv_transfer_params = None  # The scheduler itself would crash on it.
            self._decode.add(request, {})
        elif is_later_prompt(request.request_id):
            return  # The one hand-off is the first prompt's, so decode computes this one.
        elif params.get("do_remote_prefill"):
            self._decode.add(request, params)
            if self._options.bidirectional_kv_xfer and not params.get("no_next_turn"):
                self._prefill.keep_for_next_turn(request)
        elif params.get("do_remote_decode"):
            self._prefill.add(request)
            if self._options.bidirectional_kv_xfer:
                self._decode.add_last_turn(request, params, self._options.kv_recompute_threshold)

    def may_load_async(self, request: Any) -> bool:
        return self._decode.may_load(request.request_id)

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        tokens = self._decode.missing(request.request_id, num_computed_tokens)
        return tokens, tokens > 0

    def get_loaded_kv_cache_group_ids(self, request: Any) -> Any:
        return self._kv_cache_config.transfer_group_ids

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._decode.allocated(request.request_id, blocks, num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> Step:
        step = Step()
        self._decode.fill(step)
        self._prefill.fill(step)
        return step

    def update_connector_output(self, connector_output: Any) -> None:
        if isinstance(roster := connector_output.kv_connector_worker_meta, Roster):
            self._prefill.meet(roster)
        for request_id in connector_output.finished_recving or ():
            self._decode.end(request_id)
        for request_id in connector_output.finished_sending or ():
            self._prefill.sent(request_id)

    def request_finished_all_groups(
        self, request: Any, block_ids: tuple[list[int], ...]
    ) -> tuple[bool, dict[str, Any] | None]:
        self._decode.finish(request.request_id)
        keep, params = self._prefill.finish(request, block_ids)
        if params is not None and request.kv_transfer_params.get("no_next_turn"):
            params["no_next_turn"] = True
        return keep, params

    def request_finished(
        self, request: Any, block_ids: list[int]
    ) -> tuple[bool, dict[str, Any] | None]:
        return self.request_finished_all_groups(request, (block_ids,))

    def has_pending_push_work(self) -> bool:
        # Releases ride on steps, so the engine must not fall idle before the last one.
        return self._decode.releasing

    # In a worker.

    @property
    def supports_transfer_polling(self) -> bool:
        return True

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        self._worker.describe(kv_caches)

    def unregister_kv_caches(self) -> None:
        self._worker.unregister()

    def restore_kv_caches(self) -> None:
        self._worker.register()

    def get_handshake_metadata(self) -> Roster:
        return self._worker.roster()

    def bind_connector_metadata(self, connector_metadata: Any) -> None:
        super().bind_connector_metadata(connector_metadata)
        self._worker.begin_step(connector_metadata)

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        self._worker.start_loads(self._get_connector_metadata())

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        return self._worker.take_results()

    def get_block_ids_with_load_errors(self) -> set[int]:
        return self._worker.take_invalid_blocks()

    def build_connector_worker_meta(self) -> Roster | None:
        return self._worker.changed_roster()

    # Whole requests move between steps, so a forward pass has nothing to wait for.

    def wait_for_layer_load(self, layer_name: str) -> None:
        pass

    def save_kv_layer(self, layer_name: str, kv_layer: Any, attn_metadata: Any, **_: Any) -> None:
        pass

    def wait_for_save(self) -> None:
        pass
