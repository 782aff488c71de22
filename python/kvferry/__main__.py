"""Prints where the wheel keeps its files for other languages."""

import argparse
from pathlib import Path

import _kvferry_native

_FOLDERS = {
    "proto": ("share/kvferry/proto", "the folder to give protoc with -I"),
    "pkg-config": ("lib/pkgconfig", "the folder to put in PKG_CONFIG_PATH, for the C library"),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m kvferry", description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    for name, (folder, text) in _FOLDERS.items():
        choice.add_argument(
            f"--{name}", dest="folder", action="store_const", const=folder, help=text
        )
    folder = Path(_kvferry_native.__file__).with_name("prefix") / parser.parse_args().folder
    if not folder.is_dir():
        parser.exit(
            1, "this is not an installed wheel; `cmake --install` puts a build's in place\n"
        )
    print(folder)


if __name__ == "__main__":
    main()
