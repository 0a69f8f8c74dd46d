"""Cells that hold a sequence of Cells."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from ..cell import Cell

__all__ = ["CellList", "SequentialCell"]


class _Sequence(Cell):
    """Its members are named after their positions, unless they were given names."""

    def __init__(self, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self._keys: list[str] = []

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Cell]:
        return (self[place] for place in range(len(self)))

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._cell_members[self._keys[index]]
        # The members keep their Parameters' names, which belong to the whole sequence.
        part = SequentialCell() if isinstance(self, SequentialCell) else CellList()
        part._keys = self._keys[index]
        part._cell_members.update({key: self._cell_members[key] for key in part._keys})
        return part

    def __setitem__(self, index: int, cell: Cell) -> None:
        self._put(self._keys[index], cell, self._prefix())

    def append(self, cell: Cell) -> None:
        """Add a Cell at the end."""
        self._add(str(len(self)), cell)

    def _add(self, key: str, cell: Cell) -> None:
        if key in self._keys:
            raise KeyError(f"{type(self).__name__} already has a member called {key!r}")
        self._put(key, cell, self._prefix())
        self._keys.append(key)

    def _put(self, key: str, cell: Cell, prefix: str) -> None:
        if not isinstance(cell, Cell):
            raise TypeError(f"{type(self).__name__}: each member must be a Cell, not {type(cell).__name__}")
        self._cell_members[key] = cell
        if self._cell_auto_prefix:
            cell.update_parameters_name(f"{prefix}{key}.")

    def _prefix(self) -> str:
        """Return what the Cells above have put before the names of the members' Parameters."""
        for path, parameter in self.parameters_and_names():
            if parameter.name.endswith(path):
                return parameter.name.removesuffix(path)
        return ""


class SequentialCell(_Sequence):
    """Calls each Cell on the result of the one before. It takes Cells, a list of them, or a dict of them by name."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        cells = args[0] if len(args) == 1 and isinstance(args[0], list | dict) else args
        for key, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            self._add(str(key), cell)

    def construct(self, input_data: Any) -> Any:
        """Return the last Cell's result."""
        for cell in self:
            input_data = cell(input_data)
        return input_data


class CellList(_Sequence):
    """A list of Cells, whose Parameters belong to the Cell that holds the list."""

    def __init__(self, cells: Iterable[Cell] = (), *, auto_prefix: bool = True) -> None:
        super().__init__(auto_prefix)
        self.extend(cells)

    def extend(self, cells: Iterable[Cell]) -> Self:
        """Add Cells at the end."""
        for cell in list(cells):
            self.append(cell)
        return self

    __iadd__ = extend

    def insert(self, index: int, cell: Cell) -> None:
        """Add a Cell before position ``index``."""
        prefix, cells = self._prefix(), list(self)
        cells.insert(index, cell)
        self.append(cell)
        for key, member in zip(self._keys, cells, strict=True):
            self._put(key, member, prefix)
