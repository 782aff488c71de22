"""Token ranks in one agent, which read the pages of one offer together."""

import os
import random

import pytest

from support.memory import SENTINEL, Spec
from support.random_pools import random_layout, random_type
from support.ranks import error_of
from support.scrape import counted
from support.workers import DEADLINE, eventually

pytestmark = pytest.mark.paths("shm", "mapped")

CASES = int(os.environ.get("KVFERRY_TEST_CASES", 150)) // 8
LATENT = Spec(parts=("latent",), total_layers=8, total_heads=1, dim=576, slots=64, pages=32)
TOKENS = 2001
REUSED = 0xC3


class Ranks:
    """Their pulls begin while the source is frozen, so that all hear from it at once."""

    def __init__(self, cluster):
        self.cluster, self.worker, self.decode = cluster, cluster.worker(), cluster.agent()
        self.prefill = cluster.agent(self.worker)

    def load(self, source, destinations):
        self.source = self.cluster.source(source, agent=self.prefill)
        self.ranks = [self.cluster.destination(spec, agent=self.decode) for spec in destinations]
        first = self.source.offer(1, write=False)
        for rank in self.ranks:
            rank.start(first, lossy=True).wait()
            rank.fill(SENTINEL)

    def start(self, offered, **options):
        self.worker.freeze()
        transfers = [rank.start(offered, **options) for rank in self.ranks]
        eventually(lambda: self.decode.stats()["pulls"] == len(transfers))
        self.worker.thaw()
        return transfers

    def staged_bytes(self):
        return self.decode.stats()["staged_bytes"]


@pytest.fixture
def ranks(cluster):
    ranks = Ranks(cluster)
    ranks.load(LATENT, [LATENT])
    ranks.ranks[0].pull(ranks.source.offer(TOKENS))
    if ranks.staged_bytes() > 0:
        pytest.skip("needs to read the source's memory in place")
    return ranks


def large_case(rng):
    """Each rank gets over 1 MiB, since a smaller pull goes by itself."""
    model = LATENT if rng.random() < 0.5 else Spec(total_layers=3, total_heads=4, dim=128)
    model = random_type(rng, model)
    source = random_layout(rng, model).but(slots=rng.choice([5, 16, 64, 600]))
    destination = random_layout(rng, model).but(slots=rng.choice([1, 5, 16, 64]))
    if rng.random() < 0.3:
        destination = random_type(rng, destination)
    cp = rng.choice([2, 3, 4])
    tokens = cp * rng.randint(380, 450)
    source = source.but(pages=tokens // source.slots + 2)
    destination = destination.but(
        pages=(tokens // cp + 32) // destination.slots + 2, token_block=rng.choice([1, 1, 2, 7])
    )
    return source, destination.split_over(cp=cp, pp=rng.choice([1, 1, 1, 2])), tokens


def test_random_pools_fill_their_token_ranks(ranks):
    in_place = 0
    for seed in range(CASES):
        rng = random.Random(seed)
        source, destinations, tokens = large_case(rng)
        ranks.load(source, destinations)
        grows = {"ready_tokens": rng.randint(0, tokens)} if rng.random() < 0.3 else {}
        offered = ranks.source.offer(tokens, seed=seed, **grows)
        span = {"skip_tokens": rng.choice([0, rng.randint(1, 70)])}
        expected = [rank.expected(offered, **span) for rank in ranks.ranks]
        before = ranks.staged_bytes()
        transfers = ranks.start(offered, lossy=True, **span)
        if grows:
            ranks.source.extend(offered, tokens)
        for rank, transfer, wanted in zip(ranks.ranks, transfers, expected, strict=True):
            transfer.wait()
            try:
                rank.assert_equals(wanted)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {source} to {rank.specs}") from error
            rank.pool.close()
        in_place += ranks.staged_bytes() == before
        ranks.source.pool.close()
    assert in_place > CASES / 4


@pytest.mark.parametrize(("layout", "cp"), [("LKPSHD", 8), ("PLKSHD", 17)])
def test_many_ranks_take_their_tokens_with_no_work_at_the_source(ranks, layout, cp):
    ranks.load(LATENT.but(layout=layout, padding={"H": 16}), LATENT.split_over(cp=cp))
    offered = ranks.source.offer(TOKENS)
    expected = [rank.expected(offered) for rank in ranks.ranks]
    before = ranks.prefill.stats()["cpu_copy_bytes"]
    for rank, transfer, wanted in zip(ranks.ranks, ranks.start(offered), expected, strict=True):
        transfer.wait()
        rank.assert_equals(wanted)
    assert ranks.prefill.stats()["cpu_copy_bytes"] == before
    assert offered.end() == "released"


def test_the_ranks_choose_one_of_several_copies(ranks):
    ranks.load(LATENT, LATENT.split_over(cp=4))
    workers = [ranks.cluster.worker() for _ in range(2)]
    agents = [ranks.cluster.agent(worker) for worker in workers]
    copies = zip(LATENT.split_over(tp=2), agents, strict=True)
    sources = [ranks.cluster.source(spec, agent=agent) for spec, agent in copies]
    first = [source.offer(1) for source in sources]
    for rank in ranks.ranks:
        rank.pull(*first)

    offers = [source.offer(TOKENS) for source in sources]
    expected = [rank.expected(offers[0]) for rank in ranks.ranks]
    for worker in workers:
        worker.freeze()
    orders = offers, offers, offers[::-1], offers[::-1]
    transfers = [rank.start(*order) for rank, order in zip(ranks.ranks, orders, strict=True)]
    eventually(lambda: ranks.decode.stats()["pulls"] == 4)
    for worker in workers:
        worker.thaw()
    for rank, transfer, wanted in zip(ranks.ranks, transfers, expected, strict=True):
        transfer.wait()
        rank.assert_equals(wanted)
    served = [counted(agent, "served_bytes_total").get("shm", 0) for agent in agents]
    assert min(served) < 1 << 20 < max(served)


@pytest.mark.parametrize("quitter", [0, 3])
def test_a_rank_that_cancels_is_not_written_while_the_others_go_on(ranks, quitter):
    ranks.load(LATENT, LATENT.split_over(cp=4))
    offered = ranks.source.offer(TOKENS, ready_layers=4)
    expected = [rank.expected(offered) for rank in ranks.ranks]
    transfers = ranks.start(offered)
    transfers[quitter].wait_layer(0)
    transfers[quitter].cancel()
    assert error_of(transfers[quitter].wait).code == "CANCELLED"
    ranks.ranks[quitter].fill(REUSED)

    offered.offer.mark_ready(LATENT.total_layers)
    for index in {0, 1, 2, 3} - {quitter}:
        transfers[index].wait()
        ranks.ranks[index].assert_equals(expected[index])
    assert ranks.ranks[quitter].holds_only(REUSED)


@pytest.mark.parametrize(("fault", "code"), [("revoke", "ABORTED"), ("kill", "UNAVAILABLE")])
def test_every_rank_fails_with_its_source(ranks, fault, code):
    ranks.load(LATENT, LATENT.split_over(cp=4))
    offered = ranks.source.offer(TOKENS, ready_layers=4)
    transfers = ranks.start(offered)
    transfers[0].wait_layer(0)
    offered.offer.revoke() if fault == "revoke" else ranks.worker.kill()
    assert {error_of(transfer.wait, DEADLINE).code for transfer in transfers} == {code}
