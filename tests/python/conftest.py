"""What needs PyTorch is left out without it. Under tests/sanitized-python, the run ends with a search for leaks."""

import ctypes
import gc
import signal
from importlib.util import find_spec

import pytest

import rowkit as rk

NEED_TORCH = ["torch_front", "examples/test_graph_classifier.py", "examples/test_torch_recommender.py"]
collect_ignore = [] if find_spec("torch") else NEED_TORCH

# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _nothing_leaks():
    yield
    find_leaks = getattr(ctypes.CDLL(None), "__lsan_do_recoverable_leak_check", None)
    gc.collect()
    assert not (find_leaks and find_leaks()), "LeakSanitizer's report is on stderr"


@pytest.fixture
def empty_cache():
    gc.collect()
    rk.empty_cache()
