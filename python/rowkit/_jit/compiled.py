"""A compiled function: its cache of recordings, and when a call replays, records or runs op by op."""

import functools
import inspect
import types
import warnings
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .. import _core, _locks
from . import layouts
from .arguments import Arguments
from .layouts import Layout, Leaf
from .recording import Recording, clock
from .stand_ins import originals_in
from .state import Wrapper

_T = TypeVar("_T")

_MAX_GRAPHS = 32
# At most this many graphs may differ only in the Python state that they were recorded under.
_MAX_STATES = 8

# A recording costs as much as several eager calls. After _FREE_RECORDINGS in a row have served fewer calls than
# _CALLS_TO_PAY_OFF, the function runs op by op before the next, for twice as many calls each time.
_CALLS_TO_PAY_OFF = 8
_FREE_RECORDINGS = 4
_LONGEST_WAIT = 1024

_NO_KEYWORDS: Layout = (layouts.DICT, dict, (), ())


class Compiled(Wrapper, Generic[_T]):
    """What ``jit`` returns."""

    def __init__(self, fn: Callable[..., _T]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._traces = 0
        self._has_warned = False
        # Each tuple has the newest recording first. It is replaced whole, so that a call can read it without the lock.
        self._cache: dict[Layout, tuple[Recording, ...]] = {}

    @property
    def traces(self) -> int:
        """How many times the function has been recorded."""
        return self._traces

    def explain(self) -> str:
        """Return, for each cached recording, its nodes or the line that makes it run op by op."""
        texts = [f"graph {number}: {recording.explain()}" for number, recording in enumerate(self._recordings(), 1)]
        return "\n".join(texts) or "nothing has been recorded yet"

    def time_nodes(self, on: bool = True) -> None:
        """Time each node in later replays of the graphs recorded so far. ``explain()`` then shows the mean times."""
        for recording in self._recordings():
            if recording.graph is not None:
                recording.graph.time_nodes(on)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__wrapped__,)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> _T:
        fn: Callable[..., _T] = self.__wrapped__
        if _core.is_recording():
            return fn(*args, **kwargs)
        leaves: list[Leaf] = []
        key = self._split(args, leaves), self._split(kwargs, leaves) if kwargs else _NO_KEYWORDS
        inputs = tuple(leaves)
        try:
            candidates = self._cache.get(key, ())
        except TypeError as error:
            raise TypeError(
                f"jit: an argument that is not a tensor is a constant, and must be hashable: {error}"
            ) from None
        outdated = []
        for recording in candidates:
            if recording.graph is not None and not recording.graph.accepts(inputs):
                continue
            if not recording.is_current(inputs):
                outdated.append(recording)
                continue
            recording.last_used, recording.uses, recording.misses = next(clock), recording.uses + 1, 0
            if recording.graph is None or recording.result is None:
                return self._run_op_by_op(Arguments(key, args, kwargs, inputs))
            result: _T = layouts.join_result(recording.result, iter(self._replay(recording.graph, inputs)))
            return result
        return self._record(Arguments(key, args, kwargs, inputs), outdated)

    # rowkit.extend.TensorJit overrides these two.
    _split = staticmethod(layouts.split_arguments)
    _replay = staticmethod(_core.Graph.replay)

    def _run_op_by_op(self, arguments: Arguments) -> _T:
        result: _T = originals_in(arguments.call(self.__wrapped__))
        return result

    def _record(self, arguments: Arguments, outdated: list[Recording]) -> _T:
        """Record a call that no graph serves, unless the state keeps changing. ``outdated`` has the newest first."""
        quick_successions = 0
        if outdated and outdated[0].uses < _CALLS_TO_PAY_OFF:
            last = outdated[0]
            last.misses += 1
            if last.quick_successions >= _FREE_RECORDINGS and last.misses <= min(
                2**last.quick_successions, _LONGEST_WAIT
            ):
                last.note_unsteady(arguments.inputs)
                return self._run_op_by_op(arguments)
            quick_successions = min(last.quick_successions + 1, _LONGEST_WAIT.bit_length())
        recording = Recording(arguments.key, quick_successions)
        result: _T = recording.run(self.__wrapped__, arguments)
        kept = [old for old in outdated if old.may_serve_again()][: _MAX_STATES - 1]
        self._keep(recording, [old for old in outdated if old not in kept])
        return result

    def _recordings(self) -> list[Recording]:
        with _locks.shared:
            return [recording for recordings in self._cache.values() for recording in recordings[::-1]]

    def _keep(self, recording: Recording, replaced: list[Recording]) -> None:
        with _locks.shared:
            self._traces += 1
            same_key = [other for other in self._cache.get(recording.key, ()) if other not in replaced]
            self._cache[recording.key] = (recording, *same_key)
            others = [other for other in self._recordings() if other is not recording]
            if len(others) < _MAX_GRAPHS:
                return
            oldest = min(others, key=lambda other: other.last_used)
            self._cache[oldest.key] = tuple(other for other in self._cache[oldest.key] if other is not oldest)
            if not self._cache[oldest.key]:
                del self._cache[oldest.key]
            has_warned, self._has_warned = self._has_warned, True
        if not has_warned:
            name = getattr(self.__wrapped__, "__name__", "the function")
            cause = self._cause([other.key for other in others])
            warnings.warn(f"jit: {name} has been recorded over {_MAX_GRAPHS} times, because {cause}", RuntimeWarning, 4)

    def _cause(self, keys: list[Layout]) -> str:
        """Name the argument that differs most among the cached calls."""
        seen: dict[str, set[Layout]] = {}
        for key in keys:
            for index, layout in enumerate(key[0][2]):
                seen.setdefault(self._name_of(index), set()).add(layout)
            for name, layout in zip(*key[1][2:], strict=True):
                seen.setdefault(name, set()).add(layout)
        name = max(seen, key=lambda name: len(seen[name]))
        if len(seen[name]) ** 2 > len(keys):
            return f"the argument {name!r} keeps changing; pass a number as a NumPy scalar to make it an input"
        return f"the shapes or dtypes of {', '.join(map(repr, seen))} keep changing; explain() says if it reads a size"

    def _name_of(self, index: int) -> str:
        try:
            parameters = list(inspect.signature(self.__wrapped__).parameters.values())
        except ValueError:
            parameters = []
        names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
        return names[index] if index < len(names) else f"args[{index}]"


def jit(fn: Callable[..., _T]) -> Compiled[_T]:
    """Return ``fn`` compiled: a call is recorded, and later ones replay its ops in C and give what ``fn`` would.

    Tensors, arrays, NumPy scalars and lists of numbers among the arguments are inputs, and may change their sizes.
    It is recorded again for other constant arguments, and when a variable, attribute or item that it reads changes.
    If ``fn`` reads a tensor's value, draws random numbers or changes Python state, it runs op by op instead, and
    ``explain()`` says why.

    >>> step = rk.jit(lambda x: rk.mean(x * x))
    >>> step(rk.Tensor([1.0, 3.0])).item(), step(rk.Tensor([2.0])).item(), step.traces
    (5.0, 4.0, 1)
    """
    return Compiled(fn)
