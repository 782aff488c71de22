"""Any pool to any pool: each case serves prompts of many lengths, and every value is checked."""

import pytest
from rig.engine import new_prompt, serve

LOSSY = {"lossy": True}
FP8 = {"kv_cache_dtype": "fp8", "backend": "TRITON_ATTN"}
SPECULATION = {
    "speculative_config": {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 3},
    "async_scheduling": False,
}
SPARSE = {"block_size": 64}
PACKED = {**SPARSE, "kv_cache_dtype": "fp8_ds_mla"}
# The stand-in then spreads each token over its page, as an unknown kernel might.
NVFP4 = {"backend": "FLASHINFER", "kv_cache_dtype": "nvfp4", "secret": True}
CPU = {"backend": "CPU_ATTN", "block_size": 32, "secret": True}
V4 = {"kv_cache_dtype": "fp8_ds_mla", "block_size": 256, "blocks": 400, "secret": True}


def dcp(ranks, interleave=1, **more):
    sizes = {"decode_context_parallel_size": ranks, "cp_kv_cache_interleave_size": interleave}
    return {"tp": ranks, **sizes, **more}


# The model, then prefill's options, then decode's.
CASES = {
    "equal tp": ("dense", {"tp": 2}, {"tp": 2}),
    "tp 1 to 2": ("dense", {"layout": "LBNHC"}, {"tp": 2, "layout": "LBNHC"}),
    "tp 4 with copied heads to 1": ("two heads", {"tp": 4}, {}),
    "tp 2 to 4 with copied heads": ("two heads", {"tp": 2}, {"tp": 4}),
    "tp 2 and pp 2 to pp 3": ("dense", {"tp": 2, "pp": 2}, {"pp": 3}),
    "pages of 16 to 64": ("dense", {}, {"block_size": 64}),
    "pages of 48 to 16": ("dense", {"block_size": 48}, {"async_scheduling": False}),
    "kernel blocks": (
        "dense",
        {"block_size": 64, "kernel_block": 16},
        {"block_size": 96, "kernel_block": 32},
    ),
    "layouts LBHNC to BLNHC": ("dense", {"layout": "LBHNC"}, {"layout": "BLNHC"}),
    "layouts LHBNC to BHLNC": ("dense", {"layout": "LHBNC"}, {"layout": "BHLNC"}),
    "layouts BLHNC to LBNHC": ("dense", {"layout": "BLHNC"}, {"layout": "LBNHC"}),
    "flashinfer to flex": ("dense", {"backend": "FLASHINFER"}, {"backend": "FLEX_ATTENTION"}),
    "over tcp, verified": ("dense", {}, {"extra": {"transports": "tcp", "verify": True}}),
    "mapped": ("dense", {"shareable": True}, {"enable_prefix_caching": False}),
    "bfloat16 to fp8": ("dense", {}, {**FP8, "tp": 2, "scales": "a", "extra": LOSSY}),
    "fp8 to fp8": ("dense", {**FP8, "tp": 2, "scales": "a"}, {**FP8, "scales": "a"}),
    "fp8 to bfloat16": ("dense", {**FP8, "scales": "a"}, {}),
    "e5m2 to e4m3 with other scales": (
        "dense",
        {"kv_cache_dtype": "fp8_e5m2", "backend": "FLASHINFER", "scales": "a"},
        {**FP8, "scales": "b", "extra": LOSSY},
    ),
    "scales in the page": (
        "dense",
        {"kv_cache_dtype": "int8_per_token_head", "backend": "TRITON_ATTN"},
        {"kv_cache_dtype": "int8_per_token_head", "backend": "TRITON_ATTN", "tp": 2},
    ),
    "mla": ("mla", {"tp": 2}, {"block_size": 64}),
    "mla to fp8": ("mla", {}, {"tp": 2, "kv_cache_dtype": "fp8", "scales": "a", "extra": LOSSY}),
    "mla to dcp 2": ("mla", {}, dcp(2)),
    "mla, dcp 2 to dcp 4 in runs": ("mla", dcp(2, block_size=32), dcp(4, 16)),
    "dcp with heads, to fp8": (
        "two heads",
        dcp(2, 4, tp=4),
        {**FP8, "scales": "a", "extra": LOSSY},
    ),
    "sparse mla": ("deepseek v3.2", {**SPARSE, "tp": 2}, {**SPARSE, "pp": 2}),
    "sparse mla to another backend and dcp": (
        "deepseek v3.2",
        SPARSE,
        dcp(2, backend="FLASHINFER_MLA_SPARSE", block_size=32),
    ),
    "fp8_ds_mla": ("deepseek v3.2", PACKED, {**PACKED, "tp": 2}),
    "nvfp4_ds_mla": ("deepseek v3.2", *[{**SPARSE, "kv_cache_dtype": "nvfp4_ds_mla"}] * 2),
    "deepseek v4": ("deepseek v4", V4, {**V4, "tp": 2}),
    "nvfp4": ("dense", {**NVFP4, "tp": 2}, {**NVFP4, "tp": 2, "pp": 2}),
    "nvfp4 with dcp": ("two heads", *[dcp(2, tp=4, **NVFP4)] * 2),
    "an unknown backend": ("window and full", CPU, CPU),
    "layers with unequal heads": ("gemma 4", {"tp": 2}, {}),
    "layers with unequal heads, to tp 4": ("gemma 4", {"tp": 2}, {"tp": 4}),
    "window": ("window", {}, {}),
    "window, pages of 16 to 64": ("window", {}, {"block_size": 64}),
    "window and full, pp": ("window and full", {"pp": 2, "block_size": 32}, {"tp": 2}),
    "window and full, to pp": ("window and full", {}, {"pp": 2}),
    "one group to three": ("window and full", {"disable_hybrid_kv_cache_manager": True}, {}),
    "chunked attention": ("chunked", {}, {"block_size": 32}),
    "mamba": ("mamba", {}, {}),
    "mamba, tp and conv layout": ("mamba", {"conv_layout": "DS"}, {"tp": 2}),
    "mamba, pp and no prefix cache": (
        "mamba",
        {"pp": 2, "enable_prefix_caching": False},
        {"enable_prefix_caching": False, "conv_layout": "DS"},
    ),
    "mamba with a copied group": ("mamba with one group", {"tp": 2}, {}),
    "mamba with kernel blocks": ("mamba", {}, {"block_size": 64, "kernel_block": 16}),
    "mamba with speculation": ("mamba", SPECULATION, {**SPECULATION, "tp": 2}),
    "delta net": ("delta net", {"tp": 2}, {"conv_layout": "DS"}),
    "short conv": ("short conv", {"tp": 2}, {"tp": 2, "block_size": 32}),
}
# Around the edges of blocks, of the window of 40 and of chunks; the last is prefilled in pieces.
LENGTHS = [1, 2, 16, 17, 41, 55, 56, 57, 64, 65, 100, 129, 300]


@pytest.mark.parametrize(("model", "source", "destination"), CASES.values(), ids=CASES)
def test_decode_computes_only_the_last_token(start, model, source, destination):
    prefill, decode = start(model, **source), start(model, **destination)
    for length in LENGTHS:
        answer = serve(prefill, decode, new_prompt(length))
        assert (answer.end, len(answer.tokens)) == ("length", 3)
        assert decode.first_computed(answer) == length - 1
    # No block was freed only because its lease ran out.
    assert set(prefill.stats.data["offers"]) == {"released"}
    assert set(decode.stats.data["loads"]) == {"succeeded"}


@pytest.mark.parametrize("like_v4_1", [False, True])
def test_records_are_added_to_a_prefix_that_decode_has(start, like_v4_1):
    options = {**V4, "like_v4_1": like_v4_1, "max_model_len": 1024}
    prefill = start("deepseek v4", **options, enable_prefix_caching=False)
    decode, prefix = start("deepseek v4", **options), new_prompt(512)
    for more in (1, 30, 300):
        answer = serve(prefill, decode, prefix + new_prompt(more))
        assert decode.first_computed(answer) == 511 + more
    first, _, last = decode.stats.data["bytes"]
    assert last < first * 811 / 512
