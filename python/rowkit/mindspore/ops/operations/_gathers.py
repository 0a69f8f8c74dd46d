"""Primitives that read by index."""

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices, _tracing
from ..._errors import translating_bad_ids
from ...common import Tensor
from ..primitive import Primitive, _WithoutAttributes


def _gather(
    op: Primitive, params: Tensor, indices: Tensor, axis: int | Tensor, batch_dims: int, sparse: bool
) -> Tensor:
    _checks.tensors(op.name, input_params=params, input_indices=indices)
    axis = _checks.integer_or_tensor(op.name, "axis", axis)
    params, indices = _devices.on_target(params, indices)
    sparse = sparse and axis in (0, -params.ndim)
    if sparse:
        _tracing.note_sparse_read(params)
    result = translating_bad_ids(
        rk.gather,
        params,
        indices,
        axis,
        batch_dims=batch_dims + indices.ndim if batch_dims < 0 else batch_dims,
        bounds="signed" if op._follows_cpu_kernel() else "skip",
        sparse_grad=sparse,
    )
    return wrap(Tensor, result)


class Gather(Primitive):
    """Takes the slices of ``input_params`` along ``axis`` that ``input_indices`` names. The gradient is dense.

    On the CPU target, a negative index counts from the end and any other bad index is a ``RuntimeError``. On the other
    targets, every index outside ``[0, n)`` gives zeros.
    """

    batch_dims: int

    def __init__(self, batch_dims: int = 0) -> None:
        super().__init__(type(self).__name__)
        self.add_prim_attr("batch_dims", _checks.integer(self.name, "batch_dims", batch_dims))

    def __call__(self, input_params: Tensor, input_indices: Tensor, axis: int | Tensor) -> Tensor:
        return _gather(self, input_params, input_indices, axis, self.batch_dims, sparse=False)


class GatherV2(Gather):
    """The older name of :class:`Gather`."""


class SparseGatherV2(_WithoutAttributes):
    """:class:`Gather` with a RowTensor for the gradient when ``axis`` is 0."""

    def __call__(self, input_params: Tensor, input_indices: Tensor, axis: int | Tensor) -> Tensor:
        return _gather(self, input_params, input_indices, axis, batch_dims=0, sparse=True)


class EmbeddingLookup(_WithoutAttributes):
    """Takes rows ``input_indices - offset`` of ``input_params``, and zeros for rows that it does not have.

    The gradient is a RowTensor.
    """

    def __call__(self, input_params: Tensor, input_indices: Tensor, offset: int | Tensor) -> Tensor:
        _checks.tensors(self.name, input_params=input_params, input_indices=input_indices)
        offset = _checks.integer_or_tensor(self.name, "offset", offset)
        if input_params.ndim not in (1, 2):
            raise ValueError(f"{self.name}: input_params must have 1 or 2 dimensions, not {input_params.ndim}")
        params, indices = _devices.on_target(input_params, input_indices)
        _tracing.note_sparse_read(params)
        return wrap(Tensor, rk.embedding_lookup(params, indices, offset=offset, bounds="skip"))


class GatherD(_WithoutAttributes):
    """Takes, for each place of ``index``, the element of ``x`` at that place with its position on ``dim`` replaced.

    A negative index counts from the end, and any other bad index is a ``RuntimeError``.
    """

    def __call__(self, x: Tensor, dim: int | Tensor, index: Tensor) -> Tensor:
        _checks.tensors(self.name, x=x, index=index)
        dim = _checks.integer_or_tensor(self.name, "dim", dim)
        x, index = _devices.on_target(x, index)
        return wrap(Tensor, translating_bad_ids(rk.gather_elements, x, index, dim, bounds="signed"))


class GatherNd(_WithoutAttributes):
    """Takes the slices of ``input_x`` that the tuples along the last axis of ``indices`` name.

    A bad index, negative ones included, is a ``RuntimeError``.
    """

    def __call__(self, input_x: Tensor, indices: Tensor) -> Tensor:
        _checks.tensors(self.name, input_x=input_x, indices=indices)
        input_x, indices = _devices.on_target(input_x, indices)
        return wrap(Tensor, translating_bad_ids(rk.gather_nd, input_x, indices))
