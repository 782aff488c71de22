"""What a server's answer says of itself: that it was aborted, or is whole."""

import re
from typing import Any

import msgspec

_LAST_EVENT = re.compile(
    rb'^data: ?(\[DONE\]|\{\s*"error"\s*:)'
    rb"|^event: ?(response\.(completed|failed|incomplete)|message_stop|error)\s*$",
    re.MULTILINE,
)
_MAX_EMPTY_BYTES = 1 << 14


def _choices(body: bytes) -> list[Any]:
    """Those of an answer or event that is short enough to hold no output."""
    try:
        choices = len(body) < _MAX_EMPTY_BYTES and msgspec.json.decode(body)["choices"]
    except (msgspec.DecodeError, RecursionError, KeyError, TypeError):
        return []
    return (
        choices if isinstance(choices, list) and all(isinstance(c, dict) for c in choices) else []
    )


def _is_empty(choice: dict[str, Any]) -> bool:
    message = choice.get("message") or choice.get("delta") or {}
    said = isinstance(message, dict) and any(v for k, v in message.items() if k != "role")
    return not (said or choice.get("text"))


def is_empty_abort(body: bytes) -> bool:
    """A vLLM that drains answers new requests so, with status 200."""
    choices = _choices(body) if b'"abort"' in body else []
    return bool(choices) and all(
        _is_empty(c) and c.get("finish_reason") == "abort" for c in choices
    )


def is_preamble(line: bytes) -> bool:
    """Whether a line of a stream has no output yet, as one that only names the role."""
    if not line.startswith(b"data:"):
        return not line.strip()
    choices = _choices(line[5:]) if b'"role"' in line else []
    return bool(choices) and all(_is_empty(c) and not c.get("finish_reason") for c in choices)


def has_last_event(lines: bytes) -> bool:
    return bool(_LAST_EVENT.search(lines))
