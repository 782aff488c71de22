"""The check that includes point down."""

import runpy
import shutil

import pytest

from support.programs import ROOT

wrong_includes = runpy.run_path(str(ROOT / "tools/check_layers.py"))["wrong_includes"]


@pytest.mark.parametrize(
    ("file", "included", "wrong"),
    [
        ("agent/core/a.cc", "agent/plan/b.h", False),
        ("agent/core/a.cc", "agent/session/b.h", True),
        ("agent/transport/ucx/a.h", "agent/data/b.h", True),
        ("python/binding/a.cc", "server/b.h", True),
        ("cli/bench.cc", "bench/b.h", False),
        ("cli/doctor.cc", "bench/b.h", True),
        ("bench/a.cc", "tests/b.h", True),
    ],
)
def test_an_include_that_points_up_is_found(tmp_path, file, included, wrong):
    for path in tmp_path / file, tmp_path / "agent/CMakeLists.txt":
        path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "agent/CMakeLists.txt", tmp_path / "agent")
    (tmp_path / file).write_text(f'#include "{included}"\n')
    assert len(list(wrong_includes(tmp_path))) == wrong
