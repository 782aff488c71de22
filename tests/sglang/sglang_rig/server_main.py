"""What a server's process runs. The fork server imports this once, and SGLang with it."""

import functools
import multiprocessing
import os
import sys

import sglang_rig  # noqa: F401

# isort: split

import sglang.srt.entrypoints.http_server
import sglang.srt.models.llama  # noqa: F401
import torch
from sglang.launch_server import run_server
from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend
from sglang.srt.mem_cache.allocator.token import TokenToKVPoolAllocator
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import prepare_server_args


def _reading_the_windows_own_slots(attend):
    """torch_native writes a window's cache at its own slots, but reads it at the full pool's."""

    def corrected(self, query, output, keys, values, slots, *rest, **options):
        if options.get("sliding_window_size") and self.use_sliding_window_kv_pool:
            slots = self.runner_ids.ids_in(IdSpaceKind.SLIDING_WINDOW, slots.long())
        return attend(self, query, output, keys, values, slots, *rest, **options)

    return corrected


def _take_at_random(self, count):
    """As from a pool that long use has fragmented."""
    self.merge_and_sort_free()
    self.free_pages = self.free_pages[torch.randperm(len(self.free_pages))]
    return _take(self, count)


# DP attention pads its batches with this length, which only SGLang's other CPU backend gives.
TorchNativeAttnBackend.get_cpu_graph_seq_len_fill_value = lambda _: 1
_take = TokenToKVPoolAllocator.alloc
for _name in ("_run_sdpa_forward_extend", "_run_sdpa_forward_decode"):
    setattr(
        TorchNativeAttnBackend,
        _name,
        _reading_the_windows_own_slots(getattr(TorchNativeAttnBackend, _name)),
    )


def _log_call(frame, event, _):
    if event == "call" and "/kvferry/sglang/" in frame.f_code.co_filename:
        os.write(2, b"kvferry call\n")


def serve(arguments):
    if "RIG_LOG_CALLS" in os.environ:
        sys.setprofile(_log_call)
    if "RIG_SHUFFLE_PAGES" in os.environ:
        TokenToKVPoolAllocator.alloc = _take_at_random
    choose = functools.partial(multiprocessing.set_start_method, "fork", force=True)
    multiprocessing.set_start_method = lambda *_, **__: choose()
    choose()
    load_plugins()
    run_server(prepare_server_args(arguments))
