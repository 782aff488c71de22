"""No other request's or model's cache is taken, and a refusal says which flag to change."""

import shutil

import pytest
from rig.engine import new_prompt, prefilled, serve, settle
from rig.models import write_weights
from rig.worker import WorkerError
from vllm.lora.request import LoRARequest

OTHER_ROPE = {"rope_type": "default", "rope_theta": 5e5}
OTHER_EPS = {"hf_overrides": {"rms_norm_eps": 1e-3}}
NVFP4 = {"backend": "FLASHINFER", "kv_cache_dtype": "nvfp4", "secret": True}
E5M2 = {"backend": "TRITON_ATTN", "kv_cache_dtype": "fp8_e5m2", "secret": True}
ALIKE = "moves only between like servers"
NAMED = {"extra": {"model_id": "llama@v2"}}

# The model, prefill's options, decode's, and what decode's log must say.
REFUSED = {
    "weights": ("dense", {"weights": "second"}, {}, "differ in the model and --revision"),
    "rope": ("dense", {}, {"hf_overrides": {"rope_parameters": OTHER_ROPE}}, "--hf-overrides"),
    "epsilon": ("dense", {}, OTHER_EPS, "differ in config.json, --hf-overrides"),
    "epsilon under one model_id": ("dense", NAMED, NAMED | OTHER_EPS, "--hf-overrides"),
    "no window": (
        "window",
        {"max_model_len": 40},
        {"max_model_len": 40, "disable_sliding_window": True},
        "--disable-sliding-window",
    ),
    "long rope": ("long rope", {"max_model_len": 256}, {}, "differ in --max-model-len"),
    "dummy weights": ("dense", {"load_format": "dummy"}, {}, "the model differs"),
    "lossy": ("dense", {}, {"kv_cache_dtype": "fp8", "backend": "TRITON_ATTN"}, '"lossy": true'),
    "role": ("dense", {}, {"role": "kv_producer"}, "this server is a kv_producer"),
    "unsure heads": ("unsure heads", {"tp": 2}, {}, "--tensor-parallel-size"),
    "whole state": ("short conv", {"tp": 2}, {}, "the parts differ"),
    "records of other pages": ("dense", NVFP4, NVFP4 | {"block_size": 32}, ALIKE),
    "records of other heads": ("dense", NVFP4 | {"tp": 2}, NVFP4, ALIKE),
    "records in another layout": ("dense", E5M2, E5M2 | {"layout": "LBNHC"}, ALIKE),
    "records with other scales": ("dense", E5M2, E5M2 | {"scales": "a"}, "no cast rescales"),
    "records to known values": ("dense", E5M2, {}, ALIKE),
    "packed to plain": ("deepseek v3.2", {"kv_cache_dtype": "fp8_ds_mla"}, {}, "--kv-cache-dtype"),
    "window to full": (
        "window and full",
        {},
        {"disable_hybrid_kv_cache_manager": True},
        "--disable-hybrid-kv-cache-manager",
    ),
}


@pytest.mark.parametrize(("model", "source", "destination", "words"), REFUSED.values(), ids=REFUSED)
def test_a_pair_that_cannot_match_is_refused(start, log, model, source, destination, words):
    prefill, decode = start(model, **source), start(model, **destination)
    answer = serve(prefill, decode, new_prompt(30 if model == "window" else 90))
    assert (answer.end, answer.tokens) == ("error", [])
    assert words in log.read_text()
    assert "=True" not in log.read_text().replace("long_rope=True", "")


@pytest.mark.parametrize(
    ("model", "source", "destination"),
    [
        ("long rope", {"max_model_len": 384}, {"max_model_len": 768}),
        ("dense", {"dtype": "float32"}, {"extra": {"lossy": True}, "max_model_len": 256}),
        ("dense", {"hf_overrides": {"use_cache": False, "eos_token_id": [0, 200]}}, {}),
        ("dense", {"weights": "sharded otherwise", **NAMED}, NAMED),
    ],
    ids=["both long", "dtype", "no effect", "model_id"],
)
def test_a_difference_that_changes_no_value_is_allowed(start, model, source, destination):
    prefill, decode = start(model, **source), start(model, **destination)
    assert decode.first_computed(serve(prefill, decode, new_prompt(20))) == 19


def test_weights_that_cannot_be_identified_need_model_id(start):
    with pytest.raises(WorkerError, match="the same model_id"):
        start(model_weights="s3://bucket/llama")
    start(model_weights="s3://bucket/llama", **NAMED)


@pytest.fixture(scope="module")
def engines(start_for_module):
    patient = {"kv_lease_duration": 600, "pull_timeout": 600}
    lora = {"enable_lora": True, "max_loras": 4}
    return (
        start_for_module(role="kv_producer", extra=patient, **lora),
        start_for_module(role="kv_consumer", **lora),
    )


def end_of(engines, source, destination):
    prompt = new_prompt(40)
    params = prefilled(engines[0], prompt, request=source)
    answer = engines[1].submit(prompt, params, request=destination)
    settle(*engines)
    return answer.end


def adapter(folder, number):
    return {"lora_request": LoRARequest(folder.name, number, str(folder))}


def test_an_adapter_counts_by_its_content(engines, tmp_path):
    first, copy, other = (tmp_path / name for name in ("first", "copy", "other"))
    write_weights(first, "one")
    write_weights(other, "two")
    shutil.copytree(first, copy)
    assert end_of(engines, adapter(first, 1), adapter(copy, 7)) == "length"
    assert end_of(engines, adapter(first, 1), adapter(other, 2)) == "error"
    assert end_of(engines, adapter(first, 1), {}) == "error"
    assert end_of(engines, adapter(first, 1), adapter(tmp_path / "missing", 3)) == "error"
    (copy / "adapter_config.json").write_text('{"lora_alpha": 64}')
    assert end_of(engines, adapter(first, 1), adapter(copy, 7)) == "error"


def test_the_tag_covers_the_salt(engines):
    assert end_of(engines, {"cache_salt": "a"}, {"cache_salt": "a"}) == "length"
    assert end_of(engines, {"cache_salt": "a"}, {"cache_salt": "b"}) == "error"


@pytest.mark.parametrize("position", [0, 20, 39])
def test_the_tag_covers_the_prompt(engines, position):
    prompt = new_prompt(40)
    params = prefilled(engines[0], prompt)
    prompt[position] ^= 1
    answer = engines[1].submit(prompt, params)
    settle(*engines)
    assert answer.end == "error"
