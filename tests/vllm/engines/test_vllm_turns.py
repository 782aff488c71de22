"""With bidirectional_kv_xfer, prefill takes a conversation's last turn back from decode."""

import pytest
from rig.engine import TO_PREFILL, new_prompt, prefilled, run, settle

BOTH_WAYS = {"bidirectional_kv_xfer": True, "kv_recompute_threshold": 20}


def pair(start, model="dense", **decode_settings):
    # Without a prefix cache, all that prefill does not compute has come from decode.
    return (
        start(model, role="kv_producer", extra=BOTH_WAYS, enable_prefix_caching=False),
        start(model, role="kv_consumer", extra=BOTH_WAYS | decode_settings, tp=2, block_size=32),
    )


def first_turn(prefill, decode, length=50, tokens=40):
    """The conversation so far, and what decode's response says."""
    prompt = new_prompt(length)
    answer = decode.submit(prompt, prefilled(prefill, prompt), max_tokens=tokens)
    run(prefill, decode, until=lambda: answer.end)
    return prompt + answer.tokens, answer.params


def next_turn(prefill, decode, prompt, params, **options):
    """The first token that prefill computes."""
    asked = prefill.submit(prompt, params, max_tokens=1, **options)
    run(prefill, decode, until=lambda: asked.end)
    assert asked.end == "length"
    answer = decode.submit(prompt, asked.params | {"no_next_turn": True}, **options)
    run(prefill, decode, until=lambda: answer.end)
    assert decode.first_computed(answer) == len(prompt) - 1
    return prefill.first_computed(asked)


@pytest.fixture(scope="module")
def engines(start_for_module):
    return pair(start_for_module)


@pytest.mark.parametrize(
    ("kept", "more", "salt", "loaded"),
    [
        (90, 25, None, 89),
        (70, 25, None, 64),
        (80, 0, None, 79),
        (17, 60, None, 0),
        (0, 100, None, 0),
        (90, 25, "another user", 0),
    ],
    ids=["all", "rewritten answer", "shorter", "below the threshold", "another prompt", "salt"],
)
def test_prefill_loads_the_prefix_that_the_turns_share(engines, kept, more, salt, loaded):
    history, params = first_turn(*engines)
    prompt = history[:kept] + new_prompt(more)
    assert next_turn(*engines, prompt, params, request={"cache_salt": salt}) == loaded
    settle(*engines)


def test_a_turn_that_is_gone_is_computed_again(engines):
    history, params = first_turn(*engines)
    assert next_turn(*engines, history + new_prompt(9), params) == 89
    settle(*engines)
    assert next_turn(*engines, history + new_prompt(9), params) == 0
    assert next_turn(*engines, history, params | {"remote_request_id": "cmpl-of-nixl"}) == 0
    settle(*engines)


def test_turns_that_never_come_take_at_most_half_of_the_cache(engines):
    prefill, decode = engines
    turns = [first_turn(prefill, decode, 440, 2) for _ in range(5)]  # 14 of its 96 blocks each.
    run(prefill, decode, until=lambda: decode.used_blocks == 3 * 14)
    loaded = [next_turn(prefill, decode, [*history, 1], params) for history, params in turns]
    assert loaded == [0, 0, 441, 441, 441]
    settle(*engines)


def test_a_turn_expires_quietly(start, log):
    prefill, decode = pair(start, decoder_kv_blocks_ttl=0.2)
    history, params = first_turn(prefill, decode)
    settle(prefill, decode)
    assert next_turn(prefill, decode, history, params) == 0
    assert log.read_text() == ""


def test_decode_keeps_nothing_that_cannot_come_back(start, engines):
    assert first_turn(*pair(start, "window"))[1] is None
    prefill, decode = engines
    asked = prefill.submit(
        prompt := new_prompt(50), TO_PREFILL | {"no_next_turn": True}, max_tokens=1
    )
    run(prefill, until=lambda: asked.end)
    answer = decode.submit(prompt, asked.params)
    settle(*engines)
    assert answer.params is None
