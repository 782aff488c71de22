"""Real `vllm serve` processes, and the routers before them."""

import contextlib
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 300  # Seconds, for a start on busy cores.
ON_A_CPU = (
    "--host 127.0.0.1 --dtype float32 --enforce-eager --max-model-len 1024 --max-num-seqs 8 "
    "--max-num-batched-tokens 256 --kv-cache-memory-bytes 200000000"
)

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["rig.server_main"])
_http = requests.Session()
_http.trust_env = False
_http.headers["Connection"] = "close"  # A server may close an idle one as it is reused.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def connector(role, name="KvferryConnector", policy="fail", **extra):
    """The value of --kv-transfer-config."""
    config = {"kv_connector": name, "kv_role": role, "kv_connector_extra_config": extra}
    if name == "NixlConnector":
        config["kv_buffer_device"] = "cpu"
    return config | {"kv_load_failure_policy": policy}


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)


def _run_vllm(arguments, environment, log):
    os.setsid()
    os.environ.update(environment)
    with open(log, "a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    from rig.server_main import serve

    serve(arguments)


class Service:
    """A group of processes that answers HTTP on loopback."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = tempfile.NamedTemporaryFile("r", errors="replace")  # noqa: SIM115

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def healthy(self):
        with contextlib.suppress(requests.ConnectionError):
            return _http.get(f"{self.url}/health", timeout=PATIENCE).ok
        return False

    def ready(self):
        def is_up():
            assert self.running(), self.log()[-6000:]
            return self.healthy()

        eventually(is_up, PATIENCE)
        return self

    def post(self, path, body, **options):
        return _http.post(self.url + path, json=body, **{"timeout": PATIENCE} | options)

    def ask(self, path, body):
        response = self.post(path, body)
        assert response.ok, response.text
        return response.json()

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        eventually(lambda: not self.running())

    def close(self):
        self.kill()
        self._log.close()


class Server(Service):
    """It starts in the background: call `ready`."""

    def __init__(self, model, transfer=None, flags="", **environment):
        super().__init__()
        arguments = ["serve", str(model), *ON_A_CPU.split(), *flags.split()]
        arguments += ["--port", str(self.port)]
        if transfer:
            arguments += ["--kv-transfer-config", json.dumps(transfer)]
        environment.setdefault("VLLM_NIXL_SIDE_CHANNEL_PORT", str(free_port()))
        environment.setdefault("VLLM_NIXL_SIDE_CHANNEL_HOST", "127.0.0.1")
        environment.setdefault("UCX_NET_DEVICES", "lo")
        self.process = _forks.Process(
            target=_run_vllm, args=(arguments, environment, self._log.name)
        )
        self.process.start()

    def running(self):
        return self.process.is_alive()

    def metric(self, name, **labels):
        text = _http.get(f"{self.url}/metrics", timeout=PATIENCE).text
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == f"vllm:{name}" and labels.items() <= sample.labels.items()
        )

    def prompt_tokens(self, source):
        """vLLM's own count: local_compute, local_cache_hit or external_kv_transfer."""
        return self.metric("prompt_tokens_by_source_total", source=source)

    def holds_nothing(self):
        gauges = "kv_cache_usage_perc", "num_requests_running", "num_requests_waiting"
        return not any(map(self.metric, gauges))


class Router(Service):
    """kvferry's proxy, or vllm-router."""

    def __init__(self, kind, prefill, decode):
        super().__init__()
        if kind == "proxy":
            command = [sys.executable, "-m", "kvferry.proxy", f"--listen=127.0.0.1:{self.port}"]
        else:
            command = [Path(sys.executable).with_name(kind), "--vllm-pd-disaggregation"]
            command += ["--host", "127.0.0.1", "--port", str(self.port), "--disable-retries"]
            command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
        command += ["--prefill", prefill.url, "--decode", decode.url]
        with open(self._log.name, "a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def running(self):
        return self.process.poll() is None


class Fleet(contextlib.ExitStack):
    def _own(self, service):
        self.callback(service.close)
        self.callback(lambda: print(f"--- {service.url}\n{service.log()[-5000:]}"))
        return service

    def server(self, *arguments, **environment):
        return self._own(Server(*arguments, **environment))

    def router(self, prefill, decode, kind="proxy"):
        return self._own(Router(kind, prefill.ready(), decode.ready())).ready()
