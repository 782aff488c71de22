"""What other users of the host can learn."""

import os
import subprocess
from pathlib import Path

import pytest

import kvferry
from support import usage
from support.ranks import MODEL, error_of
from support.sidecars import PROGRAM

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
STRANGER = 4000
# It keeps the right to read files, since the build may lie in a private folder.
AS_STRANGER = [
    "setpriv",
    f"--reuid={STRANGER}",
    f"--regid={STRANGER}",
    "--clear-groups",
    "--inh-caps=+dac_override",
    "--ambient-caps=+dac_override",
]


def test_no_queue_of_pages_is_open_to_the_group(cluster):
    source, destination = cluster.pair()
    assert destination.pull(source.offer()).transport == "shm"
    for pid in os.getpid(), cluster.shared_worker.pid:
        names = [name for _, name in usage.shared_mappings(pid)]
        assert not [name for name in names if "SYSV" in name]
        descriptors = Path(f"/proc/{pid}/fd").iterdir()
        queues = [fd for fd in descriptors if fd.resolve().name.startswith("ucx_shm_posix")]
        assert {fd.stat().st_mode & 0o077 for fd in queues} == {0}


@needs_root
def test_an_engine_attaches_to_another_user_only_by_name(cluster):
    sidecar = cluster.sidecar(prefix=AS_STRANGER)
    error = error_of(kvferry.Agent, sidecar=sidecar.socket)
    assert error.code == "PERMISSION_DENIED"
    assert all(word in error.message for word in (str(STRANGER), "sidecar_user"))
    other = error_of(kvferry.Agent, sidecar=sidecar.socket, sidecar_user=STRANGER + 1)
    assert other.code == "PERMISSION_DENIED"
    kvferry.Agent(sidecar=sidecar.socket, sidecar_user=STRANGER).close()


@needs_root
@pytest.mark.parametrize("insecure", [False, True])
def test_status_is_for_the_agents_own_user(cluster, insecure):
    source = cluster.source(agent=cluster.agent(insecure=insecure))
    command = [PROGRAM, "status", "--json", source.agent.address]
    own, other = (
        subprocess.run([*prefix, *command], capture_output=True, text=True)
        for prefix in ([], AS_STRANGER)
    )
    assert MODEL in own.stdout
    assert (MODEL in other.stdout, other.returncode == 0) == (insecure, insecure)
