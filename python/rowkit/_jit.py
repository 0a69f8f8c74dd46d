"""Compiled mode. Recording and replaying are in C; this file keeps the cache of graphs."""

import functools
import inspect
import itertools
import os
import types
import warnings
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from . import _core, _layouts, _locks
from ._layouts import Layout, Leaf

_T = TypeVar("_T")

_MAX_GRAPHS = 32
_clock = itertools.count()


def _program_line() -> str:
    """Return the innermost line that is running outside rowkit and NumPy."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("rowkit", "numpy"):
            return f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}"
        frame = frame.f_back
    return "an unknown line"


class _Recording:
    """One recorded call: a graph and the layout of its result, or the reason why it cannot be replayed."""

    def __init__(self, key: Layout) -> None:
        self.key = key
        self.last_used = next(_clock)
        self.result: Layout | None = None
        self._reason = self._place = ""

    def _note_obstacle(self) -> None:
        self._place = _program_line()

    def run(self, call: Callable[[tuple[Leaf, ...]], _T], inputs: tuple[Leaf, ...]) -> _T:
        outputs: list[Leaf] = []
        # Ctrl-C can strike at any call, so none may come between this and the try.
        self.graph, stand_ins = _core.begin_graph(inputs, self._note_obstacle)
        try:
            result = call(stand_ins)
            try:
                self.result = None if self._place else _layouts.split_result(result, outputs)
            except _layouts.NotReplayableError as error:
                self._reason = f"runs op by op, because {error}"
            self.graph.end(tuple(outputs))
        except BaseException:
            self.graph.abandon()
            raise
        return result

    def explain(self) -> str:
        text = self._reason or self.graph.explain().rstrip()
        return f"{text} at {self._place}" if self._place else text


class Compiled(Generic[_T]):
    """What ``jit`` returns."""

    def __init__(self, fn: Callable[..., _T]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._traces = 0
        self._has_warned = False
        # Each tuple is replaced whole, so that a call can read the cache without the lock.
        self._cache: dict[Layout, tuple[_Recording, ...]] = {}

    @property
    def traces(self) -> int:
        """How many times the function has been recorded."""
        return self._traces

    def explain(self) -> str:
        """Return, for each cached recording, its nodes or the line that makes it run op by op."""
        texts = [f"graph {number}: {recording.explain()}" for number, recording in enumerate(self._recordings(), 1)]
        return "\n".join(texts) or "nothing has been recorded yet"

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._fn,)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> _T:
        leaves: list[Leaf] = []
        arguments = (args, kwargs) if kwargs else (args,)
        key = tuple([_layouts.split_arguments(part, leaves) for part in arguments])
        inputs = tuple(leaves)

        def call(tensors: tuple[Leaf, ...]) -> _T:
            joined = _layouts.join_arguments((_layouts.SEQUENCE, tuple, key), arguments, iter(tensors))
            return self._fn(*joined[0], **(joined[1] if kwargs else {}))

        if _core.is_recording():
            return call(inputs)
        try:
            candidates = self._cache.get(key, ())
        except TypeError as error:
            raise TypeError(
                f"jit: an argument that is not a tensor is a constant, and must be hashable: {error}"
            ) from None
        for recording in candidates:
            if recording.graph.accepts(inputs):
                recording.last_used = next(_clock)
                if recording.result is None:
                    return call(inputs)
                result: _T = _layouts.join_result(recording.result, iter(recording.graph.replay(inputs)))
                return result
        recording = _Recording(key)
        result = recording.run(call, inputs)
        self._keep(recording)
        return result

    def _recordings(self) -> list[_Recording]:
        with _locks.shared:
            return [recording for recordings in self._cache.values() for recording in recordings]

    def _keep(self, recording: _Recording) -> None:
        with _locks.shared:
            others = self._recordings()
            self._traces += 1
            self._cache[recording.key] = (*self._cache.get(recording.key, ()), recording)
            if len(others) < _MAX_GRAPHS:
                return
            oldest = min(others, key=lambda other: other.last_used)
            self._cache[oldest.key] = tuple(other for other in self._cache[oldest.key] if other is not oldest)
            if not self._cache[oldest.key]:
                del self._cache[oldest.key]
            has_warned, self._has_warned = self._has_warned, True
        if not has_warned:
            name = getattr(self._fn, "__name__", "the function")
            cause = self._cause([other.key for other in others])
            warnings.warn(f"jit: {name} has been recorded over {_MAX_GRAPHS} times, because {cause}", RuntimeWarning, 3)

    def _cause(self, keys: list[Layout]) -> str:
        """Name the argument that differs most among the cached calls."""
        seen: dict[str, set[Layout]] = {}
        for key in keys:
            for index, layout in enumerate(key[0][2]):
                seen.setdefault(self._name_of(index), set()).add(layout)
            for name, layout in zip(*key[1][2:], strict=True) if len(key) > 1 else ():
                seen.setdefault(name, set()).add(layout)
        name = max(seen, key=lambda name: len(seen[name]))
        if len(seen[name]) ** 2 > len(keys):
            return f"the argument {name!r} keeps changing; pass a number as a NumPy scalar to make it an input"
        return f"the shapes or dtypes of {', '.join(map(repr, seen))} keep changing; explain() says if it reads a size"

    def _name_of(self, index: int) -> str:
        try:
            parameters = list(inspect.signature(self._fn).parameters.values())
        except ValueError:
            parameters = []
        names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
        return names[index] if index < len(names) else f"args[{index}]"


def jit(fn: Callable[..., _T]) -> Compiled[_T]:
    """Return ``fn`` compiled: its first call is recorded, and later ones replay the ops in C with the same bits.

    Tensors, arrays, NumPy scalars and lists of numbers among the arguments are inputs, and may change their sizes.
    Other arguments are constants: each new value is recorded anew. A replay does not run ``fn``. If ``fn`` reads a
    tensor's value it runs op by op instead, and ``explain()`` names the line.

    >>> step = rk.jit(lambda x: rk.mean(x * x))
    >>> step([1.0, 3.0]).item(), step([2.0]).item(), step.traces
    (5.0, 4.0, 1)
    """
    return Compiled(fn)
