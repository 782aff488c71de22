"""The `kvferry` that pip installs: it replaces itself with the native program."""

import os
import signal
import sys

from _kvferry_native import ucx

PROGRAM = ucx.HERE / "bin" / "kvferry"
BAD_INPUT = 2


def main() -> int:
    try:
        folder = ucx.choose()
    except ucx.UnusableError as error:
        print(f"kvferry: {error}", file=sys.stderr)
        return BAD_INPUT
    if folder:
        # In the environment, so that the copies that the program starts of itself agree.
        folders = [ucx.SYSTEM_ADAPTER.parent] if ucx.SYSTEM_ADAPTER.exists() else []
        search = [*folders, folder, os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(str(entry) for entry in search if entry)
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(PROGRAM, ["kvferry", *sys.argv[1:]])
