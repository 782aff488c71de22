"""The benchmark at small sizes. Nothing here asserts a speed."""

import contextlib
import csv
import json
import re
import subprocess
from pathlib import Path

import pytest

from command import PROGRAM, error_of, run, started

SMALL = ["--size", "2MiB", "--rounds", 2]


def bench(*arguments):
    return json.loads(run("bench", *arguments, *SMALL, "--json").stdout)["results"]


def columns(results, *keys):
    return [tuple(result[key] for key in keys) for result in results]


def test_the_default_cases_in_every_form(tmp_path):
    files = {form: tmp_path / f"<b>.{form}" for form in ("json", "csv", "html")}
    done = run("bench", *SMALL, *(f"--{form}={file}" for form, file in files.items()))
    results = json.loads(files["json"].read_text())["results"]
    assert columns(results, "path", "piece_bytes") == [
        (path, piece) for path in ("shm mapped", "shm", "tcp") for piece in (256, 4096, 32768)
    ]
    for result in results:
        assert (result["outcome"], result["wire_bytes"]) == ("relocate", 2 << 20)
        assert result["ratio"] == pytest.approx(result["gbps"] / result["ceiling_gbps"])
        assert ("socket" if result["path"] == "tcp" else "thread") in result["ceiling"]
        if result["path"] != "tcp":
            assert result["met"] == (result["memcpy_ratio"] >= result["target"])
        assert 0 < result["p50_seconds"] <= result["p99_seconds"]
        assert 1 << 20 < result["extra_bytes"] < 128 << 20
        assert f"{result['gbps']:.2f}"[:3] in done.stdout
    assert "[9/9]" in done.stderr

    with files["csv"].open() as file:
        rates = [float(row["gbps"]) for row in csv.DictReader(file)]
    assert rates == pytest.approx([result["gbps"] for result in results], rel=1e-4)
    page = files["html"].read_text()
    assert page.count("<rect") == 2 * len(results)
    assert "&lt;b&gt;.html" in page
    assert not re.search(r"src=|href=|url\(|<script", page)


def test_no_cell_of_a_table_is_a_formula(tmp_path):
    model = "--model=-smollm2@SUM(1)"
    bench(model, "--tokens", 16, "--transport", "shm", "--csv", tmp_path / "a.csv")
    with (tmp_path / "a.csv").open() as file:
        cells = [cell for row in csv.reader(file) for cell in row if "sum" in cell.lower()]
    assert {cell[0] for cell in cells} & set("=+-@'") == {"'"}


def test_sweeps_multiply():
    results = bench(
        *["--model", "smollm2", "--layout", "vllm:rocm", "--tp", "3:1,1:3", "--pp", "1:2"],
        *["--dtype", "fp16,bf16:fp8", "--tokens", 21, "--concurrency", 2, "--peers", 2],
        *["--transport", "tcp", "--copy-threads", 1],
    )
    whole = 23_040 * 21 * 2 * 2
    assert columns(results, "outcome", "wire_bytes", "copy_threads") == 2 * [
        ("convert", whole, 1),
        ("convert", whole // 2, 1),
    ]


def test_every_suite_runs():
    results = bench("all", "--transport", "shm", "--memory", "shared")
    listed = run("bench", "all", "--list").stdout.splitlines()[1:]
    assert {result["suite"] for result in results} == {line.split()[0] for line in listed}
    assert {r["outcome"] for r in results if r["suite"] == "convert"} == {"convert"}
    work = [result for result in results if result["suite"] == "outcomes"]
    assert columns(work, "byte_copy_bytes", "relayout_bytes", "cast_bytes") == [
        (0, 0, 0),
        (2 << 20, 0, 0),
        (0, 2 << 20, 0),
        (0, 0, 1 << 20),
    ]


def test_one_case():
    results = bench("convert", "--only", "split keys", "--transport", "tcp")
    assert columns(results, "path", "case") == [("tcp", "split keys")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["latncy"], 'did you mean "latency"'),
        (["--transport", "tpc"], 'did you mean "tcp"'),
        (["--layout", "vllm,sglnag"], 'did you mean "sglang"'),
        (["--tp", "1,3"], "TP3 cannot share"),
        (["--piece", "300"], "multiple of 256"),
        (["--piece", "256", "--tp", "2"], "does not go with"),
        (["convert", "--tp", "2"], "only the transfer suite"),
        (["--only", "nothing"], "matches no case"),
        (["--json", "/absent/results.json"], "cannot write"),
        (["--json", "convert"], "put it before"),
        (["--json", "--csv"], "only one"),
        (["--tls-cert", "cert.pem"], "needs all of"),
        (["--listen", "127.0.0.1:99999"], "port"),
        (["--listen", "0.0.0.0:0"], "--insecure"),
        (["borrow", "--connect", "127.0.0.1:1"], "one host only"),
    ],
)
def test_bad_arguments(arguments, message):
    assert message in error_of("bench", *arguments)


def test_too_large_a_run_is_refused():
    assert "is free" in error_of("bench", "--layout", "vllm", "--size", "1024G", status=1)


@contextlib.contextmanager
def listener(*arguments):
    with started("bench", "--listen", "127.0.0.1:0", *arguments) as process:
        yield process.stdout.readline().split()[-1]


def test_listen_and_connect():
    with listener() as address:
        for _ in range(2):
            results = bench("--connect", address, "--piece", "4k", "--peers", 2)
            assert columns(results, "path", "wire_bytes") == [("tcp", 2 << 20)]


def certificate(folder):
    """The options for a certificate that is its own authority."""
    folder.mkdir()
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    return ["--tls-cert", cert, "--tls-key", key, "--tls-ca", cert]


def test_tls_admits_only_its_own(tmp_path):
    ours, theirs = certificate(tmp_path / "ours"), certificate(tmp_path / "theirs")
    with listener(*ours) as address:
        connect = ["bench", "--connect", address, "--piece", "4k", *SMALL]
        assert "certificate" in error_of(*connect, *theirs, status=1)
        assert "mismatch" in error_of(*connect, *ours, "--tls-server-name", "other", status=1)
        assert "trusts this side" in error_of(*connect, *theirs[:4], *ours[4:], status=1)
        assert "TLS" in error_of(*connect, status=1)
        assert "4 KiB pieces" in run(*connect, *ours).stdout


@pytest.mark.parametrize("transport", ["cuda-ipc", "shm", "tcp"])
def test_gpu_memory(transport, monkeypatch):
    arguments = "--piece", "4KiB", "--memory", "cuda", "--transport", transport
    if not Path("/dev/nvidiactl").exists():
        assert "cannot use GPU memory" in error_of("bench", *arguments, status=1)
        stand_in = Path(PROGRAM).parents[1] / "stand-in/bin/kvferry"
        if not stand_in.exists():
            pytest.skip("there is no GPU, and the target stand_in has not been built")
        monkeypatch.setattr("command.PROGRAM", stand_in)
    assert columns(bench(*arguments), "memory", "wire_bytes") == [("cuda", 2 << 20)]
