"""The element types."""

from typing import Any, TypeAlias

import numpy as np


class DType:
    """The type of a tensor's elements, such as ``rk.float32``. It equals its name and NumPy's dtype of that name.

    >>> str(rk.float32), rk.float32 == "float32", rk.float32.itemsize
    ('float32', True, 4)
    """

    __module__ = "rowkit"
    __slots__ = ("_itemsize", "_name")
    _name: str
    _itemsize: int

    def __init__(self) -> None:
        raise TypeError("DType: use one of rowkit's dtypes, such as rowkit.float32")

    @property
    def name(self) -> str:
        """The name, such as "float32"."""
        return self._name

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self._itemsize

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype. NumPy looks for this attribute, so it accepts a DType in place of one of its own."""
        if self is bfloat16:
            import ml_dtypes  # Imported late, so that importing rowkit stays quick.

            return np.dtype(ml_dtypes.bfloat16)  # type: ignore[no-any-return]
        return np.dtype(self._name)

    def __eq__(self, other: object) -> bool:
        try:
            return find(other) is self
        except TypeError:
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._name)

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"rowkit.{self._name}"

    def __reduce__(self) -> str:
        return self._name


DTypeLike: TypeAlias = DType | str | type | np.dtype[Any]


def _define(name: str, itemsize: int) -> DType:
    dtype = object.__new__(DType)
    dtype._name, dtype._itemsize = name, itemsize
    return dtype


# In the order of rk_dtype.
ALL = (
    bool_ := _define("bool", 1),
    int8 := _define("int8", 1),
    int16 := _define("int16", 2),
    int32 := _define("int32", 4),
    int64 := _define("int64", 8),
    uint8 := _define("uint8", 1),
    uint16 := _define("uint16", 2),
    uint32 := _define("uint32", 4),
    uint64 := _define("uint64", 8),
    float16 := _define("float16", 2),
    bfloat16 := _define("bfloat16", 2),
    float32 := _define("float32", 4),
    float64 := _define("float64", 8),
)
_BY_NAME = {dtype.name: dtype for dtype in ALL}


def find(spelling: object) -> DType:
    """Return the DType for one of rowkit's, one of NumPy's, or a name."""
    if isinstance(spelling, DType):
        name = spelling.name
    elif isinstance(spelling, str) and spelling in _BY_NAME:
        name = spelling
    elif isinstance(spelling, str | type | np.dtype):
        name = np.dtype(spelling).name
    else:
        name = repr(spelling)
    if name not in _BY_NAME:
        raise TypeError(f"{name} is not one of rowkit's dtypes: {', '.join(_BY_NAME)}")
    return _BY_NAME[name]
