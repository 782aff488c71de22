"""Hurray's block-paged layout: a pool of pages, and each sequence's block table."""

import array
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from kvferry import _arguments, _core
from kvferry.hurray import _errors

Role = Literal["key", "value"] | None
_ROLES: tuple[Role, ...] = ("key", "value", None)
_NO_LAYER = 2**32 - 1


@dataclass(frozen=True)
class Paging:
    page_size: int
    pages: int
    role: Role
    layer: int | None
    block_tables: list[list[int]]  # By sequence.


def paging_of(descriptor: _core.Descriptor, buffers: Sequence[memoryview]) -> Paging | None:
    if descriptor.paging is None:
        return None
    page_size, pages, role, layer, width = descriptor.paging
    entries, starts = (array.array("I" if width == 4 else "Q", bytes(b)) for b in buffers[1:3])
    tables = [entries[start:end].tolist() for start, end in itertools.pairwise(starts)]
    return Paging(page_size, pages, _ROLES[role], layer, tables)


def describe(
    pool: _core.Tensor, tables: Iterable[Iterable[int]], tokens: int, role: Role, layer: int | None
) -> tuple[_core.Descriptor, bytes, bytes]:
    """The descriptor, and the buffers that follow the pool's."""
    if len(pool.descriptor.shape) != 4 or not pool.is_contiguous:
        raise _errors.invalid("pages must be contiguous, with the axes [page, slot, head, dim]")
    if role not in _ROLES:
        raise _errors.invalid(f'role must be "key", "value" or None, not {role!r}')
    rows = [[_arguments.int64("a page", page, 0, 2**32) for page in table] for table in tables]
    entries = array.array("I", itertools.chain.from_iterable(rows))
    starts = array.array("I", itertools.accumulate(map(len, rows), initial=0))
    descriptor = _core.paged_descriptor(
        pool,
        _arguments.int64("tokens", tokens, 0),
        len(entries),
        len(rows),
        _ROLES.index(role),
        _NO_LAYER if layer is None else _arguments.int64("layer", layer, 0, _NO_LAYER),
    )
    return descriptor, entries.tobytes(), starts.tobytes()
