"""Dead peers, leases and bad parameters."""

import json
import os
import signal
import time

import pytest
from rig.engine import TO_PREFILL, new_prompt, prefilled, run, serve, settle

POLICIES = pytest.mark.parametrize("policy", ["fail", "recompute"])


def assert_failed(decode, answer, policy):
    if policy == "fail":
        assert (answer.end, answer.tokens) == ("error", [])
    else:
        assert (answer.end, decode.first_computed(answer)) == ("length", 0)


def run_for(seconds, *engines):
    end = time.monotonic() + seconds
    run(*engines, until=lambda: time.monotonic() > end)


@POLICIES
@pytest.mark.parametrize("model", ["dense", "window", "mamba"])
def test_a_dead_prefill(start, model, policy):
    prefill, decode = start(model), start(model, tp=2, policy=policy)
    prompts = new_prompt(90), new_prompt(90)
    params = [prefilled(prefill, prompts[0])]
    run_for(0.05, prefill)
    params.append(prefilled(prefill, prompts[1]))
    waiting = decode.submit(prompts[1], params[1])  # Its pull waits for the offer.
    run_for(0.3, decode)
    prefill.executor.kill()
    late = decode.submit(prompts[0], params[0])
    settle(decode)
    for answer in (waiting, late):
        assert_failed(decode, answer, policy)
    assert decode.first_computed(serve(start(model), decode, prompts[0] + [1])) == 90


@POLICIES
def test_a_failure_on_one_rank_waits_for_the_other(start, policy):
    prefill, decode = start(tp=2), start(tp=2, policy=policy, extra={"pull_timeout": 600})
    serve(prefill, decode, new_prompt(20))  # Each rank now knows which source it needs.
    prompt = new_prompt(90)
    params = prefilled(prefill, prompt)
    run_for(0.05, prefill)
    dead, frozen = prefill.executor.processes
    os.kill(frozen.pid, signal.SIGSTOP)
    dead.kill()
    answer = decode.submit(prompt, params)
    run(decode, until=lambda: decode.count("loads", "failed"))
    assert decode.used_blocks  # The other rank's pull may still write them.
    assert not answer.tokens
    os.kill(frozen.pid, signal.SIGCONT)
    settle(decode)
    assert_failed(decode, answer, policy)


def test_a_failed_load_reports_its_blocks_and_keeps_the_local_prefix(start):
    prefill, decode = start(), start(policy="recompute")
    prefix = new_prompt(33)
    serve(prefill, decode, prefix)
    reported, handle = [], decode.scheduler._handle_invalid_blocks
    decode.scheduler._handle_invalid_blocks = lambda ids, n: reported.extend(ids) or handle(ids, n)
    answer = decode.submit(prefix + new_prompt(40), prefilled(prefill, new_prompt(73)))
    decode.step()
    (table,) = decode.scheduler.kv_cache_manager.get_block_ids(answer.id)
    settle(prefill, decode)
    assert sorted(reported) == sorted(table[2:])
    assert decode.first_computed(answer) == 32


def test_a_frozen_prefill_times_out(start):
    prefill, decode = start(), start(extra={"pull_timeout": 0.3})
    prompt = new_prompt(90)
    answer = decode.submit(prompt, prefilled(prefill, prompt))
    settle(decode)
    assert_failed(decode, answer, "fail")
    settle(prefill)


@POLICIES
def test_an_expired_lease(start, policy):
    model = "window and full"
    prefill, decode = start(model, extra={"kv_lease_duration": 0.2}), start(model, policy=policy)
    prompt = new_prompt(90)
    params = prefilled(prefill, prompt)
    settle(prefill)
    assert prefill.stats.data["offers"] == ["expired"]
    prefill.submit(new_prompt(500), None)  # Overwrites the blocks.
    settle(prefill)
    answer = decode.submit(prompt, params)
    settle(prefill, decode)
    assert_failed(decode, answer, policy)


def test_a_lease_is_renewed_while_the_request_is_queued(start):
    prefill, decode = start(extra={"kv_lease_duration": 2}), start(max_num_seqs=1)
    serve(prefill, decode, new_prompt(20))
    ahead = decode.submit(new_prompt(5), None, max_tokens=500)
    prompt = new_prompt(90)
    answer = decode.submit(prompt, prefilled(prefill, prompt))
    for _ in range(100):  # Over twice the lease.
        prefill.step()
        decode.step()
        time.sleep(0.05)
    assert decode.status(answer) == "WAITING"
    decode.abort(ahead)
    settle(prefill, decode)
    assert decode.first_computed(answer) == 89


def test_a_consumer_keeps_no_blocks(start):
    consumer = start(role="kv_consumer")
    answer = serve(consumer, consumer, new_prompt(20))
    assert (answer.end, "offers" in consumer.stats.data) == ("length", False)


@pytest.fixture(scope="module")
def engines(start_for_module):
    patient = {"kv_lease_duration": 600, "pull_timeout": 600}
    return start_for_module(role="kv_producer", extra=patient), start_for_module(role="kv_consumer")


def test_the_parameters_have_the_keys_of_nixl(engines):
    prompt = new_prompt(40)
    params = prefilled(engines[0], prompt)
    assert params["remote_engine_id"] == engines[0].config.kv_transfer_config.engine_id
    assert (params["remote_host"], params["tp_size"]) == ("127.0.0.1", 1)
    assert params["remote_port"] > 0
    assert params["remote_block_ids"] == [[0]]
    known = {key: params[key] for key in (*TO_PREFILL, "remote_request_id", "tp_size")}
    answer = engines[1].submit(prompt, known)
    settle(*engines)
    assert engines[1].first_computed(answer) == 39


def edited(text, change):
    prefix, _, body = text.partition(":")
    fields = json.loads(body)
    change(fields)
    return f"{prefix}:{json.dumps(fields)}"


BAD_IDS = {
    "missing": lambda text: None,
    "of nixl": lambda text: "cmpl-1234-0",
    "a number": lambda text: 5.0,
    "cut short": lambda text: text[:-9],
    "a damaged ticket": lambda text: text.replace("kvf1/", "kvf1/x"),
    "no source": lambda text: edited(text, lambda fields: fields[2].clear()),
    "other layers": lambda text: text.replace("layers", "blocks"),
    "a huge first token": lambda text: edited(text, lambda f: f[2][0].__setitem__(2, 2**40)),
    "nested deeply": lambda text: "kvferry2:" + "[" * 100_000,
    "too long": lambda text: text + " " * 2**21,
}


@pytest.mark.parametrize("damage", [*BAD_IDS, "both flags", "not an object"])
def test_bad_parameters_fail_that_request_alone(engines, damage):
    prefill, decode = engines
    prompt = new_prompt(12)
    params = prefilled(prefill, prompt)
    if damage in BAD_IDS:
        bad = params | {"remote_request_id": BAD_IDS[damage](params["remote_request_id"])}
    else:
        bad = params | {"do_remote_decode": True} if damage == "both flags" else ["text"]
    failed, good = decode.submit(prompt, bad), decode.submit(prompt, params)
    run(decode, until=lambda: failed.end)
    settle(*engines)
    assert (failed.end, good.end, decode.first_computed(good)) == ("error", "length", 11)


def test_a_crash_report_shows_no_ticket(engines):
    prefill, decode = engines
    prompt, steps = new_prompt(40), []
    with pytest.MonkeyPatch.context() as patch:
        for engine in engines:
            build = engine.scheduler.connector.build_connector_meta
            spy = lambda output, build=build: steps.append(build(output)) or steps[-1]  # noqa: E731
            patch.setattr(engine.scheduler.connector, "build_connector_meta", spy)
        serve(prefill, decode, prompt)
    for orders in ("sends", "loads", "renew", "release"):
        assert any(getattr(step, orders) for step in steps)
    assert "kvf1/" not in repr(steps)
