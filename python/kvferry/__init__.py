"""Moves LLM KV caches from prefill to decode workers, between any two layouts.

Each process makes one `Agent` and registers its KV memory as a `Pool`. Prefill
offers a request's pages and passes the ticket on; decode pulls them.
"""

import pkgutil

from _kvferry_native.module import loading as _loading

with _loading():
    from kvferry import _core

from kvferry import hurray
from kvferry._agent import Agent, Limits, Tls
from kvferry._arrays import allocate
from kvferry._borrow import Borrowed
from kvferry._errors import Code, Error
from kvferry._handles import Mode, Offer, OfferEnd, Report, Transfer, Transport, Waits, ticket
from kvferry._parts import Shard
from kvferry._pool import Pool

__version__: str = _core.version()

# So that stubs which protoc generates as kvferry.v1 can lie elsewhere on the path.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "Agent",
    "Borrowed",
    "Code",
    "Error",
    "Limits",
    "Mode",
    "Offer",
    "OfferEnd",
    "Pool",
    "Report",
    "Shard",
    "Tls",
    "Transfer",
    "Transport",
    "Waits",
    "allocate",
    "hurray",
    "ticket",
]
