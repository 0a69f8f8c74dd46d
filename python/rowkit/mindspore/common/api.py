"""The decorator that compiles a function in either mode."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from .._graphs import Graphs

__all__ = ["jit", "ms_function"]

_P = ParamSpec("_P")
_T = TypeVar("_T")

_COMPILER_OPTIONS = {
    "backend",
    "capture_mode",
    "compile_once",
    "dynamic",
    "fullgraph",
    "hash_args",
    "input_signature",
    "jit_config",
    "jit_level",
    "mode",
}


@overload
def jit(fn: Callable[_P, _T], **options: Any) -> Callable[_P, _T]: ...
@overload
def jit(fn: None = None, **options: Any) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]: ...
def jit(fn: Callable[..., Any] | None = None, **options: Any) -> Callable[..., Any]:
    """Record a function or a method on its first call, and replay it afterwards on tensors of any size.

    Use it as ``@jit`` or ``@jit(...)``. The options of MindSpore's compiler are accepted and change nothing.
    """
    if unknown := sorted(options.keys() - _COMPILER_OPTIONS):
        raise TypeError(f"jit: unknown option {unknown[0]!r}")
    if fn is None:
        return jit
    if not callable(fn):
        raise TypeError(f"jit: fn must be callable, not {type(fn).__name__}")
    own_graphs = Graphs()

    @functools.wraps(fn, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        # A Cell keeps the graphs of its methods, so that they, and the tables they capture, are freed with it.
        cell_graphs = getattr(args[0], "_cell_graphs", None) if args else None
        return (cell_graphs or own_graphs).run(fn, args, kwargs)

    return compiled


ms_function = jit
