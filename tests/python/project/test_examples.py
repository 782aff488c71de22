"""The examples and the README's program run as written."""

import json
import os
import re

import pytest

from support.programs import ROOT, python

QUICKSTART = ROOT / "examples" / "quickstart.py"
NO_MODEL = 69


def assert_moves_a_cache(path):
    assert len(path.read_text().splitlines()) < 30
    result = python(path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "bytes by convert over shm" in result.stdout
    assert "released" in result.stdout


def test_the_quickstart_moves_a_cache():
    assert_moves_a_cache(QUICKSTART)


@pytest.mark.skipif(not (ROOT / "README.md").exists(), reason="there is no README.md")
def test_the_readme_shows_a_working_program(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.S | re.M)
    assert blocks, "the README has no Python block"
    (tmp_path / "readme.py").write_text(blocks[0])
    assert_moves_a_cache(tmp_path / "readme.py")


@pytest.mark.timeout(900)
def test_a_real_model_decodes_the_same_tokens_from_pulled_pages():
    # PyTorch's threads spin while they wait for each other, which crawls on a busy machine.
    env = {**os.environ, "OMP_NUM_THREADS": "1"}
    result = python(ROOT / "examples" / "real_model.py", "--json", timeout=880, env=env)
    if result.returncode == NO_MODEL:
        pytest.skip("no model can be downloaded")
    assert result.returncode == 0, result.stderr
    tokens = json.loads(result.stdout)
    assert len(tokens["one process"]) == 32
    assert tokens["with the pull"] == tokens["one process"]
    assert tokens["without the pull"] != tokens["one process"]
