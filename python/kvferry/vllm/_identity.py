"""What both sides must agree on: the model string of a pool, and the tag of a request."""

import array
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from kvferry.vllm._version import logger

_SNAPSHOT = re.compile(r"/models--([^/]+)/snapshots/([0-9a-f]{40})$")
_WEIGHT_SUFFIXES = ((".safetensors",), (".gguf",), (".bin", ".pt", ".pth"))  # By preference.
_SAMPLES = 1024  # Over all files, since each may be a seek on a network volume.
_SAMPLE_BYTES = 4096


def _weight_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = sorted(path.iterdir())
    for suffixes in _WEIGHT_SUFFIXES:
        if found := [file for file in files if file.suffix in suffixes]:
            return found
    return []


def _fingerprint(files: list[Path]) -> str:
    """A digest of the files' sizes and of evenly spread samples of their bytes."""
    digest = hashlib.sha256()
    samples = max(4, _SAMPLES // len(files))
    for path in files:
        size = path.stat().st_size
        digest.update(size.to_bytes(8, "little"))
        with path.open("rb", buffering=0) as file:
            for offset in range(0, size, max(_SAMPLE_BYTES, size // samples)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]


def _weights(config: Any) -> str:
    name = config.model_weights or config.model
    path = Path(name)
    if not path.exists():
        commit = getattr(config.revision, "resolved", None)
        if commit := commit or getattr(config.hf_config, "_commit_hash", None):
            return f"{name}@{commit}"
    elif snapshot := _SNAPSHOT.search(str(path.resolve())):
        # Offline, vLLM puts the cache's folder in place of the name.
        return f"{snapshot[1].replace('--', '/')}@{snapshot[2]}"
    elif files := _weight_files(path):
        return f"local@{_fingerprint(files)}"
    logger.warning(
        "kvferry cannot tell which weights %r holds, so it trusts the name; to keep versions "
        "apart, set model_id in kv_connector_extra_config",
        name,
    )
    return f"{name}@{config.revision or 'unknown'}"


def model_string(config: Any) -> str:
    """Names the weights of a vLLM ModelConfig, and the rotary settings that shape its keys."""
    rope = getattr(config.hf_text_config, "rope_parameters", None)
    digest = hashlib.sha256(json.dumps(rope, sort_keys=True, default=str).encode())
    return f"{_weights(config)} rope={digest.hexdigest()[:8]}"


def request_tag(request: Any) -> str:
    """A digest of what a vLLM Request's cache depends on, besides the model."""
    lora = request.lora_request
    adapter = [lora.lora_name, lora.lora_path] if lora else None
    header = [request.num_prompt_tokens, adapter, request.cache_salt or None]
    digest = hashlib.sha256(json.dumps(header).encode())
    if request.prompt_token_ids is not None:
        digest.update(array.array("i", request.prompt_token_ids))
    if request.prompt_embeds is not None:
        digest.update(request.prompt_embeds.detach().cpu().float().contiguous().numpy())
    return digest.hexdigest()[:32]
