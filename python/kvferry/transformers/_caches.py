"""What a model caches, and how to read and fill Transformers' caches.

Classes are matched exactly, since subclasses hold state beside their keys and values.
"""

from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache, StaticCache

from kvferry._arguments import wrong_type
from kvferry._errors import invalid

if tuple(map(int, transformers.__version__.split(".")[:2])) < (5, 27):
    raise ImportError(
        f"kvferry.transformers needs Transformers 5.27 or later, not {transformers.__version__}: "
        "pip install 'kvferry[transformers]'"
    )

PARTS = ("key", "value")
_DYNAMIC = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
_STATIC = (cache_utils.StaticLayer, cache_utils.StaticSlidingWindowLayer)
_PROBE_TOKENS = 2

# A layer's keys and values, each [batch, head, token, dim].
States = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Form:
    """One token of a layer's keys, or of its values."""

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


@dataclass(frozen=True)
class Layer:
    number: int
    window: int | None
    forms: tuple[Form, ...]  # For each of PARTS.
    device: torch.device

    def needed(self, tokens: int) -> int:
        """How many of the last tokens the next one can attend to."""
        return tokens if self.window is None else min(tokens, max(self.window - 1, 1))


def _attention_layers(name: str, cache: Any) -> dict[int, Any]:
    if not isinstance(cache, Cache):
        raise wrong_type(name, "a transformers.Cache", cache)
    if type(cache) not in (DynamicCache, StaticCache):
        raise invalid(
            f"{name} is a {type(cache).__name__}; only DynamicCache and StaticCache can be moved"
        )
    if cache.offloading:
        raise invalid(f"{name} offloads its layers; make it with offloading=False")
    layers = {}
    for number, layer in enumerate(cache.layers):
        if type(layer) in _DYNAMIC + _STATIC:
            layers[number] = layer
        elif type(layer) is not cache_utils.DummyLayer:
            raise invalid(
                f"layer {number} of {name} is a {type(layer).__name__}; only plain keys and "
                "values, of full or sliding-window attention, can be moved"
            )
    return layers


def _length(layer: Any) -> int:
    return int(layer.get_seq_length())


def _check_forms(name: str, layer: Layer, actual: Any, batch: int) -> None:
    for part, form, states in zip(PARTS, layer.forms, (actual.keys, actual.values), strict=True):
        where = f"the {part}s in layer {layer.number} of {name}"
        if states.ndim != 4 or len(states) != batch:
            raise invalid(f"{where} have the shape {list(states.shape)}, not a batch of {batch}")
        if Form.of(states) != form:
            raise invalid(
                f"{where} have {Form.of(states)}, but the model made {form}; make the Ferry "
                "from the same model, after any change of its type and under any autocast"
            )


def _probe(model: Any, token: int) -> Any:
    with torch.no_grad():
        ids = torch.full((1, _PROBE_TOKENS), token, dtype=torch.long, device=model.device)
        return getattr(model(input_ids=ids, use_cache=True), "cache", None)


def _attributes(model: Any) -> dict[str, Any]:
    """Its modules' own attributes, which are neither parameters nor buffers."""
    return {
        f"{path}.{name}".lstrip("."): value.clone() if torch.is_tensor(value) else None
        for path, module in model.named_modules()
        for name, value in vars(module).items()
    }


def _differ(one: Any, other: Any) -> bool:
    return one is not None and (other is None or not torch.equal(one, other))


def survey(model: Any) -> list[Layer]:
    """Runs the model, since its configuration does not say what it caches."""
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise wrong_type("model", "a Transformers model", model)
    if model.config.is_encoder_decoder:
        raise invalid("an encoder-decoder model's cache cannot be moved; use a decoder-only one")
    if (getattr(model, "tp_size", None) or 1) > 1:
        raise invalid(
            "the model is tensor-parallel, so its cache has only some heads; "
            "use Agent.register with a Shard"
        )
    _probe(model, token=1)
    before = _attributes(model)
    cache = _probe(model, token=0)
    for name, value in _attributes(model).items():
        # Only an image sets the offsets of multimodal rotary positions.
        if name.endswith("rope_deltas") or _differ(value, before.get(name)):
            raise invalid(
                f"the model keeps a request's state in {name}, outside its cache, so a moved "
                "cache would give wrong answers; serve this model with the vLLM connector"
            )
    if cache is None:
        raise invalid(
            "the model returns no cache; pass a causal language model "
            "that keeps a Cache, in eval mode"
        )

    layers = []
    for number, layer in _attention_layers("the model's cache", cache).items():
        if not layer.is_initialized:  # It reads another layer's cache.
            continue
        states = layer.keys, layer.values
        if _length(layer) != _PROBE_TOKENS or any(s.ndim != 4 or len(s) != 1 for s in states):
            raise invalid(
                f"layer {number} of the model caches {_PROBE_TOKENS} tokens in the shape "
                f"{list(layer.keys.shape)}, which is not [batch, head, token, dim]"
            )
        window = layer.get_max_length() if layer.is_sliding else None
        layers.append(Layer(number, window, tuple(map(Form.of, states)), layer.keys.device))
    if not layers:
        raise invalid("the model caches no keys or values")
    return layers


def read(cache: Any, layers: list[Layer]) -> tuple[int, int, dict[int, States]]:
    """The batch size, the tokens seen, and by layer, views of the tokens that are needed."""
    filled = {n: layer for n, layer in _attention_layers("cache", cache).items() if _length(layer)}
    if not filled:
        raise invalid("cache is empty; run the model on the prompt first")
    if odd := filled.keys() ^ {layer.number for layer in layers}:
        has, lacks = ("cache", "the model") if min(odd) in filled else ("the model", "cache")
        raise invalid(f"{has} has keys in layer {min(odd)}, but {lacks} has none")

    first = filled[layers[0].number]
    batch, tokens = len(first.keys), _length(first)
    views = {}
    for layer in layers:
        actual = filled[layer.number]
        _check_forms("cache", layer, actual, batch)
        if _length(actual) != tokens:
            raise invalid(
                f"layer {layer.number} of cache has seen {_length(actual)} tokens, but layer "
                f"{layers[0].number} has seen {tokens}; offer it between forward passes"
            )
        held = (
            min(tokens, actual.keys.shape[2]) if type(actual) in _STATIC else actual.keys.shape[2]
        )
        start = held - layer.needed(tokens)
        if start < 0:
            raise invalid(
                f"layer {layer.number} of cache has kept {held} tokens, but the model attends "
                f"to {layer.needed(tokens)}; give it a larger max_cache_len or window"
            )
        views[layer.number] = actual.keys[:, :, start:held], actual.values[:, :, start:held]
    return batch, tokens, views


def check_room(cache: Any, layers: list[Layer], batch: int, tokens: int) -> None:
    """Raises unless `fill` can put that many tokens in every layer."""
    present = _attention_layers("into", cache)
    if any(map(_length, present.values())):
        raise invalid("into is not empty; call its reset() first")
    for layer in layers:
        actual = present.get(layer.number)
        if actual is None:
            fits = cache.layer_class_to_replicate is not None and layer.window is None
        elif type(actual) in _STATIC and actual.is_croppable:  # It keeps every token.
            room = min(actual.get_max_length(), layer.needed(tokens))
            if room < tokens and actual.is_sliding == (layer.window is not None):
                raise invalid(f"into has no room for {tokens} tokens; raise its max_cache_len")
            fits = room == tokens
        else:
            fits = (actual.get_max_length() if actual.is_sliding else None) == layer.window
        if not fits:
            raise invalid(
                f"layer {layer.number} of into is missing, or has another window than the "
                "model's; make the cache with config=model.config"
            )
        if actual is not None and actual.is_initialized:
            if type(actual) in _STATIC or actual.keys.ndim == 4:
                _check_forms("into", layer, actual, batch)
            if actual.keys.device != layer.device:
                raise invalid(
                    f"layer {layer.number} of into is on {actual.keys.device}, "
                    f"but the model's is on {layer.device}"
                )


def fill(cache: Any, layer: Layer, states: States, tokens: int) -> None:
    """Copies in the last of `tokens` tokens, as if the layer had seen them all."""
    states = tuple(part.to(layer.device) for part in states)
    if layer.needed(tokens) == tokens:
        cache.update(*states, layer.number)
        return
    actual = cache.layers[layer.number]
    if type(actual) in _STATIC:
        # A full window has one more slot, which the next token pushes out unread.
        actual.update(*(torch.nn.functional.pad(part, (0, 0, 1, 0)) for part in states))
        actual.cumulative_length_int = tokens
    else:
        actual.update(*states)
        actual.cumulative_length = tokens
    if _length(actual) != tokens:
        raise invalid("this version of Transformers counts a sliding window in an unknown way")
