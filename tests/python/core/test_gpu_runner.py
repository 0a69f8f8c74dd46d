"""tests/on-gpu, with shell scripts in place of Python and compute-sanitizer."""

import os
import subprocess
import time
from pathlib import Path

TESTS = Path(__file__).parents[2]


def run(folder, python, seconds=60):
    for name, body in {"python": python, "compute-sanitizer": "echo sanitized"}.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    command = [TESTS / "on-gpu", str(int(time.time()) + seconds), folder / "python"]
    environment = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_it_runs_every_file_after_the_smoke_test(tmp_path):
    done = run(tmp_path, "true")
    stages = [line.removeprefix("== ") for line in done.stdout.splitlines() if line.startswith("== ")]
    files = {path.stem for path in (TESTS / "python/gpu").glob("test_*.py")} - {"test_smoke"}
    assert (done.returncode, stages[:2], set(stages[2:])) == (0, ["device", "smoke"], {"compute-sanitizer", *files})


def test_the_sanitizer_runs_after_a_failure(tmp_path):
    done = run(tmp_path, 'case "$*" in *test_smoke*) exit 1;; esac')
    assert (done.returncode, done.stderr) == (1, "smoke: failed\n")
    assert "sanitized" in done.stdout


def test_a_test_that_hangs_is_stopped_at_the_deadline(tmp_path):
    done = run(tmp_path, 'case "$*" in *test_cases*) sleep 100;; esac', seconds=3)
    assert done.returncode == 1
    assert "test_cases: out of time" in done.stderr
