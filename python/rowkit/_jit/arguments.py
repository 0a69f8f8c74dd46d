"""A call's arguments, as the function is given them when it runs."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from .. import _core, _edges
from . import layouts
from .layouts import CONSTANT, DICT, EDGES, FOREIGN, NUMBERS, NUMPY, SEQUENCE, Layout, Leaf
from .stand_ins import ForeignStandIn, ListStandIn, NumpyStandIn, originals_in

_T = TypeVar("_T")


def _parts(layout: Layout, value: Any) -> Iterable[tuple[Layout, Any]]:
    """Return the layout and the value of each item of a sequence or a dict."""
    return zip(layout[-1], value.values() if layout[0] == DICT else value, strict=True)


def _contents(container: list[Any] | dict[Any, Any]) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class Arguments:
    """``key`` has the layouts of ``args`` and of ``kwargs``, and ``inputs`` their tensors."""

    def __init__(self, key: Layout, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: tuple[Leaf, ...]) -> None:
        self.key, self.inputs = key, inputs
        self.were_changed = False
        self._args, self._kwargs = args, kwargs
        # For each list and dict: the original, the one that the function gets, and that one's contents before the call.
        self._containers: list[tuple[Any, Any, list[Any]]] = []
        # Maps the id of each replacement to that replacement and its original.
        self._originals: dict[int, tuple[object, object]] = {}

    def constants(self) -> tuple[dict[int, object], list[object]]:
        """Return the positional arguments that are constants, by position, and the constants in all the others."""
        positional: dict[int, object] = {}
        others: list[object] = []

        def collect(layout: Layout, value: Any) -> None:
            if layout[0] == CONSTANT:
                others.append(value)
            elif layout[0] in (SEQUENCE, DICT):
                others.extend(value if layout[0] == DICT else ())
                others.append(getattr(value, "default_factory", type(value)))
                for part in _parts(layout, value):
                    collect(*part)

        for place, (layout, value) in enumerate(_parts(self.key[0], self._args)):
            if layout[0] == CONSTANT:
                positional[place] = value
            else:
                collect(layout, value)
        collect(self.key[1], self._kwargs)
        return positional, others

    def call(self, fn: Callable[..., _T], stand_ins: tuple[Leaf, ...] | None = None) -> _T:
        """Call ``fn`` with a graph's stand-ins in place of the inputs, and pass on its changes to lists and dicts.

        Without stand-ins, only lists of numbers are replaced, so that they have the same operators as in a recording.
        """
        tensors, replaces_all = iter(stand_ins or self.inputs), stand_ins is not None
        args = self._replace(self.key[0], self._args, tensors, replaces_all)
        kwargs = self._replace(self.key[1], self._kwargs, tensors, replaces_all)
        try:
            return fn(*args, **kwargs)
        finally:
            self._copy_changes_back()

    def _replace(self, layout: Layout, value: Any, tensors: Iterator[Any], replaces_all: bool) -> Any:
        tag = layout[0]
        if tag == CONSTANT:
            return value
        if tag in (SEQUENCE, DICT):
            return self._replace_items(layout, value, tensors, replaces_all)
        tensor = next(tensors)
        if tag == EDGES:
            stand_in_edges = _edges.from_parts(tensor, next(tensors), *layout[1:])
            self._originals[id(stand_in_edges)] = stand_in_edges, value
            return stand_in_edges if replaces_all else value
        if tag == NUMBERS:
            return ListStandIn.of(layout[1], tensor, value)
        if not replaces_all:
            return value
        if tag in (NUMPY, FOREIGN):
            return (NumpyStandIn if tag == NUMPY else ForeignStandIn).of(tensor, value)
        stand_in = _core.wrap(layout[1], tensor)
        if hasattr(value, "__dict__"):
            stand_in.__dict__ = vars(value)
        self._originals[id(stand_in)] = stand_in, value
        return stand_in

    def _replace_items(self, layout: Layout, container: Any, tensors: Iterator[Any], replaces_all: bool) -> Any:
        old = list(container.values() if layout[0] == DICT else container)
        new = [self._replace(part, item, tensors, replaces_all) for part, item in zip(layout[-1], old, strict=True)]
        if all(map(operator.is_, new, old)):
            given = container
        elif layout[0] == DICT:
            given = container.copy()
            for key, item in zip(container, new, strict=True):
                given[key] = item
        else:
            given = layouts.sequence(layout[1], new)
        self._originals[id(given)] = given, container
        if not isinstance(container, tuple):
            self._containers.append((container, given, _contents(given)))
        return given

    def _copy_changes_back(self) -> None:
        for container, given, before in self._containers:
            after = _contents(given)
            if len(after) == len(before) and all(map(operator.is_, after, before)):
                continue
            self.were_changed = True
            if isinstance(container, dict):
                items = {key: self._original(item) for key, item in given.items()}
                container.clear()
                for key, item in items.items():
                    container[key] = item
            else:
                container[:] = map(self._original, after)

    def _original(self, given: object) -> object:
        return self._originals[id(given)][1] if id(given) in self._originals else originals_in(given)
