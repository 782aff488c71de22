"""Keeps tickets, which are secrets, from clients."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from kvferry.proxy._messages import (
    ROUTERS_OWN,
    Failure,
    encode,
    fields_of,
    is_object,
    option,
    without,
)

_WORTH_A_LOOK = re.compile("|".join(['"error"', *ROUTERS_OWN]).encode())
_TICKET = re.compile(r"kv[fi]1/")  # Or an issuer.
_WORD = re.compile(r"""[^\s"'\\]+""")
_PIECE = 12  # A word that shares this many characters in a row with a parameter is hidden.
_MAX_QUOTED = 2000  # Bytes of an error that is not JSON.
_MAX_ERROR_BYTES = 1 << 18  # A longer one is cut short, like one that is not JSON.


class Censor:
    """Keeps transfer parameters from a client, also where a server's error quotes them."""

    def __init__(self, params: Any = None) -> None:
        self._params = params

    @functools.cached_property
    def _pieces(self) -> set[str]:
        # Parameters are opaque, and an error may quote only a part of one.
        words = _WORD.findall(json.dumps(self._params)) if self._params else []
        keys = self._params if isinstance(self._params, dict) else ()
        return {piece for word in words if word not in keys for piece in _pieces_of(word)}

    def _text(self, text: str) -> str:
        def replace(word: re.Match[str]) -> str:
            secret = _TICKET.search(word[0]) or not self._pieces.isdisjoint(_pieces_of(word[0]))
            return "[hidden]" if secret else word[0]

        return _WORD.sub(replace, text)

    def _value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: self._value(item) for k, item in without(value, ROUTERS_OWN).items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def error(self, status: int, body: bytes) -> bytes:
        try:
            error = json.loads(body[:_MAX_ERROR_BYTES])
            if isinstance(error, dict):
                return json.dumps(self._value(error), separators=(",", ":")).encode()
        except (ValueError, RecursionError):
            pass
        text = self._text(body[:_MAX_QUOTED].decode(errors="replace")).strip()
        return Failure(status, text or f"a server answered with status {status}").body()

    def answer(self, body: bytes) -> bytes:
        """A whole answer, or one event's data. What the model wrote is never changed."""
        if not _WORTH_A_LOOK.search(body):
            return body
        try:
            answer = without(fields_of(body), ROUTERS_OWN)
            if option(answer, "error") or option(answer, "object") == "error":
                return self.error(502, body)
            for key in ("response", "message"):  # Where two APIs' events hold a whole answer.
                if is_object(answer.get(key)):
                    inner = answer[key] = without(fields_of(answer[key]), ROUTERS_OWN)
                    if option(inner, "error"):
                        inner["error"] = self._value(json.loads(bytes(inner["error"])))
        except (ValueError, RecursionError):
            raise Failure(502, "a server's answer is not a JSON object") from None
        return encode(answer)

    def line(self, line: bytes) -> bytes:
        """One line of an event stream, with its end."""
        field, _, data = line.partition(b":")
        if field != b"data":
            return line
        cleaned = self.answer(data)
        return line if cleaned is data else b"data: " + cleaned + b"\n"


def _pieces_of(word: str) -> Iterator[str]:
    return (word[start : start + _PIECE] for start in range(len(word) - _PIECE + 1))
