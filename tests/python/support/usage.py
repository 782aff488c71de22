"""What a process holds and has spent, as the kernel tells it."""

import contextlib
import os
from pathlib import Path

MIB = 1 << 20


def _status_text(pid):
    return Path(f"/proc/{pid}/status").read_text()


def status(pid, field):
    """A figure of /proc/PID/status, with sizes in bytes."""
    for line in _status_text(pid).splitlines():
        name, _, value = line.partition(":")
        if name == field:
            return int(value.split()[0]) * (1024 if value.endswith("kB") else 1)
    raise KeyError(field)


def _of_each_thread(pid, read):
    values = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            values.append(read(f"{pid}/task/{task.name}"))
    return values


def asleep(pid):
    """Whether no thread wants a processor. One that spins always does."""
    return not any(_of_each_thread(pid, lambda task: "\tR (" in _status_text(task)))


def wake_ups(pid):
    """How often its threads have left a processor, by choice or not."""
    kinds = "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"
    return sum(_of_each_thread(pid, lambda task: sum(status(task, kind) for kind in kinds)))


def descriptors(pid):
    """What each open descriptor refers to."""
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return targets


def shared_mappings(pid):
    """The size and the name of each shared mapping."""
    mappings = []
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        addresses, permissions, _, _, _, *name = line.split()
        start, end = (int(address, 16) for address in addresses.split("-"))
        if permissions.endswith("s"):
            mappings.append((end - start, " ".join(name)))
    return mappings


def listening_ports(pid):
    own = set(descriptors(pid))
    ports = set()
    for table in Path(f"/proc/{pid}/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in own:
                ports.add(int(fields[1].rpartition(":")[2], 16))
    return ports
