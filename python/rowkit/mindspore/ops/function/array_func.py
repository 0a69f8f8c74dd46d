"""Functions that read or encode by index."""

from ...common import Tensor
from ..operations import Gather, OneHot

__all__ = ["gather", "one_hot"]


def gather(input_params: Tensor, input_indices: Tensor, axis: int | Tensor, batch_dims: int = 0) -> Tensor:
    """Return the slices of ``input_params`` along ``axis`` that ``input_indices`` names; see ``Gather``."""
    return Gather(batch_dims)(input_params, input_indices, axis)


def one_hot(
    indices: Tensor, depth: int | Tensor, on_value: float | Tensor = 1, off_value: float | Tensor = 0, axis: int = -1
) -> Tensor:
    """Return the one-hot encoding of ``indices``; see ``OneHot``. Python ints give int64, and floats float32."""
    on, off = (value if isinstance(value, Tensor) else Tensor(value) for value in (on_value, off_value))
    return OneHot(axis)(indices, depth, on, off)
