import pytest

pytest.register_assert_rewrite("support")

from support.cluster import PATHS, Cluster  # noqa: E402
from support.workers import Worker  # noqa: E402


@pytest.fixture(scope="session")
def idle_workers():
    workers = []
    yield workers
    for worker in workers:
        worker.close()


@pytest.fixture
def shared_worker(idle_workers):
    """A second process, passed from test to test for as long as it stays sound."""
    worker = idle_workers.pop() if idle_workers else Worker()
    yield worker
    try:
        print(worker.log(), end="")
        worker.reset()
    except BaseException:
        worker.close()
        raise
    idle_workers.append(worker)


@pytest.fixture
def path():
    return "shm"


@pytest.fixture
def sidecars():
    return False


def pytest_generate_tests(metafunc):
    mark = metafunc.definition.get_closest_marker("paths")
    paths = (mark.args or PATHS) if mark else ()
    if "cluster" in metafunc.fixturenames and metafunc.definition.get_closest_marker("sidecars"):
        if not paths:
            metafunc.parametrize("sidecars", [False, True], ids=["embedded", "sidecars"])
            return
        cases = [pytest.param(path, False, id=path) for path in paths]
        # With a sidecar all memory is shared, so "shm" would be "mapped".
        cases += [pytest.param(p, True, id=f"{p}-sidecars") for p in paths if p != "shm"]
        metafunc.parametrize(("path", "sidecars"), cases)
    elif paths:
        metafunc.parametrize("path", paths)


@pytest.fixture
def cluster(shared_worker, path, sidecars):
    with Cluster(shared_worker, path, sidecars) as cluster:
        yield cluster
