"""Whole servers that differ in blocks, layouts and ranks."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from rig.clients import COMPLETIONS, assert_empty, assert_same, computing, greedy, tokens
from rig.servers import connector

from support import checkpoints
from support.sidecars import Sidecar

PARAMS = "kv_transfer_params"


def check_pair(fleet, alone, prefill, decode):
    proxy = fleet.router(prefill, decode)
    prefix = tokens(100)
    # Edges of blocks, a chunked prefill, and a partial and a full hit of decode's prefix cache.
    prompts = [*map(tokens, (1, 2, 16, 17, 48, 49, 300)), prefix, prefix + tokens(30), prefix[:97]]
    for prompt in prompts:
        with computing(decode, 1):
            answer = proxy.ask(COMPLETIONS, greedy(prompt))
        assert_same(answer, alone.ask(COMPLETIONS, greedy(prompt)))

    burst = [greedy(tokens(20 + 13 * index)) for index in range(11)]
    with computing(decode, len(burst)), ThreadPoolExecutor(len(burst)) as clients:
        answers = list(clients.map(lambda body: proxy.ask(COMPLETIONS, body), burst))
    for answer, body in zip(answers, burst, strict=True):
        assert_same(answer, alone.ask(COMPLETIONS, body))

    samples = greedy(tokens(70), n=3, temperature=1, seed=7)
    with computing(decode, 3):
        assert_same(proxy.ask(COMPLETIONS, samples), alone.ask(COMPLETIONS, samples))
    assert_empty(prefill, decode)


def test_tp_2_to_1_with_other_blocks_and_layout(fleet, tiny, alone):
    prefill = fleet.server(
        tiny, connector("kv_producer"), "-tp 2 --block-size 16", VLLM_KV_CACHE_LAYOUT="LBNHC"
    )
    decode = fleet.server(tiny, connector("kv_consumer"), "--block-size 48")
    check_pair(fleet, alone, prefill, decode)
    assert "Using LBNHC" in prefill.log()
    assert "Using LBHNC" in decode.log()


@pytest.mark.parametrize("flags", [("-pp 2", "-tp 2"), ("-tp 2", "-pp 2")], ids=" to ".join)
def test_pipelines(fleet, tiny, alone, flags):
    prefill = fleet.server(tiny, connector("kv_producer"), flags[0])
    check_pair(fleet, alone, prefill, fleet.server(tiny, connector("kv_consumer"), flags[1]))


def test_through_sidecars(fleet, tiny, alone):
    servers = []
    for role, flags in ("kv_producer", "--block-size 32"), ("kv_consumer", "--block-size 16"):
        sidecar = Sidecar()
        fleet.callback(sidecar.close)
        servers.append(fleet.server(tiny, connector(role), flags, KVFERRY_SIDECAR=sidecar.socket))
    check_pair(fleet, alone, *servers)


def test_a_backend_that_the_connector_does_not_know(fleet, tiny, alone):
    roles = "kv_producer", "kv_consumer"
    servers = [
        fleet.server(tiny, connector(role), RIG_UNKNOWN_BACKEND="1", VLLM_LOGGING_LEVEL="INFO")
        for role in roles
    ]
    check_pair(fleet, alone, *servers)
    assert "as whole pages" in servers[1].log()


def test_layers_that_differ_in_heads(fleet, tmp_path):
    model = checkpoints.tiny_gemma_4(tmp_path)
    alone = fleet.server(model)
    prefill = fleet.server(model, connector("kv_producer"), "-tp 2")
    check_pair(fleet, alone.ready(), prefill, fleet.server(model, connector("kv_consumer")))


def test_the_next_turn_comes_back_from_decode(fleet, tiny, alone):
    both_ways = {"bidirectional_kv_xfer": True, "kv_recompute_threshold": 8}
    prefill = fleet.server(
        tiny, connector("kv_producer", **both_ways), "--no-enable-prefix-caching"
    )
    decode = fleet.server(tiny, connector("kv_consumer", **both_ways), "--block-size 48")
    proxy = fleet.router(prefill, decode)
    assert not proxy.ask(COMPLETIONS, greedy(tokens(40))).get("kv_transfer_params")

    prompt, params = [], {"do_remote_decode": True}
    for computed in (30, 31, 31):  # The new words, and the last token of the answer.
        prompt = prompt + tokens(30)
        before = prefill.prompt_tokens("local_compute")
        asked = prefill.ask(COMPLETIONS, greedy(prompt) | {"max_tokens": 1, PARAMS: params})
        assert prefill.prompt_tokens("local_compute") - before == computed
        body = greedy(prompt, return_token_ids=True)
        answer = decode.ask(COMPLETIONS, body | {PARAMS: asked[PARAMS]})
        assert_same(answer, alone.ask(COMPLETIONS, body))
        prompt, params = prompt + answer["choices"][0]["token_ids"], answer[PARAMS]
