"""How the vLLM connector names weights and prompts. tests/vllm has the settings and the media."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

from kvferry._engines.weights import Unidentified, fingerprint, name_of
from kvferry.vllm._tags import tag_of


def named(name, revision=None):
    return name_of(str(name), getattr(revision, "resolved", None))


def test_a_hub_model_is_named_by_its_commit(tmp_path):
    commit = "a" * 40
    offline = tmp_path / "models--org--llama" / "snapshots" / commit
    offline.mkdir(parents=True)
    online = named("org/llama", SimpleNamespace(resolved=commit))
    assert named(offline) == online == f"org/llama@{commit}"


def weights():
    """One tensor is nearly all of the bytes."""
    dice = np.random.default_rng(1)
    small = {f"layers.{index}.norm": dice.random(8, np.float32) for index in range(700)}
    return {"embeddings": dice.random(1 << 20, np.float32), **small}


def save_archive(tensors, folder):
    torch = pytest.importorskip("torch")
    torch.save({name: torch.from_numpy(each) for name, each in tensors.items()}, folder / "m.bin")


@pytest.mark.parametrize("save", [lambda t, f: save_file(t, f / "m.safetensors"), save_archive])
def test_a_change_to_any_one_tensor_shows(tmp_path, save):
    names = []
    for index, tuned in enumerate([None, None, "embeddings", "layers.0.norm", "layers.431.norm"]):
        folder = tmp_path / str(index)
        folder.mkdir()
        save({name: each + (name == tuned) for name, each in weights().items()}, folder)
        (folder / "training_args.bin").write_text(folder.name)
        names.append(named(folder))
    assert names[0] == names[1]
    assert len(set(names)) == 4


def test_shards_in_folders_and_the_processors_settings_count(tmp_path):
    (tmp_path / "parts").mkdir()
    index = {"weight_map": {"a": "parts/1.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    names = []
    for value, settings in (
        (0, b'{"image_mean": 0.5}'),
        (0, b'\xef\xbb\xbf{\r\n  "image_mean": 0.5\r\n}'),
        (0, b'{"image_mean": 0.4}'),
        (1, b'{"image_mean": 0.5}'),
    ):
        save_file({"a": np.full(4, value)}, tmp_path / "parts/1.safetensors")
        (tmp_path / "preprocessor_config.json").write_bytes(settings)
        names.append(fingerprint(tmp_path))
    assert names[0] == names[1]
    assert len(set(names)) == 3


@pytest.mark.parametrize("file", [None, "m.gguf", "m.safetensors", "m.bin"])
def test_weights_that_cannot_be_read_have_no_name(tmp_path, file):
    if file:
        (tmp_path / file).write_bytes(b"\xff" * 100)
    with pytest.raises(Unidentified, match=tmp_path.name):
        named(tmp_path)


@pytest.mark.parametrize("name", ["s3://bucket/llama", "org/llama"])
def test_an_address_is_no_name(name):
    with pytest.raises(Unidentified, match="which weights"):
        named(name, "v1")


def test_the_tag_covers_prompt_embeddings():
    torch = pytest.importorskip("torch")
    unset = "lora_request cache_salt prompt_token_ids prompt_is_token_ids mm_features"

    def tag(value):
        embeds = torch.full((3, 4), value, dtype=torch.bfloat16)
        fields = dict.fromkeys(unset.split())
        return tag_of(None, SimpleNamespace(num_prompt_tokens=3, prompt_embeds=embeds, **fields))

    assert tag(1) == tag(1) != tag(2)
