"""A request on one rank of prefill: an offer in each pool, made on arrival, that grows."""

from typing import Any

import numpy
from sglang.srt.disaggregation.base.conn import BaseKVSender, KVPoll, KVTransferMetric
from sglang.srt.disaggregation.common.conn import ABORT_REASON_DECODE, is_abort_failure_reason
from sglang.srt.environ import envs

import kvferry
from kvferry.sglang._bootstrap import Placement
from kvferry.sglang._identity import tag_of
from kvferry.sglang._peers import ask
from kvferry.sglang._pools import Track
from kvferry.sglang._request import AGAIN, Side


class Sender(Side, BaseKVSender):  # type: ignore[misc]
    role = "prefill"
    _next_send_wait_event = None  # The scheduler sets it while a forward pass still writes.

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._offers: list[tuple[Track, kvferry.Offer]] = []  # The first is the main cache's.
        self._pages = numpy.empty(0, numpy.int64)
        self._tokens = self._sent = self._row = 0
        self._complete = False
        self._outcome = "revoked"

    def kvferry_bind(self, req: Any) -> None:
        """The plugin calls this with the Req."""
        manager, self._tokens = self.kv_mgr, len(req.origin_input_ids)
        attempt = req.rid.rpartition(AGAIN)[2][:8] if AGAIN in req.rid else 0
        try:
            if not manager.pools:
                raise kvferry.Error("UNAVAILABLE", "the cache's memory has been released")
            tag = tag_of(req, self._tokens, manager.runner.lora_manager)
            for track, pool in manager.pools:
                first, end = track.span(self._tokens)
                offer = pool.offer(
                    [],
                    end,
                    first_token=first,
                    ready_tokens=0,
                    name=f"{self.bootstrap_room}/{attempt}",
                    tag=tag,
                    lease=manager.lease,
                    label=req.rid[:200],
                )
                self._offers.append((track, offer))
            if manager.server.dp_size > 1 and req.disagg_prefill_dp_rank is None:
                self._tell_dp_rank()
        except kvferry.Error as error:
            self._fail_for(error)

    def _tell_dp_rank(self) -> None:
        manager, room = self.kv_mgr, self.bootstrap_room
        forced = envs.SGLANG_DISAGGREGATION_FORCE_QUERY_PREFILL_DP_RANK
        if forced.get() or not manager.server.follow_bootstrap_room:
            if manager.rank == 0:
                url = f"{manager.bootstrap_url}/register_dp_rank"
                manager.threads.submit(ask, "POST", url, Placement(room, manager.dp_rank))
        elif room % manager.server.dp_size != manager.dp_rank:
            raise kvferry.Error(
                "FAILED_PRECONDITION",
                f"the request came to DP rank {manager.dp_rank}, where decode will not look for "
                f"it; set {forced.name}=1 on both servers",
            )

    def init(self, num_kv_indices: int, aux_index: int = 0) -> None:
        self._row = aux_index

    def send(self, kv_indices: Any, state_indices: Any = None, num_kv_tokens: int = 0) -> None:
        if self.conclude_state is not None:
            return
        self._pages = numpy.concatenate([self._pages, kv_indices])
        self._sent += num_kv_tokens
        self._complete = self._sent == self._tokens
        stream = self.kv_mgr.stream_after(self._next_send_wait_event)
        self._next_send_wait_event = None
        if self._complete:
            self.kv_mgr.metadata.pack(self._row)
        try:
            for track, offer in self._offers:
                table, ready = [], 0  # The others come with the last chunk. This renews them.
                if self._complete or track.cache.pages is None:
                    table = track.table(self._sent, self._pages, state_indices, self._row)
                    ready = track.span(self._sent)[1]
                offer.extend(table, ready, stream=stream)
        except kvferry.Error as error:
            self._fail_for(error)

    def poll(self) -> int:
        if self.conclude_state is None and self._offers[0][1].done():
            self._conclude()
        if self.conclude_state is not None:
            return self.conclude_state
        # Computing starts only when decode has pages, or both could fill up and wait for the other.
        main = self._offers[0][1]
        return int(KVPoll.WaitingForInput if main.claimed() else KVPoll.Bootstrapping)

    poll_pp_consensus = poll_pp_release = poll

    def _conclude(self) -> None:
        main = self._offers[0][1]
        self._outcome = main.wait()
        if self._outcome != "released":
            why = f"the offer was {self._outcome}; check that decode got the request"
            self._fail_for(kvferry.Error("ABORTED", why))
        elif not main.delivered():
            self._fail(ABORT_REASON_DECODE)
        elif all(offer.done() for _, offer in self._offers):
            if self._complete:
                self.conclude_state = KVPoll.Success
                self._stop(failed=False)
            else:
                self._fail(ABORT_REASON_DECODE)

    def failed_by_requested_abort(self) -> bool:
        return bool(is_abort_failure_reason(self._reason))

    def _stop(self, failed: bool) -> None:
        for _, offer in self._offers:
            offer.revoke()
        for _, offer in self._offers:
            offer.wait()
        outcome = "failed" if failed and self._outcome != "expired" else self._outcome
        self.kv_mgr.metrics.offers.labels(*self.kv_mgr.labels, outcome).inc()

    def get_transfer_metric(self) -> Any:
        return KVTransferMetric(
            transfer_total_bytes=sum(track.size(self._tokens) for track, _ in self._offers)
        )
