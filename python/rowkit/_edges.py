"""The edges of a graph, checked and sorted once."""

import operator
from typing import Any, SupportsIndex, final

from . import _core
from ._tensors import Tensor
from ._types import TensorLike


@final
class Edges:
    """Edge ``i`` goes from node ``source[i]`` to node ``target[i]``. ``num_targets=None`` means ``num_sources``.

    The ids are copied and checked once. ``aggregate`` and the segment functions then never sort them again.

    >>> edges = rk.Edges([0, 1, 2], [1, 1, 0], 3)
    >>> rk.aggregate([[1.0], [2.0], [4.0]], edges).tolist()
    [[4.0], [3.0], [0.0]]
    """

    __module__ = "rowkit"
    __slots__ = ("_parts",)
    _parts: tuple[Tensor, Tensor, int, int]  # in the order of the constructor's arguments; the extension reads them

    def __init__(
        self,
        source: TensorLike,
        target: TensorLike,
        num_sources: SupportsIndex,
        num_targets: SupportsIndex | None = None,
    ) -> None:
        num_targets = num_sources if num_targets is None else num_targets
        source, target = _core.new_edges(source, target, num_sources, num_targets)
        self._parts = source, target, operator.index(num_sources), operator.index(num_targets)

    @property
    def source(self) -> Tensor:
        """Where each edge starts, as read-only int64."""
        return self._parts[0]

    @property
    def target(self) -> Tensor:
        """Where each edge ends, as read-only int64."""
        return self._parts[1]

    @property
    def num_sources(self) -> int:
        """The number of rows that ``aggregate`` takes."""
        return self._parts[2]

    @property
    def num_targets(self) -> int:
        """The number of rows that ``aggregate`` gives."""
        return self._parts[3]

    @property
    def device(self) -> str:
        """Where the ids are."""
        return self.source.device

    def to(self, device: str) -> "Edges":
        """Return the edges on that device, or these very ones if they are already there."""
        source = self.source.to(device)
        if source.device == self.device:
            return self
        return Edges(source, self.target.to(device), self.num_sources, self.num_targets)

    def reverse(self) -> "Edges":
        """Return the edges with their ends swapped. They share their memory and their sorted orders with these."""
        return from_parts(self.target, self.source, self.num_targets, self.num_sources)

    def __len__(self) -> int:
        return len(self.source)

    def __repr__(self) -> str:
        counts = f"num_sources={self.num_sources}, num_targets={self.num_targets}"
        return f"Edges({len(self)} edges, {counts}, device={self.device!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Edges, self._parts


def from_parts(source: Tensor, target: Tensor, num_sources: int, num_targets: int) -> Edges:
    """Return edges over the tensors of other edges."""
    edges = object.__new__(Edges)
    edges._parts = source, target, num_sources, num_targets
    return edges
