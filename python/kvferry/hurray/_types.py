"""Element types and devices."""

from dataclasses import dataclass
from typing import Any, NoReturn

from kvferry import _arguments, _core
from kvferry.hurray import _errors


class Dtype:
    """An element type. There is one object for each, so `is` compares them."""

    __slots__ = ("bit_width", "is_array_api", "is_float", "is_sub_byte", "name")
    name: str
    bit_width: int
    is_float: bool
    """True for the complex types too."""
    is_sub_byte: bool
    is_array_api: bool
    """Whether it is one of the 13 types of Tier 1."""

    def __new__(cls, name: str) -> "Dtype":
        name, bits, is_float, tier_1 = _core.element_traits(_arguments.text("a dtype", name))
        made = super().__new__(cls)
        for field, value in zip(
            cls.__slots__, (bits, tier_1, is_float, bits < 8, name), strict=True
        ):
            object.__setattr__(made, field, value)
        return _DTYPES.setdefault(name, made)

    @classmethod
    def from_name(cls, name: str) -> "Dtype":
        """Takes Hurray's name or a usual alias, such as "f16" or "BF16"."""
        return cls(name)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Dtype is frozen")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a Dtype is frozen")

    def __reduce__(self) -> tuple[Any, ...]:
        return Dtype, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"hurray.{'' if self.is_array_api else 'dtype.'}{self.name}"


_DTYPES: dict[str, Dtype] = {}


def as_dtype(dtype: Dtype | str) -> Dtype:
    if isinstance(dtype, Dtype):
        return dtype
    if not isinstance(dtype, str):
        raise _arguments.wrong_type("dtype", "a hurray.Dtype or its name", dtype)
    return _DTYPES.get(dtype) or Dtype(dtype)


@dataclass(frozen=True, slots=True)
class Device:
    """Where memory is: `Device("cuda", 1)`, or `Device("cuda:1")`."""

    kind: str
    device_id: int = 0
    memory_class: str = "standard"

    def __post_init__(self) -> None:
        text = _arguments.text("kind", self.kind)
        memory_class = _arguments.text("memory_class", self.memory_class)
        if isinstance(self.device_id, bool) or not hasattr(self.device_id, "__index__"):
            raise _arguments.wrong_type("device_id", "an integer", self.device_id)
        kind, number, memory_class = _core.parse_device(
            (text if ":" in text else f"{text}:{self.device_id}", memory_class)
        )
        if self.device_id not in (0, number):
            raise _errors.invalid(f"device {text!r} contradicts device_id {self.device_id}")
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "device_id", number)
        object.__setattr__(self, "memory_class", memory_class)

    @classmethod
    def parse(cls, text: str) -> "Device":
        return cls(text)

    def __str__(self) -> str:
        if self.kind == "cpu" and self.device_id == 0:
            return "cpu"
        return f"{self.kind}:{self.device_id}"


def as_device(device: Device | str | None) -> Device:
    if isinstance(device, Device):
        return device
    return Device("cpu" if device is None else device)
