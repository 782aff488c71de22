"""Runs kvferry, NIXL and Mooncake in turns on the same block tables, and checks every byte."""

import argparse
import contextlib
import dataclasses
import importlib.metadata
import json
import os
import re
import sys
import time
from pathlib import Path

from . import network, report
from .cases import Case, all_cases
from .contest import Contest, Options, Result


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser("./dev compare", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="32 MiB, 2 rounds and the piece sizes only")
    add("--only", nargs="+", metavar="TEXT", help="the cases whose names hold one of these")
    add("--transport", nargs="+", choices=list(report.PATHS), default=["shm", "tcp"])
    add("--device", choices=["cuda", "cpu"], help="hold the pools in PyTorch's tensors there")
    add("--peers", nargs="*", choices=["nixl", "mooncake"], default=["nixl", "mooncake"])
    add("--mib", type=positive, help="the size of a request, a multiple of 8 (256)")
    add("--rounds", type=positive, help="timed rounds of each case (5)")
    add("--seconds", type=positive, help="a slower peer moves fewer layers in a round (3)")
    add("--copy-threads", type=positive, default=2, help="kvferry's (2)")
    default = Path(os.environ["KVFERRY_BUILD"], "compare")
    add("--out", type=Path, default=default, help="the folder for the results (build/compare)")
    arguments = parser.parse_args()
    for name, quick, full in (("mib", 32, 256), ("rounds", 2, 5), ("seconds", 1, 3)):
        if getattr(arguments, name) is None:
            setattr(arguments, name, quick if arguments.quick else full)
    if (arguments.device == "cuda") != (arguments.transport == ["cuda-ipc"]):
        parser.error("--device cuda and --transport cuda-ipc go together, with no other transport")
    if arguments.mib % 8:
        parser.error("--mib must be a multiple of 8")

    def fold(name: str) -> str:
        return re.sub(r"[\s_-]", "", name.lower())

    every = all_cases(arguments.mib)
    if arguments.only:
        cases = [c for c in every if any(fold(text) in fold(c.name) for text in arguments.only)]
    else:
        cases = [c for c in every if not (arguments.quick and c.converts)]
    if not cases:
        parser.error("--only matches none of: " + "; ".join(case.name for case in every))
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "libraries.log").write_text("")
    except OSError as error:
        parser.error(f"cannot write to --out: {error}")
    return arguments, cases


def describe(arguments: argparse.Namespace) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    about = {
        "Request": f"{arguments.mib} MiB",
        "rounds": str(arguments.rounds),
        "kvferry's copy threads": str(arguments.copy_threads),
        "CPU": f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else 'unknown kind'}",
    }
    for package in ("nixl", "mooncake-transfer-engine-non-cuda", "torch"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            about[package] = importlib.metadata.version(package)
    return about


def main() -> int:
    arguments, cases = parse()
    out: Path = arguments.out
    options = Options(
        rounds=arguments.rounds,
        seconds=arguments.seconds,
        copy_threads=arguments.copy_threads,
        libraries=arguments.peers,
        log=out / "libraries.log",
        isolated=not arguments.device and network.isolate(),
        device=arguments.device,
    )
    start = time.monotonic()
    results: list[Result] = []
    rows: list[report.Row] = []
    for transport in dict.fromkeys(arguments.transport):
        with contextlib.closing(Contest(transport, options)) as contest:
            for case in cases:
                found = contest.run(case)
                results += found
                rows += report.make_rows(case, transport, found)

    about = describe(arguments)
    table = report.markdown(rows, results, about)
    print(table)
    (out / "compare.md").write_text(table)
    everything = {"setting": about, "rows": rows, "results": results}
    text = json.dumps(everything, indent=2, default=dataclasses.asdict)
    (out / "compare.json").write_text(text + "\n")
    try:
        report.plot(rows, out / "compare.svg")
    except ModuleNotFoundError as error:
        print(f"There is no plot: {error}", file=sys.stderr)
    print(f"Took {time.monotonic() - start:.0f} s. The results are in {out}", file=sys.stderr)
    # On a device no baseline stands in for a peer, so a peer's failure leaves nothing to compare.
    failed = [result.library for result in results if "it failed" in (result.skipped or "")]
    return int(any(arguments.device or "kvferry" in library for library in failed))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
