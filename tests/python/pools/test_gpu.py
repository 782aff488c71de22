"""That the suites which are meant to run on a GPU, or on the stand-in, really do."""

import pytest

from support import gpu

pytestmark = pytest.mark.skipif(not gpu.IS_CUDA, reason="it needs a GPU, or ./dev test-gpu")


@pytest.mark.paths
def test_pools_are_on_the_gpu_and_take_the_path(cluster):
    source, destination = cluster.pair()
    for side, rank in ("source", source), ("destination", destination):
        assert (rank.agent.stats()["staging_bytes"] >= 16 << 20) == (side in gpu.SIDES)
    report = destination.pull(source.offer())
    assert report.transport == ("cuda-ipc" if cluster.path == "mapped" else cluster.path)
