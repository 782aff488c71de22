import contextlib
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("kube")

from kube.helm import parent_chart  # noqa: E402
from kube.node import Node  # noqa: E402


@pytest.fixture(scope="session")
def own_pods(tmp_path_factory):
    return parent_chart(tmp_path_factory.mktemp("own-pods"))


@pytest.fixture
def node_for(tmp_path):
    """Makes a node that knows the rendered objects."""
    with contextlib.ExitStack() as stack:
        yield lambda objects: stack.enter_context(
            Node(Path(tempfile.mkdtemp(dir=tmp_path)), objects)
        )
