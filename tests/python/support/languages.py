"""Builds the C and Rust examples outside the checkout, against an installed package."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"
COMMANDS = {
    "offer.c": "cc -Wall -Wextra -Werror offer.c $(pkg-config --cflags --libs kvferry) -o offer",
    "offer.rs": 'rustc --edition 2021 offer.rs -C link-args="$(pkg-config --libs kvferry)"',
}
# Pulls from the program that its arguments name, into head-major pages of 64.
PULL = """
import subprocess, sys
import numpy as np
import kvferry

with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True) as program:
    keys = np.zeros((2, 2, 64, 8), np.float32).swapaxes(1, 2)
    with kvferry.Agent() as agent:
        agent.register("demo@1", {"key": [keys]}).pull(program.stdout.readline(), [1]).wait()
sent = np.arange(4 * 16 * 2 * 8).reshape(4, 16, 2, 8)[[2, 0, 3]].reshape(48, 2, 8)
assert (keys[1, :40] == sent[:40]).all() and program.returncode == 0
"""


def build(example, pkg_config_path, folder):
    if not shutil.which(compiler := COMMANDS[example].split()[0]):
        pytest.skip(f"it needs {compiler}")
    shutil.copy(EXAMPLES / example, folder)
    environment = os.environ | {"PKG_CONFIG_PATH": str(pkg_config_path)}
    subprocess.run(COMMANDS[example], shell=True, cwd=folder, env=environment, check=True)
    return folder / "offer"
