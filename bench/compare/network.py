"""Confines the comparison to loopback, since Mooncake listens on every interface."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1
INSIDE = "KVFERRY_COMPARE_NAMESPACE"


def isolate() -> bool:
    """Starts this program again in a new network namespace, where the system allows it.

    Says whether loopback is now the only network.
    """
    unshare = ["unshare", "--user", "--map-root-user", "--net"]
    if INSIDE in os.environ:
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    elif shutil.which(unshare[0]):
        trial = subprocess.run([*unshare, "true"], capture_output=True, check=False)
        if trial.returncode == 0:
            command = [*unshare, sys.executable, *sys.orig_argv[1:]]
            os.execvpe(unshare[0], command, os.environ | {INSIDE: "1"})
    # A new namespace may hold tunnel devices, but they are down and lead nowhere.
    return INSIDE in os.environ or [name for _, name in socket.if_nameindex()] == ["lo"]
