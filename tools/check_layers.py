"""Fails on an include that points up. `docs/architecture.md` explains the order."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Above the agent, each folder names the others that it may include.
ABOVE = {
    "server": set(),
    "python": set(),
    "trial": {"server"},
    "bench": {"trial"},
    "cli": {"server", "trial"},
}
EXCEPTIONS = {("cli/bench.cc", "bench")}


def agent_folders(root: Path) -> list[str]:
    """The lowest first."""
    text = (root / "agent/CMakeLists.txt").read_text()
    return [f"agent/{name}" for name in re.findall(r"foreach\(folder ([^)]*)", text)[0].split()]


def folder_of(path: str) -> str:
    parts = path.split("/")
    return "/".join(parts[: 2 if parts[0] == "agent" else 1])


def wrong_includes(root: Path) -> Iterator[str]:
    order = agent_folders(root)
    allowed = {folder: set(order[:index]) for index, folder in enumerate(order)}
    allowed |= {folder: {*order, *others} for folder, others in ABOVE.items()}
    known = {*allowed, "tests"}
    for folder, below in allowed.items():
        for file in sorted(
            path for kind in ("h", "cc") for path in root.glob(f"{folder}/**/*.{kind}")
        ):
            name = file.relative_to(root).as_posix()
            for included in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
                target = folder_of(included)
                if target in known - below - {folder} and (name, target) not in EXCEPTIONS:
                    yield f"{name} includes {included}, but {folder} may not use {target}"


if __name__ == "__main__":
    sys.exit("\n".join(wrong_includes(ROOT)) or None)
