"""examples/serve.py, run as written, against generation in this process."""

import contextlib
import json
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.programs import ROOT, python
from support.workers import DEADLINE, eventually

SERVE = ROOT / "examples" / "serve.py"
NO_MODEL = 69
PATIENCE = 600

pytestmark = pytest.mark.timeout(900)


def fetch(url, body=None):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(url, body and json.dumps(body).encode(), PATIENCE)


def ask(url, body=None):
    with fetch(url, body) as response:
        return json.load(response)


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


@contextlib.contextmanager
def running():
    """The example as a terminal would run it: in a process group that Ctrl-C reaches."""
    command = [sys.executable, SERVE, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_stops_on_ctrl_c(process):
    workers = [os.pidfd_open(pid) for pid in children(process.pid)]
    assert len(workers) == 2
    os.killpg(process.pid, signal.SIGINT)
    _, log = process.communicate(timeout=4 * DEADLINE)
    assert process.returncode == 0
    assert select.select(workers, [], [], 0)[0] == workers
    assert "Traceback" not in log
    assert "kvf1/" not in log
    for worker in workers:
        os.close(worker)


class Example:
    def __init__(self, process):
        printed = []
        for line in process.stdout:
            printed.append(line.strip())
            if line.startswith("curl"):
                break
        else:
            if process.wait() == NO_MODEL:
                pytest.skip("no model can be downloaded")
            pytest.fail(process.stderr.read())
        self.urls = dict(line.split(": ") for line in printed[:3])
        self.curl = printed[-1]
        name = ask(self.urls["proxy"] + "/v1/models")["data"][0]["id"]
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def plain(self, ids, count):
        """The text that one process generates, and its number of tokens."""
        result = self.model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
        new = result[0, len(ids) :]
        return self.tokenizer.decode(new, skip_special_tokens=True), len(new)

    def health(self, role):
        return ask(self.urls[role] + "/health")

    @contextlib.contextmanager
    def computing(self, prefill, decode):
        """Checks how many tokens go through each worker's embedding."""
        before = {role: self.health(role)["computed_tokens"] for role in ("prefill", "decode")}
        yield
        done = {role: self.health(role)["computed_tokens"] - before[role] for role in before}
        assert done == {"prefill": prefill, "decode": decode}
        eventually(lambda: self.health("prefill")["offers"] == 0, within=DEADLINE / 2)


@pytest.fixture(scope="module")
def example():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with running() as process:
        yield Example(process)
        assert_stops_on_ctrl_c(process)
    torch.set_num_threads(threads)


def test_the_printed_curl_streams_plain_generation_from_a_pulled_cache(example):
    command = shlex.split(example.curl)
    request = json.loads(command[-1])
    ids = example.tokenizer.encode(request["prompt"])
    expected, count = example.plain(ids, request["max_tokens"])
    with example.computing(prefill=len(ids) - 1, decode=count):
        output = subprocess.check_output([*command, "--noproxy", "*", "-s"], text=True)
    *chunks, done = (line.removeprefix("data: ") for line in output.splitlines() if line)
    assert done == "[DONE]"
    assert len(chunks) > count / 2
    assert "".join(json.loads(chunk)["choices"][0]["text"] for chunk in chunks) == expected
    assert "kvf1/" not in output


def test_chat_equals_plain_generation(example):
    if not example.tokenizer.chat_template:
        pytest.skip("the model has no chat template")
    messages = [{"role": "user", "content": "What is a ferry?"}]
    ids = example.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    expected, count = example.plain(ids, 4)
    with example.computing(prefill=len(ids) - 1, decode=count):
        request = {"messages": messages, "max_completion_tokens": 4}
        answer = ask(example.urls["proxy"] + "/v1/chat/completions", request)
    assert answer["choices"][0]["message"]["content"] == expected
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] == len(ids) - 1


def test_decode_computes_the_prompt_when_the_ticket_is_for_another(example):
    request = {"prompt": "One two three four five", "max_tokens": 2}
    ids = example.tokenizer.encode(request["prompt"])
    expected, count = example.plain(ids, 2)
    other = {"prompt": "Red green blue black white", "kv_transfer_params": {"do_remote_decode": 1}}
    params = ask(example.urls["prefill"] + "/v1/completions", other)["kv_transfer_params"]
    with example.computing(prefill=0, decode=len(ids) + count - 1):
        request["kv_transfer_params"] = params
        answer = ask(example.urls["decode"] + "/v1/completions", request)
    assert answer["choices"][0]["text"] == expected


def test_a_stream_ends_before_a_stop_string_that_spans_tokens(example):
    prompt = "One two three four five"
    whole, _ = example.plain(example.tokenizer.encode(prompt), 6)
    stop = whole[len(whole) // 3 : -2]
    assert len(example.tokenizer.encode(stop)) > 1
    request = {"prompt": prompt, "max_tokens": 6, "stop": ["\0", stop], "stream": True}
    with fetch(example.urls["proxy"] + "/v1/completions", request) as response:
        *chunks, _ = (line.removeprefix(b"data: ") for line in response if line.strip())
    choices = [json.loads(chunk)["choices"][0] for chunk in chunks]
    assert "".join(choice["text"] for choice in choices) == whole.partition(stop)[0]
    assert choices[-1]["finish_reason"] == "stop"


def test_the_least_top_p_is_greedy_at_any_temperature(example):
    def text(**options):
        request = {"prompt": "A ferry", "max_tokens": 3, "temperature": 2, "seed": 1, **options}
        return ask(example.urls["proxy"] + "/v1/completions", request)["choices"][0]["text"]

    assert text(top_p=0) == example.plain(example.tokenizer.encode("A ferry"), 3)[0] != text()


def test_a_prompt_of_one_token_needs_no_transfer(example):
    expected, count = example.plain(example.tokenizer.encode("The"), 2)
    with example.computing(prefill=0, decode=count):
        answer = ask(example.urls["proxy"] + "/v1/completions", {"prompt": "The", "max_tokens": 2})
    assert answer["choices"][0]["text"] == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prompt": ""}, "0 tokens"),
        ({"prompt": ["a", "b"]}, "one string"),
        ({"prompt": "\ud800"}, "must be a JSON object"),
        ({"max_tokens": 10**9}, "max_tokens must be"),
        ({"n": 2}, "does not support n"),
        ({"temperature": "hot"}, "temperature must be"),
        ({"stop": [""]}, "stop must be"),
        ({"top_p": 2}, "top_p must be"),
        ({"model": "another"}, "the only model is"),
    ],
)
def test_what_the_example_cannot_do_is_refused_and_holds_no_pages(example, options, words):
    with pytest.raises(urllib.error.HTTPError) as caught:
        ask(example.urls["proxy"] + "/v1/completions", {"prompt": "A ferry", **options})
    assert caught.value.code == 400
    assert words in json.load(caught.value)["error"]["message"]
    eventually(lambda: example.health("prefill")["offers"] == 0, within=DEADLINE / 2)


def test_ctrl_c_stops_it_while_the_workers_load():
    with running() as process:
        eventually(lambda: len(children(process.pid)) == 2)
        assert_stops_on_ctrl_c(process)


def test_a_taken_port_is_named_before_anything_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = python(SERVE, "--port", taken.getsockname()[1])
    assert result.returncode == 2
    assert "pass another --port" in result.stderr
    assert "Loading" not in result.stderr
