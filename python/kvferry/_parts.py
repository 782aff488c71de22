"""The description of a pool: its parts, with their shards, types and scales."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kvferry import _arguments, _arrays, _core, hurray
from kvferry._errors import invalid


@dataclass(frozen=True, kw_only=True)
class Shard:
    """Which layers, heads and tokens a part holds.

    `layers` has the model's number for each array, by default 0, 1, 2, ...
    `total_heads` is the whole model's count, by default the arrays' own.
    So `Shard()` is a copy of the whole model, which several ranks may hold.

    With context parallelism, the pool holds the tokens t for which
    `t // token_block % token_ranks == token_rank`, in order and with no gaps in its pages.
    Calls still count the tokens of the whole request.
    """

    layers: Sequence[int] | None = None
    first_head: int = 0
    total_heads: int | None = None
    token_rank: int = 0
    token_ranks: int = 1
    token_block: int = 1


def _by_part(name: str, value: Any, parts: Mapping[str, object]) -> Mapping[str, Any]:
    """An option that is given once for all parts, or as a dict by part."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(parts, value)
    for part in value:
        if part not in parts:
            raise invalid(f"{name} names the part {part!r}, but the parts are {list(parts)}")
    return value


def _per_layer(name: str, values: Any, layers: int) -> list[Any]:
    entries = _arguments.items(name, values, "a list with an entry for each layer")
    if len(entries) != layers:
        raise invalid(f"{name} has {len(entries)} entries, but the part has {layers} layers")
    return entries


def _shard_fields(
    shard: Shard | None, part: str, layers: int
) -> tuple[list[int], int, int, int, int, int]:
    if shard is None:
        return [], 0, 0, 0, 1, 1
    if not isinstance(shard, Shard):
        raise _arguments.wrong_type(f"the shard of {part!r}", "a kvferry.Shard", shard)
    numbers = list(range(layers))
    if shard.layers is not None:
        numbers = _per_layer(f"shard.layers of {part!r}", shard.layers, layers)
    total_heads = 0
    if shard.total_heads is not None:
        total_heads = _arguments.int64("shard.total_heads", shard.total_heads, 1, 2**31)
    return (
        [_arguments.int32("each of shard.layers", number) for number in numbers],
        _arguments.int32("shard.first_head", shard.first_head),
        total_heads,
        _arguments.int32("shard.token_rank", shard.token_rank),
        _arguments.int32("shard.token_ranks", shard.token_ranks),
        _arguments.int32("shard.token_block", shard.token_block),
    )


def _scales(scales: Any, part: str, layers: int) -> list[list[float]]:
    if scales is None:
        return []
    name = f"scales[{part!r}]"
    result = []
    for layer, entry in enumerate(_per_layer(name, scales, layers)):
        if hasattr(entry, "tolist"):
            entry = entry.tolist()
        values = entry if isinstance(entry, Iterable) else [entry]
        result.append([_arguments.number(f"{name}[{layer}]", value) for value in values])
    return result


def _page_pool(name: str, array: Any, part: str, layer: int) -> Any:
    """That of a block-paged tensor, if it stands where it says that it belongs."""
    if not isinstance(array, hurray.Tensor) or (paging := array.paging) is None:
        return array
    if paging.layer not in (None, layer):
        raise invalid(
            f"{name} says that it is layer {paging.layer}, but stands for layer {layer}; "
            "put the layers in order, or number them in a Shard"
        )
    if part in ("key", "value") and paging.role not in (None, part):
        raise invalid(f"{name} says that it holds {paging.role}s; swap the parts")
    return array.pages


def describe(parts: Any, shard: Any, dtype: Any, scales: Any) -> tuple[list[_core.Part], Any]:
    """Takes the arguments of `Agent.register`. Also gives one of the arrays, or None."""
    if not isinstance(parts, Mapping):
        raise _arguments.wrong_type("parts", "a dict of name to per-layer arrays", parts)
    if scales is not None and not isinstance(scales, Mapping):
        raise _arguments.wrong_type("scales", "a dict by part", scales)
    shard = _by_part("shard", shard, parts)
    dtype = _by_part("dtype", dtype, parts)
    scales = _by_part("scales", scales, parts)

    described, sample = [], None
    for part, arrays in parts.items():
        name = f"parts[{_arguments.text('the name of a part', part)!r}]"
        if part not in shard:
            raise invalid(f"shard lacks the part {part!r}; give None if it is the whole model's")
        # Five axes could be stacked layers or one split view, so this is never guessed.
        if hasattr(arrays, "__dlpack__"):
            raise TypeError(f"{name} must be a list of per-layer arrays; list(array) unstacks one")
        part_dtype = _arguments.optional(_arrays.type_name, "dtype", dtype.get(part))
        layers = _arguments.items(name, arrays, "a list of arrays")
        fields = _shard_fields(shard[part], part, len(layers))
        views = []
        for index, array in enumerate(layers):
            where = f"{name}[{index}]"
            sample = _page_pool(where, array, part, fields[0][index] if fields[0] else index)
            views.append(_arrays.view_of(where, sample, part_dtype)[0])
        part_scales = _scales(scales.get(part), part, len(views))
        described.append(_core.make_part(part, views, fields, part_scales))
    return described, sample
