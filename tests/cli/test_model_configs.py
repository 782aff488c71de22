"""`explain` and `bench` on a model's config.json, against the cache that Transformers fills."""

import json

import pytest
import torch
import transformers

from command import error_of, run

TOKENS, WINDOW = 12, 5
# Heads and their size are left to each architecture's defaults, as many real files leave them.
SMALL = {
    "num_hidden_layers": 7,
    "hidden_size": 256,
    "num_attention_heads": 32,
    "intermediate_size": 8,
    "vocab_size": 16,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "dtype": "bfloat16",
}
SLIDES = {"sliding_window": WINDOW}
EXPERTS = {"num_experts_per_tok": 1, "moe_intermediate_size": 8}
MIXTURE = EXPERTS | {"num_experts": 2, "shared_expert_intermediate_size": 8}
LOCAL = {"num_experts_per_tok": 1, "num_local_experts": 2}
ROUTED = EXPERTS | {"n_routed_experts": 2, "n_group": 1, "topk_group": 1}
LATENT = ROUTED | {
    "num_key_value_heads": 32,
    "kv_lora_rank": 24,
    "q_lora_rank": 8,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 4,
    "v_head_dim": 6,
}
DELTA = {
    "linear_conv_kernel_dim": 3,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 6,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
MAMBA = {"mamba_d_ssm": 48, "mamba_n_heads": 4, "mamba_n_groups": 2, "mamba_d_state": 5}
ARCHITECTURES = {
    "llama": {"num_key_value_heads": 4, "dtype": "float32"},
    "phi3": SLIDES,
    "granite": {"dtype": "float16"},
    "olmo2": {},
    "olmo3": SLIDES,
    "cohere2": SLIDES | {"sliding_window_pattern": 3},
    "mistral": SLIDES | {"head_dim": 6},
    "ministral": SLIDES | {"head_dim": 6},
    "mixtral": LOCAL,
    "glm4": {},
    "glm4_moe": ROUTED,
    "starcoder2": {},
    "qwen2": SLIDES,  # It is not in use.
    "qwen2_moe": MIXTURE,
    "qwen3": {},
    "qwen3_moe": MIXTURE,
    "smollm3": {},
    "gemma": {},
    "gemma2": SLIDES,
    "gemma3_text": SLIDES,
    "gpt_oss": SLIDES | LOCAL,
    "llama4_text": LOCAL | {"attention_chunk_size": WINDOW, "intermediate_size_mlp": 8},
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "deepseek_v32": LATENT | {"index_head_dim": 16, "index_n_heads": 2},
    "glm_moe_dsa": LATENT | {"index_head_dim": 16, "index_n_heads": 2},
    "glm4_moe_lite": LATENT,
    "qwen3_next": DELTA | MIXTURE,
    "qwen3_5_text": DELTA | {"full_attention_interval": 3},
    "qwen3_5_moe_text": DELTA | MIXTURE,
    "lfm2": {"conv_L_cache": 3, "full_attn_idxs": [1, 5]},
    "falcon_h1": MAMBA | {"mamba_d_conv": 3, "mamba_chunk_size": 4},
}


def write(folder, **fields):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(SMALL | fields))
    return folder


def explain(source, destination=None):
    done = run("explain", source, destination or source, "--tokens", TOKENS, "--json")
    return json.loads(done.stdout)


def sizes(source):
    told = explain(source)
    return told["source"]["token_bytes"], told["wire_bytes"], told["state_bytes"]


def sizes_in_transformers(config):
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    with torch.no_grad():
        cache = model(torch.ones((1, TOKENS), dtype=torch.long), use_cache=True).cache
    token = wire = state = 0
    for layer in cache.layers:
        if getattr(layer, "is_initialized", False):
            one = layer.keys[:, :, 0].nbytes + layer.values[:, :, 0].nbytes
            one += sum(t[:, 0].nbytes for t in getattr(layer, "compressed_states", {}).values())
            token += one
            wire += one * (layer.sliding_window if layer.is_sliding else TOKENS)
        for states in getattr(layer, "conv_states", {}), getattr(layer, "recurrent_states", {}):
            state += sum(tensor.nbytes for tensor in states.values() if tensor is not None)
    return token, wire, state


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_bytes_equal_those_of_transformers(tmp_path, model_type):
    terse = write(tmp_path / "terse", model_type=model_type, **ARCHITECTURES[model_type])
    config = transformers.AutoConfig.from_pretrained(terse)
    config.save_pretrained(tmp_path / "saved")
    assert sizes(terse) == sizes(tmp_path / "saved") == sizes_in_transformers(config)


def test_every_known_architecture_is_compared(tmp_path):
    message = error_of("explain", write(tmp_path, model_type="mamba2"), "vllm")
    assert 'the architecture "mamba2"' in message
    assert message.split("It knows ")[1].split(", ") == sorted([*ARCHITECTURES, "kimi_k2"])


def test_kimi_is_sized_as_transformers_reads_it(tmp_path):
    text = SMALL | LATENT | {"model_type": "kimi_k2"}
    folder = write(tmp_path, model_type="kimi_k25", text_config=text)
    config = transformers.AutoConfig.from_pretrained(folder).text_config
    assert sizes(folder) == sizes_in_transformers(config)


def test_the_text_model_is_found_inside_another(tmp_path):
    text = SMALL | SLIDES | {"dtype": "float32"}
    transformers.Gemma3Config(text_config=text).save_pretrained(tmp_path / "both")
    alone = write(tmp_path / "text", model_type="gemma3_text", **text)
    assert sizes(tmp_path / "both") == sizes(alone)


def test_the_other_side_takes_the_model_and_its_type(tmp_path):
    folder = write(tmp_path / "Qwen3-32B", model_type="qwen3_next", dtype="float16", **DELTA)
    told = explain(f"{folder}/config.json:tp2", "sglang")
    assert told == explain(f"{folder}/:tp2", "sglang")
    assert told["wire_bytes"] == TOKENS * 2 * 2 * 256 * 2
    pool = told["destination"]
    assert (pool["model"], pool["parts"][0]["dtype"]) == ("qwen3-32b", "float16")
    assert "more for each request" in run("explain", folder, "sglang").stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_people_save_it(tmp_path, encoding):
    clean = write(tmp_path / "clean", model_type="llama")
    long = {"model_type": "llama", "limit": float("inf"), "skip": ["a.layer"] * 10_000}
    text = json.dumps(SMALL | long, indent="\t").replace("\n", "\r\n")
    (tmp_path / "Mine.JSON").write_bytes(text.encode(encoding))
    assert sizes(tmp_path / "Mine.JSON") == sizes(clean)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"text_config": {"model_type": "mllama_text_model"}}, '"mllama_text_model"'),
        ({"num_hidden_layers": None}, "it has no num_hidden_layers"),
        ({"head_dim": -1}, "head_dim is"),
        ({"layer_types": ["mamba"] * 7}, 'a layer of the type "mamba"'),
        ({"layer_types": ["full_attention"]}, "1 entries for 7 layers"),
        ({"layer_types": ["sliding_attention"] * 7}, "no window"),
        ({"use_sliding_window": True}, "add layer_types"),
        ({"kv_sharing_modes": ["reuse"]}, "kv_sharing_modes"),
        ({"indexer_types": ["full", "shared"]}, "indexer_types"),
        ({"index_topk_freq": 4}, "index_topk_freq"),
        ({"padding": "x" * (1 << 20)}, "at most 1024 KiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_nothing_is_guessed(tmp_path, fields, words):
    assert words in error_of("explain", write(tmp_path, model_type="qwen2", **fields), "vllm")


def test_a_folder_needs_a_config(tmp_path):
    assert "no config.json" in error_of("explain", tmp_path, "vllm")


@pytest.mark.parametrize("model_type", ["qwen3_5_text", "deepseek_v32"])
def test_bench_moves_the_same_bytes(tmp_path, model_type):
    folder = write(tmp_path / "my model", model_type=model_type, **ARCHITECTURES[model_type])
    options = "--tp 2:1 --pp 1:2 --transport shm --memory host --size 1MiB --rounds 1 --json"
    done = run("bench", "--model", folder, "--tokens", TOKENS, *options.split())
    (result,) = json.loads(done.stdout)["results"]
    assert result["wire_bytes"] == explain(folder)["wire_bytes"]


@pytest.mark.parametrize("model_type", ["gemma3_text", "qwen3_5_text"])
def test_bench_counts_windows_and_state_in_its_requests(tmp_path, model_type):
    folder = write(tmp_path, model_type=model_type, **ARCHITECTURES[model_type])
    options = "--transport tcp --size 1MiB --rounds 1 --json"
    done = run("bench", "--model", folder, "--tokens", TOKENS, *options.split())
    (result,) = json.loads(done.stdout)["results"]
    _, wire, state = sizes(folder)
    assert result["wire_bytes"] != wire + state
    rate = result["gigabytes_per_second"] * 1e9
    assert result["requests_per_second"] == pytest.approx(rate / (wire + state))
