"""What a request's sender and its receiver have in common."""

from abc import ABC, abstractmethod
from typing import Any

from sglang.srt.disaggregation.base.conn import KVPoll
from sglang.srt.disaggregation.common.conn import ABORT_REASON_REQUEST, KVTransferError

import kvferry
from kvferry.sglang._manager import Manager
from kvferry.sglang._settings import explain
from kvferry.sglang._version import logger

# Decode asks prefill again under the same room after some retractions. Names cannot come twice,
# so it then adds this and a count to the request's id.
AGAIN = "-kvferry-again-"


class Side(ABC):
    role: str

    def __init__(self, mgr: Manager, bootstrap_addr: str, bootstrap_room: int, **_: Any) -> None:
        self.kv_mgr, self.bootstrap_addr, self.bootstrap_room = mgr, bootstrap_addr, bootstrap_room
        self.conclude_state: int | None = None
        self._reason: str | None = None  # What a client may see. None if no rank here failed.

    @abstractmethod
    def _stop(self, failed: bool) -> None:
        """Returns once no page of the request is read or written any more."""

    def _fail(self, reason: str | None, failed: bool = False) -> None:
        if self.conclude_state is None:
            self.conclude_state, self._reason = KVPoll.Failed, reason
            self._stop(failed)

    def _fail_for(self, error: kvferry.Error) -> None:
        # Its message can name peers and tags, which are for the log alone.
        if self.conclude_state is None:
            logger.warning("kvferry failed in room %s: %s", self.bootstrap_room, explain(error))
            self._fail(f"kvferry failed with {error.code}; see the log of {self.role}", True)

    # SGLang frees the pages right after any of these, also where only another rank failed.

    def abort(self) -> None:
        self._fail(ABORT_REASON_REQUEST)

    def clear(self) -> None:
        self._fail(None)

    def failure_exception(self) -> None:
        self._fail(None)
        reason = self._reason or "another rank failed"
        raise KVTransferError(self.bootstrap_room, reason, self._reason is None)
