"""The model string of a pool: the weights, and each setting that changes what they cache."""

import json
from collections.abc import Mapping
from typing import Any

from kvferry._engines.identity import digest, model_string, relevant, weights_of
from kvferry.vllm._options import SETTINGS
from kvferry.vllm._version import logger

# What an operator sets to change each field of a model string. The weights come first, unnamed.
FLAGS = {
    "weights": "the model and --revision, or model_id",
    "quantization": "--quantization",
    "config": "config.json, --hf-overrides or --disable-sliding-window",
    "long_rope": "--max-model-len, which picks this model's rotary factors",
    "impl": "--model-impl",
    "code": "--code-revision or --model-class-overrides",
    "non_causal": "use_non_causal in --attention-config",
    "drafter": "the model in --speculative-config",
}


def _uses_long_rope(settings: Any, max_model_len: int) -> bool:
    """vLLM takes LongRoPE's long factors for every request once the server may get a long one."""
    if not isinstance(settings, Mapping):
        return False
    if settings.get("rope_type") == "longrope":
        return bool(max_model_len > settings.get("original_max_position_embeddings", 0))
    return any(_uses_long_rope(item, max_model_len) for item in settings.values())


def _weights(config: Any, load_format: str) -> str:
    commit = getattr(config.revision, "resolved", None)
    commit = commit or getattr(config.hf_config, "_commit_hash", None)
    return weights_of(config.model_weights or config.model, commit, load_format, SETTINGS)


def model_strings(config: Any, model_id: str | None) -> tuple[str, str]:
    """For the layers of a VllmConfig's model, and for those of its drafter.

    Call it once the model is built, since some models settle their configuration then.
    """
    model, load_format = config.model_config, config.load_config.load_format
    settings = relevant(model.hf_config.to_dict())
    logger.info("kvferry's config= stands for %s", json.dumps(settings, default=str))
    code = [model.code_revision, model.model_class_overrides]
    fields = {
        "quantization": not model_id and _quantization(model),
        "config": digest(settings),
        "long_rope": _uses_long_rope(settings, model.max_model_len),
        "impl": model.using_transformers_backend() and "transformers",
        "code": any(code) and digest(code),
        "non_causal": config.attention_config.use_non_causal,
    }
    weights = model_id or _weights(model, load_format)
    drafter = getattr(config.speculative_config, "draft_model_config", None)
    if drafter is None or drafter is model:
        return model_string(weights, fields), model_string(weights, fields)
    its_weights = model_id or drafter.model == model.model or _weights(drafter, load_format)
    own = digest([its_weights, relevant(drafter.hf_config.to_dict())])
    return model_string(weights, fields), model_string(weights, fields | {"drafter": own})


def _quantization(model: Any) -> str | None:
    """What vLLM applies as it loads. For a quantized checkpoint it only names the GPU's kernels."""
    if not model.quantization or getattr(model.hf_config, "quantization_config", None):
        return None
    return f"{model.quantization}:{digest(repr(model.quantization_config))[:4]}"
