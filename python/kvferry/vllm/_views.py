"""What the modules that describe a worker's cache have in common."""

from dataclasses import dataclass
from typing import Any


class Unsupported(ValueError):
    """The engine keeps its cache in a way that the connector cannot describe."""

    def __init__(self, what: str, fix: str = "use another connector for this model") -> None:
        super().__init__(f"KvferryConnector does not support {what}; {fix}")

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueError, self.args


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
