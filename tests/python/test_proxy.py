"""The proxy as a process, between a plain HTTP client and scripted servers on loopback."""

import contextlib
import http.client
import json
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.programs import python
from support.workers import DEADLINE, eventually

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
SECRET = "c2VjcmV0LXRpY2tldC1vZi10aGlzLXJlcXVlc3Q_9zQ"
PARAMS = {"do_remote_prefill": True, "remote_request_id": SECRET, "big": 2**63 + 1, "port": 7400}
ASKS_FOR_PREFILL = {
    "do_remote_decode": True,
    "do_remote_prefill": False,
    "remote_engine_id": None,
    "remote_block_ids": None,
    "remote_host": None,
    "remote_port": None,
}
ANSWER = {"choices": [{"text": "ahoy ⛵"}]}
REQUEST = {"prompt": "a ferry"}


class Call(BaseHTTPRequestHandler):
    """One request to a scripted server."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/health":
            return self.reply(b"", self.server.health)
        self.do_POST()

    def do_POST(self):
        if self.server.frozen:
            self.server.frozen.wait(DEADLINE)
            return self.drop()
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        self.server.calls.append(self)
        self.server.script(self)

    def begin(self, status=200, **headers):
        self.send_response(status)
        for name, value in {"Connection": "close", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, body, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.begin(status, Content_Type="application/json", Content_Length=len(data), **headers)
        self.wfile.write(data)

    def begin_events(self):
        self.begin(Content_Type="text/event-stream; charset=utf-8", Transfer_Encoding="chunked")

    def chunks(self, *chunks):
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def drop(self):
        self.close_connection = True

    def wait_for_hangup(self):
        self.drop()
        if select.select([self.connection], [], [], DEADLINE)[0]:
            self.server.hangups += 1

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Call, bind_and_activate=False)
        self.server_bind()  # Until `start`, the port is ours and refuses connections.
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.default, self.started = script, False
        self.reset()

    def reset(self):
        self.script, self.calls, self.hangups, self.health = self.default, [], 0, 200
        self.frozen = None

    def start(self):
        self.server_activate()
        self.started = True
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def stop(self):
        """Refuses connections again, and keeps the port."""
        self.shutdown()
        self.socket.shutdown(socket.SHUT_RDWR)
        self.started = False

    def __exit__(self, *exception):
        if self.started:
            self.shutdown()
        self.server_close()


def prefills(call):
    call.reply({"choices": [{"text": "wrong"}], "kv_transfer_params": PARAMS})


def decodes(call):
    call.reply(ANSWER)


def event(data):
    return b"data: " + json.dumps(data, ensure_ascii=False).encode() + b"\n\n"


def events(body):
    lines = [line.removeprefix(b"data: ") for line in body.splitlines() if line]
    return [line.decode() if line == b"[DONE]" else json.loads(line) for line in lines]


class Rig(contextlib.ExitStack):
    def __init__(self, *flags, servers=1, down=()):
        super().__init__()
        self.prefills = [self.enter_context(Server(prefills)) for _ in range(servers)]
        self.decodes = [self.enter_context(Server(decodes)) for _ in range(servers)]
        self.prefill, self.decode = self.prefills[0], self.decodes[0]
        for role, side in [("prefill", self.prefills), ("decode", self.decodes)]:
            for server in side if role not in down else []:
                server.start()
        self.stderr = self.enter_context(tempfile.NamedTemporaryFile("r"))  # noqa: SIM115
        # URLs as people type them.
        command = [sys.executable, "-m", "kvferry.proxy", "--listen", "127.0.0.1:0", *flags]
        command += ["--prefill", *(f"{server.url.upper()}/v1/" for server in self.prefills)]
        for server in self.decodes:
            command += ["--decode", server.url.removeprefix("http://")]
        with open(self.stderr.name, "a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        self.enter_context(self.process)
        self.callback(self.process.kill)
        self.port = int(self.process.stdout.readline().rpartition(":")[2])

    def log(self):
        self.stderr.seek(0)
        return self.stderr.read()

    def check_log(self):
        log = self.log()
        assert "Traceback" not in log
        assert SECRET[:12] not in log
        assert REQUEST["prompt"] not in log

    def __exit__(self, *exception):
        self.callback(self.check_log)
        return super().__exit__(*exception)

    def send(self, body=REQUEST, path=COMPLETIONS, **headers):
        client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE)
        self.callback(client.close)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        client.request("GET" if body is None else "POST", path, data, headers)
        return client

    def ask(self, *args, **kwargs):
        with contextlib.closing(self.send(*args, **kwargs)) as client:
            response = client.getresponse()
            return response.status, json.loads(response.read())

    def failure(self, *args, **kwargs):
        status, body = self.ask(*args, **kwargs)
        return status, body["error"]["message"]

    def stream(self):
        return self.send({**REQUEST, "stream": True}).getresponse()

    def healthy(self):
        status, counts = self.ask(None, "/health")
        return status, counts["prefill"]["healthy"], counts["decode"]["healthy"]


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
                "messages": [{"role": "user", "content": "é\ud800"}],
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
    "options",
    [
        {"prompt": ["a", "b"]},
        {"prompt": [[1], [2]]},
        {"prompt_embeds": "AAAA"},
        {"use_beam_search": True},
        {"prompt_logprobs": 0},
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
        call.chunks(*(data[i : i + 7] for i in range(0, len(data), 7)), event(leaky).strip(), b"")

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
    for body in [b"", b"{", b"[]", b'{"a": "\xff"}', b"[" * 50_000, b'{"n": %s}' % (b"9" * 9000)]:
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
