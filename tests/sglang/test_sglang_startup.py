"""What stops a server at start-up."""

import os
import shutil
import subprocess
import sys

import pytest
import sglang_rig  # noqa: F401

from support.services import eventually


def test_a_version_whose_hooks_have_changed_is_named():
    code = """if True:
        from sglang.srt.disaggregation import prefill, utils
        from sglang.srt.plugins import load_plugins
        del prefill.PrefillBootstrapQueue.create_sender
        load_plugins()
        utils.get_kv_class(utils.TransferBackend.FAKE, utils.KVClassType.SENDER)
        print("others work")
        utils.get_kv_class(utils.TransferBackend("kvferry"), utils.KVClassType.KVARGS)
    """
    run = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ
    )
    assert "others work" in run.stdout
    assert "written for SGLang 1.0" in run.stderr
    assert "create_sender" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"losy": True}, "has no setting 'losy'"), ({"listen": "0.0.0.0:0"}, "KVFERRY_INSECURE=true")],
)
def test_bad_settings_stop_the_server(fleet, tiny, settings, words):
    server = fleet.server(tiny, "decode", settings=settings)
    eventually(lambda: not server.running())
    assert words in server.log()


def test_a_name_of_the_hub_stands_for_the_commit_that_was_loaded(tiny, tmp_path, monkeypatch):
    from kvferry.sglang._identity import _weights

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--some--model"
    for branch, commit in ("main", "a" * 40), ("next", "b" * 40):
        shutil.copytree(tiny, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / branch).write_text(commit)
    assert _weights("some/model", None, "auto") == "some/model@" + "a" * 40
    assert _weights("some/model", "next", "auto") == "some/model@" + "b" * 40
    assert _weights(str(tiny), None, "auto").startswith("local@")
    with pytest.raises(ValueError, match="model_id"):
        _weights("s3://some/model", None, "auto")
