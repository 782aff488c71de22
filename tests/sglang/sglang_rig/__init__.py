"""SGLang's official wheel on a host without a GPU. Import this package before SGLang."""

import os
import sys
from pathlib import Path

from support import entry_points

if "KVFERRY_TEST_PLUGINS" not in os.environ:
    entry_points.install("sglang", {})
    stand_ins = str(Path(__file__).with_name("stand_ins"))
    sys.path.append(stand_ins)
    os.environ.update(
        KVFERRY_TEST_PLUGINS="1",
        PYTHONPATH=os.environ["PYTHONPATH"] + os.pathsep + stand_ins,
        SGLANG_USE_CPU_ENGINE="1",
        SGLANG_NCCL_SO_PATH="/nonexistent",
        TORCHDYNAMO_DISABLE="1",
        # Schedulers are forks, since importing SGLang takes long. Threads would not survive that.
        OMP_NUM_THREADS="1",
        TOKENIZERS_PARALLELISM="false",
        # Nothing leaves loopback.
        SGLANG_HOST_IP="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo",
        MC_FORCE_TCP="1",
        HF_HUB_OFFLINE="1",
    )
