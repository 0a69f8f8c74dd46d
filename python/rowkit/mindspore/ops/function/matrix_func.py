"""Matrix products and norms."""

import math
from collections.abc import Sequence
from typing import Any

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _dtypes
from ..._errors import not_provided
from ...common import Tensor
from .. import operations as P
from ..operations._elementwise import tensor_operands
from ..operations._matrices import product
from ..operations._reductions import Axes, as_axes

__all__ = ["bias_add", "bmm", "cosine_similarity", "dense", "dot", "matmul", "mm", "norm", "tensor_dot"]


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Return the matrix product of two Tensors of one dtype, with NumPy's rules for the shapes."""
    return product("matmul", input, other)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return the product of two matrices."""
    return P.MatMul()(input, mat2)


def bmm(input_x: Tensor, mat2: Tensor) -> Tensor:
    """Return the matrix products over the last two axes."""
    return P.BatchMatMul()(input_x, mat2)


def bias_add(input_x: Tensor, bias: Tensor) -> Tensor:
    """Return ``input_x`` with a vector added along axis 1."""
    return P.BiasAdd()(input_x, bias)


def dense(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return ``input @ weight.T + bias``."""
    result = product("dense", input, weight, transpose_b=True)
    return result if bias is None else P.Add()(result, bias)


def tensor_dot(x1: Tensor, x2: Tensor, axes: int | Sequence[Any]) -> Tensor:
    """Sum the products over a pair of axes or of tuples, or over the last ``axes`` of x1 and the first of x2."""
    a, b = tensor_operands("tensor_dot", x1=x1, x2=x2)
    pair = (tuple(range(-axes, 0)), tuple(range(axes))) if isinstance(axes, int) else axes
    if len(pair) != 2:
        raise ValueError(f"tensor_dot: axes must be an int or a pair, not {axes}")
    (left, left_shape, left_sums), (right, right_shape, right_sums) = map(_as_matrix, (a, b), pair)
    if left_sums != right_sums:
        raise ValueError(f"tensor_dot: the summed axes have the lengths {left_sums} in x1, but {right_sums} in x2")
    return product("tensor_dot", left, right, transpose_b=True).reshape(left_shape + right_shape)


def _as_matrix(x: rk.Tensor, axes: Axes) -> tuple[Tensor, list[int], list[int]]:
    """Return a matrix whose columns are the summed axes, the lengths of the other axes, and those of the summed."""
    summed = [_checks.axis("tensor_dot", axis, x.ndim) for axis in as_axes("tensor_dot", axes) or ()]
    kept = [axis for axis in range(x.ndim) if axis not in summed]
    rows, columns = ([x.shape[axis] for axis in group] for group in (kept, summed))
    matrix = rk.reshape(rk.transpose(x, kept + summed), (math.prod(rows), math.prod(columns)))
    return wrap(Tensor, matrix), rows, columns


def dot(input: Tensor | None = None, other: Tensor | None = None, *, x1: Any = None, x2: Any = None) -> Tensor:
    """Sum the products over the last axis of ``input`` and the last but one of ``other``, once called x1 and x2."""
    return tensor_dot(x1 if input is None else input, x2 if other is None else other, (-1, -2))


def norm(
    A: Tensor, ord: float | str | None = None, dim: Axes = None, keepdim: bool = False, *, dtype: rk.DType | None = None
) -> Tensor:
    """Return the norms of order ``ord``, by default 2, of the vectors along ``dim``, or matrices' Frobenius norms."""
    (x,) = tensor_operands("norm", A=A)
    axes, dtype = as_axes("norm", dim), dtype or x.dtype
    _checks.dtype("norm", "A", x, *_dtypes.FLOATS)
    x = _dtypes.widened(_dtypes.converted(x, dtype), rk.float32)
    is_vector = (x.ndim if axes is None else len(axes)) == 1
    if ord is None or ord == (2 if is_vector else "fro"):
        norms = rk.sqrt(rk.sum(rk.square(x), axes, keepdims=keepdim))
    elif not is_vector or isinstance(ord, str) or ord <= 0:
        raise NotImplementedError(not_provided(f"the norm of order {ord!r} of a {'vector' if is_vector else 'matrix'}"))
    elif ord == math.inf:
        norms = rk.max(rk.abs(x), axes, keepdims=keepdim)
    else:
        norms = rk.sum(rk.abs(x) ** ord, axes, keepdims=keepdim) ** (1 / ord)
    return wrap(Tensor, _dtypes.converted(norms, dtype))


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the dot products along ``dim`` over the products of the norms, or over ``eps`` if that is larger."""
    lengths = P.Maximum()(norm(x1, dim=dim) * norm(x2, dim=dim), eps)
    return P.ReduceSum()(x1 * x2, dim) / lengths
