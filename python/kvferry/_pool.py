"""A registered pool: the source of offers and the destination of pulls."""

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from kvferry import _arguments, _core
from kvferry._arguments import CudaStream, flag, int32, int64, number, optional, text, texts
from kvferry._arrays import Array
from kvferry._handles import Offer, Report, Transfer, offer_handle, report_of, transfer_handle

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class Pool:
    """One rank's KV memory for one cache group, made by `Agent.register`.

    It is a context manager. Only `save`, `load` and `close` block.
    """

    __slots__ = ("__weakref__", "_core", "_current_stream", "model", "page_size", "pages", "parts")

    def __init__(
        self,
        core: _core.Pool,
        current_stream: Callable[[], int | None],
        model: str,
        parts: Sequence[_core.Part],
    ) -> None:
        self._core, self._current_stream = core, current_stream
        self.model: Final = model
        # By part and then by layer, the type and the shape as they were understood.
        self.parts: Final = {
            part.name: {
                layer: (view.dtype, tuple(view.shape))
                for layer, view in zip(part.shard[0] or itertools.count(), part.views, strict=False)
            }
            for part in parts
        }
        shapes = (shape for layers in self.parts.values() for _, shape in layers.values())
        pages, page_size, *_ = next(shapes, (0, 1))
        self.pages: Final[int] = pages
        self.page_size: Final[int] = page_size

    def __repr__(self) -> str:
        parts = (
            f"{name!r}: {len(layers)} layers of {dtype} {list(shape[2:])}"
            for name, layers in self.parts.items()
            for dtype, shape in itertools.islice(layers.values(), 1)
        )
        size = f"{self.pages} pages of {self.page_size} tokens"
        return f"<kvferry.Pool {self.model!r}, {', '.join([size, *parts])}>"

    @property
    def issuer(self) -> str:
        """A secret from which `kvferry.ticket` derives the ticket of any named offer."""
        return self._core.issuer

    def publish(self, label: str) -> None:
        """Lets peers that may connect get the issuer by `Agent.lookup`, until the pool closes."""
        self._core.publish(text("label", label))

    def offer(
        self,
        pages: Sequence[int] | Array,
        tokens: int,
        *,
        first_token: int = 0,
        lease: float = 30.0,
        tag: str = "",
        name: str | None = None,
        ready_layers: int | None = None,
        ready_tokens: int | None = None,
        stream: int | CudaStream | None = None,
        label: str = "",
    ) -> Offer:
        """Promises the tokens from `first_token` to `tokens` unchanged until the offer ends.

        Args:
            pages: The block table: entry i holds the tokens from i * page size on.
            lease: Seconds until the offer expires, unless it is renewed.
            tag: Must equal the pull's.
            name: Makes the ticket `kvferry.ticket(pool.issuer, name)`.
            ready_layers: How many layers are written so far; `mark_ready` adds the rest.
            ready_tokens: How many tokens are written so far; `extend` adds the rest, with
                their pages. `ready_layers` then starts at 0.
            stream: The pages are read only after the work now queued on it. The
                default is the current stream of the pool's library and GPU.
            label: Your name for it, in logs, errors and traces.
        """
        options = _core.OfferOptions()
        options.label = text("label", label)
        options.tokens = int64("tokens", tokens)
        options.first_token = int64("first_token", first_token)
        options.lease = number("lease", lease)
        options.tag = text("tag", tag)
        options.name = optional(text, "name", name)
        options.ready_layers = optional(int32, "ready_layers", ready_layers)
        options.ready_tokens = optional(int64, "ready_tokens", ready_tokens)
        options.stream = _arguments.stream(stream, self._current_stream)
        core = self._core.offer(pages, options)
        return offer_handle(core, self._current_stream)

    def pull(
        self,
        tickets: str | Iterable[str],
        pages: Sequence[int] | Array,
        *,
        tokens: int | None = None,
        first_token: int = 0,
        skip_tokens: int = 0,
        timeout: float = 10.0,
        tag: str = "",
        lossy: bool = False,
        verify: bool = False,
        keep: bool = False,
        stream: int | CudaStream | None = None,
        label: str = "",
    ) -> Transfer:
        """Starts to fill `pages` from one ticket per prefill rank, then releases them all.

        An error from this call itself has written and released nothing.

        Args:
            tokens: Takes fewer than were offered.
            first_token: The start of a sliding window.
            skip_tokens: A prefix that is already there, and stays as it is.
            timeout: Seconds until the pull fails.
            tag: Must equal the offers'.
            lossy: Allows a cast that rounds or saturates.
            verify: Checks a digest of every chunk.
            keep: Does not release the offers.
            stream: The pages are written only after the work now queued on it. The
                default is the current stream of the pool's library and GPU.
            label: Your name for it, in logs, errors and traces.
        """
        options = _core.PullOptions()
        options.label = text("label", label)
        options.tokens = optional(int64, "tokens", tokens)
        options.first_token = int64("first_token", first_token)
        options.skip_tokens = int64("skip_tokens", skip_tokens)
        options.timeout = number("timeout", timeout)
        options.tag = text("tag", tag)
        options.lossy = flag("lossy", lossy)
        options.verify = flag("verify", verify)
        options.keep = flag("keep", keep)
        options.stream = _arguments.stream(stream, self._current_stream)
        core = self._core.pull(texts("tickets", tickets), pages, options)
        return transfer_handle(core)

    def release(self, tickets: str | Iterable[str]) -> None:
        """Says that this rank will not pull these offers."""
        self._core.release(texts("tickets", tickets))

    def save(
        self,
        path: Path,
        pages: Sequence[int] | Array,
        tokens: int,
        *,
        first_token: int = 0,
        tag: str = "",
        stream: int | CudaStream | None = None,
    ) -> None:
        """Writes a request's cache to a Hurray file, atomically and durably.

        The other arguments are those of `offer`.
        """
        options = _core.SaveOptions()
        options.tokens = int64("tokens", tokens)
        options.first_token = int64("first_token", first_token)
        options.tag = text("tag", tag)
        options.stream = _arguments.stream(stream, self._current_stream)
        self._core.save(os.fsencode(path), pages, options)

    def load(
        self,
        paths: Path | Iterable[Path],
        pages: Sequence[int] | Array,
        *,
        tokens: int | None = None,
        first_token: int = 0,
        skip_tokens: int = 0,
        tag: str = "",
        lossy: bool = False,
        stream: int | CudaStream | None = None,
        model: str | None = None,
        sequence: int | None = None,
    ) -> Report:
        """Fills `pages` from one saved file per rank. A damaged file writes nothing.

        Another program's file of block-paged tensors needs `model`, and with several sequences
        also `sequence` and `tokens`. The other arguments are those of `pull`.
        """
        files = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
        options = _core.LoadOptions()
        options.model = optional(text, "model", model)
        options.sequence = optional(int64, "sequence", sequence)
        options.tokens = optional(int64, "tokens", tokens)
        options.first_token = int64("first_token", first_token)
        options.skip_tokens = int64("skip_tokens", skip_tokens)
        options.tag = text("tag", tag)
        options.lossy = flag("lossy", lossy)
        options.stream = _arguments.stream(stream, self._current_stream)
        fields = self._core.load([os.fsencode(path) for path in files], pages, options)
        return report_of(fields)

    def close(self) -> None:
        """Revokes the offers, cancels the pulls, and returns once the arrays are let go."""
        self._core.close()
        _core.drop_queued_owners()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
