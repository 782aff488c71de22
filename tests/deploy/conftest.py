import contextlib
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("kube")

from kube import image  # noqa: E402
from kube.helm import parent_chart  # noqa: E402
from kube.node import Node  # noqa: E402


def pytest_collection_modifyitems(items):
    for item in items:
        if "node_for" in item.fixturenames:
            # The first fixture builds the image.
            item.add_marker(pytest.mark.timeout(240, func_only=True))


@pytest.fixture(scope="session")
def own_pods(tmp_path_factory):
    return parent_chart(tmp_path_factory.mktemp("own-pods"))


@pytest.fixture
def node_for(tmp_path):
    """Makes a node that knows the rendered objects."""
    image.root_folder()
    with contextlib.ExitStack() as stack:
        yield lambda objects: stack.enter_context(
            Node(Path(tempfile.mkdtemp(dir=tmp_path)), objects)
        )
