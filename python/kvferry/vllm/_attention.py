"""Views of an attention layer's cache.

vLLM gives every layer a strided tensor `[block, head, slot, content]`. What the content means
is up to the class that runs the kernels, so only classes whose source has been read are known.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from vllm.platforms import current_platform
from vllm.v1.kv_cache_interface import AttentionSpec, MLAAttentionSpec

from kvferry.vllm._views import Rank, Unsupported, View

_PACKAGE = "vllm.v1.attention.backends."
_FLASHINFER = "flashinfer.FlashInferImpl"
_TRITON = "triton_attn.TritonAttentionImpl"
# The content is a head's key, then its value.
_KEY_VALUE = {
    "flash_attn.FlashAttentionImpl",
    "flash_attn_diffkv.FlashAttentionDiffKVImpl",
    "flashinfer_ts.FlashInferTSImpl",
    "flex_attention.FlexAttentionImpl",
    "triton_attn_diffkv.TritonAttentionDiffKVImpl",
    _FLASHINFER,
    _TRITON,
}
# Each of these runs two of the above on one cache.
_COMPOSITE = "composite.CompositeAttentionImpl"
_COMPOSITE_BACKENDS = {"TRITON_FLASH_ATTN", "TRITON_FLASHINFER"}
# The content is the compressed latent, then the rotary part of the key.
_LATENT = {
    "mla.cutlass_mla.CutlassMLAImpl",
    "mla.flashattn_mla.FlashAttnMLAImpl",
    "mla.flashinfer_mla.FlashInferMLAImpl",
    "mla.flashmla.FlashMLAImpl",
    "mla.tokenspeed_mla.TokenspeedMLAImpl",
    "mla.triton_mla.TritonMLAImpl",
}
_RECORDS = ("int8_per_token_head", "fp8_per_token_head")
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_HEAD_COUNT = re.compile(r"(key_value|kv)_?heads?|heads?_kv|query_groups|attention_groups")


def _implementation(layer: Any) -> str:
    # Not the backend's name: one of ROCm's is called FLASH_ATTN, and has another layout.
    kind = type(getattr(layer, "impl", layer))
    return f"{kind.__module__.removeprefix(_PACKAGE)}.{kind.__name__}"


def _head_counts(value: Any, key: str = "") -> Iterator[int]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _head_counts(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _head_counts(item, key)
    elif type(value) is int and value > 0 and _HEAD_COUNT.search(key):
        yield value


def model_heads(config: Any) -> int | None:
    """The KV heads of every layer of a ModelConfig, or None if its layers may differ."""
    total: int = config.get_total_num_kv_heads()
    layers = config.model_arch_config.per_layer_overrides
    counts = {*_head_counts(config.hf_text_config.to_dict()), *_head_counts(layers)}
    return total if counts <= {total} else None


def _share(heads: int, total: int | None, rank: Rank) -> tuple[int, int]:
    # A layer knows only its own rank's heads. Unless the model says that ranks hold copies, each
    # rank's count as its own: that is always right between equal TP sizes, and others are refused.
    copies = heads == 1 and total is not None and 0 < total < rank.size and rank.size % total == 0
    return rank.share(heads, total if copies else None)


def _element(name: str, layer: Any, cache: Any, implementation: str) -> str | None:
    """The type that an fp8 cache's bytes have, or None for a cache of plain floats."""
    setting = layer.kv_cache_dtype
    if setting in ("auto", "float16", "bfloat16", "float32") and cache.dtype in _FLOATS:
        return None
    if cache.element_size() == 1:
        if setting in ("fp8", "fp8_e4m3") and current_platform.fp8_dtype() == torch.float8_e4m3fn:
            return "float8_e4m3"
        if setting == "fp8_e5m2" and implementation == _FLASHINFER:  # Others read it as e4m3.
            return "float8_e5m2"
    raise Unsupported(
        f"the cache type {setting} with {layer.get_attn_backend().get_name()} (in {name})",
        "choose another --kv-cache-dtype",
    )


def attention_views(
    name: str, layer: Any, spec: Any, cache: Any, rank: Rank, total_heads: int | None
) -> dict[str, View]:
    implementation = _implementation(layer)
    backend = layer.get_attn_backend().get_name()
    latent = implementation in _LATENT
    composite = implementation == _COMPOSITE and backend in _COMPOSITE_BACKENDS
    if not (latent or composite or implementation in _KEY_VALUE):
        raise Unsupported(
            f"the attention backend {backend} ({implementation}, in {name})",
            "choose one that docs/vllm.md lists, with --attention-backend",
        )
    heads = spec.num_kv_heads
    # Such a row holds its own scales, so it moves as it is, under its format's name.
    record = implementation == _TRITON and layer.kv_cache_dtype in _RECORDS
    element = "uint8" if record else _element(name, layer, cache, implementation)
    width = spec.state_content_bytes if record else spec.head_size + spec.head_size_v
    kind = MLAAttentionSpec if latent else AttentionSpec
    if type(spec) is not kind or spec.tokens_per_state != 1 or cache.shape[1::2] != (heads, width):
        raise Unsupported(f"the cache of {name}, with the shape {tuple(cache.shape)} for {spec}")
    slots = cache.transpose(1, 2)
    share = _share(heads, total_heads, rank)
    if record:
        return {layer.kv_cache_dtype: View(slots, *share, dtype=element)}

    def view(array: Any, scale: Any, share: tuple[int, int]) -> View:
        scales = None if element is None else scale.flatten().tolist()
        return View(array, *share, dtype=element, scales=scales)

    if latent:
        if spec.max_tp_shards != 1:
            raise Unsupported(f"a latent cache that is split over ranks (in {name})")
        return {"latent": view(slots, layer._k_scale, (0, heads))}
    return {
        "key": view(slots[..., : spec.head_size], layer._k_scale, share),
        "value": view(slots[..., spec.head_size :], layer._v_scale, share),
    }
