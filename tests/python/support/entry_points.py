"""Entry points need a distribution, which the build tree is not."""

import os
import sys
from pathlib import Path

import tomllib

ROOT = Path(__file__).parents[3]


def install(name, more):
    """Gives this process and later ones the entry points of kvferry's wheel, and `more` groups."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"] | more
    folder = ROOT / f"build/{name}-plugins/kvferry_rig-0.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: kvferry-rig\nVersion: 0\n")
    with (folder / "entry_points.txt").open("w") as file:
        for group, points in groups.items():
            file.write(f"[{group}]\n")
            file.writelines(f"{key} = {target}\n" for key, target in points.items())
    sys.path.append(str(folder.parent))
    os.environ["PYTHONPATH"] += os.pathsep + str(folder.parent)
