"""SmolLM2 in two whole servers, decode under MultiConnector, behind both routers."""

import pytest
from rig.clients import CHAT, COMPLETIONS, assert_empty, assert_same, computing, events, greedy
from rig.servers import connector

STORY = "The ferry left the harbour at dawn, with twelve cars and a brass band on board. "
QUESTION = [{"role": "user", "content": "Name the capital of France."}]


@pytest.fixture(scope="module")
def servers(module_fleet, smol, tmp_path_factory):
    storage = str(tmp_path_factory.mktemp("storage"))
    children = [
        connector("kv_consumer"),
        connector("kv_both", "ExampleConnector", shared_storage_path=storage),
    ]
    both = connector("kv_both", "MultiConnector", connectors=children)
    return (
        module_fleet.server(smol, connector("kv_producer"), "--block-size 16"),
        module_fleet.server(smol, both, "--block-size 32"),
        module_fleet.server(smol),
    )


@pytest.fixture(scope="module", params=["proxy", "vllm-router"])
def router(request, module_fleet, servers):
    servers[2].ready()
    return module_fleet.router(*servers[:2], request.param)


@pytest.fixture(autouse=True)
def both_caches_end_empty(router, servers):
    yield
    assert_empty(*servers[:2])
    assert not servers[1].metric("kvferry_loads_total", outcome="failed")


def salted(router, smol, body):
    """So that the other router's run has left nothing in the prefix caches."""
    return body | {"model": smol, "cache_salt": router.url.rpartition(":")[2]}


@pytest.mark.parametrize("prompt", ["Hello there", STORY, STORY * 18], ids=["2", "19", "chunked"])
def test_answers_are_those_of_one_server(router, servers, smol, prompt):
    _, decode, alone = servers
    body = salted(router, smol, greedy(prompt))
    reference = alone.ask(COMPLETIONS, body)
    loaded = decode.prompt_tokens("external_kv_transfer")
    with computing(decode, 1):
        assert_same(router.ask(COMPLETIONS, body), reference)
    loaded = decode.prompt_tokens("external_kv_transfer") - loaded
    assert loaded == reference["usage"]["prompt_tokens"] - 1
    assert decode.metric("kvferry_loads_total", outcome="succeeded")


def test_streamed_chat(router, servers, smol):
    _, decode, alone = servers
    body = salted(router, smol, {"messages": QUESTION, "max_tokens": 8, "temperature": 0})
    with computing(decode, 1):
        chunks = events(router.post(CHAT, body | {"stream": True}, stream=True))
        text = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    assert text == alone.ask(CHAT, body)["choices"][0]["message"]["content"]
    assert "Paris" in text


def test_responses_and_messages(router, servers, smol):
    _, decode, alone = servers
    for path, body, text in (
        (
            "/v1/responses",
            {"input": "Count to three.", "max_output_tokens": 4},
            lambda answer: answer["output"][0]["content"][0]["text"],
        ),
        (
            "/v1/messages",
            {"messages": [{"role": "user", "content": "Name a colour."}], "max_tokens": 4},
            lambda answer: answer["content"][0]["text"],
        ),
    ):
        body = salted(router, smol, body | {"temperature": 0})
        with computing(decode, 1):
            assert text(router.ask(path, body)) == text(alone.ask(path, body))


def test_several_prompts_in_one_request(router, servers, smol):
    body = salted(router, smol, greedy(["In winter the sea is", "In summer the beach is"]))
    assert_same(router.ask(COMPLETIONS, body), servers[2].ask(COMPLETIONS, body))
