"""vLLM's own engine core, models and cache allocation, on a host without a GPU.

Importing this package sets vLLM up for that, so import it before vLLM.
"""

import os

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    VLLM_NO_USAGE_STATS="1",
    HF_HUB_OFFLINE="1",
    GLOO_SOCKET_IFNAME="lo",
    OMP_NUM_THREADS="1",  # Workers are forks, which a pool of threads would not survive.
)
os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")

from vllm.platforms import Platform
from vllm.platforms.cpu import CpuPlatform

# The CPU platform would put its own attention backend and block sizes in place of the GPUs'.
CpuPlatform.get_attn_backend_cls = classmethod(lambda cls, backend, **_: backend.get_path())
CpuPlatform.check_and_update_config = classmethod(lambda cls, config: None)
CpuPlatform.update_block_size_for_backend = classmethod(
    Platform.update_block_size_for_backend.__func__
)
CpuPlatform.get_device_communicator_cls = classmethod(Platform.get_device_communicator_cls.__func__)
