"""Tiny configurations of real architectures. No weights are loaded."""

import json

import numpy
from safetensors.numpy import save_file
from vllm import ModelRegistry
from vllm.model_executor.models.deepseek_v2 import DeepseekV2ForCausalLM, DeepseekV3ForCausalLM
from vllm.model_executor.models.falcon_h1 import FalconH1ForCausalLM
from vllm.model_executor.models.gemma4 import Gemma4ForCausalLM
from vllm.model_executor.models.lfm2 import Lfm2ForCausalLM
from vllm.model_executor.models.llama import LlamaForCausalLM
from vllm.model_executor.models.llama4 import Llama4ForCausalLM
from vllm.model_executor.models.qwen3_next import Qwen3NextForCausalLM
from vllm.models.deepseek_v4 import DeepseekV4ForCausalLM

VOCABULARY = 128
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 32,
    "max_position_embeddings": 1024,
    "torch_dtype": "bfloat16",
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
_SLIDING, _FULL = "sliding_attention", "full_attention"
_MAMBA = {
    "mamba_d_ssm": 64,
    "mamba_n_heads": 8,
    "mamba_d_head": 8,
    "mamba_d_state": 16,
    "mamba_chunk_size": 16,
}

_MLA = {
    "num_key_value_heads": 8,
    "kv_lora_rank": 512,
    "q_lora_rank": None,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "num_hidden_layers": 2,
    "first_k_dense_replace": 2,
}
_INDEXER = {"q_lora_rank": 128, "index_topk": 512, "index_n_heads": 32, "index_head_dim": 128}

MODELS = {
    "dense": (LlamaForCausalLM, "llama", {}),
    "two heads": (LlamaForCausalLM, "llama", {"num_key_value_heads": 2}),
    # As in models whose sliding layers have heads of their own.
    "unsure heads": (
        LlamaForCausalLM,
        "llama",
        {"num_key_value_heads": 1, "swa_num_key_value_heads": 2},
    ),
    # As in Phi-3.5.
    "long rope": (
        LlamaForCausalLM,
        "llama",
        {
            "rope_parameters": {
                "rope_type": "longrope",
                "rope_theta": 1e4,
                "original_max_position_embeddings": 256,
                "short_factor": [1.0] * 16,
                "long_factor": [4.0] * 16,
            },
        },
    ),
    # Its full layers have one KV head, and its sliding layers four.
    "gemma 4": (
        Gemma4ForCausalLM,
        "gemma4_text",
        {
            "sliding_window": 40,
            "layer_types": [_SLIDING, _FULL] * 2,
            "global_head_dim": 64,
            "num_global_key_value_heads": 1,
            "attention_k_eq_v": True,
            "hidden_size_per_layer_input": 0,
        },
    ),
    "mla": (DeepseekV2ForCausalLM, "deepseek_v2", _MLA),
    "deepseek v3.2": (DeepseekV3ForCausalLM, "deepseek_v32", {**_MLA, **_INDEXER}),
    "deepseek v4": (
        DeepseekV4ForCausalLM,
        "deepseek_v4",
        {
            **_INDEXER,
            "num_hidden_layers": 3,
            "num_key_value_heads": 1,
            "head_dim": 512,
            "qk_rope_head_dim": 64,
            "o_lora_rank": 128,
            "o_groups": 2,
            "sliding_window": 128,
            "layer_types": [
                _SLIDING,
                "compressed_sparse_attention",
                "heavily_compressed_attention",
            ],
            "mlp_layer_types": ["moe"] * 3,
            "n_routed_experts": 2,
            "num_experts_per_tok": 1,
            "moe_intermediate_size": 256,
        },
    ),
    "window": (LlamaForCausalLM, "llama", {"sliding_window": 40, "layer_types": [_SLIDING] * 4}),
    # Three cache groups, of which the first of two PP stages lacks one.
    "window and full": (
        LlamaForCausalLM,
        "llama",
        {
            "sliding_window": 40,
            "num_hidden_layers": 3,
            "layer_types": [_SLIDING, _SLIDING, _FULL],
        },
    ),
    "chunked": (
        Llama4ForCausalLM,
        "llama4_text",
        {"attention_chunk_size": 64, "interleave_moe_layer_step": 8, "intermediate_size_mlp": 64},
    ),
    # Every layer has both attention and Mamba 2.
    "mamba": (FalconH1ForCausalLM, "falcon_h1", {**_MAMBA, "mamba_n_groups": 2}),
    "mamba with one group": (FalconH1ForCausalLM, "falcon_h1", {**_MAMBA, "mamba_n_groups": 1}),
    "delta net": (
        Qwen3NextForCausalLM,
        "qwen3_next",
        {
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 32,
            "mlp_only_layers": [0, 1, 2],
            "num_experts": 2,
            "num_experts_per_tok": 1,
            "moe_intermediate_size": 32,
            "shared_expert_intermediate_size": 32,
        },
    ),
    "short conv": (
        Lfm2ForCausalLM,
        "lfm2",
        {
            "hidden_size": 256,
            "layer_types": ["conv", _FULL] * 2,
            "conv_dim": 256,
            "block_dim": 256,
            "block_ff_dim": 64,
        },
    ),
}

for _class, _, _ in MODELS.values():
    ModelRegistry.register_model(_class.__name__, _class)  # Or vLLM asks a new process about it.


def write_weights(folder, words, file="model.safetensors"):
    folder.mkdir(exist_ok=True)
    save_file({"words": numpy.frombuffer(words.encode(), numpy.uint8)}, folder / file)


def write_model(folder, name, weights):
    model, kind, settings = MODELS[name]
    config = {"architectures": [model.__name__], "model_type": kind, **_COMMON, **settings}
    (folder / "config.json").write_text(json.dumps(config))
    write_weights(folder, weights)
