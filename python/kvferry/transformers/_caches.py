"""What a model caches, and whether a given cache has that or can take it.

Classes are matched exactly, since a subclass may hold more than its base.
"""

from collections.abc import Iterator
from typing import Any

import torch
import transformers
from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache, StaticCache

from kvferry._arguments import wrong_type
from kvferry._errors import invalid
from kvferry.transformers import _tracks
from kvferry.transformers._tracks import Form, States, Track

if tuple(map(int, transformers.__version__.split(".")[:2])) < (5, 27):
    raise ImportError(
        f"kvferry.transformers needs Transformers 5.27 or later, not {transformers.__version__}: "
        "pip install 'kvferry[transformers]'"
    )

_KNOWN = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.DynamicCompressedLayer,
    cache_utils.DynamicSlidingWindowCompressedLayer,
    cache_utils.StaticLayer,
    cache_utils.StaticSlidingWindowLayer,
    cache_utils.StaticCompressedLayer,
    cache_utils.StaticSlidingWindowCompressedLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
    cache_utils.LinearAttentionAndStaticFullAttentionLayer,
    cache_utils.LinearAttentionAndStaticSlidingWindowAttentionLayer,
)
_PROBE_TOKENS = 2

# By their numbers in a pool. Keys and values have their layer's, and the rest follow the last.
Tracks = dict[int, Track]


def _layers(name: str, cache: Any) -> dict[int, Any]:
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
        if type(layer) in _KNOWN:
            layers[number] = layer
        elif type(layer) is not cache_utils.DummyLayer:
            raise invalid(
                f"layer {number} of {name} is a {type(layer).__name__}; only Transformers' own "
                "dynamic and static layers can be moved"
            )
    return layers


def _length(layer: Any) -> int:
    return int(layer.get_seq_length())


def _check_forms(name: str, track: Track, held: States, batch: int) -> None:
    for part, form, states in zip(track.parts, track.forms, held, strict=True):
        where = f"the {part} tensors in layer {track.layer} of {name}"
        if states.ndim != 4 or len(states) != batch:
            raise invalid(f"{where} have the shape {list(states.shape)}, not a batch of {batch}")
        if Form.of(states) != form:
            raise invalid(
                f"{where} have {Form.of(states)}, but the model made {form}; make the Ferry "
                "from the same model, after any change of its type and under any autocast"
            )


def _probe(model: Any, token: int, **options: Any) -> Any:
    with torch.no_grad():
        ids = torch.full((1, _PROBE_TOKENS), token, dtype=torch.long, device=model.device)
        return getattr(model(input_ids=ids, use_cache=True, **options), "cache", None)


def _attributes(model: Any) -> dict[str, Any]:
    """Its modules' own attributes, which are neither parameters nor buffers."""
    return {
        f"{path}.{name}".lstrip("."): value.clone() if torch.is_tensor(value) else None
        for path, module in model.named_modules()
        for name, value in vars(module).items()
    }


def _differ(one: Any, other: Any) -> bool:
    return one is not None and (other is None or not torch.equal(one, other))


def _attention(number: int, layer: Any) -> Track:
    states = layer.keys, layer.values
    if any(part.ndim != 4 or len(part) != 1 for part in states):
        raise invalid(
            f"layer {number} of the model caches {_PROBE_TOKENS} tokens in the shape "
            f"{list(layer.keys.shape)}, which is not [batch, head, token, dim]"
        )
    window = layer.sliding_window if getattr(layer, "is_sliding", False) else None
    forms = tuple(map(Form.of, states))
    return _tracks.Attention(layer=number, forms=forms, device=layer.keys.device, window=window)


def _beside_attention(number: int, layer: Any) -> Iterator[Track]:
    def common(tensor: torch.Tensor, dim: int) -> dict[str, Any]:
        return {"layer": number, "forms": (Form(1, dim, tensor.dtype),), "device": tensor.device}

    for name, tensor in getattr(layer, "compressed_states", {}).items():
        history = layer.compression_history[name]
        group = history[0][0] if history else 1
        yield _tracks.Compressed(**common(tensor, tensor.shape[2]), name=name, group=group)
    for kind in (_tracks.Tail, _tracks.Convolution, _tracks.Recurrence):
        for key, tensor in getattr(layer, kind.attribute, {}).items():
            if tensor is not None:
                yield kind(**common(tensor, tensor[0].numel()), key=key, shape=tensor.shape[1:])


def survey(model: Any) -> Tracks:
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

    layers = _layers("the model's cache", cache)
    if compressing := [layer for layer in layers.values() if hasattr(layer, "compressed_states")]:
        cache.reset()
        for layer in compressing:  # Only its history tells how many tokens make an entry.
            layer.activate_past_recording()
        _probe(model, token=0, cache=cache)
    # The others read another layer's cache, or need none.
    layers = {number: layer for number, layer in layers.items() if _length(layer)}
    if not layers:
        raise invalid("the model caches nothing")
    tracks, more = {}, list[Track]()
    for number, layer in layers.items():
        if _length(layer) != _PROBE_TOKENS:
            raise invalid(
                f"layer {number} of the model counts {_PROBE_TOKENS} tokens as {_length(layer)}"
            )
        if getattr(layer, "is_initialized", False):
            tracks[number] = _attention(number, layer)
        more += _beside_attention(number, layer)
    return tracks | dict(enumerate(more, len(cache.layers)))


def read(cache: Any, tracks: Tracks) -> tuple[int, int, dict[int, States]]:
    """The batch size, the tokens seen, and by track, the entries that are needed."""
    filled = {n: layer for n, layer in _layers("cache", cache).items() if _length(layer)}
    if not filled:
        raise invalid("cache is empty; run the model on the prompt first")
    if odd := filled.keys() ^ {track.layer for track in tracks.values()}:
        has, lacks = ("cache", "the model") if min(odd) in filled else ("the model", "cache")
        raise invalid(f"{has} has keys in layer {min(odd)}, but {lacks} has none")

    batch, tokens, views = 0, _length(filled[min(filled)]), {}
    for number, track in tracks.items():
        layer = filled[track.layer]
        if (held := track.held(layer)) is None:
            raise invalid(
                f"layer {track.layer} of cache is a {type(layer).__name__} without the model's "
                f"{track.parts[0]} tensors; make the cache with config=model.config"
            )
        batch = batch or len(held[0])
        _check_forms("cache", track, held, batch)
        if _length(layer) != tokens:
            raise invalid(
                f"layer {track.layer} of cache has seen {_length(layer)} tokens, but layer "
                f"{min(filled)} has seen {tokens}; offer it between forward passes"
            )
        views[number] = track.read(layer, held, tokens)
    return batch, tokens, views


def check_room(cache: Any, tracks: Tracks, batch: int, tokens: int) -> None:
    """Raises unless every track can be filled with that many tokens."""
    layers = _layers("into", cache)
    if any(map(_length, layers.values())):
        raise invalid("into is not empty; call its reset() first")
    for track in tracks.values():
        layer = layers.get(track.layer)
        if layer is None and cache.layer_class_to_replicate is not None:
            layer = cache.layer_class_to_replicate()
        if not track.fits(layer, tokens):
            raise invalid(
                f"layer {track.layer} of into is missing, or has another kind or window than the "
                "model's; make the cache with config=model.config"
            )
        if (held := track.held(layer)) is not None:
            _check_forms("into", track, held, batch)
            if held[0].device != track.device:
                raise invalid(
                    f"layer {track.layer} of into is on {held[0].device}, "
                    f"but the model's is on {track.device}"
                )


def fill(cache: Any, tracks: Tracks, states: dict[int, States], tokens: int) -> None:
    for number, track in tracks.items():
        track.fill(cache, tuple(part.to(track.device) for part in states[number]), tokens)
    if any(_length(cache.layers[track.layer]) != tokens for track in tracks.values()):
        raise invalid("this version of Transformers counts a layer's tokens in an unknown way")
