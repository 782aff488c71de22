"""A request on one rank of decode: a pull into each pool, which starts once it has pages."""

import contextlib
import threading
from typing import Any

from sglang.srt.disaggregation.base.conn import BaseKVReceiver, KVPoll
from sglang.srt.disaggregation.utils import pre_alloc_fill_len
from sglang.srt.utils.network import NetworkAddress

import kvferry
from kvferry.sglang._identity import tag_of
from kvferry.sglang._peers import Peer, Peers, ask
from kvferry.sglang._pools import METADATA, Track
from kvferry.sglang._request import AGAIN, Side


class Receiver(Side, BaseKVReceiver):  # type: ignore[misc]
    role = "decode"
    require_staging = abort_notified = False  # The scheduler reads these.

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._peer: Peer | None = None
        self._tickets: dict[str, list[str]] = {}  # By cache, those that this rank has to release.
        self._pulls: list[kvferry.Transfer] = []
        self._row = 0
        self._recompute_error: kvferry.Error | None = None

    def kvferry_bind(self, req: Any) -> None:
        """The plugin calls this with the Req."""
        self._req, self._tokens = req, pre_alloc_fill_len(req)
        self._attempt = req.retraction_count + 1 if req.output_ids else 0

    def init(self, prefill_dp_rank: int) -> None:
        self._peer = peer = self.kv_mgr.prefill_info_table[self.bootstrap_addr]
        if peer.error is not None:
            self._fail_for(peer.error)
        elif not 0 <= prefill_dp_rank < peer.dp_size:
            why = f"the request names DP rank {prefill_dp_rank}, but prefill has {peer.dp_size}"
            self._fail_for(kvferry.Error("INVALID_ARGUMENT", why))
        else:
            self._tickets = self._tickets_of(peer.issuers[prefill_dp_rank])

    def _tickets_of(self, issuers: dict[str, list[str]]) -> dict[str, list[str]]:
        name = f"{self.bootstrap_room}/{self._attempt}"
        return {
            cache: [kvferry.ticket(one, name) for one in some] for cache, some in issuers.items()
        }

    def send_metadata(
        self,
        kv_indices: Any,
        aux_index: int = 0,
        state_indices: Any = None,
        decode_prefix_len: int | None = None,
        destination: object = None,
    ) -> None:
        if self.conclude_state is not None:
            return
        self._row = aux_index
        try:
            if not self.kv_mgr.pools:
                raise kvferry.Error("UNAVAILABLE", "the cache's memory has been released")
            tag = tag_of(self._req, self._tokens, self.kv_mgr.runner.lora_manager)
            for track, pool in self.kv_mgr.pools:
                table = track.table(self._tokens, kv_indices, state_indices, aux_index)
                self._pull(track, pool, table, decode_prefix_len or 0, tag)
        except kvferry.Error as error:
            self._fail_for(error)

    def _pull(self, track: Track, pool: kvferry.Pool, table: Any, prefix: int, tag: str) -> None:
        assert self._peer is not None
        name, manager = track.cache.name, self.kv_mgr
        if name not in self._tickets:
            raise kvferry.Error(
                "FAILED_PRECONDITION",
                f"prefill has no cache {name}; give both servers the same model and flags for "
                "speculation and for sliding windows",
            )
        # A page of a window that may be used again as a prefix must come whole.
        first, end = track.span(self._tokens, whole_pages=manager.caches_prefixes)
        # Prefill's first stage decides for all stages, so one of its offers must outlast theirs.
        keep = name == METADATA and self._peer.server.stages > 1
        transfer = pool.pull(
            self._tickets[name],
            table,
            tokens=end,
            first_token=first,
            skip_tokens=0 if track.per_request else prefix,
            timeout=manager.timeout,
            tag=tag,
            lossy=manager.settings.lossy,
            verify=manager.settings.verify,
            keep=keep,
            label=self._req.rid[:200],
        )
        self._pulls.append(transfer)
        if not keep:
            del self._tickets[name]

    def ask_prefill_again(self, payload: dict[str, Any]) -> None:
        """For a request that was retracted, and whose cache could not be kept."""
        if self._peer is None or self.conclude_state is not None:
            return
        host = NetworkAddress.parse(self.bootstrap_addr).host
        url = NetworkAddress(host, self._peer.server.http_port).to_url() + "/generate"
        body = payload | {"rid": f"{payload['rid']}{AGAIN}{self._attempt}"}

        def post() -> None:
            try:
                ask("POST", url, body, self.kv_mgr.timeout)
            except kvferry.Error as error:
                self._recompute_error = error

        threading.Thread(target=post, daemon=True).start()  # It lasts as long as the prefill.

    def poll(self) -> int:
        if self.conclude_state is None and self._pulls:
            self._check_pulls()
        if self.conclude_state is not None:
            return self.conclude_state
        return int(KVPoll.Bootstrapping if self._peer is None else KVPoll.WaitingForInput)

    def _check_pulls(self) -> None:
        assert self._peer is not None
        try:
            reports = [pull.wait() for pull in self._pulls if pull.done()]
            if len(reports) < len(self._pulls):
                if self._recompute_error is not None:
                    raise self._recompute_error
                return
        except kvferry.Error as error:
            Peers.doubt(self._peer)
            self._fail_for(error)
            return
        manager = self.kv_mgr
        manager.metadata.unpack(self._row)
        self.conclude_state = KVPoll.Success
        self._release(self._tickets)
        manager.metrics.loads.labels(*manager.labels, "succeeded").inc()
        manager.metrics.bytes.labels(*manager.labels).inc(sum(each.bytes for each in reports))
        # Without the time in which prefill still computed.
        seconds = max(report.seconds - report.waits.offer for report in reports)
        manager.metrics.seconds.labels(*manager.labels).observe(seconds)

    def _release(self, by_cache: dict[str, list[str]]) -> None:
        tickets = [ticket for some in by_cache.values() for ticket in some]
        for _, pool in self.kv_mgr.pools[:1] if tickets else ():
            with contextlib.suppress(kvferry.Error):  # Then their leases end them.
                pool.release(tickets)

    def _release_in_every_dp_group(self, peer: Peer) -> None:
        for issuers in peer.issuers:
            self._release(self._tickets_of(issuers))

    def _stop(self, failed: bool) -> None:
        for pull in self._pulls:
            pull.cancel()
        for pull in self._pulls:
            with contextlib.suppress(kvferry.Error):
                pull.wait()
        self._release(self._tickets)
        if self._peer is None:  # Or prefill would wait for this request to the end of the lease.
            self.kv_mgr.prefill_info_table.when_known(
                self.bootstrap_addr, self._release_in_every_dp_group
            )
        outcome = "failed" if failed else "cancelled"
        self.kv_mgr.metrics.loads.labels(*self.kv_mgr.labels, outcome).inc()
