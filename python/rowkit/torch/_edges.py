"""A graph's edges, and how their sort reaches the kernels.

A registered op takes only tensors, so it takes `pairs`: a private `(2, edges)` tensor whose storage carries the
`rk.Edges`. Autograd and the compilers then keep the sort for as long as they keep the tensor. A copy of it, such as
offloading makes, carries nothing, and the kernels sort its contents again.
"""

import operator
from typing import Any, Self

import torch
from torch import Tensor

import rowkit as rk

from . import _arguments
from ._bridge import to_rowkit
from ._dispatch import define

# The rows of `pairs`. An op's `end` is one of these, or None if its ids are not edges.
SOURCE, TARGET = 0, 1


def _carried_by(pairs: Tensor) -> rk.Edges | None:
    return getattr(pairs.untyped_storage(), "rowkit_edges", None)


def edges_to_rowkit(pairs: Tensor, num_sources: int, num_targets: int) -> rk.Edges:
    edges = _carried_by(pairs)
    return (
        rk.Edges(to_rowkit(pairs[SOURCE]), to_rowkit(pairs[TARGET]), num_sources, num_targets)
        if edges is None
        else edges
    )


def ids_to_rowkit(ids: Tensor, end: int | None) -> rk.Tensor:
    """Return plain ids, or one end of some edges, which then remembers its sort."""
    if end is None:
        return to_rowkit(ids)
    edges = _carried_by(ids)
    return to_rowkit(ids[end]) if edges is None else (edges.source, edges.target)[end]


def sort_edges(source: Tensor, target: Tensor, num_sources: int, num_targets: int) -> Tensor:
    edges = rk.Edges(to_rowkit(source), to_rowkit(target), num_sources, num_targets)
    # Edges that were made during inference may be trained on later.
    with torch.inference_mode(False):
        pairs = torch.stack([source.long(), target.long()])
    pairs.untyped_storage().rowkit_edges = edges
    return pairs


_call_sort_edges = define(sort_edges, lambda source, *others: source.new_empty((2, source.numel()), dtype=torch.int64))


class Edges:
    """`rowkit.Edges` for torch tensors: a checked copy of a graph's edges, which is sorted once and never changes.

    >>> import torch
    >>> from rowkit.torch import Edges
    >>> edges = Edges(*torch.tensor([[0, 0, 2], [1, 2, 1]]), 3)
    >>> len(edges), edges.target.tolist(), edges.num_targets
    (3, [1, 2, 1], 3)
    """

    def __init__(self, source: Any, target: Any, num_sources: int, num_targets: int | None = None) -> None:
        self._num_sources = _size(num_sources)
        self._num_targets = self._num_sources if num_targets is None else _size(num_targets)
        source = _arguments.ids(source)
        target = _arguments.ids(target, source)
        self._pairs = _call_sort_edges(_arguments.ids(source, target), target, self._num_sources, self._num_targets)

    @property
    def source(self) -> Tensor:
        """An int64 copy of each edge's source, in the order in which the edges were given."""
        return self._pairs[SOURCE].clone()

    @property
    def target(self) -> Tensor:
        """An int64 copy of each edge's target."""
        return self._pairs[TARGET].clone()

    @property
    def num_sources(self) -> int:
        return self._num_sources

    @property
    def num_targets(self) -> int:
        return self._num_targets

    @property
    def device(self) -> torch.device:
        return self._pairs.device

    def to(self, device: torch.device | str) -> "Edges":
        """Return these edges on a device. A module's `to` does not move the edges that it holds."""
        moved = self._pairs.to(torch.device(device))
        return (
            self if moved is self._pairs else Edges(moved[SOURCE], moved[TARGET], self._num_sources, self._num_targets)
        )

    def __len__(self) -> int:
        return int(self._pairs.shape[1])

    def __repr__(self) -> str:
        return f"Edges({len(self)} edges, num_sources={self._num_sources}, num_targets={self._num_targets})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Edges, (self.source, self.target, self._num_sources, self._num_targets)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


Edges.__module__ = "rowkit.torch"  # Pickles name the public path.


def _size(given: Any) -> int:
    """Convert NumPy's and PyTorch's integers. A compiler's symbolic size stays symbolic."""
    return given if isinstance(given, int | torch.SymInt) else operator.index(given)


def pairs_of(edges: Edges) -> Tensor:
    """Return what the registered ops take for `edges`. It must not be written to, or reach a user."""
    return edges._pairs


# ---- checked_edge_index ----


def check_edge_index(name: str, edge_index: Tensor, first_size: int, second_size: int) -> None:
    """Raise for the first edge that names a node which does not exist. Each row has a size of its own."""
    if not edge_index.numel():
        return
    sizes = first_size, second_size
    if edge_index.min() >= 0 and all(map(operator.lt, edge_index.amax(1).tolist(), sizes)):
        return
    is_bad = (edge_index < 0) | (edge_index >= torch.tensor(sizes, device=edge_index.device)[:, None])
    position, row = is_bad.t().nonzero()[0].tolist()
    node = edge_index[row, position].item()
    raise IndexError(f"{name}: edge_index[{row}, {position}] is {node}, outside [0, {sizes[row]})")


def checked_edge_index(edge_index: Tensor, first_size: int, second_size: int, name: str) -> Tensor:
    """Return an int64 copy that is safe for PyTorch's own kernels."""
    copy = edge_index.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    check_edge_index(name, copy, first_size, second_size)
    return copy


call_checked_edge_index = define(checked_edge_index, lambda ids, *others: ids.new_empty(ids.shape, dtype=torch.int64))
