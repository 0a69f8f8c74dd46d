"""Makes the examples importable, and runs them as a user would."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
sys.path.insert(0, str(EXAMPLES))


@pytest.fixture
def run_example() -> Callable[..., subprocess.CompletedProcess[str]]:
    """Runs `python examples/NAME ARGS...`. Each run hashes strings differently, however the tests were started."""

    def run(name: str, *args: str | Path) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"PYTHONHASHSEED": "random", "PYTHONIOENCODING": "utf-8"}
        command = [sys.executable, EXAMPLES / name, *args]
        return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, timeout=120, check=False)

    return run
