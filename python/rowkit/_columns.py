"""What pandas' and Arrow's columns have in common."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


def refuse_nulls(count: int) -> None:
    if count:
        raise ValueError(f"a column has {count} null or missing values, which a tensor cannot hold; fill or drop them")


def join(columns: Sequence[Array]) -> Array:
    """Return the columns of a data frame side by side, in a dtype that changes no integer."""
    kinds = {column.dtype.kind for column in columns}
    if not columns or not kinds <= set("biuf"):
        raise TypeError("a data frame must have columns, and only of numbers or bools")
    if "f" in kinds and kinds & set("iu"):
        raise TypeError(
            "a data frame mixes integer and float columns, which would turn ids into floats; cast or select"
        )
    if "f" not in kinds and np.result_type(*columns).kind == "f":
        has_negatives = any(column.min(initial=0) < 0 for column in columns)
        has_large = any(int(column.max(initial=0)) >= 2**63 for column in columns)
        if has_negatives and has_large:
            raise TypeError("a data frame has uint64 and int64 columns whose values fit no one integer dtype")
        columns = [column.astype("uint64" if has_large else "int64") for column in columns]
    return np.stack(columns, axis=1)
