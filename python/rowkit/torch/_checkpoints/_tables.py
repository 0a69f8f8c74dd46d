"""Hands PyTorch's tensors and keyed weights to a checkpoint, in place."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import Tensor

import rowkit as rk
from rowkit.extend import CheckpointTable

from .._bridge import to_rowkit, to_torch
from .._keyed import KeyedState, KeyedWeight

Member: TypeAlias = Tensor | KeyedState


def is_reachable(tensor: Tensor) -> bool:
    """Whether rowkit can read and write a tensor where it is."""
    is_lazy = tensor.is_neg() or tensor.is_conj()
    return bool(tensor.layout is torch.strided and (tensor.is_cpu or tensor.is_cuda) and not is_lazy)


def is_foreign(dtype: torch.dtype) -> bool:
    """Whether rowkit lacks a dtype. Complex numbers are stored as pairs, and 8-bit floats as bytes."""
    return bool(dtype.is_complex or (dtype.is_floating_point and dtype.itemsize == 1))


def _borrow(member: Member) -> rk.Tensor | rk.KeyedTable:
    if isinstance(member, KeyedWeight | KeyedState):
        return member.table
    tensor = member.detach()
    if not is_reachable(tensor):
        # torch.optim.SGD keeps a sparse momentum for a sparse gradient, and goes on just as well from a dense one.
        tensor = tensor.to_dense().cpu().resolve_conj().resolve_neg()
    if is_foreign(tensor.dtype):
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor.view(torch.uint8)
    return to_rowkit(tensor)


def _version_of(member: Member) -> Hashable:
    if isinstance(member, KeyedWeight | KeyedState):
        return id(member.table)
    return id(member), member.data_ptr(), None if member.is_inference() else member._version


@dataclass
class Table:
    """A tensor or a keyed weight, and the optimizer states that have a row for each of its rows."""

    rows: Tensor
    block: tuple[int, int] | None
    states: dict[str, Member] = field(default_factory=dict)

    def borrow(self, *, is_lasting: bool = True) -> CheckpointTable:
        """Unless the table `is_lasting`, it was made for one load, and is not kept after that."""
        weight, members = self.rows, [self.rows, *self.states.values()]
        # No other table has this token for its version, so the next one of this name is loaded whole.
        token = object()
        version = (lambda: tuple(map(_version_of, members))) if is_lasting else lambda: token
        is_spread = isinstance(weight, KeyedWeight) and weight.ranks is not None
        owns = (lambda keys: to_rowkit(weight.owns(to_torch(keys)))) if is_spread else None
        states = {name: _borrow(state) for name, state in self.states.items()}
        return CheckpointTable(_borrow(weight), states, self.block, owns, version)

    def mark_written(self) -> None:
        members = [self.rows, *self.states.values()]
        torch.autograd.graph.increment_version([each for each in members if isinstance(each, Tensor)])
