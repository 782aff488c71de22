"""The life of a request: prefix hits, samples, aborts and preemption."""

import time

import pytest
from rig.engine import TO_PREFILL, new_prompt, prefilled, run, serve, settle

# So long that a test which leaned on a lease or a timeout would fail.
PATIENT = {"kv_lease_duration": 600, "pull_timeout": 600}


@pytest.fixture(scope="module", params=["dense", "window and full", "mamba"])
def engines(request, start_for_module):
    prefill = start_for_module(request.param, tp=2, block_size=32, extra=PATIENT)
    decode = start_for_module(request.param, tp=2, extra=PATIENT)
    return prefill, decode


def loaded_bytes(engine):
    return sum(engine.stats.data.get("bytes", ()))


def test_a_request_without_parameters_is_left_alone(engines):
    for params in (None, {}, {"do_remote_prefill": False, "other": 1}):
        answer = engines[1].submit(new_prompt(40), params)
        settle(*engines)
        assert (answer.end, answer.params) == ("length", None)
        assert engines[1].first_computed(answer) == 0


def test_a_local_prefix_is_not_loaded(engines):
    decode, prefix = engines[1], new_prompt(257)
    serve(*engines, prefix)
    marks = [loaded_bytes(decode)]
    for prompt in (new_prompt(280), prefix + new_prompt(23)):
        assert decode.first_computed(serve(*engines, prompt)) == 279
        marks.append(loaded_bytes(decode))
    assert 0 < marks[2] - marks[1] < (marks[1] - marks[0]) / 2


def test_attention_blocks_are_not_loaded_for_want_of_a_recurrent_state(start):
    prefill, decode = start("mamba", max_num_batched_tokens=512), start("mamba")
    first = new_prompt(400)
    serve(prefill, decode, first)  # Decode keeps no state from inside this prompt.
    whole = loaded_bytes(decode)
    assert decode.first_computed(serve(prefill, decode, first[:330] + new_prompt(70))) == 399
    assert loaded_bytes(decode) - whole < whole / 2


def test_a_full_prefix_hit_releases_prefill(engines):
    decode, prompt = engines[1], new_prompt(129)
    serve(*engines, prompt)
    loads = decode.count("loads", "succeeded")
    assert decode.first_computed(serve(*engines, prompt)) == 128
    assert decode.count("loads", "succeeded") == loads


def test_a_request_for_prompt_logprobs_releases_prefill(engines):
    prompt = new_prompt(70)
    params = prefilled(engines[0], prompt)
    answer = engines[1].submit(prompt, params, prompt_logprobs=1)
    settle(*engines)
    assert engines[1].first_computed(answer) == 0


def test_prefill_may_generate_more_than_one_token(engines):
    prompt = new_prompt(70)
    first = engines[0].submit(prompt, dict(TO_PREFILL), max_tokens=60)
    run(engines[0], until=lambda: first.end)
    answer = engines[1].submit(prompt, first.params)
    settle(*engines)
    assert engines[1].first_computed(answer) == 69


@pytest.mark.parametrize("prefill_n", [1, 3])
def test_samples_share_one_handoff(engines, prefill_n):
    prefill, decode = engines
    prompt, offers = new_prompt(90), prefill.count("offers", "released")
    requests = prefill.requests(prompt, dict(TO_PREFILL), max_tokens=1, n=prefill_n)
    firsts = [prefill.add(request) for request in requests]
    run(prefill, until=lambda: all(first.end for first in firsts))
    answers = decode.submit(prompt, firsts[-1].params, n=3)
    settle(*engines)
    assert [decode.first_computed(answer) for answer in answers] == [89] * 3
    assert prefill.count("offers", "released") == offers + 2  # Once on each rank.


def test_a_sample_may_arrive_after_its_sibling_has_finished(engines, monkeypatch):
    prefill, decode = engines
    monkeypatch.setattr("kvferry.vllm._leases.LINGER", 4.0)  # Room for a slow host.
    prompt = new_prompt(30)
    early, late = decode.requests(prompt, prefilled(prefill, prompt), n=2)
    answer = decode.add(early)
    run(*engines, until=lambda: answer.end)
    answer = decode.add(late)
    settle(*engines)
    assert (answer.end, decode.first_computed(answer)) == ("length", 29)


def test_an_aborted_sample_leaves_its_siblings_the_offer(engines):
    prefill, decode = engines
    prompt = new_prompt(90)
    first, second = decode.submit(prompt, prefilled(prefill, prompt), n=2)
    decode.step()
    decode.abort(first)
    settle(*engines)
    assert decode.first_computed(second) == 89


def test_abort_on_prefill_between_samples(engines):
    prefill = engines[0]
    early, late = prefill.requests(new_prompt(90), dict(TO_PREFILL), max_tokens=1, n=2)
    first = prefill.add(early)
    run(prefill, until=lambda: first.end)
    assert prefill.used_blocks
    prefill.abort(prefill.add(late))
    settle(*engines)


@pytest.mark.parametrize("steps", [0, 1, 2, 3], ids="after {} of its 3 chunks".format)
def test_abort_on_prefill(engines, steps):
    prefill = engines[0]
    answer = prefill.submit(new_prompt(380), dict(TO_PREFILL), max_tokens=1)
    for _ in range(steps):
        prefill.step()
    assert answer.end is None
    prefill.abort(answer)
    settle(*engines)


def test_decode_rejects_a_request_before_admission(engines):
    params = prefilled(engines[0], new_prompt(90))
    engines[1].submit([0], params, request={"abort_immediately": True})
    settle(*engines)


def test_abort_on_decode_while_queued(engines):
    prompt = new_prompt(90)
    engines[1].abort(engines[1].submit(prompt, prefilled(engines[0], prompt)))
    settle(*engines)


def test_abort_on_decode_while_loading(engines):
    prefill, decode = engines
    prompt, cancelled = new_prompt(90), decode.count("loads", "cancelled")
    answer = decode.submit(prompt, prefilled(prefill, prompt))
    for _ in range(4):  # Prefill stands still, so the pulls wait for its offers.
        decode.step()
    assert decode.status(answer) == "WAITING_FOR_REMOTE_KVS"
    decode.abort(answer)
    assert decode.used_blocks
    settle(decode)
    assert decode.count("loads", "cancelled") == cancelled + 2
    settle(prefill)


def test_abort_on_decode_once_loaded(engines):
    prefill, decode = engines
    prompt = new_prompt(90)
    answer = decode.submit(prompt, prefilled(prefill, prompt))
    run(*engines, until=lambda: answer.id in decode.scheduler.finished_recving_kv_req_ids)
    decode.abort(answer)
    settle(*engines)


def test_prefills_blocks_do_not_wait_for_the_requests_end(engines):
    prefill, decode = engines
    prompt = new_prompt(90)
    answer = decode.submit(prompt, prefilled(prefill, prompt), max_tokens=400)
    run(*engines, until=lambda: answer.tokens)
    settle(prefill)
    decode.abort(answer)
    settle(decode)


def test_a_request_id_may_come_again(engines):
    prefill, decode = engines
    for _ in range(2):
        prompt = new_prompt(30)
        (request,) = prefill.requests(prompt, dict(TO_PREFILL), max_tokens=1)
        request.request_id = "again"
        first = prefill.add(request)
        run(prefill, until=lambda: first.end)  # noqa: B023
        answer = decode.submit(prompt, first.params)
        settle(*engines)
        assert decode.first_computed(answer) == 29


def test_sleep_and_wake(engines):
    for engine in engines:
        for method in ("unregister_kv_caches", "restore_kv_caches"):
            engine.executor.collective_rpc("call_connector", args=(method,))
    # The scheduler hears of the new pools only with the step that finishes this request.
    assert engines[1].first_computed(serve(*engines, new_prompt(10))) == 9


def test_tickets_are_put_right_for_a_model_with_mrope_too(engines):
    prefill, decode = engines
    for method in ("unregister_kv_caches", "restore_kv_caches"):
        prefill.executor.collective_rpc("call_connector", args=(method,))
    prompt = new_prompt(10)
    first = prefill.submit(prompt, dict(TO_PREFILL), max_tokens=1)
    prefill.scheduler.requests[first.id].mrope_position_delta = -5
    run(prefill, until=lambda: first.end)
    assert first.params["mrope_position_delta"] == -5
    answer = decode.submit(prompt, first.params | {"mrope_position_delta": None})
    settle(*engines)
    assert decode.first_computed(answer) == 9


def test_preempted_requests_recompute(start):
    small = {"blocks": 21, "max_model_len": 256, "extra": PATIENT}
    prefill, decode = start(extra=PATIENT), start(**small)
    prompts = [new_prompt(90) for _ in range(3)]
    answers = [decode.submit(p, prefilled(prefill, p), max_tokens=100) for p in prompts]
    requests = list(decode.scheduler.requests.values())
    settle(prefill, decode)
    assert any(request.num_preemptions for request in requests)
    assert [len(answer.tokens) for answer in answers] == [100] * 3
    assert decode.count("loads", "succeeded") == 3


@pytest.mark.parametrize("steps", [1, 2, 3], ids="after {} of its 3 chunks".format)
def test_preemption_on_prefill(engines, steps):
    prefill, decode = engines
    prompt = new_prompt(380)
    first = prefill.submit(prompt, dict(TO_PREFILL), max_tokens=1)
    for _ in range(steps):
        prefill.step()
    (request,) = prefill.scheduler.running
    prefill.scheduler.running.clear()
    prefill.scheduler._preempt_request(request, time.monotonic(), drop_stale_output=True)
    run(prefill, until=lambda: first.end)
    answer = decode.submit(prompt, first.params)
    settle(*engines)
    assert decode.first_computed(answer) == 379


def test_a_window_block_that_came_in_part_is_never_a_prefix_hit(start):
    prefill = start("window")
    decode = start("window", block_size=64, prefix_cache_retention_interval=None)
    # Prefill has only the tokens from 96 on, and a hit at 128 would read from 89 on.
    prompt = new_prompt(140)
    serve(prefill, decode, prompt)
    answer = decode.submit(prompt[:128] + new_prompt(5), None)
    settle(decode)
    assert decode.first_computed(answer) == 0


def test_a_window_block_comes_whole_where_prefill_has_it(start):
    prefill = start("window", block_size=64)
    decode = start("window", block_size=64, prefix_cache_retention_interval=None)
    prompt = new_prompt(140)
    serve(prefill, decode, prompt)
    answer = decode.submit(prompt[:128] + new_prompt(5), None)
    settle(decode)
    assert decode.first_computed(answer) == 128
