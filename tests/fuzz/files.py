"""Fuzzes the C file reader, under the sanitizers, against the safetensors library. `make fuzz-files` builds it first.

    python tests/fuzz/files.py -seed=1 -runs=10000     a short run that repeats
    python tests/fuzz/files.py -max_total_time=1800    a long one
    python tests/fuzz/files.py FILE                    one input that failed, which a run leaves in the temporary folder

The reader must refuse what the library refuses, and otherwise give the library's tensors and metadata. The library
knows nothing of checksums and tables, so files_reference.py judges those. The options are libFuzzer's.
"""

import collections
import ctypes
import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris
import safetensors
from files_mutations import mutate, seeds
from files_reference import DTYPES, Invalid, header_of, plain_survey

ROOT = Path(__file__).resolve().parents[2]
READER = ROOT / "build/fuzz/tests/fuzz/libfuzz_files.so"
LONGEST_INPUT = 4096
OK, ERROR_VALUE = 0, 2
# The child process that fuzzes finds its folder in this variable.
FOLDER = "ROWKIT_FUZZ_FOLDER"


@functools.cache
def reader():
    return ctypes.CDLL(str(READER)), ctypes.create_string_buffer(1 << 20)


def survey(path):
    """Return what survey.c says of a file, or None if the reader refuses it."""
    library, out = reader()
    status = library.survey_file(bytes(path), out, ctypes.c_size_t(len(out)))
    if status == OK:
        return json.loads(out.value)
    # The message is one line of UTF-8, whatever the file holds.
    message = out.value.decode(errors="surrogatepass")
    assert status == ERROR_VALUE and message.startswith(f"{path}: ") and min(message) >= " ", (status, message)
    return None


def may_be_accepted(data, refusal):
    """Whether the library refuses only for something that the reader does not look at, as docs/c-api.md lists."""
    pairs = json.loads(header_of(data), object_pairs_hook=list)
    fields = dict(pairs)
    dtypes = [dict(field)["dtype"] for name, field in fields.items() if name != "__metadata__"]
    replaces_a_tensor = len(fields) < len(pairs) and [name for name, _ in pairs].count("__metadata__") < 2
    has_unknown_dtype = "unknown variant" in refusal and not set(dtypes) <= set(DTYPES)
    return has_unknown_dtype or "number out of range" in refusal or (replaces_a_tensor and "invalid JSON" in refusal)


def check(path, data):
    with open(path, "r+b") as file:  # Emptying it first would make some file systems write it to the disk.
        file.write(data)
        file.truncate()
    found = survey(path)
    try:
        tensors = dict(safetensors.deserialize(data))
    except safetensors.SafetensorError as error:
        assert found is None or may_be_accepted(data, str(error)), error
        return
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
    try:
        expected = plain_survey(data, tensors, metadata)
    except Invalid as error:
        assert found is None, error
        return
    assert found is not None, reader()[1].value
    for entry, wanted in zip(found["entries"], expected["entries"], strict=True):
        if "row" not in wanted:
            entry.pop("row", None)
    assert found == expected, (found, expected)


def fuzz(folder):
    corpus = folder / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)
    options = [f"-max_len={LONGEST_INPUT}", "-timeout=10", "-reload=0", "-print_funcs=0", "-detect_leaks=0"]
    options.append(f"-artifact_prefix={folder.parent}/files-")
    inputs = [str(corpus)] if all(argument.startswith("-") for argument in sys.argv[1:]) else []
    reader()
    (folder / "input").touch()
    counts = collections.Counter()

    def target(data):
        counts["inputs"] += 1
        # Without the mutator a run still passes, but hardly any of its files opens.
        assert not inputs or counts["inputs"] < 1000 or counts["mutations"], "libFuzzer has not found the mutator"
        check(folder / "input", data)

    def counted_mutate(*arguments):
        counts["mutations"] += 1
        return mutate(*arguments)

    atheris.Setup([sys.argv[0], *options, *sys.argv[1:], *inputs], target, custom_mutator=counted_mutate)
    atheris.Fuzz()


def main():
    if FOLDER in os.environ:
        return fuzz(Path(os.environ[FOLDER]))
    # The sanitizers' runtime must be loaded first. It holds libFuzzer, which sees a mutator only if that is loaded too.
    runtime = Path(atheris.path()) / "asan_with_fuzzer.so"
    mutator = importlib.util.find_spec("atheris.custom_mutator").origin
    # libFuzzer ends its process without unwinding, so a parent has to remove the folder.
    with tempfile.TemporaryDirectory() as folder:
        # Python frees little at exit, so survey.c looks for leaks itself.
        settings = {
            FOLDER: folder,
            "LD_PRELOAD": f"{runtime} {mutator}",
            "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=2",
        }
        return subprocess.run([sys.executable, *sys.argv], env=os.environ | settings, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
