"""The parts of the vLLM connector that need no vLLM. tests/vllm has the rest."""

import importlib.util
import itertools
import random
import subprocess
import sys

import pytest

import kvferry
from kvferry.vllm._handoff import Handoff, Layers, Source, is_later_prompt, parent_of, read_handoff
from kvferry.vllm._leases import LINGER, Leases
from kvferry.vllm._options import read_options
from kvferry.vllm._version import check_version


def handoff(*tickets, lease=30.0):
    return Handoff(40, lease, (Source(Layers("layers.*.attn", 1 << 70 | 1), 16, tickets),))


def test_importing_needs_neither_vllm_nor_torch():
    code = "import kvferry.vllm, sys; assert not {'vllm', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(importlib.util.find_spec("vllm") is not None, reason="vLLM is installed")
def test_without_vllm_the_error_says_so():
    with pytest.raises(ImportError, match="pip install vllm"):
        from kvferry.vllm import KvferryConnector  # noqa: F401


@pytest.mark.parametrize("version", ["0.9.2", "0.11.0", "0.34.1rc2.dev3+gabc"])
def test_an_old_vllm_is_refused(version):
    with pytest.raises(ImportError, match=r"needs vLLM 0\.35 or later"):
        check_version(version)


@pytest.mark.parametrize(
    ("version", "warns"),
    [("0.35.0", False), ("0.35.2+cpu", False), ("0.100.0", True), ("0.1.dev7+g1", True)],
)
def test_an_untested_vllm_gets_a_warning(caplog, version, warns):
    check_version(version)
    assert bool(caplog.records) == warns


def test_a_handoff_survives_its_trip():
    sent = handoff("kvf1/a", "kvf1/b")
    assert read_handoff({"remote_request_id": sent.encode()}) == sent
    assert sent.sources_of(Layers("layers.*.attn", 1 << 70)) == list(sent.sources)
    assert not sent.sources_of(Layers("layers.*.attn", 2))
    assert not sent.sources_of(Layers("layers.*.mixer", 1))


def test_a_damaged_handoff_raises_only_value_error_and_shows_no_ticket():
    text, dice, messages = handoff("secret").encode(), random.Random(1), []
    pieces = ["", "[", "]", ",", '"', "null", "true", "{}", "[]", "-", "1e999", "NaN", "\ud800"]
    for _ in range(5000):
        start = dice.randrange(len(text))
        damaged = text[:start] + dice.choice(pieces) + text[start + dice.randrange(9) :]
        try:
            read = read_handoff({"remote_request_id": damaged})
        except ValueError as error:
            messages.append(str(error))
        else:
            assert hash(read) is not None
            assert read.tokens >= 0 < read.lease < float("inf")
    assert len(messages) > 2500
    assert not any("secret" in message for message in messages)


def test_only_samples_have_a_parent():
    assert parent_of("12_cmpl-a_b") == "cmpl-a_b"
    assert [parent_of(name) for name in ("cmpl-a_b", "12", "12_", "_a")] == [None] * 4


def test_a_lease_is_renewed_in_time_until_its_last_holder_leaves():
    leases, one, renewed = Leases(), handoff("a"), []
    leases.hold(one, 0)
    leases.hold(handoff("a"), 0)
    leases.drop(one, 0, linger=False)
    for now in range(200):
        renew, release = leases.due(now)
        renewed += [now] * len(renew)
        assert not release
    assert renewed[0] == 0
    assert all(2 < b - a < 15 for a, b in itertools.pairwise(renewed))
    assert renewed[-1] > 185
    leases.drop(one, 200, linger=False)
    assert leases.releasing
    assert leases.due(200) == ([], [["a"]])
    assert not leases.releasing
    assert leases.due(1000) == ([], [])


def test_a_late_sample_keeps_the_lease():
    leases, one = Leases(), handoff("a")
    leases.hold(one, 0)
    leases.drop(one, 0, linger=True)
    assert leases.due(LINGER / 2)[1] == []
    leases.hold(one, LINGER / 2)
    assert leases.due(LINGER * 2)[1] == []
    leases.drop(one, LINGER * 2, linger=True)
    assert leases.due(LINGER * 3)[1] == [["a"]]


def test_renewals_of_a_burst_spread_out():
    leases = Leases()
    for number in range(1000):
        leases.hold(handoff(str(number)), 0)
    assert len(leases.due(0)[0]) == 1000
    sizes = [len(leases.due(step / 100)[0]) for step in range(1200)]
    assert sum(sizes) >= 1000
    assert max(sizes) < 150
    assert sizes.count(0) > 1150


def test_options_read_as_people_type_them():
    options = read_options(
        {
            "lossy": "True",
            "verify": None,
            "kv_lease_duration": "45",
            "transports": "rdma, tcp",
            "insecure": "false",
            "tls": {"cert": "c", "key": "k", "ca": "a"},
            "limits": {"peers": 3},
        }
    )
    assert (options.lossy, options.verify, options.kv_lease_duration) == (True, False, 45)
    assert options.agent == {
        "transports": ["rdma", "tcp"],
        "insecure": False,
        "tls": kvferry.Tls(cert="c", key="k", ca="a"),
        "limits": kvferry.Limits(peers=3),
    }


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lossy", "maybe"),
        ("pull_timeout", 0),
        ("pull_timeout", True),
        ("kv_lease_duration", "nan"),
        ("model_id", " "),
        ("tls", {"cert": "c"}),
        ("transfer_mode", "push"),
        ("losy", True),
        ("kv_recompute_threshold", -1),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        read_options({name: value})


def test_nixls_settings_are_explained():
    keys = "backends enforce_handshake_compat engine_ttl mamba_checkpoint_backoff num_threads "
    keys += "push_registration_timeout ucx_backend_params"
    options = read_options(dict.fromkeys(keys.split(), 1) | {"transfer_mode": "pull"})
    assert options.agent == {}
    assert [note.split()[3] for note in options.notes[:-1]] == [f"{k}:" for k in keys.split()]


@pytest.mark.parametrize(
    ("host", "more", "listen"),
    [
        ("10.0.0.5", {}, "10.0.0.5:5600-5663"),
        ("fd00::5", {"VLLM_NIXL_SIDE_CHANNEL_PORT": "6000"}, "[fd00::5]:6000-6063"),
        ("localhost", {}, None),
        ("10.0.0.5", {"KVFERRY_LISTEN": "127.0.0.1:7400"}, None),
        ("10.0.0.5", {"KVFERRY_SIDECAR": "/run/kvferry/agent.sock"}, None),
    ],
)
def test_prefill_listens_where_nixl_would_unless_told_otherwise(monkeypatch, host, more, listen):
    for name, value in {"VLLM_NIXL_SIDE_CHANNEL_HOST": host, **more}.items():
        monkeypatch.setenv(name, value)
    assert read_options({}).agent.get("listen") == listen
    assert read_options({}, prefills=False).agent == {}


def test_an_advertised_host_needs_a_listener_beyond_loopback():
    with pytest.raises(kvferry.Error, match="KVFERRY_LISTEN"):
        kvferry.Agent(advertise="10.0.0.5")
    with kvferry.Agent(advertise="10.0.0.5:15006") as behind_a_proxy:
        assert behind_a_proxy.address == "10.0.0.5:15006"


def test_only_a_completions_later_prompts_are_known_as_such():
    first = ["cmpl-a-0-12345678", "cmpl-a-5-0", "2_cmpl-a-0-0abcdef1", "chatcmpl-a-3", "a-1"]
    later = ["cmpl-a-1-12345678", "cmpl-a-0-12", "2_cmpl-a-b-10-0abcdef1"]
    assert list(filter(is_later_prompt, first + later)) == later


def test_the_plugin_loads_nothing_native():
    code = "import _kvferry_plugins.vllm, sys; assert 'kvferry' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
