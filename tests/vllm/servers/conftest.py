import pytest
from rig.servers import Fleet

from support import checkpoints


def _fleet():
    with Fleet() as fleet:
        yield fleet


fleet = pytest.fixture(_fleet, name="fleet")
module_fleet = pytest.fixture(_fleet, name="module_fleet", scope="module")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return checkpoints.tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def alone(tiny):
    """One server with no connector, whose answers are the reference."""
    with Fleet() as fleet:
        yield fleet.server(tiny).ready()


@pytest.fixture(scope="session")
def smol():
    if not checkpoints.download(checkpoints.SMOL):
        pytest.skip(f"{checkpoints.SMOL} cannot be downloaded")
    return checkpoints.SMOL


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "servers":
            item.add_marker(pytest.mark.timeout(900))
