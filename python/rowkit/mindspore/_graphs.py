"""Runs functions through ``rowkit.jit``, with MindSpore's idea of what is an input and when to record again."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import rowkit as rk
from rowkit import _locks
from rowkit._layouts import exact

from . import _devices, _tracing, context
from ._errors import BadIdError
from ._tree import map_leaves
from .common.tensor import _snapshot

_MAX_VARIANTS = 8


def _is_input(value: object) -> bool:
    # A Parameter is captured, so that it stays the same variable for a gradient taken inside the graph.
    return isinstance(value, rk.Tensor | rk.RowTensor) and not isinstance(value, rk.Parameter)


def _describe(value: Any, inputs: list[object]) -> object:
    """Return the part of a cache key that stands for ``value``, and append its tensors to ``inputs``."""
    if _is_input(value):
        inputs.append(value)
        return None
    if isinstance(value, rk.Parameter):
        # The id comes first so that comparing two keys never reaches the elementwise ==.
        return id(value), value
    if isinstance(value, tuple | list):
        return type(value), tuple([_describe(item, inputs) for item in value])
    if isinstance(value, dict):
        return dict, tuple([(exact(key), _describe(item, inputs)) for key, item in value.items()])
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    return exact(value)


class _Call:
    """A call without its input tensors, as one constant: ``rowkit.jit`` would turn lists and arrays into inputs."""

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.inputs: list[object] = []
        self.guards: _tracing.Guards | None = None
        self._fn = fn
        self._arguments: tuple[Any, ...] = (args, kwargs)
        target = context.get_context("device_target"), context._device()
        self._key = (target, _describe((fn, args, kwargs), self.inputs))
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self._key == other._key

    def run(self, *inputs: object) -> Any:
        remaining = iter(inputs)

        def stand_in(leaf: object) -> object:
            if _is_input(leaf):
                return next(remaining)
            # The key holds an array's present values, and the graph would capture its memory.
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        args, kwargs = map_leaves(stand_in, self._arguments)
        self.guards = _tracing.Guards()
        with _tracing.recording(self.guards):
            return map_leaves(_snapshot, self._fn(*args, **kwargs))

    def release(self) -> None:
        """Drop the tensors, because the call lives on as a key of the cache."""
        self.inputs, self._arguments = [], ()


def _run(constants: _Call, *inputs: object) -> Any:
    return constants.run(*inputs)


class _Variant:
    """The graphs recorded under one state of the Cells that they use, such as training or not."""

    def __init__(self) -> None:
        self.guards = _tracing.Guards()
        self._compiled = rk.jit(_run)
        # Guards hold their Cells' Parameters, so each must go when the cache evicts the call that owns it.
        self._recorded: list[weakref.ref[_tracing.Guards]] = []

    def run(self, call: _Call) -> Any:
        traces = self._compiled.traces
        try:
            return self._compiled(call, *call.inputs)
        except IndexError as error:
            # When Python ran, the operators have translated their own errors and the rest are the program's.
            if call.guards is not None:
                raise
            raise BadIdError(*error.args) from None
        finally:
            if call.guards is not None and self._compiled.traces != traces:
                self._add_guards(call.guards)
            call.release()

    def _add_guards(self, added: _tracing.Guards) -> None:
        with _locks.shared:
            live = [guards for reference in self._recorded if (guards := reference()) is not None] + [added]
            self._recorded = [weakref.ref(guards) for guards in live]
            merged = _tracing.Guards()
            for guards in live:
                merged.merge(guards)
            # Replaced whole, because another thread may be checking the old ones.
            self.guards = merged


class Graphs:
    """A cache of recorded calls. A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self._variants: list[_Variant] = []
        self._generation = _devices.parameters.generation

    def __reduce__(self) -> tuple[type["Graphs"], tuple[()]]:
        return Graphs, ()

    def run(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Replay ``fn(*args, **kwargs)``, recording it first if no graph serves."""
        if _tracing.is_active():
            return fn(*args, **kwargs)
        _devices.prepare_target()
        if self._generation != _devices.parameters.generation:
            # The graphs refer to the memory that the Parameters have left.
            self._variants, self._generation = [], _devices.parameters.generation
        return self._current_variant().run(_Call(fn, args, kwargs))

    def _current_variant(self) -> _Variant:
        for variant in self._variants:
            if variant.guards.hold():
                return variant
        variant = _Variant()
        self._variants = [variant, *self._variants][:_MAX_VARIANTS]
        return variant


def in_graph_mode() -> bool:
    """Tell whether a Cell or a gradient function called now should start a graph."""
    return context.get_context("mode") == context.GRAPH_MODE and not _tracing.is_active()
