"""Which functions and classes of rowkit, NumPy and the standard library a replay may leave out."""

import types
from typing import Any

import numpy as np

from .. import _core

# The functions of these modules depend only on their arguments, and change nothing else.
_PURE_MODULES = (
    "_abc", "_bisect", "_collections", "_functools", "_heapq", "_operator", "_typing", "abc", "bisect", "builtins",
    "cmath", "collections", "copy", "dataclasses", "enum", "functools", "heapq", "itertools", "math", "ml_dtypes",
    "numbers", "numpy", "operator", "re", "rowkit", "types", "typing",
)  # fmt: skip

# The parts of those modules that draw random numbers, or use files, settings or namespaces that no guard covers.
_IMPURE_NAMES = (
    "builtins.__import__", "builtins.breakpoint", "builtins.eval", "builtins.exec", "builtins.globals", "builtins.id",
    "builtins.input", "builtins.locals", "numpy.fromfile", "numpy.fromregex", "numpy.genfromtxt", "numpy.lib",
    "numpy.load", "numpy.loadtxt", "numpy.memmap", "numpy.random", "numpy.save", "numpy.savetxt", "numpy.savez",
    "numpy.savez_compressed", "rowkit._core.empty_cache", "rowkit._core.get_num_threads", "rowkit._core.memory_stats",
    "rowkit._core.set_num_threads", "rowkit._atomic", "rowkit._files", "rowkit._runtime", "rowkit.extend.move",
    "rowkit.mindspore.common.seed", "rowkit.mindspore.context.set_context", "rowkit.mindspore.train", "rowkit.torch",
)  # fmt: skip

# These read or write attributes whose names the calling code does not show.
_REFLECTIVE_NAMES = (
    "builtins.delattr", "builtins.dir", "builtins.getattr", "builtins.hasattr", "builtins.setattr", "builtins.vars",
    "copy", "dataclasses", "operator.attrgetter", "operator.methodcaller",
)  # fmt: skip

# Like print, these report, and no result depends on them.
_REPORTING_MODULES = ("logging", "warnings", "_warnings")

# These pass their arguments on to the program's own functions, or read them in Python.
_FORWARDING_NAMES = ("rowkit._gradients", "rowkit._jit", "rowkit.mindspore")

_NUMPY_FUNCTIONS = (np.ufunc, type(np.sum))
_METHOD_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
ROUTINES = (types.FunctionType, types.BuiltinFunctionType, *_METHOD_DESCRIPTORS, *_NUMPY_FUNCTIONS)


def full_name(value: Any) -> str:
    """Return the dotted name of a module, a class or one of the ROUTINES."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, _METHOD_DESCRIPTORS):
        return f"{full_name(value.__objclass__)}.{value.__name__}"
    if isinstance(value, np.ufunc):
        name = value.__name__
        return f"numpy.{name}" if getattr(np, name, None) is value else name
    if isinstance(value, types.FunctionType):
        # A decorator copies __module__ and __name__ from what it wraps. NumPy sets them to the public ones.
        home = str(value.__globals__.get("__name__"))
        if not home.startswith("numpy."):
            return f"{home}.{value.__code__.co_qualname}"
    return f"{value.__module__}.{value.__qualname__}"


def _is_among(value: object, names: tuple[str, ...]) -> bool:
    return f"{full_name(value)}.".startswith(tuple(f"{name}." for name in names))


def is_pure(value: object) -> bool:
    """Tell whether a module, a class or a routine is a library's, and has no state of its own that a result needs."""
    return _is_among(value, _PURE_MODULES) and not _is_among(value, _IMPURE_NAMES)


def is_rowkits(value: object) -> bool:
    """Tell whether a module, a class or a routine is part of rowkit."""
    return _is_among(value, ("rowkit",))


def is_impure(value: object) -> bool:
    """Tell whether a module, a class or a routine is known to have or to change state that no guard covers."""
    return _is_among(value, _IMPURE_NAMES)


def is_reflective(value: object) -> bool:
    """Tell whether a class or a routine can reach any attribute of its arguments."""
    return _is_among(value, _REFLECTIVE_NAMES)


def only_reports(value: object) -> bool:
    """Tell whether a module, a class or a routine writes logs or warnings."""
    return _is_among(value, _REPORTING_MODULES)


def takes_tensors(callee: object) -> bool:
    """Tell whether ``callee`` is rowkit's, and hands the arrays that it is given to ops without looking at them."""
    function = callee.__func__ if isinstance(callee, types.MethodType) else callee
    if not isinstance(function, (type, *ROUTINES)):
        return False
    return is_rowkits(function) and is_pure(function) and not _is_among(function, _FORWARDING_NAMES)


def gives_tensors(callee: object) -> bool:
    """Tell whether ``callee`` is an op or a constructor of tensors."""
    if isinstance(callee, type):
        return issubclass(callee, _core.Handle)
    return isinstance(callee, ROUTINES) and takes_tensors(callee)
