"""The connector through two real sidecars, one for each server."""

import pytest
from rig.engine import new_prompt, prefilled, run, serve, settle
from rig.worker import WorkerError

from support.sidecars import Sidecar


@pytest.fixture
def sidecars():
    pair = Sidecar(), Sidecar()
    yield pair
    for sidecar in pair:
        sidecar.close()


def start_pair(start, sidecars, model, lease):
    common = {"shareable": True, "policy": "recompute"}
    variables = {"KVFERRY_SIDECAR": sidecars[0].socket}
    prefill = start(
        model, tp=2, environment=variables, extra={"kv_lease_duration": lease}, **common
    )
    decode = start(model, pp=2, block_size=32, extra={"sidecar": sidecars[1].socket}, **common)
    return prefill, decode


@pytest.mark.parametrize("model", ["dense", "window and full", "mamba"])
def test_requests_and_aborts(sidecars, start, model):
    prefill, decode = start_pair(start, sidecars, model, lease=600)
    for length in (2, 41, 100, 300):
        assert decode.first_computed(serve(prefill, decode, new_prompt(length))) == length - 1
    for steps in (0, 4):
        prompt = new_prompt(90)
        answer = decode.submit(prompt, prefilled(prefill, prompt))
        for _ in range(steps):
            decode.step()
        decode.abort(answer)
        settle(prefill, decode)
    assert set(prefill.stats.data["offers"]) == {"released"}


@pytest.mark.parametrize("side", [0, 1], ids=["prefill", "decode"])
def test_a_sidecar_restarts_during_a_load(sidecars, start, side):
    # A release that finds decode's sidecar down is lost, and the lease makes up for it.
    prefill, decode = engines = start_pair(start, sidecars, "dense", lease=5)
    serve(prefill, decode, new_prompt(20))
    prompt = new_prompt(90)
    answer = decode.submit(prompt, prefilled(prefill, prompt))
    for _ in range(4):  # Its pulls wait for prefill's next step.
        decode.step()
    issuers = engines[side].issuers()
    sidecars[side].kill()
    run(decode, until=lambda: answer.end)
    assert (answer.end, decode.first_computed(answer)) == ("length", 0)
    settle(prefill, decode)

    sidecars[side].restart()
    run(until=lambda: not issuers & engines[side].issuers())
    # The very first request gets good tickets, though an idle prefill took no step to hear of it.
    assert decode.first_computed(serve(prefill, decode, new_prompt(90))) == 89


def test_memory_that_a_sidecar_cannot_map_is_refused(sidecars, start):
    with pytest.raises(WorkerError, match=r"kvferry\.allocate"):
        start(extra={"sidecar": sidecars[0].socket})
