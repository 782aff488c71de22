"""Exits, forks and Ctrl-C, with agents alive."""

import signal
import subprocess
import sys

import pytest

from support.programs import program, run_quietly
from support.ranks import MODEL
from support.workers import DEADLINE

BUSY_AGENTS = """
    import os, signal, sys, threading, time
    import kvferry, numpy as np

    def pool_of(agent, value):
        array = np.frombuffer(kvferry.allocate(1 << 20)) if shared else np.zeros(1 << 17)
        array[:] = value
        return agent.register(model="m", parts={"key": list(array.reshape(2, 8, 16, 4, -1))}), array

    prefill, decode = (kvferry.Agent(transports=[transport]) for _ in range(2))
    (source, _), (destination, received) = pool_of(prefill, 7), pool_of(decode, 0)
    offer = source.offer(pages=range(8), tokens=128, ready_layers=1, lease=600)
    transfer = destination.pull(offer.ticket, pages=range(8), timeout=600)
    transfer.wait_layer(0)
"""


def busy_agents(path):
    transport = "shm" if path == "mapped" else path
    return program(f"transport, shared = {transport!r}, {path == 'mapped'}", BUSY_AGENTS)


@pytest.mark.paths
def test_exit_is_clean_with_live_agents_and_daemon_threads(path):
    run_quietly(
        busy_agents(path),
        """
        running = threading.Barrier(6)

        def forever(call):
            running.wait()
            while True:
                try:
                    call()
                except (kvferry.Error, TimeoutError):
                    pass

        def pull():
            destination.pull(source.offer(pages=range(8), tokens=128).ticket, range(8)).wait()

        for call in offer.wait, transfer.wait, lambda: transfer.wait(0.001), pull, decode.stats:
            threading.Thread(target=forever, args=[call], daemon=True).start()
        pool_of(kvferry.Agent(), 1)[0].offer(pages=[0], tokens=1)  # No handle is kept.
        running.wait()
        pull()
        """,
    )


def test_exit_releases_what_was_being_pulled(cluster):
    offered = cluster.source().offer(ready_layers=1)
    run_quietly(f"""
        import kvferry, numpy as np
        layers = list(np.zeros((4, 3, 16, 4, 8), np.float16))
        parts = {{"key": layers[:2], "value": layers[2:]}}
        pool = kvferry.Agent().register(model={MODEL!r}, parts=parts)
        pool.pull({offered.ticket!r}, pages=range(3)).wait_layer(0)
    """)
    assert offered.end() == "released"


@pytest.mark.paths
def test_a_forked_child_fails_cleanly_and_leaves_the_parent_working(path):
    run_quietly(
        busy_agents(path),
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads.

        def child(drop_handles):
            signal.alarm(20)
            for call in (
                lambda: source.offer(pages=[0], tokens=1),
                lambda: destination.pull(offer.ticket, pages=range(8)),
                lambda: pool_of(decode, 0),
                lambda: transfer.wait_layer(1),
                transfer.wait,
                transfer.done,
                transfer.cancel,
                offer.wait,  # An end would let the child write pages that it shares.
                offer.done,
                offer.revoke,
                decode.finished,
            ):
                try:
                    call()
                except kvferry.Error as error:
                    assert "fork" in error.message, error
                else:
                    raise AssertionError(f"{call} worked in the child")
            if drop_handles:
                source.close()
                for name in "offer", "transfer", "source", "destination", "prefill", "decode":
                    del globals()[name]
            sys.exit(0)

        for drop_handles in False, True:
            if (pid := os.fork()) == 0:
                child(drop_handles)
            assert os.waitpid(pid, 0)[1] == 0
        offer.mark_ready(layers=2)
        transfer.wait(30)
        assert offer.wait(30) == "released" and (received == 7).all()
        """,
    )


def test_a_child_forked_before_any_agent_can_make_its_own():
    run_quietly("""
        import os, sys, kvferry
        if (pid := os.fork()) == 0:
            kvferry.Agent()
            sys.exit(0)
        assert os.waitpid(pid, 0)[1] == 0
    """)


def test_ctrl_c_interrupts_every_blocking_call_and_the_work_goes_on():
    run_quietly(
        busy_agents("mapped"),
        """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        unmade = kvferry.ticket(source.issuer, "never")
        for call in (
            offer.wait,
            transfer.wait,
            lambda: transfer.wait_layer(1),
            lambda: decode.borrow(unmade, model="m", timeout=600),
            lambda: decode.drain(600),
        ):
            try:
                threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
                call()
            except KeyboardInterrupt:
                continue
            raise AssertionError(f"{call} was not interrupted")
        offer.mark_ready(layers=2)
        transfer.wait(30)
        """,
    )


def test_ctrl_c_ends_a_waiting_program():
    waiting = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(flush=True)
        transfer.wait()
    """
    command = [sys.executable, "-c", program(busy_agents("shm"), waiting)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(DEADLINE) == -signal.SIGINT
        finally:
            process.kill()
        assert process.stderr.read().endswith(b"KeyboardInterrupt\n")
