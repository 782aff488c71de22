"""Files of named tensors, and streams."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

from kvferry import _arguments, _core
from kvferry._errors import Error
from kvferry.hurray import _errors
from kvferry.hurray._tensor import Tensor, unwrap, wrap

Path = str | os.PathLike[str]

# The format's tags for the types of metadata.
_STRING, _INT64, _UINT64, _FLOAT64, _BOOL, _BYTES = range(1, 7)
_TAGS = {bool: _BOOL, int: _INT64, float: _FLOAT64, str: _STRING, bytes: _BYTES}


def _entry(key: str, value: Any) -> tuple[bytes, int, Any]:
    name = f"kv[{_arguments.text('a key of kv', key)!r}]"
    is_array = isinstance(value, list | tuple)
    items = list(value) if is_array else [value]
    tags = {
        next((tag for kind, tag in _TAGS.items() if isinstance(item, kind)), 0) for item in items
    }
    if 0 in tags or len(tags) > 1:
        raise TypeError(f"{name} must be a bool, int, float, str or bytes, or a list of one kind")
    tag = tags.pop() if tags else _STRING
    if tag == _STRING:
        items = [_arguments.text(name, item).encode() for item in items]
    if tag == _INT64 and not -(2**63) <= min(items) <= max(items) < 2**63:
        if min(items) < 0 or max(items) >= 2**64:
            raise _errors.invalid(f"{name} does not fit in 64 bits")
        tag = _UINT64
    return key.encode(), tag, items if is_array else items[0]


def save(
    path: Path,
    tensors: Mapping[str, Any],
    *,
    kv: Mapping[str, Any] | None = None,
    durable: bool = True,
) -> None:
    """Writes tensors, or arrays that speak DLPack, and the metadata `kv` to a file.

    The file appears whole or not at all. `durable=False` does not wait for the disk.
    """
    if not isinstance(tensors, Mapping):
        raise _arguments.wrong_type("tensors", "a dict of name to tensor", tensors)
    if kv is not None and not isinstance(kv, Mapping):
        raise _arguments.wrong_type("kv", "a dict", kv)
    named = [(_arguments.text("a name", name), unwrap(each)) for name, each in tensors.items()]
    entries = [_entry(key, value) for key, value in (kv or {}).items()]
    with _errors.file_errors(reading=False):
        _core.save_tensors(os.fsencode(path), named, entries, _arguments.flag("durable", durable))


def _open(path: Path) -> _core.TensorFile:
    with _errors.file_errors(reading=True):
        return _core.open_tensor_file(os.fsencode(path))


def load(path: Path, *, names: Iterable[str] | None = None) -> dict[str, Tensor]:
    """Maps the file's tensors, or those named, with no copy.

    Writing to one never changes the file. The members of a composite come inside it.
    """
    file = _open(path)
    wanted = file.names() if names is None else _arguments.texts("names", names)
    try:
        return dict(zip(wanted, map(wrap, file.get(wanted)), strict=True))
    except Error as error:
        if error.code == "NOT_FOUND":
            raise KeyError(error.message) from None
        raise _errors.DamagedFileError(error.code, error.message) from None


def load_kv(path: Path) -> dict[str, Any]:
    """The file's metadata."""
    return _open(path).metadata()


def read_stream(
    source: Path | bytes | bytearray | memoryview | io.BufferedIOBase | io.RawIOBase,
) -> Iterator[Tensor]:
    """Yields each tensor as it arrives from a path, some bytes or a blocking binary file."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            yield from read_stream(file)
        return
    if isinstance(source, bytes | bytearray | memoryview):
        reader = _core.TensorReader.of_bytes(source)
    else:
        reader = _core.TensorReader.of_file(source.readinto)
    yield from map(wrap, iter(reader.next, None))


def write_stream(file: BinaryIO, tensors: Iterable[Any]) -> None:
    """Appends tensors, or arrays that speak DLPack, to a blocking binary file."""
    if hasattr(tensors, "__dlpack__") or isinstance(tensors, Mapping):
        raise _arguments.wrong_type("tensors", "a list of tensors", tensors)
    write = file.write
    for tensor in tensors:
        _core.write_tensor(unwrap(tensor), write)
