"""Random pairs of pools, with whole destinations compared against the reference.

KVFERRY_TEST_CASES sets how many each path gets. A failure prints its seed, and
KVFERRY_TEST_SEED replays that one alone.
"""

import collections
import os
import random

import pytest

from support.cluster import PATHS
from support.random_pools import random_case

pytestmark = pytest.mark.sidecars

CASES = int(os.environ.get("KVFERRY_TEST_CASES", 150))


@pytest.mark.paths
@pytest.mark.timeout(120 + CASES)
def test_any_pool_fills_any_other(cluster):
    first = PATHS.index(cluster.path) * 1_000_000
    replay = os.environ.get("KVFERRY_TEST_SEED")
    prefill = [cluster.prefill_agent() for _ in range(3)]
    decode = cluster.agent()
    modes = collections.Counter()

    for seed in [int(replay)] if replay else range(first, first + CASES):
        rng = random.Random(seed)
        source_specs, destination_specs, offer, pull = random_case(rng)
        try:
            sources = [cluster.source(spec, agent=rng.choice(prefill)) for spec in source_specs]
            offers = [source.offer(seed=seed, **offer) for source in sources]
            for spec in destination_specs:
                destination = cluster.destination(spec, agent=decode)
                modes[destination.pull(*rng.sample(offers, len(offers)), **pull).mode] += 1
                destination.pool.close()
            assert {offered.end() for offered in offers} == {"released"}
        except Exception as error:
            case = source_specs[-1], destination_specs[-1], offer, pull
            raise AssertionError(f"seed {seed}: {case}") from error
        for source in sources:
            source.pool.close()

    if not replay:
        assert min(modes["relocate"], modes["convert"]) > CASES / 20, modes
