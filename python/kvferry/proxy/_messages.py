"""The bodies that go to the servers. There is no I/O here.

Only a body's top level is parsed. A prompt of a million token ids would otherwise take seconds,
and ten times its size in memory.
"""

import itertools
import json
import re
from typing import Any

import msgspec
from msgspec import Raw

Fields = dict[str, Any]  # Each value is Raw JSON, or one that the proxy has set.

PARAMS = "kv_transfer_params"
# They name hosts that a server would dial and memory that it would read.
ROUTERS_OWN = (PARAMS, "ec_transfer_params")
_MAX_KEYS = 1024
_MAX_OPTION_BYTES = 1024
_LIST_OF_PROMPTS = re.compile(rb'\[\s*["\[]')

# The routes that have a hand-off, and how each asks for one token.
ONE_TOKEN: dict[str, Fields] = {
    "/v1/completions": {"max_tokens": 1},
    "/v1/chat/completions": {"max_tokens": 1},
    "/v1/responses": {"max_output_tokens": 1, "store": False},
    "/v1/messages": {"max_tokens": 1},
}


class Failure(Exception):
    """Ends a request with this status, and a message that its client may see."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def body(self) -> bytes:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return encode(
            {"error": {"message": str(self), "type": kind, "param": None, "code": self.status}}
        )


class _Key(str):
    """A type of our own makes the parser ask for each key, so that they can be counted."""


def encode(message: Any) -> bytes:
    return msgspec.json.encode(message)


def fields_of(body: Any) -> Fields:
    """Raises ValueError for anything but a JSON object."""
    count = itertools.count(1)

    def key(_: type, text: str) -> _Key:
        if next(count) > _MAX_KEYS:
            raise ValueError(f"it has over {_MAX_KEYS} keys")
        return _Key(text)

    try:
        found = msgspec.json.decode(body, type=dict[_Key, Raw], dec_hook=key)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return {str(name): value for name, value in found.items()}


def option(fields: Fields, name: str) -> Any:
    """A small value, or True for a large one."""
    value = fields.get(name)
    if not isinstance(value, Raw):
        return value
    try:
        return len(value) > _MAX_OPTION_BYTES or json.loads(bytes(value))
    except (ValueError, RecursionError):
        return True


def without(fields: Fields, keys: tuple[str, ...]) -> Fields:
    return {key: value for key, value in fields.items() if key not in keys}


def is_object(value: Any) -> bool:
    return isinstance(value, Raw) and bytes(memoryview(value)[:1]) == b"{"


def from_client(body: bytearray) -> Fields:
    try:
        request = without(
            fields_of(memoryview(body)[3 * body.startswith(b"\xef\xbb\xbf") :]), ROUTERS_OWN
        )
        if is_object(request.get("vllm_xargs")):  # vLLM merges the two.
            request["vllm_xargs"] = without(fields_of(request["vllm_xargs"]), ROUTERS_OWN)
    except ValueError as error:
        raise Failure(400, f"the body must be a JSON object: {error}") from None
    return request


def pieces(fields: Fields) -> list[memoryview]:
    """The object as JSON, with no copy of what came from the client."""
    parts: list[Any] = []
    for name, value in fields.items():
        parts += [b"," if parts else b"{", encode(name), b":"]
        parts.append(value if isinstance(value, Raw) else encode(value))
    return [memoryview(part) for part in [*(parts or [b"{"]), b"}"]]


class _FirstTwo(msgspec.Struct, array_like=True):
    first: Raw
    second: Raw = Raw()


def _prompts(request: Fields) -> int:
    """None, one, or at least two."""

    def count(name: str) -> int:
        value = request.get(name)
        if value is not None and _LIST_OF_PROMPTS.match(value):
            return 1 + bool(len(msgspec.json.decode(value, type=_FirstTwo).second))
        return int(bool(option(request, name)))

    return count("prompt") + count("prompt_embeds")


def why_not_split(request: Fields) -> str | None:
    """Why a decode server must do this request alone, if it must."""
    if _prompts(request) > 1:
        # Prefill would name the first prompt's cache, and decode load it for each prompt.
        return "it has several prompts"
    if option(request, "use_beam_search"):
        return "it uses beam search"
    if option(request, "previous_response_id") or option(request, "background"):
        return "it needs a response that one server stores"
    logprobs = option(request, "logprobs")
    if option(request, "echo") and logprobs is not None and logprobs is not False:
        return "it echoes the prompt's log-probabilities"
    return None


def for_prefill(path: str, request: Fields) -> Fields:
    # With n, each sample would hold pages, and the answer name only those of one.
    result = without(request, ("stream_options", "min_tokens", "n"))
    result.update(ONE_TOKEN[path], stream=False)
    if "max_completion_tokens" in result:
        result["max_completion_tokens"] = 1
    result[PARAMS] = {
        "do_remote_decode": True,
        "do_remote_prefill": False,
        "remote_engine_id": None,
        "remote_block_ids": None,
        "remote_host": None,
        "remote_port": None,
        "no_next_turn": True,  # The proxy keeps no conversations, so decode need not either.
    }
    return result
