"""Who may attach to a sidecar, and what it does with bytes that no engine of today sends."""

import os
import socket
import stat
import struct

import pytest

from support.memory import Spec
from support.ranks import error_of
from support.sidecars import attach
from support.workers import DEADLINE


@pytest.fixture
def sidecars():
    return True


@pytest.fixture
def path():
    return "mapped"


def become(user, group):
    os.setgroups([])
    os.setgid(group)
    os.setuid(user)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize(("mode", "group"), [(None, 0), ("0660", 0), ("0660", 4000)])
def test_the_sockets_permissions_decide_who_attaches(cluster, mode, group):
    sidecar, engine = cluster.sidecar(socket_mode=mode), cluster.worker()
    os.chmod(sidecar.folder, 0o755)
    assert stat.S_IMODE(os.stat(sidecar.socket).st_mode) == int(mode or "600", 8)
    engine.call(Spec().values, "key", 0, 1, 0)  # Imports, while it may still read them.
    cluster.source(agent=cluster.agent(engine))
    engine.call(become, 4000, group)
    if mode and group == 0:
        source = cluster.source(agent=cluster.attach(sidecar, engine))
        cluster.destination().pull(source.offer())
    else:
        error = error_of(cluster.attach, sidecar, engine)
        assert error.code == "PERMISSION_DENIED"
        assert "socket_mode" in error.message


def frame(body):
    return struct.pack("<II", len(body), 0) + body


HELLO = frame(b"\x1a\x02\x08\x01")  # Version 1, as its first engines sent it.


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b""),
        (frame(b"\x1a\x02\x08\x02"), b"upgrade the older"),
        (HELLO + frame(b"\xff\xff"), b"127.0.0.1"),
        (HELLO + frame(b"\x08\x07\xfa\x07\x00"), b"too old for this call"),
        (HELLO + frame(b"\x08\x07\x32\x00"), b"does not know this pool"),
        (HELLO + frame(b"\x08\x07\x22\x00"), b"rank 0 of ranks 0"),
    ],
)
def test_another_program_at_the_socket_harms_no_engine(cluster, sent, answer):
    agent, sidecar = attach(cluster)
    offered = cluster.source(agent=agent).offer()
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.settimeout(DEADLINE)
        stranger.connect(sidecar.socket)
        stranger.sendall(sent)
        stranger.shutdown(socket.SHUT_WR)
        assert answer in b"".join(iter(lambda: stranger.recv(4096), b""))
    cluster.destination().pull(offered)


def test_a_pull_that_the_sidecar_cannot_start_still_releases(cluster):
    offered = cluster.source().offer()
    ticket = offered.ticket.encode()
    pull = b"\x0a" + bytes([len(ticket)]) + ticket + b"\x68\x01"  # One of one rank.
    with socket.socket(socket.AF_UNIX) as engine:
        engine.connect(cluster.sidecar().socket)
        engine.sendall(HELLO + frame(b"\x08\x07\x3a" + bytes([len(pull)]) + pull))
        assert offered.end() == "released"
