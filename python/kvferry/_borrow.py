"""Direct use: another process's pages, read where they lie."""

import contextlib

from kvferry import _core
from kvferry._errors import Error
from kvferry._parts import Shard
from kvferry.hurray._tensor import Tensor, wrap


def _tensor(view: _core.View) -> Tensor:
    _, bits = _core.element_type(view.dtype)
    return wrap(
        _core.tensor_from_view(
            view if bits >= 8 else view.as_bytes(), (view.device_kind, "standard")
        )
    )


def _shard(part: _core.Part) -> Shard:
    layers, first_head, total_heads, token_rank, token_ranks, token_block = part.shard
    return Shard(
        layers=layers or None,
        first_head=first_head,
        total_heads=total_heads or None,
        token_rank=token_rank,
        token_ranks=token_ranks,
        token_block=token_block,
    )


class Borrowed:
    """An offer's pages in the source's own memory, from `Agent.borrow`.

    It is a context manager. What was read is right only if a later `check`, or
    leaving the block, does not raise.

    Attributes:
        parts: By name, the source's whole pool as one read-only Hurray tensor per
            layer. A type of fewer than 8 bits comes as uint8.
        shards, scales: By name, as the source registered them.
        pages: The offer's block table. Entries before `first_token`'s page are -1.
    """

    mode = "direct"

    def __init__(self, core: _core.Borrowed) -> None:
        self._core = core
        parts = core.parts
        self.parts = {part.name: [_tensor(view) for view in part.views] for part in parts}
        self.shards = {part.name: _shard(part) for part in parts}
        self.scales = {part.name: part.scales for part in parts if part.scales}
        self.pages = core.pages
        self.tokens = core.tokens
        self.first_token = core.first_token

    def check(self) -> None:
        """Asks the source, and raises kvferry.Error unless the offer still holds."""
        self._core.check()

    def close(self) -> None:
        """Checks, then releases the offer."""
        self._core.close()

    def __enter__(self) -> "Borrowed":
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            with contextlib.suppress(Error):  # The block's own exception says more.
                self.close()
