"""vLLM's official wheel on a host without a GPU.

Importing this package installs the platform plugin and sets the environment for it, here and in
the processes that start later. So import it before vLLM.
"""

import os

from support import entry_points


def platform_class():
    return "rig.platform_plugin.NoGpu"


if "KVFERRY_TEST_PLUGINS" not in os.environ:
    entry_points.install("vllm", {"vllm.platform_plugins": {"no_gpu": "rig:platform_class"}})
    os.environ.update(
        KVFERRY_TEST_PLUGINS="1",
        TRITON_INTERPRET="1",
        CUDA_VISIBLE_DEVICES="",  # Or vLLM turns Triton off for lack of a driver.
        TORCHDYNAMO_DISABLE="1",
        # Workers are forks, since importing vLLM takes long. A pool of threads would not survive.
        VLLM_WORKER_MULTIPROC_METHOD="fork",
        OMP_NUM_THREADS="1",
        VLLM_CPU_OMP_THREADS_BIND="nobind",
        TOKENIZERS_PARALLELISM="false",
        # Nothing leaves loopback.
        VLLM_HOST_IP="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        VLLM_NO_USAGE_STATS="1",
        HF_HUB_OFFLINE="1",
    )
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
