"""What the class of a value says about the state in it, and about the methods that Python may call on it."""

import collections
import dataclasses
import pathlib
import re
import types
from collections.abc import Set

import numpy as np

from .. import _core
from .._dtypes import DType
from . import libraries
from .bytecode import ANY_ATTRIBUTE, Item
from .guards import ABSENT

CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
IMMUTABLE = (
    range, slice, types.EllipsisType, types.NotImplementedType, types.CodeType, types.GenericAlias, types.UnionType,
    types.GetSetDescriptorType, type(vars(Item)["key"]), re.Pattern, np.dtype, np.str_, DType,
)  # fmt: skip

# Classes written in C whose instances hold nothing but their items and attributes.
_TRANSPARENT_BASES = {
    object, int, float, str, bytes, types.SimpleNamespace, _core.Handle, _core.Dense, *CONTAINERS,
    collections.OrderedDict, collections.defaultdict,
}  # fmt: skip

# Python calls most special methods without the code naming them. It calls none of these to compute on an object.
_UNUSED_SPECIAL_METHODS = {
    "__annotate__", "__annotate_func__", "__class_getitem__", "__del__", "__format__", "__getstate__", "__init__",
    "__init_subclass__", "__new__", "__post_init__", "__reduce__", "__reduce_ex__", "__replace__", "__repr__",
    "__setstate__", "__str__", "__subclasshook__",
}  # fmt: skip
_CONSTRUCTORS = {"__init__", "__new__"}

# Attributes by whose names code may compare two objects. `Reads.attributes` has special methods for `==` and `in`.
_COMPARING_NAMES = {"__eq__", "contains", "count", "eq", "index", "ne", "remove"}

_HEAP_TYPE_FLAG = 1 << 9


def is_native(cls: type) -> bool:
    """Tell whether a class is written in C, or at least makes its instances there."""
    return not cls.__flags__ & _HEAP_TYPE_FLAG or isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)


def is_transparent(cls: type) -> bool:
    """Tell whether all the state of an instance is in its items and attributes."""
    return all(base in _TRANSPARENT_BASES or not (is_native(base) or libraries.is_impure(base)) for base in cls.__mro__)


def own_attributes(value: object) -> dict[str, object] | None:
    """Return ``vars(value)``, if there is one, without running any of its code."""
    try:
        attributes: dict[str, object] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return attributes


def read_slot(slot: types.MemberDescriptorType, owner: object) -> object:
    """Return what a slot holds, or ABSENT."""
    try:
        return slot.__get__(owner)
    except AttributeError:
        return ABSENT


def may_be_read(name: str, entry: object, receiver: object, named: Set[str]) -> bool:
    """Tell whether code that names those attributes may read this one. Only a class's entry has a ``receiver``."""
    if name in named:
        return True
    # A path reaches a file only through methods that the code names.
    if isinstance(receiver, pathlib.PurePath):
        return False
    if not (name.startswith("__") and name.endswith("__")):
        # `**mapping` and dict(mapping) call keys().
        return ANY_ATTRIBUTE in named or (name == "keys" and callable(entry))
    if receiver is ABSENT or not callable(entry):
        return False
    if name in ("__contains__", "__eq__") and _reads_every_setting(entry, receiver):
        return not named.isdisjoint(_COMPARING_NAMES)
    return name not in _UNUSED_SPECIAL_METHODS or (name in _CONSTRUCTORS and isinstance(receiver, type))


def _reads_every_setting(method: object, receiver: object) -> bool:
    """Tell whether a method is one that argparse or ``dataclass`` gave to an unhashable object.

    Such objects hold settings, and searching the method would make a function depend on every one of them.
    """
    if not isinstance(method, types.FunctionType) or isinstance(receiver, type) or type(receiver).__hash__ is not None:
        return False
    if dataclasses.is_dataclass(receiver):
        return method.__code__.co_filename == "<string>"
    return method.__module__ == "argparse"
