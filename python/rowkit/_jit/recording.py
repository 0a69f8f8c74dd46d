"""One recorded call of a compiled function, and what decides whether it serves another."""

import inspect
import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from .. import _core
from .._columns import Array
from . import layouts
from .arguments import Arguments
from .bytecode import ANY_ATTRIBUTE
from .guards import Guards, is_plain, is_same, this_thread
from .layouts import Layout, Leaf
from .stand_ins import originals_in
from .state import State, find_state

_T = TypeVar("_T")

clock = itertools.count()


def _program_line() -> str:
    """Return the innermost line that is running outside rowkit and NumPy."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("rowkit", "numpy"):
            return f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}"
        frame = frame.f_back
    return "an unknown line"


def _tensors_over(arrays: Iterable[Array]) -> tuple[Leaf, ...]:
    """Return a tensor over the memory of each array that an op could use in place."""
    return tuple(
        _core.convert(array.view(f"u{array.itemsize}", np.ndarray), None, False)
        for array in arrays
        if array.itemsize in (1, 2, 4, 8) and array.ndim <= 8
    )


class Recording:
    """A graph with its guards and the layout of its result, or the reason why the call cannot be replayed."""

    def __init__(self, key: Layout, quick_successions: int) -> None:
        self.key = key
        self.last_used = next(clock)
        self.uses = 0
        # How many recordings in a row before this one were outdated almost at once.
        self.quick_successions = quick_successions
        # How many calls in a row have found this one outdated.
        self.misses = 0
        self.graph: _core.Graph | None = None
        self.result: Layout | None = None
        self._guards = Guards()
        self._attribute_names: set[str] = set()
        self._input_attributes: dict[int, dict[str, object]] = {}
        self._costly_arrays: list[str] = []
        self._changes_state = False
        # Whether memory ran out for the graph, so that a later call should record again.
        self._is_lost = False
        self._reason = self._place = self._unsteady = ""

    def run(self, fn: Callable[..., _T], arguments: Arguments) -> _T:
        """Call the function, and record it if a replay could be right."""
        state = find_state(fn, *arguments.constants(), arguments.inputs)
        self._guards, self._attribute_names, self._costly_arrays = state.guards, state.attributes, state.costly_arrays
        self._input_attributes = {
            place: self._attributes_of(tensor)
            for place, tensor in enumerate(arguments.inputs)
            if hasattr(tensor, "__dict__")
        }
        result = arguments.call(fn) if state.guards.graph_break else self._record(fn, arguments, state)
        state.guards.seal()
        changed = next(iter(self._changes(arguments.inputs)), None)
        self._changes_state = changed is not None
        self._reason = (
            state.guards.graph_break
            or (changed and f"it changes {changed}")
            or ("it changes a list or a dict that is an argument" if arguments.were_changed else self._reason)
        )
        if self._reason:
            self.graph = self.result = None
        if self.result is None:
            state.guards.forget_summaries(state.costly_arrays)
        converted: _T = originals_in(result)
        return converted

    def _record(self, fn: Callable[..., _T], arguments: Arguments, state: State) -> _T:
        outputs: list[Leaf] = []
        arrays = _tensors_over(state.captured_arrays.values()), _tensors_over(state.guarded_arrays.values())
        # Ctrl-C can strike at any call, so none may come between this and the try.
        graph, stand_ins = _core.begin_graph(arguments.inputs, self._note_graph_break, tuple(state.tensors), *arrays)
        try:
            this_thread.guards = state.guards
            result = arguments.call(fn, stand_ins)
            try:
                self.result = None if self._place else layouts.split_result(result, outputs, state.containers)
            except layouts.NotReplayableError as error:
                self._reason = str(error)
            try:
                problem = graph.end(tuple(outputs))
            except MemoryError:
                # The call has done its work, perhaps a step, so it must not fail now.
                graph.abandon()
                self._is_lost, self._reason = True, "memory ran out while it was recorded"
                return result
        except BaseException:
            graph.abandon()
            raise
        finally:
            this_thread.guards = None
        self.graph = graph
        if not problem and graph.result_bytes() < state.least_work:
            problem = state.too_little_work
        self._reason = "" if self._place else self._reason or problem or ""
        return result

    def _note_graph_break(self) -> None:
        self._place = _program_line()

    def _attributes_of(self, tensor: Leaf) -> dict[str, object]:
        names = self._attribute_names
        return {name: value for name, value in vars(tensor).items() if name in names or ANY_ATTRIBUTE in names}

    def _changed_input(self, inputs: tuple[Leaf, ...]) -> bool:
        for place, old in self._input_attributes.items():
            if old or vars(inputs[place]):
                new = self._attributes_of(inputs[place])
                if old.keys() != new.keys() or not all(is_same(old[name], new[name]) for name in old):
                    return True
        return False

    def _changes(self, inputs: tuple[Leaf, ...]) -> dict[str, Any]:
        return self._guards.changes() | ({"an argument's attribute": None} if self._changed_input(inputs) else {})

    def is_current(self, inputs: tuple[Leaf, ...]) -> bool:
        """Tell whether the Python state is as it was when the call began."""
        if self._changes_state or self._is_lost or (self._input_attributes and self._changed_input(inputs)):
            return False
        return self._guards.hold()

    def may_serve_again(self) -> bool:
        """Tell whether only numbers and flags have changed. If not, its guards may keep an old table alive."""
        return not (self._changes_state or self._is_lost) and all(
            is_plain(old) and label not in self._costly_arrays for label, old in self._guards.changes().items()
        )

    def note_unsteady(self, inputs: tuple[Leaf, ...]) -> None:
        """Note that calls run op by op for a while, because the state changes too often."""
        if not (self._unsteady or self._reason or self._place):
            self._unsteady = next(iter(self._changes(inputs)), "")

    def explain(self) -> str:
        """Return the nodes, or why calls run op by op."""
        if self.graph is None:
            return f"runs op by op, because {self._reason}"
        text = self.graph.explain().rstrip()
        if self._unsteady and self.misses:
            return f"runs op by op, because {self._unsteady} keeps changing; keep it in a Tensor, or make it an input"
        return f"{text} at {self._place}" if self._place else text
