"""The C and CUDA sources call only downwards: never into a higher folder, and never in a circle.

A source file and the header of the same name are one unit. A unit depends on each header that it includes, and on each
unit that defines a function or a variable that it uses.
"""

import graphlib
import itertools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

# From the bottom up. Folders on one level may not use each other.
LEVELS = [
    ["src/os"],
    ["src/core"],
    ["src/cpu", "src/cuda"],
    ["src/dispatch"],
    ["src/ops/dense"],
    ["src/ops/keyed"],
    ["src/ops/index"],
    ["src/ops/optim"],
    ["src/autograd", "src/files"],
    ["src/graph"],
    ["src/embed"],
    ["python/binding"],
]

# Each of these uses closes a circle that has yet to be broken. Remove them; add none.
KNOWN_CIRCLES = {
    ("src/cpu/map_tile", "src/cpu/map"),
    ("src/cpu/reduce_blocks", "src/cpu/reduce_rows"),
    ("src/cpu/reduce_segments", "src/cpu/reduce_rows"),
    ("src/cpu/sum_whole_rows", "src/cpu/reduce_rows"),
    ("src/cuda/call", "src/cuda/faults"),
    ("src/cuda/call", "src/cuda/memory"),
}

COMMENT_OR_STRING = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
# Definitions and prototypes start in the first column.
FUNCTION = re.compile(r"^(\w[^\n(;={]*?)\b(\w+)\([^;{}]*\)\s*([{;])", re.MULTILINE)
VARIABLE = re.compile(r"^(?!typedef|extern|struct|enum|using)(\w[^\n(;={]*?)\b(\w+)(?:\[\w*\])? *[=;]", re.MULTILINE)
EXTERN = re.compile(r"^extern [^;{]*;", re.MULTILINE)
# A name without the library's prefix counts only where it is called, since a local variable may have it too.
USE = re.compile(r"(?<![\w.])(?<!->)((?:rk|rki|rkpy|isa)_\w+|\w+(?=\())")


def read_code(text):
    """Return the names that a file defines, those of them that are static, and the names that it uses."""
    code = re.sub(r"\bISA\((\w+)\)", r"isa_\1", COMMENT_OR_STRING.sub("", text))
    code = re.sub(r"__attribute__\(\(.*?\)\)", "", code)
    definitions = [(kind, name) for kind, name, end in FUNCTION.findall(code) if end == "{"] + VARIABLE.findall(code)
    without_prototypes = FUNCTION.sub(lambda match: "" if match[3] == ";" else match[0], EXTERN.sub("", code))
    static = {name for kind, name in definitions if "static" in kind}
    return {name for _, name in definitions}, static, set(USE.findall(without_prototypes))


def find_dependencies(texts):
    """Return {unit: {unit that it depends on: the reason}}, given {path: text}."""
    units = {path: path.rsplit(".", 1)[0] for path in texts}
    codes = {path: read_code(text) for path, text in texts.items()}
    owners = {}
    for path, (defined, static, _) in codes.items():
        # What a header defines reaches other files only through an include, which counts by itself.
        for name in defined - static if path.endswith((".c", ".cu")) else ():
            owners.setdefault(name, []).append(units[path])
    dependencies = {unit: {} for unit in units.values()}
    for path, (defined, _, used) in codes.items():
        folder, reasons = path.rsplit("/", 1)[0], dependencies[units[path]]
        for header in re.findall(r'^#include "(.*)"', texts[path], re.MULTILINE):
            reasons.update(
                {units[found]: header for found in (f"src/{header}", f"{folder}/{header}") if found in units}
            )
        for name in sorted(used - defined):
            for owner in owners.get(name, ()):
                if name.startswith("rk") or owner.startswith(folder):
                    reasons[owner] = name
        reasons.pop(units[path], None)
    return dependencies


def find_circle(dependencies):
    """Return the steps of one circle, or an empty list."""
    try:
        graphlib.TopologicalSorter(dependencies).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1]
        return [f"{user} uses {dependencies[user][used]}" for used, user in itertools.pairwise(circle)]
    return []


def find_upward_calls(dependencies):
    levels = {folder: level for level, folders in enumerate(LEVELS) for folder in folders}
    folders = {unit: unit.rsplit("/", 1)[0] for unit in dependencies}
    return [
        f"{user} uses {reason}"
        for user, reasons in dependencies.items()
        for used, reason in reasons.items()
        if folders[used] != folders[user] and levels[folders[used]] >= levels[folders[user]]
    ]


@pytest.fixture(scope="module")
def dependencies():
    paths = [path for top in ("src", "python/binding") for path in sorted((ROOT / top).rglob("*"))]
    sources = [path for path in paths if path.suffix in (".c", ".h", ".cu", ".cuh")]
    return find_dependencies({path.relative_to(ROOT).as_posix(): path.read_text() for path in sources})


@pytest.mark.parametrize("folder", [folder for folders in LEVELS for folder in folders])
def test_a_folders_files_are_in_no_circle(dependencies, folder):
    inside = {
        user: {used: reason for used, reason in reasons.items() if (user, used) not in KNOWN_CIRCLES}
        for user, reasons in dependencies.items()
        if user.startswith(folder + "/")
    }
    assert inside
    assert find_circle(inside) == []


def test_no_folder_calls_upwards(dependencies):
    assert find_upward_calls(dependencies) == []


def test_a_circle_and_an_upward_call_are_found():
    texts = {
        "src/core/a.c": "int rki_a(void) {\n    return rki_b(); /* rki_c */\n}\n",
        "src/core/a.h": "int rki_a(void);\n",
        "src/graph/b.c": '#include "core/a.h"\nint rki_b(void) {\n    return 0;\n}\n',
        "src/graph/c.c": "int rki_c;\n",
    }
    found = find_dependencies(texts)
    assert sorted(find_circle(found)) == ["src/core/a uses rki_b", "src/graph/b uses core/a.h"]
    assert find_upward_calls(found) == ["src/core/a uses rki_b"]
