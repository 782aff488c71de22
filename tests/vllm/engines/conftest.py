import logging

import pytest
from rig.engine import Engine


def _engines():
    started = []

    def start(*arguments, **options):
        started.append(Engine(*arguments, **options))
        return started[-1]

    yield start
    for engine in started:
        engine.close()


start = pytest.fixture(_engines, name="start")
start_for_module = pytest.fixture(_engines, name="start_for_module", scope="module")


@pytest.fixture
def log(tmp_path):
    """A file with the connector's warnings, from the workers that start later too."""
    handler = logging.FileHandler(tmp_path / "log")
    logging.getLogger("vllm.kvferry").addHandler(handler)
    yield tmp_path / "log"
    logging.getLogger("vllm.kvferry").removeHandler(handler)
    handler.close()
