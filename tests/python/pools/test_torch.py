"""Pools in PyTorch's tensors, with its streams and its allocator. tests/gpu/all runs these."""

import pytest
import torch

from support import gpu
from support.ranks import MODEL, error_of
from support.workers import DEADLINE, Resident, eventually

pytestmark = [
    pytest.mark.skipif(not gpu.TORCH, reason="tests/gpu/all runs these"),
    pytest.mark.sidecars,
]
needs_cuda = pytest.mark.skipif(gpu.TORCH != "cuda", reason="it needs a GPU")

LAYERS, PAGES, SLOTS = 4, 8, 16
SHAPE = (PAGES, SLOTS, 4, 64)
TABLE = [5, 0, 3]
DELAY_CYCLES = 400_000_000  # About 0.2 s, so that a copy which does not wait comes first.


def values(seed, shape=SHAPE):
    """Small integers, which every type holds exactly."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-8, 9, (LAYERS, *shape), generator=generator).float()


class Engine(Resident):
    """One tensor for each layer. PyTorch puts small ones in one segment of its allocator."""

    def __init__(self, agent, shared, dtype="bfloat16", shape=SHAPE):
        self.agent, self.shape = agent, shape
        kind = getattr(torch, dtype)
        size = torch.Size(shape).numel() * kind.itemsize
        self.layers = [
            gpu.tensor_of_bytes(size, shared).view(kind).view(shape) for _ in range(LAYERS)
        ]
        self.device = torch.get_device_module(gpu.TORCH)
        self.device.synchronize()
        self.pool = agent.register(model=MODEL, parts={"key": self.layers})

    def write_late(self, seed, stream="default"):
        """Queues a write behind a delay, and gives the stream as kvferry takes it."""
        wanted = values(seed, self.shape).to(self.layers[0].dtype).to(gpu.TORCH)
        self.device.synchronize()
        self.stream = self.device.Stream() if stream == "side" else self.device.current_stream()
        self.wanted = wanted  # Or the allocator could reuse it under the side stream.
        with self.device.stream(self.stream):
            if gpu.TORCH == "cuda":
                torch.cuda._sleep(DELAY_CYCLES)
            for layer, value in zip(self.layers, wanted, strict=True):
                layer.copy_(value)
        return self.stream if gpu.TORCH == "cuda" else None

    def offer(self, seed, stream="default", pages=TABLE, **options):
        stream = self.write_late(seed, stream)
        tokens = len(pages) * SLOTS
        return self.pool.offer(pages=pages, tokens=tokens, stream=stream, **options)

    def mark_ready(self, offer, seed, stream):
        offer.mark_ready(LAYERS, stream=self.write_late(seed, stream))

    def assert_holds(self, seed, pages=(0, 1, 2), source_pages=TABLE):
        self.device.synchronize()
        held = torch.stack([layer.cpu().float() for layer in self.layers])
        assert torch.equal(held[:, list(pages)], values(seed, self.shape)[:, source_pages])

    def free(self):
        self.pool.close()
        del self.layers, self.pool, self.wanted
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()


def engines(cluster, worker=None, **options):
    worker, shared = worker or cluster.shared_worker, cluster.sidecars or cluster.path == "mapped"
    source = worker.call(Engine, cluster.agent(worker), shared, **options)
    return source, Engine(cluster.agent(), shared, **options)


def pull(destination, offer, **options):
    return destination.pool.pull(offer.ticket, pages=[0, 1, 2], timeout=DEADLINE, **options).wait()


@pytest.mark.paths("mapped", "tcp")
@pytest.mark.parametrize("stream", ["default", "side"])
def test_copies_wait_for_the_streams_of_both_engines(cluster, stream):
    source, destination = engines(cluster)
    pull(destination, source.offer(1, stream))
    destination.assert_holds(1)

    offer = source.offer(2, stream, ready_layers=0)
    source.mark_ready(offer, 3, stream)
    pull(destination, offer)
    destination.assert_holds(3)

    offer = source.offer(4, stream)
    pull(destination, offer, keep=True)
    pull(destination, offer, stream=destination.write_late(5, stream))
    destination.assert_holds(4)
    destination.assert_holds(5, pages=[7], source_pages=[7])


@pytest.mark.paths("mapped", "shm")
@pytest.mark.parametrize("narrow", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_tensors_are_cast_to_and_from(cluster, narrow):
    source, wide = engines(cluster)
    middle = Engine(cluster.agent(), shared=True, dtype=narrow)
    assert pull(middle, source.offer(1), lossy=True).mode == "convert"
    middle.assert_holds(1)
    pull(wide, middle.pool.offer(pages=[0, 1, 2], tokens=3 * SLOTS))
    wide.assert_holds(1)


@pytest.mark.paths("mapped")
def test_a_source_that_is_killed_under_a_copy_leaves_the_puller_working(cluster):
    large = {"shape": (256, SLOTS, 8, 256)}
    doomed, destination = engines(cluster, cluster.worker(), **large)
    pages = list(range(256))
    ticket = doomed.offer(1, pages=pages).ticket
    destination.pool.pull(ticket, pages=pages, keep=True, timeout=DEADLINE).wait()
    pulls = [destination.pool.pull(ticket, pages=pages, keep=True) for _ in range(200)]
    doomed.worker.kill()
    eventually(lambda: all(each.done() for each in pulls))

    healthy = cluster.shared_worker.call(Engine, cluster.prefill_agent(), True, **large)
    pull(destination, healthy.offer(2))
    destination.assert_holds(2)


@needs_cuda
@pytest.mark.paths("mapped")
def test_a_graph_capture_is_undisturbed_and_its_stream_refused(cluster):
    source, destination = engines(cluster)
    offer, counter = source.offer(1), torch.zeros(1, device="cuda")
    transfer = destination.pool.pull(offer.ticket, pages=[0, 1, 2], timeout=DEADLINE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
        transfer.wait()
        capturing = torch.cuda.current_stream()
        assert "captur" in error_of(destination.pool.offer, [0], 1, stream=capturing).message
    graph.replay()
    assert counter.item() == 1
    destination.assert_holds(1)


@needs_cuda
@pytest.mark.paths("mapped")
def test_expandable_segments_still_arrive(cluster):
    worker = cluster.worker(env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    source, destination = engines(cluster, worker)
    assert pull(destination, source.offer(1)).transport == "cuda-ipc"
    destination.assert_holds(1)


@needs_cuda
@pytest.mark.paths("mapped")
def test_memory_that_cannot_be_shared_is_staged_with_no_copy_by_a_cpu(cluster):
    if cluster.sidecars:
        pytest.skip("a sidecar cannot map it")
    worker = cluster.worker(env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    source, destination = engines(cluster, worker, shape=(256, SLOTS, 8, 256))
    report = pull(destination, source.offer(1))
    destination.assert_holds(1)
    stats = destination.agent.stats()
    assert (stats["staged_bytes"], stats["cpu_copy_bytes"]) == (report.bytes, 0)


@needs_cuda
@pytest.mark.paths("mapped")
def test_a_closed_pool_gives_its_memory_back(cluster):
    source, destination = engines(cluster, cluster.worker())
    pull(destination, source.offer(1))
    assert source.free() == 0
    eventually(lambda: destination.agent.stats()["mappings"] == 0)


def llama(agent):
    from transformers import AutoModelForCausalLM, LlamaConfig

    from kvferry.transformers import Ferry

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(vocab_size=97, initializer_range=0.3, **sizes, **heads)
    model = AutoModelForCausalLM.from_config(config).eval().to(gpu.TORCH)
    return model, Ferry(agent, model, name="tiny@1")


class Prefill(Resident):
    def __init__(self, agent):
        self.model, self.ferry = llama(agent)

    def offer(self, ids):
        with torch.no_grad():
            output = self.model(torch.tensor([ids], device=gpu.TORCH), use_cache=True)
        return self.ferry.offer(output.cache).tickets


@pytest.mark.paths("mapped", "tcp")
def test_a_model_decodes_from_a_pulled_cache(cluster):
    prefill = cluster.shared_worker.call(Prefill, cluster.prefill_agent())
    model, ferry = llama(cluster.agent())
    ids = torch.randint(1, 97, (1, 70), generator=torch.Generator().manual_seed(0))
    cache = ferry.pull(prefill.offer(ids[0, :-1].tolist()), 69, timeout=DEADLINE)
    assert cache.layers[0].keys.device.type == gpu.TORCH
    with torch.no_grad():
        ids = ids.to(gpu.TORCH)
        pulled, whole = model(ids[:, -1:], cache=cache).logits, model(ids).logits
    torch.testing.assert_close(pulled[:, -1], whole[:, -1], atol=2e-3, rtol=0)


def offer_on_the_current_stream(engine):
    engine.write_late(9, "side")
    with engine.device.stream(engine.stream):
        return engine.pool.offer(pages=TABLE, tokens=len(TABLE) * SLOTS)


def test_with_no_stream_given_pages_wait_for_the_current_one(cluster):
    shared = cluster.sidecars
    source = cluster.shared_worker.call(Engine, cluster.prefill_agent(), shared)
    destination = Engine(cluster.agent(), shared)
    pull(destination, cluster.shared_worker.call(offer_on_the_current_stream, source))
    destination.assert_holds(9)
