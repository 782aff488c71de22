"""Direct use: another process's pages, read where they lie."""

import contextlib
from typing import Any

from kvferry import _core
from kvferry._arrays import DLPACK_TYPES
from kvferry._errors import Error
from kvferry._parts import Shard


class BorrowedArray:
    """One layer of one part, read-only, for `numpy.from_dlpack` or `torch.from_dlpack`.

    It keeps the mapping alive, and so does any array made from it.
    """

    def __init__(self, view: _core.View, dtype: str) -> None:
        self._view = view
        self.dtype = dtype
        self.shape = tuple(view.shape)

    def bits(self) -> "BorrowedArray":
        """The same memory as unsigned integers, since NumPy has no bfloat16 or fp8."""
        _, width = _core.element_type(self.dtype)
        return BorrowedArray(self._view, f"uint{max(width, 8)}")

    def _export(self) -> Any:
        packed_bytes = DLPACK_TYPES["uint8"]
        if self.dtype not in DLPACK_TYPES and _core.element_type(self.dtype)[1] > 8:
            raise BufferError(f"DLPack has no type for {self.dtype}")
        return self._view.export(DLPACK_TYPES.get(self.dtype, packed_bytes))

    def __dlpack__(self, **options: Any) -> Any:
        return self._export().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        device: tuple[int, int] = self._export().__dlpack_device__()
        return device

    def __repr__(self) -> str:
        return f"<kvferry.BorrowedArray {self.dtype}{list(self.shape)}>"


def _shard(part: _core.Part) -> Shard:
    layers, first_head, total_heads = part.shard
    return Shard(layers=layers or None, first_head=first_head, total_heads=total_heads or None)


class Borrowed:
    """An offer's pages in the source's own memory, from `Agent.borrow`.

    It is a context manager. What was read is right only if a later `check`, or
    leaving the block, does not raise.

    Attributes:
        parts: By name, the source's whole pool as one array per layer.
        shards, scales: By name, as the source registered them.
        pages: The offer's block table. Entries before `first_token`'s page are -1.
    """

    mode = "direct"

    def __init__(self, core: _core.Borrowed) -> None:
        self._core = core
        parts = core.parts
        self.parts = {
            part.name: [BorrowedArray(view, view.dtype) for view in part.views] for part in parts
        }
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
