"""Tab, pressed in the real shells."""

import os
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from command import PROGRAM, error_of, run

LOAD = {
    "bash": "source <(kvferry completion bash)",
    "zsh": "bindkey -e; autoload compinit; compinit -uD; source <(kvferry completion zsh)",
    "zsh from fpath": "bindkey -e; kvferry completion zsh >_kvferry; fpath=(~ $fpath); "
    "autoload compinit; compinit -uD",
    "fish": "kvferry completion fish | source",
}
BARE = {"bash": ["--norc"], "zsh": ["-f"], "fish": ["--no-config"]}

# What is typed, and the last word after a Tab.
CASES = {
    "dem": "demo",
    "--vers": "--version",
    "work": "work",  # `worker` is hidden.
    "completion z": "zsh",
    "completion zsh b": "b",
    "explain vllm sglang --dir": "--direct",
    "explain --tokens 8 vllm qwen3-32b:trtll": "qwen3-32b:trtllm",
    "explain a": "a pool.yaml",
    "inspect --json a": "a pool.yaml",
    "inspect 'x y' --val": "--values",
    "bench latency overl": "overlap",
    "bench --transport shm,gr": "shm,grpc",
    "bench --transport=gr": "--transport=grpc",
    "bench --tls-ca a": "a pool.yaml",
    "bench --tls-ca=a": "--tls-ca=a pool.yaml",
    "bench --json --roun": "--rounds",  # The file's name is optional.
    "bench --rounds a": "a",
    "nonsense --j": "--j",
}


class Shell:
    """An interactive shell on a terminal of its own."""

    def __init__(self, name, home):
        self.terminal, other_end = os.openpty()
        path = f"{Path(PROGRAM).parent}:{os.environ['PATH']}"
        self.process = subprocess.Popen(
            ["setsid", "--ctty", shutil.which(name), *BARE[name], "-i"],
            stdin=other_end,
            stdout=other_end,
            stderr=other_end,
            cwd=home,
            env={"PATH": path, "HOME": home, "TERM": "dumb", "LANG": "C.UTF-8"},
        )
        os.close(other_end)

    def type(self, keys):
        """Enters a line, and gives the words that it printed in <brackets>."""
        os.write(self.terminal, f"{keys}; printf '%s-%s' the end\n".encode())
        screen = b""
        while b"the-end" not in screen:
            assert select.select([self.terminal], [], [], 60)[0], screen
            screen += os.read(self.terminal, 4096)
        return re.findall("<([^<>%]*)>", screen.decode(errors="replace"))

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)


@pytest.mark.parametrize("how", LOAD)
def test_tab_completes_commands_options_values_and_files(how, tmp_path):
    (tmp_path / "a pool.yaml").touch()
    # Without this, fish starts to read every manual page in the background.
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)
    shell = Shell(how.split()[0], tmp_path)
    try:
        shell.type(LOAD[how])
        # Ctrl-A and Ctrl-E put printf before the completed line.
        completed = {
            typed: shell.type(f"kvferry {typed}\t\x01printf '<%s>' \x05")[-1] for typed in CASES
        }
    finally:
        shell.close()
    assert completed == CASES


def offered(*words):
    return {line.split("\t")[0] for line in run("__complete", *words).stdout.splitlines()}


def test_it_offers_the_commands_and_options_that_the_help_lists():
    listed = run("--help").stdout.partition("Commands:")[2]
    commands = set(re.findall(r"^  (\w\S*) ", listed, re.M))
    assert {"demo", "completion"} <= commands == offered("")
    for command in commands:
        listed = run(command, "--help").stdout.partition("Options:")[2].partition("\n\n")[0]
        names = ",".join(re.findall(r"^ {2,6}(-\S+)", listed, re.M))
        assert offered(command, "-") == set(names.split(",")) - {"-h"}


def test_it_offers_the_suites_that_bench_has():
    known = re.search("choose from (.*)", error_of("bench", "zzzzzzzzzz"))[1]
    assert offered("bench", "") == set(known.split(", "))


def test_an_unknown_shell_is_refused():
    assert "bash, zsh, fish" in error_of("completion", "powershell")
