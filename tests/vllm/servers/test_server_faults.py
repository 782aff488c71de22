"""Whole servers whose clients leave, whose peers die, and whose peers run NixlConnector."""

import os
import signal

import pytest
import requests
from rig.clients import (
    COMPLETIONS,
    assert_empty,
    assert_same,
    computing,
    events,
    greedy,
    prefilled,
    tokens,
)
from rig.servers import connector

from support.services import eventually


@pytest.fixture(scope="module")
def pair(module_fleet, tiny):
    prefill = module_fleet.server(tiny, connector("kv_producer", kv_lease_duration=600))
    decode = module_fleet.server(tiny, connector("kv_consumer", policy="recompute"))
    return prefill.ready(), decode.ready()


def test_a_client_leaves_in_mid_stream(fleet, pair):
    body = greedy(tokens(90), max_tokens=900, stream=True)
    generated = pair[1].metric("generation_tokens_total")
    with fleet.router(*pair).post(COMPLETIONS, body, stream=True) as response:
        next(events(response))
    assert_empty(*pair)
    assert pair[1].metric("generation_tokens_total") - generated < 900


def test_a_client_leaves_while_decode_loads(pair):
    prefill, decode = pair
    body = prefilled(prefill, greedy(tokens(90), stream=True))
    os.killpg(prefill.process.pid, signal.SIGSTOP)
    try:
        with decode.post(COMPLETIONS, body, stream=True):
            eventually(lambda: not decode.holds_nothing())
        eventually(lambda: decode.metric("kvferry_loads_total", outcome="cancelled") == 1)
    finally:
        os.killpg(prefill.process.pid, signal.SIGCONT)
    assert_empty(prefill, decode)


def test_a_hand_off_that_is_used_twice_is_explained_to_an_operator(pair, alone):
    prefill, decode = pair
    plain = greedy(tokens(12))
    body = prefilled(prefill, plain)
    for computed in (1, 12):
        with computing(decode, computed):
            assert_same(decode.ask(COMPLETIONS, body), alone.ask(COMPLETIONS, plain))
        assert_empty(prefill, decode)
    assert "have the router ask prefill again" in decode.log()
    assert "keep=True" not in decode.log()


def test_a_killed_prefill(fleet, tiny, pair, alone):
    doomed, decode = fleet.server(tiny, connector("kv_producer")).ready(), pair[1]
    with computing(decode, 1):
        decode.ask(COMPLETIONS, prefilled(doomed, greedy(tokens(40))))
    plain = greedy(tokens(90))
    body = prefilled(doomed, plain)
    doomed.kill()
    with pytest.raises(requests.ConnectionError):
        doomed.post(COMPLETIONS, plain)
    with computing(decode, 90):
        assert_same(decode.ask(COMPLETIONS, body), alone.ask(COMPLETIONS, plain))
    with computing(decode, 1):
        decode.ask(COMPLETIONS, prefilled(pair[0], greedy(tokens(40))))
    assert_empty(*pair)


def test_a_hand_off_to_or_from_nixl_is_recomputed_and_kills_no_server(fleet, tiny, pair, alone):
    nixl = fleet.server(tiny, connector("kv_both", "NixlConnector", "recompute"))
    # With the settings that it had under NixlConnector.
    kept = {"backends": ["UCX"], "engine_ttl": 60, "kv_lease_duration": 5}
    moved = fleet.server(tiny, connector("kv_producer", **kept))
    for prefill, decode in (nixl.ready(), pair[1]), (moved.ready(), nixl):
        plain = greedy(tokens(90))
        body = prefilled(prefill, plain)
        assert_same(decode.ask(COMPLETIONS, body), alone.ask(COMPLETIONS, plain))
    assert all(server.healthy() for server in (nixl, moved, pair[1]))
    assert_empty(moved, pair[1])
    assert "run the same connector" in pair[1].log()
    assert "kvferry ignores NixlConnector's engine_ttl" in moved.log()
