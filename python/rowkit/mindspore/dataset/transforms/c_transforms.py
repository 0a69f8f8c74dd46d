"""Operations for ``Dataset.map``, under the path that older programs import."""

from typing import Any

from numpy.typing import NDArray

import rowkit as rk

__all__ = ["TypeCast"]


class TypeCast:
    """Converts a column to a dtype of MindSpore's or NumPy's."""

    def __init__(self, data_type: Any) -> None:
        self.data_type = rk.empty(0, data_type, "cpu").dtype

    def __call__(self, column: NDArray[Any]) -> NDArray[Any]:
        return rk.asarray(column).astype(self.data_type).numpy()
