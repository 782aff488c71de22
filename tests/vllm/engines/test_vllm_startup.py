"""What the connector refuses at start-up, and what it tells vLLM about itself."""

import copy
import importlib.util
import subprocess
import sys
import textwrap
from pathlib import Path

import prometheus_client
import pytest
from rig.engine import new_prompt, prefilled, serve
from rig.worker import WorkerError
from vllm.config.kv_transfer import KVCacheAccess, KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorLogging,
    KVConnectorProm,
)
from vllm.v1.core.single_type_kv_cache_manager import RSWAManager
from vllm.v1.kv_cache_interface import ManagerConfig


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra": {"listen": "0.0.0.0:0"}}, "KVFERRY_INSECURE=true"),
        ({"environment": {"KVFERRY_ADVERTISE": "10.0.0.5"}}, "set KVFERRY_LISTEN"),
    ],
    ids=["insecure", "advertise"],
)
def test_the_engine_does_not_start(start, options, message):
    with pytest.raises(WorkerError, match=message):
        start(**options)


def test_an_unknown_setting_stops_the_engine(start):
    with pytest.raises(ValueError, match="has no setting 'losy'"):
        start(extra={"losy": True})


@pytest.mark.parametrize(
    ("extra", "ipc", "sleeps"),
    [
        ({}, True, True),
        ({"transports": ["rdma"]}, False, True),
        ({"transports": "rdma, CUDA_IPC"}, True, True),
        ({"sidecar": "/run/kvferry/agent.sock"}, True, False),
    ],
)
def test_it_asks_of_the_caches_memory_only_what_it_needs(extra, ipc, sleeps):
    config = transfer_config(kv_connector_extra_config=extra)
    assert (KVCacheAccess.LEGACY_IPC in config.kv_cache_access()) == ipc
    assert KVConnectorFactory.get_connector_class(config).supports_sleep_mode(config) == sleeps


def transfer_config(**options):
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    return KVTransferConfig(kv_connector="KvferryConnector", kv_role="kv_producer", **options)


def test_dynamo_takes_the_connector():
    code = """
        import types
        from dynamo.vllm import kv_connector_protocols as dynamo
        from vllm.plugins import load_general_plugins
        load_general_plugins()
        transfer = types.SimpleNamespace(kv_connector="KvferryConnector")
        config = types.SimpleNamespace(kv_transfer_config=transfer)
        protocol = dynamo.make_kv_connector_protocol(config)
        assert protocol.prefill_request_kv_transfer_params()["do_remote_decode"]
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)


def test_the_module_path_is_enough_without_the_entry_point():
    code = """
        from vllm.config import KVTransferConfig
        from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory as factory
        name, where = "KvferryConnector", {"kv_connector_module_path": "kvferry.vllm"}
        config = KVTransferConfig(kv_connector=name, kv_role="kv_both", **where)
        assert factory.get_connector_class(config) is factory.get_connector_class_by_name(name)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)


@pytest.fixture(scope="module")
def engine(start_for_module):
    return start_for_module()


@pytest.mark.parametrize("role", KVConnectorRole)
def test_prefill_context_parallelism_is_refused(engine, role):
    config = copy.copy(engine.config)
    config.parallel_config = copy.copy(config.parallel_config)
    config.parallel_config.prefill_context_parallel_size = 2
    with pytest.raises(ValueError, match="set --prefill-context-parallel-size to 1"):
        KVConnectorFactory.create_connector(config, role, engine.scheduler.kv_cache_config)


def test_an_unknown_kind_of_group_is_refused(engine):
    cache = copy.deepcopy(engine.scheduler.kv_cache_config)
    params = RSWAManager.Params(rswa_window=32)
    cache.kv_cache_groups[0].manager_config = ManagerConfig(RSWAManager, params)
    with pytest.raises(ValueError, match="that RSWAManager manages"):
        KVConnectorFactory.create_connector(engine.config, KVConnectorRole.SCHEDULER, cache)


def test_every_known_backend_exists():
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    from kvferry.vllm import _attention

    for name in _attention._KEY_VALUE | _attention._LATENT:
        module, _, kind = name.rpartition(".")  # Some cannot be imported without a GPU.
        source = importlib.util.find_spec(_attention._PACKAGE + module).origin
        assert f"class {kind}(" in Path(source).read_text()
    for name in _attention._COMPOSITE_BACKENDS:
        kind = AttentionBackendEnum[name].get_class().get_impl_cls()
        assert f"{kind.__module__}.{kind.__name__}" == _attention._PACKAGE + _attention._COMPOSITE


def test_statistics_reach_the_log_and_prometheus(engine, start):
    decode = start(tp=2)
    serve(engine, decode, new_prompt(41))
    data = decode.stats.aggregate(engine.stats).to_dict()
    size = 40 * 4 * 2 * 4 * 32 * 2  # Tokens, layers, parts, heads, dim and bytes.

    lines, log = [], KVConnectorLogging(engine.config.kv_transfer_config)
    log.observe(data)
    log.log(lambda form, text: lines.append(text))
    assert lines[0].startswith(f"loads succeeded=2, offers released=1, MB loaded={size / 1e6:.3f}")

    KVConnectorProm(engine.config, ["engine"], {0: ["0"]}).observe(data)

    def sample(name, **labels):
        labels = {"engine": "0", **labels}
        return prometheus_client.REGISTRY.get_sample_value(f"vllm:kvferry_{name}", labels)

    assert sample("loads_total", outcome="succeeded") == sample("load_seconds_count") == 2
    assert sample("loads_total", outcome="failed") == 0
    assert sample("offers_total", outcome="released") == 1
    assert sample("loaded_bytes_total") == size


def test_settings_beat_the_environment(start):
    variables = {"KVFERRY_LISTEN": "127.0.0.2:0", "KVFERRY_ADVERTISE": "127.0.0.2"}
    for extra, host in (({}, "127.0.0.2"), ({"advertise": "localhost"}, "localhost")):
        prefill = start(environment=variables, extra=extra)
        assert prefilled(prefill, new_prompt(5))["remote_host"] == host
