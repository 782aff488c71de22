"""The view of a cache whose inside is not known: each page is one record of bytes.

Its part is named after all that could change the meaning of those bytes. A pull takes only parts
of the same name, so the record moves between workers that are alike, and is refused otherwise.
"""

import dataclasses
from typing import Any

import torch
import vllm

from kvferry._engines.identity import digest
from kvferry._engines.views import Rank, View
from kvferry.vllm._views import TokenShare


def _class_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def _fingerprint(layer: Any) -> list[float]:
    """Stands for the layer's own scales. A pull refuses integers whose scales differ."""
    scales = [getattr(layer, name, None) for name in ("_k_scale", "_v_scale")]
    values = [scale.flatten().tolist() for scale in scales if scale is not None]
    return [1.0 + int(digest(values), 16) % 2**23]


def record_views(
    layer: Any, spec: Any, cache: Any, rank: Rank, tokens: TokenShare
) -> dict[str, View]:
    """Takes vLLM's tensor `[page, head, slot, content]`."""
    pages = cache.view(torch.uint8)
    heads, slots, content = pages.shape[1:]
    fields = {field.name: str(getattr(spec, field.name)) for field in dataclasses.fields(spec)}
    fields.pop("page_size_padded", None)  # It follows from the other layers on this rank.
    likeness = [
        _class_of(layer),
        _class_of(getattr(layer, "impl", None)),
        getattr(layer, "uses_shuffled_layout", None),
        fields,
        heads > 1 and slots > 1 and pages.stride(1) > pages.stride(2),
        [tokens.ranks, tokens.block],
    ]
    part = (
        f"records of {layer.get_attn_backend().get_name()} in vLLM {vllm.__version__}, "
        f"{heads}x{slots}x{content} bytes, {digest(likeness)}"
    )
    # Ranks that split the tokens hold different records, as if those were different heads.
    replicated = getattr(spec, "max_tp_shards", None) == 1
    share = (Rank(tokens.rank, tokens.ranks) if replicated else rank).share(heads)
    return {part: View(pages.unsqueeze(1), *share, dtype="uint8", scales=_fingerprint(layer))}
