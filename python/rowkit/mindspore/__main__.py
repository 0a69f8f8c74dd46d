"""Runs a script or a module with ``import mindspore`` resolving to rowkit."""

import importlib.util
import os
import runpy
import sys

from . import install

_PROGRAM = "python -m rowkit.mindspore"
_USAGE = f"""\
usage: {_PROGRAM} script.py [argument ...]
       {_PROGRAM} -m module [argument ...]

Runs a MindSpore program on rowkit."""


def _fail(message: str) -> int:
    print(message, file=sys.stderr)
    return 2


def _run_script(script: str, arguments: list[str]) -> int:
    if not os.path.exists(script):
        return _fail(f"{_PROGRAM}: cannot open {script!r}: no such file")
    # Python put the working directory first for -m; a script expects its own directory there instead.
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    sys.argv = [script, *arguments]
    runpy.run_path(script, run_name="__main__")
    return 0


def _run_module(module: str, arguments: list[str]) -> int:
    package = module.partition(".")[0]
    if not package or importlib.util.find_spec(package) is None:
        return _fail(f"{_PROGRAM}: no module named {module!r}")
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)
    return 0


def _main(command: list[str]) -> int:
    install()
    match command:
        case ["-h" | "--help", *_]:
            print(_USAGE)
            return 0
        case ["-m", module, *arguments]:
            return _run_module(module, arguments)
        case [script, *arguments] if not script.startswith("-"):
            return _run_script(script, arguments)
        case _:
            return _fail(_USAGE)


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
