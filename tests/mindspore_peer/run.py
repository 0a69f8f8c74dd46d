"""Runs the programs with whichever `mindspore` this interpreter imports, and appends a record of each to a file.

Usage: python run.py RECORDS [PATTERN ...]. Programs that the file has already are left out.
"""

import contextlib
import fnmatch
import json
import sys
import zlib
from pathlib import Path

import mindspore as ms
import numpy as np
import programs


def encode(value):
    """Return a result as JSON holds it. A RowTensor counts as the dense tensor that it stands for."""
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if hasattr(value, "dense_shape"):
        rows = value.values.asnumpy()
        array = np.zeros(value.dense_shape, rows.dtype)
        np.add.at(array, value.indices.asnumpy(), rows)
        return encode(array)
    if isinstance(value, ms.Tensor):
        return encode(value.asnumpy())
    if isinstance(value, np.ndarray | np.generic):
        return {"dtype": value.dtype.name, "shape": list(value.shape), "values": value.ravel().tolist()}
    return value if value is None or isinstance(value, int | float | str) else type(value).__name__


def outcome(program):
    ms.set_context(mode=getattr(ms, program.mode))
    try:
        # Encoding is inside, because MindSpore reports a kernel's error when its result is read.
        return {"result": encode(program.run(np.random.default_rng(zlib.crc32(program.name.encode()))))}
    except Exception as error:
        kinds = [kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins"]
        return {"error": kinds, "message": " ".join(str(error).replace("--", "").split())[:120]}


def main(path, *patterns):
    done = {json.loads(line)["name"] for line in Path(path).read_text().splitlines()}
    ms.set_context(device_target="CPU")
    # Part of MindSpore's wheel was built for NumPy 1. With NumPy 2, only the first call to reach it fails.
    with contextlib.suppress(SystemError):
        ms.Tensor([[1.0]]).T.asnumpy()
    with open(path, "a") as records:
        for program in programs.ALL.values():
            is_chosen = any(fnmatch.fnmatchcase(program.name, pattern) for pattern in patterns or ["*"])
            if is_chosen and program.name not in done:
                header = {key: getattr(program, key) for key in ("name", "differs", "fails", "exact")}
                # This record stands if the process dies, and otherwise the next one replaces it.
                print(
                    json.dumps(header | {"error": ["Crash"], "message": "the process died"}), file=records, flush=True
                )
                print(json.dumps(header | outcome(program)), file=records, flush=True)
        print(json.dumps({"version": getattr(ms, "__version__", None)}), file=records)


if __name__ == "__main__":
    main(*sys.argv[1:])
