"""The worker of a whole server: vLLM's GPU worker and model runner, on CPU tensors.

Triton's interpreter runs the runner's small kernels. It would take seconds a step over those
here, so PyTorch does their work. They know plain float caches, and full or sliding attention.
"""

import functools
import os

from vllm.v1.worker import cpu_worker  # First, as it stubs CUDA's streams and events.

# isort: split

import torch
from vllm.v1.attention.backends import triton_attn
from vllm.v1.worker.gpu import model_runner
from vllm.v1.worker.gpu.sample import logprob, sampler


def store(key, value, key_cache, value_cache, slots, *_):
    real = slots >= 0  # The others are padding.
    where = torch.unravel_index(slots[real], key_cache.shape[:2])
    key_cache[where] = key[: len(real)][real].to(key_cache.dtype)
    value_cache[where] = value[: len(real)][real].to(value_cache.dtype)


def attend(*, q, k, v, out, cu_seqlens_q, seqused_k, block_table, window_size, **options):
    assert not options["softcap"]
    assert options["sinks"] is options["alibi_slopes"] is None
    page_size, group = k.shape[1], q.shape[1] // k.shape[2]
    edges = cu_seqlens_q.tolist()
    for request, length in enumerate(seqused_k.tolist()[: len(edges) - 1]):
        rows = slice(edges[request], edges[request + 1])
        queries = torch.arange(length - (rows.stop - rows.start), length)
        if not len(queries):
            continue
        reach = length if window_size[0] < 0 else window_size[0]
        # Token by token, so that no slot is read which attention must not depend on.
        tokens = torch.arange(max(0, int(queries[0]) - reach), length)
        where = block_table[request, tokens // page_size].long(), tokens % page_size
        keys, values = (cache[where].float().repeat_interleave(group, 1) for cache in (k, v))
        scores = torch.einsum("qhd,thd->hqt", q[rows].float(), keys) * options["softmax_scale"]
        age = queries[:, None] - tokens
        weights = scores.masked_fill((age < 0) | (age > reach), -torch.inf).softmax(-1)
        out[rows] = torch.einsum("hqt,thd->qhd", weights, values)


def sample(logits, requests, temperatures, seeds, positions, **_):
    """The sampler has divided the logits by their temperatures."""
    tokens = logits.argmax(-1)
    for row in temperatures[requests].nonzero().flatten().tolist():
        seed = (int(seeds[requests[row]]) + int(positions[row])) % 2**63
        dice = torch.Generator().manual_seed(seed)
        tokens[row] = torch.multinomial(logits[row].softmax(-1), 1, generator=dice)
    return tokens


def shareable(size):
    import kvferry

    return torch.frombuffer(kvferry.allocate(size), dtype=torch.int8)


class Worker(cpu_worker.CPUWorker):
    def __init__(self, *arguments, **options):
        triton_attn.triton_reshape_and_cache_flash = store
        triton_attn.unified_attention = attend
        if "RIG_UNKNOWN_BACKEND" in os.environ:
            triton_attn.TritonAttentionImpl.__module__ = __name__
        sampler.gumbel_sample = sample
        logprob.compute_token_logprobs = lambda logits, tokens: torch.take_along_dim(
            logits.float().log_softmax(-1), tokens.long(), 1
        )
        # Layers look their compiled activations up, though they then run in PyTorch.
        for name in ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul", "gelu_quick"):
            setattr(torch.ops._C, name, None)
        torch.ops._C.init_cpu_memory_env = lambda nodes: None
        cpu_worker.get_worker_memory_nodes = lambda devices: [0]
        if "KVFERRY_SIDECAR" in os.environ:  # A sidecar can map any GPU memory, but not the heap.
            allocating = model_runner.init_kv_cache

            @functools.wraps(allocating)
            def init_kv_cache(*arguments, **options):
                return allocating(*arguments, **options | {"allocate": shareable})

            model_runner.init_kv_cache = init_kv_cache
        super().__init__(*arguments, **options)
