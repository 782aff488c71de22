"""A vLLM platform that has CPU tensors, and a GPU server's backends, caches and scheduling."""

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import Platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum


def _generic(name):
    """Undoes CpuPlatform's override."""
    return classmethod(getattr(Platform, name).__func__)


class NoGpu(CpuPlatform):
    inference_mode = _generic("inference_mode")
    update_block_size_for_backend = _generic("update_block_size_for_backend")
    get_device_communicator_cls = _generic("get_device_communicator_cls")

    @classmethod
    def import_kernels(cls):
        """The wheel's kernels are all for CUDA."""

    @classmethod
    def get_attn_backend_cls(cls, backend, *_, **__):
        return (backend or AttentionBackendEnum.TRITON_ATTN).get_path()

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = "rig.server_worker.Worker"
        config.parallel_config.disable_custom_all_reduce = True
        config.kernel_config.enable_jit_warmup = False
        config.compilation_config.custom_ops = ["none"]
        config.compilation_config.cudagraph_capture_sizes = []
