"""The tag of a request: a digest of what its cache depends on, besides the model."""

import hashlib
import json
import secrets
from dataclasses import dataclass, replace
from typing import Any

from kvferry._engines.identity import digest, prompt_digest

# A server's settings that change what an image, a sound or a video becomes.
_MEDIA_SETTINGS = (
    "mm_processor_kwargs",
    "media_io_kwargs",
    "video_pruning_rate",
    "video_pruning_method",
    "mm_encoder_attn_dtype",
)


@dataclass(frozen=True)
class Tag:
    prompt: str
    media: str  # Empty without any.
    adapter: Any  # A LoRARequest or None. Only a worker knows what it has loaded under that name.


def _prompt(request: Any) -> str:
    header = [request.num_prompt_tokens, request.cache_salt or None, request.prompt_is_token_ids]
    embeddings = () if request.prompt_embeds is None else [request.prompt_embeds]
    return prompt_digest(header, request.prompt_token_ids, embeddings)


def _media(config: Any, features: list[Any]) -> str:
    settings = config.model_config.multimodal_config
    # With both of its caches off, vLLM numbers the items in place of hashing them.
    hashed = settings.mm_processor_cache_gb or config.cache_config.enable_prefix_caching

    def content(feature: Any) -> str:
        if hashed or feature.data is None or feature.is_metadata_only:
            return str(feature.mm_hash or feature.identifier)
        from vllm.multimodal.hasher import MultiModalHasher

        return str(MultiModalHasher.hash_kwargs("sha256", **feature.data.get_data()))

    items = [[content(each), each.mm_position.offset, each.mm_position.length] for each in features]
    whole = [items, digest([getattr(settings, name) for name in _MEDIA_SETTINGS])]
    return hashlib.sha256(json.dumps(whole).encode()).hexdigest()[:32]


def tag_of(config: Any, request: Any) -> Tag:
    """Takes a VllmConfig and a Request."""
    media = _media(config, request.mm_features) if request.mm_features else ""
    return Tag(_prompt(request), media, request.lora_request)


def with_media_of_prefill(tag: Tag, request: Any, media: str) -> Tag:
    """For a request whose router sent prefill the media, and decode only their placeholders.

    Its tokens then say nothing of what its blocks hold. So it gets a salt of its own, and neither
    finds blocks in the prefix cache nor leaves any for another request.
    """
    request.cache_salt = secrets.token_hex(16)
    request.block_hashes.clear()
    request.update_block_hashes()
    return replace(tag, media=media)
