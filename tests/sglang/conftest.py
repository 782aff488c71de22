import pytest
from sglang_rig.servers import Fleet

from support import checkpoints

# Its heads can be split over three ranks, and its layers over two.
SIZES = {"hidden_size": 192, "intermediate_size": 192, "num_attention_heads": 6}


def _fleet():
    with Fleet() as fleet:
        yield fleet


fleet = pytest.fixture(_fleet, name="fleet")
module_fleet = pytest.fixture(_fleet, name="module_fleet", scope="module")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return checkpoints.tiny(tmp_path_factory.mktemp("tiny"), num_key_value_heads=3, **SIZES)


@pytest.fixture(scope="session")
def alone(tiny):
    """One server with no backend, whose answers are the reference."""
    with Fleet() as fleet:
        yield fleet.server(tiny).ready()


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(900))
