"""Runs clang-tidy in parallel, on the files whose inputs changed since they passed.

A pass is remembered under a digest of the tool, its settings, the compile command
and every file that the compiler read, so the build must be up to date.
"""

import argparse
import functools
import hashlib
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kvferry", "tidy")
CLANG_TIDY = [sys.executable, str(Path(sys.executable).with_name("clang-tidy"))]
# The compile commands are GCC's, and compiler warnings are the build's business.
FLAGS = ["--quiet", "--extra-arg=-w", "--extra-arg=-Wno-error"]


@dataclass(frozen=True)
class Unit:
    source: Path
    # Exists once these inputs have passed. None where the inputs are unknown.
    record: Path | None


@functools.cache
def file_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest() if path.is_file() else b"absent"


def inputs_by_source(build: Path) -> dict[Path, list[Path]]:
    """What the compiler read for each source file, as Ninja recorded it."""
    listing = subprocess.check_output(["ninja", "-t", "deps"], cwd=build, text=True)
    inputs: dict[Path, list[Path]] = {}
    for block in listing.strip().split("\n\n"):
        heading, _, names = block.partition("\n")
        paths = [Path(os.path.normpath(build / name.strip())) for name in names.splitlines()]
        if paths and heading.endswith("(VALID)"):
            inputs.setdefault(paths[0], []).extend(paths)
    return inputs


def record_for(source: Path, commands: list[str], inputs: list[Path]) -> Path:
    words = [importlib.metadata.version("clang-tidy"), *FLAGS, *commands]
    digest = hashlib.sha256("\0".join(words).replace(str(ROOT), "").encode())
    settings = [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    for path in settings + inputs:
        digest.update(file_digest(path))
    return PASSES / digest.hexdigest()


def is_ours(source: Path, build: Path) -> bool:
    return source.is_relative_to(ROOT) and not source.is_relative_to(build)


def members(source: Path) -> list[Path]:
    """The files that a unity source joins, or the source itself."""
    if source.parent.name != "Unity":
        return [source]
    return [Path(name) for name in re.findall(r'#include "(.*)"', source.read_text())]


def units(build: Path) -> list[Unit]:
    """The project's own C++ files, without generated ones."""
    commands: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if source.parent.name == "Unity" or (source.suffix == ".cc" and is_ours(source, build)):
            commands.setdefault(source, []).append(entry["command"])
    inputs = inputs_by_source(build)
    return [
        Unit(source, record_for(source, command, inputs[source]) if source in inputs else None)
        for source, command in commands.items()
    ]


def tidy(build: Path, unit: Unit) -> bool:
    start = time.monotonic()
    command = [*CLANG_TIDY, "-p", str(build), *FLAGS, str(unit.source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    passed = result.returncode == 0
    line = f"{time.monotonic() - start:5.1f} s  {unit.source.relative_to(ROOT)}"
    print(line if passed else f"{line} FAILED\n{result.stdout}{result.stderr}", flush=True)
    if passed and unit.record:
        unit.record.touch()
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders")
    arguments = parser.parse_args()
    build = arguments.build.resolve()

    wanted = [
        unit
        for unit in units(build)
        if any(
            member.is_relative_to(path.resolve())
            for member in members(unit.source)
            for path in arguments.paths
        )
    ]
    if not wanted:
        parser.error(f"{build} compiles no C++ file among those named")
    stale = [unit for unit in wanted if not (unit.record and unit.record.exists())]
    # Largest first, so that no job is left running alone at the end.
    stale.sort(key=lambda unit: sum(m.stat().st_size for m in members(unit.source)), reverse=True)
    print(f"{len(stale)} files to check, {len(wanted) - len(stale)} unchanged", flush=True)
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        return 0 if all(list(pool.map(functools.partial(tidy, build), stale))) else 1


if __name__ == "__main__":
    sys.exit(main())
