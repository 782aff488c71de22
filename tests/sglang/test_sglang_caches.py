"""Caches that no server can run on a CPU, in SGLang's own pool classes.

Values are written and read through each class's own tensors and accessors, slot by slot.
"""

import zlib
from array import array
from types import SimpleNamespace

import numpy
import pytest
import sglang_rig  # noqa: F401
import torch
from sglang.srt.configs.mamba_utils import Mamba2CacheParams, Mamba2StateDType, Mamba2StateShape
from sglang.srt.disaggregation.base.conn import StateType
from sglang.srt.mem_cache import memory_pool as pools
from sglang.srt.runtime_context import publish
from sglang.srt.server_args import ServerArgs

import kvferry
from kvferry._engines.views import Rank, register
from kvferry.sglang import _caches, _pools
from kvferry.sglang._caches import Model, Unsupported
from kvferry.sglang._identity import tag_of

TOKENS, SLOTS = 100, 512
COMMON = {"size": SLOTS, "layer_num": 2, "device": "cpu", "enable_memory_saver": False}
ONE = Rank(0, 1)


@pytest.fixture(scope="module", autouse=True)
def settings(tiny):
    publish(ServerArgs(model_path=str(tiny), device="cpu"), role="scheduler")


@pytest.fixture
def agent():
    with kvferry.Agent() as agent:
        yield agent


def values(*key, shape):
    """Whole numbers that every type holds."""
    dice = torch.Generator().manual_seed(zlib.crc32(repr(key).encode()))
    return torch.randint(0, 8, shape, generator=dice).float()


def table_of(pool, seed):
    """Its pages, and each token's slot."""
    size = pool.page_size
    pages = 1 + numpy.random.default_rng(seed).permutation(SLOTS // size)[: -(-TOKENS // size)]
    return pages, torch.from_numpy((pages[:, None] * size + numpy.arange(size)).ravel()[:TOKENS])


def move(agent, sources, destination, pages, into, tokens=TOKENS, **options):
    """From a list of caches for each rank, to a list of caches."""
    for index, cache in enumerate(destination):
        offers = [
            register(agent, "m", caches[index].views, rank, len(sources)).offer(pages, tokens)
            for rank, caches in enumerate(sources)
        ]
        pool = register(agent, "m", cache.views, 0, 1)
        pool.pull([offer.ticket for offer in offers], into, **options).wait()


def described(pool, model=None):
    return list(_caches.attention_caches("kv", pool, model or Model(ONE)))


def mha(page_size=1, dtype=torch.bfloat16, heads=2, **options):
    return pools.MHATokenToKVPool(
        page_size=page_size, dtype=dtype, head_num=heads, head_dim=32, **COMMON | options
    )


def test_head_major_pages_to_fp8_with_scales(agent):
    source, destination = mha(16, kv_cache_layout="hnd"), mha(dtype=torch.float8_e4m3fn)
    (pages, slots), (into, its_slots) = table_of(source, 0), table_of(destination, 1)
    for layer in range(2):
        for part, buffer in ("k", source.k_buffer), ("v", source.v_buffer):
            buffer[layer][slots // 16, :, slots % 16] = values(
                layer, part, shape=(TOKENS, 2, 32)
            ).bfloat16()
    scales = {0: (0.5, 2.0), 1: (4.0, 0.25)}
    model = Model(ONE, backends=["flashinfer"], scales=scales)
    move(agent, [described(source)], described(destination, model), pages, into, lossy=True)
    for layer in range(2):
        for part, stored, scale in zip(
            "kv", destination.get_kv_buffer(layer), scales[layer], strict=True
        ):
            assert torch.equal(
                stored.float()[its_slots] * scale, values(layer, part, shape=(TOKENS, 2, 32))
            )

    unsure = Model(ONE, backends=["fa3"], scales=scales)
    with pytest.raises(kvferry.Error, match="the parts differ"):
        move(agent, [described(source)], described(destination, unsure), pages, into, lossy=True)


def test_mla_between_page_sizes(agent):
    sizes = {"dtype": torch.bfloat16, "kv_lora_rank": 512, "qk_rope_head_dim": 64}
    source, destination = (pools.MLATokenToKVPool(page_size=n, **sizes, **COMMON) for n in (1, 64))
    (pages, slots), (into, its_slots) = table_of(source, 0), table_of(destination, 1)
    for layer in range(2):
        source.get_key_buffer(layer)[slots] = values(layer, shape=(TOKENS, 1, 576)).bfloat16()
    copies = [described(source, Model(Rank(rank, 2))) for rank in range(2)]
    move(agent, copies, described(destination), pages, into)
    for layer in range(2):
        stored = destination.get_key_buffer(layer)[its_slots]
        assert torch.equal(stored.float(), values(layer, shape=(TOKENS, 1, 576)))


@pytest.mark.parametrize(("dtype", "width"), [(torch.bfloat16, 576), (torch.float8_e4m3fn, 656)])
def test_sparse_mla_with_its_indexer(agent, dtype, width):
    sizes = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128, "page_size": 64}
    source, destination = (
        pools.DSATokenToKVPool(dtype=dtype, kv_cache_dim=width, **sizes, **COMMON) for _ in range(2)
    )
    (pages, slots), (into, its_slots) = table_of(source, 0), table_of(destination, 1)

    def index_bytes(pool, layer, slots):
        page, slot = (slots // 64)[:, None], (slots % 64)[:, None]
        key, scale = slot * 128 + torch.arange(128), 64 * 128 + slot * 4 + torch.arange(4)
        return pool.get_index_k_with_scale_buffer(layer), (page, torch.cat([key, scale], 1))

    for layer in range(2):
        latents = source.kv_buffer[layer]
        latents[slots] = values(layer, shape=(TOKENS, 1, width)).to(latents.dtype)
        buffer, where = index_bytes(source, layer, slots)
        buffer[where] = values(layer, "index", shape=(TOKENS, 132)).byte()
    move(agent, [described(source)], described(destination), pages, into)
    for layer in range(2):
        stored = destination.kv_buffer[layer][its_slots]
        assert torch.equal(stored.float(), values(layer, shape=(TOKENS, 1, width)))
        buffer, where = index_bytes(destination, layer, its_slots)
        assert torch.equal(buffer[where].float(), values(layer, "index", shape=(TOKENS, 132)))


def mamba(tp, runs):
    shape = Mamba2StateShape.create(
        tp_world_size=tp,
        intermediate_size=32,
        n_groups=2,
        num_heads=4,
        head_dim=8,
        state_size=8,
        conv_kernel=4,
        conv_shard_groups=runs,
    )
    types = Mamba2StateDType(conv=torch.bfloat16, temporal=torch.float32)
    params = Mamba2CacheParams(shape=shape, layers=[1, 3], dtype=types)
    return pools.MambaPool(
        size=4, spec_state_size=0, cache_params=params, mamba_layer_ids=[1, 3], device="cpu"
    )


def test_recurrent_state_from_tp_2_to_1(agent):
    runs = [16, 16, 32]  # Queries, keys and values, of which each rank has its half.
    conv, temporal = values("conv", shape=(2, 64, 3)), values("ssm", shape=(2, 4, 8, 8))
    sources, destination = [mamba(2, runs) for _ in range(2)], mamba(1, runs)
    for rank, pool in enumerate(sources):
        halves = [run.chunk(2, 1)[rank] for run in conv.split(runs, 1)]
        pool.mamba_cache.conv[0][:, 2] = torch.cat(halves, 1)
        pool.mamba_cache.temporal[:, 2] = temporal.chunk(2, 1)[rank]

    def move_state(sources, destination):
        caches = [[_caches.state_cache(pool, Rank(rank, 2))] for rank, pool in enumerate(sources)]
        move(agent, caches, [_caches.state_cache(destination, ONE)], [2], [4], tokens=1)

    move_state(sources, destination)
    assert torch.equal(destination.mamba_cache.conv[0][:, 4].float(), conv)
    assert torch.equal(destination.mamba_cache.temporal[:, 4], temporal)
    with pytest.raises(kvferry.Error, match="the parts differ"):
        move_state([mamba(2, None), mamba(2, None)], mamba(1, None))


def queue_of(monkeypatch, pool, draft=None, state=None):
    """What the plugin hands to the manager, with a scheduler that only holds things."""
    monkeypatch.setattr(_pools, "_model_of", lambda runner, rank: Model(rank))
    storage = SimpleNamespace(retained_window_lengths=dict)
    monkeypatch.setattr(_pools, "kv_storage_of", lambda *_: storage)
    scheduler = SimpleNamespace(
        tp_worker=SimpleNamespace(model_runner=None),
        req_to_token_pool=SimpleNamespace(mamba_pool=state),
        token_to_kv_pool_allocator=None,
        draft_worker=None,
    )
    return SimpleNamespace(scheduler=scheduler, token_to_kv_pool=pool, draft_token_to_kv_pool=draft)


def test_a_hybrid_with_a_draft_model_gets_a_table_for_each_pool(monkeypatch):
    state = mamba(1, None)
    hybrid = pools.HybridLinearKVPool(SLOTS, torch.bfloat16, 4, 2, 32, [0, 2], "cpu", state)
    queue = queue_of(monkeypatch, hybrid, mha(4, layer_num=1), state)
    tracks = _pools.describe(queue, [StateType.MAMBA], ONE)
    assert [(t.cache.name, list(t.cache.views), t.span(10)) for t in tracks] == [
        ("kv", [0, 2], (0, 10)),
        ("state", [1, 3], (0, 1)),
        ("draft", [0], (0, 10)),
    ]
    # As on decode, with one page of the three in its radix cache.
    tables = [t.table(10, numpy.array([7, 5]), [[numpy.array(3)]], 0).tolist() for t in tracks]
    assert tables == [[-1, 7, 5], [3], [-1, 7, 5]]


def test_other_caches_are_refused_by_name(monkeypatch):
    with pytest.raises(Unsupported, match="state of the kind dsa_tail"):
        _pools.describe(queue_of(monkeypatch, mha()), [StateType.DSA_TAIL], ONE)
    pool = mha()
    pool.__class__ = pools.MHATokenToKVPoolMXFP8
    with pytest.raises(Unsupported, match="the cache MHATokenToKVPoolMXFP8"):
        described(pool)


def test_a_tag_tells_images_and_adapters_apart_by_content(tiny, tmp_path):
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.lora.lora import LoRAAdapter
    from sglang.srt.lora.lora_config import LoRAConfig
    from sglang.srt.managers.req import Req
    from sglang.srt.managers.req_types import Modality, MultimodalDataItem, MultimodalInputs
    from sglang.srt.sampling.sampling_params import SamplingParams
    from transformers import AutoConfig

    from support import checkpoints

    def tag(image=None, adapter=None, lora_id="a"):
        req = Req("id", "", array("q", [1, 2, 3]), SamplingParams(), lora_id=adapter and lora_id)
        manager = SimpleNamespace(loras={})
        if image:
            item = MultimodalDataItem(modality=Modality.IMAGE, feature=values(image, shape=(3, 4)))
            req.multimodal_inputs = MultimodalInputs(mm_items=[item])
        if adapter:
            config = LoRAConfig(str(checkpoints.adapter(tmp_path / lora_id, adapter)))
            loaded = LoRAAdapter(
                lora_id, config, AutoConfig.from_pretrained(tiny), LoadConfig(), None
            )
            loaded.initialize_weights()
            manager.loras[lora_id] = loaded
        return tag_of(req, 3, manager)

    assert len({tag(), tag(image=1), tag(image=2), tag(adapter=1), tag(adapter=2)}) == 5
    assert tag(image=1, adapter=1) == tag(image=1, adapter=1, lora_id="another server's id")
