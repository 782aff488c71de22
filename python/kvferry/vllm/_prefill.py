"""The scheduler's part in prefill: it keeps a finished request's blocks, and names their offers."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.utils import MROPE_POSITION_DELTA_KEY
from vllm.v1.request import RequestStatus

import kvferry
from kvferry.vllm._groups import Groups
from kvferry.vllm._handoff import Handoff, Layers, Source, parent_of
from kvferry.vllm._messages import Roster, Send, Span, Step
from kvferry.vllm._tags import Tag, tag_of
from kvferry.vllm._version import logger

_COMPLETE = (RequestStatus.FINISHED_LENGTH_CAPPED, RequestStatus.FINISHED_STOPPED)

Family = tuple[str, Tag]  # The parent of a request's samples, and their tag.


@dataclass(frozen=True)
class _Hold:
    request_id: str
    handoff: Handoff


class Prefill:
    def __init__(self, config: Any, cache: Any, groups: Groups, lease: float) -> None:
        self._config = config
        self._cache = cache
        self._groups = groups
        self._lease = lease
        self._roster = Roster()
        self._names = itertools.count()  # Request ids can come twice, and names must not.
        self._running: dict[str, tuple[Tag, int]] = {}  # The tag, and the tokens to offer.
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
        intact = computed == tokens if self._groups.recurrent else computed >= tokens
        spans = self._groups.to_offer(tables, tokens) if tokens and intact else None
        if spans is None:
            if tokens:
                logger.warning(
                    "request %r has moved past its prompt's cache, so decode will compute it "
                    "again; send prefill max_tokens=1 and no min_tokens",
                    request.request_id,
                )
            return False, self._params(Handoff(0, self._lease, media=tag.media))
        name = str(next(self._names))
        handoff = self._handoff(name, tokens, spans, tag)
        if family is not None:
            self._holds[family] = _Hold(request.request_id, handoff)
            self._families[request.request_id] = family
        params = self._params(handoff)
        if request.mrope_position_delta is not None:
            # vLLM would add this to a copy, which `meet` could not correct.
            params[MROPE_POSITION_DELTA_KEY] = request.mrope_position_delta
            request.mrope_position_delta = None
        self._sends.append((Send(request.request_id, name, tag, spans, handoff.tickets), params))
        return True, params

    def _handoff(self, name: str, tokens: int, spans: list[Span], tag: Tag) -> Handoff:
        tickets: dict[tuple[Layers, int], list[str]] = {}
        for _, pools in sorted(self._roster.pools.items()):
            for pool in pools:
                key = pool.layers, spans[pool.group].first_token
                tickets.setdefault(key, []).append(kvferry.ticket(pool.issuer, name))
        sources = tuple(Source(*key, tuple(values)) for key, values in tickets.items())
        return Handoff(tokens, self._lease, sources, tag.media)

    def _params(self, handoff: Handoff) -> dict[str, Any]:
        host, _, port = self._roster.addresses[0].rpartition(":")
        return {
            "do_remote_prefill": True,
            "do_remote_decode": False,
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
        for index, (send, params) in enumerate(self._sends):
            handoff = self._handoff(send.name, params["remote_num_tokens"], send.spans, send.tag)
            params.update(self._params(handoff))
            self._sends[index] = replace(send, tickets=handoff.tickets), params
            if (family := self._families.get(send.request_id)) is not None:
                self._holds[family] = _Hold(send.request_id, handoff)

    def sent(self, request_id: str) -> None:
        if (family := self._families.pop(request_id, None)) is not None:
            del self._holds[family]

    def fill(self, step: Step) -> None:
        if self._running:
            step.prefilling = True
        if self._sends or self._revokes or self._renew:
            step.sends = [send for send, _ in self._sends]
            step.revokes = self._revokes
            step.renew = [*step.renew, *self._renew]
            self._sends, self._revokes, self._renew = [], [], []
