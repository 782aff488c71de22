"""The settings of `kvferry serve`, and the socket that it listens on."""

import os
import re
import socket
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import kvferry
from command import error_of, run, started
from support.programs import run_quietly
from support.tls import Authority, flags

CLEAN = """\
socket: /run/kvferry/agent.sock
socket_mode: "0660"
listen: 127.0.0.1:7400
transports: [tcp, grpc]
insecure: true
limits:
  offers: 4096
grace: 90
log_format: json
"""
DEFAULTS = {
    "socket_mode": "0600",
    "listen": "127.0.0.1:0",
    "copy_threads": "2",
    "staging_bytes": str(256 << 20),
    "gpu_sms": "0",
    "insecure": "false",
    "limits.offers": "262144",
    "limits.pulls": "65536",
    "limits.peers": "1024",
    "limits.early_arrivals": "65536",
    "limits.names": "4194304",
    "grace": "30s",
    "log": "info",
}
SHOWN = DEFAULTS | {
    "socket": "/run/kvferry/agent.sock",
    "socket_mode": "0660",
    "listen": "127.0.0.1:7400",
    "transports": "[tcp, grpc]",
    "insecure": "true",
    "limits.offers": "4096",
    "grace": "1m30s",
    "log_format": "json",
}


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith("KVFERRY_"):
            monkeypatch.delenv(name)


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "kvferry.yaml"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def shown(*given):
    return dict(line.split(": ") for line in run("serve", "--check", *given).stdout.splitlines())


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace("socket_mode", "socketMode").replace("log_format", "LOG-FORMAT"), "utf-8"),
        (CLEAN.replace("[tcp, grpc]", "tcp, grpc").replace('"0660"', "0660"), "utf-8"),
        (CLEAN.replace("limits:\n  offers", "limits.offers") + "tls:\nadvertise:\n", "utf-8"),
        ("---\n" + CLEAN.replace("offers: 4096", "<<: &usual {offers: 4096}") + "...\n", "utf-8"),
    ],
)
def test_a_file_reads_alike_however_it_is_typed(file, text, encoding):
    assert shown("--config", file(text, encoding)) == SHOWN


def test_flags_beat_variables_which_beat_the_file(file, monkeypatch):
    monkeypatch.setenv("KVFERRY_CONFIG", str(file(CLEAN)))
    monkeypatch.setenv("KVFERRY_LIMITS_OFFERS", "7")
    monkeypatch.setenv("KVFERRY_TRANSPORTS", "shm,grpc")
    monkeypatch.setenv("KVFERRY_LISTEN", "")
    changed = {"limits.offers": "8", "transports": "[shm, grpc]", "insecure": "false"}
    assert shown("--limits-offers", 8, "--insecure=false") == SHOWN | changed


def test_a_path_in_a_file_is_relative_to_that_file(file, tmp_path):
    assert shown("--config", file("socket: a.sock"))["socket"] == str(tmp_path / "a.sock")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("lisen: 127.0.0.1:1", 'line 2: unknown key "lisen"; did you mean "listen"?'),
        ("tls:\n  certt: a", 'line 3: unknown key "certt"; did you mean "cert"?'),
        ("cert: a", 'line 2: unknown key "cert" here; it belongs under tls'),
        ("limits:\n  grace: 1", 'line 3: unknown key "grace" here; it belongs at the top level'),
        ("tls: yes", "line 2: tls takes keys of its own"),
        ("Socket: /b", "line 2: socket was already set on line 1"),
        ("limits.peers: 1\nlimits: {peers: 2}", "line 3: limits.peers was already set on line 2"),
        ("listen: [a, b]", "line 2: listen: it takes a plain value"),
        ("listen: 7400", 'line 2: listen: "7400" is a port with no host'),
        ("http: :9400", '":9400" is a port with no host'),
        ("listen: 127.0.0.1:7400\nhttp: 0.0.0.0:7400", "both on port 7400"),
        ("transports: [tcp, udp]", 'line 2: transports: there is no transport "udp"'),
        ("allow_peers: 10.0.0.0/99", "line 2: allow_peers"),
        ("data_ports: 7500-7400", "line 2: data_ports"),
        ("socket_mode: 432", "line 2: socket_mode"),
        ("copy_threads: 0", "from 1 to 64"),
        ("insecure: maybe", "true or false"),
        ("grace: -1", "must be seconds"),
        ("log: verbose", 'unknown log level "verbose"'),
        ("limits:\n\tpeers: 1", "line 3: this is not valid YAML"),
        (", a", "line 2: this is not valid YAML"),
        ('advertise: "a\nallow_peers: [10.0.0.0/8]', "this is not valid YAML"),
        ("listen: [a,\n, b]", "line 3: this is not valid YAML"),
        ("tls: {cert: a}", "TLS needs all of tls.cert, tls.key and tls.ca"),
        ("tls: {cert: a, key: b, ca: c}", "/a"),
        ("listen: 0.0.0.0:7400", "set tls.cert, tls.key and tls.ca, or insecure"),
        ("#" + "x" * 70000, "at most 64 KiB"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_file_is_refused_with_the_place_and_the_fix(file, line, words):
    assert words in error_of("serve", "--check", "--config", file(f"socket: /a\n{line}\n"))


def test_a_bad_variable_or_flag_is_named(monkeypatch):
    assert "--socket" in error_of("serve")
    assert "107" in error_of("serve", "--socket", "a" * 200)
    assert "--grace" in error_of("serve", "--socket", "/a", "--check", "--grace", "soon")
    monkeypatch.setenv("KVFERRY_COPY_THREADS", "many")
    assert "KVFERRY_COPY_THREADS" in error_of("serve", "--socket", "/a", "--check")


def test_a_mistyped_variable_is_an_error_and_those_of_kubernetes_are_not(monkeypatch):
    monkeypatch.setenv("KVFERRY_PORT", "tcp://10.0.0.1:80")
    monkeypatch.setenv("KVFERRY_SERVICE_HOST", "10.0.0.1")
    assert run("serve", "--socket", "/a", "--check").stderr == ""
    monkeypatch.setenv("KVFERRY_TLS_CRT", "a")
    assert "rename it to KVFERRY_TLS_CERT" in error_of("serve", "--socket", "/a", "--check")
    monkeypatch.delenv("KVFERRY_TLS_CRT")
    monkeypatch.setenv("KVFERRY_ALLOWED_PEERS", "10.0.0.0/8")
    assert "KVFERRY_ALLOW_PEERS" in error_of("serve", "--socket", "/a", "--check")
    with pytest.raises(kvferry.Error, match="KVFERRY_ALLOW_PEERS"):
        kvferry.Agent.from_environment()


def test_variables_are_read_alike_by_the_command_and_by_an_engine(monkeypatch):
    monkeypatch.setenv("KVFERRY_LOG", " ERROR\r\n")
    monkeypatch.setenv("KVFERRY_SIDECAR", " \n")
    monkeypatch.setenv("KVFERRY_CONFIG", "\n")
    monkeypatch.setenv("KVFERRY_INSECURE", "False ")
    assert shown("--socket", "/a") == DEFAULTS | {"socket": "/a", "log": "off"}
    run_quietly("import kvferry; kvferry.Agent.from_environment().close()")


@pytest.mark.parametrize("name", ["it\u2019s \u201ca\u201d.sock", "a```b.sock"])
def test_a_value_is_taken_as_it_is_typed(file, name):
    assert name in shown("--config", file(f"socket: /{name}\n"))["socket"]


def test_check_and_the_agent_agree_on_pem_files(tmp_path):
    tls = Authority(tmp_path).tls("agent")
    locked = tmp_path / "locked.key"
    command = ["openssl", "pkey", "-in", tls.key, "-aes128", "-passout", "pass:a", "-out", locked]
    subprocess.run(command, check=True)
    for bad in replace(tls, key=locked), replace(tls, key=tls.cert), replace(tls, ca=tls.key):
        with pytest.raises(kvferry.Error) as caught:
            kvferry.Agent(tls=bad)
        assert caught.value.message in error_of("serve", "--socket", "/a", "--check", *flags(bad))


def test_it_replaces_a_stale_socket_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("keep")
    assert "not a socket" in error_of("serve", "--socket", "notes")
    assert (tmp_path / "notes").read_text() == "keep"

    assert "no sidecar listens" in error_of("drain", "--socket", "a.sock", status=1)
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind("a.sock")
    with started("serve", "--socket", "a.sock") as first:
        assert any("peers at 127.0.0.1:" in line for line in first.stderr)
        assert "another program" in error_of("serve", "--socket", "a.sock", status=1)
        monkeypatch.setenv("KVFERRY_SIDECAR", "a.sock")
        assert ": ready" in run("status").stdout
        assert "Drained" in run("drain").stdout


def test_what_check_prints_reads_back_the_same(file):
    printed = run("serve", "--check", "--config", file(CLEAN + "staging_bytes: 1e8\n")).stdout
    assert "staging_bytes: 100000000\n" in printed
    assert run("serve", "--check", "--config", file(printed)).stdout == printed


def test_status_and_drain_find_a_sidecar_by_its_socket_or_file(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file("socket: a.sock")
    assert "--socket or --config" in error_of("status")
    with started("serve", "--config", "kvferry.yaml") as sidecar:
        assert any("peers at" in line for line in sidecar.stderr)
        with kvferry.Agent(sidecar="a.sock") as agent:
            keys = np.frombuffer(kvferry.allocate(4096), np.uint8).reshape(4, 16, 1, 64)
            agent.register("mine@1", {"key": [keys]}).offer([0], 16)
            for way in ("--socket", "a.sock"), ("--config", "kvferry.yaml"):
                told = run("status", *way).stdout
                assert re.search(rf"\b{os.getpid()} +{os.geteuid()}\n.*mine@1", told, re.S)
                left = error_of("drain", *way, "--timeout", 0.1, status=1)
                assert "offers: 1, pulls: 0" in left


def test_help_and_version_are_commands_too():
    assert run("version").stdout == run("--version").stdout
    assert run("help").stdout == run("--help").stdout
    assert "--insecure [BOOL]" in run("help", "serve").stdout
