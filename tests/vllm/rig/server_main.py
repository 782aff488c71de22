"""What a server's process runs. The fork server imports this once, and vLLM with it."""

import os
import sys

import rig.server_worker  # noqa: F401

# isort: split

import vllm.entrypoints.cli.serve
import vllm.v1.executor.multiproc_executor
from vllm import ModelRegistry
from vllm.entrypoints.cli.main import main
from vllm.model_executor.models.llama import LlamaForCausalLM
from vllm.model_executor.models.llava import LlavaForConditionalGeneration

for _model in (LlamaForCausalLM, LlavaForConditionalGeneration):
    ModelRegistry.register_model(_model.__name__, _model)  # Or vLLM asks a new process about it.


def serve(arguments):
    sys.argv = ["vllm", *arguments]
    os.environ["VLLM_LOGGING_LEVEL"] = "INFO"
    vllm.logger._configure_vllm_root_logger()
    main()
