"""A worker's half of the connector: it makes the offers and pulls, and reports their ends."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorTransferResults
from vllm.distributed.parallel_state import get_dcp_group, get_pp_group, get_tp_group

import kvferry
from kvferry._engines.views import Rank
from kvferry.vllm._adapters import Adapters
from kvferry.vllm._advice import explain
from kvferry.vllm._handoff import Layers
from kvferry.vllm._identity import model_strings
from kvferry.vllm._messages import Load, PoolInfo, Roster, Send, Step
from kvferry.vllm._options import Options
from kvferry.vllm._pools import Layout, describe
from kvferry.vllm._stats import Stats
from kvferry.vllm._version import logger
from kvferry.vllm._views import TokenShare, Unsupported


@dataclass(slots=True)
class _Offers:
    """A request's offers on this rank, one for each pool."""

    request_id: str
    awaited: bool  # A conversation need not have a next turn.
    open: set[kvferry.Offer] = field(default_factory=set)
    outcome: str = "released"


@dataclass(slots=True)
class _Pulls:
    load: Load
    open: set[kvferry.Transfer] = field(default_factory=set)
    bytes: int = 0
    seconds: float = 0.0
    outcome: str = "succeeded"

    def stop(self, outcome: str) -> None:
        if self.outcome == "succeeded":
            self.outcome = outcome
            for transfer in self.open:
                transfer.cancel()

    def fail(self, error: kvferry.Error) -> None:
        if self.outcome == "succeeded":
            why = explain(error)
            logger.warning("kvferry could not load request %r: %s", self.load.request_id, why)
        self.stop("failed")


class Worker:
    """Reports each send and load exactly once, and only when all its pools are done with it."""

    def __init__(self, config: Any, cache: Any, options: Options) -> None:
        self._config = config
        self._cache = cache
        self._options = options
        tp, pp = get_tp_group(), get_pp_group()
        self._tp = Rank(tp.rank_in_group, tp.world_size)
        self._rank: int = pp.rank_in_group * tp.world_size + tp.rank_in_group
        self._ranks: int = pp.world_size * tp.world_size
        self._model, self._drafter = model_strings(config, options.model_id)
        self._adapters = Adapters(config.lora_config)
        try:
            self._agent = kvferry.Agent.from_environment(**options.agent)
        except kvferry.Error as error:
            raise ValueError(f"kvferry cannot start: {explain(error)}") from None
        self._layouts: list[Layout] = []
        self._pools: list[tuple[Layout, Layers, kvferry.Pool]] = []
        self._issuers: list[str] = []  # As the scheduler knows them.
        self._prefilling = False
        self._stream: Any = None
        self._offers: dict[str, _Offers] = {}
        self._pulls: dict[str, _Pulls] = {}
        self._owners: dict[kvferry.Offer | kvferry.Transfer, str] = {}
        self._results = KVConnectorTransferResults()
        self._invalid_blocks: set[int] = set()
        self._stats = Stats()

    def describe(self, tensors: Mapping[str, Any]) -> None:
        self.unregister()
        group, context = get_dcp_group(), TokenShare()
        if group.world_size > 1:
            block = self._config.parallel_config.cp_kv_cache_interleave_size
            context = TokenShare(group.rank_in_group, group.world_size, block)
        self._layouts = describe(self._config, self._cache, tensors, self._tp, context)
        for device in {cache.device for layout in self._layouts for cache in layout.caches}:
            if device.type == "cuda" and torch.version.hip is None:
                self._stream = torch.cuda.Stream(device)
            elif device.type != "cpu":
                raise Unsupported(f"a cache on {device}, which is neither a CPU nor NVIDIA's GPU")
        self.register()
        logger.info(
            "kvferry serves %s from %d pools at %s",
            self._model,
            len(self._pools),
            self._agent.address,
        )
        for each in self._layouts:
            if each.tokens is None and self._rank == 0:
                logger.info("kvferry moves %s as whole pages, between like servers", each.family)
        if self._config.kv_transfer_config.is_kv_consumer and any(e.drafts for e in self._layouts):
            logger.warning(
                "kvferry loads the drafter's cache too, so every load fails unless prefill has "
                "the same --speculative-config"
            )

    def register(self) -> None:
        for each in () if self._pools else self._layouts:
            model = self._drafter if each.drafts else self._model
            pool = each.register(self._agent, model, self._rank, self._ranks)
            self._pools.append((each, each.layers, pool))

    def unregister(self) -> None:
        for _, _, pool in self._pools:
            pool.close()
        self._pools = []

    def close(self) -> None:
        self._agent.close()
        self._layouts, self._pools = [], []

    def roster(self) -> Roster:
        pools = [PoolInfo(each.group, layers, pool.issuer) for each, layers, pool in self._pools]
        self._issuers = [pool.issuer for pool in pools]
        return Roster({self._rank: pools}, {self._rank: self._agent.address})

    def changed_roster(self) -> Roster | None:
        if self._prefilling and [p.issuer for _, _, p in self._pools] != self._issuers:
            return self.roster()
        return None

    def begin_step(self, step: Step) -> None:
        """Before the forward pass, which decode should not have to wait for."""
        self._prefilling = step.prefilling
        if self._stream is not None and (step.sends or step.loads):
            # Earlier steps may still write these pages, as may this step's zeroing and copying.
            # Its forward pass does not, so a stream of our own marks this point.
            self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        for send in step.sends:
            self._offer(send)
        for request_id in step.revokes:
            for offer in self._offers[request_id].open if request_id in self._offers else ():
                offer.revoke()
        # Before the loads, one of which may reuse the id.
        for request_id in step.cancels:
            if request_id in self._pulls:
                self._pulls[request_id].stop("cancelled")
        if self._rank == 0 and (step.renew or step.release):
            self._tell(self._agent.renew, step.renew)
            self._tell(self._agent.release, step.release)

    @staticmethod
    def _tell(call: Callable[[list[str]], None], handoffs: Sequence[list[str]]) -> None:
        try:
            if handoffs:
                call([ticket for tickets in handoffs for ticket in tickets])
        except kvferry.Error as error:
            if len(handoffs) == 1:
                logger.debug("kvferry could not %s an offer: %s", call.__name__, error)
                return
            for tickets in handoffs:  # So that a bad ticket harms no other request.
                Worker._tell(call, [tickets])

    def _offer(self, send: Send) -> None:
        self._offers[send.request_id] = offers = _Offers(send.request_id, not send.handoff.marks)
        try:
            tag, tickets = self._adapters.offered(send.tag), send.handoff.tickets
            for layout, _, pool in self._pools:
                span = layout.in_pages(send.spans[layout.group])
                offer = pool.offer(
                    span.blocks,
                    span.tokens,
                    first_token=span.first_token,
                    lease=send.handoff.lease,
                    tag=tag,
                    name=send.name,
                    stream=self._stream,
                )
                offers.open.add(offer)
                self._owners[offer] = send.request_id
                if offer.ticket not in tickets:
                    raise kvferry.Error("ABORTED", "the sidecar restarted after the response")
        except kvferry.Error as error:
            logger.warning("kvferry could not offer request %r: %s", send.request_id, error)
            offers.outcome = "failed"
            for offer in offers.open:
                offer.revoke()
        self._settle_offers(offers)

    def start_loads(self, step: Step) -> None:
        for load in step.loads:
            self._pulls[load.request_id] = pulls = _Pulls(load)
            try:
                self._pull(pulls)
            except kvferry.Error as error:
                pulls.fail(error)
            self._settle_pulls(pulls)

    def _pull(self, pulls: _Pulls) -> None:
        load = pulls.load
        if isinstance(load.handoff, str):
            raise kvferry.Error("INVALID_ARGUMENT", load.handoff)
        if self._layouts and not self._pools:
            raise kvferry.Error("UNAVAILABLE", "the cache is asleep")
        tag = self._adapters.wanted(load.tag)
        for layout, layers, pool in self._pools:
            tickets = [t for source in load.handoff.sources_of(layers) for t in source.tickets]
            if not tickets:
                raise kvferry.Error(
                    "FAILED_PRECONDITION",
                    f"prefill offers no layer {min(layout.views)} of {layers.family}; give both "
                    "servers the same model and --speculative-config",
                )
            span = layout.in_pages(load.spans[layout.group])
            transfer = pool.pull(
                tickets,
                span.blocks,
                tokens=span.tokens,
                first_token=span.first_token,
                skip_tokens=span.skip_tokens,
                timeout=self._options.pull_timeout,
                tag=tag,
                lossy=self._options.lossy,
                verify=self._options.verify,
                keep=True,  # Only the scheduler knows when no sample needs them any more.
                stream=self._stream,
            )
            pulls.open.add(transfer)
            self._owners[transfer] = load.request_id
            if self._cache.needs_kv_cache_zeroing:
                layout.zero_around(load.spans[layout.group])

    def _settle_offers(self, offers: _Offers) -> None:
        if offers.open:
            return
        del self._offers[offers.request_id]
        self._results.finished_sending.add(offers.request_id)
        self._stats.record(offers=offers.outcome)
        if offers.outcome == "expired" and offers.awaited and self._rank == 0:
            logger.warning(
                "kvferry freed the blocks of request %r, which no decode asked for within "
                "kv_lease_duration (%g s)",
                offers.request_id,
                self._options.kv_lease_duration,
            )

    def _settle_pulls(self, pulls: _Pulls) -> None:
        if pulls.open:
            return
        request_id = pulls.load.request_id
        del self._pulls[request_id]
        self._results.finished_recving.add(request_id)
        self._stats.record(loads=pulls.outcome)
        if pulls.outcome == "succeeded":
            self._stats.record(bytes=pulls.bytes, seconds=pulls.seconds)
        else:
            self._results.failed_recving.add(request_id)
            self._invalid_blocks.update(pulls.load.invalid_blocks)

    def take_results(self) -> Any:
        for handle in self._agent.finished() if self._owners else ():
            request_id = self._owners.pop(handle)
            if isinstance(handle, kvferry.Offer):
                offers = self._offers[request_id]
                offers.open.remove(handle)
                if offers.outcome == "released":
                    offers.outcome = handle.wait()
                self._settle_offers(offers)
                continue
            pulls = self._pulls[request_id]
            pulls.open.remove(handle)
            try:
                report = handle.wait()
            except kvferry.Error as error:
                pulls.fail(error)
            else:
                pulls.bytes += report.bytes
                pulls.seconds = max(pulls.seconds, report.seconds)
            self._settle_pulls(pulls)
        results, self._results = self._results, KVConnectorTransferResults()
        return results

    def take_invalid_blocks(self) -> set[int]:
        blocks, self._invalid_blocks = self._invalid_blocks, set()
        return blocks

    def take_stats(self) -> Stats | None:
        if self._stats.is_empty():
            return None
        stats, self._stats = self._stats, Stats()
        return stats
