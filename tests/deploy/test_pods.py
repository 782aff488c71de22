"""The rendered pods' own commands, settings, probes and hooks, under their NetworkPolicies."""

import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from kube.control_plane import until
from kube.helm import NAMESPACE, ROOT, render

pytestmark = pytest.mark.timeout(300)

CACHE_BYTES = 2 * 4 * 256 * 4 * 64 * 2
WITH_TCP = {"agent": {"transports": ["tcp", "grpc"]}}
MODES = pytest.mark.parametrize("mode", ["sidecar", "embedded"])


def offer(prefill):
    status, text = prefill.request(8000, "/prefill", {})
    assert status == 200, text
    return json.loads(text)


def pull(decode, offered):
    """The transport that carried a cache which the engine found right."""
    status, text = decode.request(8000, "/decode", offered)
    assert status == 200, text
    assert json.loads(text)["bytes"] == CACHE_BYTES
    return json.loads(text)["transport"]


@MODES
def test_the_defaults_move_a_cache_and_a_deleted_pod_serves_its_last_offer(node_for, mode):
    prefill, decode = node_for(render({"mode": mode})).start_pair()
    assert pull(decode, offer(prefill)) == "grpc"
    listening = prefill.sandbox.shell("ss --listening --tcp --numeric --no-header").splitlines()
    assert sorted(int(row.split()[3].rpartition(":")[2]) for row in listening) == [7400, 8000, 9400]

    def refuses_offers():
        status, text = prefill.request(8000, "/prefill", {})
        if status == 200:  # It would hold up the drain.
            pull(decode, json.loads(text))
        return status == 503

    last = offer(prefill)
    with ThreadPoolExecutor() as threads:
        deletion = threads.submit(prefill.delete)
        until(lambda: prefill.request(9400, "/readyz")[0] == 503, "the drain")
        until(refuses_offers, "offers to be refused")
        assert not deletion.done()
        assert pull(decode, last) == "grpc"
        assert set(deletion.result()) == {0}
    assert set(decode.delete()) == {0}


def test_the_manuals_commands_work_in_a_sidecar(node_for):
    prefill, decode = node_for(render()).start_pair()
    manual = (ROOT / "docs/operating.md").read_text().replace("PEER_IP", prefill.address)
    commands = re.findall(r"^kubectl exec POD -c kvferry -- (.*)", manual, re.M)
    status, doctor = (decode.sidecars[0].execute(*command.split()) for command in commands)
    for result in status, doctor:
        assert result.returncode == 0, result.stdout + result.stderr
    assert "kvferry-sample@1" in status.stdout
    assert "best transport that works is grpc" in doctor.stdout


def test_a_second_embedded_agent_takes_the_next_ports_and_is_reached_there(node_for):
    both = "kvferry-sample-engine prefill --port 8001 & exec kvferry-sample-engine prefill"
    values = {"mode": "embedded", "prefill": {"agents": 2, "command": ["sh", "-c"], "args": [both]}}
    prefill, decode = node_for(render(values)).start_pair()
    until(lambda: prefill.engine.log().count("is ready") == 2, "both engines")
    for port in 8000, 8001:
        assert pull(decode, json.loads(prefill.request(port, "/prefill", {})[1])) == "grpc"
    assert f"{prefill.address}:7401" in prefill.engine.log()
    for port in 9400, 9401:
        assert decode.sandbox.request(prefill.address, port, "/metrics")[0] == 200


def test_the_policy_admits_only_those_whom_each_port_is_for(node_for):
    node = node_for(render(WITH_TCP))
    prefill, decode = (node.add(node.objects.pod(role)) for role in ("prefill", "decode"))
    neighbour, outsider = node.add_other(NAMESPACE), node.add_other("elsewhere", decode.labels)

    def open_to(pod):
        ports = 7399, 7400, 7401, 7499, 7500, 7999, 8000, 8001, 9400
        return [port for port in ports if pod.sandbox.admitted(prefill.address, port)]

    assert open_to(decode) == [7400, 7500, 7999, 8000, 9400]
    assert open_to(neighbour) == [8000, 9400]
    assert open_to(outsider) == [9400]


def test_tcp_needs_the_policys_range_of_data_ports(node_for):
    objects = render(WITH_TCP)
    prefill, decode = node_for(objects).start_pair()
    assert pull(decode, offer(prefill)) == "tcp"

    objects.one("NetworkPolicy", "agents")["spec"]["ingress"][0]["ports"].pop()
    prefill, decode = node_for(objects).start_pair()
    assert pull(decode, offer(prefill)) == "grpc"


def test_grpc_alone_needs_one_port_and_settings_reach_the_agent(node_for):
    agent = {"transports": ["grpc"], "limits": {"offers": 3, "earlyArrivals": 2_000_000}}
    values = {"agent": agent, "ports": {"control": 7000}, "decode": {"args": ["decode"]}}
    node = node_for(render(values))
    prefill, decode = (node.add(node.objects.pod(role)).start() for role in ("prefill", "decode"))
    offers = [offer(prefill.ready()) for _ in range(3)]
    assert prefill.request(8000, "/prefill", {})[0] == 503
    until(lambda: "is ready" in decode.engine.log(), "decode")
    assert not decode.passes("readinessProbe")
    assert {pull(decode, one) for one in offers} == {"grpc"}
    assert decode.passes("readinessProbe")
    assert not decode.sandbox.admitted(prefill.address, 7500)


@pytest.mark.parametrize("source", ["generated", "none"])
def test_another_releases_certificate_or_none_gets_no_pages(node_for, source):
    node = node_for(render())
    prefill = node.add(node.objects.pod("prefill")).start().ready()
    node.objects = render({"tls": {"source": source}})
    decode = node.add(node.objects.pod("decode")).start()
    until(lambda: f"{prefill.address}:7400" in decode.engine.log(), "a failed pull")
    assert "checked" not in decode.engine.log()
    assert not decode.engine.passes("readinessProbe")

    node.add(node.objects.pod("prefill")).start().ready()
    decode.ready()


def test_a_restart_of_either_container_is_survived(node_for):
    prefill, decode = node_for(render({"drain": {"delaySeconds": 0}})).start_pair()
    (sidecar,) = prefill.sidecars

    # As after a failed liveness probe: the hook runs, though the pod goes on.
    prefill.engine.pre_stop()
    assert prefill.engine.stop() == 0
    prefill.engine.start()
    until(lambda: prefill.engine.passes("readinessProbe"), "the new engine")
    assert not sidecar.passes("livenessProbe")

    for number in signal.SIGTERM, signal.SIGKILL:
        sidecar.stop(number)
        sidecar.start()
        prefill.ready()
        until(lambda: prefill.request(8000, "/prefill", {})[0] == 200, "the engine to attach")
        assert pull(decode, offer(prefill)) == "grpc"


def test_a_parent_charts_engines_attach_as_another_user(node_for, own_pods):
    prefill, decode = node_for(render(chart=own_pods)).start_pair()
    users = [one.execute("id", "-u").stdout for one in (prefill.engine, *prefill.sidecars)]
    assert users == ["1234\n", "10001\n"]
    assert pull(decode, offer(prefill)) == "grpc"


@pytest.mark.parametrize("source", ["generated", "none"])
def test_the_benchmark_waits_for_its_listener_and_measures(node_for, source):
    arguments = ["--transport", "tcp,grpc", "--size", "4MiB", "--piece", "4KiB", "--rounds", "2"]
    values = {"bench": {"enabled": True, "args": [*arguments, "--csv"]}, "tls": {"source": source}}
    node = node_for(render(values))
    job = node.objects.one("Job")
    listener, measurer = (
        node.add(
            job["spec"]["template"],
            hostname=f"{job['metadata']['name']}-{index}",
            environment={"JOB_COMPLETION_INDEX": index},
        )
        for index in "01"
    )
    measurer.start()
    until(lambda: "Waiting" in measurer.engine.log(), "the measuring pod")
    listener.start()
    assert measurer.engine.wait(120) == 0
    rows = [line for line in measurer.engine.log().splitlines() if line.startswith("transfer,")]
    assert {row.split(",")[1] for row in rows} == {"tcp", "grpc"}
    assert not node.add_other(NAMESPACE).sandbox.admitted(listener.address, 7400)


def test_the_proxy_of_the_vllm_values_finds_both_services_and_alone_reaches_them(node_for):
    # vLLM needs a GPU, so the sample engine takes its place.
    arguments = {role: {"args": [role]} for role in ("prefill", "decode")}
    engine = {"command": ["kvferry-sample-engine"], "env": []}
    values = {"model": "", "engine": engine, **arguments, "drain": {"delaySeconds": 0}}
    node = node_for(render(values, files=["vllm.yaml"]))
    prefill, decode, proxy = (node.add(node.objects.pod(x)) for x in ("prefill", "decode", "proxy"))
    for pod in prefill, decode, proxy:
        pod.start()
    until(lambda: "is ready" in decode.engine.log(), "decode")
    until(
        lambda: f"{decode.address}:8000 is down" in proxy.engine.log(),
        "the proxy to find decode unready",
    )
    assert not proxy.passes("readinessProbe")
    assert pull(decode, offer(prefill.ready())) == "grpc"
    proxy.ready()

    client = node.add_other(NAMESPACE).sandbox
    assert client.request(proxy.address, 8000, "/health")[0] == 200
    assert not client.admitted(decode.address, 8000)
    assert proxy.sandbox.admitted(prefill.address, 7400)
    assert proxy.delete() == [0]


@MODES
def test_no_request_fails_while_prefill_and_decode_are_replaced(node_for, mode):
    values = {"mode": mode, "proxy": {"enabled": True}, "decode": {"args": ["decode"]}}
    node = node_for(render(values | {"drain": {"delaySeconds": 2}}))

    def start(role, prefill=None):
        pod = node.add(node.objects.pod(role), listed=False).start()
        if role == "decode":  # It is ready once it has had a cache.
            until(lambda: "is ready" in pod.engine.log(), "decode")
            pull(pod, offer(prefill))
        node.set_listed(pod.ready(), True)
        return pod

    pods = {"prefill": start("prefill")}
    pods["decode"] = start("decode", pods["prefill"])
    proxy = start("proxy")
    answers, stop = [], threading.Event()

    def load():
        while not stop.wait(0.02):
            answers.append(proxy.request(8000, "/v1/completions", {"prompt": "hello"}))

    def go_on():
        wanted = len(answers) + 20
        until(lambda: len(answers) > wanted, "more answers")

    with ThreadPoolExecutor() as threads:
        clients = [threads.submit(load) for _ in range(3)]
        try:
            for role in "prefill", "decode":
                go_on()
                old, pods[role] = pods[role], start(role, pods["prefill"])
                node.set_listed(old, False)
                assert set(old.delete()) == {0}
            go_on()
        finally:
            stop.set()
        for client in clients:
            client.result()
    assert [answer for answer in answers if answer[0] != 200] == []
    assert all(str(CACHE_BYTES) in text for _, text in answers)
