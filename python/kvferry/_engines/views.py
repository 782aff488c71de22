"""The description of a layer's cache on one rank, and the names of its parts."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import kvferry

KEY, VALUE, LATENT, SSM = "key", "value", "latent", "ssm"
_HEAD_COUNT = re.compile(r"(key_value|kv)_?heads?|heads?_kv|query_groups|attention_groups")


@dataclass(frozen=True)
class View:
    array: Any  # A tensor with the axes [page, slot, head, dim], or with dim split in two.
    first_head: int
    total_heads: int
    dtype: str | None = None  # What the bytes are, where the tensor's own type does not say.
    scales: list[float] | None = None


Views = dict[int, dict[str, View]]  # By layer, then by part.


@dataclass(frozen=True)
class Rank:
    """A worker's place in its tensor-parallel group."""

    index: int
    size: int

    def share(self, heads: int, total: int | None = None) -> tuple[int, int]:
        """The first head and the total, given this rank's count. A smaller total means copies."""
        total = total or heads * self.size
        return self.index * total // self.size, total

    def attention_share(self, heads: int, total: int | None) -> tuple[int, int]:
        """The same for a layer that has `total` KV heads, if the model is clear about that.

        Unless ranks are known to hold copies, each rank's heads count as its own. That is always
        right between equal TP sizes, and others are refused.
        """
        copies = heads == 1 and total and total < self.size and self.size % total == 0
        return self.share(heads, total if copies else None)


def head_counts(value: Any, key: str = "") -> Iterator[int]:
    """Every number of KV heads that a model's configuration names."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from head_counts(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from head_counts(item, key)
    elif type(value) is int and value > 0 and _HEAD_COUNT.search(key):
        yield value


def indexer_views(pages: Any, key_bytes: int, scale_bytes: int) -> dict[str, View]:
    """Of a sparse indexer's bytes `[page, byte]`: all of a page's keys, and then their scales."""
    slots = pages.shape[1] // (key_bytes + scale_bytes)
    runs = pages.split([slots * key_bytes, slots * scale_bytes], 1)
    return {
        part: View(run.unflatten(1, (slots, 1, -1)), 0, 1)
        for part, run in zip(("indexer_key", "indexer_scale"), runs, strict=True)
    }


def register(
    agent: kvferry.Agent, model: str, views: Views, rank: int, ranks: int, **tokens: int
) -> kvferry.Pool:
    """All layers of a part must have the same heads and type. `tokens` go to each Shard."""
    parts: dict[str, dict[int, View]] = {}
    for layer, its_views in views.items():
        for part, view in its_views.items():
            parts.setdefault(part, {})[layer] = view
    if not parts:
        return agent.register(model, {KEY: []}, shard=kvferry.Shard(), rank=rank, ranks=ranks)
    first = {part: next(iter(layers.values())) for part, layers in parts.items()}
    return agent.register(
        model,
        {part: [view.array for view in layers.values()] for part, layers in parts.items()},
        shard={
            part: kvferry.Shard(
                layers=list(parts[part]),
                first_head=view.first_head,
                total_heads=view.total_heads,
                **tokens,
            )
            for part, view in first.items()
        },
        rank=rank,
        ranks=ranks,
        dtype={part: view.dtype for part, view in first.items() if view.dtype},
        scales={
            part: [view.scales for view in layers.values()]
            for part, layers in parts.items()
            if first[part].scales
        },
    )
