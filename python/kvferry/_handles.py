"""Handles on offers and pulls."""

import asyncio
import contextlib
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, cast

from kvferry import _arguments, _callbacks, _core
from kvferry._arrays import Array
from kvferry._errors import Error
from kvferry._waiting import wait_in_slices

Core = TypeVar("Core", _core.Offer, _core.Transfer)
Result = TypeVar("Result")
Self = TypeVar("Self", bound="_Handle[Any, Any]")
OfferEnd = Literal["released", "expired", "revoked"]
Mode = Literal["relocate", "convert"]
Transport = Literal["shm", "cuda-ipc", "rdma", "tcp", "grpc"]


@dataclass(frozen=True)
class Waits:
    """Seconds that a pull spent waiting for each thing."""

    connection: float = 0  # A session with a source, or a silent source.
    offer: float = 0  # A grant, or layers that were not ready.
    credit: float = 0  # Its turn, while other pulls had the link.
    link: float = 0  # Its own bytes on their way.
    device: float = 0  # The GPU or the copy threads, and the caller's stream.


@dataclass(frozen=True)
class Report:
    """How a pull went. `mode`, `reason` and `transport` are its costliest source's."""

    mode: Mode
    reason: str  # Why that mode, for people.
    transport: Transport | Literal["file", ""]  # Empty where no source had to be contacted.
    bytes: int  # On the wire: each head once, in the narrower type.
    seconds: float  # From the call to the final state.
    sources: int  # How many ranks were read from.
    tokens: int  # Where the request's tokens end.
    waits: Waits = Waits()


def report_of(fields: tuple[Any, ...]) -> Report:
    figures, waits = fields
    values: tuple[Any, ...] = (*figures, Waits(*waits))
    return Report(*values)


class _Handle(ABC, Generic[Core, Result]):
    __slots__ = ("__weakref__", "_core", "_id")

    def __init__(self, core: Core) -> None:
        self._core: Core = core
        self._id = core.id

    def done(self) -> bool:
        """Whether the final state has been reached, so that `wait` returns at once."""
        return self._core.done()

    @property
    def label(self) -> str:
        return self._core.label

    @abstractmethod
    def wait(self, timeout: float | None = None) -> Result: ...

    @abstractmethod
    def _stop(self) -> None: ...

    def add_done_callback(self: Self, function: Callable[[Self], object]) -> None:
        """Calls `function(self)` once it is done, on a thread that all callbacks share."""
        if not callable(function):
            raise _arguments.wrong_type("function", "callable", function)
        _callbacks.add(self._core, lambda: function(self))

    def __await__(self) -> Generator[Any, None, Result]:
        """As `wait`. If cancelled, it stops the work, and raises only once the pages are safe."""
        return self._result().__await__()

    async def _result(self) -> Result:
        await self._until_done()
        return self.wait()

    async def _until_done(self) -> None:
        if self.done():
            return
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(done.set)

        self.add_done_callback(wake)
        cancelled = None
        while not done.is_set():
            try:
                await done.wait()
            except asyncio.CancelledError as error:
                cancelled = error
                self._stop()
        if cancelled is not None:
            self._discard_result()
            raise cancelled

    def _discard_result(self) -> None:
        with contextlib.suppress(Error):
            self.wait()  # So that `finished` does not return it.

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        """Stops the work if it is under way. The pages are safe after the block."""
        self._stop()
        await self._until_done()
        self._discard_result()

    def __eq__(self, other: object) -> bool:
        return self._id == other._id if isinstance(other, _Handle) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        try:
            state = "done" if self.done() else "under way"
        except Error:
            state = "of the parent process"
        return f"<kvferry.{type(self).__name__} {self.label or self._id!r}, {state}>"


class Offer(_Handle[_core.Offer, OfferEnd]):
    """Pages that are promised unchanged. Dropping the handle does nothing."""

    __slots__ = ("_current_stream",)

    def __init__(self, core: _core.Offer, current_stream: Callable[[], int | None]) -> None:
        super().__init__(core)
        self._current_stream = current_stream

    @property
    def ticket(self) -> str:
        """Names the offer and its agent. Whoever holds it can read the pages."""
        return self._core.ticket

    @property
    def first_token(self) -> int:
        return self._core.first_token

    @property
    def tokens(self) -> int:
        return self._core.tokens

    def wait(self, timeout: float | None = None) -> OfferEnd:
        """Blocks until the pages are free to reuse, and says how the offer ended.

        After `timeout` seconds it raises TimeoutError, and the offer goes on.
        """
        end = wait_in_slices(self._core.wait_for, timeout)
        if end is None:
            raise TimeoutError(f"the offer still holds after {timeout} s")
        return cast(OfferEnd, end)

    def revoke(self) -> None:
        """Ends the offer early, without blocking. Only `wait` says the pages are free."""
        self._core.revoke()

    _stop = revoke

    def mark_ready(self, layers: int, *, stream: int | _arguments.CudaStream | None = None) -> None:
        """Says that the pool's lowest `layers` layers are now written."""
        after = _arguments.stream(stream, self._current_stream)
        self._core.mark_ready(_arguments.int32("layers", layers), after)

    def extend(
        self,
        pages: Sequence[int] | Array,
        ready_tokens: int,
        *,
        stream: int | _arguments.CudaStream | None = None,
    ) -> None:
        """Says that the tokens before `ready_tokens` are now written, and renews the lease.

        `pages` is the whole block table so far. Entries that were ready cannot change.
        """
        after = _arguments.stream(stream, self._current_stream)
        self._core.extend(pages, _arguments.int64("ready_tokens", ready_tokens), after)

    def claimed(self) -> bool:
        """Whether every pulling rank has asked for it or released it. Does not block."""
        return self._core.claimed()

    def delivered(self) -> bool:
        """Whether it has ended, and every rank released it after a pull that succeeded."""
        return self._core.delivered()


class Transfer(_Handle[_core.Transfer, Report]):
    """One pull. Dropping the handle does nothing."""

    __slots__ = ()

    def wait(self, timeout: float | None = None) -> Report:
        """Blocks until the pull is final, and raises kvferry.Error if it failed.

        Either way its pages are never written again. After `timeout` seconds it
        raises TimeoutError, and the pull goes on.
        """
        fields = wait_in_slices(self._core.wait_for, timeout)
        if fields is None:
            raise TimeoutError(f"the pull is still under way after {timeout} s")
        return report_of(fields)

    def wait_layer(self, layer: int, timeout: float | None = None) -> None:
        """Blocks until the layer with this number in the model has arrived.

        Its values are then right, and are not written again. Raises as `wait` does.
        """
        number = _arguments.int32("layer", layer)
        if not wait_in_slices(lambda seconds: self._core.wait_layer(number, seconds), timeout):
            raise TimeoutError(f"layer {layer} has not arrived after {timeout} s")

    def cancel(self) -> None:
        """Asks the pull to stop, without blocking. Only `wait` says the pages are safe."""
        self._core.cancel()

    _stop = cancel


# So that `Agent.finished` gives the very objects that the caller still holds.
_live: weakref.WeakValueDictionary[int, Offer | Transfer] = weakref.WeakValueDictionary()


def offer_handle(
    core: _core.Offer, current_stream: Callable[[], int | None] = lambda: None
) -> Offer:
    return cast(Offer, _live.setdefault(core.id, Offer(core, current_stream)))


def transfer_handle(core: _core.Transfer) -> Transfer:
    return cast(Transfer, _live.setdefault(core.id, Transfer(core)))


def ticket(issuer: str, name: str) -> str:
    """The ticket that the pool with this issuer gives, or will give, the offer of this name."""
    return _core.ticket(_arguments.text("issuer", issuer), _arguments.text("name", name))
