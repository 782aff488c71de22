import json
import re

import pytest

from command import HERE, error_of, run

POOLS = HERE / "pools"


def explain(*arguments, status=0):
    return json.loads(run("explain", *arguments, "--json", status=status).stdout)


def readers(result, *fields):
    keys = ("destination_rank", "source_rank", *fields)
    return [tuple(read[key] for key in keys) for read in result["reads"]]


@pytest.mark.parametrize(
    ("model", "token_bytes"),
    [
        ("smollm2-135m", 23_040),
        ("Qwen/Qwen3-0.6B", 114_688),
        ("qwen3-32b", 262_144),
        ("Qwen3-235B-A22B", 192_512),
        ("meta-llama/Llama-3.1-8B", 131_072),
        ("llama_3.1_70b", 327_680),
        ("DeepSeek-V3", 70_272),
        ("gpt-oss-120b", 73_728),
        ("meta-llama/Llama-3.1-8B-Instruct", 131_072),
        ("mistral-7b", 131_072),
        ("deepseek-r1", 70_272),
        ("google/gemma-3-27b-it", 507_904),
    ],
)
def test_bytes_of_a_token(model, token_bytes):
    assert explain(model, model, "--tokens", 100)["wire_bytes"] == 100 * token_bytes


def test_a_window_saves_half_the_layers():
    result = explain("gpt-oss", "gpt-oss", "--tokens", 1000)
    assert result["wire_bytes"] == 73_728 // 2 * (1000 + 128)


def test_layer_types_repeat():
    pool = "model=mine:layers=7:heads=1:dim=8:window=10:layer_types=window+none+full"
    assert explain(pool, "sglang", "--tokens", 100)["wire_bytes"] == 32 * (3 * 10 + 2 * 100)


def test_every_layout_relocates_to_itself():
    table = run("presets").stdout.split("\n\n")[1]
    layouts = re.findall(r"^([a-z]\S+) +\[", table, re.MULTILINE)
    assert len(layouts) == 17
    for layout in layouts:
        assert explain(layout, layout)["outcome"] == "relocate", layout


def test_pieces_of_separate_keys_and_values():
    pool = "llama-3.1-70b:flash-attn:tp8:page=16"
    result = explain(pool, pool, "--tokens", "8k")
    assert (result["outcome"], result["piece_bytes"]) == ("relocate", 4096)
    assert readers(result, "wire_bytes") == [(rank, rank, 81_920 * 4096) for rank in range(8)]


def test_copied_heads_are_read_once():
    result = explain("qwen3-235b:tp8", "tp1", "--tokens", 1)
    assert readers(result, "first_head") == [(0, 0, 0), (0, 2, 1), (0, 4, 2), (0, 6, 3)]
    assert result["wire_bytes"] == 192_512


def test_stages_read_the_layers_that_they_share():
    result = explain("pp2", "smollm2:pp3")
    assert readers(result, "first_layer", "last_layer") == [
        (0, 0, 0, 9),
        (1, 0, 10, 14),
        (1, 1, 15, 19),
        (2, 1, 20, 29),
    ]


def test_loss_must_be_allowed_and_halves_the_wire():
    refused = explain("bf16", "fp8", status=3)
    assert refused["outcome"] == "refusal"
    assert re.search("bfloat16.*float8_e4m3", refused["reason"])
    allowed = explain("bf16", "fp8", "--lossy", "--tokens", 1)
    assert (allowed["outcome"], allowed["lossy"], allowed["wire_bytes"]) == ("convert", True, 65536)
    assert explain("fp8", "bf16")["lossy"] is False


def test_a_refusal_is_an_outcome():
    done = run("explain", "llama-8b@a", "llama-8b@b", status=3)
    assert re.search(r"Outcome +refusal\nReason .*8b@a.*8b@b", done.stdout, re.DOTALL)
    assert done.stderr == ""


def test_borrowing():
    result = explain("vllm", "vllm", "--borrow")
    assert (result["outcome"], result["wire_bytes"]) == ("direct", 0)
    assert "allocate" in explain("vllm:memory=host", "vllm", "--borrow", status=3)["reason"]
    assert "model" in explain("qwen3-32b", "deepseek", "--borrow", status=3)["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explian"], 'did you mean "explain"'),
        (["explain", "vllm", "vllm", "--losy"], 'did you mean "--lossy"'),
        (["explain", "lama-3.1-70b", "vllm"], 'did you mean "llama-3.1-70b"'),
        (
            ["explain", "vllm", "sglnag"],
            'destination: unknown name "sglnag"; did you mean "sglang"',
        ),
        (["explain", "vllm:page_szie=4", "vllm"], 'did you mean "page_size"'),
        (["explain", "dtype=bflaot16", "vllm"], 'did you mean "bfloat16"'),
        (["explain", "Llama-3.3-70B-Nemotron-Super", "vllm"], "give its config.json"),
        (["explain", "dp8", "vllm"], 'did you mean "tp8"'),
        (["explain", "layer_types=none", "vllm"], "no layer that keeps tokens"),
        (["explain", "scales/dim=1", "vllm"], 'there is no part "scales"'),
        (["explain", "tp3", "vllm"], "TP3 cannot share 8 KV heads"),
        (["explain", "tp0", "vllm"], "from 1 to 128"),
        (["explain", "scale=-1", "vllm"], "positive"),
        (["explain", "vllm", "vllm", "--tokens", "1.5"], "whole number"),
        (["explain", "dim=1m:heads=4k:page=16m", "vllm"], "more than 64 TiB"),
        (["explain", "absent.yaml", "vllm"], "absent.yaml: cannot open it: No such file"),
        (["explain", "\x1b[2J", "vllm"], r"\x1b[2J"),
        (["explain", "vllm"], "DESTINATION is required"),
    ],
)
def test_bad_arguments(arguments, message):
    assert message in error_of(*arguments)


def test_version():
    assert re.fullmatch(r"kvferry \d+\.\d+\.\d+\n", run("--version").stdout)


def test_files_and_words_agree():
    words = explain(
        "qwen3-32b:hnd:tp4",
        "order=page+layer+slot+part+head+dim:tp2:pp2:page64:fp8:scale=.5",
        "--lossy",
    )
    assert explain(POOLS / "prefill.yaml", POOLS / "decode.yaml", "--lossy") == words
    assert explain(f"{POOLS}/prefill.yaml:tp8", "vllm")["source"]["tp"] == 8


def test_strides_of_padded_pages():
    result = explain(POOLS / "strided.yaml", "nhd:fp16")
    assert (result["outcome"], result["piece_bytes"]) == ("relocate", 16 * 4 * 8 * 2)
    assert explain(POOLS / "strided.yaml", "hnd:fp16")["outcome"] == "convert"


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbfmodel: qwen3-32b\r\nlayout: hnd\r\ntp: 4\r\n",
        b"---\nModel: 'Qwen/Qwen3-32B '\nLAYOUT: FlashInfer_HND\ntensor-parallel-size: '4'\n...\n",
        b'{"model": "qwen3-32b", "layout": "hnd", "tp": 4.0, "dtype": "BF16"}',
        b"<<: {model: qwen3-32b, tp: 2}\nlayout: hnd\ntp: 4\n",
        "model: qwen3-32b\nlayout: hnd\ntp: 4\n".encode("utf-16"),
    ],
)
def test_files_as_people_type_them(tmp_path, text):
    (tmp_path / "pool.yml").write_bytes(text)
    assert explain(tmp_path / "pool.yml", "vllm") == explain(POOLS / "prefill.yaml", "vllm")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: qwen3-32b\nlayuot: vllm", 'line 2: unknown key "layuot"; did you mean "layout"'),
        ("tp: 2\n\nTP: 4", "line 3: tp was already set on line 1"),
        ("tp: 2\n  pp: 1", "line 2: this is not valid YAML"),
        ("tp: [1, 2]", "line 1: tp takes one value"),
        ("pp: 1\ntp:", "line 2: tp has no value"),
        ("order: [page, slot, dim]", "line 1: order lacks the axis head"),
        ("parts:\n  key:\n    tp: 2", "line 3: tp is the same for the whole pool"),
        ("model: qwen3-23b", 'did you mean "qwen3-32b"'),
        ("model: mine\nlayers: 2", "needs layers, heads and dim"),
        ("strides: [128, 0, 1, 1]", "overlap"),
        ("&a\n<<: *a", 'line 2: no anchor "a"'),
        ("```yaml\ntp: 4\n```\n", "line 1: this is not valid YAML"),
        ("tp: 1\n---\ntp: 2", "line 3: a second document"),
        ("parts:\n\tkey:\n\t\tdim: 8\n\tvalue:", "indent with spaces, not tabs"),
        ("# nothing", "it is empty"),
        pytest.param("[" * 20000, "nested over 32 deep", id="deep"),
        pytest.param("#" * 70000, "at most 64 KiB", id="large"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "pool.yaml").write_text(text)
    assert message in error_of("explain", "vllm", tmp_path / "pool.yaml")


@pytest.mark.parametrize(
    ("source", "destination", "ways"),
    [
        ("vllm", "vllm", {"shm": "one copy", "rdma": "gets"}),
        ("vllm:memory=shared", "sglang", {"shm": "mapping", "rdma": "staged"}),
        ("sglang:memory=cuda", "sglang:memory=cuda", {"cuda-ipc": "mapping", "rdma": "staged"}),
    ],
)
def test_each_transport_has_its_way(source, destination, ways):
    told = explain(source, destination)["ways"]
    assert {name: way["way"] for name, way in told.items()} == ways | {"tcp": "lanes"}
    assert bool(told["rdma"]["reason"]) == (ways["rdma"] == "staged")
