"""A vLLM server without its HTTP front end, and the router that stands before two of them."""

import copy
import itertools
import json
import os
import random
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from vllm import SamplingParams, envs
from vllm.config import KVTransferConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.core import EngineCore
from vllm.v1.engine.parallel_sampling import ParentRequest

from rig.models import VOCABULARY, write_model
from rig.worker import ForkExecutor

TO_PREFILL = {
    "do_remote_decode": True,
    "do_remote_prefill": False,
    "remote_engine_id": None,
    "remote_block_ids": None,
    "remote_host": None,
    "remote_port": None,
}
_BACKENDS = {"mla": "TRITON_MLA", "deepseek v3.2": "FLASHMLA_SPARSE", "gemma 4": "TRITON_ATTN"}
_numbers = itertools.count()


def new_prompt(tokens):
    """Another at each call."""
    return random.Random(next(_numbers)).choices(range(1, VOCABULARY), k=tokens)


@dataclass
class Answer:
    id: str
    tokens: list = field(default_factory=list)
    end: str | None = None  # vLLM's finish reason.
    params: dict | None = None


class Engine:
    """The scheduler lives in this process, so that a test decides when it takes a step."""

    def __init__(
        self,
        model="dense",
        *,
        tp=1,
        pp=1,
        blocks=96,
        backend=None,
        layout=None,
        conv_layout=None,
        kernel_block=None,
        scales=None,
        shareable=False,
        secret=False,
        like_v4_1=False,
        weights="first",
        role="kv_both",
        policy="fail",
        extra=None,
        environment=None,
        **arguments,
    ):
        variables = {"VLLM_KV_CACHE_LAYOUT": layout, "VLLM_SSM_CONV_STATE_LAYOUT": conv_layout}
        variables = {name: value for name, value in variables.items() if value}
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, variables | (environment or {})),
        ):
            write_model(Path(folder), model, weights)
            defaults = {
                "block_size": 16,
                "max_model_len": 512,
                "max_num_batched_tokens": 128,
                "max_num_seqs": 16,
                "enable_prefix_caching": True,
                "async_scheduling": True,
            }
            self.config = EngineArgs(
                model=folder,
                skip_tokenizer_init=True,
                enforce_eager=True,
                tensor_parallel_size=tp,
                pipeline_parallel_size=pp,
                distributed_executor_backend=ForkExecutor,
                num_gpu_blocks_override=blocks,
                attention_backend=backend or _BACKENDS.get(model, "FLASH_ATTN"),
                kv_transfer_config=KVTransferConfig(
                    kv_connector="KvferryConnector",
                    kv_role=role,
                    kv_load_failure_policy=policy,
                    kv_connector_extra_config=extra or {},
                ),
                additional_config={
                    "kernel_block": kernel_block,
                    "scales": scales,
                    "shareable": shareable,
                    "secret": secret,
                    "like_v4_1": like_v4_1,
                },
                **copy.deepcopy(defaults | arguments),
            ).create_engine_config()
            with mock.patch("vllm.v1.engine.core.freeze_gc_heap"):
                self.core = EngineCore(self.config, ForkExecutor, collect_stats=True)
            envs.disable_envs_cache()
        self.scheduler, self.executor = self.core.scheduler, self.core.model_executor
        self.answers = {}
        self.stats = self.scheduler.connector.build_kv_connector_stats()

    def submit(self, prompt, params, *, max_tokens=3, n=1, request=None, **sampling):
        """Returns an Answer, or a list of them for `n` above 1."""
        requests = self.requests(prompt, params, max_tokens, n, request, **sampling)
        answers = [self.add(each) for each in requests]
        return answers if n > 1 else answers[0]

    @staticmethod
    def requests(prompt, params, max_tokens=3, n=1, request=None, **sampling):
        """What vLLM's front end would send to its core."""

        def make(request_id, settings):
            fields = {"lora_request": None, "cache_salt": None, **(request or {})}
            return EngineCoreRequest(
                request_id=request_id,
                external_req_id=request_id,
                prompt_token_ids=list(prompt),
                mm_features=None,
                sampling_params=settings,
                pooling_params=None,
                arrival_time=time.time(),
                data_parallel_rank=None,
                **fields,
            )

        extra_args = {"kv_transfer_params": params}
        settings = SamplingParams(max_tokens=max_tokens, n=n, extra_args=extra_args, **sampling)
        whole = make(f"cmpl-{next(_numbers)}", settings)
        if n == 1:
            return [whole]
        parent = ParentRequest(whole)
        return [make(*parent.get_child_info(index)) for index in range(n)]

    def add(self, request):
        self.answers[request.request_id] = answer = Answer(request.request_id)
        self.core.add_request(*self.core.preprocess_add_request(request))
        return answer

    def abort(self, answer):
        self.core.abort_requests([answer.id])
        answer.end = answer.end or "abort"

    @property
    def busy(self):
        return self.scheduler.has_requests() or bool(self.core.batch_queue)

    def step(self):
        """Returns whether the model ran."""
        outputs, ran = self.core.step_fn() if self.busy else (None, False)
        for batch in (outputs or {}).values():
            if batch.scheduler_stats and (data := batch.scheduler_stats.kv_connector_stats):
                self.stats.aggregate(self.scheduler.connector.build_kv_connector_stats(data))
            for output in batch.outputs:
                answer = self.answers[output.request_id]
                answer.tokens += output.new_token_ids
                if output.finished:
                    answer.end = str(output.finish_reason)
                    # As a router passes them on: through JSON, with every number a double.
                    text = json.dumps(output.kv_transfer_params)
                    answer.params = json.loads(text, parse_int=float)
        return ran

    def status(self, answer):
        return self.scheduler.requests[answer.id].status.name

    def count(self, kind, outcome):
        return self.stats.data.get(kind, []).count(outcome)

    @property
    def used_blocks(self):
        pool = self.scheduler.kv_cache_manager.block_pool
        return pool.num_gpu_blocks - 1 - pool.get_num_free_blocks()  # Without the null block.

    def first_computed(self, answer):
        """Where the request's first forward pass began. No rank may have read a wrong value."""
        reports = self.executor.collective_rpc("report")
        assert [text for wrong, _ in reports for text in wrong][:5] == []
        return reports[0][1].get(answer and answer.id)

    def issuers(self):
        return {issuer for each in self.executor.collective_rpc("issuers") for issuer in each}

    def assert_clean(self):
        self.first_computed(None)
        assert self.used_blocks == 0
        assert not self.scheduler.requests
        assert not any(self.executor.collective_rpc("held"))
        prefill, decode = self.scheduler.connector._prefill, self.scheduler.connector._decode
        assert prefill._running == prefill._holds == prefill._families == prefill._kept == {}
        assert not prefill._answering
        assert decode._waits == decode._leases._leases == {}

    def close(self):
        self.executor.shutdown()


def run(*engines, until, seconds=60):
    """Steps the engines, as their busy loops would."""
    deadline = time.monotonic() + seconds
    while not until():
        assert time.monotonic() < deadline, "the engines did not get there in time"
        if not sum(engine.step() for engine in engines):
            time.sleep(0.002)


def settle(*engines):
    """Runs the engines until they are idle, and checks that they hold nothing."""
    run(*engines, until=lambda: not any(engine.busy for engine in engines))
    for engine in engines:
        engine.assert_clean()


def prefilled(engine, prompt, **options):
    """The `kv_transfer_params` of prefill's response. Its workers have made no offer yet."""
    answer = engine.submit(prompt, dict(TO_PREFILL), max_tokens=1, **options)
    run(engine, until=lambda: answer.end)
    return answer.params


def serve(prefill, decode, prompt, **options):
    """Takes a prompt through both engines, until they are idle. Returns decode's Answer."""
    answer = decode.submit(prompt, prefilled(prefill, prompt), **options)
    settle(prefill, decode)
    return answer
