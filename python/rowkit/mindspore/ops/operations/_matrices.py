"""The primitives of a dense layer."""

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks
from ...common import Tensor
from ..primitive import Primitive
from ._elementwise import tensor_operands


def product(owner: str, a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """Return the matrix product of two Tensors of one dtype, either of which may have its last two axes swapped."""
    left, right = tensor_operands(owner, input=a, other=b)
    _checks.dtype(owner, "the second operand", right, left.dtype)
    return wrap(Tensor, rk.matmul(_swapped(left) if transpose_a else left, _swapped(right) if transpose_b else right))


def _swapped(x: rk.Tensor) -> rk.Tensor:
    return x if x.ndim < 2 else rk.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def along_channels(values: rk.Tensor, ndim: int) -> rk.Tensor:
    """Return a vector as a view that broadcasts along axis 1 of a tensor of rank ``ndim``."""
    return values[(slice(None), *[None] * (ndim - 2))]


def check_channels(owner: str, name: str, x: rk.Tensor, values: rk.Tensor, axis: int = 1) -> None:
    """Raise ``ValueError`` unless ``values`` is a vector as long as an axis of ``x``. It reads no size."""
    if x.ndim < 2:
        raise ValueError(f"{owner}: the input must have at least 2 dimensions, not {x.ndim}")
    _checks.rank(owner, name, values, 1)
    axis_alone = tuple(slice(None if at == axis else 0) for at in range(x.ndim))
    spread = values[tuple(slice(None) if at == axis else None for at in range(x.ndim))]
    _checks.same_shape(
        f"{owner}: {name} must be as long as axis {axis} of the input", x[axis_alone], spread[axis_alone]
    )


class _Product(Primitive):
    transpose_a: bool
    transpose_b: bool

    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        super().__init__(type(self).__name__)
        self.add_prim_attr("transpose_a", _checks.flag(self.name, "transpose_a", transpose_a))
        self.add_prim_attr("transpose_b", _checks.flag(self.name, "transpose_b", transpose_b))


class MatMul(_Product):
    """The product of two matrices of one dtype."""

    def __call__(self, input: Tensor, mat2: Tensor) -> Tensor:
        _checks.tensors(self.name, input=input, mat2=mat2)
        _checks.rank(self.name, "input", input, 2)
        _checks.rank(self.name, "mat2", mat2, 2)
        return product(self.name, input, mat2, self.transpose_a, self.transpose_b)


class BatchMatMul(_Product):
    """The matrix products over the last two axes. The other axes broadcast."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        _checks.tensors(self.name, x=x, y=y)
        if min(x.ndim, y.ndim) < 2:
            raise ValueError(f"{self.name}: x and y must have at least 2 dimensions, not {x.ndim} and {y.ndim}")
        return product(self.name, x, y, self.transpose_a, self.transpose_b)


class BiasAdd(Primitive):
    """Adds a vector of the same dtype along axis 1 or, with ``"NHWC"``, along the last axis."""

    data_format: str

    def __init__(self, data_format: str = "NCHW") -> None:
        super().__init__("BiasAdd")
        formats = ("NCHW", "NHWC", "NCDHW")
        self.add_prim_attr("data_format", _checks.choice(self.name, "data_format", data_format, formats))

    def __call__(self, input_x: Tensor, bias: Tensor) -> Tensor:
        x, values = tensor_operands(self.name, input_x=input_x, bias=bias)
        _checks.dtype(self.name, "bias", values, x.dtype)
        is_last = self.data_format == "NHWC"
        check_channels(self.name, "bias", x, values, x.ndim - 1 if is_last else 1)
        return wrap(Tensor, x + (values if is_last else along_channels(values, x.ndim)))
