"""The kinds of tensor that a layer of a Transformers cache holds, and how to read and fill each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from transformers import cache_utils

from kvferry._errors import invalid

# A tensor for each part of a track, with the axes [batch, head, entry, dim].
States = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Form:
    """One entry of a part."""

    heads: int
    dim: int
    dtype: torch.dtype

    @classmethod
    def of(cls, states: torch.Tensor) -> "Form":
        return cls(states.shape[1], states.shape[3], states.dtype)

    @property
    def nbytes(self) -> int:
        return int(self.heads * self.dim * self.dtype.itemsize)

    def __str__(self) -> str:
        return f"{self.heads} heads of {self.dim} {self.dtype}"


def is_static(layer: Any) -> bool:
    return isinstance(layer, cache_utils.StaticLayer)


@dataclass(frozen=True, kw_only=True)
class Track(ABC):
    """Tensors of one layer that grow together. To a pool, each track is a layer."""

    parts: ClassVar[tuple[str, ...]]
    page_size: ClassVar[int] = 64
    holds_every_prefix: ClassVar[bool] = True  # Or it is right for one count of tokens only.

    layer: int
    forms: tuple[Form, ...]  # By part.
    device: torch.device

    @property
    def kind(self) -> object:
        """Tracks of one kind can share a pool and a block table."""
        return self.parts, self.forms

    @abstractmethod
    def entries(self, tokens: int) -> range:
        """Those that the token after so many depends on."""

    @abstractmethod
    def held(self, layer: Any) -> States | None:
        """All that the cache's layer has, or None if it has no such tensors yet."""

    def read(self, layer: Any, held: States, tokens: int) -> States:
        """Cuts `held` down to the entries."""
        return tuple(part[:, :, : self.entries(tokens).stop] for part in held)

    @abstractmethod
    def fits(self, layer: Any, tokens: int) -> bool:
        """Whether an empty layer can take them."""

    @abstractmethod
    def fill(self, cache: Any, states: States, tokens: int) -> None:
        """Copies the entries in, as if the layer had seen the tokens."""


@dataclass(frozen=True, kw_only=True)
class Attention(Track):
    parts = ("key", "value")

    window: int | None

    @property
    def kind(self) -> object:
        return super().kind, self.window

    def entries(self, tokens: int) -> range:
        reach = tokens if self.window is None else max(self.window - 1, 1)
        return range(max(tokens - reach, 0), tokens)

    def held(self, layer: Any) -> States | None:
        if not getattr(layer, "is_initialized", False) or layer.keys.ndim == 1:
            return None
        return layer.keys, layer.values

    def read(self, layer: Any, held: States, tokens: int) -> States:
        kept = min(tokens, held[0].shape[2]) if is_static(layer) else held[0].shape[2]
        needed = len(self.entries(tokens))
        if kept < needed:
            raise invalid(
                f"layer {self.layer} of cache has kept {kept} tokens, but the model attends "
                f"to {needed}; give it a larger max_cache_len or window"
            )
        return tuple(part[:, :, kept - needed : kept] for part in held)

    def fits(self, layer: Any, tokens: int) -> bool:
        if not isinstance(layer, cache_utils.CacheLayerMixin):
            return False
        sliding: bool = getattr(layer, "is_sliding", False)
        length = self._room(layer)
        if not is_static(layer) or (sliding and length == self.window):
            return (length if sliding else None) == self.window
        room = min(length, len(self.entries(tokens)))  # Such a layer keeps every token.
        if room < tokens and sliding == (self.window is not None):
            raise invalid(f"into has no room for {tokens} tokens; raise its max_cache_len")
        return room == tokens

    @staticmethod
    def _room(layer: Any) -> int:
        # A layer that is also recurrent says -1 as its maximum length.
        return int(layer.max_cache_len if is_static(layer) else getattr(layer, "sliding_window", 0))

    def fill(self, cache: Any, states: States, tokens: int) -> None:
        if self.entries(tokens).start == 0:
            cache.update(*states, self.layer)
            return
        layer = cache.layers[self.layer]
        if is_static(layer):
            # A full window has one more slot, which the next token pushes out unread.
            layer.update(*(torch.nn.functional.pad(part, (0, 0, 1, 0)) for part in states))
            layer.cumulative_length_int = tokens
        else:
            layer.update(*states)
            layer.cumulative_length = tokens


@dataclass(frozen=True, kw_only=True)
class Compressed(Track):
    """An entry for each `group` tokens: a sparse indexer's keys, or compressed attention's."""

    parts = ("compressed",)

    name: str
    group: int

    @property
    def kind(self) -> object:
        return super().kind, self.group

    def entries(self, tokens: int) -> range:
        return range(-(-tokens // self.group))

    def held(self, layer: Any) -> States | None:
        states = getattr(layer, "compressed_states", {}).get(self.name)
        return None if states is None else (states.unsqueeze(1),)

    @staticmethod
    def _room(layer: Any, tokens: int) -> int:
        if not is_static(layer):
            return tokens
        return int(getattr(layer, "max_compression_len", layer.max_cache_len))

    def fits(self, layer: Any, tokens: int) -> bool:
        if self._room(layer, tokens) < tokens:
            raise invalid(f"into has no room for {tokens} tokens; raise its max_cache_len")
        return hasattr(layer, "compressed_states")

    def fill(self, cache: Any, states: States, tokens: int) -> None:
        layer, entries = cache.layers[self.layer], states[0].squeeze(1).clone()
        # The mask counts the tokens before each position. Its width sizes a static layer.
        mask = entries.new_zeros((len(entries), self._room(layer, tokens) + 1), dtype=torch.long)
        layer.update_compressed_states(entries, mask, 1, self.group, self.name)


@dataclass(frozen=True, kw_only=True)
class State(Track):
    """A tensor of a fixed size, which each token rewrites."""

    parts = ("state",)
    page_size = 1
    holds_every_prefix = False
    attribute: ClassVar[str]  # The layer's dict that has it.

    key: int | str
    shape: tuple[int, ...]  # Without the batch.

    def entries(self, tokens: int) -> range:
        return range(1)

    def _tensor(self, layer: Any) -> torch.Tensor | None:
        tensor: torch.Tensor | None = getattr(layer, self.attribute, {}).get(self.key)
        return tensor

    def held(self, layer: Any) -> States | None:
        tensor = self._tensor(layer)
        return None if tensor is None else (tensor.reshape(len(tensor), 1, 1, -1),)

    def fits(self, layer: Any, tokens: int) -> bool:
        return hasattr(layer, self.attribute)

    def fill(self, cache: Any, states: States, tokens: int) -> None:
        self._store(cache.layers[self.layer], states[0].reshape(-1, *self.shape).clone(), tokens)

    @abstractmethod
    def _store(self, layer: Any, state: torch.Tensor, tokens: int) -> None: ...


class Convolution(State):
    attribute = "conv_states"

    def _tensor(self, layer: Any) -> torch.Tensor | None:
        # A layer that records its past has a step for each token. A negative pad cuts.
        steps = super()._tensor(layer)
        if steps is None:
            return None
        return torch.nn.functional.pad(steps, (self.shape[-1] - steps.shape[-1], 0))

    def _store(self, layer: Any, state: torch.Tensor, tokens: int) -> None:
        layer.update_conv_state(state, self.key)
        layer.cumulative_length_linear.fill_(tokens)


class Recurrence(State):
    attribute = "recurrent_states"

    def _store(self, layer: Any, state: torch.Tensor, tokens: int) -> None:
        layer.update_recurrent_state(state, self.key)
        layer.cumulative_length_linear.fill_(tokens)


class Tail(State):
    """The tokens that a compressor has yet to finish with."""

    attribute = "compression_tails"

    def _store(self, layer: Any, state: torch.Tensor, tokens: int) -> None:
        layer.compression_tails.setdefault(self.key, state).copy_(state)
