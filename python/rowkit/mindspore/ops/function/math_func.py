"""Functions that add by index."""

from ...common import Tensor
from ..operations import IndexAdd

__all__ = ["index_add"]


def index_add(
    x: Tensor, indices: Tensor, y: Tensor, axis: int, use_lock: bool = True, check_index_bound: bool = True
) -> Tensor:
    """Add ``y`` to slices ``indices`` of ``x`` in place, and return a snapshot of ``x``; see ``IndexAdd``."""
    return IndexAdd(axis, use_lock, check_index_bound)(x, indices, y)
