import os
import re
import signal

import pytest

from command import ends_soon, run, started


def prefill_of(demo):
    for line in demo.stdout:
        if found := re.search(r"Prefill +process (\d+)", line):
            return int(found[1])
    pytest.fail(demo.stderr.read())


def test_each_outcome_between_two_processes():
    done = run("demo")
    outcomes = re.findall(r"Outcome +(\w+)", done.stdout)
    assert outcomes == ["direct", "relocate", "convert", "refusal"]
    assert re.findall(r"Moved +([\d.]+ \w+)", done.stdout) == ["0 B", "125 MiB", "62.5 MiB"]
    assert done.stdout.count("GB/s") == 2
    assert len(set(re.findall(r"process (\d+)", done.stdout))) == 2
    assert "\x1b" not in done.stdout
    assert done.stderr == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_child_outlives_it(number):
    with started("demo") as demo:
        child = prefill_of(demo)
        os.kill(child, signal.SIGSTOP)  # So that it cannot leave by itself.
        demo.send_signal(number)
        assert demo.wait(10) == -number
        assert ends_soon(child)


def test_losing_prefill_is_an_error():
    with started("demo") as demo:
        os.kill(prefill_of(demo), signal.SIGKILL)
        assert demo.wait(30) == 1
        assert "kvferry: " in demo.stderr.read()
