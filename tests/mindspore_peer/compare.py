"""Runs the same programs through MindSpore and through rowkit's front, on the CPU, and compares their results.

Usage: python compare.py PEER_PYTHON [PATTERN ...]

PEER_PYTHON has requirements.txt installed. The patterns are shell globs that choose programs by name. It fails on a
difference that docs/mindspore.md does not list, and on a listed one that has gone.
"""

import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
MANUAL = HERE.parents[1] / "docs" / "mindspore.md"
# Relative to the largest magnitude in an array. They allow for another order of summation, or another libm.
TOLERANCES = {"float16": 4e-3, "float32": 2e-6, "float64": 1e-13}


def run_programs(command, patterns):
    """Return the version of the `mindspore` that `command` imports, and each program's record."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "records.jsonl"
        path.touch()
        while True:
            size = path.stat().st_size
            # MindSpore leaves dumps in its working folder, and some bad inputs kill it. A new process goes on.
            arguments = [*command, HERE / "run.py", path, *patterns]
            process = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=False)
            lines = [json.loads(line) for line in path.read_text().splitlines()]
            if lines and "version" in lines[-1]:
                return lines[-1]["version"], {line["name"]: line for line in lines[:-1]}
            if path.stat().st_size == size:
                sys.exit(f"{command[0]} cannot run the programs:\n{process.stderr[-2000:]}")


def arrays_differ(theirs, ours, is_exact):
    if (theirs["dtype"], theirs["shape"]) != (ours["dtype"], ours["shape"]):
        return f"{theirs['dtype']}{theirs['shape']} there, {ours['dtype']}{ours['shape']} here"
    a, b = (np.array(side["values"], side["dtype"]) for side in (theirs, ours))
    if is_exact or theirs["dtype"] not in TOLERANCES:
        is_same = np.array_equal(a, b, equal_nan=True)
    else:
        # A dtype's limit, as in an empty segment, must not set the scale.
        scale = np.abs(a[np.abs(a) < 6e4]).max(initial=0)
        is_same = np.allclose(a, b, rtol=0, atol=TOLERANCES[theirs["dtype"]] * scale, equal_nan=True)
    return None if is_same else f"{a.tolist()} there, {b.tolist()} here"


def values_differ(theirs, ours, is_exact):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return arrays_differ(theirs, ours, is_exact)
    if isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        found = (values_differ(a, b, is_exact) for a, b in zip(theirs, ours, strict=True))
        return next((f"[{place}] {text}" for place, text in enumerate(found) if text), None)
    return None if theirs == ours else f"{theirs} there, {ours} here"


def outcome(record):
    return f"{record['error'][0]} ({record['message']})" if "error" in record else "a result"


def difference(theirs, ours):
    """Describe how two records of a program differ. An error agrees if an `except` of MindSpore's type catches it."""
    if "error" not in theirs and "error" not in ours:
        return values_differ(theirs["result"], ours["result"], ours["exact"])
    if "error" in theirs and theirs["error"][0] in ours.get("error", ()):
        return None
    return f"{outcome(theirs)} there, {outcome(ours)} here"


def fault(theirs, ours, listed):
    """Return what is wrong with a program, if anything is."""
    found, label = difference(theirs, ours), ours["differs"]
    if ours["fails"] != ("error" in ours) or ours.get("error") == ["Crash"]:
        return f"unexpectedly gave {outcome(ours)} here, and {outcome(theirs)} there"
    if label is None:
        return found
    if label not in listed:
        return f"{MANUAL.name} does not list `{label}`"
    return None if found else f"the difference `{label}` has gone"


def main(peer_python, *patterns):
    listed = set(re.findall(r"\| `([a-z-]+)` \|$", MANUAL.read_text().partition("## Differences")[2], re.MULTILINE))
    commands = [str(Path(peer_python).absolute())], [sys.executable, "-m", "rowkit.mindspore"]
    with ThreadPoolExecutor() as pool:
        (version, theirs), (_, ours) = pool.map(lambda command: run_programs(command, patterns), commands)
    if version is None or not ours:
        sys.exit("no program matches" if version else f"{peer_python} does not import MindSpore itself")
    faults = {name: text for name in ours if (text := fault(theirs[name], ours[name], listed))}
    labels = [record["differs"] for record in ours.values() if record["differs"]]
    if not patterns:
        faults |= dict.fromkeys(sorted(listed - set(labels)), "is listed, but no program shows it")
    for name, text in faults.items():
        print(f"{name}: {text[:400]}")
    print(f"MindSpore {version}: {len(ours)} programs, {len(labels)} with a listed difference, {len(faults)} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
