"""The proxy in front of servers that fail, drain and come and go, and under load."""

import base64
import io
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import usage
from support.hosts import needs_namespaces
from support.proxy import ANSWER, CHAT, PARAMS, REQUEST, Call, Rig, Server, decodes, event, events
from support.scrape import get, series
from support.workers import DEADLINE, eventually

NO_CHECKS = "--health-interval", "1000"
ABORTED = {"choices": [{"text": "", "finish_reason": "abort"}]}


@pytest.fixture
def rig():
    with Rig(*NO_CHECKS) as rig:
        yield rig


def metrics(rig):
    return series(get(f"127.0.0.1:{rig.port}", "/metrics").body)


def test_a_server_that_fails_at_once_gets_less_than_its_share():
    with Rig(*NO_CHECKS, servers=4) as rig:
        for server in rig.decodes:
            server.script = lambda call: (threading.Event().wait(0.02), decodes(call))
        rig.decode.script = lambda call: call.reply({}, 500)
        with ThreadPoolExecutor(8) as threads:
            statuses = [status for status, _ in threads.map(lambda _: rig.ask(), range(80))]
        assert 1 <= statuses.count(500) <= 20
        assert metrics(rig)["proxy_requests_total", "/v1/completions", "200"] == statuses.count(200)


def aborts_a_stream(call):
    call.begin_events()
    call.chunks(event({"choices": [{"delta": {"role": "assistant"}}]}), event(ABORTED), b"")


def streams(call):
    call.begin_events()
    call.chunks(event(ANSWER), b"data: [DONE]\n\n", b"")


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_that_a_draining_server_aborts_goes_to_another(stream):
    with Rig(*NO_CHECKS, servers=2) as rig:
        rig.prefill.script = lambda call: call.reply(ABORTED)
        rig.decode.script = aborts_a_stream if stream else rig.prefill.script
        rig.decodes[1].script = streams if stream else decodes
        for _ in range(3):
            if stream:
                assert events(rig.stream().read()) == [ANSWER, "[DONE]"]
            else:
                assert rig.ask() == (200, ANSWER)
        assert metrics(rig)["proxy_retries_total", "decode"] >= 1


def test_connections_are_reused_only_briefly_and_one_that_closes_costs_no_request(rig):
    def answers_some(call):
        call.uses = getattr(call, "uses", 0) + 1  # One handler serves a connection.
        call.drop() if call.uses == most else call.reply(ANSWER, Connection="keep-alive")

    def connections():
        assert rig.ask() == (200, ANSWER)
        return len({call.client_address for call in rig.decode.calls})

    most, rig.decode.script = None, answers_some
    eventually(lambda: connections() > 1)
    eventually(lambda: connections() < len(rig.decode.calls))
    rig.decode.calls.clear()
    most, asked = 3, 0
    while len(rig.decode.calls) == asked:
        connections()
        asked += 1


@needs_namespaces
def test_it_balances_over_a_names_addresses_as_they_change(tmp_path, cluster):
    first = cluster.enter_context(Server(decodes, "127.0.0.2"))
    pods = [first] + [
        cluster.enter_context(Server(decodes, f"127.0.0.{n}", first.server_port)) for n in (3, 4)
    ]
    for pod in pods:
        pod.start()
    hosts = tmp_path / "hosts"

    def name(listed):
        hosts.write_text("".join(f"{pod.server_address[0]} pods\n" for pod in listed))

    name(pods[:2])
    prefix = "unshare", "--mount", "sh", "-c", f'mount --bind {hosts} /etc/hosts; exec "$@"', "-"
    with Rig("--decode", f"pods:{first.server_port}", down=["decode"], prefix=prefix) as rig:
        for listed, calls in (pods[:2], [2, 2, 0]), (pods, [4, 4, 2]), (pods[2:], [4, 4, 4]):
            name(listed)
            eventually(lambda listed=listed: rig.healthy() == (200, 1, len(listed)))
            for _ in range(2 * len(listed)):
                assert rig.ask() == (200, ANSWER)
            assert [len(pod.calls) for pod in pods] == calls


@pytest.mark.parametrize(("limit", "clients"), [("64:1024", 100), ("64", 100)])
def test_it_takes_the_files_that_it_may_and_names_its_own_shortage(limit, clients):
    with Rig(*NO_CHECKS, prefix=["prlimit", f"--nofile={limit}"]) as rig:
        rig.decode.script = lambda call: (call.begin_events(), call.wait_for_hangup())
        for _ in range(clients):
            if (response := rig.stream()).status != 200:
                break
        if limit == "64":
            assert "the proxy cannot open" in json.load(response)["error"]["message"]
        else:
            assert (response.status, rig.healthy()) == (200, (200, 1, 1))


def test_read_only_routes_pass_and_the_engines_own_stay_shut(rig):
    for path in "/tokenize", "/detokenize":
        assert rig.ask(REQUEST, path) == (200, ANSWER)
    for path in "/sleep", "/reset_prefix_cache", "/v1/load_lora_adapter", "/tokenize/../sleep":
        assert rig.ask(REQUEST, path)[0] == 404
    assert (rig.prefill.calls, len(rig.decode.calls)) == ([], 2)


@pytest.mark.parametrize("rest", [b"", b'data: {"choi'])
def test_a_stream_that_ends_early_ends_with_an_error(rig, rest):
    rig.decode.script = lambda call: (call.begin_events(), call.chunks(event(ANSWER) + rest, b""))
    first, last = events(rig.stream().read())
    assert (first, "before the answer's end" in last["error"]["message"]) == (ANSWER, True)


def test_a_client_that_reads_nothing_loses_its_stream():
    def endless(call):
        call.begin_events()
        try:
            while True:
                call.chunks(event({"choices": [{"text": "a" * 100_000}]}))
        except OSError:
            call.server.hangups += 1

    with Rig("--timeout", "0.5") as rig:
        rig.decode.script = endless
        rig.send()
        eventually(lambda: rig.decode.hangups == 1)


def test_connections_to_servers_end_when_a_host_vanishes(rig):
    rig.decode.script = Call.wait_for_hangup
    rig.send()
    eventually(lambda: rig.decode.calls)
    port = f":{rig.decode.calls[0].client_address[1]:04X}"

    def next_probe():
        with open("/proc/net/tcp") as table:
            (row,) = (
                row for row in map(str.split, table) if row[1].endswith(port) and row[3] == "01"
            )
        timer, ticks = (int(part, 16) for part in row[5].split(":"))
        return timer == 2 and ticks <= 500  # The kernel's keep-alive, within 5 s.

    eventually(next_probe, within=DEADLINE / 10)


@pytest.mark.parametrize("end", ["the client leaves", "decode refuses", "decode is lost"])
def test_an_offer_that_no_server_will_take_is_released(cluster, rig, end):
    offered = cluster.source(agent=cluster.prefill_agent(transports=["shm", "grpc"])).offer()
    rig.prefill.script = lambda call: call.reply({"kv_transfer_params": {"a": [offered.ticket]}})
    rig.decode.script = {
        "the client leaves": Call.wait_for_hangup,
        "decode refuses": lambda call: call.reply({}, 400),
        "decode is lost": Call.drop,
    }[end]
    client = rig.send()
    eventually(lambda: rig.decode.calls)
    if end == "the client leaves":
        client.close()
    assert offered.end() == "released"


def test_long_prompts_cost_their_size_and_are_dropped_once_sent(rig):
    body = b'{"stream": true, "prompt": [%s]}' % b",".join([b"100000"] * 1_000_000)
    rig.decode.script = lambda call: (
        call.begin_events(),
        call.chunks(event(ANSWER)),
        call.wait_for_hangup(),
    )
    before = usage.status(rig.process.pid, "VmHWM")
    for _ in range(6):
        assert events(rig.send(body).getresponse().readline()) == [ANSWER]
    assert usage.status(rig.process.pid, "VmHWM") - before < 4 * len(body)
    assert metrics(rig)["proxy_held_bytes",] == 0


def test_the_total_of_bodies_is_bounded(rig):
    for _ in range(4):
        client = rig.enter_context(socket.create_connection(("127.0.0.1", rig.port)))
        head = b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % (
            32 << 20
        )
        client.sendall(head + bytes((32 << 20) - 1))
    eventually(lambda: metrics(rig)["proxy_held_bytes",] == (128 << 20) - 4)
    assert rig.failure() == (503, "the proxy holds too many large requests; try again")


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return base64.b64encode(file.getvalue()).decode()


def test_outputs_about_the_prompt_come_from_prefill(rig):
    experts = np.arange(40, dtype=np.int16).reshape(5, 4, 2)
    logprobs = [None, {"7": {"logprob": -0.5}}, {"8": {"logprob": -1}}]
    rig.prefill.script = lambda call: call.reply(
        {
            "choices": [{"routed_experts": as_npy(experts[:3])}],
            "prompt_logprobs": logprobs,
            "usage": {"prompt_tokens": 3},
            "kv_transfer_params": PARAMS,
        }
    )
    rig.decode.script = lambda call: call.reply(
        {"choices": [{"routed_experts": as_npy(experts[3:])}]}
    )
    _, answer = rig.ask({"messages": [], "prompt_logprobs": 0}, CHAT)
    joined = np.load(io.BytesIO(base64.b64decode(answer["choices"][0]["routed_experts"])))
    assert (joined.tolist(), answer["prompt_logprobs"]) == (experts.tolist(), logprobs)
    asked = {
        "prompt_logprobs": None,
        "routed_experts_prompt_start": 3,
        "kv_transfer_params": PARAMS,
    }
    assert rig.decode.calls[0].body == {"messages": [], **asked}


def test_a_header_in_latin_1_keeps_its_text(rig):
    assert rig.ask(X_Session_ID="caf\xe9") == (200, ANSWER)
    assert rig.decode.calls[0].headers["X-Session-ID"].encode("latin-1").decode() == "caf\xe9"
