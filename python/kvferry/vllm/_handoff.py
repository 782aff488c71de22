"""What prefill tells decode, and decode the prefill of the next turn, in `kv_transfer_params`.

All of it travels as one string, in `remote_request_id`. Every router that works with
NixlConnector forwards that key, and a string survives one that turns numbers into doubles.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_PREFIX = "kvferry2:"
_DIGEST = "[0-9a-f]{32}"
_MAX_LENGTH = 1 << 20
_MAX_TICKETS = 4096
# vLLM names a completion's prompts cmpl-ID-INDEX, and as a rule adds 8 random digits.
_PROMPT = re.compile(r"(?:\d+_)?cmpl-.*?-(\d{1,7})(?:-[0-9a-f]{8})?")


@dataclass(frozen=True)
class Layers:
    """Some layers of a family, such as `model.layers.*.self_attn.attn`."""

    family: str
    mask: int  # Bit n is layer n.

    def overlaps(self, other: "Layers") -> bool:
        return self.family == other.family and bool(self.mask & other.mask)


@dataclass(frozen=True)
class Source:
    """The offers of the prefill ranks that hold the same layers."""

    layers: Layers
    first_token: int
    tickets: tuple[str, ...]


@dataclass(frozen=True)
class Handoff:
    """Decode finds its sources by layer, so the two sides may group layers differently."""

    tokens: int
    lease: float
    sources: tuple[Source, ...] = ()
    media: str = ""  # That part of the tag, for a decode that gets only placeholder tokens.
    # From decode alone: the marks of its tokens, and the Unix time at which it frees them.
    marks: tuple[str, ...] = ()
    expires: int = 0

    @property
    def tickets(self) -> list[str]:
        return [ticket for source in self.sources for ticket in source.tickets]

    def sources_of(self, layers: Layers) -> list[Source]:
        return [source for source in self.sources if source.layers.overlaps(layers)]

    def encode(self) -> str:
        sources = [
            [source.layers.family, f"{source.layers.mask:x}", source.first_token, source.tickets]
            for source in self.sources
        ]
        fields = [self.tokens, self.lease, sources, self.media, "".join(self.marks), self.expires]
        return _PREFIX + json.dumps(fields, separators=(",", ":"))


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _source(fields: Any) -> Source:
    family, mask, first_token, tickets = fields
    if not (
        isinstance(family, str)
        and _is_count(first_token)
        and isinstance(tickets, list)
        and tickets
        and all(isinstance(ticket, str) and ticket.isascii() for ticket in tickets)
    ):
        raise ValueError
    return Source(Layers(family, int(mask, 16)), first_token, tuple(tickets))


def read_handoff(params: Mapping[str, Any]) -> Handoff:
    """Raises ValueError, with a message that shows no ticket."""
    text = params.get("remote_request_id")
    if not isinstance(text, str) or not text.startswith(_PREFIX):
        raise ValueError(
            "kv_transfer_params has no remote_request_id from KvferryConnector; run the same "
            "connector and version of kvferry on prefill, and pass on the kv_transfer_params of "
            "its response"
        )
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"remote_request_id is longer than the limit of {_MAX_LENGTH} characters")
    try:
        tokens, lease, sources, media, marks, expires = json.loads(text[len(_PREFIX) :])
        digests = tuple(re.findall(_DIGEST, marks))
        sources = tuple(map(_source, sources))
        handoff = Handoff(tokens, float(lease), sources, media, digests, int(expires))
        well_formed = (
            _is_count(tokens) and re.fullmatch(f"({_DIGEST})?", media) and "".join(digests) == marks
        )
        if not well_formed or not 0 < handoff.lease < math.inf:
            raise ValueError
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise ValueError(
            "remote_request_id in kv_transfer_params is cut short or damaged; pass it on unchanged"
        ) from None
    if len(handoff.tickets) > _MAX_TICKETS:
        raise ValueError(f"remote_request_id has more than the limit of {_MAX_TICKETS} tickets")
    return handoff


def parent_of(request_id: str) -> str | None:
    """For one of the `n` samples of a request, which vLLM names "INDEX_PARENT", that parent."""
    index, _, parent = request_id.partition("_")
    return parent if index.isdecimal() and parent else None


def is_later_prompt(request_id: str) -> bool:
    """Whether this is one of a completion's several prompts, and not the first."""
    match = _PROMPT.fullmatch(request_id)
    return match is not None and int(match[1]) > 0
