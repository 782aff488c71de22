import pytest

pytest.register_assert_rewrite("rig")

import rig  # noqa: E402, F401  # Before anything imports vLLM.
