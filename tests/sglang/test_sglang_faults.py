"""A fault fails its own request alone, at once, and leaves no page behind."""

import contextlib
import itertools
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from sglang_rig.servers import assert_empty, assert_same, greedy, tokens

from conftest import SIZES
from support import checkpoints
from support.services import eventually

SOON = 30  # Far below SGLang's 300 s, which is all that would end a forgotten request.
ADMIN = {"Authorization": "Bearer key"}
_rooms = itertools.count(1000)


@pytest.fixture(scope="module")
def pair(module_fleet, tiny):
    prefill = module_fleet.server(tiny, "prefill", "--chunked-prefill-size 64")
    decode = module_fleet.server(
        tiny, "decode", "--page-size 4 --admin-api-key key", settings={"allow_peers": "127.0.0.1"}
    )
    return prefill.ready(), decode.ready()


def addressed(body, prefill):
    """As a router would send it."""
    room = next(_rooms)
    place = {"bootstrap_host": "127.0.0.1", "bootstrap_port": prefill.bootstrap_port}
    return body | place | {"bootstrap_room": room, "rid": f"room-{room}"}


def both(prefill, decode, body, **for_decode):
    """Decode's response."""

    def ask(server, other, body):
        response = server.post("/generate", body, timeout=SOON)
        facts = response.json().get("meta_info", {})
        if facts.get("finish_reason", {}).get("type") == "abort" and facts["e2e_latency"] < 0.005:
            # It never reached a scheduler, so only a router could tell the other side.
            time.sleep(0.5)
            with contextlib.suppress(requests.ConnectionError):
                other.post("/abort_request", {"rid": body["rid"]}, headers=ADMIN)
        return response

    with ThreadPoolExecutor() as clients:
        first = clients.submit(ask, prefill, decode, body)
        response = ask(decode, prefill, body | for_decode)
        with contextlib.suppress(requests.ConnectionError):
            first.result()
    return response


def assert_failed(response, decode, cause):
    assert response.status_code == 500
    assert "see the log of decode" in response.text
    assert not re.search(r"127\.0\.0|kv[fi]1/|[0-9a-f]{32}", response.text)
    assert cause in decode.log()


@pytest.mark.parametrize(
    "other",
    [{"input_ids": tokens(50)}, {"input_ids": tokens(70)}, {"cache_salt": "another user"}],
    ids=["prompt", "length", "salt"],
)
def test_another_requests_cache_is_refused(pair, other):
    response = both(*pair, addressed(greedy(tokens(50)), pair[0]), **other)
    assert_failed(response, pair[1], "send both servers the same prompt")
    assert_empty(*pair)


def test_another_models_cache_is_refused(fleet, pair, tmp_path):
    model = checkpoints.tiny(tmp_path, seed=1, num_key_value_heads=3, **SIZES)
    prefill = fleet.server(model, "prefill").ready()
    response = both(prefill, pair[1], addressed(greedy(tokens(50)), prefill))
    assert_failed(response, pair[1], "the servers differ in --model-path")
    assert_empty(prefill, pair[1])


@pytest.mark.parametrize(
    ("place", "cause"),
    [({"bootstrap_host": "127.0.0.2"}, "allow_peers"), ({"bootstrap_port": 9}, "does not answer")],
)
def test_a_bootstrap_address_that_cannot_serve(pair, place, cause):
    prefill, decode = pair
    body = addressed(greedy(tokens(5)), prefill) | place
    assert_failed(decode.post("/generate", body, timeout=10), decode, cause)
    assert_empty(decode)


def test_the_bootstrap_port_tells_no_secret_and_takes_no_stranger(pair):
    url = f"http://127.0.0.1:{pair[0].bootstrap_port}/kvferry"
    listing = requests.get(url)
    assert "kvi1" not in listing.text
    row = listing.json()[0] | {"address": "127.0.0.1:9"}
    assert requests.put(url, json={"row": row, "owner": "stranger"}).status_code == 409
    assert requests.put(url, data="[").status_code == 400
    assert requests.get(url).json() == listing.json()


def test_an_abort_on_prefill_ends_the_request_on_decode(pair):
    prefill, decode = pair
    body = addressed(greedy(tokens(50)), prefill)
    revoked = prefill.metric("kvferry_offers_total", outcome="revoked")
    with ThreadPoolExecutor() as clients:
        asked = clients.submit(prefill.post, "/generate", body)
        eventually(lambda: not prefill.is_idle())
        prefill.post("/abort_request", {"rid": body["rid"]}, headers=ADMIN)
        asked.result()
    eventually(lambda: prefill.metric("kvferry_offers_total", outcome="revoked") == revoked + 1)
    assert_failed(decode.post("/generate", body, timeout=SOON), decode, "revoked")
    assert_empty(*pair)


def test_a_retracted_request_goes_on(fleet, tiny, alone, pair):
    tight = "--max-total-tokens 400 --num-reserved-decode-tokens 1"
    prefill, decode = pair[0], fleet.server(tiny, "decode", tight).ready()
    bodies = [greedy(tokens(30), 120) for _ in range(6)]
    with ThreadPoolExecutor(len(bodies)) as clients:
        answers = list(clients.map(lambda b: both(prefill, decode, addressed(b, prefill)), bodies))
    for answer, body in zip(answers, bodies, strict=True):
        assert_same(answer.json(), alone.ask("/generate", body))
    assert decode.metric("num_retracted_requests_total") > 0


def test_a_pause_that_retracts_asks_prefill_again(pair, alone):
    prefill, decode = pair
    body = greedy(tokens(30), 400)
    loads = decode.metric("kvferry_loads_total", outcome="succeeded")
    with ThreadPoolExecutor() as clients:
        answer = clients.submit(both, *pair, addressed(body, prefill))
        for count in (1, 2):
            eventually(
                lambda count=count: (
                    decode.metric("kvferry_loads_total", outcome="succeeded") == loads + count
                )
            )
            assert decode.post("/pause_generation", {"mode": "retract"}, headers=ADMIN).ok
            assert decode.post("/continue_generation", {}, headers=ADMIN).ok
    assert answer.result().json()["output_ids"] == alone.ask("/generate", body)["output_ids"]
    assert decode.metric("kvferry_loads_total", outcome="succeeded") == loads + 3
    assert_empty(*pair)


def test_random_aborts_and_a_killed_prefill_leave_nothing(fleet, tiny, alone, pair):
    decode = pair[1]
    prefills = [pair[0], fleet.server(tiny, "prefill", "--page-size 16").ready()]
    bodies = [greedy(tokens(5 + 7 * index), 2) for index in range(20)]
    references = [alone.ask("/generate", body) for body in bodies]
    killed = threading.Event()

    def client(number):
        dice = random.Random(number)
        index, prefill = dice.randrange(len(bodies)), prefills[dice.random() < 0.3 and number < 320]
        body = addressed(bodies[index], prefill)
        if number == 300:
            killed.set()
            prefills[1].kill()
        aborts = dice.random() < 0.3
        if aborts:
            side, delay = dice.choice([prefill, decode]), 0.02 + dice.random() * 0.2

            def abort():
                time.sleep(delay)
                with contextlib.suppress(requests.ConnectionError):
                    side.post("/abort_request", {"rid": body["rid"]}, headers=ADMIN)

            threading.Thread(target=abort).start()
        response = both(prefill, decode, body)
        if aborts or (prefill is prefills[1] and killed.is_set()):
            return response.ok and response.json()["meta_info"]["finish_reason"]["type"] == "length"
        assert_same(response.json(), references[index])
        return True

    with ThreadPoolExecutor(8) as clients:
        assert 300 < sum(clients.map(client, range(500))) < 500
    assert_empty(*pair)

    again = fleet.server(tiny, "prefill", like=prefills[1]).ready()
    assert_same(both(again, decode, addressed(bodies[3], again)).json(), references[3])
