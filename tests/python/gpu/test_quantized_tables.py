"""The tests of quantised tables, on a GPU."""

import pytest
from devices import GPU
from test_quantized import *  # noqa: F403


@pytest.fixture
def device():
    return GPU
