"""That the suites which tests/agent/on_stand_in runs really are on the stand-in GPU."""

import pytest

from support import gpu

pytestmark = pytest.mark.skipif(not gpu.SIDES, reason="./dev test-gpu runs these")


@pytest.mark.paths
def test_pools_are_on_the_gpu_and_take_the_path(cluster):
    source, destination = cluster.pair()
    for side, rank in ("source", source), ("destination", destination):
        assert rank.agent.stats()["staging_bytes"] == (16 << 20 if side in gpu.SIDES else 0)
    report = destination.pull(source.offer())
    assert report.transport == ("cuda-ipc" if cluster.path == "mapped" else cluster.path)
