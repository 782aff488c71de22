"""The scheduler's part in offering: it keeps a finished request's blocks, and names their offers.

That is prefill's work, and decode's too where it keeps a conversation for its next turn.
"""

import itertools
import time
from dataclasses import dataclass, replace
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.utils import MROPE_POSITION_DELTA_KEY
from vllm.v1.request import RequestStatus

import kvferry
from kvferry.vllm import _turns
from kvferry.vllm._groups import Groups
from kvferry.vllm._handoff import Handoff, Layers, Source, parent_of
from kvferry.vllm._messages import Roster, Send, Span, Step
from kvferry.vllm._options import Options
from kvferry.vllm._tags import Tag, tag_of
from kvferry.vllm._version import logger

_COMPLETE = (RequestStatus.FINISHED_LENGTH_CAPPED, RequestStatus.FINISHED_STOPPED)

Family = tuple[str, Tag]  # The parent of a request's samples, and their tag.


@dataclass(frozen=True)
class _Hold:
    request_id: str
    handoff: Handoff


class Prefill:
    def __init__(self, config: Any, cache: Any, groups: Groups, options: Options) -> None:
        self._config = config
        self._cache = cache
        self._groups = groups
        self._lease = options.kv_lease_duration
        self._turn_lease = options.decoder_kv_blocks_ttl
        self._roster = Roster()
        self._names = itertools.count()  # Request ids can come twice, and names must not.
        self._running: dict[str, tuple[Tag, int]] = {}  # The tag, and the tokens to offer.
        self._answering: set[str] = set()  # Decode's requests that will be kept for a next turn.
        self._kept: dict[str, int] = {}  # The blocks of each that is, oldest first.
        self._holds: dict[Family, _Hold] = {}
        self._families: dict[str, Family] = {}  # By the request whose blocks are held.
        self._sends: list[tuple[Send, dict[str, Any]]] = []  # With the parameters given out.
        self._revokes: list[str] = []
        self._renew: list[list[str]] = []

    def add(self, request: Any) -> None:
        tag = tag_of(self._config, request)
        tokens = request.num_prompt_tokens
        if not self._config.kv_transfer_config.is_kv_producer:
            logger.warning("a request has do_remote_decode, but this server is a kv_consumer")
            tokens = 0
        elif tokens <= self._groups.tail:
            tokens = 0
        elif self._groups.stops_short:
            # A request for the prompt's log-probabilities needs all of it, and loads nothing.
            tokens = 0 if request.skip_reading_external_kv else self._shorten(request)
        self._running[request.request_id] = tag, tokens

    def keep_for_next_turn(self, request: Any) -> None:
        # The next prompt may share any prefix, which a window or a state cannot go back to.
        alone = parent_of(request.request_id) is None
        if alone and _turns.has_only_text(request) and not self._groups.stops_short:
            self._answering.add(request.request_id)

    def _shorten(self, request: Any) -> int:
        tokens: int = request.num_prompt_tokens - self._groups.tail
        for name in ("prompt_token_ids", "_all_token_ids"):
            if (ids := getattr(request, name)) is not None:
                del ids[tokens:]
        for name in ("prompt_embeds", "prompt_is_token_ids"):
            if (values := getattr(request, name)) is not None:
                setattr(request, name, values[:tokens])
        request.num_prompt_tokens = tokens
        request.max_tokens = 1
        request.truncate_block_hashes(
            self._cache.hash_block_size, self._config.num_hash_lookahead_tokens
        )
        return tokens

    def finish(
        self, request: Any, tables: tuple[list[int], ...]
    ) -> tuple[bool, dict[str, Any] | None]:
        """Whether to keep the request's blocks, and its `kv_transfer_params`."""
        if request.request_id in self._answering:
            self._answering.remove(request.request_id)
            params = self._keep_turn(request, tables) if request.status in _COMPLETE else None
            return params is not None, params
        if (running := self._running.pop(request.request_id, None)) is None:
            return False, None
        tag, tokens = running
        parent = parent_of(request.request_id)
        family = None if parent is None else (parent, tag)
        hold = None if family is None else self._holds.get(family)
        if request.status not in _COMPLETE:
            if hold is not None:  # No response will carry the tickets of its sibling.
                self._revokes.append(hold.request_id)
            return False, None
        if hold is not None:
            # The response has room for one hand-off, so all samples name the first one's.
            self._renew.append(hold.handoff.tickets)
            return False, self._params(hold.handoff)

        computed = request.num_computed_tokens
        intact = computed == tokens if self._groups.stateful else computed >= tokens
        spans = self._groups.to_offer(tables, tokens) if tokens and intact else None
        if spans is None:
            if tokens:
                logger.warning(
                    "request %r has moved past its prompt's cache, so decode will compute it "
                    "again; send prefill max_tokens=1 and no min_tokens",
                    request.request_id,
                )
            return False, self._params(Handoff(0, self._lease, media=tag.media))
        send, params = self._send(
            request, tag, spans, Handoff(tokens, self._lease, media=tag.media)
        )
        if family is not None:
            self._holds[family] = _Hold(request.request_id, send.handoff)
            self._families[request.request_id] = family
        if request.mrope_position_delta is not None:
            # vLLM would add this to a copy, which `meet` could not correct.
            params[MROPE_POSITION_DELTA_KEY] = request.mrope_position_delta
            request.mrope_position_delta = None
        return True, params

    def _keep_turn(self, request: Any, tables: tuple[list[int], ...]) -> dict[str, Any] | None:
        tokens = min(request.num_computed_tokens, request.num_tokens - 1)
        spans = self._groups.to_offer(tables, tokens) if tokens > 0 else None
        # Turns that may never come get half of the cache, and the oldest give way.
        room = self._cache.num_blocks // 2 - (blocks := sum(map(len, tables)))
        if spans is None or room < 0:
            return None
        while sum(self._kept.values()) > room:
            self._revokes.append(oldest := next(iter(self._kept)))
            del self._kept[oldest]
        self._kept[request.request_id] = blocks
        marks = _turns.marks_of(request.all_token_ids, tokens, request.cache_salt)
        expires = int(time.time() + self._turn_lease)
        handoff = Handoff(tokens, self._turn_lease, marks=marks, expires=expires)
        tag = Tag(_turns.name_of(marks), "", request.lora_request)
        return self._send(request, tag, spans, handoff)[1]

    def _send(
        self, request: Any, tag: Tag, spans: list[Span], handoff: Handoff
    ) -> tuple[Send, dict[str, Any]]:
        name = str(next(self._names))
        send = self._with_tickets(Send(request.request_id, name, tag, spans, handoff))
        self._sends.append((send, self._params(send.handoff)))
        return self._sends[-1]

    def _with_tickets(self, send: Send) -> Send:
        tickets: dict[tuple[Layers, int], list[str]] = {}
        for _, pools in sorted(self._roster.pools.items()):
            for pool in pools:
                key = pool.layers, send.spans[pool.group].first_token
                tickets.setdefault(key, []).append(kvferry.ticket(pool.issuer, send.name))
        sources = tuple(Source(*key, tuple(values)) for key, values in tickets.items())
        return replace(send, handoff=replace(send.handoff, sources=sources))

    def _params(self, handoff: Handoff) -> dict[str, Any]:
        host, _, port = self._roster.addresses[0].rpartition(":")
        return {
            "do_remote_prefill": not handoff.marks,
            "do_remote_decode": bool(handoff.marks),
            "remote_request_id": handoff.encode(),
            # Decode needs none of the rest, but routers look for it.
            "remote_engine_id": self._config.kv_transfer_config.engine_id,
            # A NixlConnector that gets these fails its load. Without a block, its engine dies.
            "remote_block_ids": [[0] for _ in self._cache.kv_cache_groups],
            "remote_host": host.strip("[]"),
            "remote_port": int(port),
            "remote_num_tokens": handoff.tokens,
            "tp_size": self._config.parallel_config.tensor_parallel_size,
            "pp_size": self._config.parallel_config.pipeline_parallel_size,
        }

    def meet(self, roster: Roster) -> None:
        """Takes the workers' issuers, which are new after a sleep or a restart of the sidecar."""
        self._roster = self._roster.aggregate(roster)
        # vLLM finishes a step's requests before it shows us that step's news, but has not sent
        # their responses yet. So their tickets can still be put right.
        self._sends = [(self._with_tickets(send), params) for send, params in self._sends]
        for send, params in self._sends:
            params.update(self._params(send.handoff))
            if (family := self._families.get(send.request_id)) is not None:
                self._holds[family] = _Hold(send.request_id, send.handoff)

    def sent(self, request_id: str) -> None:
        self._kept.pop(request_id, None)
        if (family := self._families.pop(request_id, None)) is not None:
            del self._holds[family]

    def fill(self, step: Step) -> None:
        if self._running or self._answering:
            step.prefilling = True
        if self._sends or self._revokes or self._renew:
            step.sends = [send for send, _ in self._sends]
            step.revokes = self._revokes
            step.renew = [*step.renew, *self._renew]
            self._sends, self._revokes, self._renew = [], [], []
