"""What a front needs beyond ``rowkit`` itself, to give rowkit another library's API. Programs rarely need it.

>>> from rowkit import extend
>>> class Meters(rk.Tensor): ...
>>> extend.wrap(Meters, rk.ones(2) + 1)
Meters([2., 2.], dtype=float32)
"""

from typing import Any, ClassVar, TypeVar

import numpy as np

from . import _core
from ._allocators import using_allocator
from ._atomic import replacing
from ._core import (
    borrow_torch_group,
    carries_gradient,
    count_oldest,
    count_waiting,
    erase_oldest,
    fill_torch_counts,
    from_capsule,
    from_torch,
    is_recording,
    read_torch_counts,
    rows_from_torch,
    rows_to_torch,
    to_capsule,
    to_torch,
    wrap,
)
from ._edges import Edges
from ._files.checkpoints import CheckpointFolder, CheckpointPlan, CheckpointTable, SavedCheckpoint
from ._files.mapping import load_mapped
from ._files.snapshot import unchanging
from ._interchange import is_array
from ._interrupts import deferring_interrupts
from ._jit import Compiled, layouts
from ._jit.guards import break_graph, guarded, moves
from ._keyed import copy_keyed
from ._quantized import QuantizedTable, from_packed
from ._tensors import RowTensor, Tensor
from ._torch_tensors import check_torch_storage
from ._update import update_groups

__all__ = [
    "CheckpointFolder", "CheckpointPlan", "CheckpointTable", "SavedCheckpoint",
    "TensorJit", "borrow_torch_group", "break_graph", "carries_gradient", "check_torch_storage", "copy_keyed",
    "count_oldest", "count_waiting", "deferring_interrupts", "erase_oldest", "fill_torch_counts", "from_capsule",
    "from_packed", "from_torch", "guarded", "is_array", "is_recording", "load_mapped", "move", "new_variable",
    "packed_rows",     "read_torch_counts", "replacing", "rows_from_torch", "rows_to_torch", "to_capsule", "to_torch",
    "unchanging", "update_groups", "using_allocator", "wrap",
]  # fmt: skip

_T = TypeVar("_T")


def move(tensor: Tensor, device: str) -> None:
    """Move this very object to a device. Every compiled function is then recorded again on its next call."""
    moves["count"] += 1
    _core.move(tensor, device)


def new_variable(tensor: Tensor) -> Tensor:
    """Return a view of a whole tensor that can be in ``wrt`` while ``fn`` also uses the tensor, as a constant."""
    return _core.separate(Tensor.__getitem__(tensor, ...))


def packed_rows(table: QuantizedTable) -> Tensor:
    """Return the uint8 rows of a quantised table, without a copy. ``from_packed`` is the way back."""
    return table._parts[0]


class TensorJit(Compiled[_T]):
    """``jit``, but only Tensors, RowTensors and Edges are inputs: numbers, their lists and NumPy arrays are constants.

    A subclass may name ``captured`` classes of tensors, which are constants too and so stay the same variables for a
    gradient that is taken inside, and the ``index_error`` that a replay raises for a bad id.
    """

    captured: ClassVar[tuple[type, ...]] = ()
    index_error: ClassVar[type[Exception]] = IndexError

    def _split(self, value: Any, leaves: list[layouts.Leaf]) -> layouts.Layout:
        if isinstance(value, self.captured):
            # The id comes first, so that comparing two keys never reaches the elementwise ==.
            return layouts.CONSTANT, id(value), value
        if isinstance(value, Tensor | RowTensor):
            leaves.append(value)
            return layouts.TENSOR, type(value)
        if isinstance(value, Edges):
            return layouts.split_arguments(value, leaves)
        if layouts.is_sequence(value):
            return layouts.SEQUENCE, type(value), tuple([self._split(item, leaves) for item in value])
        if isinstance(value, dict):
            items = tuple([self._split(item, leaves) for item in value.values()])
            return layouts.DICT, type(value), tuple(map(layouts.exact, value)), items
        if isinstance(value, tuple | list):
            return layouts.CONSTANT, type(value), tuple(map(id, value)), tuple(value)
        if isinstance(value, np.ndarray | np.generic):
            return layouts.CONSTANT, type(value), value.dtype, value.shape, value.tobytes()
        return layouts.CONSTANT, layouts.exact(value)

    def _replay(self, graph: _core.Graph, inputs: tuple[layouts.Leaf, ...]) -> tuple[layouts.Leaf, ...]:
        try:
            return graph.replay(inputs)
        except IndexError as error:
            raise self.index_error(*error.args) from None
