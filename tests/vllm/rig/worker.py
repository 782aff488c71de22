"""A vLLM worker whose model is built but never run, and the executor that forks such workers."""

import copy
import multiprocessing
import os
import traceback
from concurrent.futures import Future
from functools import partialmethod
from multiprocessing import util

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import (
    ensure_model_parallel_initialized,
    get_pp_group,
    get_tp_group,
    init_distributed_environment,
)
from vllm.distributed.kv_transfer import (
    ensure_kv_transfer_initialized,
    ensure_kv_transfer_shutdown,
    get_kv_transfer_group,
)
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.models.deepseek_v4.compressor import CompressorStateCache
from vllm.platforms import current_platform
from vllm.utils.network_utils import get_file_store_init_method
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backends.mla.sparse_swa import DeepseekV4SWACache
from vllm.v1.core.single_type_kv_cache_manager import CircularBufferManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs, init_kv_cache
from vllm.v1.worker.gpu.kv_connector import get_kv_connector
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase
from vllm.v1.worker.workspace import init_workspace_manager

import kvferry
from rig.forward import Layer, Sequence, set_scales, stand_ins


def _cache_like_v4_1():
    """Gives V4 the rings and replayed windows of V4.1, whose model class needs a GPU."""
    CompressorStateCache.get_kv_cache_config = lambda self, _: CircularBufferManager.layer_config(
        AttentionSpec(
            block_size=8,
            num_kv_heads=1,
            max_tp_shards=1,
            head_size=self.state_dim,
            head_size_v=0,
            dtype=self.dtype,
        )
    )
    DeepseekV4SWACache.__init__ = partialmethod(DeepseekV4SWACache.__init__, bounded_replay=True)


class Worker(WorkerBase):
    """Calls vLLM's connector hooks in the order of its GPU worker and model runner."""

    def start(self):
        config, parallel = self.vllm_config, self.parallel_config
        self.settings = config.additional_config
        init_distributed_environment(
            parallel.world_size, self.rank, self.distributed_init_method, self.rank, "gloo"
        )
        ensure_model_parallel_initialized(
            parallel.tensor_parallel_size,
            parallel.pipeline_parallel_size,
            decode_context_model_parallel_size=parallel.decode_context_parallel_size,
        )
        if config.attention_config.backend.name == "FLASHINFER":
            from vllm.v1.attention.backends import flashinfer

            flashinfer.get_current_vllm_config_or_none = lambda: None  # Or it allocates on a GPU.
        torch.accelerator.current_device_index = lambda: 0  # Sparse MLA asks it for its SMs.
        init_workspace_manager(torch.device("meta"))  # No kernel runs, so none needs memory.
        if self.settings["like_v4_1"]:
            _cache_like_v4_1()
        with set_default_torch_dtype(self.model_config.dtype):
            self.model = initialize_model(config)
        if self.settings["scales"]:
            set_scales(self.model, self.settings["scales"])
        current_platform.update_block_size_for_backend(config)
        self.sequences, self.wrong, self.first_computed = {}, [], {}

    def get_kv_cache_layer_configs(self):
        return get_kv_cache_layer_configs(self.vllm_config)

    def determine_available_memory(self):
        return 1 << 30

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def _allocate(self, size):
        if self.settings["shareable"]:
            memory = torch.frombuffer(kvferry.allocate(size), dtype=torch.int8)
        else:
            memory = torch.empty(size, dtype=torch.int8)
        return memory.fill_(-1)  # NaN in every type.

    def initialize_from_config(self, caches):
        config, self.cache = self.vllm_config, caches[self.rank]
        self.cache_config.num_gpu_blocks = self.cache.num_blocks
        ensure_kv_transfer_initialized(config, self.cache)
        kernel_blocks = [
            self.settings["kernel_block"] or group.block_size
            if group.manager_cls.__name__ != "MambaManager"
            else group.block_size
            for group in self.cache.kv_cache_groups
        ]
        self.tensors = init_kv_cache(
            config.compilation_config.static_forward_context,
            self.cache,
            torch.device("cpu"),
            kernel_blocks,
            config,
            allocate=self._allocate,
        )
        self.connector = get_kv_connector(config, self.tensors)
        self.layers = list(
            stand_ins(self.model, config, self.cache, self.tensors, get_tp_group().rank_in_group)
        )

    def get_kv_connector_handshake_metadata(self):
        place = get_pp_group().rank_in_group, get_tp_group().rank_in_group
        return {place: get_kv_transfer_group().get_handshake_metadata()}

    def _update_requests(self, step):
        for request_id in step.finished_req_ids | step.preempted_req_ids:
            self.sequences.pop(request_id, None)
        begins = {}
        for new in step.scheduled_new_reqs:
            adapter = "adapted" if new.lora_request else ""
            self.sequences[new.req_id] = Sequence(new.prefill_token_ids, adapter, new.block_ids)
            begins[new.req_id] = new.num_computed_tokens
            self.first_computed.setdefault(new.req_id, new.num_computed_tokens)
        cached = step.scheduled_cached_reqs
        for request_id, blocks, computed in zip(
            cached.req_ids, cached.new_block_ids, cached.num_computed_tokens, strict=True
        ):
            begins[request_id] = computed
            for table, more in zip(self.sequences[request_id].tables, blocks or (), strict=False):
                table.extend(more)
        for layer in self.layers if step.new_block_ids_to_zero else ():
            if isinstance(layer, Layer):
                blocks = self.tensors[layer.name].unflatten(0, (self.cache.num_blocks, -1))
                blocks[step.new_block_ids_to_zero] = 0
        assert not step.kv_cache_block_copies
        return begins

    def execute_model(self, step):
        begins = self._update_requests(step)
        if not step.total_num_scheduled_tokens:
            return self.connector.no_forward(step)
        self.connector.pre_forward(step)
        sampled = []
        for request_id, count in step.num_scheduled_tokens.items():
            sequence, begin = self.sequences[request_id], begins[request_id]
            count -= len(step.scheduled_spec_decode_tokens.get(request_id, ()))  # All rejected.
            for layer in self.layers:
                found = layer.run(sequence, begin, begin + count, self.cache.needs_kv_cache_zeroing)
                self.wrong += [f"{request_id}: {text}" for text in found]
            sampled.append([sequence.sample()] if begin + count == len(sequence) else [])
        self.connector.finish_forward()
        self.pending = step, sampled
        return None

    def sample_tokens(self, grammar):
        step, sampled = self.pending
        output = ModelRunnerOutput(list(step.num_scheduled_tokens), sampled_token_ids=sampled)
        take_results = self.connector.transfer_results_taker()
        output.kv_connector_output = self.connector.post_forward(step.finished_req_ids)
        if take_results is not None:
            take_results(output)
        return output

    def take_draft_token_ids(self):
        return None

    def report(self):
        wrong, self.wrong = self.wrong, []
        return wrong, self.first_computed

    def call_connector(self, method):
        getattr(get_kv_transfer_group(), method)()

    def issuers(self):
        return [pool.issuer for _, _, pool in get_kv_transfer_group()._worker._pools]

    def held(self):
        """What the worker's half of the connector still holds."""
        half = get_kv_transfer_group()._worker
        return len(half._offers) + len(half._pulls) + len(half._owners)

    def shutdown(self):
        ensure_kv_transfer_shutdown()


def _serve(pipe, config, rank, store):
    with set_current_vllm_config(config), torch.inference_mode():
        worker = Worker(config, rank, rank, store)
        while True:
            try:
                method, arguments = pipe.recv()
            except EOFError:
                os._exit(0)
            try:
                pipe.send((getattr(worker, method)(*arguments), None))
            except Exception:
                pipe.send((None, traceback.format_exc()))


class WorkerError(Exception):
    pass


class ForkExecutor(Executor):
    """One process for each rank. They are forks, since importing vLLM takes long."""

    supports_pp = True

    @classmethod
    def supports_async_scheduling(cls):
        return True

    def _init_executor(self):
        context, store = multiprocessing.get_context("fork"), get_file_store_init_method()
        self.pipes, self.processes = [], []
        for rank in range(self.parallel_config.world_size):
            ours, theirs = context.Pipe()
            util.register_after_fork(ours, type(ours).close)  # So that workers end when we do.
            arguments = theirs, self.vllm_config, rank, store
            self.processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            self.pipes.append(ours)
            theirs.close()
        try:
            self.collective_rpc("start")
        except BaseException:
            self.kill()
            raise

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        for pipe in self.pipes:
            pipe.send((method, args))
        answers = [pipe.recv() for pipe in self.pipes]
        for _, error in answers:
            if error:
                raise WorkerError(error)
        return [value for value, _ in answers]

    def _aggregated(self, method, argument, non_block):
        outputs = [copy.copy(output) for output in self.collective_rpc(method, args=(argument,))]
        output = self.kv_output_aggregator.aggregate(outputs, len(outputs) - 1)
        if not non_block:
            return output
        future = Future()
        future.set_result(output)
        return future

    def execute_model(self, scheduler_output, non_block=False):
        return self._aggregated("execute_model", scheduler_output, non_block)

    def sample_tokens(self, grammar_output, non_block=False):
        return self._aggregated("sample_tokens", grammar_output, non_block)

    def check_health(self):
        pass

    def kill(self):
        for process in self.processes:
            process.kill()
            process.join()
        for pipe in self.pipes:
            pipe.close()
        self.pipes, self.processes = [], []

    def shutdown(self):
        try:
            if all(process.is_alive() for process in self.processes):
                self.collective_rpc("shutdown")
        finally:
            self.kill()
