"""These tests run on a GPU, or on the stand-in that ROWKIT_CUDA_LIBRARY names."""

import pytest
from support.devices import GPUS


@pytest.fixture(autouse=True, scope="session")
def _a_device():
    if not GPUS:
        pytest.skip("needs a GPU or the stand-in")
