"""Questions about a GPU machine that only the machine can answer. tests/gpu/all runs this.

With KVFERRY_TEST_TORCH=cpu it rehearses on host memory.
"""

import ctypes
import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import torch

from support import gpu
from support.cluster import Cluster
from support.memory import sized
from support.workers import Worker

CUDA = gpu.TORCH == "cuda"
DMA_BUF_FD = 1
EXPORTED_BYTES = 32 << 20
SECONDS = 2 if CUDA else 0.3


class IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


def driver(name, *arguments):
    """Calls CUDA's driver, and gives the name of the result."""
    cuda, text = ctypes.CDLL("libcuda.so.1"), ctypes.c_char_p()
    cuda.cuGetErrorName(getattr(cuda, name)(*arguments), ctypes.byref(text))
    return text.value.decode()


def export(address):
    descriptor = ctypes.c_int(-1)
    span = ctypes.c_uint64(address), ctypes.c_size_t(EXPORTED_BYTES)
    result = driver(
        "cuMemGetHandleForAddressRange",
        ctypes.byref(descriptor),
        *span,
        DMA_BUF_FD,
        ctypes.c_ulonglong(0),
    )
    if descriptor.value >= 0:
        os.close(descriptor.value)
    return result


def export_imported(handle):
    torch.zeros(1, device="cuda")
    address = ctypes.c_uint64()
    opened = driver(
        "cuIpcOpenMemHandle_v2", ctypes.byref(address), IpcHandle.from_buffer_copy(handle), 1
    )
    return export(address.value) if opened == "CUDA_SUCCESS" else f"not opened: {opened}"


def dma_buf(worker):
    """GPUDirect without nvidia-peermem needs these: the last one for a sidecar."""
    if not CUDA:
        print("dma-buf export: skipped, as it needs a GPU")
        return
    memory = torch.zeros(EXPORTED_BYTES, dtype=torch.uint8, device="cuda")
    print("dma-buf export:", export(memory.data_ptr()))
    with ThreadPoolExecutor(1) as thread:
        print("  with no context:", thread.submit(export, memory.data_ptr()).result())
    handle = IpcHandle()
    driver("cuIpcGetMemHandle", ctypes.byref(handle), ctypes.c_uint64(memory.data_ptr()))
    print("  of memory imported by IPC:", worker.call(export_imported, bytes(handle)))


def gemms_a_second():
    side, kind = (8192, torch.bfloat16) if CUDA else (128, torch.float32)
    matrix = torch.randn(side, side, device=gpu.TORCH, dtype=kind)
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        for _ in range(10):
            matrix @ matrix
        if CUDA:
            torch.cuda.current_stream().synchronize()
        count += 10
    return count / (time.perf_counter() - start)


def pull_rate(destination, offered, stop):
    """GB/s, until `stop` is set."""
    start, moved = time.perf_counter(), 0
    while not moved or not stop.is_set():
        moved += destination.start(offered, keep=True).wait().bytes
    return moved / (time.perf_counter() - start) / 1e9


def beside(work, destination, offered):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        rate = thread.submit(pull_rate, destination, offered, stop)
        try:
            result = work()
        finally:
            stop.set()
    return result, rate.result()


def interference(name, cluster):
    spec = sized(256 if CUDA else 16)
    source, destination = cluster.pair(spec)
    offered = source.offer(spec.pages * spec.slots, write=False)
    destination.start(offered, keep=True).wait()
    alone = gemms_a_second()
    _, idle = beside(lambda: time.sleep(SECONDS / 2), destination, offered)
    gemms, busy = beside(gemms_a_second, destination, offered)
    agent = "sidecar" if cluster.sidecars else "embedded"
    print(f"{name:7} {agent:9} {idle:10.1f} {busy:18.1f} {gemms / alone:33.2f}")
    cluster.shared_worker.reset()


def main():
    # CUDA cannot share the memory of this allocator, so its pages are staged.
    unshared = Worker(env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    with closing(Worker()) as worker, closing(unshared):
        print("path    agent     GB/s alone  GB/s beside GEMMs  GEMMs' share of their rate alone")
        gemms_a_second()
        for path, sidecars in itertools.product(["mapped", "tcp"], [False, True]):
            with Cluster(worker, path, sidecars) as cluster:
                interference(path, cluster)
        with Cluster(unshared, "mapped" if CUDA else "shm") as cluster:
            interference("staged", cluster)
        dma_buf(worker)
