"""Context parallelism, and sources that hold different ranges of a request's tokens."""

import numpy as np
import pytest

import kvferry
from support.memory import Spec, sized
from support.ranks import error_of


def numbered(agent, pages, slots, values=(), **shard):
    """One number for each token, and the pool that holds them."""
    memory = np.full((pages, slots, 1, 1), -1, np.float32)
    memory.flat[: len(values)] = values
    ranks = {"rank": shard["token_rank"], "ranks": shard["token_ranks"]} if shard else {}
    shard = kvferry.Shard(**shard) if shard else None
    return memory.ravel(), agent.register("m@1", {"key": [memory]}, shard=shard, **ranks)


def test_each_rank_gets_every_second_token(cluster):
    _, source = numbered(cluster.agent(), 2, 4, range(7))
    offer = source.offer([0, 1], 7)
    for rank, wanted in enumerate([[0, 2, 4, 6], [1, 3, 5, 0]]):
        memory, pool = numbered(cluster.agent(), 1, 4, token_rank=rank, token_ranks=2)
        assert pool.pull(offer.ticket, [0]).wait().tokens == 7
        assert memory.tolist() == wanted
    assert offer.wait() == "released"


def test_a_rank_that_holds_no_token_writes_nothing_and_releases(cluster):
    _, source = numbered(cluster.agent(), 1, 4, range(3))
    offer = source.offer([0], 3)
    agent = cluster.agent()
    ranks = [numbered(agent, 1, 4, token_rank=r, token_ranks=2, token_block=4) for r in (0, 1)]
    assert [pool.pull(offer.ticket, [0]).wait().bytes for _, pool in ranks] == [12, 0]
    assert ranks[1][0].tolist() == [-1] * 4
    assert offer.wait() == "released"


@pytest.mark.paths
@pytest.mark.parametrize(("source_cp", "cp", "block"), [(1, 4, 1), (4, 1, 1), (2, 3, 16)])
def test_large_pulls_take_every_way_with_token_shards(cluster, source_cp, cp, block):
    spec = sized(16).but(token_block=block)
    offers = cluster.offers(spec.split_over(cp=source_cp), tokens=499)
    for rank in spec.split_over(cp=cp):
        report = cluster.destination(rank).pull(*offers)
        assert report.mode == ("relocate" if block == spec.slots else "convert")
        assert report.bytes == len(rank.held(499)) * 32768


def test_sources_with_different_shards_share_the_work(cluster):
    halves, quarters = Spec().split_over(cp=2), Spec().split_over(cp=4)
    offers = cluster.offers([halves[0], quarters[0], quarters[1], quarters[3]])
    for rank in 0, 1:
        report = cluster.destination(Spec(rank=rank, ranks=2)).pull(*offers)
        assert report.bytes == 40 * 2 * 2 * 4 * 8 * 2


def test_a_missing_token_rank_is_refused_with_its_first_token(cluster):
    ranks = Spec(token_block=4).split_over(cp=3)
    offers = cluster.offers([ranks[0], ranks[2]])
    assert "no ticket covers tokens 4 to 7 of head 0" in cluster.destination().refusal(*offers)


@pytest.mark.sidecars
def test_one_pull_joins_a_prefix_and_the_rest(cluster):
    prefix, rest = cluster.source(), cluster.source(Spec(slots=4))
    offers = prefix.offer(100, end=48), rest.offer(100, first_token=48)
    report = cluster.destination(Spec(slots=64)).pull(*offers)
    assert (report.tokens, report.sources) == (100, 2)


def test_pools_with_no_shard_join_only_where_their_tokens_are_apart(cluster, tmp_path):
    agent = cluster.agent()
    _, source = numbered(agent, 2, 4, range(8))
    memory, pool = numbered(agent, 1, 8)

    def pull(end):
        offers = source.offer([0, 1], end), source.offer([0, 1], 7, first_token=3)
        return pool.pull([offer.ticket for offer in offers], [0]).wait()

    def load(end):
        source.save(tmp_path / "base", [0, 1], end)
        source.save(tmp_path / "delta", [0, 1], 7, first_token=3)
        return pool.load([tmp_path / "base", tmp_path / "delta"], [0])

    for join in pull, load:
        memory[:] = -1
        assert "covers token 2 of" in error_of(join, 2).message
        assert error_of(join, 4).code == "FAILED_PRECONDITION"
        assert memory.tolist() == [-1] * 8
        join(3)
        assert memory.tolist() == [0, 1, 2, 3, 4, 5, 6, 0]


def test_a_lost_suffix_does_not_pass_for_a_shorter_request(cluster):
    prefix, rest = cluster.source().offer(100, end=48), cluster.source().offer(100, first_token=48)
    rest.offer.revoke()
    rest.end()
    assert cluster.destination().failure(prefix, rest).code == "ABORTED"


@pytest.mark.parametrize("tokens", [2, 50])
def test_snapshots_go_from_any_token_shards_to_any(cluster, tmp_path, tokens):
    agent, paths = cluster.agent(), []
    for spec in Spec(token_block=3, slots=5).split_over(cp=3):
        source = cluster.source(spec, agent=agent)
        offered = source.offer(tokens)
        paths.append(tmp_path / f"{spec.rank}.hrry")
        source.pool.save(paths[-1], spec.table(tokens, 1000 + spec.rank), tokens, tag="t")
    for spec in Spec().split_over(tp=2, cp=4):
        destination = cluster.destination(spec, agent=agent)
        expected = destination.expected(offered)
        assert destination.pool.load(paths, spec.table(tokens), tag="t").tokens == tokens
        destination.assert_equals(expected)


@pytest.mark.parametrize(
    ("shard", "words"),
    [
        ({"token_rank": 2, "token_ranks": 2}, "token_rank 2 of token_ranks 2"),
        ({"token_ranks": 0}, "token_ranks 0"),
        ({"token_ranks": 2, "token_block": 0}, "token_block is 0"),
    ],
)
def test_an_impossible_token_shard_is_refused(cluster, shard, words):
    parts = {"key": [np.zeros((1, 1, 1, 1))]}
    register = cluster.agent().register
    error = error_of(register, "m", parts, shard=kvferry.Shard(**shard), rank=0, ranks=2)
    assert words in error.message
