"""The tests of quantised tables, on a GPU."""

import pytest
from ops.index.test_quantized import *  # noqa: F403
from support.devices import GPU


@pytest.fixture
def device():
    return GPU
