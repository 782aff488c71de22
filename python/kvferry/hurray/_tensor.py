"""The tensor."""

import functools
import importlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kvferry import _core
from kvferry.hurray import _errors, _indexing, _interop, _paging
from kvferry.hurray._types import Device, Dtype, as_device, as_dtype

Shape = Sequence[int | None] | int
_device = functools.cache(Device)


class Tensor:
    """Typed elements in memory that the tensor, and each view of it, keeps alive.

    `buffer` is anything with the buffer protocol. It is shared and never copied, and
    its first bytes are read as row-major elements. None in `shape` is a dynamic
    dimension, and `device` says where the buffer is.
    """

    __slots__ = ("__weakref__", "_native")

    def __init__(
        self, buffer: Any, dtype: Dtype | str, shape: Shape, device: Device | str | None = None
    ) -> None:
        where = as_device(device)
        self._native = _core.tensor_from_buffer(
            buffer, as_dtype(dtype).name, _indexing.sizes(shape), (str(where), where.memory_class)
        )

    @staticmethod
    def from_descriptor(descriptor: _core.Descriptor, *buffers: Any) -> "Tensor":
        """Joins a descriptor of any layout to its buffers in host memory, and checks them."""
        return wrap(_core.tensor_from_descriptor(descriptor, buffers))

    @staticmethod
    def block_paged(
        pages: Any,
        block_tables: Iterable[Iterable[int]],
        tokens: int,
        *,
        role: _paging.Role = None,
        layer: int | None = None,
    ) -> "Tensor":
        """Shares host memory `[page, slot, head, dim]`. `tokens` counts those of all sequences."""
        pool = Tensor.from_dlpack(pages)
        descriptor, *tables = _paging.describe(pool._native, block_tables, tokens, role, layer)
        memory = pool.buffers[0][pool.descriptor.byte_offset :]
        return Tensor.from_descriptor(descriptor, memory, *tables)

    @staticmethod
    def zeros(
        shape: Shape, dtype: Dtype | str = "float64", device: Device | str | None = None
    ) -> "Tensor":
        """New row-major host memory."""
        if as_device(device) != Device("cpu"):
            raise _errors.UnsupportedError(
                "UNIMPLEMENTED",
                f"only CPU memory is allocated here, not {as_device(device)!r}; "
                "allocate it with another library and use from_dlpack",
            )
        return wrap(_core.tensor_of_zeros(as_dtype(dtype).name, _indexing.sizes(shape)))

    @staticmethod
    def zeros_like(
        other: Any, dtype: Dtype | str | None = None, device: Device | str | None = None
    ) -> "Tensor":
        other = Tensor.from_dlpack(other)
        return Tensor.zeros(other.shape, dtype or other.dtype, device or other.device)

    # Fresh memory is zero at almost no cost, but these do not promise it.
    empty = zeros
    empty_like = zeros_like

    @staticmethod
    def from_dlpack(array: Any, dtype: Dtype | str | None = None) -> "Tensor":
        """Shares the array's memory. If `dtype` is given, the array must have it."""
        tensor = array if isinstance(array, Tensor) else wrap(_interop.share(array))
        if dtype is not None and tensor.dtype is not as_dtype(dtype):
            raise _errors.mismatch(f"the array holds {tensor.dtype}, not {dtype}; convert it first")
        return tensor

    from_torch = from_dlpack

    @staticmethod
    def from_numpy(array: Any, dtype: Dtype | str | None = None, *, copy: bool = False) -> "Tensor":
        """Like `from_dlpack`. Bools need `copy`, since Hurray packs them."""
        if copy and array.dtype == bool:
            return Tensor.from_dlpack(wrap(_interop.pack_bools(array)), dtype)
        return Tensor.from_dlpack(array.copy() if copy else array, dtype)

    @property
    def descriptor(self) -> _core.Descriptor:
        """All but the memory. `from_descriptor` joins it to `buffers` again."""
        return self._native.descriptor

    @property
    def buffers(self) -> list[memoryview]:
        return self._native.buffers

    @property
    def members(self) -> list["Tensor"]:
        """Those of a composite."""
        return [wrap(member) for member in self._native.members]

    @property
    def dtype(self) -> Dtype:
        if self.descriptor.dtype_name == "extension":
            raise _errors.UnsupportedError("UNIMPLEMENTED", "an extension type has no Dtype")
        return as_dtype(self.descriptor.dtype_name)

    @property
    def device(self) -> Device:
        return _device(*self._native.device)

    @property
    def layout(self) -> str:
        return self.descriptor.layout

    @property
    def paging(self) -> _paging.Paging | None:
        """The page size and the block tables, if it is block-paged."""
        return self.descriptor.paging and _paging.paging_of(self.descriptor, self.buffers)

    @property
    def pages(self) -> "Tensor":
        """A block-paged tensor's pool, `[page, slot, head, dim]`, with no copy."""
        if self.descriptor.paging is None or self.is_quantized:
            raise _errors.UnsupportedError(
                "UNIMPLEMENTED", "only a block-paged tensor with no quantization section has pages"
            )
        page_size, pages, *_ = self.descriptor.paging
        return Tensor(self.buffers[0], self.dtype, (pages, page_size, *self.shape[1:]))

    @property
    def is_quantized(self) -> bool:
        return self.descriptor.is_quantized

    @property
    def read_only(self) -> bool:
        return self._native.read_only

    @property
    def shape(self) -> tuple[int | None, ...]:
        return self.descriptor.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int | None:
        return self._native.size

    @property
    def nbytes(self) -> int | None:
        """What the elements take when packed in row-major order."""
        return self._native.nbytes

    @property
    def strides(self) -> tuple[int, ...] | None:
        """In elements, not bytes. None for a layout that has none."""
        return self.descriptor.strides

    def is_contiguous(self) -> bool:
        return self._native.is_contiguous

    def view(self, *shape: int | Sequence[int] | Dtype | str) -> "Tensor":
        """The same elements in another shape, where one size may be -1.

        Given a type of the same width instead, it reads the same bits as that type.
        """
        if len(shape) == 1 and isinstance(shape[0], Dtype | str):
            return wrap(self._native.reinterpret(as_dtype(shape[0]).name))
        return wrap(self._native.view(_indexing.spread("a size", shape)))

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> "Tensor":
        """`range(start, stop, step)` along one axis. Unlike indexing, it never clamps."""
        return wrap(self._native.slice(*_indexing.spread("a bound", (axis, start, stop, step))))

    def permute(self, *axes: int | Sequence[int]) -> "Tensor":
        return wrap(self._native.permute(_indexing.spread("an axis", axes)))

    @property
    def T(self) -> "Tensor":
        return self.permute(range(self.ndim)[::-1])

    def broadcast_to(self, shape: Shape) -> "Tensor":
        """A view by NumPy's rules, which is read-only if it repeats elements."""
        return wrap(self._native.broadcast_to(_indexing.sizes(shape)))

    def __getitem__(self, key: Any) -> "Tensor":
        return wrap(_indexing.index(self._native, key))

    def __setitem__(self, key: Any, source: Any) -> None:
        self[key].copy_from(source)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a scalar tensor has no length")
        return _indexing.known_shape(self._native)[0]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise _errors.invalid("only a tensor of one element is true or false")
        return bool(self._native.values()[0])

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[i] for i in range(len(self)))

    def copy_from(self, source: Any) -> None:
        """Overwrites the elements from a tensor or an array of the same type and shape."""
        other = Tensor.from_dlpack(source)
        ours, theirs = self.descriptor.dtype_name, other.descriptor.dtype_name
        if ours != theirs:
            raise _errors.mismatch(f"cannot copy dtype {theirs} into {ours}; convert it first")
        self._native.copy_from(other._native)

    def clear(self) -> None:
        """Sets every element to zero bits."""
        self._native.clear()

    def to_dense(self, sequence_lengths: Sequence[int] = ()) -> "Tensor":
        """A row-major copy of the logical values, in float32 if they are quantized.

        A block-paged tensor needs the lengths if several sequences share spare slots.
        """
        return wrap(self._native.to_dense(_indexing.sizes(sequence_lengths)))

    def contiguous(self) -> "Tensor":
        """This tensor if it is contiguous, and otherwise `to_dense()`."""
        return self if self.is_contiguous() else self.to_dense()

    def tolist(self) -> Any:
        """The logical values as Python numbers, for any layout and type."""
        values = self._native.values()
        if self.descriptor.dtype_name == "bool":
            values = [bool(value) for value in values]
        return _indexing.nest(values, _indexing.known_shape(self._native))

    def to_numpy(self, *, copy: bool = False) -> Any:
        """Shares the memory. With `copy` it takes any layout, and bools too."""
        numpy = importlib.import_module("numpy")
        tensor = self.to_dense() if copy else self
        if copy and tensor.dtype.name == "bool":
            packed = numpy.frombuffer(tensor.buffers[0], numpy.uint8)
            bits = numpy.unpackbits(packed, count=tensor.size, bitorder="little")
            return bits.view(bool).reshape(tensor.shape)
        theirs = None if tensor.is_quantized else _interop.ml_dtype(tensor.dtype.name)
        if theirs is None:
            return numpy.from_dlpack(tensor)
        return numpy.from_dlpack(tensor.view(f"uint{tensor.dtype.bit_width}")).view(theirs)

    def to_torch(self) -> Any:
        """Shares the memory. PyTorch ignores `read_only`, so mind it yourself."""
        if any(stride < 0 for stride in self.strides or ()):
            raise _errors.cannot_export("PyTorch has no negative strides; call contiguous() first")
        return importlib.import_module("torch").from_dlpack(self)

    def to_jax(self) -> Any:
        """Shares the memory if it is contiguous and aligned to 64, and else copies it."""
        jax = importlib.import_module("jax")
        array = jax.dlpack.from_dlpack(self if self.strides is None else self.contiguous())
        if 8 * array.dtype.itemsize != self.dtype.bit_width:
            raise _errors.mismatch(f"JAX would narrow {self.dtype}; turn on jax_enable_x64")
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        needed = copy is None and self.descriptor.dtype_name == "bool"
        return self.to_numpy(copy=bool(copy) or needed)

    def __dlpack__(self, *, stream: Any = None, copy: bool | None = None, **options: Any) -> Any:
        # No work is ever queued on a tensor, so there is no stream to order.
        tensor = self.to_dense() if copy else self
        capsule = _interop.export(tensor._native, tensor.device).__dlpack__(**options)
        if copy:
            _core.mark_copied(capsule)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _interop.device_type(self.device), self.device.device_id

    def __repr__(self) -> str:
        name = self.descriptor.dtype_name
        return f"<hurray.Tensor {name}{list(self.shape)} {self.layout} on {self.device}>"


def wrap(core: _core.Tensor) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._native = core
    return tensor


def unwrap(value: Any) -> _core.Tensor:
    """Takes a tensor, or any array that speaks DLPack."""
    return value._native if isinstance(value, Tensor) else _interop.share(value)
