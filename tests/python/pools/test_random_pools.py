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


def grow(rng, sources, offers, options):
    """Makes the offers whole, each in uneven steps of its own."""
    steps = [
        (rng.random(), source, offered, one)
        for source, offered, one in zip(sources, offers, options, strict=True)
        for _ in range(2 * ("ready_tokens" in one))
    ]
    for _, source, offered, one in sorted(steps, key=lambda step: step[0]):
        last = one.pop("begun", False)
        one["begun"] = True
        source.extend(
            offered, one["end"] if last else rng.randint(0, one["end"]), one["first_token"]
        )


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
        source_cases, destination_specs, pull = random_case(rng)
        source_specs, options = zip(*source_cases, strict=True)
        try:
            sources = [cluster.source(spec, agent=rng.choice(prefill)) for spec in source_specs]
            offers = [s.offer(seed=seed, **one) for s, one in zip(sources, options, strict=True)]
            span = {key: pull[key] for key in ("tokens", "first_token", "skip_tokens")}
            destinations = [cluster.destination(spec, agent=decode) for spec in destination_specs]
            expected = [rank.expected(offers[0], **span) for rank in destinations]
            pulls = [rank.start(*rng.sample(offers, len(offers)), **pull) for rank in destinations]
            grow(rng, sources, offers, options)
            for destination, transfer, wanted in zip(destinations, pulls, expected, strict=True):
                modes[transfer.wait().mode] += 1
                destination.assert_equals(wanted)
                destination.pool.close()
            assert {offered.end() for offered in offers} == {"released"}
            assert all(offered.offer.delivered() for offered in offers)
        except Exception as error:
            case = source_specs[-1], destination_specs[-1], options, pull
            raise AssertionError(f"seed {seed}: {case}") from error
        for source in sources:
            source.pool.close()

    if not replay:
        assert min(modes["relocate"], modes["convert"]) > CASES / 20, modes
