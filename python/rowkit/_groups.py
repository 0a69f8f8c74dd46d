"""The three forms in which a program names several tensors: one alone, a sequence, or a dict."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ._core import Dense
from ._interchange import is_array
from ._keyed import KeyedTable
from ._tensors import Tensor

Variable: TypeAlias = Tensor | KeyedTable
Tensors: TypeAlias = Variable | Iterable[Variable] | Mapping[Any, Variable]


class Group:
    """Tensors in order, and the form that they came in."""

    def __init__(self, given: object, role: str) -> None:
        self._is_single = isinstance(given, Dense | KeyedTable)
        self._keys: tuple[Hashable, ...] | None = tuple(given) if isinstance(given, Mapping) else None
        if isinstance(given, Mapping):
            given = given.values()
        is_many = isinstance(given, Iterable) and not isinstance(given, Dense | str) and not is_array(given)
        self.tensors: tuple[Variable, ...] = tuple(given) if is_many else (given,)  # type: ignore[arg-type, assignment]
        for tensor in self.tensors:
            if not isinstance(tensor, Dense | KeyedTable):
                raise TypeError(
                    f"{role} must be a Tensor, or a sequence or dict of them, but has a {type(tensor).__name__}"
                )

    def names(self) -> list[str]:
        """Return each tensor's key, or its place if they did not come in a dict."""
        return [str(key) for key in (range(len(self.tensors)) if self._keys is None else self._keys)]

    def mirror(self, items: tuple[Any, ...]) -> Any:
        """Return one item for each tensor, in the form that the tensors came in."""
        if self._keys is not None:
            return dict(zip(self._keys, items, strict=True))
        return items[0] if self._is_single else items

    def match(self, items: Any, role: str) -> tuple[Any, ...]:
        """Undo ``mirror``."""
        if self._is_single:
            return (items,)
        if self._keys is None:
            if not isinstance(items, Sequence):
                raise TypeError(f"{role} must be a sequence, like the parameters, not {type(items).__name__}")
            return tuple(items)
        if not isinstance(items, Mapping):
            raise TypeError(f"{role} must be a dict, like the parameters, not {type(items).__name__}")
        if items.keys() != set(self._keys):
            raise ValueError(f"{role} has the keys {list(items)}, but the parameters have {list(self._keys)}")
        return tuple(items[key] for key in self._keys)
