"""Whole SGLang servers, and sglang-router before them."""

import itertools
import json
import multiprocessing
import random
import sys

import pytest

from support.ports import free_port
from support.services import Service, Services, become_server, eventually

ON_A_CPU = (
    "--device cpu --attention-backend torch_native --dtype float32 --host 127.0.0.1 "
    "--max-total-tokens 4096 --context-length 1024 --max-running-requests 12 "
    "--mem-fraction-static 0.9 --grammar-backend none --sleep-on-idle --enable-metrics "
    "--disaggregation-decode-retraction-backup cpu_tensor"
)
ROUTER = "-m sglang_router.launch_router --host 127.0.0.1 --prometheus-host 127.0.0.1"

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["sglang_rig.server_main"])
_seeds = itertools.count()


def tokens(count):
    """Another prompt at each call."""
    return random.Random(next(_seeds)).choices(range(1, 126), k=count)


def greedy(prompt, new_tokens=4, **options):
    settings = {"temperature": 0, "max_new_tokens": new_tokens, "ignore_eos": True}
    return {"input_ids": prompt, "sampling_params": settings, "return_logprob": True, **options}


def assert_same(answer, reference, tolerance=1e-3):
    got, wanted = (each["meta_info"]["output_token_logprobs"] for each in (answer, reference))
    assert len(got) == len(wanted) > 0
    for (logprob, token, _), (its_logprob, its_token, _) in zip(got, wanted, strict=True):
        assert logprob == pytest.approx(its_logprob, abs=tolerance)
        if token != its_token:  # A cast may break a tie the other way, and then the texts part.
            assert tolerance > 1e-3
            return False
    return True


def _run(arguments, environment, log):
    become_server(environment, log)
    from sglang_rig.server_main import serve

    serve(arguments)


class Server(Service):
    """It starts in the background: call `ready`."""

    engine = "sglang"

    def __init__(
        self, model, mode=None, flags="", backend="kvferry", settings=None, like=None, **environment
    ):
        super().__init__()
        self.bootstrap_port = like.bootstrap_port if like else free_port()
        arguments = ["--model-path", str(model), *ON_A_CPU.split(), "--port", str(self.port)]
        if mode:
            arguments += [
                "--disaggregation-mode",
                mode,
                "--disaggregation-transfer-backend",
                backend,
            ]
            arguments += ["--disaggregation-bootstrap-port", str(self.bootstrap_port)]
        environment["SGLANG_KVFERRY_CONFIG"] = json.dumps(settings or {})
        environment["SGLANG_CPU_OMP_THREADS_BIND"] = "0|1|0|1"
        self.process = _forks.Process(
            target=_run, args=(arguments + flags.split(), environment, self._log.name)
        )
        self.process.start()

    def healthy(self):
        return "The server is fired up" in self.log()

    def is_idle(self):
        """SGLang refuses to flush while it has a request, and dies of a leaked page when idle."""
        return self.post("/flush_cache", {}, headers={"Authorization": "Bearer key"}).ok


class Router(Service):
    def __init__(self, prefill, decode):
        super().__init__()
        flags = (
            f"--pd-disaggregation --prefill {prefill.url} {prefill.bootstrap_port} "
            f"--decode {decode.url} --port {self.port} --prometheus-port {free_port()} "
            "--disable-health-check --disable-retries --disable-circuit-breaker"
        )
        self.spawn([sys.executable, *ROUTER.split(), *flags.split()])

    def healthy(self):
        return super().healthy() and self.post("/generate", greedy([1], 1)).ok


class Fleet(Services):
    def server(self, *arguments, **options):
        return self.own(Server(*arguments, **options))

    def router(self, prefill, decode):
        return self.own(Router(prefill.ready(), decode.ready())).ready()


def assert_empty(*servers):
    for server in servers:
        eventually(server.is_idle, 20)  # Long before a lease or a timeout would free anything.
        assert "leak" not in server.log()
