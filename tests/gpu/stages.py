"""The stages of tests/gpu/all. A stage that fails or runs out of time does not stop the rest."""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / "dist/gpu-kit"
SLOWER_WITHOUT_GPU = 8  # A rehearsal may have two cores.


@dataclass
class Stage:
    name: str
    seconds: int  # Together, under 10 minutes.
    command: list
    environment: dict = field(default_factory=dict)


def stages(device, work, logs):
    cuda = device == "cuda"
    python, site = sys.executable, work / "site"
    kvferry, gpu_test = site / "bin/kvferry", work / f"bin/gpu_test{'' if cuda else '_emulated'}"
    wheels = sorted(KIT.glob("*.whl"))
    workers = min(8, 2 * len(os.sched_getaffinity(0)))
    pytest = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"-n{workers}", "--tb=short"]
    pools = ROOT / "tests/python/pools"
    on_device = {"KVFERRY_TEST_GPU": "source,destination", "KVFERRY_TEST_TORCH": device}
    suites = [pools / "test_gpu.py", pools / "test_random_pools.py", pools.with_name("faults")]
    bench = [kvferry, "bench"]
    compare = [python, "-m", "bench.compare", "--out", logs / "compare", "--device", device]
    compare += ["--peers", "nixl", "--rounds", "3", "--seconds", "1", "--only", "pieces", "to fp8"]
    if cuda:
        bench += ["--memory", "cuda"]
        compare += ["--transport", "cuda-ipc", "--mib", "128"]
    else:
        bench += ["--size", "16MiB", "--rounds", "2"]
        compare += ["--transport", "shm", "--mib", "8"]
    # Some tests provoke errors of the CUDA API on purpose.
    memcheck = "compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 1"
    install = [python, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-compile"]
    return [
        Stage("install", 30, [*install, "--target", site, *wheels]),
        Stage("doctor", 15, [kvferry, "doctor"]),
        Stage("c++", 30, [gpu_test]),
        Stage("kernel-bench", 25, [gpu_test, "bench", "2048" if cuda else "2"]),
        Stage("bench", 30, [*bench, "--json", logs / "bench.json"]),
        Stage("convert", 25, [*bench, "--json", logs / "convert.json", "--dtype", "bf16:fp8"]),
        Stage("pinned", 20, [*bench, "--json", logs / "pinned.json", "--transport", "tcp"]),
        Stage("pytorch", 70, [*pytest, pools / "test_torch.py"], on_device),
        Stage(
            "suites",
            170,
            [*pytest, "--dist=worksteal", "-m", "paths", *suites],
            on_device | {"KVFERRY_TEST_CASES": "60"},
        ),
        Stage("probes", 55, [python, "-c", "import probes; probes.main()"], on_device),
        Stage("nixl", 70, compare),
        Stage("sanitizer", 40, [*(memcheck.split() if cuda else []), gpu_test, "seeds", "20"]),
    ]


def run(stage, seconds, environment, log):
    """Gives the verdict. Whatever the stage has started ends with it."""
    with log.open("wb") as file:
        try:
            process = subprocess.Popen(
                stage.command,
                cwd=ROOT,
                env=environment | stage.environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        except OSError as error:
            file.write(str(error).encode())
            return "FAILED"
        try:
            return "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # pytest then prints the failures so far.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
            return "TIMED OUT"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def environment_for(work):
    site = work / "site"
    imports = [site, work / "nixl", ROOT, ROOT / "tests/python", ROOT / "tests/gpu"]
    return dict(os.environ) | {
        "PATH": f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(map(str, imports)),
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        "KVFERRY_BUILD": str(work),
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }


def main():
    parser = argparse.ArgumentParser("tests/gpu/all", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="*", metavar="stage")
    arguments = parser.parse_args()
    if not (KIT / "native.tar.xz").exists():
        parser.error(f"{KIT} is missing; build it with ./dev gpu-kit, and copy it here")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    patience = 1 if arguments.device == "cuda" else SLOWER_WITHOUT_GPU

    with tempfile.TemporaryDirectory(prefix="kvferry-kit-") as name:
        work, logs = Path(name), Path(name, "results")
        every = stages(arguments.device, work, logs)
        names = [stage.name for stage in every]
        if unknown := set(arguments.only) - set(names):
            parser.error(f"there is no stage {unknown.pop()!r}; choose from {', '.join(names)}")
        chosen = [s for s in every if s.name in ("install", *(arguments.only or names))]
        logs.mkdir()
        with tarfile.open(KIT / "native.tar.xz") as archive:
            archive.extractall(work, filter="data")

        table, passed = [f"{'stage':13} {'result':9} {'s':>4}  last line"], True
        for stage in chosen:
            log, start = logs / f"{stage.name}.log", time.monotonic()
            verdict = run(stage, patience * stage.seconds, environment_for(work), log)
            lines = log.read_text(errors="replace").strip().splitlines() or [""]
            print(f"--- {stage.name}: {verdict}", *lines[-25:], sep="\n", flush=True)
            took = time.monotonic() - start
            table.append(f"{stage.name:13} {verdict:9} {took:4.0f}  {lines[-1][:70]}")
            passed &= verdict == "passed"
            # After each stage, so that a run which is cut off leaves its results.
            (logs / "summary.txt").write_text("\n".join(table) + "\n")
            results = shutil.make_archive(arguments.folder / "gpu-results", "gztar", logs)
    where = "the GPU" if arguments.device == "cuda" else "host memory, as a rehearsal"
    print("", *table, f"Ran on {where}. The logs and figures are in {results}", sep="\n")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
