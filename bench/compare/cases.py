"""What is moved: pools, tables and contents, in plain NumPy."""

from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DIM = 128
LAYERS = 32
POISON = 0xA5
# By Hurray's name: the type itself, and the integer that holds its bits.
TYPES: dict[str, tuple[Any, Any]] = {
    "bfloat16": (ml_dtypes.bfloat16, np.uint16),
    "float8_e4m3": (ml_dtypes.float8_e4m3fn, np.uint8),
}
AXES = "RLKPSHD"  # Rank, layer, key or value, page, slot, head, dim.
SEPARATE, HEAD_MAJOR, TOKEN_MAJOR = "RLKPSHD", "RLPKHSD", "RLPKSHD"


@dataclass(frozen=True)
class Pool:
    """The pools of all ranks, one after another."""

    order: str
    page_size: int = 16
    tp: int = 1
    dtype: str = "bfloat16"
    seed: int | None = 1  # Shuffles the table. None leaves the pages in order.


@dataclass(frozen=True)
class Case:
    name: str
    source: Pool
    destination: Pool
    heads: int
    tokens: int
    layers: int = LAYERS

    def target(self, transport: str) -> float:
        """For kvferry's rate over the better peer's."""
        short = self.piece_bytes <= 32 << 10
        return (2 if short else 1.2) if transport == "tcp" else (2.5 if short else 1.5)

    @property
    def converts(self) -> bool:
        return replace(self.source, seed=0) != replace(self.destination, seed=0)

    def staged(self) -> "Case":
        """The part that a library without a converter can do: whole pages, into a buffer."""
        if not self.converts:
            return self
        return replace(self, destination=replace(self.source, seed=None))

    def unstaged(self) -> "Case":
        """The rest, from that buffer into the destination."""
        return replace(self, source=self.staged().destination)

    def shape(self, pool: Pool) -> list[int]:
        pages = self.tokens // pool.page_size
        extents = [pool.tp, self.layers, 2, pages, pool.page_size, self.heads // pool.tp, DIM]
        return [extents[AXES.index(axis)] for axis in pool.order]

    def nbytes(self, pool: Pool) -> int:
        return int(np.prod(self.shape(pool)) * np.dtype(TYPES[pool.dtype][1]).itemsize)

    def view(self, pool: Pool, memory: Array) -> Array:
        """The elements' bits, with the axes in the order of AXES."""
        stored: Array = memory.view(TYPES[pool.dtype][1]).reshape(self.shape(pool))
        return stored.transpose([pool.order.index(axis) for axis in AXES])

    def table(self, pool: Pool) -> Array:
        pages = self.tokens // pool.page_size
        if pool.seed is None:
            return np.arange(pages)
        return np.random.default_rng(pool.seed).permutation(pages)

    @property
    def piece_count(self) -> int:
        """How many contiguous runs the source's pages are."""
        return int(np.prod(self.shape(self.source)[: self.source.order.index("P") + 1]))

    @property
    def piece_bytes(self) -> int:
        return self.nbytes(self.source) // self.piece_count

    def piece_numbers(self, pool: Pool) -> Array:
        """Where each piece of the request lies, counted in pieces."""
        table = self.table(pool)
        starts = np.arange(0, self.piece_count, len(table))
        return (starts[:, None] + table).ravel()

    def runs(self) -> tuple[Array, Array, Array]:
        """Source offsets, destination offsets and lengths, with neighbours merged."""
        source, destination = self.piece_numbers(self.source), self.piece_numbers(self.destination)
        apart = (np.diff(source) != 1) | (np.diff(destination) != 1)
        firsts = np.flatnonzero(np.r_[True, apart])
        counts = np.diff(np.r_[firsts, len(source)])
        size = self.piece_bytes
        return source[firsts] * size, destination[firsts] * size, counts * size

    def _values(self, pool: Pool, layer: int) -> Array:
        """One layer's finite values as the pool stores them: [R, K, P, S, H, D], in token order."""
        kind, bits = TYPES[self.source.dtype]
        words = 2 * self.tokens * self.heads * DIM * np.dtype(bits).itemsize // 8
        values = np.random.SFC64(layer).random_raw(words).view(bits)
        values = values & 0xF7 if bits is np.uint8 else values & 0x87FF | 0x3C00
        if pool.dtype != self.source.dtype:
            every = np.arange(np.iinfo(bits).max + 1, dtype=bits).view(kind)
            to_kind, to_bits = TYPES[pool.dtype]
            with np.errstate(all="ignore"):
                values = every.astype(np.float32).astype(to_kind).view(to_bits)[values]
        paged: Array = values.reshape(2, -1, pool.page_size, pool.tp, self.heads // pool.tp, DIM)
        return np.moveaxis(paged, 3, 0)

    def fill(self, memory: Array) -> None:
        view, table = self.view(self.source, memory), self.table(self.source)
        for layer in range(self.layers):
            view[:, layer][:, :, table] = self._values(self.source, layer)

    def check(self, memory: Array) -> None:
        view, table = self.view(self.destination, memory), self.table(self.destination)
        for layer in range(self.layers):
            wanted = self._values(self.destination, layer)
            if not np.array_equal(view[:, layer][:, :, table], wanted):
                raise ValueError(f"wrong bytes arrived in layer {layer}")


def all_cases(mebibytes: int) -> list[Case]:
    """The cases, for requests of this size in bfloat16. It must be a multiple of 8."""
    head_tokens = (mebibytes << 20) // (LAYERS * 2 * DIM * 2)

    def pieces(name: str, page_size: int, heads: int = 1) -> Case:
        pool = Pool(SEPARATE, page_size)
        return Case(f"{name} pieces", pool, replace(pool, seed=2), heads, head_tokens // heads)

    def convert(name: str, source: Pool, destination: Pool) -> Case:
        return Case(name, source, replace(destination, seed=2), 8, head_tokens // 8)

    # CollectiveX's workload: vLLM keeps 256 tokens of all layers in one row of 1.44 MB.
    rows, row_count = Pool(HEAD_MAJOR, 256), (mebibytes << 20) // (2 * 11 * 256 * DIM * 2)
    plain, narrow = Pool(HEAD_MAJOR), Pool(HEAD_MAJOR, dtype="float8_e4m3")
    return [
        pieces("256 B", 1),
        pieces("4 KiB", 16),
        pieces("32 KiB", 128),
        pieces("128 KiB", 64, heads=8),
        *[pieces("1 MiB", 512, heads=8)] * (mebibytes % 64 == 0),
        Case("DeepSeek-V4 rows", rows, replace(rows, seed=2), 11, row_count * 256, layers=1),
        convert("head-major to token-major", plain, Pool(TOKEN_MAJOR)),
        convert("TP4 to TP1", Pool(TOKEN_MAJOR, tp=4), Pool(TOKEN_MAJOR)),
        convert("pages of 16 to 64", plain, Pool(HEAD_MAJOR, 64)),
        convert("bfloat16 to fp8", plain, narrow),
        convert("fp8 to bfloat16", narrow, plain),
    ]
