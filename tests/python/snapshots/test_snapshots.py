"""Requests saved to files, and loaded into any pool."""

import os
import random
import resource
import signal
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import kvferry
from support.memory import HEAD_MAJOR, Spec, sized
from support.random_pools import random_case
from support.ranks import Destination, Offered, Source, error_of
from support.sidecars import PROGRAM

DATA = Path(__file__).parent / "data"


@pytest.fixture
def agent():
    with kvferry.Agent() as agent:
        yield agent


def save(agent, spec, path, tokens=40, seed=0, first_token=0, end=None, **options):
    end = tokens if end is None else end
    source = Source(agent, [spec])
    table = spec.table(tokens, seed=7)
    source.write(table, tokens, seed, first_token, end=end)
    source.pool.save(path, pages=table, tokens=end, first_token=first_token, **options)
    return Offered((spec,), tokens, seed, "", None)


def load(destination, request, paths, **options):
    span = {k: v for k, v in options.items() if k in ("tokens", "first_token", "skip_tokens")}
    expected = destination.expected(request, **span)
    report = destination.pool.load(paths, pages=destination.table_for(request), **options)
    destination.assert_equals(expected)
    return report


def failure(destination, paths, **options):
    error = error_of(destination.pool.load, paths, pages=[4, 1, 9], **options)
    assert destination.holds_only()
    return error


@pytest.mark.parametrize("seed", range(40))
def test_any_pool_loads_what_any_other_saved(agent, tmp_path, seed):
    sources, destinations, pull = random_case(random.Random(seed))
    del pull["verify"]
    paths = []
    for spec, offer in sources:
        offer.pop("ready_tokens", None)
        if offer["first_token"] < offer["end"]:
            paths.append(tmp_path / f"{len(paths)}.hrry")
            request = save(agent, spec, paths[-1], seed=seed, tag="t", **offer)
    for spec in destinations:
        load(Destination(agent, [spec]), request, paths, tag="t", **pull)


def test_a_draining_agent_still_saves_and_loads(agent, tmp_path):
    assert agent.drain(0)
    request = save(agent, Spec(), tmp_path / "a")
    assert load(Destination(agent, [Spec()]), request, tmp_path / "a").tokens == 40


def test_the_report_says_what_was_loaded(agent, tmp_path):
    request = save(agent, Spec(), tmp_path / "a")
    report = load(Destination(agent, [Spec()]), request, str(tmp_path / "a"))
    assert (report.mode, report.transport, report.tokens) == ("relocate", "file", 40)
    assert (report.bytes, report.sources) == (40 * 2 * 2 * 4 * 8 * 2, 1)
    assert load(Destination(agent, [Spec(HEAD_MAJOR)]), request, tmp_path / "a").mode == "convert"


@pytest.mark.parametrize(
    ("spec", "model", "options", "words"),
    [
        (Spec(), "m@b", {"tag": "t"}, ["m@a", "m@b"]),
        (Spec(), "m@a", {}, ["tag"]),
        (Spec(dtype="float8_e4m3"), "m@a", {"tag": "t"}, ["float16", "float8_e4m3", "lossy"]),
        (Spec(total_layers=3), "m@a", {"tag": "t"}, ["no snapshot covers", "layer 2"]),
        (Spec(), "m@a", {"tag": "t", "tokens": 41}, ["no snapshot covers token 40"]),
    ],
)
def test_a_load_is_refused_as_a_pull_is(agent, tmp_path, spec, model, options, words):
    save(agent, Spec(), tmp_path / "a", tag="t")
    error = failure(Destination(agent, [spec], model=model), tmp_path / "a", **options)
    assert error.code == "FAILED_PRECONDITION"
    assert all(word in error.message for word in words), error


def test_a_flipped_bit_never_loads_wrong(agent, tmp_path):
    spec = Spec(total_layers=1, parts=("key",), dtype="int8", scales=[1, 2, 3, 4])
    request = save(agent, spec, tmp_path / "a")
    whole = (tmp_path / "a").read_bytes()
    destination = Destination(agent, [spec])
    rng = random.Random(0)
    tail = range(len(whole) - 700, len(whole))
    harmless, messages = [], []
    for offset in [*range(300), *rng.sample(range(len(whole)), 500), *tail]:
        damaged = bytearray(whole)
        damaged[offset] ^= 1 << rng.randrange(8)
        (tmp_path / "b").write_bytes(damaged)
        try:
            load(destination, request, tmp_path / "b")
        except kvferry.Error as error:
            messages.append(error.message)
            assert destination.holds_only()
        else:
            harmless.append(offset)
            destination.fill(0x5A)
    assert all(str(tmp_path / "b") in message for message in messages)
    # The container's minor version and its hint, and what aligns its last sections.
    assert all(offset < 36 or offset in tail for offset in harmless)
    assert len(harmless) < 24


def test_a_cut_missing_or_foreign_file_is_named(agent, tmp_path):
    save(agent, Spec(), tmp_path / "a")
    whole = (tmp_path / "a").read_bytes()
    destination = Destination(agent, [Spec()])
    for length in 0, 10, len(whole) // 2, len(whole) - 1:
        (tmp_path / "cut").write_bytes(whole[:length])
        error = failure(destination, [tmp_path / "a", tmp_path / "cut"])
        assert error.code == "DATA_LOSS"
        assert "cut short" in error.message
    assert failure(destination, tmp_path / "absent").code == "NOT_FOUND"
    assert failure(destination, "a\0b").code == "INVALID_ARGUMENT"
    assert failure(destination, []).code == "INVALID_ARGUMENT"


def test_a_full_disk_leaves_the_old_file(agent, tmp_path):
    request = save(agent, Spec(), tmp_path / "a")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        error = error_of(save, agent, Spec(), tmp_path / "a", seed=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "too large" in error.message
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    load(Destination(agent, [Spec()]), request, tmp_path / "a")


@pytest.mark.parametrize("files", ["v1", "v2", "v2-cp0 v2-cp1"])
def test_a_stored_snapshot_of_each_version_still_opens(agent, files):
    """Heads 2 and 3 of layer 5, tokens 5 to 11 in pages of 4, int8 with scales 0.5 and 2."""
    keys, values = np.full((2, 1, 1, 16, 2, 3), np.nan, np.float32)
    pool = agent.register(
        model="kept@1",
        parts={"key": list(keys), "value": list(values)},
        shard=kvferry.Shard(layers=[5], first_head=2, total_heads=4),
        rank=0,
        ranks=1,
    )
    paths = [DATA / f"snapshot-{name}.hrry" for name in files.split()]
    assert pool.load(paths, pages=[0], first_token=5, tag="prompt").tokens == 11
    stored = np.arange(72).reshape(12, 2, 3)
    stored[:5] = stored[11:] = 0
    np.testing.assert_array_equal(keys[0, 0, :12], stored * np.array([[0.5], [2]]))
    np.testing.assert_array_equal(values[0, 0, :12], -stored)


def test_a_new_file_is_private_and_a_saved_one_keeps_its_access(agent, tmp_path):
    path = tmp_path / "a"
    save(agent, Spec(), path)
    assert path.stat().st_mode & 0o777 == 0o600
    group = 4000 if os.geteuid() == 0 else os.getegid()
    os.chown(path, -1, group)
    path.chmod(0o640)
    save(agent, Spec(), path)
    assert (path.stat().st_mode & 0o777, path.stat().st_gid) == (0o640, group)


def test_inspect_checks_the_digests(agent, tmp_path):
    request = save(agent, Spec(), tmp_path / "a")
    data = bytearray((tmp_path / "a").read_bytes())
    data[data.index(request.specs[0].values("key", 0, 40, 0)[0].tobytes())] ^= 1
    (tmp_path / "b").write_bytes(data)
    good, bad = (
        subprocess.run([PROGRAM, "inspect", tmp_path / n], capture_output=True) for n in "ab"
    )
    assert (good.returncode, bad.returncode, b"digest" in bad.stderr) == (0, 1, True)


def load_while_it_changes(folder):
    """How each load ended. It runs in a worker, since a mapped file that shrinks ends a process."""
    spec, outcomes = sized(4), Counter()
    with kvferry.Agent() as agent:
        requests = [save(agent, spec, folder / str(seed), 128, seed) for seed in (0, 1)]
        destination = Destination(agent, [spec])
        wanted = [destination.expected(request)[0] for request in requests]
        script = (
            "cp 0 a; for i in $(seq 20); do cp 1 a; dd if=0 of=a conv=notrunc status=none; done"
        )
        (folder / "a").touch()
        with subprocess.Popen(["sh", "-c", script], cwd=folder) as writer:
            while writer.poll() is None or not outcomes["whole"]:
                try:
                    destination.pool.load(folder / "a", destination.table_for(requests[0]))
                except kvferry.Error as error:
                    outcomes[error.code] += 1
                else:
                    right = any(np.array_equal(destination.buffers[0], one) for one in wanted)
                    outcomes["whole" if right else "wrong"] += 1
    return set(outcomes)


def test_a_file_that_is_copied_over_loads_whole_or_not_at_all(cluster, tmp_path):
    assert cluster.worker().call(load_while_it_changes, tmp_path) <= {"whole", "DATA_LOSS"}
