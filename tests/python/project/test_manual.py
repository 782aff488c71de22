"""The manual's links, tables and programs agree with the product."""

import json
import re
import shlex
import subprocess

import numpy as np
import pytest

import kvferry
from support.programs import ROOT, python

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def anchors(path):
    titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for path in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", path.read_text()):
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((path.name, file, anchor))
    assert broken == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/(\w+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {path.name for path in ROOT.glob("docs/*.md")}


def test_one_table_has_every_setting():
    usage = subprocess.check_output(["kvferry", "serve", "--help"], text=True)
    flags = set(re.findall(r"^  --([a-z-]+)", usage, re.M)) - {"config", "check"}
    cells = re.findall(r"^\| (`[a-z].*?) \|", page("settings.md"), re.M)
    keys = re.findall(r"`(.*?)`", " ".join(cells))
    assert {re.sub("[._]", "-", key) for key in keys} == flags


def test_the_engine_guide_quotes_a_program_that_works():
    path = ROOT / "examples/engine.py"
    for block in blocks(page("engine.md"), "python"):
        assert " ".join(block.split()) in " ".join(path.read_text().split())
    result = python(path)
    assert (result.returncode, result.stderr) == (0, "")
    assert blocks(page("engine.md"), "console")[0].endswith("engine.py\n" + result.stdout)


@pytest.mark.parametrize("engine", ["vLLM", "FlashAttention", "FlashInfer", "SGLang", "MLA"])
def test_the_engine_guide_has_the_right_views(engine):
    (row,) = re.findall(rf"^\| {engine}.*", page("engine.md"), re.M)
    shape, *views = [code for code in re.findall("`(.*?)`", row) if "[" in code]
    sizes = {"page": 3, "slot": 5, "head": 7, "dim": 8, "token": 11}
    tensor = np.zeros(eval(shape, dict(sizes)), np.float16)
    expected = {"SGLang": (11, 1, 7, 8), "MLA": (3, 5, 1, 8)}.get(engine, (3, 5, 7, 8))
    arrays = [eval(view, {"t": tensor, "dim": 8}) for view in views]
    assert {array.shape for array in arrays} == {expected}
    assert len(arrays) == 1 or not np.shares_memory(*arrays)
    with kvferry.Agent() as agent:
        pool = agent.register("m@1", {"key": arrays[:1]})
        assert (pool.pages, pool.page_size) == expected[:2]


def test_the_commands_of_the_measuring_guide_run(tmp_path):
    (tmp_path / "my-model").mkdir()
    config = {
        "model_type": "llama",
        "num_hidden_layers": 2,
        "num_key_value_heads": 4,
        "head_dim": 8,
    }
    (tmp_path / "my-model/config.json").write_text(json.dumps(config))
    text = "".join(blocks(page("measuring.md"), "sh")).replace("\\\n", "")
    explain, listen, connect = (shlex.split(line, comments=True) for line in text.splitlines())
    assert "2 MiB for 8,192" in subprocess.check_output(explain, cwd=tmp_path, text=True)

    listen[listen.index("0.0.0.0")] = "127.0.0.1:0"
    with subprocess.Popen(listen, stdout=subprocess.PIPE, text=True) as listener:
        try:
            connect[connect.index("prefill-0")] = listener.stdout.readline().split()[-1]
            connect += ["--size", "1MiB", "--rounds", "1", "--json"]
            report = json.loads(subprocess.check_output(connect, cwd=tmp_path))
        finally:
            listener.terminate()
    keys = re.findall(
        r"`(\w+)`", " ".join(re.findall(r"^\|.*?\|(.*?)\|", page("measuring.md"), re.M))
    )
    assert set(keys) <= set(report["results"][0])
    assert "<polyline" in (tmp_path / "results.html").read_text()
