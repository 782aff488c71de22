"""Hosts of the tests' own, made of namespaces."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.workers import eventually


def can_make_namespaces():
    tools = "unshare", "nsenter", "setpriv", "prlimit", "ip", "nft"
    probe = "mount -t sysfs sysfs /sys && ip link add type veth && nft list ruleset"
    command = ["unshare", "--net", "--mount", "--ipc", "sh", "-c", probe]
    return (
        all(map(shutil.which, tools))
        and not subprocess.run(command, capture_output=True).returncode
    )


needs_namespaces = pytest.mark.skipif(
    not can_make_namespaces(), reason="needs the privilege to make namespaces, with ip and nft"
)

ADDRESSES = "10.213.0.1", "10.213.0.2"


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def join_hosts(make_worker):
    """Two workers, each with a network of its own, joined by one link and to nothing else."""
    workers = [make_worker(prefix=["unshare", "--net", "--mount", "--ipc"]) for _ in ADDRESSES]
    other = workers[1].call(os.getpid)
    workers[0].call(shell, f"ip link add wire type veth peer name wire netns {other}")
    for worker, address in zip(workers, ADDRESSES, strict=True):
        worker.call(shell, f"ip address add {address}/24 dev wire; ip link set wire up")
        # UCX finds devices in /sys, which shows the network of whoever mounted it.
        worker.call(shell, "ip link set lo up; mount -t sysfs sysfs /sys")
    state = Path("/sys/class/net/wire/operstate")
    eventually(lambda: all(worker.call(state.read_text) == "up\n" for worker in workers))
    return workers
