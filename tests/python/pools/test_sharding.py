"""Heads and layers find their ranks, and every offer is released."""

import numpy as np
import pytest

from support.memory import HEAD_MAJOR, Spec

pytestmark = [pytest.mark.paths, pytest.mark.sidecars]

TWO_HEADS = Spec(total_heads=2)


def test_copied_heads_are_read_once_and_all_ranks_released(cluster):
    offers = cluster.offers(TWO_HEADS.split_over(tp=4), tokens=48)
    report = cluster.destination(TWO_HEADS).pull(*offers)
    assert report.bytes == 48 * 2 * 2 * 2 * 8 * 2  # Tokens, layers, parts, heads, dim, bytes.
    assert report.sources == 2
    assert [offered.end() for offered in offers] == ["released"] * 4


def test_more_decode_ranks_than_heads_get_copies(cluster):
    offered = cluster.source(TWO_HEADS).offer()
    ranks = TWO_HEADS.split_over(tp=4)
    assert [spec.first_head for spec in ranks] == [0, 0, 1, 1]
    for spec in ranks:
        assert not offered.offer.done()
        cluster.destination(spec).pull(offered)
    assert offered.end() == "released"


def test_tickets_that_leave_a_head_uncovered_are_refused(cluster):
    offers = cluster.offers(TWO_HEADS.split_over(tp=4)[:2])
    assert "head 1" in cluster.destination(TWO_HEADS).refusal(*offers)
    assert [offered.end() for offered in offers] == ["released"] * 2


def test_tickets_that_leave_a_layer_uncovered_are_refused(cluster):
    offers = cluster.offers(Spec().split_over(pp=2)[:1])
    assert "layer 1" in cluster.destination().refusal(*offers)


def test_a_stage_with_no_layer_registers_an_empty_pool(cluster):
    stages = Spec().split_over(pp=3)
    assert stages[2].layers == ()
    offers = cluster.offers(stages)
    for spec in stages:
        cluster.destination(spec).pull(*offers)
    assert [offered.end() for offered in offers] == ["released"] * 3


def test_scales_follow_their_heads(cluster):
    per_head = np.array([0.5, 1, 2, 4])
    values = Spec(dtype="float8_e4m3", scales=per_head)
    per_token = Spec(parts=("key_scale",), dtype="float32", dim=1)
    offered = cluster.source(values, per_token).offer()
    widened = values.but(dtype="float32", scales=None, layout=HEAD_MAJOR)
    for spec in values, widened:
        for shards in zip(spec.split_over(tp=2), per_token.split_over(tp=2), strict=True):
            cluster.destination(*shards).pull(offered, keep=True)


def test_recurrent_state_reshards_part_by_part(cluster):
    state = Spec(slots=1, pages=8)
    conv = state.but(parts=("conv",), dtype="bfloat16", total_heads=16, dim=3, layout="LKPSDH")
    ssm = state.but(parts=("ssm",), dtype="float32", total_heads=4, dim=256)
    ranks = zip(conv.split_over(tp=4), ssm.split_over(tp=4), strict=True)
    offers = [cluster.source(*shards).offer(1) for shards in ranks]
    for shards in zip(conv.split_over(tp=2), ssm.split_over(tp=2), strict=True):
        assert cluster.destination(*shards).pull(*offers).sources == 2
    assert [offered.end() for offered in offers] == ["released"] * 4
