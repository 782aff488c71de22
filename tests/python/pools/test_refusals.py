"""Pools that disagree about what the bytes mean exchange none."""

import pytest

from support.memory import Spec

pytestmark = pytest.mark.sidecars


@pytest.mark.paths
def test_a_rolling_update_refuses_only_the_other_revision(cluster):
    same, other = cluster.source(model="m@a"), cluster.source(model="m@b")
    destination = cluster.destination(model="m@a")
    for seed in range(5):
        stale = other.offer(seed=seed)
        message = destination.refusal(stale)
        assert "m@a" in message
        assert "m@b" in message
        assert stale.end() == "released"
        destination.pull(same.offer(seed=seed))


@pytest.mark.paths
def test_another_tag_is_refused(cluster):
    source, destination = cluster.pair()
    for tag in "prompt-2", "":
        offered = source.offer(tag="prompt-1")
        assert "tag" in destination.refusal(offered, tag=tag)
        assert offered.end() == "released"
    destination.pull(source.offer(tag="prompt-1"), tag="prompt-1")


@pytest.mark.paths
def test_another_cache_group_of_the_same_shape_is_refused(cluster):
    offered = cluster.source(Spec(layers=(0, 2), total_layers=4)).offer()
    destination = cluster.destination(Spec(layers=(1, 3), total_layers=4))
    assert "layer 1" in destination.refusal(offered)
    assert offered.end() == "released"


@pytest.mark.paths
def test_one_bad_source_stops_the_good_ones_from_writing(cluster):
    first, second = Spec().split_over(tp=2)
    offers = cluster.source(first).offer(), cluster.source(second, model="m@b").offer()
    assert "m@b" in cluster.destination().refusal(*offers)
    assert [offered.end() for offered in offers] == ["released"] * 2


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (Spec(dim=24), ["8", "24"]),
        (Spec(total_heads=6), ["head", "4", "6"]),
        (Spec(parts=("latent",)), ["latent", "key"]),
        (Spec(parts=("key",)), ["value"]),
        (Spec(dtype="uint8"), ["float16", "uint8"]),
        (Spec(total_layers=3), ["layer 2"]),
    ],
    ids=["dim", "heads", "other parts", "fewer parts", "no cast", "layers"],
)
def test_a_refusal_names_the_field_and_both_values(cluster, spec, words):
    message = cluster.destination(spec).refusal(cluster.source().offer(), lossy=True)
    assert all(word in message for word in words), message
