"""The bodies that go to the servers and come back from them. There is no I/O here."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

PARAMS = "kv_transfer_params"
# They name hosts that a server would dial and memory that it would read.
_ROUTERS_OWN = (PARAMS, "ec_transfer_params")
_ROUTERS_OWN_BYTES = re.compile("|".join(_ROUTERS_OWN).encode())
_TICKET = re.compile(r"kv[fi]1/")  # Or an issuer.
_WORD = re.compile(r"""[^\s"'\\]+""")
_PIECE = 12  # A word that shares this many characters in a row with a parameter is hidden.
_MAX_QUOTED = 2000  # Bytes of an error that is not JSON.

# The routes that have a hand-off, and how each asks for one token.
ONE_TOKEN: dict[str, Json] = {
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


def encode(message: Any) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def decode(body: bytes) -> Json:
    """Raises ValueError for anything but a JSON object."""
    try:
        message = json.loads(body)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(message, dict):
        raise ValueError(f"it is a {type(message).__name__}")
    return message


def _without(message: Json, keys: tuple[str, ...]) -> Json:
    return {key: value for key, value in message.items() if key not in keys}


def from_client(body: bytes) -> Json:
    try:
        request = _without(decode(body), _ROUTERS_OWN)
    except ValueError as error:
        raise Failure(400, f"the body must be a JSON object: {error}") from None
    if isinstance(request.get("vllm_xargs"), dict):  # vLLM merges the two.
        request["vllm_xargs"] = _without(request["vllm_xargs"], _ROUTERS_OWN)
    return request


def _prompts(request: Json) -> int:
    def count(value: Any) -> int:
        several = isinstance(value, list) and value and not isinstance(value[0], int | float)
        return len(value) if several else int(bool(value))

    return count(request.get("prompt")) + count(request.get("prompt_embeds"))


def why_not_split(request: Json) -> str | None:
    """Why a decode server must do this request alone, if it must."""
    if _prompts(request) > 1:
        # Prefill would name the first prompt's cache, and decode load it for each prompt.
        return "it has several prompts"
    if request.get("use_beam_search"):
        return "it uses beam search"
    if request.get("previous_response_id") or request.get("background"):
        return "it needs a response that one server stores"
    logprobs = request.get("logprobs")
    echoed = request.get("echo") and logprobs is not None and logprobs is not False
    if echoed or request.get("prompt_logprobs") is not None:
        return "it wants the prompt's log-probabilities"
    return None


def for_prefill(path: str, request: Json) -> Json:
    # With n, each sample would hold pages, and the answer name only those of one.
    result = _without(request, ("stream_options", "min_tokens", "n"))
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
    }
    return result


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
            return {k: self._value(item) for k, item in _without(value, _ROUTERS_OWN).items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def error(self, status: int, body: bytes) -> bytes:
        try:
            return encode(self._value(decode(body)))
        except (ValueError, RecursionError):
            text = self._text(body[:_MAX_QUOTED].decode(errors="replace")).strip()
            return Failure(status, text or f"a server answered with status {status}").body()

    def answer(self, body: bytes) -> bytes:
        """A whole answer, or one event's data. What the model wrote is never changed."""
        if b'"error"' not in body and not _ROUTERS_OWN_BYTES.search(body):
            return body
        try:
            answer = _without(decode(body), _ROUTERS_OWN)
        except ValueError:
            raise Failure(502, "a server's answer is not a JSON object") from None
        for key in ("response", "message"):  # Where the events of two APIs hold a whole answer.
            if isinstance(answer.get(key), dict):
                answer[key] = _without(answer[key], _ROUTERS_OWN)
                if answer[key].get("error"):
                    answer[key]["error"] = self._value(answer[key]["error"])
        failed = answer.get("error") or answer.get("object") == "error"
        return encode(self._value(answer) if failed else answer)

    def line(self, line: bytes) -> bytes:
        """One line of an event stream, with its end."""
        field, _, data = line.partition(b":")
        if field != b"data":
            return line
        cleaned = self.answer(data)
        return line if cleaned is data else b"data: " + cleaned + b"\n"


def _pieces_of(word: str) -> Iterator[str]:
    return (word[start : start + _PIECE] for start in range(len(word) - _PIECE + 1))
