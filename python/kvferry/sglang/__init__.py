"""A transfer backend for SGLang. See docs/sglang.md.

python -m sglang.launch_server ... --disaggregation-transfer-backend kvferry
"""

import functools
from typing import Any

from kvferry.sglang._version import require_sglang


@functools.cache
def class_for(kind: str) -> Any:
    """By the name of a KVClassType. Raises ImportError if this SGLang has changed too much."""
    with require_sglang():
        from sglang.srt.disaggregation.base.conn import KVArgs

        from kvferry.sglang._bootstrap import BootstrapServer
        from kvferry.sglang._manager import Manager
        from kvferry.sglang._receiver import Receiver
        from kvferry.sglang._sender import Sender

    return {
        "KVARGS": KVArgs,
        "MANAGER": Manager,
        "SENDER": Sender,
        "RECEIVER": Receiver,
        "BOOTSTRAP_SERVER": BootstrapServer,
    }[kind]
