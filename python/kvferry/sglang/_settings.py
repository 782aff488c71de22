"""The backend's settings, and what an operator of SGLang can do about each of its errors."""

import json
import os

import kvferry
from kvferry._engines import advice, settings

VARIABLE = "SGLANG_KVFERRY_CONFIG"

# By the field of a model string. The weights come first, unnamed.
FLAGS = {
    "weights": "--model-path and --revision, or model_id",
    "quantization": "--quantization",
    "config": "config.json or --json-model-override-args",
    "impl": "--model-impl",
    "drafter": "--speculative-draft-model-path",
}
# By a part of the cause.
_ADVICE = {
    "the tag differs": "send both servers the same prompt, media, adapter and cache_salt",
    "which is lossy": 'give both servers the same --kv-cache-dtype and --dtype, or set "lossy": '
    f"true in {VARIABLE} on decode",
    "total_heads differs": "give both servers the same attention TP size",
    "the parts differ": "give both servers the same --kv-cache-dtype, --attention-backend and "
    "--speculative-* flags, and the same version of SGLang",
    " covers token": "for a sliding window with decode's radix cache, make prefill's --page-size "
    "a multiple of decode's",
}


def read() -> settings.Settings:
    """Raises ValueError."""
    try:
        given = json.loads(os.environ.get(VARIABLE, "").strip() or "{}")
        if not isinstance(given, dict):
            raise ValueError(f"it is a {type(given).__name__}")
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f'{VARIABLE} must be a JSON object, such as {{"lossy": true}}: {error}'
        ) from None
    return settings.read(settings.Settings, given, VARIABLE, ignored=())


def explain(error: kvferry.Error) -> str:
    return advice.explain(error, _ADVICE, FLAGS)
