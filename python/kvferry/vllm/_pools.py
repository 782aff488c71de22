"""Sorts a worker's layers into pools."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy
from vllm.v1.core.single_type_kv_cache_manager import CircularBufferManager
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec

import kvferry
from kvferry._engines.views import Rank, Views, register
from kvferry.vllm._attention import attention_views, model_heads
from kvferry.vllm._handoff import Layers
from kvferry.vllm._messages import Span
from kvferry.vllm._records import record_views
from kvferry.vllm._recurrent import recurrent_views
from kvferry.vllm._views import TokenShare, Unsupported

_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass
class Layout:
    """The layers of one family and cache group that have the same parts and heads."""

    group: int
    family: str
    block_size: int  # Of a Span's tokens, how many one of the scheduler's blocks stands for.
    split: int  # How many pages such a block is: the kernels may want smaller.
    page_size: int
    tokens: TokenShare | None  # None where only whole blocks can move.
    drafts: bool  # Whether they are the drafter's.
    views: Views = field(default_factory=dict)
    caches: list[Any] = field(default_factory=list)  # vLLM's own tensors.

    @property
    def layers(self) -> Layers:
        return Layers(self.family, sum(1 << number for number in self.views))

    def register(self, agent: kvferry.Agent, model: str, rank: int, ranks: int) -> kvferry.Pool:
        tokens = self.tokens or TokenShare()
        shard = {
            "token_rank": tokens.rank,
            "token_ranks": tokens.ranks,
            "token_block": tokens.block,
        }
        return register(agent, f"{model} {self.family}", self.views, rank, ranks, **shard)

    def in_pages(self, span: Span) -> Span:
        """The span as the pool counts it. A page that moves whole is one token there."""
        if self.split > 1:
            blocks = numpy.array(span.blocks, numpy.int64)
            pages: Any = (blocks[:, None] * self.split + numpy.arange(self.split)).ravel()
            span = replace(span, blocks=pages)
        if self.tokens is not None:
            return span
        return Span(
            span.blocks,
            -(-span.tokens // self.block_size) * self.split,
            span.first_token // self.block_size * self.split,
            span.skip_tokens // self.block_size * self.split,
        )

    def zero_around(self, span: Span) -> None:
        """Zeroes the pages of a load's first and last block that its pull leaves alone.

        vLLM zeroes no block that it loads into. Another group's state may lie there and read as
        NaN, which attention kernels multiply into their output.
        """
        begin = max(span.first_token, span.skip_tokens)
        if self.tokens is None or begin >= span.tokens:
            return
        before = begin // self.block_size * self.split, self.tokens.count(begin) // self.page_size
        after = (
            -(-self.tokens.count(span.tokens) // self.page_size),
            -(-span.tokens // self.block_size) * self.split,
        )
        for start, stop in (before, after):
            if start < stop:
                page = span.blocks[start // self.split] * self.split + start % self.split
                for cache in self.caches:
                    cache[page : page + stop - start].zero_()


def _family_and_number(name: str) -> tuple[str, int]:
    """Takes "model.layers.7.attn" apart, in a way that no other layer or rank affects."""
    match = _NUMBER.search(name)
    return (name, 0) if match is None else (_NUMBER.sub("*", name, count=1), int(match[0]))


def describe(
    config: Any, cache: Any, tensors: Mapping[str, Any], rank: Rank, context: TokenShare
) -> list[Layout]:
    """Takes a worker's VllmConfig, KVCacheConfig and tensors by layer, or raises Unsupported."""
    modules = config.compilation_config.static_forward_context
    drafter = getattr(config.speculative_config, "draft_model_config", None)
    own_heads = model_heads(config.model_config)
    draft_heads = own_heads if drafter is None else model_heads(drafter)
    layouts: dict[object, Layout] = {}
    for index, group in enumerate(cache.kv_cache_groups):
        share = context if group.dcp_sharded else TokenShare()
        ring = group.manager_cls is CircularBufferManager
        for name, spec in group.kv_cache_specs.items():
            if name not in modules:
                raise Unsupported(f"the cache {name}, which belongs to no layer")
            layer, tensor = modules[name], tensors[name]
            if layer.kv_sharing_target_layer_name:
                continue
            family, number = _family_and_number(name)
            known = None
            if isinstance(spec, MambaSpec):
                views, block_size, split = recurrent_views(name, layer, spec, rank), 1, 1
            elif isinstance(spec, AttentionSpec):
                heads = (draft_heads if layer.is_draft_layer else own_heads)(number)
                known = None if ring else attention_views(layer, spec, tensor, rank, heads)
                views = known or record_views(layer, spec, tensor, rank, share)
                block_size = 1 if ring else group.block_size * share.ranks
                split, rest = divmod(spec.num_states, tensor.shape[2])
                if rest or len(tensor) < cache.num_blocks * split:
                    raise Unsupported(
                        f"the shape {tuple(tensor.shape)} for {cache.num_blocks} blocks of "
                        f"{spec.num_states} (in {name})"
                    )
            else:
                raise Unsupported(f"a cache of the kind {type(spec).__name__} (in {name})")

            page_size = next(iter(views.values())).array.shape[1]
            form = tuple((p, v.first_head, v.total_heads, v.dtype) for p, v in views.items())
            tokens = share if known else None
            key = index, family, block_size, split, page_size, tokens, layer.is_draft_layer
            layout = layouts.setdefault((key, form), Layout(*key))
            layout.views[number] = views
            layout.caches.append(tensor)
    return list(layouts.values())
