"""Describes SGLang's memory pools. Classes are matched exactly: a subclass has another layout."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from sglang.srt.mem_cache import memory_pool
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool

from kvferry._engines.identity import digest
from kvferry._engines.views import KEY, LATENT, SSM, VALUE, Rank, View, Views, indexer_views

# SGLang's names for the lists of pages that come beside a request's own.
WINDOW, STATE, INDEXER = "swa", "mamba", "dsa"
_FP8 = {torch.float8_e4m3fn: "float8_e4m3", torch.float8_e5m2: "float8_e5m2"}
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_SCALING_BACKENDS = {"triton", "flashinfer"}  # They store a key or a value divided by its scale.


class Unsupported(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(f"kvferry does not support {what}; use another transfer backend")


@dataclass(frozen=True)
class Cache:
    """What one of kvferry's pools holds."""

    name: str
    views: Views
    pages: str | None = None  # Which list has its pages, if not the request's own.


@dataclass(frozen=True)
class Model:
    """What a pool does not know of the model that fills it."""

    rank: Rank
    total_heads: int | None = None
    backends: Sequence[str] = ()
    scales: Mapping[int, tuple[float, float]] = field(default_factory=dict)  # By layer.


def _typed(
    pool: Any, model: Model, arrays: dict[int, dict[str, Any]], share: tuple[int, int]
) -> Views:
    if pool.dtype not in (*_FLOATS, *_FP8):
        raise Unsupported(f"a cache of {pool.dtype}")
    fp8 = _FP8.get(pool.dtype)
    scaled = fp8 and any(scales != (1.0, 1.0) for scales in model.scales.values())
    known = not scaled or ({*model.backends} <= _SCALING_BACKENDS and hasattr(pool, "k_buffer"))
    # Other backends may or may not apply the scales, so their bytes go only to their like.
    suffix = "" if known else f" in {fp8} of {'+'.join(model.backends)}"

    def view(layer: int, part: str, array: Any) -> View:
        scales = [model.scales.get(layer, (1.0, 1.0))[part == VALUE]] if fp8 else None
        return View(array, *share, fp8 if known else "uint8", scales)

    return {
        layer: {part + suffix: view(layer, part, array) for part, array in parts.items()}
        for layer, parts in arrays.items()
    }


def _paged(pool: Any, slots: Any) -> Any:
    """From `[slot, head, dim]`."""
    return slots[: len(slots) // pool.page_size * pool.page_size].unflatten(0, (-1, pool.page_size))


def _keys_and_values(pool: Any, layers: Sequence[int], model: Model) -> Views:
    if pool.kv_cache_layout not in ("nhd", "hnd") or pool.is_quantized_kv_cache:
        raise Unsupported(f"a cache of {pool.dtype} in the layout {pool.kv_cache_layout}")

    def paged(buffer: Any) -> Any:
        return buffer.transpose(1, 2) if pool.use_hnd else _paged(pool, buffer)

    arrays = {
        layer: {KEY: paged(keys), VALUE: paged(values)}
        for layer, keys, values in zip(layers, pool.k_buffer, pool.v_buffer, strict=True)
    }
    return _typed(pool, model, arrays, model.rank.attention_share(pool.head_num, model.total_heads))


def _latents(pool: Any, layers: Sequence[int], model: Model) -> Views:
    # A layer that reads another's cache has a token buffer of no real size.
    buffers = zip(layers, pool.kv_buffer, strict=True)
    arrays = {layer: _paged(pool, each) for layer, each in buffers if len(each) >= pool.size}
    if not pool.dsa_kv_cache_store_fp8:
        return _typed(pool, model, {n: {LATENT: each} for n, each in arrays.items()}, (0, 1))
    part = "fp8_ds_mla" + " with ue8m0 scales" * pool.kv_scale_ue8m0
    return {layer: {part: View(each, 0, 1, "uint8")} for layer, each in arrays.items()}


def _indexer(pool: Any, layers: Sequence[int]) -> Views:
    if pool.index_kpool != 1:
        raise Unsupported("a sparse indexer that pools its keys")
    key_bytes = pool.index_key_bytes_per_token
    return {
        layer: indexer_views(pages, key_bytes, pool.index_bytes_per_token - key_bytes)
        for layer, pages in zip(layers, pool.index_key_cache.buffer, strict=True)
        if len(pages) * pool.page_size >= pool.size
    }


def attention_caches(
    name: str, pool: Any, model: Model, layers: Sequence[int] | None = None
) -> Iterator[Cache]:
    """The first has the request's own pages."""
    kind = type(pool)
    if kind is SWAKVPool:
        if pool.request_window is not None:
            raise Unsupported("a sliding window that lies in a ring")
        full = [layer for layer, (_, slides) in pool.layers_mapping.items() if not slides]
        sliding = [layer for layer, (_, slides) in pool.layers_mapping.items() if slides]
        yield from attention_caches(name, pool.full_kv_pool, model, full)
        for cache in attention_caches(f"{name}-window", pool.swa_kv_pool, model, sliding):
            yield Cache(cache.name, cache.views, WINDOW)
        return
    if kind is memory_pool.HybridLinearKVPool:
        full = list(pool.full_attention_layer_id_mapping)
        yield from attention_caches(name, pool.full_kv_pool, model, full)
        return
    if layers is None:
        layers = range(pool.start_layer, pool.start_layer + pool.layer_num)
    if kind is memory_pool.MHATokenToKVPool:
        yield Cache(name, _keys_and_values(pool, layers, model))
    elif kind in (memory_pool.MLATokenToKVPool, memory_pool.DSATokenToKVPool):
        yield Cache(name, _latents(pool, layers, model))
        if kind is memory_pool.DSATokenToKVPool:
            yield Cache(f"{name}-indexer", _indexer(pool, layers))
    else:
        raise Unsupported(f"the cache {kind.__name__}")


def _state_views(
    pool: Any, name: str, states: Any, axis: int | None, rank: Rank
) -> list[tuple[str, View]]:
    """Of `[slot, ...]`, which the ranks split along the given one of the other axes."""
    runs = [(name, states)]
    if axis is not None and name == "conv":
        # Each run of channels is split on its own. Without their widths, no rank's can be split.
        widths = [total / rank.size for total in pool.conv_shard_groups or ()]
        if sum(widths) == states.shape[1 + axis] and all(width % 1 == 0 for width in widths):
            pieces = states.split([int(width) for width in widths], 1 + axis)
            runs = [(f"conv_{index}", piece) for index, piece in enumerate(pieces)]
        else:
            axis = None
    if axis is None:
        whole = states.view(len(states), 1, 1, -1)
        return [(f"{name} {digest(states.shape[1:])}", View(whole, *rank.share(1)))]
    by_head = [(part, run.movedim(1 + axis, 1)) for part, run in runs]
    return [
        (part, View(run.view(len(run), 1, run.shape[1], -1), *rank.share(run.shape[1])))
        for part, run in by_head
    ]


def state_cache(pool: Any, rank: Rank) -> Cache:
    """Of a MambaPool, which has one slot for each request."""
    if type(pool) is not memory_pool.MambaPool:
        raise Unsupported(f"the state {type(pool).__name__}")
    views: Views = {}
    for name, states, axis, layer in pool._iter_transfer_state_entries():
        parts = views.setdefault(layer, {})
        for part, view in _state_views(
            pool, SSM if name == "temporal" else name, states, axis, rank
        ):
            while part in parts:  # A layer may have several convolutions.
                part += "+"
            parts[part] = view
    return Cache("state", views, STATE)
