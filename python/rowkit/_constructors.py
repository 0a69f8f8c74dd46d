"""New tensors. A shape is an int or a sequence of ints."""

from . import _core
from ._dtypes import DTypeLike, float32, int64
from ._tensors import Tensor
from ._types import Ints, Scalar, TensorLike


def empty(shape: Ints, dtype: DTypeLike = float32, device: str | None = None) -> Tensor:
    """Return a tensor with unspecified contents."""
    return _core.empty(shape, dtype, device)


def zeros(shape: Ints, dtype: DTypeLike = float32, device: str | None = None) -> Tensor:
    """Return a tensor of zeros. A large one occupies physical memory only where it has been touched."""
    return _core.zeros(shape, dtype, device)


def ones(shape: Ints, dtype: DTypeLike = float32, device: str | None = None) -> Tensor:
    """Return a tensor of ones."""
    return _core.full(shape, dtype, device, 1)


def full(shape: Ints, value: Scalar, dtype: DTypeLike = float32, device: str | None = None) -> Tensor:
    """Return a tensor whose elements are all ``value``.

    >>> rk.full((1, 2), 7, "int8").tolist()
    [[7, 7]]
    """
    return _core.full(shape, dtype, device, value)


def zeros_like(x: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Return zeros with the shape and device of ``x``. Under ``jit`` this does not count as reading a size."""
    return _core.full_like(x, dtype)


def ones_like(x: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Return ones with the shape and device of ``x``. Under ``jit`` this does not count as reading a size."""
    return _core.full_like(x, dtype, 1)


def full_like(x: TensorLike, value: Scalar, dtype: DTypeLike | None = None) -> Tensor:
    """Return ``value`` in the shape and on the device of ``x``. Under ``jit`` this does not count as reading a size."""
    return _core.full_like(x, dtype, value)


def normal(
    shape: Ints,
    mean: float = 0.0,
    std: float = 1.0,
    *,
    seed: TensorLike,
    dtype: DTypeLike = float32,
    device: str | None = None,
) -> Tensor:
    """Return normal random numbers. Each depends only on the integer ``seed`` and its own row-major position.

    >>> rk.normal(5, seed=1)[:2].tolist() == rk.normal(2, seed=1).tolist()
    True
    """
    return _core.normal(shape, dtype, device, mean, std, seed)


def uniform(
    shape: Ints,
    low: float = 0.0,
    high: float = 1.0,
    *,
    seed: TensorLike,
    dtype: DTypeLike = float32,
    device: str | None = None,
) -> Tensor:
    """Return uniform random numbers in ``[low, high)``, seeded like ``normal``."""
    return _core.uniform(shape, dtype, device, low, high, seed)


def randint(shape: Ints, high: int, *, seed: TensorLike, dtype: DTypeLike = int64, device: str | None = None) -> Tensor:
    """Return uniform random integers in ``[0, high)``, seeded like ``normal``. The dtype does not change them.

    >>> rk.randint(4, 10, seed=0).tolist() == rk.randint(4, 10, seed=rk.Tensor(0), dtype="uint8").tolist()
    True
    """
    return _core.randint(shape, dtype, device, high, seed)
