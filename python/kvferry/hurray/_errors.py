"""Exceptions. Each is a `kvferry.Error`, and also the built-in that callers expect."""

import contextlib
import errno
from collections.abc import Iterator

from kvferry._errors import Code, Error


class InvalidDescriptorError(Error, ValueError):
    """A name, a shape or some bytes break a rule of the format."""


class DtypeError(InvalidDescriptorError, TypeError):
    """Two element types differ. Nothing is ever cast."""


class OutOfRangeError(Error, IndexError, ValueError):
    """An index or an axis is outside the tensor."""


class AccessError(Error, ValueError):
    """The memory is read-only or on another device, or the call needs more facts."""


class UnsupportedError(Error, NotImplementedError):
    """The tensor's layout or device cannot do this."""


class ExportError(UnsupportedError, BufferError):
    """The other library cannot share this tensor's memory."""


class TooLargeError(Error, MemoryError):
    """There is no room for the tensor."""


class FileError(Error, OSError):
    """A file cannot be read or written."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.errno = {"NOT_FOUND": errno.ENOENT, "PERMISSION_DENIED": errno.EACCES}.get(code)


class MissingFileError(FileError, FileNotFoundError):
    """A file, or its folder, does not exist."""


class DamagedFileError(FileError, InvalidDescriptorError):
    """A file or a stream breaks a rule of the format."""


_BY_CODE: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidDescriptorError,
    "OUT_OF_RANGE": OutOfRangeError,
    "FAILED_PRECONDITION": AccessError,
    "UNIMPLEMENTED": UnsupportedError,
    "RESOURCE_EXHAUSTED": TooLargeError,
}


def refine(error: BaseException) -> BaseException:
    """The subclass for a plain `kvferry.Error`. The binding calls this."""
    if type(error) is not Error:
        return error
    return _BY_CODE.get(error.code, Error)(error.code, error.message)


@contextlib.contextmanager
def file_errors(*, reading: bool) -> Iterator[None]:
    try:
        yield
    except InvalidDescriptorError as error:
        if not reading:
            raise
        raise DamagedFileError(error.code, error.message) from None
    except Error as error:
        kind = MissingFileError if error.code == "NOT_FOUND" else FileError
        raise kind(error.code, error.message) from None


def invalid(message: str) -> InvalidDescriptorError:
    return InvalidDescriptorError("INVALID_ARGUMENT", message)


def mismatch(message: str) -> DtypeError:
    return DtypeError("INVALID_ARGUMENT", message)


def out_of_range(message: str) -> OutOfRangeError:
    return OutOfRangeError("OUT_OF_RANGE", message)


def cannot_export(message: str) -> ExportError:
    return ExportError("UNIMPLEMENTED", message)
