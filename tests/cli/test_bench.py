"""The benchmark at small sizes. Nothing here asserts a speed."""

import contextlib
import csv
import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import pytest

from command import HERE, PROGRAM, error_of, run, started

SMALL = ["--size", "2MiB", "--rounds", 2]


def bench(*arguments):
    return json.loads(run("bench", *arguments, *SMALL, "--json").stdout)["results"]


def columns(results, *keys):
    return [tuple(result[key] for key in keys) for result in results]


def test_a_duration_outlasts_the_rounds():
    start = time.monotonic()
    (result,) = bench("--piece", "4KiB", "--transport", "tcp", "--duration", 1)
    assert time.monotonic() - start > 1
    assert result["rounds"] > 2


def test_the_default_cases_in_every_form(tmp_path):
    files = {form: tmp_path / f"<b>.{form}" for form in ("json", "csv", "html")}
    outputs = [f"--{form}={file}" for form, file in files.items()]
    done = run("bench", *SMALL, "--targets", *outputs)
    results = json.loads(files["json"].read_text())["results"]
    assert columns(results, "path", "piece_bytes") == [
        (path, piece) for path in ("shm mapped", "shm", "tcp") for piece in (256, 4096, 32768)
    ]
    for result in results:
        assert (result["outcome"], result["wire_bytes"]) == ("relocate", 2 << 20)
        assert result["ratio"] == pytest.approx(
            result["gigabytes_per_second"] / result["ceiling_gigabytes_per_second"]
        )
        assert ("socket" if result["path"] == "tcp" else "thread") in result["ceiling"]
        if result["path"] != "tcp":
            assert result["met"] == (result["memcpy_ratio"] >= result["target"])
        assert 0 < result["p50_seconds"] <= result["p99_seconds"]
        assert 1 << 20 < result["extra_bytes"] < 128 << 20
        assert f"{result['gigabytes_per_second']:.2f}"[:3] in done.stdout
    assert "[9/9]" in done.stderr

    with files["csv"].open() as file:
        rates = [float(row["gigabytes_per_second"]) for row in csv.DictReader(file)]
    assert rates == pytest.approx([result["gigabytes_per_second"] for result in results], rel=1e-4)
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


def test_ranges_make_curves(tmp_path):
    shape = [
        "--model",
        "smollm2",
        "--tokens",
        "16-48",
        "--concurrency",
        "1,4",
        "--transport",
        "grpc",
    ]
    results = bench(*shape, "--html", tmp_path / "a.html")
    assert columns(results, "tokens", "concurrency") == [
        (t, c) for t in (16, 32, 48) for c in (1, 4)
    ]
    assert results[1]["case"] == "16 tokens, 4 at once"
    for result in results:
        rate = result["requests_per_second"] * result["tokens"]
        assert result["tokens_per_second"] == pytest.approx(rate, abs=1)
        assert result["gigabits_per_second"] == pytest.approx(rate * 23_040 * 8 / 1e9)
        assert "target" not in result
    page = (tmp_path / "a.html").read_text()
    lines = [points.split() for points in re.findall(r'<polyline points="(.*?)"', page)]
    assert list(map(len, lines)) == 4 * [3] + 6 * [2]
    # The faster of two points is the higher.
    heights = [float(point.split(",")[1]) for point in lines[0]]
    rates = [result["gigabits_per_second"] for result in results[::2]]
    assert heights[rates.index(max(rates))] == min(heights)


def test_a_long_piece_is_whole():
    results = bench("--piece", "512KiB-2MiB", "--transport", "shm", "--memory", "host")
    sizes = [(1 << 19, 2 << 20), (1 << 20, 2 << 20), (2 << 20, 4 << 20)]
    assert columns(results, "piece_bytes", "wire_bytes") == sizes


def test_a_pool_file_is_moved_as_it_is_laid_out():
    pool = HERE / "pools/strided.yaml"
    (result,) = bench("--model", pool, "--tokens", 32, "--transport", "grpc")
    told = json.loads(run("explain", pool, pool, "--tokens", 32, "--json").stdout)
    assert columns([result], "piece_bytes", "wire_bytes") == columns(
        [told], "piece_bytes", "wire_bytes"
    )


def test_a_failing_case_does_not_end_the_run():
    cases = ["--model", "smollm2", "--tokens", "16m,16", "--transport", "grpc", "--page-size", "4k"]
    report = json.loads(run("bench", *cases, *SMALL, "--json", status=1).stdout)
    assert columns(report["results"], "tokens") == [(16,)]
    (failure,) = report["failures"]
    assert (failure["case"], "is free" in failure["error"]) == ("16,777,216 tokens", True)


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
        (["--piece", "1m-4k"], "whole number"),
        (["--decode-nics", "absent0:1"], 'unknown RDMA port "absent0:1"'),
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


def test_the_report_tells_of_both_hosts():
    with listener() as address:
        connect = ["bench", "--connect", address, "--piece", "4k", *SMALL]
        setting = json.loads(run(*connect, "--json").stdout)["setting"]
        assert "absent0:1" in error_of(*connect, "--prefill-nics", "absent0:1", status=1)
    assert os.uname().release in setting["system"] == setting["prefill_system"]
    assert re.fullmatch(r"1\.\d+\.\d+", setting["prefill_ucx"])
    assert setting["round_trip"].endswith("s")


def test_a_listener_keeps_to_its_ports():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with listener("--data-ports", port) as address:
            assert str(port) in error_of("bench", "--connect", address, *SMALL, status=1)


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
    if transport == "tcp":
        both = bench(*arguments[:2], "--memory", "host:cuda,cuda:host", *arguments[4:])
        assert columns(both, "path") == [("tcp host to cuda",), ("tcp cuda to host",)]
        for pair in "0:999", "999:0":
            assert "GPU" in error_of("bench", *arguments, *SMALL, "--gpu", pair, status=1)
