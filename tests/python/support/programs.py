"""Whole Python programs, for what depends on how a process starts or ends."""

import subprocess
import sys
import textwrap
from pathlib import Path

from support.workers import DEADLINE

ROOT = Path(__file__).resolve().parents[3]


def python(*arguments, timeout=2 * DEADLINE, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def program(*pieces):
    return "\n".join(map(textwrap.dedent, pieces))


def run_quietly(*pieces, **options):
    """The output of a program that must succeed and leave stderr empty."""
    result = python("-c", program(*pieces), **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout
