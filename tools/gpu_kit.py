"""Packs what tests/gpu/all needs on an offline machine that has only Python 3.12 and PyTorch."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from bundle_ucx import needed

LIMIT_MIB = 58
# They come with the machine or its driver.
SYSTEM = re.compile(r"lib(stdc\+\+|gcc_s|cuda|nvidia-ml)\.")


def with_dependencies(roots: Iterable[Path], tree: Path) -> set[Path]:
    """The libraries, and those in the tree that they link, with the targets of symbolic links."""
    by_name = {path.name: path for path in tree.rglob("*.so*") if not SYSTEM.match(path.name)}
    found: set[Path] = set()
    waiting = list(roots)
    while waiting:
        if (library := waiting.pop()) not in found:
            found.add(library)
            waiting.append(library.resolve())
            waiting += [by_name[name] for name in needed(library) if name in by_name]
    return found


def copy(files: Iterable[Path], tree: Path, to: Path) -> None:
    for file in files:
        target = to / file.relative_to(tree)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target, follow_symlinks=False)


def add_nixl(wheels: Iterable[Path], tree: Path, to: Path) -> None:
    """NIXL with its UCX plugin alone. The whole wheel would fill the kit."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tree)
    roots = [
        *tree.glob("nixl_cu*/_*.so"),
        *tree.glob(".nixl_cu*/plugins/libplugin_UCX.so"),
        *tree.glob("nixl_cu*.libs/ucx/libuc[mt]_c[mu]*.so*"),
    ]
    python = [*tree.glob("*.py"), *tree.glob("nixl*/*.py"), *tree.glob("*.dist-info/METADATA")]
    copy([*with_dependencies(roots, tree), *python], tree, to)


def download(requirements: Path, to: Path) -> list[Path]:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    options = ["--no-deps", "--only-binary=:all:", "--dest", str(to), "-r", str(requirements)]
    subprocess.run([*pip, *options], check=True)
    return sorted(to.glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheel", type=Path, required=True, help="kvferry's")
    parser.add_argument("--programs", type=Path, nargs="+", required=True)
    parser.add_argument("--requirements", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        work, kit, native = Path(name).resolve(), Path(name, "kit"), Path(name, "native")
        wheels = download(arguments.requirements, kit)
        nixl = [each for each in wheels if each.name.startswith("nixl")]
        add_nixl(nixl, work / "nixl", native / "nixl")
        for each in nixl:
            each.unlink()
        (native / "bin").mkdir()
        for program in arguments.programs:
            subprocess.run(["strip", "-o", native / "bin" / program.name, program], check=True)
        with tarfile.open(kit / "native.tar.xz", "w:xz", preset=3) as archive:
            archive.add(native, ".")
        shutil.copy(arguments.wheel, kit)

        sizes = {file.name: file.stat().st_size / 2**20 for file in sorted(kit.iterdir())}
        print(*(f"{size:5.1f} MiB  {file}" for file, size in sizes.items()), sep="\n")
        if sum(sizes.values()) > LIMIT_MIB:
            sys.exit(f"the kit has {sum(sizes.values()):.1f} MiB, and may have {LIMIT_MIB}")
        shutil.rmtree(arguments.out, ignore_errors=True)
        shutil.copytree(kit, arguments.out)
    print(f"{sum(sizes.values()):5.1f} MiB in {arguments.out}")


if __name__ == "__main__":
    main()
