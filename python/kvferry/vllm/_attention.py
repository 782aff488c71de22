"""Views of an attention layer's cache.

vLLM gives every layer a strided tensor `[block, head, slot, content]`. What the content means
is up to the class that runs the kernels, so only classes whose source has been read are known.
"""

from collections.abc import Callable
from typing import Any

import torch
from vllm.platforms import current_platform
from vllm.v1.kv_cache_interface import AttentionSpec, MLAAttentionSpec

from kvferry._engines.views import KEY, LATENT, VALUE, Rank, View, head_counts, indexer_views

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
    "mla.flashattn_mla_sparse.FlashAttnMLASparseFA4Impl",
    "mla.flashattn_mla_sparse.FlashAttnMLASparseImpl",
    "mla.flashinfer_mla.FlashInferMLAImpl",
    "mla.flashinfer_mla_sparse.FlashInferMLASparseImpl",
    "mla.flashinfer_mla_sparse_sm120.FlashInferMLASparseSM120Impl",
    "mla.flashinfer_mla_sparse_sm90.FlashInferMLASparseSM90Impl",
    "mla.flashmla.FlashMLAImpl",
    "mla.flashmla_sparse.FlashMLASparseImpl",
    "mla.tokenspeed_mla.TokenspeedMLAImpl",
    "mla.triton_mla.TritonMLAImpl",
}
# A page has all its slots' fp8 keys, and then a float32 scale for each 128 of those bytes.
_INDEXER = "vllm.model_executor.models.deepseek_v2.DeepseekV32IndexerCache"
_INDEXER_KEY, _INDEXER_SCALE = 128, 4
# Cache types whose rows hold their own scales. Such a row moves as it is, under the type's name.
_PACKED_HEADS = ("int8_per_token_head", "fp8_per_token_head")
_PACKED_LATENTS = ("fp8_ds_mla", "nvfp4_ds_mla")
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def _implementation(layer: Any) -> str:
    # Not the backend's name: one of ROCm's is called FLASH_ATTN, and has another layout.
    kind = type(getattr(layer, "impl", layer))
    return f"{kind.__module__.removeprefix(_PACKAGE)}.{kind.__name__}"


def model_heads(config: Any) -> Callable[[int], int | None]:
    """By layer, the KV heads of a ModelConfig. None if it has counts that vLLM gives no layer."""
    model = config.model_arch_config
    totals = [
        model[index].total_num_kv_heads for index in range(len(model.per_layer_overrides or [0]))
    ]
    if not {*head_counts(config.hf_text_config.to_dict())} <= {*totals}:
        return lambda _: None
    return (lambda _: totals[0]) if len({*totals}) == 1 else dict(enumerate(totals)).get


def _fp8_type(setting: str, cache: Any, implementation: str) -> str | None:
    if cache.element_size() != 1:
        return None
    if setting in ("fp8", "fp8_e4m3") and current_platform.fp8_dtype() == torch.float8_e4m3fn:
        return "float8_e4m3"
    # The others read it as e4m3.
    return "float8_e5m2" if setting == "fp8_e5m2" and implementation == _FLASHINFER else None


def _indexer_views(cache: Any) -> dict[str, View] | None:
    _, heads, _, width = cache.shape
    scales, rest = divmod(width, _INDEXER_KEY + _INDEXER_SCALE)
    if rest or heads != 1 or cache.dtype != torch.uint8 or cache.stride(2) != width:
        return None
    return indexer_views(cache.flatten(1), scales * _INDEXER_KEY, scales * _INDEXER_SCALE)


def attention_views(
    layer: Any, spec: Any, cache: Any, rank: Rank, total_heads: int | None
) -> dict[str, View] | None:
    """None if it is not known where in a page a token's values lie."""
    implementation = _implementation(layer)
    if implementation == _INDEXER:
        return _indexer_views(cache)
    latent = implementation in _LATENT and spec.max_tp_shards == 1
    backend = layer.get_attn_backend().get_name()
    composite = implementation == _COMPOSITE and backend in _COMPOSITE_BACKENDS
    if not (latent or composite or implementation in _KEY_VALUE):
        return None
    setting, heads = layer.kv_cache_dtype, spec.num_kv_heads
    packed = setting in (_PACKED_LATENTS if latent else _PACKED_HEADS * (implementation == _TRITON))
    plain = setting in ("auto", "float16", "bfloat16", "float32") and cache.dtype in _FLOATS
    fp8 = _fp8_type(setting, cache, implementation)
    width = spec.state_content_bytes if packed else spec.head_size + spec.head_size_v
    if (
        not (packed or plain or fp8)
        or type(spec) is not (MLAAttentionSpec if latent else AttentionSpec)
        or spec.tokens_per_state != 1
        or cache.shape[1::2] != (heads, width)
    ):
        return None
    slots = cache.transpose(1, 2)
    first, total = (0, heads) if latent else rank.attention_share(heads, total_heads)
    if packed:
        return {setting: View(slots, first, total, dtype="uint8")}

    def view(array: Any, scale: Any) -> View:
        return View(
            array, first, total, dtype=fp8, scales=scale.flatten().tolist() if fp8 else None
        )

    if latent:
        return {LATENT: view(slots, layer._k_scale)}
    return {
        KEY: view(slots[..., : spec.head_size], layer._k_scale),
        VALUE: view(slots[..., spec.head_size :], layer._v_scale),
    }
