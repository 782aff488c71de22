"""The package's exception."""


class Error(Exception):
    """A refused or failed call.

    `code` is a status code's name, such as "FAILED_PRECONDITION", and says what to
    do next. `message` names the cause.
    """

    __module__ = "kvferry"

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def invalid(message: str) -> Error:
    return Error("INVALID_ARGUMENT", message)
