"""Long-lived pools that caches are copied through.

A cache's own tensors would make a poor pool. They are new for each request, which would
then have to negotiate. A static cache overwrites them, and a sidecar cannot map them.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kvferry._agent import Agent
from kvferry._arrays import allocate
from kvferry._errors import Error
from kvferry._handles import Offer, Transfer
from kvferry._parts import Shard
from kvferry.transformers._caches import Tracks
from kvferry.transformers._tracks import States, Track


def _first(tracks: Tracks) -> Track:
    return next(iter(tracks.values()))


def _page_bytes(tracks: Tracks) -> int:
    track = _first(tracks)
    return len(tracks) * track.page_size * sum(form.nbytes for form in track.forms)


def synchronize(device: torch.device) -> None:
    """Waits for the copies that this thread has queued."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


class _Arena:
    """One pool, for tracks of one kind."""

    def __init__(
        self, agent: Agent, name: str, tracks: Tracks, pages: int, device: torch.device
    ) -> None:
        self.pages = pages
        self.nbytes = pages * _page_bytes(tracks)
        self.spans: set[Span] = set()
        self.arrays: dict[int, list[torch.Tensor]] = {}  # [page, slot, head, dim]
        # A tensor made in inference mode could not be written outside it.
        with torch.inference_mode(False):
            if device.type == "cuda":
                block = torch.empty(self.nbytes, dtype=torch.uint8, device=device)
            else:
                block = torch.frombuffer(allocate(self.nbytes), dtype=torch.uint8)
            for number, track in tracks.items():
                for form in track.forms:
                    size = pages * track.page_size * form.nbytes
                    array, block = block[:size].view(form.dtype), block[size:]
                    self.arrays.setdefault(number, []).append(
                        array.view(pages, track.page_size, form.heads, form.dim)
                    )
        synchronize(device)  # The memory's last owner may have work queued.
        self.pool = agent.register(
            name,
            dict(zip(_first(tracks).parts, zip(*self.arrays.values(), strict=True), strict=True)),
            shard=Shard(layers=list(self.arrays)),
            rank=0,
            ranks=1,
        )

    def find_gap(self, pages: int) -> range | None:
        start = 0
        for span in sorted(self.spans, key=lambda span: span.pages.start):
            if span.pages.start - start >= pages:
                break
            start = span.pages.stop
        return range(start, start + pages) if start + pages <= self.pages else None


@dataclass(eq=False)
class Span:
    """Consecutive pages for one request. A batch's rows follow each other as one long row."""

    arena: _Arena
    tracks: Tracks
    pages: range
    batch: int
    first_token: int
    row_tokens: int
    work: Offer | Transfer | None = None  # Holds the pages until it is final.
    in_use: bool = True

    @property
    def end_token(self) -> int:
        return self.first_token + self.batch * self.row_tokens

    @property
    def table(self) -> list[int]:
        return [-1] * (self.first_token // self.track.page_size) + list(self.pages)

    @property
    def track(self) -> Track:
        return _first(self.tracks)

    def states(self, number: int) -> States:
        start = self.pages.start * self.track.page_size + self.first_token % self.track.page_size
        return tuple(
            array.flatten(0, 1)
            .narrow(0, start, self.batch * self.row_tokens)
            .unflatten(0, (self.batch, self.row_tokens))
            .transpose(1, 2)
            for array in self.arena.arrays[number]
        )

    def reclaim(self) -> bool:
        """Whether the pages are free."""
        if self.in_use or (self.work is not None and not self.work.done()):
            return False
        if self.work is not None:
            with contextlib.suppress(Error):
                self.work.wait()  # Or the agent would keep the result for `finished`.
        return True


class Staging:
    """Has one pool for each kind of track, and replaces it with a larger one when it is full."""

    def __init__(
        self,
        agent: Agent,
        name: str,
        tracks: Tracks,
        device: torch.device,
        max_bytes: int | None,
    ) -> None:
        self._agent, self._name, self._device, self._max_bytes = agent, name, device, max_bytes
        self._groups: dict[object, Tracks] = {}
        for number, track in tracks.items():
            self._groups.setdefault(track.kind, {})[number] = track
        # The last of each list is current. The others last until their spans are free.
        self._arenas: dict[object, list[_Arena]] = {kind: [] for kind in self._groups}
        self._lock = threading.Lock()
        self._closed = False
        self._pid = os.getpid()

    @contextlib.contextmanager
    def reserve(self, batch: int, tokens: int) -> Iterator[list[Span]]:
        """A span for each kind, held to the end of the block and then by its `work`."""
        if os.getpid() != self._pid:  # The pools' memory is shared with the parent.
            raise Error(
                "FAILED_PRECONDITION",
                "this Ferry belongs to the process before the fork; start workers with spawn",
            )
        spans: list[Span] = []
        try:
            with self._lock:
                if self._closed:
                    raise Error("FAILED_PRECONDITION", "the Ferry is closed")
                self._reclaim()
                for tracks in self._groups.values():
                    spans.append(self._take(tracks, batch, tokens))
            yield spans
        finally:
            synchronize(self._device)
            with self._lock:
                for span in spans:
                    span.in_use = False
                self._reclaim()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for arenas in self._arenas.values():
                for arena in arenas:
                    arena.pool.close()
            self._reclaim()
            for arenas in self._arenas.values():
                arenas.clear()

    def _reclaim(self) -> None:
        for arenas in self._arenas.values():
            for arena in arenas:
                arena.spans = {span for span in arena.spans if not span.reclaim()}
            self._drop_idle(arenas, keep=1)

    @staticmethod
    def _drop_idle(arenas: list[_Arena], keep: int) -> None:
        for arena in arenas[: len(arenas) - keep]:
            if not arena.spans:
                arenas.remove(arena)
                arena.pool.close()

    def _take(self, tracks: Tracks, batch: int, tokens: int) -> Span:
        entries, size = _first(tracks).entries(tokens), _first(tracks).page_size
        count = -(-(entries.start % size + batch * len(entries)) // size)
        arenas = self._arenas[_first(tracks).kind]
        pages = arenas[-1].find_gap(count) if arenas else None
        if pages is None:
            self._grow(tracks, count)
            pages = range(count)
        span = Span(arenas[-1], tracks, pages, batch, entries.start, len(entries))
        span.arena.spans.add(span)
        return span

    def _grow(self, tracks: Tracks, least: int) -> None:
        arenas = self._arenas[_first(tracks).kind]
        pages = max(least, 2 * arenas[-1].pages if arenas else 0)
        if self._max_bytes is not None:
            page_bytes = _page_bytes(tracks)
            if self._spare_bytes(arenas) < least * page_bytes:
                for others in self._arenas.values():
                    self._drop_idle(others, keep=0)
            spare = self._spare_bytes(arenas)
            if spare < least * page_bytes:
                raise Error(
                    "RESOURCE_EXHAUSTED",
                    f"the cache needs {least * page_bytes} bytes more, but max_bytes leaves "
                    f"{spare}; wait for offers to end, or raise it",
                )
            # Half of what is left stays for the other kinds.
            share = spare if len(self._groups) == 1 else spare // 2
            pages = max(least, min(pages, share // page_bytes))
        self._drop_idle(arenas, keep=0)
        arenas.append(_Arena(self._agent, self._name, tracks, pages, self._device))

    def _spare_bytes(self, replaced: list[_Arena]) -> int:
        assert self._max_bytes is not None
        return self._max_bytes - sum(
            arena.nbytes
            for arenas in self._arenas.values()
            for arena in arenas
            if arena.spans or arenas is not replaced
        )
