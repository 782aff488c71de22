"""Outputs about the prompt, which only prefill has. Decode would compute all of it for them."""

import ast
import base64
from typing import Any

import msgspec
from msgspec import Raw

from kvferry.proxy._messages import Fields, encode, fields_of, option

_EXPERTS, _START, _LOGPROBS = "routed_experts", "routed_experts_prompt_start", "prompt_logprobs"
_NPY = b"\x93NUMPY\x01\x00"


def _read_npy(value: Raw) -> tuple[dict[str, Any], bytes]:
    """The header and the data of an array, which vLLM sends as a .npy file in base64."""
    file = msgspec.json.decode(value, type=bytes)
    end = 10 + int.from_bytes(file[8:10], "little")
    header = ast.literal_eval(file[10:end].decode())
    if not file.startswith(_NPY) or header["fortran_order"]:
        raise ValueError(f"{_EXPERTS} has an unknown form")
    return header, file[end:]


def _concatenate(first: Raw, second: Raw) -> str:
    (header, rows), (other, more) = _read_npy(first), _read_npy(second)
    if more and (header["descr"], header["shape"][1:]) != (other["descr"], other["shape"][1:]):
        raise ValueError(f"the two servers' {_EXPERTS} differ in form")
    text = repr(header | {"shape": (header["shape"][0] + other["shape"][0], *header["shape"][1:])})
    text += " " * (-(len(text) + 11) % 64) + "\n"
    file = _NPY + len(text).to_bytes(2, "little") + text.encode() + rows + more
    return base64.b64encode(file).decode()


def _choices(answer: Fields) -> list[Fields]:
    listed = msgspec.json.decode(answer.get("choices", b"[]"), type=list[Raw])
    return [fields_of(choice) for choice in listed]


class PromptOutputs:
    """Taken from prefill's answer. The methods raise ValueError for one that is malformed."""

    def __init__(self, request: Fields, answer: Fields) -> None:
        self._experts: Any = None
        self._logprobs: Any = None
        self._changes: Fields = {}  # To decode's request.
        self.whole = True
        try:
            self._take(request, answer)
        except (msgspec.DecodeError, KeyError, TypeError, SyntaxError) as error:
            raise ValueError(type(error).__name__) from None

    def _take(self, request: Fields, answer: Fields) -> None:
        choice = next(iter(_choices(answer)), {})
        if option(choice, _EXPERTS):
            self._experts = choice[_EXPERTS]
            rows = _read_npy(self._experts)[0]["shape"][0]
            self._changes[_START] = (option(request, _START) or 0) + rows
        if option(request, _LOGPROBS) is None:
            return
        # A completion has them in each choice, and a chat once.
        self._in_choices = _LOGPROBS in choice
        self._logprobs = (choice if self._in_choices else answer).get(_LOGPROBS, Raw(b"null"))
        self._changes[_LOGPROBS] = None
        entries = msgspec.json.decode(self._logprobs, type=list[Raw] | None) or []
        # For some models, prefill stops one token short.
        self.whole = len(entries) == (option(answer, "usage") or {}).get("prompt_tokens")

    def for_decode(self, request: Fields) -> Fields:
        return request | self._changes

    def add_to(self, body: bytes) -> bytes:
        if not self._changes:
            return body
        try:
            answer = fields_of(body)
            answer["choices"] = choices = _choices(answer)
            for choice in choices if self._experts else []:
                own = option(choice, _EXPERTS) and choice[_EXPERTS]
                choice[_EXPERTS] = _concatenate(self._experts, own) if own else self._experts
        except (msgspec.DecodeError, KeyError, TypeError, SyntaxError) as error:
            raise ValueError(type(error).__name__) from None
        if self._logprobs is not None:
            for holder in choices if self._in_choices else [answer]:
                holder[_LOGPROBS] = self._logprobs
        return encode(answer)
