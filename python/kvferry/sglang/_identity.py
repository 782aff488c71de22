"""The model strings of a scheduler's pools, and the tags of its requests."""

import contextlib
import weakref
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from sglang.srt.runtime_context import get_model, get_spec

import kvferry
from kvferry._engines.identity import digest, model_string, prompt_digest, relevant, weights_of
from kvferry.sglang._settings import VARIABLE

_SAMPLES_PER_TENSOR = 1024
_adapters: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def model_strings(config: Any, model_id: str | None) -> tuple[str, str]:
    """For the layers of a ModelConfig's model, and for those of its drafter."""
    load_format = str(get_model().load_format)
    weights = model_id or _weights(config.model_path, config.revision, load_format)
    # For a quantized checkpoint, the method only names the GPU's kernels.
    quantizes = not model_id and not getattr(config.hf_config, "quantization_config", None)
    fields = {
        "quantization": quantizes and config.quantization,
        "config": digest(relevant(config.hf_config.to_dict())),
        "impl": "transformers" in str(config.model_impl).lower() and "transformers",
    }
    spec = get_spec()
    path, revision = spec.speculative_draft_model_path, spec.speculative_draft_model_revision
    drafter = None
    if path and path != config.model_path and not model_id:
        drafter = _weights(path, revision, load_format)
    own = digest([spec.speculative_algorithm, drafter])
    return model_string(weights, fields), model_string(weights, fields | {"drafter": own})


def _weights(name: str, revision: str | None, load_format: str) -> str:
    """SGLang keeps no commit of a model from the Hub, but the folder that it loaded has one."""
    with contextlib.suppress(HFValidationError):  # A path or a URL.
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(cached, str) and not Path(name).exists():
            name = str(Path(cached).parent)
    return weights_of(name, None, load_format, VARIABLE)


def _adapter(manager: Any, lora_id: str) -> str:
    """By the tensors that this server holds, since each server has its own ids and files."""
    adapter = manager.loras.get(lora_id)
    if adapter is None:
        raise kvferry.Error("FAILED_PRECONDITION", "the request's adapter is no longer loaded")
    if adapter not in _adapters:
        groups = [layer.weights for layer in adapter.layers]
        groups += [adapter.embedding_layers, adapter.added_tokens_embeddings]
        tensors = [group[name] for group in groups for name in sorted(group)]
        forms = [[(name, group[name].shape) for name in sorted(group)] for group in groups]
        # An odd step meets every row and column.
        samples = (each.flatten()[:: each.numel() // _SAMPLES_PER_TENSOR | 1] for each in tensors)
        _adapters[adapter] = prompt_digest([adapter.scaling, forms], None, samples)
    return _adapters[adapter]


def tag_of(req: Any, tokens: int, lora_manager: Any) -> str:
    """For a Req's first `tokens`, which after a retraction include some of its output."""
    media = req.multimodal_inputs.mm_items if req.multimodal_inputs else ()
    overrides = req.positional_embed_overrides
    settings = [
        req._user_cache_salt or None,
        [item.cache_key.hex() for item in media],
        req.lora_id and _adapter(lora_manager, req.lora_id),
        req.token_type_ids and list(req.token_type_ids),
        overrides and list(overrides.positions),
    ]
    embeddings = (req.input_embeds, overrides and overrides.embeds)
    tensors = [torch.as_tensor(each) for each in embeddings if each is not None]
    return prompt_digest(settings, [*req.origin_input_ids, *req.output_ids][:tokens], tensors)
