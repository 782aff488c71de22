"""An engine's servers and routers, as processes on loopback."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time

import requests

from support.ports import free_port

PATIENCE = 300

_http = requests.Session()
_http.trust_env = False
_http.headers["Connection"] = "close"  # A server may close an idle one as it is reused.


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)


def become_server(environment, log):
    """Starts a forked process's own group, so that all its children can be killed with it."""
    os.setsid()
    os.environ.update(environment)
    with open(log, "a") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)


class Service:
    """A group of processes that answers HTTP on loopback."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = tempfile.NamedTemporaryFile("r", errors="replace")  # noqa: SIM115

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def healthy(self):
        with contextlib.suppress(requests.ConnectionError):
            return _http.get(f"{self.url}/health", timeout=PATIENCE).ok
        return False

    def ready(self):
        def is_up():
            assert self.running(), self.log()[-6000:]
            return self.healthy()

        eventually(is_up, PATIENCE)
        return self

    def post(self, path, body, **options):
        return _http.post(self.url + path, json=body, **{"timeout": PATIENCE} | options)

    def ask(self, path, body):
        response = self.post(path, body)
        assert response.ok, response.text
        return response.json()

    def spawn(self, command):
        with open(self._log.name, "a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def running(self):
        if isinstance(self.process, subprocess.Popen):
            return self.process.poll() is None
        return self.process.is_alive()

    def metric(self, name, **labels):
        # Late, or a server that is forked from here could not choose how its metrics are kept.
        from prometheus_client.parser import text_string_to_metric_families

        text = _http.get(f"{self.url}/metrics", timeout=PATIENCE).text
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == f"{self.engine}:{name}" and labels.items() <= sample.labels.items()
        )

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        eventually(lambda: not self.running())

    def close(self):
        self.kill()
        self._log.close()


class Services(contextlib.ExitStack):
    def own(self, service):
        self.callback(service.close)
        self.callback(lambda: print(f"--- {service.url}\n{service.log()[-5000:]}"))
        return service
