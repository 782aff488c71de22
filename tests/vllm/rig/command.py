"""`vllm` on the CPU, with a small cache. Arguments override the defaults."""

import os
import sys

from rig.servers import ON_A_CPU

if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "0"
    from rig.server_main import serve

    serve([*sys.argv[1:3], *ON_A_CPU.split(), *sys.argv[3:]])
