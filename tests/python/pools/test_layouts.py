"""Every byte lands where it belongs, whatever the two pools look like."""

import numpy as np
import pytest

from support.memory import ENGINE_LAYOUTS, HEAD_MAJOR, NAN, SENTINEL, TOKEN_MAJOR, Spec

pytestmark = pytest.mark.paths

PACKED = ENGINE_LAYOUTS["packed_lbhnc"]
MODES = pytest.mark.parametrize(
    ("mode", "layout"), [("relocate", TOKEN_MAJOR), ("convert", HEAD_MAJOR)]
)


@pytest.mark.parametrize("heads", [4, 2, 16])
def test_key_and_value_can_share_the_last_axis(cluster, heads):
    packed, separate = Spec(PACKED, total_heads=heads), Spec(total_heads=heads)
    for source, destination in (packed, separate), (separate, packed):
        report = cluster.destination(destination).pull(cluster.source(source).offer())
        assert (report.mode, report.transport) == ("convert", cluster.transport)


@pytest.mark.parametrize("layout", ["vllm_cpu", "rocm"])
def test_transposed_and_split_keys_convert(cluster, layout):
    destination = cluster.destination(Spec(ENGINE_LAYOUTS[layout], dim=32))
    assert destination.pull(cluster.source(Spec(dim=32)).offer()).mode == "convert"


def test_identical_layouts_relocate(cluster):
    prefill, decode = cluster.prefill_agent(), cluster.agent()
    for name, layout in ENGINE_LAYOUTS.items():
        spec = Spec(layout, dim=32)
        offered = cluster.source(spec, agent=prefill).offer()
        report = cluster.destination(spec, agent=decode).pull(offered)
        assert report.mode == "relocate", f"{name}: {report.reason}"


@MODES
def test_the_tail_of_the_last_page_is_zeroed(cluster, mode, layout):
    source, destination = cluster.source(), cluster.destination(Spec(layout))
    for tokens in 21, 1, 16, 17:
        source.fill(NAN)
        destination.fill(NAN)
        table = [9, 4][: -(-tokens // 16)]
        assert destination.pull(source.offer(tokens), table=table).mode == mode
        for views in destination.parts.values():
            for view in views:
                assert not view[table].reshape(-1, 4, 8)[tokens:].any()
                assert np.isnan(np.delete(view, table, axis=0).view(np.float16)).all()


@MODES
@pytest.mark.parametrize("skip_tokens", [48, 50])
def test_a_prefix_that_is_already_there_stays(cluster, mode, layout, skip_tokens):
    destination = cluster.destination(Spec(layout))
    table = [5, 30, 2, 17, 8]
    report = destination.pull(cluster.source().offer(64), table=table, skip_tokens=skip_tokens)
    assert report.mode == mode
    slots = destination.parts["key"][0][table].reshape(80, -1).view(np.uint8)
    assert np.flatnonzero((slots != SENTINEL).any(axis=1)).tolist() == [*range(skip_tokens, 64)]


@pytest.mark.parametrize("tokens", [64, 50])
def test_a_full_prefix_hit_writes_nothing_and_still_releases(cluster, tokens):
    source, destination = cluster.pair()
    offered = source.offer(tokens)
    assert destination.pull(offered, table=[5, 30, 2, 17, 8], skip_tokens=tokens).bytes == 0
    assert destination.holds_only(SENTINEL)
    assert offered.end() == "released"


def test_a_pull_can_take_fewer_tokens_than_were_offered(cluster):
    source, destination = cluster.pair()
    destination.pull(source.offer(64), table=[3, 1], tokens=19)
    message = destination.refusal(source.offer(40), table=[4, 5, 6], tokens=41)
    assert "no ticket covers token 40 of" in message


def test_page_sizes_can_differ_either_way(cluster):
    small, large = Spec(HEAD_MAJOR), Spec(HEAD_MAJOR, slots=128, pages=4)
    for source, spec, spare_slots in (small, large, 84), (large, small, 4):
        destination, offered = cluster.destination(spec), cluster.source(source).offer(300)
        assert destination.pull(offered).mode == "convert"
        last_page = destination.parts["value"][1][destination.table_for(offered)[-1]]
        assert not last_page[-spare_slots:].any()
        assert last_page[-spare_slots - 1].any()


@MODES
def test_a_sliding_window_moves_only_its_tokens(cluster, mode, layout):
    source, destination = cluster.source(), cluster.destination(Spec(layout))
    offered = source.offer(100, first_token=68, table=[0, 0, 0, 0, 7, 3, 12, 20])
    table = [0, 0, 0, 0, 9, 2, 5]

    assert "tokens 64 to 67" in destination.refusal(offered, table=table, first_token=64, keep=True)
    assert destination.pull(offered, table=table, first_token=68).mode == mode
    keys = destination.parts["key"][0]
    assert not keys[9, :4].any()
    assert (keys[0].view(np.uint8) == SENTINEL).all()
    assert not np.isnan(keys.view(np.float16)).any()


def test_cache_groups_can_share_memory(cluster):
    """Two groups' views are the same bytes, and only the block tables keep them apart."""
    window, full = Spec(layers=(0, 2), total_layers=4), Spec(layers=(1, 3), total_layers=4)
    destination = cluster.destination(window)
    other_group = cluster.destination(full, agent=destination.agent, buffers=destination.buffers)

    other_group.pull(cluster.source(full).offer(100, seed=1), table=range(10, 17))
    offered = cluster.source(window).offer(100, first_token=68)
    destination.pull(offered, table=[0, 0, 0, 0, 9, 2, 5], first_token=68)


def test_entries_outside_the_wanted_tokens_are_ignored(cluster):
    source, destination = cluster.pair()
    offered = source.offer(40, first_token=16, table=[-1, 4, 6, 10**9])
    destination.pull(offered, table=[10**9, 2, 1, -1, 2], first_token=16)


def test_one_token_per_page_costs_messages_by_bytes(cluster):
    def messages(slots):
        spec = Spec(total_layers=32, total_heads=1, dim=128, slots=slots, pages=4096 // slots)
        source, destination = cluster.pair(spec)
        assert destination.pull(source.offer(4096)).bytes == 64 << 20
        stats = source.agent.stats(), destination.agent.stats()
        return sum(side["messages_sent"] + side["chunks_sent"] for side in stats)

    by_token = messages(1)
    assert by_token < 262_144 / 32
    assert by_token < 2 * messages(32) + 16
