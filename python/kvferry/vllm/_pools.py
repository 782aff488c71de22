"""Sorts a worker's layers into pools."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec

import kvferry
from kvferry.vllm._attention import attention_views, model_heads
from kvferry.vllm._handoff import Layers
from kvferry.vllm._messages import Span
from kvferry.vllm._recurrent import recurrent_views
from kvferry.vllm._views import Rank, Unsupported, View

_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass
class Layout:
    """The layers of one family and cache group that have the same parts and heads."""

    group: int
    family: str
    split: int  # How many pages one of the scheduler's blocks is: the kernels may want smaller.
    page_size: int
    drafts: bool  # Whether they are the drafter's.
    views: dict[int, dict[str, View]] = field(default_factory=dict)  # By layer, then by part.
    caches: list[Any] = field(default_factory=list)  # vLLM's own tensors.

    @property
    def layers(self) -> Layers:
        return Layers(self.family, sum(1 << number for number in self.views))

    def register(self, agent: kvferry.Agent, model: str, rank: int, ranks: int) -> kvferry.Pool:
        layers = list(self.views.values())
        parts = layers[0]
        return agent.register(
            f"{model} {self.family}",
            {part: [layer[part].array for layer in layers] for part in parts},
            shard={
                part: kvferry.Shard(
                    layers=list(self.views), first_head=v.first_head, total_heads=v.total_heads
                )
                for part, v in parts.items()
            },
            rank=rank,
            ranks=ranks,
            dtype={part: view.dtype for part, view in parts.items() if view.dtype},
            scales={
                part: [layer[part].scales for layer in layers]
                for part, view in parts.items()
                if view.scales
            },
        )

    def pages(self, span: Span) -> Any:
        if self.split == 1:
            return span.blocks
        blocks = numpy.array(span.blocks, numpy.int64)
        return (blocks[:, None] * self.split + numpy.arange(self.split)).ravel()

    def zero_around(self, span: Span) -> None:
        """Zeroes the pages of a load's first and last block that its pull leaves alone.

        vLLM zeroes no block that it loads into. Another group's state may lie there and read as
        NaN, which attention kernels multiply into their output.
        """
        begin = max(span.first_token, span.skip_tokens)
        if self.split == 1 or begin >= span.tokens:
            return
        first, end = begin // self.page_size, -(-span.tokens // self.page_size)
        for start, stop in ((first - first % self.split, first), (end, end + -end % self.split)):
            if start < stop:
                page = span.blocks[start // self.split] * self.split + start % self.split
                for cache in self.caches:
                    cache[page : page + stop - start].zero_()


def _family_and_number(name: str) -> tuple[str, int]:
    """Takes "model.layers.7.attn" apart, in a way that no other layer or rank affects."""
    match = _NUMBER.search(name)
    return (name, 0) if match is None else (_NUMBER.sub("*", name, count=1), int(match[0]))


def describe(config: Any, cache: Any, tensors: Mapping[str, Any], rank: Rank) -> list[Layout]:
    """Takes a worker's VllmConfig, KVCacheConfig and tensors by layer, or raises Unsupported."""
    modules = config.compilation_config.static_forward_context
    total_heads = model_heads(config.model_config)
    drafter = getattr(config.speculative_config, "draft_model_config", None)
    draft_heads = None if drafter is None else model_heads(drafter)
    layouts: dict[object, Layout] = {}
    for index, group in enumerate(cache.kv_cache_groups):
        for name, spec in group.kv_cache_specs.items():
            if name not in modules:
                raise Unsupported(f"the cache {name}, which belongs to no layer")
            layer, tensor = modules[name], tensors[name]
            if layer.kv_sharing_target_layer_name:
                continue
            if isinstance(spec, MambaSpec):
                views = recurrent_views(name, layer, spec, rank)
                block_size = 1
            elif isinstance(spec, AttentionSpec):
                heads = draft_heads if layer.is_draft_layer else total_heads
                views = attention_views(name, layer, spec, tensor, rank, heads)
                block_size = group.block_size
            else:
                raise Unsupported(f"a cache of the kind {type(spec).__name__} (in {name})")

            pages, page_size = next(iter(views.values())).array.shape[:2]
            split, rest = divmod(block_size, page_size)
            if rest or pages < cache.num_blocks * split:
                raise Unsupported(
                    f"{pages} pages of {page_size} slots for {cache.num_blocks} blocks of "
                    f"{block_size} (in {name})"
                )
            family, number = _family_and_number(name)
            form = tuple((p, v.first_head, v.total_heads, v.dtype) for p, v in views.items())
            key = index, family, split, page_size, getattr(layer, "is_draft_layer", False)
            layout = layouts.setdefault((key, form), Layout(*key))
            layout.views[number] = views
            layout.caches.append(tensor)
    return list(layouts.values())
