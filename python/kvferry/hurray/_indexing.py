"""Shapes and indices, as Python writes them."""

from typing import Any

from kvferry import _arguments, _core
from kvferry._errors import Error
from kvferry.hurray import _errors


def integer(name: str, value: Any) -> int:
    try:
        return _arguments.int64(name, value)
    except Error as error:
        raise _errors.out_of_range(error.message) from None


def sizes(shape: Any) -> list[int]:
    """A shape for the binding, where -1 stands for a dynamic dimension."""
    if not hasattr(shape, "__iter__") and shape is not None:
        shape = [shape]
    result = []
    for size in _arguments.items("shape", shape, "a sequence of sizes"):
        result.append(-1 if size is None else integer("a size", size))
        if size is not None and result[-1] < 0:
            raise _errors.invalid(f"a size cannot be {size}; None marks a dynamic dimension")
    return result


def spread(name: str, arguments: tuple[Any, ...]) -> list[int]:
    """Integers given one by one, or as one sequence."""
    if len(arguments) == 1 and hasattr(arguments[0], "__iter__"):
        arguments = tuple(arguments[0])
    return [integer(name, each) for each in arguments]


def known_shape(tensor: _core.Tensor) -> list[int]:
    shape = tensor.descriptor.shape
    if None in shape:
        raise _errors.invalid(f"the shape {shape} is dynamic; resolve it with view() first")
    return [size or 0 for size in shape]


def _sliced(tensor: _core.Tensor, axis: int, key: slice) -> _core.Tensor:
    picked = range(known_shape(tensor)[axis])[key]
    if not picked:
        return tensor.slice(axis, 0, 0, 1)
    step = picked.step if len(picked) > 1 else 1
    return tensor.slice(axis, picked[0], picked[-1] + (1 if step > 0 else -1), step)


def index(tensor: _core.Tensor, key: Any) -> _core.Tensor:
    """NumPy's basic indexing: integers, slices, None and one ellipsis."""
    keys = key if isinstance(key, tuple) else (key,)
    rank = len(known_shape(tensor))
    spare = rank - sum(each is not None and each is not ... for each in keys)
    if spare < 0:
        raise _errors.out_of_range(f"{rank - spare} indices are too many for a rank of {rank}")
    if sum(each is ... for each in keys) > 1:
        raise _errors.out_of_range("an index has at most one ellipsis")
    axis = 0
    for each in keys:
        if each is ...:
            axis += spare
        elif each is None:
            shape = known_shape(tensor)
            tensor = tensor.view([*shape[:axis], 1, *shape[axis:]])
            axis += 1
        elif isinstance(each, slice):
            tensor = _sliced(tensor, axis, each)
            axis += 1
        else:
            tensor = tensor.select(axis, integer("an index", each))
    return tensor


def nest(values: list[Any], shape: list[int]) -> Any:
    """Row-major values as lists of lists."""
    if len(shape) <= 1:
        return values if shape else values[0]
    step = len(values) // max(shape[0], 1)
    return [nest(values[i * step : (i + 1) * step], shape[1:]) for i in range(shape[0])]
