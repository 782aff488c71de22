"""Requests whose tokens are equal, and whose images are not."""

import base64
import io

import pytest
from PIL import Image
from rig.clients import CHAT, COMPLETIONS, assert_empty, computing, greedy, prefilled
from rig.servers import connector

from support import checkpoints


@pytest.fixture(scope="module")
def llava(tmp_path_factory):
    return checkpoints.tiny_llava(tmp_path_factory.mktemp("llava"))


def about(colour):
    file = io.BytesIO()
    Image.new("RGB", (48, 48), colour).save(file, "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "t5 t6"}]
    messages = [{"role": "user", "content": content}]
    settings = {"max_tokens": 3, "temperature": 0, "logprobs": True, "return_token_ids": True}
    return {"messages": messages, **settings}


def logprobs(answer):
    found = answer["choices"][0]["logprobs"]
    return found.get("token_logprobs") or [each["logprob"] for each in found["content"]]


@pytest.mark.parametrize(
    "flags", ["", "--no-enable-prefix-caching --mm-processor-cache-gb 0"], ids=["hashed", "counted"]
)
def test_decode_never_takes_the_cache_of_another_image(fleet, llava, flags):
    prefill = fleet.server(llava, connector("kv_producer"), flags)
    decode = fleet.server(llava, connector("kv_consumer"), flags)
    prefill.ready(), decode.ready()

    swapped = prefilled(prefill, about("red"), CHAT) | about("blue")
    assert decode.post(CHAT, swapped).status_code == 500
    assert "the tag differs" in decode.log()

    wanted = {colour: prefill.ask(CHAT, about(colour)) for colour in ("red", "blue", "green")}
    assert logprobs(wanted["red"]) != pytest.approx(logprobs(wanted["green"]), abs=1e-2)
    with computing(decode, 1):
        answer = decode.ask(CHAT, prefilled(prefill, about("blue"), CHAT))
    assert logprobs(answer) == pytest.approx(logprobs(wanted["blue"]), abs=1e-3)

    # Some routers send decode only the tokens, which are the same for every image.
    for colour in ("red", "green"):
        params = prefilled(prefill, about(colour), CHAT)["kv_transfer_params"]
        body = greedy(wanted[colour]["prompt_token_ids"], 3, kv_transfer_params=params)
        with computing(decode, 1):
            answer = decode.ask(COMPLETIONS, body)
        assert logprobs(answer) == pytest.approx(logprobs(wanted[colour]), abs=1e-3)
    assert_empty(prefill, decode)
