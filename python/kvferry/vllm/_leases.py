"""When decode renews and releases the offers of prefill."""

import heapq
import itertools
import math
from dataclasses import dataclass

from kvferry.vllm._handoff import Handoff

# The samples of one request share its tickets, but arrive one by one and do not say how many
# they are. So their offers are kept this long after the last known one is done.
LINGER = 1.0

_ROUNDS_PER_LEASE = 64
_SHORTEST, _LONGEST = 0.002, 4.0  # Seconds between rounds.


@dataclass(slots=True)
class _Lease:
    handoff: Handoff
    holders: int = 0
    release_at: float = 0.0  # Once it has no holder.


def _next_renewal(now: float, lease: float, order: int) -> float:
    """Renewals go in rounds, so that most steps have none, and a burst spreads over many rounds."""
    period = min(max(lease / _ROUNDS_PER_LEASE, _SHORTEST), _LONGEST)
    return (now // period + 8 + order % 16) * period


class Leases:
    """Counts the requests that wait for each hand-off. A step costs only what is due in it."""

    def __init__(self) -> None:
        self._leases: dict[Handoff, _Lease] = {}
        self._renewals: list[tuple[float, int, _Lease]] = []  # Both are heaps, by time.
        self._releases: list[tuple[float, int, _Lease]] = []
        self._order = itertools.count()
        self.next_due = math.inf  # Until then, `due` has nothing to give.

    @property
    def releasing(self) -> bool:
        """Whether `due` has releases still to give."""
        return bool(self._releases)

    def hold(self, handoff: Handoff, now: float) -> None:
        if handoff not in self._leases:
            self._leases[handoff] = lease = _Lease(handoff)
            # At once, since a router may have sat on the request for most of the lease.
            heapq.heappush(self._renewals, (now, next(self._order), lease))
            self.next_due = now
        self._leases[handoff].holders += 1

    def drop(self, handoff: Handoff, now: float, *, linger: bool) -> None:
        lease = self._leases[handoff]
        lease.holders -= 1
        lease.release_at = max(lease.release_at, now + LINGER if linger else now)
        if lease.holders == 0:
            heapq.heappush(self._releases, (lease.release_at, next(self._order), lease))
            self.next_due = min(self.next_due, lease.release_at)

    def due(self, now: float) -> tuple[list[list[str]], list[list[str]]]:
        """The tickets to renew and those to release, in a list for each hand-off."""
        renew, release = [], []
        while self._releases and self._releases[0][0] <= now:
            lease = heapq.heappop(self._releases)[2]
            if lease.holders == 0 and lease.release_at <= now and self._is_live(lease):
                release.append(self._leases.pop(lease.handoff).handoff.tickets)
        while self._renewals and self._renewals[0][0] <= now:
            lease = heapq.heappop(self._renewals)[2]
            if self._is_live(lease):
                renew.append(lease.handoff.tickets)
                order = next(self._order)
                when = _next_renewal(now, lease.handoff.lease, order)
                heapq.heappush(self._renewals, (when, order, lease))
        heads = (*self._renewals[:1], *self._releases[:1])
        self.next_due = min(heads)[0] if heads else math.inf
        return renew, release

    def _is_live(self, lease: _Lease) -> bool:
        return self._leases.get(lease.handoff) is lease
