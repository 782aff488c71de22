"""Requests to whole servers, and the comparison of their answers."""

import contextlib
import itertools
import json
import random

import pytest

from support.services import eventually

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
_seeds = itertools.count()


def tokens(count):
    """Another prompt at each call."""
    return random.Random(next(_seeds)).choices(range(1, 126), k=count)


def greedy(prompt, max_tokens=4, **options):
    settings = {"temperature": 0, "logprobs": 1, "ignore_eos": True}
    return {"prompt": prompt, "max_tokens": max_tokens, **settings, **options}


def events(response):
    lines = (line.removeprefix(b"data: ") for line in response.iter_lines())
    return (json.loads(line) for line in lines if line.startswith(b"{"))


def assert_same(answer, reference):
    assert answer["choices"]
    for one, other in zip(answer["choices"], reference["choices"], strict=True):
        assert one["text"] == other["text"]
        wanted = pytest.approx(other["logprobs"]["token_logprobs"], abs=1e-3)
        assert one["logprobs"]["token_logprobs"] == wanted


@contextlib.contextmanager
def computing(server, count):
    """By vLLM's own counter, the server computes this many prompt tokens in the block."""
    before = server.prompt_tokens("local_compute")
    yield
    eventually(lambda: server.prompt_tokens("local_compute") - before >= count)
    assert server.prompt_tokens("local_compute") - before == count


def assert_empty(*servers):
    for server in servers:
        eventually(server.holds_nothing, 20)  # Sooner than a lease would free anything.


def prefilled(server, body, path=COMPLETIONS):
    """The body for decode, as a router would make it."""
    asked = {"max_tokens": 1, "stream": False, "kv_transfer_params": {"do_remote_decode": True}}
    return body | {"kv_transfer_params": server.ask(path, body | asked)["kv_transfer_params"]}
