"""The description of one layer's cache on one rank."""

from dataclasses import dataclass
from typing import Any


class Unsupported(ValueError):
    """The engine keeps its cache in a way that the connector cannot describe."""

    def __init__(self, what: str, fix: str = "use another connector for this model") -> None:
        super().__init__(f"KvferryConnector does not support {what}; {fix}")

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueError, self.args


@dataclass(frozen=True)
class View:
    array: Any  # A tensor with the axes [page, slot, head, dim], or with dim split in two.
    first_head: int
    total_heads: int
    dtype: str | None = None  # What the bytes are, where the tensor's own type does not say.
    scales: list[float] | None = None


@dataclass(frozen=True)
class TokenShare:
    """A worker's tokens under decode context parallelism: every `ranks`-th run of `block`."""

    rank: int = 0
    ranks: int = 1
    block: int = 1

    def count(self, tokens: int) -> int:
        """How many of the first `tokens` it holds."""
        rounds, rest = divmod(tokens, self.ranks * self.block)
        return rounds * self.block + min(max(rest - self.rank * self.block, 0), self.block)


@dataclass(frozen=True)
class Rank:
    """A worker's place in its tensor-parallel group."""

    index: int
    size: int

    def share(self, heads: int, total: int | None = None) -> tuple[int, int]:
        """The first head and the total, given this rank's count. A smaller total means copies."""
        total = total or heads * self.size
        return self.index * total // self.size, total
