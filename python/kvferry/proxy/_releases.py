"""Frees prefill's pages for a request that no decode server will take."""

import asyncio
import re

import kvferry
from kvferry.proxy._servers import log

_TICKET = re.compile(rb"kvf1/[\w.:\[\]-]+/[\w-]+")


class Releases:
    """Its agent starts with the first release. TLS and the like come from KVFERRY_* variables."""

    def __init__(self) -> None:
        self._agent: kvferry.Agent | None = None
        self._last_fault = ""

    def release(self, params: bytes) -> bool:
        """Whether the parameters held tickets, and their release is under way."""
        tickets = [ticket.decode() for ticket in _TICKET.findall(params)]
        if not tickets:
            return False
        try:
            self._agent = self._agent or kvferry.Agent.from_environment(
                sidecar=None, listen="127.0.0.1:0", advertise=None, http=None, transports=["grpc"]
            )
            self._agent.release(tickets)
        except kvferry.Error as error:
            if error.code != self._last_fault:
                log.warning("prefill keeps a lost request's pages for their lease: %s", error)
            self._last_fault = error.code
            return False
        return True

    async def close(self) -> None:
        if self._agent is not None:
            await asyncio.to_thread(self._agent.close)
