"""Where a request's tokens lie in vLLM's cache groups, as the scheduler sees them."""

from typing import Any

from vllm.v1.core.single_type_kv_cache_manager import (
    ChunkedLocalAttentionManager,
    CircularBufferManager,
    FullAttentionManager,
    MambaManager,
    SlidingWindowManager,
)

from kvferry.vllm._messages import Span
from kvferry.vllm._views import Unsupported

_STATES = (MambaManager, CircularBufferManager)  # A request has one block that matters.
_MANAGERS = (FullAttentionManager, SlidingWindowManager, ChunkedLocalAttentionManager, *_STATES)


def check_engine(config: Any, cache: Any) -> None:
    """Refuses a VllmConfig and a KVCacheConfig whose block tables mean something else."""
    if config.parallel_config.prefill_context_parallel_size > 1:
        raise Unsupported("prefill context parallelism", "set --prefill-context-parallel-size to 1")
    for group in cache.kv_cache_groups:
        kind = group.manager_cls.__name__
        if group.manager_cls not in _MANAGERS:
            raise Unsupported(f"a cache group that {kind} manages")
        if group.host_resident or not group.enable_kv_transfer:
            raise Unsupported(f"a cache group of {kind} that lies outside the device's pool")


class Groups:
    """Turns the block tables of a KVCacheManager into spans."""

    def __init__(self, config: Any, cache: Any, cache_manager: Any) -> None:
        self._managers = cache_manager.coordinator.single_type_managers
        self._null = cache_manager.block_pool.null_block.block_id
        kinds = {type(manager) for manager in self._managers}
        specs = [spec for group in cache.kv_cache_groups for spec in group.distinct_specs]
        # Whether the cache is right for one count of tokens alone.
        self.stateful = not kinds.isdisjoint(_STATES) or any(s.tokens_per_state != 1 for s in specs)
        # vLLM rebuilds these windows after a local prefix hit, unless a load brings them whole.
        self._replayed = [group.prefix_replay_tokens > 0 for group in cache.kv_cache_groups]
        self.plain = len(self._managers) == 1 and kinds == {FullAttentionManager}
        # A load brings a recurrent state whole, so only attention needs a local prefix hit.
        others = [type(each) for each in self._managers if type(each) is not MambaManager]
        self.loads_all_but_attention = MambaManager in kinds and others == [FullAttentionManager]
        # Decode computes the end of the prompt itself, to get logits.
        self.tail: int = max(1, config.num_reprefillable_tokens)
        # Prefill must then stop short of that end: a state cannot be rewound, a window has
        # dropped its oldest block, and a drafter has written guesses.
        self.stops_short = (
            self.stateful or kinds != {FullAttentionManager} or config.num_reprefillable_tokens > 0
        )

    @staticmethod
    def _state(manager: Any, table: list[int], tokens: int) -> Span:
        # Blocks before it hold older states, and those after it are for speculation.
        moves = isinstance(manager, MambaManager) and manager.prefix_caching
        index = (tokens - 1) // manager.block_size if moves else 0
        return Span(table[index : index + 1], 1)

    def to_offer(self, tables: tuple[list[int], ...], tokens: int) -> list[Span] | None:
        """All that a finished request still has of its first `tokens`. None if too little."""
        spans = []
        for manager, table in zip(self._managers, tables, strict=True):
            if isinstance(manager, _STATES):
                span = self._state(manager, table, tokens)
                # The state moves on with every step, so it must be in the last such block.
                latest = table[: len(table) - getattr(manager, "num_speculative_blocks", 0)][-1:]
                needed, found = 1, span.blocks if span.blocks == latest else []
            else:
                end = -(-tokens // manager.block_size)
                start = manager.get_num_skipped_tokens(tokens) // manager.block_size
                span = Span(table[:end], tokens, start * manager.block_size)
                needed, found = end - start, table[start:end]
            if len(found) < needed or self._null in found:
                return None
            spans.append(span)
        return spans

    def to_load(
        self,
        request_id: str,
        tables: tuple[list[int], ...],
        local: int,
        tokens: int,
        offered: list[int],
    ) -> list[Span]:
        """What is missing between `local` and `tokens`. `offered` is each group's first token."""
        spans = []
        groups = zip(self._managers, tables, offered, self._replayed, strict=True)
        for manager, table, available, replayed in groups:
            if isinstance(manager, _STATES):
                spans.append(self._state(manager, table, tokens))
                continue
            size = manager.block_size
            window = manager.get_num_skipped_tokens(tokens)
            # From the start of the window's first block, as later prefix hits will read all of it.
            first = min(window, max(window // size * size, available))
            if first % size and first > local:
                # Prefill's smaller blocks have dropped that start. Counting the block as already
                # cached is how vLLM keeps one out of the prefix cache.
                manager.num_cached_block[request_id] = first // size + 1
            spans.append(Span(table[: -(-tokens // size)], tokens, first, 0 if replayed else local))
        return spans

    def invalid_blocks(self, spans: list[Span]) -> list[int]:
        """The blocks to report if a load fails, where vLLM can recompute from a list of them.

        With several groups it raises, and with a window it would trust the dropped blocks before
        the first one. There the request's id alone reports the failure.
        """
        if not self.plain:
            return []
        return spans[0].blocks[spans[0].skip_tokens // self._managers[0].block_size :]
