"""Completes a request's tag in a worker, with the content of its LoRA adapter."""

import functools
import weakref
from pathlib import Path
from typing import Any

from vllm.lora.utils import get_adapter_absolute_path
from vllm.lora.worker_manager import WorkerLoRAManager

import kvferry
from kvferry._engines.identity import digest
from kvferry._engines.weights import Unidentified, fingerprint
from kvferry.vllm._tags import Tag

_SETTINGS = ("target_modules", "enable_embedding_modules", "enable_tower_connector_lora")


@functools.lru_cache(maxsize=1024)
def _fingerprint(folder: Path, versions: object) -> str:
    return fingerprint(folder)


def _on_disk(adapter: Any) -> str | None:
    try:
        folder = Path(get_adapter_absolute_path(adapter.lora_path))
        states = (file.stat() for file in sorted(folder.iterdir()))
        return _fingerprint(folder, tuple((s.st_ino, s.st_size, s.st_ctime_ns) for s in states))
    except (OSError, Unidentified):
        return None


class Adapters:
    """Notes what each adapter's files held when vLLM read them, since they may change later."""

    def __init__(self, lora_config: Any) -> None:
        self._settings = [getattr(lora_config, name, None) for name in _SETTINGS]
        self._contents: dict[int, str | None] = {}
        self._loaded: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        if lora_config is None:
            return
        load = WorkerLoRAManager._load_adapter

        # vLLM has no hook for this.
        def noting(manager: Any, adapter: Any) -> Any:
            before = _on_disk(adapter)
            self._loaded[adapter.lora_int_id] = model = load(manager, adapter)
            self._contents[adapter.lora_int_id] = before if before == _on_disk(adapter) else None
            return model

        WorkerLoRAManager._load_adapter = noting

    def offered(self, tag: Tag) -> str:
        """For a cache that was computed with the adapter as vLLM last read it."""
        return self._text(tag, tag.adapter and tag.adapter.lora_int_id in self._contents)

    def wanted(self, tag: Tag) -> str:
        """For a request that has yet to run, and for which vLLM may read the adapter again."""
        adapter = tag.adapter
        stays = adapter and adapter.lora_int_id in self._loaded and not adapter.load_inplace
        return self._text(tag, stays)

    def _text(self, tag: Tag, noted: bool | None) -> str:
        if (adapter := tag.adapter) is None:
            return tag.prompt + tag.media
        content = self._contents[adapter.lora_int_id] if noted else _on_disk(adapter)
        if content is None:
            raise kvferry.Error(
                "FAILED_PRECONDITION",
                f"the files of the adapter {adapter.lora_name!r} cannot be read, or changed while "
                "vLLM read them; load it again",
            )
        return f"{tag.prompt}{tag.media} {content}{digest(self._settings)}"
