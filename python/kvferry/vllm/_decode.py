"""The scheduler's part in loading: what to load, and how long the other server must keep it.

That is decode's work, and prefill's too where it takes back a conversation's last turn.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kvferry.vllm import _turns
from kvferry.vllm._groups import Groups
from kvferry.vllm._handoff import Handoff, Layers, parent_of, read_handoff
from kvferry.vllm._leases import Leases
from kvferry.vllm._messages import Load, Roster, Step
from kvferry.vllm._tags import Tag, tag_of, with_media_of_prefill

_CLOCK_SKEW = 5.0  # Seconds. A turn that expires sooner than this is computed again.


@dataclass(slots=True)
class _Wait:
    """A request from its arrival until it has loaded, or no longer will."""

    tag: Tag
    tokens: int  # Where the load ends.
    handoff: Handoff | None
    error: str = ""  # Why the load must fail.
    least: int = 1  # Fewer tokens than this are computed.
    local: int = 0  # The prefix hit that vLLM last proposed.
    loading: bool = False


class Decode:
    def __init__(self, config: Any, groups: Groups) -> None:
        self._config = config
        self._consumer: bool = config.kv_transfer_config.is_kv_consumer
        self._groups = groups
        self._layers: set[tuple[int, Layers]] = set()  # Each pool's, with its cache group.
        self._leases = Leases()
        # Kept here and not in the request's parameters, which its samples may share.
        self._waits: dict[str, _Wait] = {}
        self._loads: list[Load] = []
        self._cancels: list[str] = []

    @property
    def releasing(self) -> bool:
        return self._leases.releasing

    def meet(self, roster: Roster) -> None:
        self._layers |= {(p.group, p.layers) for pools in roster.pools.values() for p in pools}

    def add(self, request: Any, params: Mapping[str, Any]) -> None:
        tag = tag_of(self._config, request)
        wait = _Wait(tag, request.num_prompt_tokens - self._groups.tail, None)
        self._waits[request.request_id] = wait
        # vLLM lets a connector fail a request only by failing its load, so that is what bad
        # parameters get.
        try:
            handoff = read_handoff(params)
        except ValueError as error:
            wait.error = str(error)
            return
        if handoff.media and not tag.media:
            wait.tag = with_media_of_prefill(tag, request, handoff.media)
        if handoff.sources:
            wait.handoff = handoff
            self._leases.hold(handoff, time.monotonic())
        if not self._consumer:
            wait.error = "the request has do_remote_prefill, but this server is a kv_producer"
        elif params.get("do_remote_decode"):
            wait.error = "kv_transfer_params has both do_remote_prefill and do_remote_decode"
        else:
            wait.tokens = min(wait.tokens, handoff.tokens)

    def add_last_turn(self, request: Any, params: Mapping[str, Any], least: int) -> None:
        """Whatever of it cannot be used is computed, so nothing here is an error."""
        try:
            handoff = read_handoff(params)
        except ValueError:
            return
        if not handoff.marks or not handoff.sources or handoff.expires < time.time() + _CLOCK_SKEW:
            return
        tokens = 0
        if _turns.has_only_text(request) and not self._groups.stops_short:
            ids, salt = request.prompt_token_ids, request.cache_salt
            tokens = min(
                _turns.shared_tokens(ids, salt, handoff.marks, handoff.tokens), len(ids) - 1
            )
        tag = Tag(_turns.name_of(handoff.marks), "", request.lora_request)
        self._waits[request.request_id] = _Wait(tag, tokens, handoff, least=least)
        self._leases.hold(handoff, time.monotonic())

    def may_load(self, request_id: str) -> bool:
        return request_id in self._waits

    def missing(self, request_id: str, local: int) -> int:
        """How many tokens a load would add to a local prefix hit."""
        wait = self._waits.get(request_id)
        if wait is None or wait.loading:
            return 0
        wait.local = local
        return wait.tokens - local if wait.tokens - local >= wait.least else 0

    def allocated(self, request_id: str, blocks: Any, external: int) -> None:
        wait = self._waits.get(request_id)
        if wait is None or wait.loading:
            return
        if external == 0:
            self.end(request_id)
            return
        wait.loading = True
        tokens = wait.local + external
        tables = blocks.get_block_ids()
        offered = [0] * len(tables)
        handoff = wait.handoff or Handoff(0, 0)
        for group, layers in self._layers:
            for source in handoff.sources_of(layers):
                offered[group] = max(offered[group], source.first_token)
        if self._groups.stateful and tokens != handoff.tokens and not wait.error:
            wait.error = (
                f"prefill's recurrent state is that of {handoff.tokens} tokens, and decode needs "
                f"that of {tokens}; send both the same prompt, and give both the same "
                "--speculative-config"
            )
        spans = self._groups.to_load(request_id, tables, wait.local, tokens, offered)
        invalid = self._groups.invalid_blocks(spans)
        self._loads.append(Load(request_id, wait.tag, spans, wait.error or handoff, invalid))

    def finish(self, request_id: str) -> None:
        """vLLM keeps the blocks of a request that ends while it loads, until the workers report."""
        wait = self._waits.get(request_id)
        if wait is not None and wait.loading:
            self._cancels.append(request_id)
        self.end(request_id)

    def end(self, request_id: str) -> None:
        """The request needs nothing more from prefill: if it is preempted, it recomputes."""
        wait = self._waits.pop(request_id, None)
        if wait is not None and wait.handoff is not None:
            linger = parent_of(request_id) is not None
            self._leases.drop(wait.handoff, time.monotonic(), linger=linger)

    def fill(self, step: Step) -> None:
        if self._leases.next_due <= (now := time.monotonic()):
            step.renew, step.release = self._leases.due(now)
        if self._loads or self._cancels:
            step.loads, step.cancels = self._loads, self._cancels
            self._loads, self._cancels = [], []
