"""Takes a compiled function's arguments and results apart into tensors and a layout, and puts them together again.

A layout is a tuple that starts with one of the tags below. That of the arguments is a key of the cache.
"""

import enum
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._dtypes import DType
from ._tensors import RowTensor, Tensor

Layout: TypeAlias = tuple[Any, ...]
Leaf: TypeAlias = Tensor | RowTensor

TENSOR, SCALAR, NUMBERS, SEQUENCE, DICT, CONSTANT = range(6)

_NUMBER = (bool, int, float, np.number, np.bool_)
_INEXACT = (complex, np.inexact)
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, frozenset, type, enum.Enum, DType, np.dtype)


class NotReplayableError(Exception):
    """A result holds an object that a replay could not make again."""


def _holds_numbers(value: list[Any]) -> bool:
    """Tell whether a list is a rectangular block of numbers."""
    level = value
    for _ in range(8):
        types = set(map(type, level))
        if types != {list}:
            return all(issubclass(kind, _NUMBER) for kind in types)
        if len(set(map(len, level))) > 1:
            return False
        level = [item for row in level for item in row]
    return False


def _is_sequence(value: object) -> bool:
    return type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_fields"))


def exact(constant: Any) -> object:
    """Return a key that tells apart what ``==`` does not, such as 1, 1.0 and True, or 0.0 and -0.0, and matches NaN."""
    kind = type(constant)
    if kind is str:
        return constant
    if isinstance(constant, float):
        return kind, constant.hex()
    if isinstance(constant, _INEXACT):
        return kind, repr(constant)
    if kind is frozenset or _is_sequence(constant):
        return kind, (frozenset if kind is frozenset else tuple)(map(exact, constant))
    return kind, constant


def split_arguments(value: Any, leaves: list[Leaf]) -> Layout:
    """Return the layout of ``value``, and append its inputs to ``leaves``."""
    kind = type(value)
    if isinstance(value, _core.Handle):
        leaves.append(value)  # type: ignore[arg-type]
        return TENSOR, kind
    if isinstance(value, np.ndarray) or hasattr(kind, "__dlpack__"):
        leaves.append(_core.convert(value, None, False))
        return TENSOR, Tensor
    if isinstance(value, np.generic) and not isinstance(value, str | bytes):
        leaves.append(_core.convert(value, None, True))
        return (SCALAR,)
    if kind is list and _holds_numbers(value):
        numbers_kind, numbers = _core.read_list(value)
        leaves.append(numbers)
        return NUMBERS, numbers_kind
    if _is_sequence(value):
        return SEQUENCE, kind, tuple([split_arguments(item, leaves) for item in value])
    if isinstance(value, dict):
        return DICT, kind, tuple(map(exact, value)), tuple([split_arguments(item, leaves) for item in value.values()])
    return CONSTANT, exact(value)


def split_result(value: Any, leaves: list[Leaf]) -> Layout:
    """Return the layout of ``value``, and append its tensors to ``leaves``."""
    if isinstance(value, Tensor | RowTensor):
        leaves.append(value)
        return TENSOR, type(value), dict(getattr(value, "__dict__", {}))
    if _is_sequence(value):
        return SEQUENCE, type(value), tuple([split_result(item, leaves) for item in value])
    if type(value) is dict:
        return DICT, dict, tuple(value), tuple([split_result(item, leaves) for item in value.values()])
    if isinstance(value, (*_IMMUTABLE, np.generic)):
        return CONSTANT, None, value
    raise NotReplayableError(f"it returned an object of type {type(value).__name__}, which may hold tensors")


def dressed(tensor: Leaf, kind: type[Leaf], attributes: dict[str, Any]) -> Leaf:
    """Return ``tensor`` as an instance of its subclass ``kind``, with those attributes."""
    if type(tensor) is not kind:
        tensor = _core.wrap(kind, tensor)
        if attributes:
            vars(tensor).update(attributes)
    return tensor


def _sequence(kind: Any, items: list[Any]) -> Any:
    return kind(items) if kind in (tuple, list) else kind._make(items)


def join_result(layout: Layout, leaves: Iterator[Leaf]) -> Any:
    """Undo ``split_result``."""
    tag = layout[0]
    if tag == TENSOR:
        return dressed(next(leaves), layout[1], layout[2])
    if tag == SEQUENCE:
        return _sequence(layout[1], [join_result(item, leaves) for item in layout[2]])
    if tag == DICT:
        return {key: join_result(item, leaves) for key, item in zip(layout[2], layout[3], strict=True)}
    return layout[2]


def join_arguments(layout: Layout, original: Any, leaves: Iterator[Leaf]) -> Any:
    """Return the arguments ``original`` with ``leaves`` in place of their inputs."""
    tag = layout[0]
    if tag == TENSOR:
        return dressed(next(leaves), layout[1], getattr(original, "__dict__", {}))
    if tag == SCALAR:
        return _core.like_scalar(next(leaves))
    if tag == NUMBERS:
        return _core.like_list(layout[1], next(leaves))
    if tag == SEQUENCE:
        items = zip(layout[2], original, strict=True)
        return _sequence(layout[1], [join_arguments(part, item, leaves) for part, item in items])
    if tag == DICT:
        joined = original.copy()
        for (key, item), part in zip(original.items(), layout[3], strict=True):
            joined[key] = join_arguments(part, item, leaves)
        return joined
    return original
