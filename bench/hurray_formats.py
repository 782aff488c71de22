"""Times kvferry.hurray against pyhurray, the reference implementation.

Both run from Python, on the same bytes, in turns. Each figure is the best of several
runs, with the files in the page cache.
"""

import argparse
import io
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hurray as reference  # type: ignore[import-untyped]
import numpy as np

import kvferry
from kvferry import hurray

MIB = 1 << 20
Call = Callable[[], object]


def compare(name: str, first: Call, second: Call, *, calls: int = 1, runs: int = 7) -> None:
    best = [float("inf")] * 2
    for _ in range(runs):
        for side, call in enumerate((first, second)):
            start = time.perf_counter()
            for _ in range(calls):
                call()
            best[side] = min(best[side], (time.perf_counter() - start) / calls)
    print(f"{name:<42}{best[0] * 1e6:>14,.2f}{best[1] * 1e6:>14,.2f}{best[0] / best[1]:>8.2f}")


def heading(first: str, second: str) -> None:
    print(f"\n{'Microseconds':<42}{first:>14}{second:>14}{'ratio':>8}")


def opening(folder: Path) -> None:
    large, small = folder / "large.hrry", folder / "small.hrry"
    for path, size in [(large, 1024 * MIB), (small, MIB)]:
        hurray.save(path, {f"t{i}": hurray.zeros(size // 8, "u8") for i in range(8)})
    heading("1 GiB", "1 MiB")
    compare(
        "Open a file of 8 tensors",
        lambda: hurray.load(large),
        lambda: hurray.load(small),
        calls=5,
        runs=200,
    )
    large.unlink()


def descriptors() -> None:
    pool = hurray.zeros([4, 32, 2, 2, 16, 128], "bf16").permute(0, 2, 1, 4, 3, 5)
    data = pool.descriptor.encode()
    ours, theirs = hurray.Descriptor.decode, reference.Descriptor.decode
    compare(
        "Decode a strided descriptor of rank 6",
        lambda: ours(data),
        lambda: theirs(data),
        calls=500,
        runs=200,
    )


def touch(tensors: Any) -> int:
    """Reads every byte, since a mapped file is otherwise not read at all."""
    return sum(int(np.from_dlpack(tensor).view(np.uint64).sum()) for tensor in tensors)


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def files(folder: Path, count: int, size: int) -> None:
    data = np.random.default_rng(0).bytes(size)
    ours = {f"t{i}": hurray.Tensor(bytearray(data), hurray.uint8, [size]) for i in range(count)}
    theirs = {name: reference.Tensor(data, reference.uint8, [size]) for name in ours}
    path = folder / "t.hrry"

    def save_ours(durable: bool) -> None:
        path.unlink(missing_ok=True)
        hurray.save(path, ours, durable=durable)

    def save_theirs(durable: bool) -> None:
        path.unlink(missing_ok=True)
        reference.save(str(path), theirs)
        if durable:
            sync(path)

    def stream_ours() -> bytes:
        out = io.BytesIO()
        hurray.write_stream(out, ours.values())
        return out.getvalue()

    def stream_theirs() -> object:
        with reference.StreamWriter() as writer:
            for tensor in theirs.values():
                writer.write(tensor)
        return writer.getvalue()

    print(f"{count} tensors of {size // 1024:,} KiB")
    compare("  Save, to the page cache", lambda: save_ours(False), lambda: save_theirs(False))
    compare("  Save, to the disk", lambda: save_ours(True), lambda: save_theirs(True))
    compare(
        "  Load, and read every byte",
        lambda: touch(hurray.load(path).values()),
        lambda: touch(reference.load(str(path)).values()),
    )
    compare("  Write a stream in memory", stream_ours, stream_theirs)
    stream = stream_ours()
    compare(
        "  Read a stream from memory",
        lambda: list(hurray.read_stream(stream)),
        lambda: list(reference.StreamReader(stream)),
    )


def snapshot(folder: Path) -> None:
    """Llama-3.1-8B, 2,048 tokens, into shuffled pages."""
    cache = np.ones((2, 32, 128, 16, 8, 128), np.float16)
    pages = np.random.default_rng(0).permutation(128)
    path = folder / "snapshot.hrry"
    with kvferry.Agent() as agent:
        pool = agent.register(model="m", parts={"key": list(cache[0]), "value": list(cache[1])})
        pool.save(path, pages=pages, tokens=2048)
        into = np.ones(path.stat().st_size, np.uint8).data

        def read() -> None:
            with path.open("rb", buffering=0) as file:
                file.readinto(into)

        heading("pool.load", "plain read")
        compare("A snapshot of 256 MiB", lambda: pool.load(path, pages=pages), read)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where to put the files, which need 1.1 GiB")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as name:
        opening(Path(name))
        heading("libhurray", "pyhurray")
        descriptors()
        files(Path(name), 16, 16 * MIB)
        files(Path(name), 1000, 4096)
        snapshot(Path(name))


if __name__ == "__main__":
    main()
