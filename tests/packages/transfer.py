"""Pulls a page from another process over each transport.

It prints the libraries that it has then loaded. SOURCE_UCX is the source's KVFERRY_UCX.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import kvferry

SOURCE = """
import sys, kvferry, numpy as np
page = np.arange(1 << 20, dtype=np.int32).reshape(1, 256, 32, 128)
with kvferry.Agent() as agent:
    pool = agent.register(model="m", parts=dict(key=[page]))
    for _ in sys.stdin:
        print(pool.offer(pages=[0], tokens=256, lease=100).ticket, flush=True)
"""

variables = dict(os.environ)
if "SOURCE_UCX" in variables:
    variables["KVFERRY_UCX"] = variables["SOURCE_UCX"]
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
with subprocess.Popen([sys.executable, "-c", SOURCE], env=variables, **pipes) as source:
    for transport in "shm", "tcp", "grpc":
        print(file=source.stdin, flush=True)
        ticket = source.stdout.readline().strip()
        page = np.zeros((1, 256, 32, 128), np.int32)
        with kvferry.Agent(transports=[transport]) as agent:
            pool = agent.register(model="m", parts={"key": [page]})
            assert pool.pull(ticket, pages=[0], timeout=60).wait().transport == transport
        assert (page.ravel() == np.arange(1 << 20)).all()
assert source.returncode == 0

mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
print(*sorted(path for path in mapped if ".so" in path), sep="\n")
