"""What a cache depends on: a pool's model string, and a request's tag."""

import array
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from kvferry._engines.weights import Unidentified, name_of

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


def relevant(value: Any) -> Any:
    """A model's configuration, less the keys that change no cached value."""
    if not isinstance(value, Mapping):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    return {
        str(key): relevant(item)
        for key, item in value.items()
        if item is not None and not _CHANGES_NO_VALUE.fullmatch(str(key))
    }


def weights_of(name: str, commit: str | None, load_format: str, settings: str) -> str:
    """`settings` says where an operator would give a model_id."""
    if load_format == "dummy":
        return "dummy"
    try:
        return name_of(name, commit)
    except Unidentified as error:
        raise ValueError(
            f"{error}; give prefill and decode the same model_id in {settings}, and change it "
            "whenever the weights change"
        ) from None


def model_string(weights: str, fields: Mapping[str, object]) -> str:
    return " ".join([weights, *(f"{name}={value}" for name, value in fields.items() if value)])


def differences(first: str, second: str, flags: Mapping[str, str]) -> list[str]:
    """What an operator would change to make two model strings agree, given each field's flags."""

    def fields(text: str) -> dict[str, str]:
        weights, *rest = re.split(rf" ({'|'.join(flags)})=", text)
        return {"weights": weights, **dict(zip(rest[::2], rest[1::2], strict=True))}

    one, other = fields(first), fields(second)
    return [words for name, words in flags.items() if one.get(name) != other.get(name)]


def prompt_digest(settings: object, ids: Iterable[int] | None, tensors: Iterable[Any] = ()) -> str:
    """Of a request's tokens, of the tensors that stand for some, and of JSON `settings`."""
    result = hashlib.sha256(json.dumps(settings).encode())
    result.update(array.array("q", ids or ()))
    for tensor in tensors:
        result.update(tensor.detach().cpu().float().contiguous().numpy())
    return result.hexdigest()[:32]
