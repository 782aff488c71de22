"""The proxy as a process, between a plain HTTP client and scripted servers on loopback."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.programs import python
from support.proxy import (
    ANSWER,
    CHAT,
    COMPLETIONS,
    PARAMS,
    REQUEST,
    SECRET,
    Call,
    Rig,
    decodes,
    event,
    events,
    prefills,
)
from support.workers import DEADLINE, eventually

ASKS_FOR_PREFILL = {
    "do_remote_decode": True,
    "do_remote_prefill": False,
    "remote_engine_id": None,
    "remote_block_ids": None,
    "remote_host": None,
    "remote_port": None,
    "no_next_turn": True,
}


@pytest.fixture(scope="module")
def shared_rig():
    with Rig("--max-body-bytes", "100000") as rig:
        yield rig


@pytest.fixture
def rig(shared_rig):
    shared_rig.prefill.reset()
    shared_rig.decode.reset()
    yield shared_rig
    shared_rig.check_log()


@pytest.mark.parametrize(
    ("path", "kept", "only_for_decode", "for_prefill"),
    [
        (COMPLETIONS, {"prompt": [5, 6], "seed": 2**63 - 1}, {}, {}),
        (COMPLETIONS, {"prompt": ["one"], "echo": True}, {"max_tokens": 9, "n": 3}, {}),
        (
            CHAT,
            {
                "messages": [{"role": "user", "content": "é⛵"}],
                "cache_salt": "s",
                "logprobs": 1,
            },
            {
                "stream": True,
                "stream_options": {"include_usage": True},
                "min_tokens": 5,
                "max_completion_tokens": 9,
            },
            {"max_completion_tokens": 1},
        ),
    ],
)
def test_prefill_makes_one_token_and_decode_gets_its_parameters(
    rig, path, kept, only_for_decode, for_prefill
):
    request = {**kept, **only_for_decode}
    response = rig.send(request, path, Authorization="Bearer k", Cookie="c").getresponse()
    assert (response.status, json.loads(response.read())) == (200, ANSWER)
    (first,), (second,) = rig.prefill.calls, rig.decode.calls
    one_token = {"max_tokens": 1, "stream": False, "kv_transfer_params": ASKS_FOR_PREFILL}
    assert first.body == {**kept, **one_token, **for_prefill}
    assert second.body == {**request, "kv_transfer_params": PARAMS}
    for call in first, second:
        assert (call.path, call.headers["Content-Type"]) == (path, "application/json")
        assert (call.headers["Authorization"], call.headers["Cookie"]) == ("Bearer k", None)
        assert call.headers["X-Request-Id"] == response.headers["X-Request-Id"]
    eventually(lambda: f"{response.headers['X-Request-Id']} {path} 200" in rig.log())


@pytest.mark.parametrize(
    ("path", "client", "for_prefill"),
    [
        ("/v1/responses", {"input": "a", "store": True}, {"max_output_tokens": 1, "store": False}),
        ("/v1/messages", {"messages": [], "max_tokens": 9}, {"max_tokens": 1}),
    ],
)
def test_responses_and_messages_have_a_hand_off_too(rig, path, client, for_prefill):
    rig.decode.script = lambda call: call.reply({"response": {"kv_transfer_params": PARAMS}})
    assert rig.ask(client, path) == (200, {"response": {}})
    (first,), (second,) = rig.prefill.calls, rig.decode.calls
    asked = {"stream": False, "kv_transfer_params": ASKS_FOR_PREFILL}
    assert first.body == client | for_prefill | asked
    assert second.body == client | {"kv_transfer_params": PARAMS}


@pytest.mark.parametrize(
    "options",
    [
        {"previous_response_id": "resp_1"},
        {"background": True},
        {"prompt": ["a", "b"]},
        {"prompt": [[1], [2]]},
        {"prompt_embeds": "AAAA"},
        {"use_beam_search": True},
        {"echo": True, "logprobs": 0},
    ],
)
def test_what_one_cache_cannot_answer_goes_to_decode_alone(rig, options):
    assert rig.ask({**REQUEST, **options, "kv_transfer_params": PARAMS}) == (200, ANSWER)
    assert rig.prefill.calls == []
    assert rig.decode.calls[0].body == {**REQUEST, **options}


def test_parameters_from_a_client_reach_no_server(rig):
    rig.prefill.script = decodes  # So that nothing takes their place.
    own = {"kv_transfer_params": {"remote_host": "mine"}, "ec_transfer_params": {"a": "mine"}}
    request = {**REQUEST, **own, "vllm_xargs": {"kv_transfer_params": "mine", "other": 1}}
    assert rig.ask(request) == (200, ANSWER)
    assert "mine" not in json.dumps(rig.prefill.calls[0].body)
    assert rig.decode.calls[0].body == {**REQUEST, "vllm_xargs": {"other": 1}}
    assert "gave no kv_transfer_params" in rig.log()


def test_models_come_from_decode(rig):
    rig.decode.script = lambda call: call.reply({"data": [call.command, call.path]})
    assert rig.ask(None, "/v1/models") == (200, {"data": ["GET", "/v1/models"]})


def test_each_event_is_passed_on_as_it_comes(rig):
    seen = threading.Event()
    long = event({"choices": [{"text": "⛵" * 100_000}]})

    def script(call):
        call.begin_events()
        call.chunks(event(ANSWER))
        assert seen.wait(DEADLINE)
        call.chunks(long[:100], long[100:], b": ping\r\n\r\ndata: [DONE]\n\n", b"")

    rig.decode.script = script
    response = rig.stream()
    assert response.headers["Content-Type"] == "text/event-stream"
    assert response.readline() + response.readline() == event(ANSWER)
    seen.set()
    assert response.read() == long + b": ping\r\n\r\ndata: [DONE]\n\n"


def test_answers_lose_their_parameters_and_keep_their_text(rig):
    answer = {"choices": [{"text": 'kvf1/a:1/b "error" kv_transfer_params'}]}
    leaky = {**answer, "kv_transfer_params": PARAMS}
    rig.decode.script = lambda call: call.reply(leaky)
    assert rig.ask() == (200, answer)

    def script(call):
        call.begin_events()
        data = event(leaky) + event({"error": {"message": f"cannot pull {SECRET}"}})
        call.chunks(*(data[i : i + 7] for i in range(0, len(data), 7)), event(leaky), b"")

    rig.decode.script = script
    hidden = {"error": {"message": "cannot pull [hidden]"}}
    assert events(rig.stream().read()) == [answer, hidden, answer]


@pytest.mark.parametrize(
    "quote", [str(PARAMS), json.dumps(PARAMS), f"id={SECRET[5:25]}...", "kvf1/host:1/other"]
)
@pytest.mark.parametrize("as_json", [True, False])
def test_errors_that_quote_a_ticket_hide_it(rig, quote, as_json):
    message = f"max_tokens is too large in {quote}"
    error = {"error": {"message": message, "input": [{"kv_transfer_params": PARAMS}]}}
    rig.decode.script = lambda call: call.reply(error if as_json else message.encode(), 400)
    status, body = rig.ask()
    assert status == 400
    assert body["error"]["message"].startswith("max_tokens is too large in ")
    assert SECRET[10:20] not in str(body)
    assert "host:1" not in str(body)


@pytest.mark.parametrize("status", [400, 401, 404, 429, 500, 503])
def test_an_error_from_prefill_goes_to_the_client(rig, status):
    error = {"error": {"message": "no", "code": status}}
    rig.prefill.script = lambda call: call.reply(error, status, Retry_After="3")
    response = rig.stream()
    assert (response.status, json.loads(response.read())) == (status, error)
    assert response.headers["Retry-After"] == "3"
    assert rig.decode.calls == []


def test_nonsense_from_a_server_is_a_bad_gateway(rig):
    def cut_short(call):
        call.begin(Content_Length=1000)
        call.wfile.write(json.dumps(PARAMS).encode())

    for script in [
        lambda call: call.reply(f"<html>{SECRET}".encode()),
        lambda call: call.reply([]),
        lambda call: call.reply({}, 307, Location=rig.decode.url + COMPLETIONS),
        lambda call: (call.wfile.write(f"{SECRET}\r\n\r\n".encode()), call.drop()),
        cut_short,
        Call.drop,
    ]:
        rig.prefill.script = script
        status, message = rig.failure()
        assert (status, SECRET in message) == (502, False)
    assert rig.decode.calls == []


def test_a_stream_that_breaks_ends_with_an_error(rig):
    def script(call):
        call.begin_events()
        call.chunks(event(ANSWER), event({"kv_transfer_params": PARAMS})[:-9])
        assert seen.wait(DEADLINE)

    seen, rig.decode.script = threading.Event(), script
    response = rig.stream()
    assert events(response.readline()) == [ANSWER]
    seen.set()
    (last,) = events(response.read())
    assert last["error"]["message"] == "the decode server was lost"


@pytest.mark.parametrize("stage", ["prefill", "decode", "stream"])
def test_a_client_that_leaves_stops_the_work(rig, stage):
    def script(call):
        if stage == "stream":
            call.begin_events()
            call.chunks(event(ANSWER))
        call.wait_for_hangup()

    server = rig.prefill if stage == "prefill" else rig.decode
    server.script = script
    abandoned = rig.log().count("abandoned")
    client = rig.send()
    if stage == "stream":
        assert events(client.getresponse().readline()) == [ANSWER]
    eventually(lambda: server.calls)
    client.close()
    eventually(lambda: server.hangups == 1)
    eventually(lambda: rig.log().count("abandoned") == abandoned + 1)
    assert len(rig.decode.calls) == (stage != "prefill")


def test_bad_requests_reach_no_server(rig):
    for body in [b"", b"{", b"[]", b'{"\xff": 1}', b"[" * 50_000, b'{"a": "\\ud800"}']:
        status, message = rig.failure(body)
        assert (status, "must be a JSON object" in message) == (400, True)
    too_large = (413, "the body is larger than the limit of 100000 bytes")
    assert rig.failure(b"", Content_Length=str(10**12)) == too_large
    assert rig.failure(iter([b" " * 60_000] * 2)) == too_large
    assert rig.failure(REQUEST, "/v1/embeddings")[0] == 404
    assert rig.failure(None, COMPLETIONS)[0] == 405
    assert rig.prefill.calls == rig.decode.calls == []
    assert rig.ask(b'\xef\xbb\xbf{"prompt":\r\n"a"}'.ljust(100_000)) == (200, ANSWER)


def test_no_depth_of_nesting_and_no_header_breaks_the_proxy(rig):
    rig.prefill.script = lambda call: call.reply({}, 422)
    for depth in range(900, 1010, 3):
        assert rig.ask(b'{"a": %s%s}' % (b"[" * depth, b"]" * depth))[0] in (400, 422)
    assert rig.ask(Authorization="Bearer \xff")[0] in (400, 422)
    assert rig.ask(b"not gzip", Content_Encoding="gzip")[0] == 400
    assert rig.send(b"", Content_Length=SECRET).getresponse().status == 400


def test_concurrent_requests_each_get_their_own_parameters(rig):
    clients = 110  # More than aiohttp's usual limit on connections.
    together = threading.Barrier(clients, timeout=DEADLINE)

    def script(call):
        together.wait()
        call.reply({"kv_transfer_params": {"for": call.body["prompt"]}})

    rig.prefill.script = script
    rig.decode.script = lambda call: call.reply(call.body["kv_transfer_params"])
    with ThreadPoolExecutor(clients) as threads:
        answers = list(threads.map(lambda i: rig.ask({"prompt": str(i)}), range(clients)))
    assert answers == [(200, {"for": str(i)}) for i in range(clients)]


def counts(servers):
    return [len(server.calls) for server in servers]


def test_servers_take_turns_and_the_busy_and_dead_are_passed_over():
    with Rig("--health-interval", "1000", servers=3) as rig:
        for _ in range(6):
            assert rig.ask() == (200, ANSWER)
        assert counts(rig.prefills) == counts(rig.decodes) == [2, 2, 2]

        rig.decode.script = Call.wait_for_hangup
        rig.send()
        eventually(lambda: counts(rig.decodes) == [3, 2, 2])
        rig.prefills[1].stop()
        rig.decodes[1].stop()
        for _ in range(4):
            assert rig.ask() == (200, ANSWER)
        assert (counts(rig.prefills), counts(rig.decodes)) == ([5, 2, 4], [3, 2, 6])
        assert rig.healthy() == (200, 2, 2)


def test_prefill_is_tried_twice_at_most_and_decode_once():
    with Rig("--health-interval", "1000", servers=3) as rig:
        rig.prefill.script = lambda call: call.reply({}, 503)
        assert rig.ask() == (200, ANSWER)
        assert counts(rig.prefills) == [1, 1, 0]
        for server in rig.decodes:
            server.script = Call.drop
        assert rig.failure() == (502, "the decode server was lost")
        assert sum(counts(rig.decodes)) == 2
        for server in rig.prefills:
            server.reset()
            server.script = Call.drop
        assert rig.failure() == (502, "the prefill server was lost")
        assert sorted(counts(rig.prefills)) == [0, 1, 1]


def test_it_starts_before_its_servers_and_follows_their_health():
    with Rig("--health-interval", "0.05", servers=2, down=["prefill", "decode"]) as rig:
        assert rig.healthy() == (503, 0, 0)
        rig.prefill.start()
        assert rig.failure() == (503, "no decode server is available")
        assert rig.prefill.calls == []
        for server in rig.decodes:
            server.start()
        assert rig.ask() == (200, ANSWER)
        eventually(lambda: rig.healthy() == (200, 1, 2))

        rig.decode.reset()
        rig.decode.health = 503
        eventually(lambda: rig.healthy() == (200, 1, 1))
        assert rig.ask() == rig.ask() == (200, ANSWER)
        assert rig.decode.calls == []
        rig.prefill.stop()
        assert rig.failure() == (503, "no prefill server is available")


def test_a_silent_server_times_out():
    with Rig("--timeout", "0.2") as rig:
        rig.prefill.script = Call.wait_for_hangup
        assert rig.failure() == (504, "the prefill server fell silent")
        eventually(lambda: rig.prefill.hangups == len(rig.prefill.calls))

        # With more than the sockets' buffers hold, it is the sending that stalls.
        rig.prefill.frozen = threading.Event()
        assert rig.failure({"prompt": "a" * 20_000_000})[0] == 504
        rig.prefill.frozen.set()


@pytest.mark.parametrize("grace", [DEADLINE, 0])
def test_sigterm_lets_requests_end_within_the_grace(grace):
    with Rig("--grace", str(grace)) as rig:
        go = threading.Event()
        rig.prefill.script = lambda call: (go.wait(DEADLINE), prefills(call))
        if not grace:
            rig.prefill.script = Call.wait_for_hangup
        client = rig.send()
        eventually(lambda: rig.prefill.calls)
        rig.process.send_signal(signal.SIGTERM)
        eventually(lambda: "stopping" in rig.log())
        go.set()
        if grace:
            assert json.loads(client.getresponse().read()) == ANSWER
        assert rig.process.wait(DEADLINE / 2) == 0


def test_bad_flags_are_named(rig):
    for flags, words in [
        (["--listen", "8000"], "is not HOST:PORT"),
        (["--listen", f"127.0.0.1:{rig.port}"], "cannot listen"),
        (["--decode", "ftp://127.0.0.1"], "must be like http://HOST:PORT"),
        (["--decode", "http://me:hunter2@127.0.0.1"], "it has a user"),
        (["--timeout", "nan"], "timeout must be a positive number"),
    ]:
        servers = ["--prefill", rig.prefill.url, "--decode", rig.decode.url]
        result = python("-m", "kvferry.proxy", *servers, *flags)
        assert result.returncode != 0
        assert words in result.stderr
        assert "hunter2" not in result.stderr
        assert "Traceback" not in result.stderr
