"""./dev run is as good as running the command itself."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kvferry
from support.programs import ROOT

pytestmark = pytest.mark.skipif(
    not Path(kvferry.__file__).is_relative_to(ROOT / "build"),
    reason="./dev did not make this build",
)


def dev(*arguments, **options):
    return subprocess.run([ROOT / "dev", *arguments], capture_output=True, text=True, **options)


def test_run_keeps_directory_input_output_and_status_with_several_at_once(tmp_path):
    script = (
        "import kvferry, numpy, os, sys; print(os.getcwd(), input()); sys.exit(int(sys.argv[1]))"
    )

    def run(status):
        return dev("run", "python", "-c", script, str(status), cwd=tmp_path, input="a b\n")

    with ThreadPoolExecutor() as threads:
        for status, result in enumerate(threads.map(run, range(4))):
            assert (result.returncode, result.stdout) == (status, f"{tmp_path} a b\n")


def test_run_puts_the_command_on_the_path():
    assert dev("run", "sh", "-c", "command -v kvferry").stdout == f"{ROOT}/build/bin/kvferry\n"


def test_an_unknown_verb_lists_the_known_ones():
    result = dev("tset")
    assert result.returncode == 1
    assert all(word in result.stderr for word in ("tset", "demo", "test-python"))
