"""Offers and pulls of whole caches."""

import contextlib
import time
from collections.abc import Iterable
from typing import Any

import torch
from transformers import Cache, DynamicCache

from kvferry._agent import Agent
from kvferry._arguments import flag, int64, number, optional, text, texts, wrong_type
from kvferry._errors import Error, invalid
from kvferry._handles import Offer, OfferEnd
from kvferry.transformers import _caches
from kvferry.transformers._staging import Span, Staging, synchronize

_MAX_TOKENS = 2**24  # The core's limit, which must be checked before memory is taken.


class CacheOffer:
    """An offered cache. Decode needs its `tickets`, `tokens` and `batch`."""

    def __init__(self, offers: list[Offer], tokens: int, batch: int) -> None:
        self._offers = offers
        self.tokens = tokens
        self.batch = batch

    @property
    def tickets(self) -> list[str]:
        """One for each kind of layer or state. They are secrets."""
        return [offer.ticket for offer in self._offers]

    def done(self) -> bool:
        """Whether `wait` would return at once."""
        return all(offer.done() for offer in self._offers)

    def wait(self, timeout: float | None = None) -> OfferEnd:
        """Blocks until the offer has ended, and says how. Nothing depends on calling it."""
        start = time.monotonic()
        limit = optional(number, "timeout", timeout)
        try:
            ends = [
                offer.wait(None if limit is None else limit - (time.monotonic() - start))
                for offer in self._offers
            ]
        except TimeoutError:
            raise TimeoutError(f"the offer still holds after {timeout} s") from None
        return next((end for end in ends if end != "released"), "released")

    def revoke(self) -> None:
        """Ends the offer early, without blocking."""
        for offer in self._offers:
            offer.revoke()

    def __repr__(self) -> str:
        state = "done" if self.done() else "under way"
        return f"<kvferry.transformers.CacheOffer of {self.batch} x {self.tokens} tokens, {state}>"


def _tag(tag: str, span: Span, tokens: int) -> str:
    if not span.track.holds_every_prefix:
        return f"{tag} [a batch of {span.batch}, after {tokens} tokens]"
    # Rows lie end to end, so both sides must cut them alike.
    if span.batch == 1:
        return tag
    end = span.first_token + span.row_tokens
    return f"{tag} [a batch of {span.batch}, tokens {span.first_token} to {end}]"


class Ferry:
    """Moves one model's caches, in either direction. Make one, and keep it.

    It is a context manager, and thread-safe. Making it runs the model on two tokens, to
    see what it caches.

    Args:
        model: A decoder-only Transformers model.
        name: Both sides must say the same; include the revision of the weights.
        device: Where its pools lie. The default is the first layer's GPU, or else the host.
        max_bytes: The most memory that its pools may take.
    """

    def __init__(
        self,
        agent: Agent,
        model: Any,
        *,
        name: str,
        device: str | torch.device | None = None,
        max_bytes: int | None = None,
    ) -> None:
        if not isinstance(agent, Agent):
            raise wrong_type("agent", "a kvferry.Agent", agent)
        if not text("name", name):
            raise invalid("name is empty; name the model and its revision")
        if max_bytes is not None:
            max_bytes = int64("max_bytes", max_bytes, 1)
        self._agent = agent
        self._tracks = _caches.survey(model)
        self._config = model.config
        if device is None:
            first = min(self._tracks.values(), key=lambda track: track.layer).device
            device = first if first.type == "cuda" else "cpu"
        self._device = torch.device(device)
        if self._device.type not in ("cpu", "cuda"):
            raise invalid(f'device must be "cpu" or a CUDA device, not "{self._device}"')
        if self._device.type == "cuda" and self._device.index is None:  # It varies by thread.
            self._device = torch.device("cuda", torch.cuda.current_device())
        self._staging = Staging(agent, name, self._tracks, self._device, max_bytes)

    def offer(self, cache: Cache, *, lease: float = 30.0, tag: str = "") -> CacheOffer:
        """Offers a copy of the cache, which is free to change or drop once this returns.

        Args:
            lease: Seconds until the offer expires, unless it is renewed.
            tag: Must equal the pull's: a digest of the prompt and the adapter, say.
        """
        tag = text("tag", tag)
        batch, tokens, views = _caches.read(cache, self._tracks)
        offers = []
        with torch.no_grad(), self._staging.reserve(batch, tokens) as spans:
            for span in spans:
                for track in span.tracks:
                    for staged, states in zip(span.states(track), views[track], strict=True):
                        staged.copy_(states)
            synchronize(self._device)
            try:
                for span in spans:
                    span.work = offer = span.arena.pool.offer(
                        span.table,
                        span.end_token,
                        first_token=span.first_token,
                        lease=lease,
                        tag=_tag(tag, span, tokens),
                    )
                    offers.append(offer)
            except BaseException:
                for offer in offers:
                    offer.revoke()
                raise
        return CacheOffer(offers, tokens, batch)

    def pull(
        self,
        tickets: str | Iterable[str],
        tokens: int,
        *,
        batch: int = 1,
        into: Cache | None = None,
        timeout: float = 10.0,
        tag: str = "",
        lossy: bool = False,
        verify: bool = False,
        keep: bool = False,
    ) -> Cache:
        """Blocks until it has a cache of `tokens` tokens, in this model's types and devices.

        Once it has asked for the cache it releases the tickets, on failure too. A failed
        transfer leaves `into` empty.

        Args:
            batch: Must equal the offer's.
            into: An empty cache to fill and return. The default is a new DynamicCache.
            timeout, tag, lossy, verify, keep: As for `Pool.pull`.
        """
        tickets = texts("tickets", tickets)
        tokens = int64("tokens", tokens, 1, _MAX_TOKENS + 1)
        batch = int64("batch", batch, 1, _MAX_TOKENS // tokens + 1)
        tag, keep = text("tag", tag), flag("keep", keep)
        cache = DynamicCache(config=self._config) if into is None else into
        _caches.check_room(cache, self._tracks, batch, tokens)

        with torch.no_grad(), self._staging.reserve(batch, tokens) as spans:
            transfers = []
            try:
                for span in spans:
                    # Each pool reads from the tickets that have its layers.
                    span.work = transfer = span.arena.pool.pull(
                        tickets,
                        span.table,
                        tokens=span.end_token,
                        first_token=span.first_token,
                        timeout=timeout,
                        tag=_tag(tag, span, tokens),
                        lossy=lossy,
                        verify=verify,
                        keep=True,
                    )
                    transfers.append(transfer)
                for transfer in transfers:
                    transfer.wait()
            except BaseException as error:
                for transfer in transfers:
                    transfer.cancel()
                if isinstance(error, Error) and "the tag differs" in error.message:
                    hint = "; for a batch or a state, `batch` and `tokens` must equal the offer's"
                    raise Error(error.code, error.message + hint) from None
                raise
            finally:
                if transfers and not keep:
                    with contextlib.suppress(Error):  # The agent has been closed.
                        self._agent.release(tickets)
            states = {track: span.states(track) for span in spans for track in span.tracks}
            _caches.fill(cache, self._tracks, states, tokens)
        return cache

    def close(self) -> None:
        """Revokes the offers, cancels the pulls and frees the pools. The agent stays open."""
        self._staging.close()

    def __enter__(self) -> "Ferry":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
