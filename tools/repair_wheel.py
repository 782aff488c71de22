"""Turns a wheel that needs this machine's libraries into one that carries them.

auditwheel copies the libraries in. This then keeps their symbols private, adds a UCX
that can be replaced, as python/_kvferry_native/ucx.py describes, and adds the licences.
"""

import argparse
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import bundle_ucx
from elftools.elf.elffile import ELFFile

UCP = bundle_ucx.private_name("libucp")
STB_WEAK, STB_GNU_UNIQUE = 2, 10
UNSTABLE = re.compile("lib(absl|address_sorting|gpr|grpc|protobuf|re2|upb)")
COMMON_LICENCES = Path("/usr/share/common-licenses")


class Licence(NamedTuple):
    name: str
    version: str
    text: bytes


def run(*command: str | Path) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def keep_variables_private(library: Path) -> None:
    """Makes a library's "unique" symbols weak, as g++ -fno-gnu-unique would have.

    The dynamic linker shares those across the process, whatever their libraries are
    called. So gRPC would take its singletons from another wheel's gRPC, and crash.
    """
    data = bytearray(library.read_bytes())
    with library.open("rb") as file:
        elf = ELFFile(file)
        (table,) = elf.iter_sections("SHT_DYNSYM")
        info = table["sh_offset"] + (4 if elf.elfclass == 64 else 12)
    for at in range(info, info + table["sh_size"], table["sh_entsize"]):
        if data[at] >> 4 == STB_GNU_UNIQUE:
            data[at] = STB_WEAK << 4 | data[at] & 15
    library.write_bytes(data)


def own_binaries(tree: Path) -> list[Path]:
    names = "_kvferry_native/bin/kvferry", "kvferry/_core.*.so", "*/prefix/lib/libkvferry_c.so"
    return [only(tree, name) for name in names]


def defined_symbols(library: Path | str) -> set[str]:
    names = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    return {name.partition("@")[0] for name in names}


def rename_symbols(tree: Path, work: Path) -> None:
    """Gives our gRPC, Protobuf and Abseil symbols of their own.

    A program's symbols come before a library's, so its other version would stand in for ours.
    """
    libraries = [path for path in tree.glob("kvferry.libs/*") if UNSTABLE.match(path.name)]
    names = set().union(*map(defined_symbols, libraries))
    names -= defined_symbols(run("c++", "-print-file-name=libstdc++.so").strip())
    names -= {"_init", "_fini", "_end", "_edata", "__bss_start"}
    table = work / "symbols"
    table.write_text("".join(f"{name} kvferry.{name}\n" for name in sorted(names)))
    for binary in *libraries, *own_binaries(tree):
        run("patchelf", "--rename-dynamic-symbols", table, binary)


def make_ucx_replaceable(tree: Path) -> None:
    libraries, native = tree / "kvferry.libs", tree / "_kvferry_native"
    for binary in own_binaries(tree):
        # They reach the rest of UCX through libucp, whichever that is.
        for needed in bundle_ucx.needed(binary):
            if re.match(r"libuc[mst]\.", needed):
                run("patchelf", "--remove-needed", needed, binary)
        run("patchelf", "--replace-needed", "libucp.so.0", UCP, binary)
        # This makes auditwheel's RPATH a RUNPATH, which LD_LIBRARY_PATH comes before.
        search = f"$ORIGIN/{os.path.relpath(libraries, binary.parent)}"
        run("patchelf", "--set-rpath", search, binary)

    adapter = native / "system" / UCP
    adapter.parent.mkdir()
    link = ["-shared", "-nostdlib", f"-Wl,-soname,{UCP},-z,noexecstack", "-o", str(adapter)]
    run("cc", *link, "-x", "c", os.devnull)
    run("patchelf", "--add-needed", "libucp.so.0", adapter)
    (native / "ucx-version.txt").write_text(run("pkg-config", "--modversion", "ucx"))


def owner(pattern: str) -> str | None:
    """The Debian package that installed a file."""
    found = subprocess.run(["dpkg-query", "--search", pattern], capture_output=True, text=True)
    return re.split("[:,]", found.stdout)[0] or None


def debian_licence(package: str) -> Licence:
    version = run("dpkg-query", "--show", "--showformat=${Version}\n", package).split()[0]
    return Licence(package, version, Path("/usr/share/doc", package, "copyright").read_bytes())


def nanobind_licences() -> Iterator[Licence]:
    nanobind = importlib.metadata.distribution("nanobind")
    files = {file.name: file for file in nanobind.files or []}
    yield Licence("nanobind", nanobind.version, files["LICENSE"].read_binary())
    notice = files["robin_map.h"].read_binary().partition(b"#ifndef")[0]
    yield Licence("nanobind-robin-map", nanobind.version, notice)


def licences(tree: Path, build_packages: list[str]) -> list[Licence]:
    """Those of the code that the compiler and auditwheel have put in."""
    # Headers and static libraries leave code in the binaries too.
    packages = {name for name in build_packages if name.endswith("-dev")}
    for library in (tree / "kvferry.libs").iterdir():
        original = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)
        package = owner(f"*/{original}")
        if package is None:
            sys.exit(
                f"no Debian package has {original}, so its licence is unknown. "
                "Build the wheel from Debian's or Ubuntu's libraries, or use `pip install .`"
            )
        packages.add(package)
    return [*map(debian_licence, sorted(packages)), *nanobind_licences()]


def add_licences(folder: Path, entries: list[Licence]) -> None:
    (folder / "common-licenses").mkdir(parents=True)
    for name, _, text in entries:
        (folder / f"{name}.txt").write_bytes(text)
        # Debian's files only point to the usual licences.
        for common in COMMON_LICENCES.iterdir():
            if bytes(common) in text:
                shutil.copyfile(common, folder / "common-licenses" / common.name)
    system = re.findall(r'^PRETTY_NAME="(.*)"', Path("/etc/os-release").read_text(), re.M)[0]
    (folder / "README.txt").write_text(
        f"This wheel was built from packages of {system} and conda-forge, which have\n"
        "their source. It may hold code of the following. Each has its licence in this folder.\n\n"
        + "".join(f"{name} {version}\n" for name, version, _ in entries)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--conda", type=Path, required=True, help="the prefix of UCX and CUDA")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the result")
    parser.add_argument("--build-packages", nargs="+", required=True, help="Debian's names")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        ours = [f"--exclude={name}.so.0" for name in bundle_ucx.CORE]
        run("auditwheel", "repair", *ours, "--wheel-dir", work, arguments.wheel)
        repaired = only(work, "*.whl")
        run("wheel", "unpack", "--dest", work / "unpacked", repaired)
        tree = only(work, "unpacked/*")
        entries = licences(tree, arguments.build_packages)
        for library in *tree.glob("kvferry.libs/*"), *own_binaries(tree):
            keep_variables_private(library)
        rename_symbols(tree, work)
        conda = arguments.conda.resolve()
        taken = bundle_ucx.add_ucx(conda, tree / "kvferry.libs")
        entries += [Licence(*package) for package in bundle_ucx.packages_of(conda, taken)]
        add_licences(only(tree, "*.dist-info") / "licenses/third-party", entries)
        make_ucx_replaceable(tree)
        repaired.unlink()
        run("wheel", "pack", "--dest-dir", work, tree)
        packed = only(work, "*.whl")
        arguments.out.mkdir(exist_ok=True)
        # An older wheel for this Python would make dist/kvferry-*.whl ambiguous.
        for old in arguments.out.glob(f"kvferry-*-{packed.name.split('-')[2]}-*.whl"):
            old.unlink()
        print(shutil.move(packed, arguments.out))


if __name__ == "__main__":
    main()
