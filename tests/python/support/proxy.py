"""A real proxy process, with scripted servers behind it."""

import contextlib
import http.client
import json
import select
import socket
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.workers import DEADLINE

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
SECRET = "c2VjcmV0LXRpY2tldC1vZi10aGlzLXJlcXVlc3Q_9zQ"
PARAMS = {"do_remote_prefill": True, "remote_request_id": SECRET, "big": 2**63 + 1, "port": 7400}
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
    request_queue_size = 1024

    def __init__(self, script, host="127.0.0.1", port=0):
        super().__init__((host, port), Call, bind_and_activate=False)
        self.server_bind()  # Until `start`, the port is ours and refuses connections.
        self.url = f"http://{host}:{self.server_port}"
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
    def __init__(self, *flags, servers=1, down=(), prefix=()):
        super().__init__()
        self.prefills = [self.enter_context(Server(prefills)) for _ in range(servers)]
        self.decodes = [self.enter_context(Server(decodes)) for _ in range(servers)]
        self.prefill, self.decode = self.prefills[0], self.decodes[0]
        for role, side in [("prefill", self.prefills), ("decode", self.decodes)]:
            for server in side if role not in down else []:
                server.start()
        self.stderr = self.enter_context(tempfile.NamedTemporaryFile("r"))  # noqa: SIM115
        # URLs as people type them.
        command = [
            *prefix,
            sys.executable,
            "-m",
            "kvferry.proxy",
            "--listen",
            "127.0.0.1:0",
            *flags,
        ]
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
