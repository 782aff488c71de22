"""vLLM's official wheel on a host without a GPU.

Importing this package installs the platform plugin and sets the environment for it, here and in
the processes that start later. So import it before vLLM.
"""

import os
import sys
from pathlib import Path

import tomllib

ROOT = Path(__file__).parents[3]


def _install_plugins():
    """Entry points need a distribution. kvferry's own are those that its wheel would have."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    groups["vllm.platform_plugins"] = {"no_gpu": "rig:platform_class"}
    folder = ROOT / "build/vllm-plugins/kvferry_rig-0.dist-info"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: kvferry-rig\nVersion: 0\n")
    with (folder / "entry_points.txt").open("w") as file:
        for group, points in groups.items():
            file.write(f"[{group}]\n")
            file.writelines(f"{name} = {target}\n" for name, target in points.items())
    return str(folder.parent)


def platform_class():
    return "rig.platform_plugin.NoGpu"


if "KVFERRY_TEST_PLUGINS" not in os.environ:
    plugins = _install_plugins()
    sys.path.append(plugins)
    os.environ.update(
        KVFERRY_TEST_PLUGINS=plugins,
        PYTHONPATH=os.pathsep.join([*os.environ["PYTHONPATH"].split(os.pathsep), plugins]),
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
