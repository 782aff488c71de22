"""Real `vllm serve` processes, and the routers before them."""

import json
import multiprocessing
import sys
from pathlib import Path

from support.ports import free_port
from support.services import Service, Services, become_server

ON_A_CPU = (
    "--host 127.0.0.1 --dtype float32 --enforce-eager --max-model-len 1024 --max-num-seqs 8 "
    "--max-num-batched-tokens 256 --kv-cache-memory-bytes 200000000"
)

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["rig.server_main"])


def connector(role, name="KvferryConnector", policy="fail", **extra):
    """The value of --kv-transfer-config."""
    config = {"kv_connector": name, "kv_role": role, "kv_connector_extra_config": extra}
    if name == "NixlConnector":
        config["kv_buffer_device"] = "cpu"
    return config | {"kv_load_failure_policy": policy}


def _run_vllm(arguments, environment, log):
    become_server(environment, log)
    from rig.server_main import serve

    serve(arguments)


class Server(Service):
    """It starts in the background: call `ready`."""

    engine = "vllm"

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
        self.spawn(command)


class Fleet(Services):
    def server(self, *arguments, **environment):
        return self.own(Server(*arguments, **environment))

    def router(self, prefill, decode, kind="proxy"):
        return self.own(Router(kind, prefill.ready(), decode.ready())).ready()
