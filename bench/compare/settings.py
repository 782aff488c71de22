"""The settings that each library gets to try. The fastest counts, case by case."""

from .endpoints import Kvferry, Mooncake, Nixl, Setting, Torch, UcxGet

KVFERRY, KVFERRY_MAPPED = "kvferry", "kvferry, mapped"
NIXL, MOONCAKE = "NIXL", "Mooncake"
BASELINE, BASELINE_MAPPED = "ucp_get", "ucp_get, mapped"
TORCH = "PyTorch"

UCX = {
    "shm": {"UCX_TLS": "sm,self"},
    "tcp": {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"},
    # By default UCX reads through CUDA IPC only where it finds NVLink.
    "cuda-ipc": {"UCX_TLS": "cuda_ipc,cuda_copy,sm,self", "UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"},
}
# The segments that kvferry itself uses; UCX's defaults are much smaller.
LARGE_SEGMENTS = {
    "shm": {"UCX_MM_SEG_SIZE": "63k"},
    "tcp": {"UCX_TCP_TX_SEG_SIZE": "1028k", "UCX_TCP_RX_SEG_SIZE": "1028k"},
}
MOONCAKE_TCP = {
    "MC_FORCE_TCP": "1",
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
    "MC_TCP_SLICE_SIZE": str(1 << 20),
    "MC_LOG_LEVEL": "ERROR",
}


def candidates(library: str, transport: str, copy_threads: int) -> list[Setting]:
    ucx, large = UCX[transport], UCX[transport] | LARGE_SEGMENTS.get(transport, {})
    read = ("read",)
    if library in (KVFERRY, KVFERRY_MAPPED):
        mapped = library == KVFERRY_MAPPED
        label = f"{copy_threads} copy threads"
        return [Setting(Kvferry, label, transport, {}, copy_threads, mapped, read)]
    if library == NIXL and transport == "cuda-ipc":
        return [Setting(Nixl, f"threads: {n}", transport, ucx, threads=n) for n in (0, 2)]
    if library == NIXL:
        return [
            Setting(Nixl, "default segments", transport, ucx),
            Setting(Nixl, "large segments", transport, large),
            Setting(Nixl, "large segments, 2 threads", transport, large, threads=2),
            Setting(
                Nixl,
                "large segments, lists in one put",
                transport,
                large | {"NIXL_UCX_SGL_ENABLE": "y"},
                methods=("write",),
            ),
        ]
    if library == MOONCAKE:
        return [
            Setting(Mooncake, f"lanes: {n}", transport, MOONCAKE_TCP | {"MC_TCP_LANES_PER_PEER": n})
            for n in ("1", "4", "16")
        ]
    if library == TORCH:
        methods = ("index_put", "index_copy")
        if transport == "cuda-ipc":
            return [Setting(Torch, "the GPU", transport, methods=methods)]
        return [
            Setting(Torch, "all cores", transport, methods=methods),
            Setting(Torch, "one thread", transport, {"OMP_NUM_THREADS": "1"}, methods=methods),
        ]
    mapped = library == BASELINE_MAPPED
    memory = "UCX's shareable memory" if mapped else "ordinary memory"
    return [Setting(UcxGet, memory, transport, large, 0, mapped, read)]
