"""Times what `import rowkit` adds to `import numpy`, in new interpreters: `python -m bench.imports`."""

import os
import statistics
import subprocess
import sys
import tempfile

LIMIT_MS = 20
RUNS = 31
PROGRAM = """
import time
start = time.perf_counter()
import numpy
between = time.perf_counter()
import rowkit
print(between - start, time.perf_counter() - between)
"""


def import_times(bytecode_folder: str) -> tuple[float, float]:
    """The milliseconds of NumPy's import, and of rowkit's after it."""
    # pip compiles what it installs, but a checkout may have no bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode_folder}
    numpy, rowkit = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True).split()
    return 1000 * float(numpy), 1000 * float(rowkit)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        import_times(folder)
        numpy, rowkit = zip(*(import_times(folder) for _ in range(RUNS)), strict=True)
    added = statistics.median(rowkit)
    print(f"import numpy: {statistics.median(numpy):.1f} ms, the median of {RUNS} runs")
    print(f"import rowkit adds {added:.1f} ms ({min(rowkit):.1f} to {max(rowkit):.1f}); the limit is {LIMIT_MS} ms")
    return 0 if added < LIMIT_MS else 1


if __name__ == "__main__":
    sys.exit(main())
