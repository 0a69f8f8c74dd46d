"""SparseAdam's step for gradients that are sparse in several axes, where only the listed elements may move.

Those axes are merged into one, so that the update sees a table and a gradient of some of its rows.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import rowkit as rk

from ._bridge import to_rowkit
from ._optimizer import Operands, State, borrow_gradient, borrow_variable, written_by


def has_mask(param: Tensor) -> bool:
    return bool(param.grad.is_sparse and param.grad.sparse_dim() > 1)


def _number_rows(grad: Tensor, order: list[int]) -> Tensor:
    """Return the row of each entry, once the sparse axes have been put in that order and merged."""
    indices = grad._indices()
    rows = torch.zeros_like(indices[0])
    for axis in order:
        ids, length = indices[axis], grad.shape[axis]
        if len(bad := ids[(ids < 0) | (ids >= length)]):
            raise IndexError(f"SparseAdam: a gradient's index is {int(bad[0])}, outside [0, {length}) for axis {axis}")
        rows = rows * length + ids
    return rows


def _borrow_masked(param: Tensor, state: State, keys: Sequence[str], copies: list[tuple[Tensor, Tensor]]) -> list[Any]:
    """Return the gradient, the parameter and its states. If the parameter has to be copied, add that to `copies`."""
    # In the order of their strides, the axes of a transposed parameter can be merged without a copy too.
    order = sorted(range(param.grad.sparse_dim()), key=param.stride, reverse=True)
    front = list(range(len(order)))
    whole = param.detach().movedim(order, front)
    tables = [whole.flatten(0, front[-1])]
    if tables[0].data_ptr() != whole.data_ptr():
        copies.append((whole, tables[0].view_as(whole)))
    for key in keys:
        if state[key].shape != param.shape:
            shapes = f"has shape {tuple(param.shape)}, but its state has {tuple(state[key].shape)}"
            raise ValueError(f"SparseAdam: a parameter {shapes}")
        tables.append(state[key].movedim(order, front).flatten(0, front[-1]))
        # A state that had to be copied keeps its new layout.
        if tables[-1].data_ptr() != state[key].data_ptr():
            state[key] = tables[-1].view_as(whole).movedim(front, order)
    rows, values = _number_rows(param.grad, order), param.grad._values()
    return [rk.RowTensor(to_rowkit(rows), to_rowkit(values), tuple(tables[0].shape)), *map(to_rowkit, tables)]


@torch.no_grad()  # type: ignore[untyped-decorator]
def borrow(params: list[Tensor], states: list[State], keys: Sequence[str]) -> Operands:
    """Convert parameters of which some have such a gradient."""
    copies: list[tuple[Tensor, Tensor]] = []
    operands = [
        _borrow_masked(param, state, keys, copies)
        if has_mask(param)
        else [borrow_gradient(param), *map(borrow_variable, [param, *(state[key] for key in keys)])]
        for param, state in zip(params, states, strict=True)
    ]
    grads, own_params, *own_states = map(list, zip(*operands, strict=True))
    return Operands(own_params, grads, own_states, *written_by(params, states, keys), copies)
