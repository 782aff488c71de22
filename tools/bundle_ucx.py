"""Puts a current UCX into an unpacked wheel, with its verbs, mlx5 and CUDA modules.

It comes from a conda-forge prefix, with the rdma-core that it needs. Every library gets
a private name, so that it shares a process with the system's copies.
"""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from elftools.elf.elffile import ELFFile

# UCX looks for modules whose names end as libucs's does, so it finds none of the system's.
ENDING = ".kvferry.so"
CORE = "libucp", "libuct", "libucs", "libucm"
MODULES = "libuct_ib", "libuct_ib_mlx5", "libuct_cuda", "libucm_cuda"
# libibverbs uses the drivers that are loaded already, and needs no files of its own for them.
DRIVERS = "mlx5", "bnxt_re", "irdma", "erdma", "mana", "rxe"
# These come from glibc, the compiler or NVIDIA's driver.
FOREIGN = re.compile(r"lib(gcc_s|stdc\+\+|cuda|nvidia-ml)\.")


def patchelf(*arguments: str | Path) -> None:
    subprocess.run(["patchelf", *arguments], check=True)


def needed(library: Path) -> list[str]:
    return subprocess.check_output(["patchelf", "--print-needed", library], text=True).split()


def private_name(name: str) -> str:
    return name.partition(".so")[0] + ENDING


def without_prefix(data: bytes, prefix: Path) -> bytes:
    """conda writes its prefix into libraries, which would look for more code there."""
    return re.sub(
        re.escape(bytes(prefix)) + rb"[^\0]*",
        lambda found: found[0].replace(bytes(prefix), b"/none").ljust(len(found[0]), b"\0"),
        data,
    )


def gather(prefix: Path) -> dict[str, Path]:
    """By the names under which they are asked for."""
    lib = prefix / "lib"
    waiting = [
        *(lib / f"{name}.so.0" for name in CORE),
        *(lib / f"ucx/{name}.so.0" for name in MODULES),
        lib / "libmlx5.so.1",
        *(next(lib.glob(f"libibverbs/lib{name}-rdmav*.so")) for name in DRIVERS[1:]),
    ]
    found: dict[str, Path] = {}
    while waiting:
        if (library := waiting.pop()).name not in found:
            found[library.name] = library
            names = (name for name in needed(library) if not FOREIGN.match(name))
            waiting += [lib / name for name in names if (lib / name).exists()]
    return found


def renamed_symbols(libraries: dict[str, Path]) -> str:
    """For patchelf. A libibverbs that was loaded globally would take a part of the calls."""
    names: set[str] = set()
    for name, library in libraries.items():
        if re.match(r"lib(ibverbs|mlx5|nl-)", name):
            with library.open("rb") as file:
                (table,) = ELFFile(file).iter_sections("SHT_DYNSYM")
                symbols = cast(Any, table).iter_symbols()
                defined = [one for one in symbols if isinstance(one["st_shndx"], int)]
            names.update(one.name for one in defined if one.name)
    return "".join(f"{name} kvferry_{name}\n" for name in sorted(names))


def add_ucx(prefix: Path, folder: Path) -> list[Path]:
    """Returns the files of the prefix that it took."""
    libraries = gather(prefix)
    (folder / "ucx").mkdir()
    renames = folder / "renames.txt"
    renames.write_text(renamed_symbols(libraries))
    for name, source in libraries.items():
        is_module = source.parent.name == "ucx"
        target = folder / ("ucx" if is_module else "") / private_name(name)
        target.write_bytes(without_prefix(source.read_bytes(), prefix))
        for other in libraries.keys() & needed(source):
            patchelf("--replace-needed", other, private_name(other), target)
        patchelf("--rename-dynamic-symbols", renames, target)
        patchelf("--set-soname", target.name, target)
        patchelf("--set-rpath", "$ORIGIN:$ORIGIN/.." if is_module else "$ORIGIN", target)
    renames.unlink()
    for name in libraries:
        if re.match(rf"lib({'|'.join(DRIVERS)})[-.]", name):
            patchelf("--add-needed", private_name(name), folder / f"ucx/libuct_ib{ENDING}")
    return [path.resolve() for path in libraries.values()]


def packages_of(prefix: Path, files: list[Path]) -> Iterator[tuple[str, str, bytes]]:
    """The name, version and licence of each conda package that has one of the files."""
    wanted = {str(file.relative_to(prefix)) for file in files}
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if wanted.intersection(package["files"]):
            folder = Path(package["extracted_package_dir"], "info/licenses")
            texts = [path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()]
            if not texts:
                raise FileNotFoundError(f"{folder} has no licence of {package['name']}")
            yield package["name"], package["version"], b"\n".join(texts)
