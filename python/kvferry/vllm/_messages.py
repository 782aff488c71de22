"""What the scheduler's half of the connector and the workers' halves tell each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)

from kvferry.vllm._handoff import Handoff, Layers
from kvferry.vllm._tags import Tag


@dataclass(frozen=True)
class Span:
    """A request's tokens in one cache group. Recurrent state is one token in one block."""

    blocks: list[int]
    tokens: int
    first_token: int = 0
    skip_tokens: int = 0


@dataclass(frozen=True)
class Send:
    request_id: str
    name: str
    tag: Tag = field(repr=False)
    spans: list[Span]  # By cache group.
    handoff: Handoff = field(repr=False)  # What the other server was told.


@dataclass(frozen=True)
class Load:
    request_id: str
    tag: Tag = field(repr=False)
    spans: list[Span]
    handoff: Handoff | str = field(repr=False)  # Or why the load must fail.
    invalid_blocks: list[int]  # To report if it fails.


class Step(KVConnectorMetadata):  # type: ignore[misc]
    """One step's orders, for every worker. Most steps have none, and then pickle no field."""

    sends: Sequence[Send] = ()
    revokes: Sequence[str] = ()
    loads: Sequence[Load] = ()
    cancels: Sequence[str] = ()
    # Lists of tickets, for the first worker alone.
    renew: Sequence[list[str]] = ()
    release: Sequence[list[str]] = ()
    prefilling: bool = False  # A request may end in this step, and need tickets.

    def __repr__(self) -> str:
        # vLLM logs a step that crashes, so this shows no ticket.
        return f"Step(sends={self.sends}, loads={self.loads})"


@dataclass(frozen=True)
class PoolInfo:
    group: int
    layers: Layers
    issuer: str = field(repr=False)


@dataclass
class Roster(KVConnectorHandshakeMetadata, KVConnectorWorkerMetadata):  # type: ignore[misc]
    """The pools of some workers, by rank: sent at start-up, and whenever an issuer changes."""

    pools: dict[int, list[PoolInfo]] = field(default_factory=dict)
    addresses: dict[int, str] = field(default_factory=dict)

    def aggregate(self, other: "Roster") -> "Roster":
        return Roster(self.pools | other.pools, self.addresses | other.addresses)
