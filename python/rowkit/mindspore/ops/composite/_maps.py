"""Applies a function, which may be chosen by its arguments' types, to each item of a tuple."""

from collections.abc import Callable
from typing import Any, TypeVar

import rowkit as rk

from ... import _checks

_Function = TypeVar("_Function", bound=Callable[..., Any])

_TYPES: dict[str, Callable[[object], bool]] = {
    "Tensor": lambda value: isinstance(value, rk.Tensor),
    "RowTensor": lambda value: isinstance(value, rk.RowTensor),
    "Number": lambda value: isinstance(value, int | float),
    "Bool": lambda value: isinstance(value, bool),
    "Int": lambda value: isinstance(value, int) and not isinstance(value, bool),
    "Float": lambda value: isinstance(value, float),
    "String": lambda value: isinstance(value, str),
    "Tuple": lambda value: isinstance(value, tuple),
    "List": lambda value: isinstance(value, list),
    "Function": callable,
    "None": lambda value: value is None,
}


class MultitypeFuncGraph:
    """A function with a definition for each combination of types. A single definition serves all, as in MindSpore."""

    def __init__(self, name: str, read_value: bool = False) -> None:
        self.name = name
        self.entries: list[tuple[tuple[str, ...], Callable[..., Any]]] = []

    def register(self, *type_names: str) -> Callable[[_Function], _Function]:
        """Return a decorator that adds the definition for those types, such as ``"Number"`` and ``"Tensor"``."""
        for name in type_names:
            _checks.choice(self.name, "each type", name, tuple(_TYPES))

        def add(fn: _Function) -> _Function:
            self.entries.append((type_names, fn))
            return fn

        return add

    def __call__(self, *args: Any) -> Any:
        """Call the first definition that fits."""
        for names, fn in self.entries:
            fits = len(names) == len(args) and all(_TYPES[name](arg) for name, arg in zip(names, args, strict=True))
            if fits or len(self.entries) == 1:
                return fn(*args)
        raise ValueError(f"{self.name} has no definition for ({', '.join(type(arg).__name__ for arg in args)})")


class Map:
    """Calls a function on the items of tuples or lists side by side, and gives a tuple.

    The function is ``ops`` or else the call's first argument. ``reverse`` makes the calls from the last item back.
    """

    def __init__(self, ops: Callable[..., Any] | None = None, reverse: bool = False) -> None:
        self.ops = ops
        self.reverse = _checks.flag(type(self).__name__, "reverse", reverse)

    def __call__(self, *args: Any) -> Any:
        """Return the results in the items' order."""
        return self._over(args[0], args[1:]) if self.ops is None else self._over(self.ops, args)

    def _over(self, fn: Callable[..., Any], sequences: tuple[Any, ...]) -> Any:
        if len({len(sequence) for sequence in sequences}) != 1:
            raise ValueError(f"{type(self).__name__}: give one or more sequences of the same length")
        step = -1 if self.reverse else 1
        return tuple(self._at(fn, items) for items in list(zip(*sequences, strict=True))[::step])[::step]

    def _at(self, fn: Callable[..., Any], items: tuple[Any, ...]) -> Any:
        return fn(*items)


class HyperMap(Map):
    """A :class:`Map` that goes into nested tuples and lists, and calls the function on whatever is neither."""

    def _over(self, fn: Callable[..., Any], sequences: tuple[Any, ...]) -> Any:
        return super()._over(fn, sequences) if isinstance(sequences[0], tuple | list) else fn(*sequences)

    def _at(self, fn: Callable[..., Any], items: tuple[Any, ...]) -> Any:
        return self._over(fn, items)
