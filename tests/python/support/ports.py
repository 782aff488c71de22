"""Loopback ports that stay free until a test's server binds them."""

import contextlib
import itertools
import random
import socket
from pathlib import Path

# A server binds its port seconds after it is chosen, and SGLang also binds the 233rd to 239th
# after it. So these lie apart, and below the ports that the kernel hands to other sockets.
_EPHEMERAL = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
_PORTS = range(1024, _EPHEMERAL - 256, 16)
_ports = itertools.cycle(random.sample(_PORTS, len(_PORTS)))


def free_port():
    for port in itertools.islice(_ports, len(_PORTS)):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError(f"no port in {_PORTS} is free")
