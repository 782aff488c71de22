"""Where log lines go, and what they look like."""

import datetime
import json
import logging
import os

import pytest

from support.programs import program, python, run_quietly
from support.workers import eventually

# Each call of fall_back logs one warning, after lines of UCX's own at the info level.
AGENTS = """
    import logging, os, sys, threading
    os.environ["UCX_POSIX_DIR"] = "/nonexistent"
    import kvferry, numpy as np

    def pool_of(agent, model="m"):
        return agent.register(model, {"key": [np.zeros((1, 4, 1, 8), np.float32)]})

    def fall_back(model="m"):
        global prefill, decode
        prefill, decode = kvferry.Agent(), kvferry.Agent()
        source, destination = pool_of(prefill, model), pool_of(decode)
        return destination.pull(source.offer(pages=[0], tokens=4).ticket, pages=[0], timeout=30)
"""


def stderr_of(*pieces, **variables):
    clean = {name: text for name, text in os.environ.items() if "KVFERRY_LOG" not in name}
    result = python("-c", program(AGENTS, *pieces), env=clean | variables)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    return result.stderr.splitlines()


def test_lines_reach_the_logger_before_the_wait_returns(cluster, caplog):
    source, destination = cluster.source(model="100%s"), cluster.destination()
    offered = source.offer()
    destination.refusal(offered, keep=True)
    assert caplog.records == []

    caplog.set_level(logging.INFO, "kvferry")  # After the agent has started.
    message = destination.refusal(offered)
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("kvferry", "INFO")
    assert record.getMessage() == f"a pull failed: {message}"


def test_lines_reach_the_logger_when_nobody_waits(cluster, caplog):
    caplog.set_level(logging.INFO, "kvferry")
    cluster.source(agent=cluster.agent()).offer(lease=0.01)
    eventually(lambda: "ended as expired" in caplog.text)


def test_debug_lines_tell_of_every_pull_and_hold_no_secret(cluster, caplog):
    caplog.set_level(logging.DEBUG, "kvferry")
    source = cluster.source(agent=cluster.agent())
    offered = source.offer(name="request-name", tag="prompt-digest")
    report = cluster.destination().pull(offered, tag="prompt-digest")
    offered.end()
    assert f"pulled {report.bytes} bytes over shm" in caplog.text
    assert "ended as released" in caplog.text
    for secret in offered.ticket[-30:], source.pool.issuer[-30:], "request-name", "prompt-digest":
        assert secret not in caplog.text


def test_without_handlers_warnings_go_to_stderr():
    (line,) = stderr_of("fall_back().wait()")
    assert line.startswith("kvferry: warning: peer 127.0.0.1:")
    assert stderr_of("fall_back().wait()", KVFERRY_LOG=" Off") == []


def test_with_handlers_nothing_goes_past_them():
    lines = stderr_of(
        "logging.basicConfig(format='%(levelname)s|%(name)s|%(message)s'); fall_back().wait()",
        KVFERRY_LOG="info",
    )
    assert all(line.startswith(("INFO|kvferry|", "WARNING|kvferry|")) for line in lines), lines
    assert any(line.startswith("INFO|kvferry|UCX: ") for line in lines)
    assert sum(line.startswith("WARNING") for line in lines) == 1


def test_json_lines_parse_whatever_they_quote():
    before = datetime.datetime.now(datetime.timezone.utc)
    lines = stderr_of(
        r"""
        try:
            fall_back('a"b\\c\nd é').wait()
        except kvferry.Error as error:
            assert error.code == "FAILED_PRECONDITION"
        """,
        KVFERRY_LOG="INFO",
        KVFERRY_LOG_FORMAT="JSON",
        GRPC_VERBOSITY="DEBUG",
        TZ="Asia/Tokyo",
    )
    records = [json.loads(line) for line in lines]
    assert {record["source"] for record in records} == {"kvferry", "UCX", "gRPC"}
    assert {record["level"] for record in records} == {"info", "warning"}
    assert any("a pull failed" in record["message"] for record in records)
    for record in records:
        assert record.keys() == {"time", "level", "source", "pid", "message"}
        time = datetime.datetime.strptime(record["time"], "%Y-%m-%dT%H:%M:%S.%f%z")
        assert before <= time <= datetime.datetime.now(datetime.timezone.utc)


@pytest.mark.parametrize("variable", ["KVFERRY_LOG", "KVFERRY_LOG_FORMAT"])
def test_a_bad_variable_is_named_and_ignored(variable):
    complaint, warning = stderr_of("fall_back().wait()", **{variable: "loud"})
    assert all(word in complaint for word in (f"{variable} is ignored", '"loud"', "choose from"))
    assert "using tcp" in warning


def test_the_agent_works_on_while_python_is_busy_or_a_handler_is_stuck():
    run_quietly(
        AGENTS,
        """
        entered, free, lines = threading.Event(), threading.Event(), []

        class Stuck(logging.Handler):
            def emit(self, record):
                entered.set()
                free.wait()
                lines.append(record.getMessage())

        logging.basicConfig(handlers=[Stuck()], level=logging.INFO)
        pool = pool_of(kvferry.Agent())
        entered.wait()
        sys.setswitchinterval(1000)  # This thread now keeps the GIL.
        offers = [pool.offer(pages=[0], tokens=1, lease=1e-6) for _ in range(5000)]
        while not offers[-1].done():
            pass
        fall_back().wait()
        free.set()
        while not any("lines were dropped" in line for line in lines):
            threading.Event().wait(0.01)
        assert 4096 < len(lines) < 4200
        assert any("using tcp" in line for line in lines)  # A warning still finds room.
        """,
    )


def test_a_broken_handler_fails_no_pull():
    run_quietly(
        AGENTS,
        """
        logging.getLogger("kvferry").addFilter(lambda record: 1 / 0)
        logging.basicConfig()
        fall_back().wait()
        """,
    )


def test_exit_loses_no_line_and_a_fork_repeats_none():
    lines = stderr_of(
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads.
        logging.basicConfig(format="%(message)s", level=logging.INFO)
        agent = kvferry.Agent()
        pool = pool_of(agent)
        sys.setswitchinterval(1000)  # So lines stay queued.
        children = []
        for _ in range(3):
            offers = [pool.offer(pages=[0], tokens=1, lease=1e-6) for _ in range(100)]
            while not offers[-1].done():
                pass
            if (pid := os.fork()) == 0:
                assert agent.metrics() == ""
                sys.exit(0)
            children.append(pid)
        assert all(os.waitpid(pid, 0)[1] == 0 for pid in children)
        offers = [pool.offer(pages=[0], tokens=1, lease=1e-6) for _ in range(100)]
        while not offers[-1].done():
            pass
        """
    )
    expiries = [line for line in lines if "ended as expired" in line]
    assert len(expiries) == len(set(expiries)) == 400
    assert len(lines) == 402  # With the agent's start and end.
