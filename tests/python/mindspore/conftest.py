import subprocess
import sys
import warnings

import pytest
from support import run_log

from rowkit.mindspore import context, nn


@pytest.fixture(autouse=True)
def default_context(monkeypatch):
    monkeypatch.delenv("ROWKIT_STRICT_DEVICE", raising=False)
    monkeypatch.setattr(context, "_settings", dict(context._settings))
    monkeypatch.setattr(context, "_warned_targets", set())


@pytest.fixture(params=["PYNATIVE_MODE", "GRAPH_MODE"])
def mode(request, default_context):
    context.set_context(mode=getattr(context, request.param))
    return context.get_context("mode")


@pytest.fixture
def graph_mode(default_context):
    context.set_context(mode=context.GRAPH_MODE)


@pytest.fixture
def set_target():
    def set_target(target):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            context.set_context(device_target=target)

    return set_target


@pytest.fixture(params=["CPU", "GPU", "Ascend"])
def target(request, set_target):
    set_target(request.param)
    return request.param


@pytest.fixture
def cell():
    """Makes a Cell that calls a function and counts how often its construct runs."""

    class Calling(nn.Cell):
        def __init__(self, fn):
            super().__init__()
            self.fn = fn
            self.log = run_log()

        def construct(self, *args, **kwargs):
            self.log.info("ran")
            return self.fn(*args, **kwargs)

    return Calling


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in an empty folder."""

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)

    return python
