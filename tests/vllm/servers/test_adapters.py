"""A LoRA adapter that is trained again, under its old name and path."""

import pytest
from rig.clients import COMPLETIONS, assert_empty, assert_same, computing, greedy, prefilled, tokens
from rig.servers import connector

from support import checkpoints


@pytest.mark.parametrize("in_place", [False, True], ids=["unloaded first", "in place"])
def test_what_a_server_has_loaded_counts_and_not_what_is_on_disk(pair, tmp_path, in_place):
    prefill, decode = pair
    name = tmp_path.name

    def load(server, **options):
        body = {"lora_name": name, "lora_path": str(tmp_path), **options}
        server.post("/v1/load_lora_adapter", body).raise_for_status()

    checkpoints.adapter(tmp_path, seed=1)
    load(prefill)
    checkpoints.adapter(tmp_path, seed=2)
    load(decode)
    stale = prefilled(prefill, greedy(tokens(40), model=name))
    assert decode.post(COMPLETIONS, stale).status_code == 500
    assert "the tag differs" in decode.log()

    if not in_place:
        prefill.post("/v1/unload_lora_adapter", {"lora_name": name}).raise_for_status()
    load(prefill, load_inplace=in_place)
    body = greedy(tokens(40), model=name)
    with computing(decode, 1):
        answer = decode.ask(COMPLETIONS, prefilled(prefill, body))
    assert_same(answer, prefill.ask(COMPLETIONS, body))
    assert_empty(prefill, decode)


@pytest.fixture(scope="module")
def pair(module_fleet, tiny):
    servers = [
        module_fleet.server(
            tiny, connector(role), "--enable-lora", VLLM_ALLOW_RUNTIME_LORA_UPDATING="1"
        )
        for role in ("kv_producer", "kv_consumer")
    ]
    return [server.ready() for server in servers]
