"""rowkit's indexing ops on torch tensors, with autograd. Arguments and errors are those of their namesakes in `rowkit`.

A write to `out` bumps its version, and is differentiable as `out.copy_(result)` is.
"""

from collections.abc import Callable as _Callable
from typing import Any as _Any

import torch as _torch
from torch import Tensor as _Tensor

import rowkit as _rk

from . import (
    _aggregate,
    _arguments,
    _bridge,
    _dispatch,
    _dots,
    _edges,
    _elements,
    _indexing,
    _quantized,
    _segments,
    _tables,
    _unique,
)

__all__ = [
    "aggregate", "embedding_bag", "gather", "gather_dot", "gather_elements", "index_add", "one_hot", "scatter",
    "scatter_elements", "segment_argmax", "segment_argmin", "segment_reduce", "segment_softmax", "unique",
]  # fmt: skip


def _deliver(name: str, result: _Tensor, out: _Tensor | None) -> _Tensor:
    if out is None:
        return result
    if not isinstance(out, _Tensor):
        raise TypeError(f"{name}: out must be a torch.Tensor, not {type(out).__name__}")
    if out.dtype != result.dtype:
        raise TypeError(f"{name}: out is {out.dtype}, but the result is {result.dtype}")
    if out.shape != result.shape:
        raise ValueError(f"{name}: out has shape {tuple(out.shape)}, but the result has {tuple(result.shape)}")
    if out.device != result.device:
        raise ValueError(f"{name}: out is on {out.device}, but the result is on {result.device}")
    _dispatch.check_before_pytorch(out)
    return out.copy_(result)


def _can_write_directly(out: _Tensor | None, *inputs: _Tensor) -> bool:
    """Whether rowkit may write `out` itself, which in place costs nothing for the rows that it leaves alone."""
    if out is None or _torch.compiler.is_compiling() or _dispatch.is_transformed():
        return False
    tensors = out, *inputs
    return (
        not _torch._C._len_torch_dispatch_stack()
        and all(type(tensor) in _dispatch.PLAIN_TYPES and not tensor.is_meta for tensor in tensors)
        and not (_torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))
        and not out.is_neg()
        and (_torch.is_inference_mode_enabled() or not out.is_inference())
    )


def _write(op: _Callable[..., _Any], out: _Tensor, inputs: tuple[_Tensor, ...], **options: _Any) -> _Tensor:
    with _bridge.on_stream(out.device):
        op(*map(_bridge.to_rowkit, inputs), out=_bridge.to_rowkit(out), **options)
    _torch.autograd.graph.increment_version(out)
    return out


def gather(
    x: _Tensor | _rk.QuantizedTable,
    ids: _Any,
    axis: int = 0,
    *,
    batch_dims: int = 0,
    bounds: str = "raise",
    sparse_grad: bool = False,
    out: _Tensor | None = None,
) -> _Tensor:
    """The slices of `x` that `ids` name. On axis 0, `sparse_grad` makes the gradient a sparse tensor.

    Here and in `gather_dot` and `embedding_bag`, a table may be a `rowkit.QuantizedTable`, whose rows are float32.

    >>> gather(_torch.tensor([10, 20, 30]), [2, 7], bounds="skip").tolist()
    [30, 0]
    """
    if isinstance(x, _rk.QuantizedTable):
        if axis not in (0, -2) or batch_dims:
            raise ValueError("gather: a quantised table gives only whole rows, so axis and batch_dims must be 0")
        return _deliver("gather", _quantized.look_up(x, ids, bounds), out)
    x = _arguments.data(x)
    sparse = bool(sparse_grad) and axis in (0, -x.dim())
    return _deliver("gather", _indexing.call_gather(x, _arguments.ids(ids, x), axis, batch_dims, bounds, sparse), out)


def gather_elements(
    x: _Tensor, ids: _Any, axis: int = 0, *, bounds: str = "raise", out: _Tensor | None = None
) -> _Tensor:
    """One element of `x` for each id, as `torch.gather` gives.

    >>> gather_elements(_torch.tensor([[1, 2], [3, 4]]), [[1, 0]]).tolist()
    [[3, 2]]
    """
    x = _arguments.data(x)
    return _deliver("gather_elements", _elements.call_gather_elements(x, _arguments.ids(ids, x), axis, bounds), out)


def gather_dot(
    a: _Tensor | _rk.QuantizedTable,
    a_ids: _Any,
    b: _Tensor | _rk.QuantizedTable,
    b_ids: _Any,
    *,
    bounds: str = "raise",
    sparse_grad: bool = False,
) -> _Tensor:
    """The dot products of the rows of `a` and `b` that the ids name. `sparse_grad` makes both gradients sparse.

    >>> table = _torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> gather_dot(table, [0], table, [0, 1]).tolist()
    [5.0, 11.0]
    """
    if isinstance(a, _rk.QuantizedTable):
        a, a_ids = _quantized.as_float_table(a, a_ids, bounds)
    if isinstance(b, _rk.QuantizedTable):
        b, b_ids = _quantized.as_float_table(b, b_ids, bounds)
    a, b = _arguments.data(a), _arguments.data(b)
    return _dots.call_gather_dot(a, _arguments.ids(a_ids, a), b, _arguments.ids(b_ids, b), bounds, bool(sparse_grad))


def embedding_bag(
    table: _Tensor | _rk.QuantizedTable,
    ids: _Any,
    offsets: _Any = None,
    *,
    mode: str = "sum",
    weights: _Any = None,
    padding_id: int | None = None,
    bounds: str = "raise",
    dtype: _torch.dtype | None = None,
    sparse_grad: bool = False,
    out: _Tensor | None = None,
) -> _Tensor:
    """A row for each bag. `offsets` ends with `len(ids)`, and `sparse_grad` makes the table's gradient sparse.

    `dtype` is the result's float type, into which a table of integers is pooled too.

    >>> embedding_bag(_torch.tensor([[1.0], [2.0], [4.0]]), [0, 2, 1], [0, 2, 2, 3]).tolist()
    [[5.0], [0.0], [2.0]]
    """
    dtype = _arguments.dtype(dtype)
    if isinstance(table, _rk.QuantizedTable):
        bags = _quantized.pool(table, ids, offsets, weights, mode, padding_id, bounds, dtype)
        return _deliver("embedding_bag", bags, out)
    table = _arguments.data(table)
    offsets = None if offsets is None else _arguments.ids(offsets, table)
    weights = None if weights is None else _arguments.weights(weights, table, dtype)
    options = mode, padding_id, bounds, dtype, False, bool(sparse_grad)
    bags = _tables.call_bag(table, _arguments.ids(ids, table), offsets, weights, *options)
    return _deliver("embedding_bag", bags, out)


def one_hot(
    ids: _Any,
    depth: int,
    on_value: _Any = 1,
    off_value: _Any = 0,
    *,
    axis: int = -1,
    dtype: _torch.dtype = _torch.float32,
    bounds: str = "raise",
    out: _Tensor | None = None,
) -> _Tensor:
    """`on_value` where a new axis of length `depth` is at the id, and `off_value` elsewhere. It has no gradient.

    >>> one_hot([2, 0], 3, dtype=_torch.int8).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    on, off = (_arguments.scalar("one_hot", value, _arguments.dtype(dtype)) for value in (on_value, off_value))
    return _deliver("one_hot", _indexing.call_one_hot(_arguments.ids(ids), depth, on, off, axis, bounds), out)


def index_add(
    x: _Tensor, ids: _Any, y: _Any, axis: int = 0, *, bounds: str = "raise", out: _Tensor | None = None
) -> _Tensor:
    """`x` with the slices of `y` added where `ids` say. `out=x` works in place.

    >>> index_add(_torch.zeros(3), [1, 1], [2, 3]).tolist()
    [0.0, 5.0, 0.0]
    """
    x = _arguments.data(x)
    inputs = x, _arguments.ids(ids, x), _arguments.values(y, x)
    if _can_write_directly(out, *inputs):
        return _write(_rk.index_add, out, inputs, axis=axis, bounds=bounds)
    return _deliver("index_add", _indexing.call_index_add(*inputs, axis, bounds), out)


def scatter(
    x: _Tensor,
    ids: _Any,
    y: _Any,
    axis: int = 0,
    *,
    reduce: str = "set",
    bounds: str = "raise",
    out: _Tensor | None = None,
) -> _Tensor:
    """`x` with the slices of `y` put where `ids` say, by "set", "sum", "prod", "min" or "max". `out=x` works in place.

    >>> scatter(_torch.zeros(3), [1, 1], [3, 2], reduce="max").tolist()
    [0.0, 3.0, 0.0]
    """
    x = _arguments.data(x)
    ids, y = _arguments.ids(ids, x), _arguments.values(y, x)
    if _can_write_directly(out, x, ids, y):
        return _write(_rk.scatter, out, (x, ids, y), axis=axis, reduce=reduce, bounds=bounds)
    if out is x and reduce in _indexing.PRODUCTS:
        _dispatch.check_before_pytorch(x)
        x = _torch.clone(x)
    return _deliver("scatter", _indexing.call_scatter(x, ids, y, axis, reduce, bounds), out)


def scatter_elements(
    x: _Tensor,
    ids: _Any,
    y: _Any,
    axis: int = 0,
    *,
    reduce: str = "set",
    bounds: str = "raise",
    out: _Tensor | None = None,
) -> _Tensor:
    """`x` with each element of `y` put where its id says, by any of `scatter`'s rules. `out=x` works in place.

    >>> scatter_elements(_torch.zeros(2, 2), [[1, 0]], [[5, 6]]).tolist()
    [[0.0, 6.0], [5.0, 0.0]]
    """
    x = _arguments.data(x)
    ids, y = _arguments.ids(ids, x), _arguments.values(y, x)
    if _can_write_directly(out, x, ids, y):
        return _write(_rk.scatter_elements, out, (x, ids, y), axis=axis, reduce=reduce, bounds=bounds)
    if out is x and _elements.needs_values(reduce):
        _dispatch.check_before_pytorch(x)
        x = _torch.clone(x)
    return _deliver("scatter_elements", _elements.call_scatter_elements(x, ids, y, axis, reduce, bounds), out)


def segment_reduce(
    y: _Tensor, ids: _Any, num_segments: int, *, reduce: str = "sum", bounds: str = "raise", out: _Tensor | None = None
) -> _Tensor:
    """The "sum", "mean", "min", "max", "logsumexp" or "std" of the slices of `y` that share an id.

    Here and in the other segment functions, `ids` may be an `Edges`, which stands for its targets.

    >>> segment_reduce(_torch.tensor([1.0, 2.0, 4.0]), [0, 2, 2], 3, reduce="mean").tolist()
    [1.0, 0.0, 3.0]
    """
    y = _arguments.data(y)
    ids, end = _segments.segments_of(ids, y)
    if end is None and reduce not in _segments.CURVED:
        segments = _indexing.call_segment_reduce(y, ids, num_segments, reduce, bounds)
    else:
        segments = _segments.call_reduce(y, ids, end, num_segments, bounds, reduce)
    return _deliver("segment_reduce", segments, out)


def segment_softmax(y: _Tensor, ids: _Any, num_segments: int, *, bounds: str = "raise") -> _Tensor:
    """The softmax over the slices of `y` that share an id, in the shape of `y`.

    >>> segment_softmax(_torch.tensor([3.0, 1.0, 3.0]), [0, 1, 0], 2).tolist()
    [0.5, 1.0, 0.5]
    """
    y = _arguments.data(y)
    return _segments.call_softmax(y, *_segments.segments_of(ids, y), num_segments, bounds)


def segment_argmax(y: _Tensor, ids: _Any, num_segments: int, *, bounds: str = "raise") -> _Tensor:
    """The position of each segment's first largest element, or -1 if the segment is empty.

    >>> segment_argmax(_torch.tensor([1.0, 2.0, 4.0]), [0, 2, 2], 3).tolist()
    [0, -1, 2]
    """
    y = _arguments.data(y).detach()
    return _segments.call_winners(y, *_segments.segments_of(ids, y), num_segments, bounds, True)


def segment_argmin(y: _Tensor, ids: _Any, num_segments: int, *, bounds: str = "raise") -> _Tensor:
    """The position of each segment's first smallest element, or -1 if the segment is empty.

    >>> segment_argmin(_torch.tensor([1.0, 2.0, 4.0]), [0, 2, 2], 3).tolist()
    [0, -1, 1]
    """
    y = _arguments.data(y).detach()
    return _segments.call_winners(y, *_segments.segments_of(ids, y), num_segments, bounds, False)


def aggregate(x: _Tensor, edges: _edges.Edges, *, weights: _Any = None, reduce: str = "sum") -> _Tensor:
    """For each target, the reduction of its sources' rows of `x`, each times its edge's weight. No message is stored.

    >>> from rowkit.torch import Edges
    >>> aggregate(_torch.tensor([[1.0], [2.0]]), Edges([0, 1, 1], [1, 1, 0], 2), weights=[10, 1, 3]).tolist()
    [[6.0], [12.0]]
    """
    if not isinstance(edges, _edges.Edges):
        raise TypeError(f"aggregate: edges must be a rowkit.torch.Edges, not {type(edges).__name__}")
    x = _arguments.data(x)
    if weights is not None and not isinstance(weights, _Tensor):
        weights = _arguments.values(weights, x)
    return _aggregate.call_aggregate(x, weights, _edges.pairs_of(edges), edges.num_sources, edges.num_targets, reduce)


def unique(x: _Tensor, *, return_inverse: bool = False, return_counts: bool = False, sorted: bool = True) -> _Any:
    """The distinct elements of `x`, then the inverse and the counts if they are asked for. It has no gradient.

    >>> [part.tolist() for part in unique(_torch.tensor([7, 2, 7]), return_counts=True, sorted=False)]
    [[7, 2], [2, 1]]
    """
    found = _unique.call_unique(_arguments.data(x).detach(), bool(return_inverse), bool(return_counts), bool(sorted))
    return tuple(found) if return_inverse or return_counts else found[0]
