"""1,000 requests with shared prefixes, several samples, tight pools and random aborts."""

import collections
import random

import pytest
from rig.engine import TO_PREFILL, new_prompt, run, settle

REQUESTS = 1000
AT_ONCE = 12
PATIENT = {"kv_lease_duration": 600, "pull_timeout": 600}


def client(prefill, decode, prompt, dice, seen):
    """One request's way through a router. It yields whenever the engines should step."""
    n = dice.choice([1] * 9 + [3])
    doomed = dice.choice([prefill, decode, decode, *[None] * 5])

    def wait(engine, answers):
        patience = dice.randrange(10)
        while not all(answer.end for answer in answers):
            if engine is doomed and (patience := patience - 1) < 0:
                for answer in answers:
                    if not answer.end:
                        side = "prefill" if engine is prefill else "decode"
                        seen[f"{side} aborted in {engine.status(answer)}"] += 1
                        engine.abort(answer)
                return False
            yield
        return True

    firsts = [prefill.add(each) for each in prefill.requests(prompt, dict(TO_PREFILL), 1, n)]
    if not (yield from wait(prefill, firsts)):
        return
    requests = decode.requests(prompt, firsts[-1].params, dice.choice([1, 2, 4, 30]), n)
    answers = [decode.add(each) for each in requests]
    if (yield from wait(decode, answers)):
        assert {answer.end for answer in answers} == {"length"}
        seen["served"] += 1


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("model", "source", "destination"),
    [
        ("window and full", {"tp": 2, "blocks": 200}, {"block_size": 32, "blocks": 48}),
        ("mamba", {"blocks": 200}, {"pp": 2, "block_size": 64, "kernel_block": 16, "blocks": 24}),
    ],
    ids=["window and full", "mamba"],
)
def test_nothing_leaks_and_no_value_is_wrong(start, model, source, destination):
    prefill = start(model, max_model_len=256, extra=PATIENT, **source)
    decode = start(model, max_model_len=256, extra=PATIENT, **destination)
    dice, seen, clients = random.Random(8), collections.Counter(), []
    prefixes = [new_prompt(130) for _ in range(6)]

    def advance():
        while len(clients) < AT_ONCE and seen["started"] < REQUESTS:
            seen["started"] += 1
            prompt = dice.choice(prefixes)[: dice.choice([0, 0, 33, 64, 129])]
            prompt += new_prompt(dice.randrange(not prompt, 80))
            clients.append(client(prefill, decode, prompt, dice, seen))
        clients[:] = [each for each in clients if next(each, "ended") != "ended"]
        return not clients and seen["started"] == REQUESTS

    run(prefill, decode, until=advance, seconds=800)
    settle(prefill, decode)

    print(dict(seen), prefill.stats.reduce(), decode.stats.reduce())
    assert seen["served"] > REQUESTS * 0.6
    for stage in ("WAITING", "RUNNING"):
        assert seen[f"prefill aborted in {stage}"]
    for stage in ("WAITING", "WAITING_FOR_REMOTE_KVS", "RUNNING"):
        assert seen[f"decode aborted in {stage}"]
    assert decode.count("loads", "succeeded") > REQUESTS / 2
    assert decode.count("loads", "failed") == prefill.count("offers", "expired") == 0
