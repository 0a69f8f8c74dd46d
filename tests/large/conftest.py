"""Tests that need gigabytes or minutes. They share the helpers in tests/python."""

import gc

import pytest

import rowkit as rk


@pytest.fixture(autouse=True)
def _return_memory():
    """A block from the cache must be cleared, while the zeros of a new one occupy nothing until they are written."""
    yield
    gc.collect()
    rk.empty_cache()
