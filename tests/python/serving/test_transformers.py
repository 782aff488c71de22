"""kvferry.transformers, on tiny random models. The oracle is generation with no transfer."""

import contextlib
import copy
import functools
import gc
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, StaticCache

import kvferry
from kvferry.transformers import Ferry
from support import usage
from support.programs import run_quietly
from support.ranks import error_of
from support.sidecars import Sidecar
from support.workers import DEADLINE, eventually

NAME = "tiny@1"
WINDOW = 8
NEW_TOKENS = 5
COMMON = {
    "vocab_size": 97,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,  # So that every cached token moves the logits.
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
MLA = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 12,
    "q_lora_rank": 8,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 8,
    "v_head_dim": 6,
}
INDEXER = {"index_n_heads": 16, "index_head_dim": 8, "index_topk": 6}
DELTA_NET = {
    "num_key_value_heads": 2,
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
MODELS = {
    "gqa": ("llama", {"num_key_value_heads": 2}),
    "sliding": ("mistral", {"num_key_value_heads": 1, "sliding_window": WINDOW}),
    "mixed": (
        "gemma3_text",
        {
            "num_key_value_heads": 2,
            "head_dim": 16,
            "sliding_window": WINDOW,
            "num_hidden_layers": 3,
            "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        },
    ),
    # It caches one head, of 12 as keys and 4 as values. Its configuration says 4 heads.
    "mla": ("deepseek_v3", MLA),
    # Its last two layers read the caches of the first two.
    "sharing": (
        "gemma3n_text",
        {
            "num_key_value_heads": 2,
            "head_dim": 8,
            "sliding_window": WINDOW,
            "num_hidden_layers": 4,
            "num_kv_shared_layers": 2,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "vocab_size_per_layer_input": 97,
            "hidden_size_per_layer_input": 4,
            "laurel_rank": 4,
            "activation_sparsity_pattern": [0.0] * 4,
        },
    ),
    "lfm2": ("lfm2", {"num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]}),
    "qwen3-next": ("qwen3_next", {**DELTA_NET, "mlp_only_layers": [0, 1]}),
    "qwen3.5": ("qwen3_5_text", DELTA_NET),
    # Every layer has both attention and Mamba 2.
    "falcon-h1": (
        "falcon_h1",
        {
            "num_key_value_heads": 2,
            "mamba_d_ssm": 32,
            "mamba_n_heads": 4,
            "mamba_d_state": 8,
            "mamba_chunk_size": 16,
        },
    ),
    # Its indexer picks 6 tokens, so a wrong key there changes the answer.
    "deepseek-v3.2": ("deepseek_v32", {**MLA, **INDEXER, "first_k_dense_replace": 2}),
    "deepseek-v4": (
        "deepseek_v4",
        {
            **INDEXER,
            "head_dim": 16,
            "qk_rope_head_dim": 4,
            "q_lora_rank": 8,
            "o_lora_rank": 8,
            "o_groups": 2,
            "sliding_window": WINDOW,
            "layer_types": ["compressed_sparse_attention", "heavily_compressed_attention"],
            "compress_rates": {
                "compressed_sparse_attention": 4,
                "heavily_compressed_attention": 16,
            },
            "mlp_layer_types": ["moe", "moe"],
            "n_routed_experts": 2,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 16,
        },
    ),
}
HYBRIDS = ["lfm2", "qwen3-next", "qwen3.5", "falcon-h1", "deepseek-v3.2", "deepseek-v4"]


@functools.cache
def tiny(kind, dtype=torch.float32):
    if dtype != torch.float32:
        return copy.deepcopy(tiny(kind)).to(dtype)
    family, options = MODELS[kind]
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **{**COMMON, **options})
    return AutoModelForCausalLM.from_config(config).eval()


def prompt(tokens, batch=1, seed=0):
    return torch.randint(1, 97, (batch, tokens), generator=torch.Generator().manual_seed(seed))


def new_cache(model, kind="dynamic", room=100):
    if kind == "static":
        return StaticCache(config=model.config, max_cache_len=room)
    return DynamicCache(config=model.config if kind == "dynamic" else None)


def prefill(model, ids, kind="dynamic", **options):
    cache = new_cache(model, kind)
    with torch.no_grad():
        model(ids, cache=cache, **options)
    return cache


def generate(model, ids, cache=None, **options):
    """The logits of each new token."""
    result = model.generate(
        ids,
        cache=cache,
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    return torch.stack(result.logits)


def assert_generates_alike(model, ids, cache, **options):
    assert cache.get_seq_length() == ids.shape[1] - 1
    expected = generate(model, ids, **options)
    torch.testing.assert_close(generate(model, ids, cache, **options), expected, atol=2e-4, rtol=0)


def assert_same_states(actual, expected):
    for got, wanted in zip(actual.layers, expected.layers, strict=True):
        assert torch.equal(got.keys, wanted.keys.to(got.keys.dtype))
        assert torch.equal(got.values, wanted.values.to(got.values.dtype))


def assert_refused(code, words, function, *args, **kwargs):
    error = error_of(function, *args, **kwargs)
    assert error.code == code
    assert words in error.message


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def agents():
    with kvferry.Agent() as source, kvferry.Agent() as destination:
        yield source, destination


def ferries(agents, model, decoder=None):
    return Ferry(agents[0], model, name=NAME), Ferry(agents[1], decoder or model, name=NAME)


@pytest.mark.parametrize(
    ("kind", "offered", "pulled"),
    [
        *((kind, "dynamic", "static") for kind in MODELS),
        *((kind, "static", "dynamic") for kind in MODELS),
        *((kind, "without config", None) for kind in MODELS if kind not in HYBRIDS),
    ],
)
def test_generation_goes_on_as_if_nothing_had_moved(agents, kind, offered, pulled):
    model = tiny(kind)
    sender, receiver = ferries(agents, model)
    # Around the edges of the window and of a page.
    for tokens, batch in [(1, 1), (WINDOW - 1, 2), (WINDOW, 1), (WINDOW + 1, 3), (67, 1), (75, 2)]:
        ids = prompt(tokens + 1, batch)
        offer = sender.offer(prefill(model, ids[:, :-1], offered))
        assert (offer.tokens, offer.batch) == (tokens, batch)
        into = pulled and new_cache(model, pulled)
        cache = receiver.pull(offer.tickets, tokens, batch=batch, into=into)
        assert type(cache) is DynamicCache if into is None else cache is into
        assert offer.wait(DEADLINE) == "released"
        assert_generates_alike(model, ids, cache)


@pytest.mark.parametrize("kind", ["gqa", "sliding", "mixed", "mla", "sharing"])
def test_the_oracle_notices_one_wrong_token(kind):
    model, ids = tiny(kind), prompt(20)
    cache = prefill(model, ids[:, :-1])
    cache.layers[0].values[:, :, 0] = 0
    with pytest.raises(AssertionError):
        assert_generates_alike(model, ids, cache)


@pytest.mark.parametrize("pulled", ["dynamic", "static"])
def test_a_pulled_window_takes_many_tokens_at_once(agents, pulled):
    model, ids = tiny("mixed"), prompt(30)
    sender, receiver = ferries(agents, model)
    offer = sender.offer(prefill(model, ids[:, :20]))
    cache = receiver.pull(offer.tickets[::-1], 20, into=new_cache(model, pulled))
    torch.testing.assert_close(generate(model, ids, cache), generate(model, ids), atol=2e-4, rtol=0)


def test_a_padded_batch_goes_on_under_its_mask(agents):
    model, ids = tiny("gqa"), prompt(12, batch=2)
    mask = torch.ones_like(ids)
    mask[0, :5] = 0
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, :-1]
    sender, receiver = ferries(agents, model)
    cache = prefill(model, ids[:, :-1], attention_mask=mask[:, :-1], position_ids=positions)
    cache = receiver.pull(sender.offer(cache).tickets, 11, batch=2)
    assert_generates_alike(model, ids, cache, attention_mask=mask)


def test_decode_may_take_fewer_tokens(agents):
    model, ids = tiny("gqa"), prompt(20)
    sender, receiver = ferries(agents, model)
    (ticket,) = sender.offer(prefill(model, ids)).tickets
    assert_generates_alike(model, ids, receiver.pull(ticket, 19, into=DynamicCache()))


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
@pytest.mark.parametrize(
    ("source", "destination", "lossy"),
    [(torch.bfloat16, torch.float32, False), (torch.float32, torch.float16, True)],
)
def test_the_cache_arrives_in_the_type_of_decode(transport, source, destination, lossy):
    with kvferry.Agent(transports=[transport]) as a, kvferry.Agent() as b:
        sender, receiver = ferries((a, b), tiny("mixed", source), tiny("mixed", destination))
        sent = prefill(tiny("mixed", source), prompt(70, batch=2))
        pull = functools.partial(receiver.pull, sender.offer(sent).tickets, 70, batch=2)
        if lossy:
            assert_refused("FAILED_PRECONDITION", "lossy=True", pull, keep=True)
        cache = pull(lossy=lossy, verify=lossy)
        assert {layer.keys.dtype for layer in cache.layers} == {destination}
        assert_same_states(cache, sent)


def test_neither_side_shares_memory_with_the_ferry(agents):
    model, ids = tiny("mixed"), prompt(21)
    sender, receiver = ferries(agents, model)
    sent = prefill(model, ids[:, :-1], "static")
    offer = sender.offer(sent)
    sent.reset()
    cache = receiver.pull(offer.tickets, 20)
    receiver.pull(sender.offer(prefill(model, prompt(20, seed=1))).tickets, 20, into=sent)
    receiver.close()
    assert_generates_alike(model, ids, cache)


def test_it_works_in_any_mix_of_gradient_modes(agents):
    model, ids = tiny("gqa"), prompt(9)
    with torch.inference_mode():
        sender, receiver = ferries(agents, model)
        receiver.pull(sender.offer(prefill(model, ids)).tickets, 9)
    cache = model(ids[:, :-1], use_cache=True).cache
    assert cache.layers[0].keys.requires_grad
    assert_generates_alike(model, ids, receiver.pull(sender.offer(cache).tickets, 8))


def test_it_meets_paged_pools_on_several_ranks_in_both_directions(agents):
    model, ids = tiny("gqa"), prompt(41)
    sender, receiver = ferries(agents, model)
    tickets, table = sender.offer(prefill(model, ids[:, :-1])).tickets, [4, 0, 2]
    onward = []
    for rank, memory in enumerate(torch.zeros(2, 2, 2, 5, 16, 1, 8)):
        pool = agents[1].register(
            NAME,
            {"key": list(memory[0]), "value": list(memory[1])},
            shard=kvferry.Shard(first_head=rank, total_heads=2),
            rank=rank,
            ranks=2,
        )
        pool.pull(tickets, table).wait()
        onward.append(pool.offer(table, 40).ticket)
    assert_generates_alike(model, ids, receiver.pull(onward, 40))


def test_it_works_through_sidecars_and_outlives_them():
    model = tiny("mixed")
    with contextlib.ExitStack() as stack:
        sidecars = [stack.enter_context(contextlib.closing(Sidecar())) for _ in range(2)]
        agents = [stack.enter_context(kvferry.Agent(sidecar=s.socket)) for s in sidecars]
        sender, receiver = ferries(agents, model)

        def move(tokens):
            ids = prompt(tokens + 1)
            offer = sender.offer(prefill(model, ids[:, :-1]))
            assert_generates_alike(model, ids, receiver.pull(offer.tickets, tokens))
            assert offer.wait(DEADLINE) == "released"

        move(5)
        move(90)  # The pools grow.
        cache = prefill(model, prompt(5))
        lost = sender.offer(cache)
        sidecars[0].process.kill()
        sidecars[0].status()
        assert lost.wait(DEADLINE) == "revoked"
        assert_refused("UNAVAILABLE", "", sender.offer, cache)
        sidecars[0].restart()

        def attached():
            with contextlib.suppress(kvferry.Error):
                return receiver.pull(sender.offer(cache).tickets, 5)

        eventually(attached)
        move(90)


def held():
    gc.collect()  # Or the pools of earlier tests would go at some point in this one.
    pid = os.getpid()
    return sum(size for size, name in usage.shared_mappings(pid) if "memfd:kvferry" in name)


def test_many_requests_negotiate_nothing_and_leave_nothing(agents):
    model = tiny("mixed")
    before = held()
    sender, receiver = ferries(agents, model)
    caches = [prefill(model, prompt(tokens, seed=tokens)) for tokens in (70, 3, 40)]

    def serve(requests):
        for request in range(requests):
            sent = caches[request % 3]
            offer = sender.offer(sent)
            if request % 5 == 4:
                offer.revoke()
            else:
                assert_same_states(receiver.pull(offer.tickets, offer.tokens), sent)
            eventually(offer.done)
        return held(), [agent.stats()["negotiations"] for agent in agents]

    serve(3)
    assert serve(3) == serve(100)
    sender.close()
    receiver.close()
    assert [agent.finished() for agent in agents] == [[], []]
    eventually(lambda: held() <= before and agents[1].stats()["plans"] == 0)
    assert_refused("FAILED_PRECONDITION", "closed", sender.offer, caches[0])


def test_threads_keep_their_caches_apart_while_the_pools_grow(agents):
    model = tiny("mixed")
    sender, receiver = ferries(agents, model)
    caches = [prefill(model, prompt(n, seed=n)) for n in (1, 9, 63, 64, 65, 130, 200)]

    def client(seed):
        rng, waiting = random.Random(seed), []
        for turn in range(30):
            if turn < 20:
                sent = rng.choice(caches)
                waiting.append((sent, sender.offer(sent, lease=10 * DEADLINE)))
            while waiting and (turn >= 20 or rng.random() < 0.4):
                sent, offer = waiting.pop(rng.randrange(len(waiting)))
                cache = receiver.pull(offer.tickets, offer.tokens, timeout=DEADLINE)
                assert_same_states(cache, sent)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(client, range(4)))
    eventually(lambda: agents[0].stats()["offers"] == 0)
    # The next call drops the outgrown pools, which leaves two a side: four pairs.
    receiver.pull(sender.offer(caches[0]).tickets, 1)
    eventually(lambda: agents[0].stats()["plans"] == 4)


def test_max_bytes_refuses_work_until_offers_end(agents):
    model = tiny("gqa")
    token_bytes = 2 * 2 * 2 * 8 * 4
    sender = Ferry(agents[0], model, name=NAME, max_bytes=192 * token_bytes)
    before, small = held(), prefill(model, prompt(64))
    offers = [sender.offer(small) for _ in range(3)]
    assert held() - before <= 192 * token_bytes
    assert_refused("RESOURCE_EXHAUSTED", "max_bytes", sender.offer, small)
    for offer in offers:
        offer.revoke()
        assert offer.wait(DEADLINE) == "revoked"
    assert_refused("RESOURCE_EXHAUSTED", "max_bytes", sender.offer, prefill(model, prompt(193)))
    assert sender.offer(prefill(model, prompt(192))).tokens == 192


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("tag differs", {"tag": "another prompt"}),
        ("tag differs", {"tokens": 20, "batch": 1}),
        ("tag differs", {"tokens": 5, "batch": 4}),
        ("tag differs", {"tokens": 9}),
        ("model differs", {"name": "tiny@2"}),
        ("differs in part", {"kind": "mla"}),
    ],
)
def test_a_pull_of_something_else_is_refused_and_releases(agents, words, options):
    options = {"tokens": 10, "batch": 2, "tag": "prompt", **options}
    model = tiny(options.pop("kind", "gqa"))
    receiver = Ferry(agents[1], model, name=options.pop("name", NAME))
    sender = Ferry(agents[0], tiny("gqa"), name=NAME)
    offer = sender.offer(prefill(tiny("gqa"), prompt(10, batch=2)), tag="prompt")
    into = new_cache(model)
    assert_refused("FAILED_PRECONDITION", words, receiver.pull, offer.tickets, into=into, **options)
    assert into.get_seq_length() == 0
    assert offer.wait(DEADLINE) == "released"


def test_a_missing_ticket_too_many_tokens_and_an_ended_offer_fail(agents):
    model = tiny("mixed")
    sender, receiver = ferries(agents, model)
    offer = sender.offer(prefill(model, prompt(20)))
    pull = functools.partial(receiver.pull, keep=True)
    assert_refused("FAILED_PRECONDITION", "no ticket covers", pull, offer.tickets[0], 20)
    assert_refused("FAILED_PRECONDITION", "covers token 20 of", pull, offer.tickets, 21)
    assert_refused("FAILED_PRECONDITION", "first_token", pull, offer.tickets, 19)
    with pytest.raises(TimeoutError):
        offer.wait(0.01)
    assert offer.tickets[0][-20:] not in repr(offer)
    expired = sender.offer(prefill(model, prompt(20)), lease=0.001)
    assert expired.wait(DEADLINE) == "expired"
    assert_refused("ABORTED", "", pull, expired.tickets, 20)
    sender.close()
    assert offer.wait(0) == "revoked"


def test_ctrl_c_cancels_a_pull(agents):
    _, receiver = ferries(agents, tiny("gqa"))
    arrays = list(torch.zeros(2, 1, 16, 2, 8))
    pool = agents[0].register(NAME, {"key": arrays, "value": arrays})
    unfinished = pool.offer([0], 16, ready_layers=0)

    def interrupt():
        eventually(lambda: agents[1].stats()["plans"] == 1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        receiver.pull(unfinished.ticket, 16, timeout=10 * DEADLINE)
    signal.signal(signal.SIGUSR1, previous)
    assert unfinished.wait(DEADLINE) == "released"
    eventually(lambda: agents[1].stats()["pulls"] == 0)


@pytest.mark.parametrize("kind", ["qwen3.5", "deepseek-v4"])
def test_a_state_serves_only_the_count_of_tokens_that_it_has_seen(agents, kind):
    model, ids = tiny(kind), prompt(7)
    sender, receiver = ferries(agents, model)
    offer = sender.offer(prefill(model, ids[:, :-1]))
    pull = functools.partial(receiver.pull, offer.tickets, keep=True)
    assert_refused("FAILED_PRECONDITION", "`tokens` must equal the offer's", pull, 5)
    assert_refused("INVALID_ARGUMENT", "config=model.config", pull, 6, into=DynamicCache())
    used = prefill(model, prompt(30, seed=1), "static")
    used.reset()
    first, second = pull(6), pull(6, into=used)
    # The next request takes the same pages, which the caches above must not share.
    receiver.pull(sender.offer(prefill(model, prompt(6, seed=2))).tickets, 6)
    assert_generates_alike(model, ids, first)
    assert_generates_alike(model, ids, second)


def test_caches_that_cannot_be_offered_are_refused(agents):
    model, ids = tiny("gqa"), prompt(12)
    ferry = Ferry(agents[0], model, name=NAME)
    quantized = transformers.QuantizedCache("fp8", model.config)
    uneven, short, offloading = (prefill(model, ids) for _ in range(3))
    uneven.layers[1].crop(-1)
    del short.layers[1]
    offloading.offloading = True
    windowed = new_cache(tiny("sliding"))
    model(ids, cache=windowed)
    for cache, words in [
        (new_cache(model), "is empty"),
        (new_cache(model, "static"), "is empty"),
        (quantized, "QuantizedCache"),
        (transformers.EncoderDecoderCache(uneven, short), "EncoderDecoderCache"),
        (offloading, "offloading=False"),
        (uneven, "has seen 11 tokens"),
        (short, "keys in layer 1, but cache has none"),
        (windowed, "has kept 7 tokens"),
        (prefill(tiny("mla"), ids), "1 heads of 12"),
        (prefill(tiny("gqa", torch.bfloat16), ids), "bfloat16"),
        (prefill(tiny("lfm2"), ids), "is a LinearAttentionLayer without the model's key"),
    ]:
        assert_refused("INVALID_ARGUMENT", words, ferry.offer, cache)
    assert_refused("INVALID_ARGUMENT", "lease", ferry.offer, prefill(model, ids), lease=0)
    with pytest.raises(TypeError, match="must be a transformers"):
        ferry.offer(tuple(uneven))
    assert agents[0].stats()["offers"] == 0


def test_bad_arguments_to_pull_leave_the_offer(agents):
    model, ids = tiny("mixed"), prompt(21)
    sender, receiver = ferries(agents, model)
    offer = sender.offer(prefill(model, ids[:, :-1]))
    other_batch = prefill(model, prompt(3, batch=2), "static")
    other_batch.reset()
    for options, words in [
        ({"into": prefill(model, ids)}, "not empty"),
        ({"into": new_cache(model, "static", room=19)}, "max_cache_len"),
        ({"into": new_cache(model, "static", room=WINDOW)}, "max_cache_len"),
        ({"into": DynamicCache()}, "config=model.config"),
        ({"into": new_cache(tiny("sliding"))}, "config=model.config"),
        ({"into": other_batch}, "not a batch of 1"),
        ({"tokens": 0}, "tokens is out of range"),
        ({"tokens": 2**40}, "tokens is out of range"),
        ({"batch": 2**24}, "batch is out of range"),
        ({"timeout": -1}, "timeout"),
        ({"tickets": [*offer.tickets, "nonsense"]}, "ticket"),
    ]:
        arguments = {"tickets": offer.tickets, "tokens": 20, **options}
        assert_refused("INVALID_ARGUMENT", words, receiver.pull, **arguments)
    assert_generates_alike(model, ids, receiver.pull(offer.tickets, 20))


def test_models_that_cannot_be_served_are_refused(agents):
    t5 = transformers.T5Config(vocab_size=8, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    sharded = copy.deepcopy(tiny("gqa"))
    sharded._tp_size = 2
    for model, words in [
        (transformers.T5ForConditionalGeneration(t5), "encoder-decoder"),
        (sharded, "tensor-parallel"),
    ]:
        assert_refused("INVALID_ARGUMENT", words, Ferry, agents[0], model, name=NAME)
    with pytest.raises(TypeError, match="a Transformers model, not str"):
        Ferry(agents[0], "llama", name=NAME)


def test_only_the_submodules_need_their_libraries():
    run_quietly("""
        import importlib, sys
        sys.modules["torch"] = sys.modules["transformers"] = sys.modules["aiohttp"] = None
        import kvferry
        for name in "transformers", "proxy":
            try:
                importlib.import_module(f"kvferry.{name}")
            except ImportError as error:
                assert f"pip install 'kvferry[{name}]'" in str(error)
            else:
                sys.exit(f"{name} was imported")
    """)


def test_a_model_that_keeps_positions_outside_its_cache_is_refused():
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [1, 1, 2]}
    config = transformers.Qwen2VLConfig(
        text_config=COMMON | {"num_key_value_heads": 1, "rope_parameters": rope},
        vision_config={"depth": 1, "embed_dim": 8, "hidden_size": 32, "num_heads": 2},
    )
    model = transformers.Qwen2VLForConditionalGeneration(config)
    with kvferry.Agent() as agent:
        assert "rope_deltas" in error_of(Ferry, agent, model, name=NAME).message
