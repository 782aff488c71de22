"""Direct use of another process's pages."""

import gc

import numpy as np
import pytest
import torch

import kvferry
from support import oracle
from support.memory import ENGINE_LAYOUTS, Spec
from support.ranks import MODEL, error_of

pytestmark = pytest.mark.sidecars


def tokens_of(array, view, spec):
    return array[view.pages].reshape(-1, len(spec.head_range), spec.dim)[: view.tokens]


@pytest.fixture
def source(cluster):
    return cluster.source(shared=True)


@pytest.mark.parametrize("layout", ["flash_nhd", "packed_lbhnc", "cross_layer_bhlnc", "rocm"])
def test_a_borrow_shows_the_offered_tokens_and_then_releases(cluster, layout):
    spec = Spec(ENGINE_LAYOUTS[layout], dim=32)
    offered = cluster.source(spec, shared=True).offer(table=[7, 2, 9])
    with cluster.agent().borrow(offered.ticket, model=MODEL) as view:
        assert (view.mode, view.pages, view.tokens) == ("direct", [7, 2, 9], 40)
        assert sorted(view.parts) == ["key", "value"]
        for part, layers in view.parts.items():
            assert len(layers) == 2
            for number, layer in enumerate(layers):
                array = np.from_dlpack(layer)
                assert not array.flags.writeable
                assert np.array_equal(
                    tokens_of(array, view, spec), spec.values(part, number, 40, 0)
                )
        view.check()
        assert not offered.offer.done()
    assert offered.end() == "released"


def test_torch_reads_a_borrowed_shard_with_its_type_and_scales(cluster):
    spec = Spec(dtype="bfloat16", scales=0.5).split_over(tp=2, pp=2)[3]
    offered = cluster.source(spec, shared=True).offer()
    with cluster.agent().borrow(offered.ticket, model=MODEL) as view:
        assert view.shards["key"] == kvferry.Shard(layers=[1], first_head=2, total_heads=4)
        assert set(view.scales["key"][0]) == {0.5}
        tensor, bits = torch.from_dlpack(view.parts["key"][0]), view.parts["key"][0].view("u16")
        expected = spec.values("key", 1, 40, 0)[:, 2:]
        assert tensor.dtype == torch.bfloat16
        assert np.array_equal(tokens_of(tensor, view, spec).float(), expected.astype(np.float32))
        assert np.array_equal(tokens_of(np.from_dlpack(bits), view, spec), oracle.bits(expected))


def test_hurray_tensors_go_in_and_come_out(cluster):
    agent = cluster.agent()
    keys = kvferry.hurray.Tensor(kvferry.allocate(4096), "bf16", [4, 2, 8, 32]).permute(0, 2, 1, 3)
    keys.view("u16").copy_from(np.arange(2048, dtype=np.uint16).reshape(4, 8, 2, 32))
    packed = np.frombuffer(kvferry.allocate(64), np.uint8).reshape(4, 8, 2, 1)
    parts = {"key": [keys], "packed": [packed]}
    offer = agent.register(model=MODEL, parts=parts, dtype={"packed": "int4"}).offer([3], 8)
    with cluster.agent().borrow(offer.ticket, model=MODEL) as view:
        (borrowed,) = view.parts["key"]
        assert isinstance(borrowed, kvferry.hurray.Tensor)
        assert (borrowed.dtype, borrowed.strides) == (keys.dtype, keys.strides)
        assert borrowed.read_only
        assert borrowed.view("u16")[3, 7, 1, 31].tolist() == 2047
        assert view.parts["packed"][0].dtype is kvferry.hurray.uint8


def test_the_arrays_are_the_sources_memory_and_outlive_the_agent(cluster, source):
    with kvferry.Agent() as agent, agent.borrow(source.offer().ticket, model=MODEL) as view:
        array = np.from_dlpack(view.parts["value"][1])
    del agent, view
    gc.collect()
    source.fill(0x3C)
    assert (array.view(np.uint16) == 0x3C3C).all()


def test_checking_and_leaving_raise_once_the_offer_has_ended(cluster, source):
    offered = source.offer()
    view = cluster.agent().borrow(offered.ticket, model=MODEL)
    offered.offer.revoke()
    assert offered.end() == "revoked"
    assert error_of(view.check).code == "ABORTED"
    with pytest.raises(kvferry.Error, match="ABORTED"), view:
        pass
    with pytest.raises(KeyError), view:
        raise KeyError


def test_every_rank_must_return_its_loan(cluster, source):
    offered, agent = source.offer(), cluster.agent()
    agent.borrow(offered.ticket, model=MODEL, rank=0, ranks=2).close()
    view = agent.borrow(offered.ticket, model=MODEL, rank=1, ranks=2)
    view.check()
    del view
    assert offered.end() == "released"


def test_closing_the_agent_returns_its_loans(source):
    offered = source.offer()
    with kvferry.Agent() as agent:
        view = agent.borrow(offered.ticket, model=MODEL)
    assert offered.end() == "released"
    assert "closed" in error_of(view.check).message


def test_a_borrow_is_refused_with_the_reason(cluster, source):
    def refusal(offered, agent, **options):
        error = error_of(agent.borrow, offered.ticket, **{"model": MODEL} | options)
        assert error.code == "FAILED_PRECONDITION", error
        return error.message

    agent = cluster.agent()
    assert "m@b" in refusal(source.offer(), agent, model="m@b")
    assert "tag" in refusal(source.offer(tag="a"), agent, tag="b")
    if not cluster.sidecars:
        assert "allocate" in refusal(cluster.source(shared=False).offer(), agent).lower()
    assert "shm" in refusal(source.offer(), cluster.agent(transports=["tcp"]))
