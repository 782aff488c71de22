"""The model string of a pool: the weights, and each setting that changes what they cache."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from kvferry.vllm._version import logger
from kvferry.vllm._weights import Unidentified, name_of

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

# Any other key of a model's configuration counts, so that an unknown one cannot be overlooked.
# The types are the pools' own business, and the quantization belongs to the weights.
_CHANGES_NO_VALUE = re.compile(
    r"_.*|(.*_)?dtype|(quantization|compression)_config|transformers_version|name_or_path"
    r"|max_model_len|use_cache|return_dict|output_.*s|(bos|eos|pad|sep)_token_id|id2label|label2id"
    r"|initializer_range|.*(dropout|pdrop)|pretraining_tp|transformers\.js_config|unsloth_.*"
)


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda v: sorted(v) if type(v) is set else "")
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _relevant(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    return {
        str(key): _relevant(item)
        for key, item in value.items()
        if item is not None and not _CHANGES_NO_VALUE.fullmatch(str(key))
    }


def _uses_long_rope(settings: Any, max_model_len: int) -> bool:
    """vLLM takes LongRoPE's long factors for every request once the server may get a long one."""
    if not isinstance(settings, Mapping):
        return False
    if settings.get("rope_type") == "longrope":
        return bool(max_model_len > settings.get("original_max_position_embeddings", 0))
    return any(_uses_long_rope(item, max_model_len) for item in settings.values())


def _weights(config: Any, load_format: str) -> str:
    if load_format == "dummy":
        return "dummy"
    try:
        return name_of(config)
    except Unidentified as error:
        raise ValueError(
            f"{error}; give prefill and decode the same model_id in kv_connector_extra_config, "
            "and change it whenever the weights change"
        ) from None


def _string(weights: str, fields: Mapping[str, object]) -> str:
    return " ".join([weights, *(f"{name}={value}" for name, value in fields.items() if value)])


def model_strings(config: Any, model_id: str | None) -> tuple[str, str]:
    """For the layers of a VllmConfig's model, and for those of its drafter.

    Call it once the model is built, since some models settle their configuration then.
    """
    model, load_format = config.model_config, config.load_config.load_format
    settings = _relevant(model.hf_config.to_dict())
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
        return _string(weights, fields), _string(weights, fields)
    its_weights = model_id or drafter.model == model.model or _weights(drafter, load_format)
    own = digest([its_weights, _relevant(drafter.hf_config.to_dict())])
    return _string(weights, fields), _string(weights, fields | {"drafter": own})


def _quantization(model: Any) -> str | None:
    """What vLLM applies as it loads. For a quantized checkpoint it only names the GPU's kernels."""
    if not model.quantization or getattr(model.hf_config, "quantization_config", None):
        return None
    return f"{model.quantization}:{digest(repr(model.quantization_config))[:4]}"


def differences(first: str, second: str) -> list[str]:
    """What an operator would change to make two model strings agree."""

    def fields(text: str) -> dict[str, str]:
        weights, *rest = re.split(rf" ({'|'.join(FLAGS)})=", text)
        return {"weights": weights, **dict(zip(rest[::2], rest[1::2], strict=True))}

    one, other = fields(first), fields(second)
    return [flags for name, flags in FLAGS.items() if one.get(name) != other.get(name)]
