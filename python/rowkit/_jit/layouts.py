"""Takes a compiled function's arguments and results apart into tensors and a layout, and puts results together again.

A layout is a tuple that starts with one of the tags below. The arguments' layout is the key of the cache.
"""

import dataclasses
import enum
import types
from collections.abc import Container, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._dtypes import DType
from .._edges import Edges
from .._interchange import is_array
from .._tensors import RowTensor, Tensor
from .guards import is_plain
from .stand_ins import NumpyStandIn, as_numpy, holds_numbers

Layout: TypeAlias = tuple[Any, ...]
Leaf: TypeAlias = Tensor | RowTensor

TENSOR, NUMPY, FOREIGN, NUMBERS, SEQUENCE, DICT, EDGES, CONSTANT = range(8)

_INEXACT = (complex, np.inexact)
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, frozenset, type, enum.Enum, DType, np.dtype)


class NotReplayableError(Exception):
    """A result holds an object that a replay could not make again."""


def is_sequence(value: object) -> bool:
    """Tell whether a value is a tuple, a named tuple or a list, which ``sequence`` can make again."""
    return type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_fields"))


def sequence(kind: Any, items: list[Any]) -> Any:
    """Return a sequence of that class."""
    return kind(items) if kind in (tuple, list) else kind._make(items)


def exact(constant: Any) -> object:
    """Return a key that tells apart what ``==`` does not, such as 1, 1.0 and True, or 0.0 and -0.0, and matches NaN."""
    kind = type(constant)
    if kind is str:
        return constant
    if isinstance(constant, float):
        return kind, constant.hex()
    if isinstance(constant, _INEXACT):
        return kind, repr(constant)
    if kind is frozenset or is_sequence(constant):
        return kind, (frozenset if kind is frozenset else tuple)(map(exact, constant))
    if type(kind.__eq__) is types.FunctionType and not callable(constant):
        # An equal object would reuse this one's graph and guards, so its attributes must be the same too.
        return kind, constant, tuple(map(_exact_attribute, _attribute_values(constant)))
    return kind, constant


def _attribute_values(value: Any) -> Iterable[object]:
    if hasattr(value, "__dict__"):
        return list(vars(value).values())
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return [getattr(value, field.name, None) for field in fields]


def _exact_attribute(value: Any) -> object:
    if type(value) is tuple:
        return tuple(map(_exact_attribute, value))
    return exact(value) if is_plain(value) else id(value)


def split_arguments(value: Any, leaves: list[Leaf]) -> Layout:
    """Return the layout of ``value``, and append its inputs to ``leaves``."""
    kind = type(value)
    if kind is np.ndarray:
        leaves.append(_core.convert(value, None, False))
        return NUMPY, kind
    if isinstance(value, _core.Handle):
        leaves.append(value)  # type: ignore[arg-type]
        return TENSOR, kind
    if kind is list and value and holds_numbers(value) and (read := _core.read_list(value)):
        numbers_kind, numbers = read
        leaves.append(numbers)
        return NUMBERS, numbers_kind
    if kind is tuple or is_sequence(value):
        return SEQUENCE, kind, tuple([split_arguments(item, leaves) for item in value])
    if isinstance(value, dict):
        return DICT, kind, tuple(map(exact, value)), tuple([split_arguments(item, leaves) for item in value.values()])
    if kind is Edges:
        leaves += value.source, value.target
        return EDGES, value.num_sources, value.num_targets
    if isinstance(value, np.generic) and not isinstance(value, str | bytes):
        leaves.append(_core.convert(value, None, False))
        return NUMPY, kind
    if is_array(value):
        leaves.append(_core.convert(value, None, False))
        return NUMPY if kind is np.memmap else FOREIGN, kind
    return CONSTANT, exact(value)


def split_result(value: Any, leaves: list[Leaf], captured: Container[int]) -> Layout:
    """Return the layout of ``value``, and append its tensors to ``leaves``.

    ``captured`` has the ids of the containers that were there before the call, which a replay returns uncopied.
    """
    kind = type(value)
    if id(value) in captured:
        return CONSTANT, None, value
    if kind is NumpyStandIn:
        leaves.append(value)
        return NUMPY, value.is_scalar
    if issubclass(kind, Tensor | RowTensor):
        attributes = dict(getattr(value, "__dict__", {}))
        if all(map(is_plain, attributes.values())):
            leaves.append(value)
            return TENSOR, kind, attributes
    elif is_sequence(value):
        return SEQUENCE, kind, tuple([split_result(item, leaves, captured) for item in value])
    elif kind is dict:
        return DICT, dict, tuple(value), tuple([split_result(item, leaves, captured) for item in value.values()])
    elif issubclass(kind, (*_IMMUTABLE, np.generic)):
        return CONSTANT, None, value
    raise NotReplayableError(f"it returns a {value.__class__.__name__} that a replay could not make again")


def join_result(layout: Layout, leaves: Iterator[Any]) -> Any:
    """Undo ``split_result``."""
    tag = layout[0]
    if tag == TENSOR:
        tensor = next(leaves)
        if type(tensor) is not layout[1]:
            tensor = _core.wrap(layout[1], tensor)
            if layout[2]:
                vars(tensor).update(layout[2])
        return tensor
    if tag == SEQUENCE:
        return sequence(layout[1], [join_result(item, leaves) for item in layout[2]])
    if tag == DICT:
        return {key: join_result(item, leaves) for key, item in zip(layout[2], layout[3], strict=True)}
    return as_numpy(next(leaves), layout[1]) if tag == NUMPY else layout[2]
