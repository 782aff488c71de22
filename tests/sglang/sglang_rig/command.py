"""SGLang's server on the CPU, with a small cache, or its router. Arguments override defaults."""

import os
import sys

from sglang_rig.servers import ON_A_CPU, ROUTER

if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "0"
    if sys.argv[1:2] == ["router"]:
        arguments = [*ROUTER.split(), *sys.argv[2:]]
    else:
        arguments = ["-m", "sglang.launch_server", *ON_A_CPU.split(), *sys.argv[1:]]
    os.execv(sys.executable, [sys.executable, *arguments])
