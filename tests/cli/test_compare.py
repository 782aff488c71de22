"""./dev compare without the peers, which only that command installs."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from bench.compare.cases import all_cases
from command import HERE

ROOT = HERE.parents[1]


def test_merged_runs_move_the_request_and_the_check_can_fail():
    case = all_cases(8)[2]
    source, destination = (np.zeros(case.nbytes(case.source), np.uint8) for _ in range(2))
    case.fill(source)
    runs = list(zip(*case.runs(), strict=True))
    assert len(runs) < case.piece_count
    for start, to, length in runs:
        destination[to : to + length] = source[start : start + length]
    case.check(destination)
    destination[-1] ^= 1
    with pytest.raises(ValueError, match="layer 31"):
        case.check(destination)


def test_the_baseline_stands_in_for_absent_peers(tmp_path):
    options = ["--peers", "--transport", "shm", "--mib", "8", "--rounds", "1", "--out", tmp_path]
    subprocess.run(
        [sys.executable, "-m", "bench.compare", *options, "--only", "32 KiB", "to fp8"],
        cwd=ROOT,
        env=os.environ | {"KVFERRY_BUILD": str(ROOT / "build")},
        check=True,
    )
    rows = json.loads((tmp_path / "compare.json").read_text())["rows"]
    assert len(rows) == 4
    for row in rows:
        assert row["ratio"] == pytest.approx(
            row["gigabytes_per_second"]["kvferry"] / row["gigabytes_per_second"]["ucp_get"]
        )
    assert "NIXL has no figure over shm: it was not asked" in (tmp_path / "compare.md").read_text()
