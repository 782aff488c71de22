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


def pytest_generate_tests(metafunc):
    for mark in metafunc.definition.iter_markers("paths"):
        metafunc.parametrize("path", mark.args or PATHS)
        break


@pytest.fixture
def cluster(shared_worker, path):
    with Cluster(shared_worker, path) as cluster:
        yield cluster
