"""The types of arguments, for annotations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, SupportsIndex, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from ._tensors import RowTensor, Tensor


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


class SupportsArray(Protocol):
    def __array__(self) -> Any: ...


Scalar: TypeAlias = "float | np.generic | Tensor"
TensorLike: TypeAlias = "Tensor | SupportsDLPack | SupportsArray | np.generic | float | Sequence[Any]"
Gradient: TypeAlias = "Tensor | RowTensor"
Ints: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Bounds: TypeAlias = Literal["raise", "signed", "skip", "clip"]
