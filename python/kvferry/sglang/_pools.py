"""A scheduler's caches as kvferry's pools, and where a request's tokens lie in each."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.static_kv_storage import kv_storage_of
from sglang.srt.runtime_context import attention_backends

import kvferry
from kvferry._engines.identity import digest
from kvferry._engines.views import Rank, View, head_counts
from kvferry.sglang import _caches
from kvferry.sglang._caches import INDEXER, STATE, WINDOW, Cache, Model, Unsupported

MAIN, METADATA = "kv", "metadata"


@dataclass(frozen=True)
class Track:
    """A cache, and its place among the lists of pages that SGLang hands to a backend."""

    cache: Cache
    page_size: int
    entry: int | None = None  # In `state_indices`.
    window: int | None = None
    drafts: bool = False

    @property
    def per_request(self) -> bool:
        """Whether it has one slot for a whole request."""
        return self.cache.pages in (STATE, METADATA)

    def span(self, tokens: int, whole_pages: bool = True) -> tuple[int, int]:
        """The first token and the end, as the pool counts them."""
        if self.per_request:
            return 0, 1
        first = max(0, tokens - self.window) if self.window else 0
        return first - first % self.page_size * whole_pages, tokens

    @functools.cached_property
    def _token_bytes(self) -> int:
        views = (view for parts in self.cache.views.values() for view in parts.values())
        return sum(int(view.array[0, 0].nbytes) for view in views)

    def size(self, tokens: int) -> int:
        """The bytes that this rank holds of a request."""
        return len(range(*self.span(tokens))) * self._token_bytes

    def table(self, tokens: int, pages: Any, states: Sequence[Any] | None, row: int) -> Any:
        """The block table. SGLang lists only a request's last pages, so the start is filled."""
        if self.cache.pages == METADATA:
            return [row]
        if self.entry is not None and states is not None:
            pages = numpy.ravel(states[self.entry])
        count = 1 if self.per_request else -(-tokens // self.page_size)
        return numpy.concatenate([numpy.full(count - len(pages), -1), pages])


class Metadata:
    """The first token and what goes with it. SGLang has a dozen tensors, and we one row."""

    def __init__(self, buffers: Any, addresses: Sequence[int]) -> None:
        tensors = {
            each.data_ptr(): each for each in vars(buffers).values() if torch.is_tensor(each)
        }
        columns = [tensors[address] for address in addresses]
        if not all(column.is_cpu for column in columns):
            raise Unsupported("metadata on a GPU, as SGLANG_MOONCAKE_CUSTOM_MEM_POOL asks")
        self._columns = [column.view(torch.uint8).numpy() for column in columns]
        self._ends = numpy.cumsum([column.shape[1] for column in self._columns])
        memory = kvferry.allocate(len(columns[0]) * int(self._ends[-1]))
        self._rows = numpy.frombuffer(memory, numpy.uint8).reshape(len(columns[0]), -1)
        part = f"row {digest([f'{column.dtype} {column.shape[1]}' for column in columns])}"
        self.cache = Cache(METADATA, {0: {part: View(self._rows[:, None, None], 0, 1)}}, METADATA)

    def pack(self, row: int) -> None:
        numpy.concatenate([column[row] for column in self._columns], out=self._rows[row])

    def unpack(self, row: int) -> None:
        pieces = numpy.split(self._rows[row], self._ends[:-1])
        for column, piece in zip(self._columns, pieces, strict=True):
            column[row] = piece


def _model_of(runner: Any, rank: Rank) -> Model:
    config = runner.model_config
    total = config.get_total_num_kv_heads()
    clear = {*head_counts(config.hf_text_config.to_dict())} <= {total}
    scales = {
        layer.layer_id: (float(layer.k_scale), float(layer.v_scale))
        for layer in runner.model.modules()
        if isinstance(layer, RadixAttention) and layer.k_scale is not None
    }
    return Model(rank, total if clear else None, sorted({*attention_backends()}), scales)


def describe(queue: Any, state_types: Sequence[Any], rank: Rank) -> list[Track]:
    """Takes a PrefillBootstrapQueue or a DecodePreallocQueue, or raises Unsupported."""
    kinds = [kind.value for kind in state_types]
    for kind in kinds:
        if kind not in (WINDOW, STATE, INDEXER) or (kind != INDEXER and kinds.count(kind) > 1):
            raise Unsupported(f"this model's state of the kind {kind}")
    scheduler, pool = queue.scheduler, queue.token_to_kv_pool
    model = _model_of(scheduler.tp_worker.model_runner, rank)
    caches = list(_caches.attention_caches(MAIN, pool, model))
    if STATE in kinds:
        caches.append(_caches.state_cache(scheduler.req_to_token_pool.mamba_pool, rank))
    storage = kv_storage_of(scheduler.req_to_token_pool, scheduler.token_to_kv_pool_allocator)
    window = next(iter(storage.retained_window_lengths().values()), None)

    tracks = []
    for cache in caches:
        if cache.pages is None or cache.pages in kinds:
            entry = kinds.index(cache.pages) if cache.pages else None
            tracks.append(
                Track(cache, pool.page_size, entry, window if cache.pages == WINDOW else None)
            )
        elif cache.views:
            raise Unsupported(f"the cache {cache.name}, for which SGLang lists no pages")
    if (draft := queue.draft_token_to_kv_pool) is not None:
        # Its pages have the target's numbers.
        runners = getattr(scheduler.draft_worker, "draft_worker", scheduler.draft_worker)
        runner = getattr(runners, "draft_runner", None)
        if runner is None and draft.dtype.itemsize == 1:
            raise Unsupported("an fp8 cache for this kind of draft model")
        drafter = (
            _model_of(runner, rank) if runner else dataclasses.replace(model, total_heads=None)
        )
        for cache in _caches.attention_caches("draft", draft, drafter):
            if cache.pages or draft.page_size != pool.page_size:
                raise Unsupported("a draft model with a sliding window, or pages of its own")
            tracks.append(Track(cache, pool.page_size, drafts=True))
    return tracks
