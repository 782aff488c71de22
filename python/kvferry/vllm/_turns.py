"""How much of a conversation's last turn the next one begins with.

A chat template may rewrite the answer or drop its reasoning, so the new prompt can part from the
old tokens anywhere. Decode therefore hands on marks: digests of ever longer prefixes.
"""

import array
import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

MAX_MARKS = 128
_LEAST_STEP = 16


def has_only_text(request: Any) -> bool:
    """Whether its tokens say all that it cached."""
    return not request.mm_features and request.prompt_embeds is None


def _marks(ids: Sequence[int], tokens: int, salt: str | None) -> Iterator[tuple[int, str]]:
    state = hashlib.sha256(json.dumps(salt or None).encode())
    step = max(_LEAST_STEP, -(-tokens // MAX_MARKS))
    for start in range(0, tokens, step):
        end = min(start + step, tokens)
        if end > len(ids):
            return
        state.update(array.array("i", ids[start:end]))
        yield end, state.hexdigest()[:32]


def marks_of(ids: Sequence[int], tokens: int, salt: str | None) -> tuple[str, ...]:
    return tuple(mark for _, mark in _marks(ids, tokens, salt))


def shared_tokens(ids: Sequence[int], salt: str | None, marks: Sequence[str], tokens: int) -> int:
    """The longest marked prefix of `ids`, given the marks of `tokens` other tokens."""
    pairs = zip(_marks(ids, tokens, salt), marks, strict=False)
    return max((end for (end, ours), theirs in pairs if ours == theirs), default=0)


def name_of(marks: Sequence[str]) -> str:
    """Stands for the prompt in the tag, so that marks serve only the offer that they came with."""
    return hashlib.sha256("".join(marks).encode()).hexdigest()[:32]
