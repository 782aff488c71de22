"""A KV connector for vLLM, which takes the place of NixlConnector. See docs/vllm.md.

vllm serve MODEL --kv-transfer-config '{"kv_connector":"KvferryConnector","kv_role":"kv_producer"}'
"""

from typing import TYPE_CHECKING, Any

from _kvferry_plugins.vllm import register
from kvferry.vllm._version import require_vllm

if TYPE_CHECKING:
    from kvferry.vllm._connector import KvferryConnector

__all__ = ["KvferryConnector"]


def __getattr__(name: str) -> Any:
    # Late, so that an old vLLM gets an explanation and not a failed import of its internals.
    if name != "KvferryConnector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_vllm()
    from kvferry.vllm._connector import KvferryConnector

    register()  # MultiConnector looks the name up, and a build tree has no entry point.
    globals()[name] = KvferryConnector
    return KvferryConnector
