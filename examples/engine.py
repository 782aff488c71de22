"""An engine's side of kvferry: prefill at TP4 in vLLM's layout, and decode at TP2 in SGLang's.

docs/engine.md walks through it. A real engine has a process for each rank.
"""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

import kvferry

Array = NDArray[np.float16]
MODEL, LAYERS, HEADS, DIM, SLOTS = "toy@1", 2, 8, 16, 512


def forward(prompt: Sequence[int]) -> Array:
    """Stands in for the model. The axes are [part, layer, token, head, dim]."""
    tokens = [np.random.default_rng(token).random((2, LAYERS, HEADS, DIM)) for token in prompt]
    return np.stack(tokens, axis=2).astype(np.float16)


def vllm_cache(heads: int) -> Array:
    memory = np.zeros((LAYERS, SLOTS // 16, heads, 16, 2, DIM), np.float16)
    return memory.transpose(4, 0, 1, 3, 2, 5)  # To [part, layer, page, slot, head, dim].


def sglang_cache(heads: int) -> Array:
    memory = np.zeros((2, LAYERS, SLOTS, heads, DIM), np.float16)
    return memory[:, :, :, None]  # Pages of one token.


class Rank:
    def __init__(self, agent: kvferry.Agent, cache: Array, rank: int, ranks: int) -> None:
        self.cache = cache
        self.heads = slice(rank * HEADS // ranks, (rank + 1) * HEADS // ranks)
        self.pool = agent.register(
            model=MODEL,
            parts={"key": list(cache[0]), "value": list(cache[1])},
            shard=kvferry.Shard(first_head=self.heads.start, total_heads=HEADS),
            rank=rank,
            ranks=ranks,
        )

    def slots(self, pages: list[int], tokens: int) -> tuple[NDArray[np.int64], ...]:
        entry, slot = np.divmod(np.arange(tokens), self.pool.page_size)
        return np.array(pages)[entry], slot


class Engine:
    def __init__(self, stack: ExitStack, caches: list[Array]) -> None:
        self.ranks = [
            Rank(stack.enter_context(kvferry.Agent()), cache, rank, len(caches))
            for rank, cache in enumerate(caches)
        ]
        self.page_size = self.ranks[0].pool.page_size
        self.free = list(range(SLOTS // self.page_size))

    def allocate(self, tokens: int) -> list[int]:
        return [self.free.pop() for _ in range(0, tokens, self.page_size)]

    def compute(self, prompt: Sequence[int], pages: list[int], start: int = 0) -> None:
        values = forward(prompt[start:])
        for rank in self.ranks:
            page, slot = rank.slots(pages, len(prompt))
            rank.cache[:, :, page[start:], slot[start:]] = values[:, :, :, rank.heads]

    def check(self, prompt: Sequence[int], pages: list[int]) -> None:
        for rank in self.ranks:
            page, slot = rank.slots(pages, len(prompt))
            assert (rank.cache[:, :, page, slot] == forward(prompt)[:, :, :, rank.heads]).all()

    async def free_after(self, offers: list[kvferry.Offer], pages: list[int]) -> None:
        for offer in offers:
            await offer  # Released, expired or revoked: no peer reads the pages any more.
        self.free += pages

    async def load(self, tickets: list[str], pages: list[int], skip_tokens: int = 0) -> bool:
        async def pull(rank: Rank) -> kvferry.Report:
            return await rank.pool.pull(tickets, pages, skip_tokens=skip_tokens)

        # Wait for every rank, also when one fails, since the others still write.
        results = await asyncio.gather(*map(pull, self.ranks), return_exceptions=True)
        errors = [result for result in results if isinstance(result, BaseException)]
        for error in errors:
            if not isinstance(error, kvferry.Error) or error.code == "FAILED_PRECONDITION":
                raise error  # The deployment is wrong, and every request would fail.
        return not errors


async def one_request(prefill: Engine, decode: Engine, prompt: Sequence[int]) -> list[int]:
    pages = prefill.allocate(len(prompt))
    prefill.compute(prompt, pages)
    offers = [rank.pool.offer(pages, len(prompt)) for rank in prefill.ranks]
    freed = asyncio.create_task(prefill.free_after(offers, pages))
    tickets = [offer.ticket for offer in offers]  # The router carries these to decode.

    table = decode.allocate(len(prompt))
    assert await decode.load(tickets, table)
    await freed
    return table


async def lost_offer(prefill: Engine, decode: Engine, prompt: Sequence[int]) -> bool:
    pages, table = prefill.allocate(len(prompt)), decode.allocate(len(prompt))
    offers = [rank.pool.offer(pages, len(prompt)) for rank in prefill.ranks]
    offers[0].revoke()  # As when prefill needs its pages back.
    await offers[0]
    loaded = await decode.load([offer.ticket for offer in offers], table)
    await prefill.free_after(offers, pages)
    return loaded


async def in_chunks(prefill: Engine, decode: Engine, prompt: Sequence[int]) -> list[int]:
    pages, table = prefill.allocate(len(prompt)), decode.allocate(len(prompt))
    offers = [rank.pool.offer([], len(prompt), ready_tokens=0) for rank in prefill.ranks]
    loading = asyncio.create_task(decode.load([offer.ticket for offer in offers], table))
    for start in range(0, len(prompt), 32):
        done = min(start + 32, len(prompt))
        await asyncio.to_thread(prefill.compute, prompt[:done], pages, start)
        for offer in offers:
            offer.extend(pages, ready_tokens=done)
    await asyncio.gather(loading, prefill.free_after(offers, pages))
    return table


async def next_turn(
    prefill: Engine, decode: Engine, history: Sequence[int], known: int
) -> list[int]:
    pages, table = prefill.allocate(len(history)), decode.allocate(len(history))
    prefill.compute(history[:known], pages)  # Its prefix cache still has the first prompt.
    decode.compute(history, table)  # Decode has that and its own answer.
    offers = [rank.pool.offer(table, len(history)) for rank in decode.ranks]
    await prefill.load([offer.ticket for offer in offers], pages, skip_tokens=known)
    await decode.free_after(offers, table)
    return pages


async def main() -> None:
    with ExitStack() as stack:
        prefill = Engine(stack, [vllm_cache(HEADS // 4) for _ in range(4)])
        decode = Engine(stack, [sglang_cache(HEADS // 2) for _ in range(2)])
        prompt = range(40)
        decode.check(prompt, await one_request(prefill, decode, prompt))
        print("a cache went from TP4 to TP2")
        print("a revoked offer loads:", await lost_offer(prefill, decode, prompt))
        prompt = range(100, 200)
        decode.check(prompt, await in_chunks(prefill, decode, prompt))
        print("free pages on prefill:", len(prefill.free))
        history = range(200, 270)
        prefill.check(history, await next_turn(prefill, decode, history, known=32))
        print("the next turn's history is back on prefill")


if __name__ == "__main__":
    asyncio.run(main())
