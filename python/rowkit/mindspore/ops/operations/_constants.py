"""Primitives that make a Tensor out of Python's numbers."""

from collections.abc import Sequence

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices, _dtypes
from ...common import Tensor
from ..primitive import _WithoutAttributes

Sizes = int | Sequence[int] | Tensor


def _filled(owner: str, shape: Sizes, value: float | Tensor, dtype: rk.DType) -> Tensor:
    sizes, device = (
        _checks.integers(owner, "shape", (shape,) if isinstance(shape, int) else shape),
        _devices.prepare_target(),
    )
    if not isinstance(value, rk.Tensor):
        return wrap(Tensor, rk.full(sizes, value, dtype, device))
    number = _dtypes.converted(rk.reshape(_devices.on(device, value), ()), dtype)
    return wrap(Tensor, rk.where(rk.ones(sizes, rk.bool, device), number, rk.zeros_like(number)))


class Fill(_WithoutAttributes):
    """A Tensor of the shape ``dims``, filled with a number or with a Tensor of one."""

    def __call__(self, dtype: rk.DType, dims: Sizes, x: float | Tensor) -> Tensor:
        return _filled(self.name, dims, x, dtype)


class FillV2(_WithoutAttributes):
    """A Tensor of that shape, filled with a 0-d Tensor."""

    def __call__(self, shape: Sizes, value: Tensor) -> Tensor:
        _checks.tensors(self.name, value=value)
        return _filled(self.name, shape, value, value.dtype)


class Zeros(_WithoutAttributes):
    """Zeros, by default of float32."""

    def __call__(self, size: Sizes, dtype: rk.DType | None = None) -> Tensor:
        return _filled(self.name, size, 0, dtype or rk.float32)


class Ones(_WithoutAttributes):
    """Ones, by default of float32."""

    def __call__(self, shape: Sizes, dtype: rk.DType | None = None) -> Tensor:
        return _filled(self.name, shape, 1, dtype or rk.float32)


class TupleToArray(_WithoutAttributes):
    """A vector of int32 or of float32, from a tuple of numbers of one type."""

    def __call__(self, input_x: tuple[float, ...]) -> Tensor:
        if not isinstance(input_x, tuple) or len({type(item) for item in input_x}) != 1:
            raise TypeError(f"{self.name}: input_x must be a tuple of numbers of one type, not {input_x!r}")
        return Tensor(input_x, rk.int32 if isinstance(input_x[0], int) else rk.float32)


class ScalarToTensor(_WithoutAttributes):
    """A number as a 0-d Tensor."""

    def __call__(self, x: float, dtype: rk.DType = rk.float32) -> Tensor:
        return Tensor(x, dtype)
