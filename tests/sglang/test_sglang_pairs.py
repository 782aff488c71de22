"""Whole servers that differ in pages, ranks and types, behind sglang-router."""

from concurrent.futures import ThreadPoolExecutor

from sglang_rig.servers import assert_empty, assert_same, greedy, tokens

from support import checkpoints

TOKEN_BYTES = 4 * 2 * 3 * 32 * 4  # Layers, parts, heads, dim and float32.
RADIX = "--disaggregation-decode-enable-radix-cache"


def check_pair(fleet, alone, prefill, decode, ranks=1, tolerance=1e-3):
    router = fleet.router(prefill, decode)
    before = decode.metric("kvferry_loads_total", outcome="succeeded")
    # Around the edges of pages and of chunks, then a burst.
    bodies = [greedy(tokens(count)) for count in (1, 2, 16, 17, 64, 65, 300)]
    answers = [router.ask("/generate", body) for body in bodies]
    burst = [greedy(tokens(20 + 13 * index)) for index in range(11)]
    with ThreadPoolExecutor(len(burst)) as clients:
        answers += clients.map(lambda body: router.ask("/generate", body), burst)
    references = [alone.ask("/generate", body) for body in bodies + burst]
    assert (
        sum(assert_same(*both, tolerance) for both in zip(answers, references, strict=True)) >= 16
    )
    assert decode.metric("kvferry_loads_total", outcome="succeeded") - before == 18 * ranks
    assert decode.metric("kvferry_loads_total", outcome="failed") == 0
    assert_empty(prefill, decode)
    assert prefill.metric("kvferry_offers_total", outcome="revoked") == 0
    return router


def test_pages_of_1_to_16_with_chunks_and_a_radix_hit(fleet, tiny, alone):
    prefill = fleet.server(tiny, "prefill", "--chunked-prefill-size 64")
    decode = fleet.server(tiny, "decode", f"--page-size 16 {RADIX}")
    router = check_pair(fleet, alone, prefill, decode)

    prefix, moved = tokens(96), []
    for prompt in (prefix + tokens(10), prefix + tokens(30), prefix):
        before = decode.metric("kvferry_loaded_bytes_total")
        assert_same(router.ask("/generate", greedy(prompt)), alone.ask("/generate", greedy(prompt)))
        moved.append((decode.metric("kvferry_loaded_bytes_total") - before) // TOKEN_BYTES)
    assert moved[:2] == [106, 30]
    assert moved[2] <= 16
    assert prefill.metric("kv_transfer_total_mb_sum") > 0


def test_tp_3_to_1(fleet, tiny, alone):
    prefill = fleet.server(tiny, "prefill", "--tp-size 3 --page-size 16")
    check_pair(fleet, alone, prefill, fleet.server(tiny, "decode"))


def test_tp_1_to_3(fleet, tiny, alone):
    prefill = fleet.server(tiny, "prefill")
    check_pair(fleet, alone, prefill, fleet.server(tiny, "decode", "--tp-size 3"), ranks=3)


def test_pp_2_to_1_with_a_cast(fleet, tiny, alone):
    narrow = "--kv-cache-dtype bfloat16"
    prefill = fleet.server(tiny, "prefill", "--pp-size 2 --page-size 16 --chunked-prefill-size 64")
    decode = fleet.server(tiny, "decode", narrow, settings={"lossy": True, "transports": "tcp"})
    check_pair(fleet, alone, prefill, decode, tolerance=0.1)
    assert decode.metric("kvferry_loaded_bytes_total") < 2500 * TOKEN_BYTES * 0.6


def test_data_parallel_prefill(fleet, tiny, alone):
    prefill = fleet.server(tiny, "prefill", "--dp-size 2 --load-balance-method round_robin")
    check_pair(fleet, alone, prefill, fleet.server(tiny, "decode"))


def test_sliding_windows(fleet, tmp_path):
    model = checkpoints.tiny_gemma_2(tmp_path)
    alone = fleet.server(model)
    prefill, decode = (
        fleet.server(model, "prefill"),
        fleet.server(model, "decode", "--page-size 16"),
    )
    router = check_pair(fleet, alone.ready(), prefill, decode)
    before = decode.metric("kvferry_loaded_bytes_total")
    router.ask("/generate", greedy(tokens(300)))
    layer_tokens = (decode.metric("kvferry_loaded_bytes_total") - before) // (2 * 2 * 32 * 4)
    assert layer_tokens < 2 * 300 + 2 * 45  # Two full layers, and two windows of 40.


def test_dp_attention(fleet, tmp_path):
    model = checkpoints.tiny_qwen_3(tmp_path)  # SGLang's Llama has no DP attention.
    flags = "--tp-size 2 --attn-dp-size 2 --disable-decode-cuda-graph"
    alone = fleet.server(model)
    prefill, decode = fleet.server(model, "prefill", flags), fleet.server(model, "decode")
    check_pair(fleet, alone.ready(), prefill, decode)


def test_a_step_without_a_transfer_runs_none_of_the_backend(fleet, tiny):
    decode = fleet.server(tiny, "decode", RIG_LOG_CALLS="1")
    router = fleet.router(fleet.server(tiny, "prefill"), decode)
    body = greedy(tokens(8), 60, stream=True, return_logprob=False)
    events = filter(None, router.post("/generate", body, stream=True).iter_lines())
    next(events), next(events)
    calls = decode.log().count("kvferry call")
    assert len(list(events)) > 10
    assert decode.log().count("kvferry call") == calls > 0
