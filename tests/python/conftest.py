"""Under tests/sanitized-python, the session ends with a search for leaks."""

import ctypes
import gc

import pytest


@pytest.fixture(autouse=True, scope="session")
def _nothing_leaks():
    yield
    find_leaks = getattr(ctypes.CDLL(None), "__lsan_do_recoverable_leak_check", None)
    gc.collect()
    assert not (find_leaks and find_leaks()), "LeakSanitizer's report is on stderr"
