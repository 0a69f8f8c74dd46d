"""Runs functions through ``rowkit.jit``, with MindSpore's idea of what is an input."""

from collections.abc import Callable
from typing import Any

import numpy as np

import rowkit as rk
from rowkit import _core
from rowkit._jit import Compiled, layouts

from . import _devices, _tracing, context
from ._errors import translating_bad_ids
from ._tree import map_leaves
from .common.tensor import _snapshot


def _split(value: Any, leaves: list[layouts.Leaf]) -> layouts.Layout:
    """Return the layout of ``value``, and append its inputs to ``leaves``. Lists and arrays are constants."""
    if isinstance(value, rk.Parameter):
        # It is captured, so that it stays the same variable for a gradient taken inside the graph. The id comes
        # first so that comparing two keys never reaches the elementwise ==.
        return layouts.CONSTANT, id(value), value
    if isinstance(value, rk.Tensor | rk.RowTensor):
        leaves.append(value)
        return layouts.TENSOR, type(value)
    if layouts.is_sequence(value):
        return layouts.SEQUENCE, type(value), tuple([_split(item, leaves) for item in value])
    if isinstance(value, dict):
        items = tuple([_split(item, leaves) for item in value.values()])
        return layouts.DICT, type(value), tuple(map(layouts.exact, value)), items
    if isinstance(value, tuple | list):
        return layouts.CONSTANT, type(value), tuple(map(id, value)), tuple(value)
    if isinstance(value, np.ndarray | np.generic):
        return layouts.CONSTANT, type(value), value.dtype, value.shape, value.tobytes()
    return layouts.CONSTANT, layouts.exact(value)


def _run(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _tracing.recording():
        return map_leaves(_snapshot, fn(*args, **kwargs))


class Graphs(Compiled[Any]):
    """A cache of recorded calls of any functions. A copy or a pickle of it is empty."""

    def __init__(self, fn: Callable[..., Any] = _run) -> None:
        super().__init__(fn)

    _split = staticmethod(_split)

    @staticmethod
    def _replay(graph: _core.Graph, inputs: tuple[layouts.Leaf, ...]) -> Any:
        return translating_bad_ids(graph.replay, inputs)

    def run(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Replay ``fn(*args, **kwargs)``, recording it first if no graph serves."""
        if _tracing.is_active():
            return fn(*args, **kwargs)
        _devices.prepare_target()
        return self(fn, *args, **kwargs)


def in_graph_mode() -> bool:
    """Tell whether a Cell or a gradient function called now should start a graph."""
    return context.get_context("mode") == context.GRAPH_MODE and not _tracing.is_active()
