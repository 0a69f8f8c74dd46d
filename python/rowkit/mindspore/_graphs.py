"""Runs functions through ``rowkit.jit``, with MindSpore's rules for which arguments are inputs."""

from collections.abc import Callable
from typing import Any

import rowkit as rk
from rowkit.extend import TensorJit

from . import _devices, _tracing, context
from ._errors import BadIdError
from ._tensor import snapshot
from ._tree import map_leaves


def _run(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _tracing.recording():
        return map_leaves(snapshot, fn(*args, **kwargs))


class Graphs(TensorJit[Any]):
    """A cache of recorded calls of any functions. A copy or a pickle of it is empty."""

    captured = (rk.Parameter,)
    index_error = BadIdError

    def __init__(self, fn: Callable[..., Any] = _run) -> None:
        super().__init__(fn)

    def run(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Replay ``fn(*args, **kwargs)``, recording it first if no graph serves."""
        if _tracing.is_active():
            return fn(*args, **kwargs)
        _devices.prepare_target()
        return self(fn, *args, **kwargs)


def in_graph_mode() -> bool:
    """Tell whether a Cell or a gradient function called now should start a graph."""
    return context.get_context("mode") == context.GRAPH_MODE and not _tracing.is_active()
