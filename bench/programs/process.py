"""Measures a whole program in a process of its own, which has a fresh heap and may belong to another environment."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import rowkit as rk
from bench import contest, libraries, machine, memory
from bench.case import first_line
from bench.clock import HostClock
from bench.contest import Outcome, Rules
from bench.data import Source
from bench.outside import MINDSPORE, TORCHREC
from bench.outside.client import ROOT, Worker
from bench.programs import PROGRAMS

PACKAGES = ("torch", "numpy", "gensim", "pandas", "torch_geometric")
# A peer that takes seconds for each call gets only a few rounds.
MAX_SECONDS = 6


def measure(python: Path, name: str, rounds: int, *, with_workers: bool) -> tuple[Outcome, str]:
    """Returns the outcome and the versions of the peers. The process inherits this one's allocator settings."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        command = [str(python.absolute()), "-m", "bench.programs.process", name, str(rounds), str(answer)]
        command += [TORCHREC, MINDSPORE] if with_workers else []
        done = subprocess.run(command, cwd=ROOT, stderr=subprocess.PIPE, text=True, check=False)
        if done.returncode != 0:
            last_line = done.stderr.strip().rpartition("\n")[2] if done.returncode > 0 else ""
            raise RuntimeError(last_line or f"its process ended with status {done.returncode}")
        result: tuple[Outcome, str] = pickle.loads(answer.read_bytes())
        return result


def main() -> None:
    name, rounds, answer, *outside = sys.argv[1:]
    (program,) = (program for program in PROGRAMS if program.name == name)
    libraries.configure_torch()
    workers = {library: Worker(library, rk.get_num_threads()) for library in outside}
    rules = Rules(HostClock(), int(rounds), max_seconds=MAX_SECONDS, workers=workers, peak_bytes=memory.peak_bytes)
    try:
        outcome = contest.measure(program.build(Source()), rules, program.targets)
    except Exception as error:
        sys.exit(first_line(error))
    finally:
        for worker in workers.values():
            worker.close()
    versions = machine.describe_peers([package for package in PACKAGES if package in sys.modules])
    versions += "".join(f"; in a process of its own, {each.versions}" for each in workers.values() if each.versions)
    Path(answer).write_bytes(pickle.dumps((outcome, versions)))


if __name__ == "__main__":
    main()
