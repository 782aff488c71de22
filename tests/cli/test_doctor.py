"""`kvferry doctor`, on hosts with one thing wrong."""

import json
import os
import re
import subprocess

import pytest

import kvferry
from command import PROGRAM, error_of, run
from support.hosts import ADDRESSES, join_hosts, needs_namespaces, shell
from support.tls import Authority, flags
from support.workers import Worker


def doctor(*arguments, prefix=(), env=None):
    done = subprocess.run(
        [*prefix, PROGRAM, "doctor", "--json", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=100,
        env=os.environ | (env or {}),
    )
    assert done.stderr == ""
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    for check in report["checks"].values():
        assert check["fixes"] or check["verdict"] != "fails"
    return report


def verdicts(report, *names):
    return [report["checks"][name]["verdict"] for name in names]


def failure(report, name):
    """Why it fails, and the fixes."""
    check = report["checks"][name]
    assert check["verdict"] == "fails", check
    return " | ".join([check["detail"], *check["fixes"]])


def after(script, *namespaces):
    return ["unshare", *namespaces, "sh", "-ec", f'{script}; exec "$@"', "sh"]


@pytest.fixture
def workers():
    made = []
    yield lambda **options: made.append(Worker(**options)) or made[-1]
    for worker in made:
        worker.close()


def test_it_moves_pages_over_each_transport_here():
    report = doctor(env={"CUDA_VISIBLE_DEVICES": ""})
    assert verdicts(report, "shm", "mapping", "tcp", "grpc") == ["works"] * 4
    assert "CUDA" in failure(report, "cuda-ipc")
    assert (report["best"], report["host"]["kvferry"]) == ("shm", kvferry.__version__)
    assert "libucp" in report["host"]["ucx"]


def test_a_required_transport_that_fails_is_explained(monkeypatch):
    monkeypatch.setenv("UCX_POSIX_DIR", "/nonexistent")
    text = " ".join(run("doctor", "--transports", "SHM,grpc", status=1).stdout.split())
    for words in "shm fails", "UCX says", "any UCX_POSIX_ variable", "works is grpc":
        assert words in text
    assert "tcp works" not in text
    assert "tcp" in error_of("doctor", "--transports", "tpc")


def test_it_tries_each_transport_to_a_peer_and_leaves_it_as_it_was():
    with kvferry.Agent(transports=["shm", "grpc"]) as agent:
        report = doctor(agent.address)
        assert verdicts(report, "control", "shm", "grpc", "mapping") == [*["works"] * 3, "likely"]
        assert "add tcp to its `transports`" in failure(report, "tcp")
        assert report["peer"]["address"] == agent.address
        assert agent.stats()["messages_sent"] > 0
        assert agent.stats()["negotiations"] == 0
    assert "Connection refused" in failure(doctor(agent.address), "control")


def test_it_takes_an_agents_settings_from_its_file(tmp_path):
    with kvferry.Agent() as agent:
        port = agent.address.rpartition(":")[2]
        config = tmp_path / "kvferry.yaml"
        config.write_text(f"data_ports: {port}-{port}\nallow_peers: [127.0.0.2]\n")
        report = doctor(agent.address, env={"KVFERRY_CONFIG": str(config)})
    assert "every port" in failure(report, "data_ports")
    assert "127.0.0.1" in failure(report, "allow_peers")
    assert "--data-ports" in error_of("doctor", "--data-ports", "9-8")


def test_a_failure_at_the_peer_is_reported(workers):
    agent = workers(env={"UCX_POSIX_DIR": "/nonexistent"}).call(kvferry.Agent)
    report = doctor(agent.address)
    assert "at the peer" in failure(report, "shm")
    assert (report["ok"], report["best"]) == (True, "tcp")


def test_it_checks_tls(tmp_path_factory):
    ours, theirs = (Authority(tmp_path_factory.mktemp("authority")) for _ in range(2))
    good, foreign = ours.tls("good"), theirs.tls("foreign", trusts=ours)
    report = doctor("--transports", "grpc", *flags(good))
    assert re.search("expires in (2 days|47 hours)", report["checks"]["tls"]["detail"])
    assert "this authority signed" in failure(doctor("--transports=grpc", *flags(foreign)), "tls")
    with kvferry.Agent(tls=ours.tls("agent")) as agent:
        report = doctor(agent.address, *flags(good))
        assert verdicts(report, "grpc") == ["works"]
        assert "`transports`" in failure(report, "tcp")
        assert "encrypt" in failure(report, "tcp")
        assert "turns this one away" in failure(doctor(agent.address, *flags(foreign)), "control")


@needs_namespaces
@pytest.mark.parametrize(
    ("state", "device", "words"),
    [
        (None, False, "no RDMA device"),
        ("4: ACTIVE", False, "--device /dev/infiniband"),
        ("1: DOWN", True, "no RDMA port is active"),
        ("4: ACTIVE", True, "UCX failed"),  # Only a trial shows that the device is made up.
    ],
)
def test_it_says_what_rdma_lacks(state, device, words):
    port = "/sys/class/infiniband/made_up0/ports/1"
    script = "mount -t tmpfs none /sys/class; mount -t tmpfs none /dev; mknod /dev/urandom c 1 9"
    if state:
        script += f"; mkdir -p {port}; echo '{state}' >{port}/state"
    if device:
        script += "; mkdir /dev/infiniband; touch /dev/infiniband/uverbs0"
        verbs = "/sys/class/infiniband_verbs/uverbs0"
        script += f"; mkdir -p {verbs}; echo made_up0 >{verbs}/ibdev"
    report = doctor("--transports=rdma", prefix=after(f"{script}; ulimit -l 64", "--mount"))
    assert words in failure(report, "rdma")
    assert ("ulimit -l unlimited" in failure(report, "rdma")) == bool(state)
    assert report["host"]["memlock"] == "64 KiB"


@needs_namespaces
def test_it_names_the_namespaces_that_keep_two_containers_apart():
    with kvferry.Agent() as agent:
        pids = ["unshare", "--pid", "--fork", "--mount-proc"]
        report = doctor(agent.address, "--transports=shm", prefix=pids)
        # Whether streams cross it too depends on the version of UCX.
        assert "hostPID" in failure(report, "mapping") + " ".join(report["checks"]["shm"]["fixes"])
        apart = after("mount -t tmpfs none /dev/shm", *pids[1:], "--ipc")
        report = doctor(agent.address, prefix=apart)
        assert "hostIPC" in failure(report, "shm")
        assert report["best"] == "tcp"
        assert verdicts(report, "tcp") == ["works"]


@needs_namespaces
def test_it_finds_blocked_data_ports_and_an_address_that_misleads(workers):
    prefill, decode = join_hosts(workers)
    options = {"listen": f"{ADDRESSES[0]}:7400", "insecure": True, "data_ports": "7500-7509"}
    agent = prefill.call(kvferry.Agent, **options)
    inside = ["nsenter", f"--target={decode.pid}", "--net", "--mount"]
    report = doctor(ADDRESSES[0], prefix=inside)
    assert verdicts(report, "tcp", "grpc") == ["works"] * 2
    assert "network namespace" in failure(report, "shm")

    rules = "type filter hook input priority 0; iifname wire tcp dport != 7400 drop;"
    prefill.call(shell, f"nft add table inet wall; nft 'add chain inet wall in {{ {rules} }}'")
    report = doctor(ADDRESSES[0], prefix=inside)
    assert "They are now: 7500-7509" in failure(report, "tcp")
    assert report["best"] == "grpc"

    # Its advice works.
    prefill.call(shell, "nft insert rule inet wall in tcp dport 7500-7509 accept")
    report = doctor(ADDRESSES[0], prefix=inside)
    assert report["best"] == "tcp"

    agent.close()
    prefill.call(kvferry.Agent, advertise="localhost", **options)
    report = doctor(ADDRESSES[0], "--transports=grpc", prefix=inside)
    assert "advertise" in failure(report, "advertise")
    assert not report["ok"]


@needs_namespaces
def test_without_a_peer_it_sends_nothing_beyond_loopback(workers):
    host, _ = join_hosts(workers)
    rules = "type filter hook output priority 0; oifname != lo meta l4proto { tcp, udp } counter;"
    host.call(shell, f"ip route add default via {ADDRESSES[1]}; nft add table inet watch")
    host.call(shell, f"nft 'add chain inet watch out {{ {rules} }}'")
    inside = ["nsenter", f"--target={host.pid}", "--net", "--mount"]

    def packets():
        listed = subprocess.check_output([*inside, "nft", "list", "ruleset"], text=True)
        return int(listed.partition("packets ")[2].split()[0])

    assert verdicts(doctor(prefix=inside), "tcp", "grpc") == ["works"] * 2
    assert packets() == 0
    doctor(ADDRESSES[1], prefix=inside)
    assert packets() > 0
