"""Finds the Python state that a function can reach, and guards it.

The search follows each path in the function's code, such as ``self.options["lr"]``, and guards every step of it.
The value at the end of a path *escapes*: the code may do anything with it. So all the items of an escaped container
are guarded, and those attributes of an escaped object that any code found so far names, and they escape in turn. An
escaped function is searched like the first. Whatever has state that Python cannot read, such as a random generator,
an iterator or a clock, is a graph break.
"""

import builtins
import dataclasses
import enum
import functools
import operator
import os
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .. import _core
from .._columns import Array
from .._edges import Edges
from .._gradients import vjp
from .._quantized import QuantizedTable
from . import libraries
from .bytecode import ANY_ATTRIBUTE, TEXT_METHODS, Comparison, Item, Path, Result, Use, reads_of
from .classes import CONTAINERS, IMMUTABLE, is_native, is_transparent, may_be_read, own_attributes, read_slot
from .guards import ABSENT, Guards, is_plain, moves

# Checking more than these before each replay would cost more than the replay saves.
_MAX_ITEMS = 4096
_MAX_GUARDS = 100_000
_MAX_COMPARED_BYTES = 256 << 20
# Comparing arrays of more bytes than this is worth while only before ops that write many times as much.
_CHEAP_BYTES, _WORK_PER_COMPARED_BYTE = 256 << 10, 8

# A library's code uses these attributes only on its own objects, not on the program's.
_LIBRARY_ATTRIBUTES = {ANY_ATTRIBUTE, "__contains__", "__eq__", "__init__", *TEXT_METHODS}
_ARRAY_LAYOUT = {"dtype", "itemsize", "nbytes", "ndim", "shape", "size"}

# What a path gives when only running code could tell.
_UNKNOWN = object()


def _bytes_of(array: Array) -> bytes | memoryview:
    if array.dtype.names:  # A copy of records would leave the padding between their fields unset.
        array = array.view(f"V{array.itemsize}")
    return array.tobytes() if array.nbytes <= _CHEAP_BYTES else np.ravel(array).view(np.uint8).data


class Wrapper:
    """A callable that gives what ``__wrapped__`` gives, whatever its other attributes hold."""

    __wrapped__: Any


@dataclasses.dataclass
class State:
    """What a function can reach."""

    guards: Guards = dataclasses.field(default_factory=Guards)
    # The names of the attributes that it may read, or ANY_ATTRIBUTE among them.
    attributes: set[str] = dataclasses.field(default_factory=set)
    # By id, the NumPy arrays that only rowkit's ops use, which a graph follows, and those whose contents are guarded.
    captured_arrays: dict[int, Array] = dataclasses.field(default_factory=dict)
    guarded_arrays: dict[int, Array] = dataclasses.field(default_factory=dict)
    # The labels of those that take long to compare, the bytes that ops must write to be worth that, and the graph break
    # if they write less.
    costly_arrays: list[str] = dataclasses.field(default_factory=list)
    least_work: int = 0
    too_little_work: str = ""
    # By id, the lists, dicts and sets whose items are guarded.
    containers: dict[int, object] = dataclasses.field(default_factory=dict)
    tensors: list[Any] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class _Namespace:
    """The attributes of an escaped object or module, or those that it gets from one of its classes."""

    entries: Mapping[str, object]
    label: str
    # The instance or class that methods and properties are bound to, if the entries are a class's.
    receiver: object = ABSENT
    followed: set[str] = dataclasses.field(default_factory=set)


class _GraphBreakError(Exception):
    """The function reaches something that no guard can cover."""


def find_state(
    fn: object, positional: Mapping[int, object], others: Iterable[object], tensors: Iterable[object]
) -> State:
    """Guard what ``fn`` can reach, given its constant arguments by position, the other constants, and its inputs."""
    search = _Search()
    try:
        search.run(fn, positional, others, tensors)
    except _GraphBreakError as error:
        search.state.guards.graph_break = str(error)
    return search.state


def _logging_levels() -> list[object]:
    root = sys.modules["logging"].root if "logging" in sys.modules else None
    loggers = [root, *root.manager.loggerDict.values()] if root else []
    return [root and root.manager.disable, *(getattr(logger, "level", 0) for logger in loggers)]


class _Search:
    def __init__(self) -> None:
        self.state = State()
        self._guards = self.state.guards
        self._pending: list[tuple[object, str, str]] = []
        self._namespaces: list[_Namespace] = []
        # These keep what they have seen alive, so that no id is used twice.
        self._escaped: dict[int, object] = {}
        self._searched: dict[tuple[int, ...], object] = {}
        self._class_entries: set[tuple[int, str]] = set()
        self._place = ""

    def run(
        self, fn: object, positional: Mapping[int, object], others: Iterable[object], tensors: Iterable[object]
    ) -> None:
        self._guards.watch_entry("the device of a Parameter", moves, "count")
        if isinstance(fn, types.MethodType):
            positional = {0: fn.__self__} | {place + 1: value for place, value in positional.items()}
            fn = fn.__func__
        self._call(fn, positional, "the function")
        for value in others:
            self._escape(value, "an argument")
        for tensor in tensors:
            self._escape(type(tensor), "the class of an argument")
            if attributes := own_attributes(tensor):
                # Later calls pass other tensors, so the recording compares these attributes and no guard does.
                self._namespaces.append(_Namespace(dict(attributes), "an argument"))
        while self._pending:
            while self._pending:
                value, label, self._place = self._pending.pop()
                self._inspect(value, label)
                if len(self._guards) > _MAX_GUARDS:
                    raise self._break(f"it can reach over {_MAX_GUARDS:,} Python values")
            self._place = ""
            for namespace in self._namespaces:
                self._follow_attributes(namespace)
        if not self.state.attributes.isdisjoint(("getEffectiveLevel", "isEnabledFor")):
            self._guards.watch_summary("the level of a logger", _logging_levels)

    def _break(self, reason: str) -> _GraphBreakError:
        return _GraphBreakError(f"{reason} at {self._place}" if self._place else reason)

    def _escape(self, value: object, label: str) -> None:
        if not is_plain(value) and value is not _UNKNOWN and id(value) not in self._escaped:
            self._escaped[id(value)] = value
            self._pending.append((value, label, self._place))

    # ---- Escaped values ----

    def _inspect(self, value: Any, label: str) -> None:
        kind = type(value)
        if issubclass(kind, IMMUTABLE) or value is sys.stdout or value is sys.stderr:
            return
        if kind is types.MethodType:
            self._call(value.__func__, {0: value.__self__}, label)
        elif kind in (types.BuiltinMethodType, types.MethodWrapperType) and not self._is_module(value.__self__):
            self._escape(value.__self__, label.rpartition(".")[0] or label)
        elif issubclass(kind, (types.ModuleType, type, *libraries.ROUTINES)):
            self._inspect_definition(value, label)
        elif issubclass(kind, Wrapper):
            self._escape(value.__wrapped__, label)
        elif kind in (QuantizedTable, Edges):
            # It never changes, and holds nothing but these parts.
            self._escape(value._parts, label)
        elif kind is functools.partial:
            for part in (value.func, value.args, value.keywords):
                self._escape(part, label)
        elif kind in (operator.itemgetter, operator.attrgetter, operator.methodcaller):
            self._escape(value.__reduce__(), label)
        elif kind in (np.ndarray, np.memmap):
            self._guard_contents(value, label)
        elif not (libraries.only_reports(kind) or kind.__module__ == "typing"):
            self._inspect_object(value, label)

    @staticmethod
    def _is_module(value: object) -> bool:
        return value is None or isinstance(value, types.ModuleType)

    def _inspect_definition(self, value: Any, label: str) -> None:
        if libraries.only_reports(value):
            return
        if libraries.is_reflective(value):
            self.state.attributes.add(ANY_ATTRIBUTE)
        if value in (operator.contains, operator.eq, operator.ne):
            self.state.attributes.add("__eq__")
        # Under their own names, the code that uses these says whether their text is only reported.
        if value in (ascii, format, repr, str) and label != value.__name__:
            self.state.attributes.update(TEXT_METHODS)
        if value is dataclasses.replace:
            self.state.attributes.add("__init__")
        is_pure = libraries.is_pure(value)
        if isinstance(value, types.ModuleType):
            if not libraries.is_rowkits(value):
                self._add_namespace(vars(value), label)
        elif isinstance(value, types.FunctionType) and not libraries.is_impure(value):
            self._call(value, {}, label)
            if not is_pure and vars(value):
                self._add_namespace(vars(value), label)
        elif isinstance(value, type) and not is_pure and (is_transparent(value) or issubclass(value, Exception)):
            self._add_classes(value, value, label)
            self._escape(type(value), label)
        elif not is_pure:
            raise self._break(f"it uses {label.partition('.__')[0]}, whose effects a replay cannot repeat")

    def _inspect_object(self, value: Any, label: str) -> None:
        kind = type(value)
        if not is_transparent(kind):
            raise self._break(f"it uses {label}, whose state cannot be guarded")
        if issubclass(kind, CONTAINERS):
            self._guard_items(value, label)
        if issubclass(kind, _core.Handle):
            self.state.tensors.append(value)
        attributes = own_attributes(value)
        if not libraries.is_pure(kind):
            self._guards.watch(f"the class of {label}", type, value)
            self._add_classes(kind, value, label)
        elif not issubclass(kind, _core.Handle):
            # A library's code is not searched for the attributes that it reads of its own objects.
            for name in attributes or ():
                self._escape(self._guards.watch_entry(f"{label}.{name}", attributes or {}, name), f"{label}.{name}")
            for base in kind.__mro__:
                for name, entry in vars(base).items():
                    if isinstance(entry, types.MemberDescriptorType):
                        self._escape(self._bind(entry, value, f"{label}.{name}"), f"{label}.{name}")
        if attributes is not None:
            if not issubclass(kind, _core.Handle):
                self._guards.watch(f"the attributes of {label}", object.__getattribute__, value, "__dict__")
            self._add_namespace(attributes, label)

    def _guard_items(self, container: Any, label: str) -> None:
        base = next(base for base in CONTAINERS if isinstance(container, base))
        items: list[Any] = list(base.__iter__(container))
        if base in (dict, set, frozenset) and any(isinstance(item, _core.Handle) for item in items):
            raise self._break(f"it may look its inputs up in {label}, whose keys are tensors")
        if base not in (tuple, frozenset):
            self.state.containers[id(container)] = container
            if len(items) > _MAX_ITEMS:
                raise self._break(f"it uses {label}, which has over {_MAX_ITEMS:,} items to guard")
            if base is list:
                self._guards.watch_summary(label, list.__len__, container)
            else:
                self._guards.watch_members(label, container)
        for place, item in enumerate(items):
            if base is list:
                self._guards.watch(f"{label}[{place}]", list.__getitem__, container, place)
            elif base is dict:
                name = f"{label}[{item!r}]" if is_plain(item) else f"an item of {label}"
                self._escape(self._guards.watch_entry(name, container, item), name)
            if not is_plain(item):
                self._escape(item, f"{label}[{place}]" if base in (list, tuple) else f"an item of {label}")

    def _guard_contents(self, array: Array, label: str) -> None:
        """Guard an array that NumPy may read or write, which no recording would see."""
        state = self.state
        problem = self._break(f"NumPy may compute on the array {label}; give the function rk.asarray of it")
        state.guarded_arrays[id(array)] = array
        compared = sum(each.nbytes for each in state.guarded_arrays.values())
        if compared > _MAX_COMPARED_BYTES or array.dtype.hasobject:
            raise problem
        if array.nbytes > _CHEAP_BYTES or compared > 4 * _CHEAP_BYTES:
            state.costly_arrays.append(label)
            state.least_work = _WORK_PER_COMPARED_BYTE * compared
            state.too_little_work = state.too_little_work or str(problem)
        # A bytearray compares itself with any contiguous buffer in place.
        old = bytearray(_bytes_of(array))
        self._guards.watch_summary(label, lambda: (array.dtype, array.shape, old.__eq__(_bytes_of(array))))

    def _add_namespace(self, attributes: dict[str, object], label: str) -> None:
        self._guards.watch_summary(f"the attributes of {label}", len, attributes)
        self._namespaces.append(_Namespace(attributes, label))

    def _add_classes(self, cls: type, receiver: object, label: str) -> None:
        for base in cls.__mro__:
            if is_native(base) or (issubclass(base, _core.Handle) and libraries.is_pure(base)):
                continue
            if not libraries.is_pure(base) and (id(base), ANY_ATTRIBUTE) not in self._class_entries:
                self._class_entries.add((id(base), ANY_ATTRIBUTE))
                self._guards.watch_summary(f"the attributes of {base.__name__}", len, vars(base))
            self._namespaces.append(_Namespace(vars(base), label, receiver))

    def _follow_attributes(self, namespace: _Namespace) -> None:
        """Mark as escaped each entry that the code found so far may read."""
        entries, named = namespace.entries, self.state.attributes
        for name in entries.keys() - namespace.followed:
            if not may_be_read(name, entries.get(name), namespace.receiver, named):
                continue
            namespace.followed.add(name)
            label = f"{namespace.label}.{name}"
            if isinstance(entries, dict):
                self._escape(self._guards.watch_entry(label, entries, name), label)
            else:
                entry = self._guards.watch(label, entries.get, name, ABSENT)
                self._escape(self._bind(entry, namespace.receiver, label), label)

    def _bind(self, entry: Any, receiver: object, label: str) -> object:
        """Return what a class's entry gives as an attribute of ``receiver``, which is an instance or the class."""
        is_class = isinstance(receiver, type)
        if isinstance(entry, staticmethod):
            return entry.__func__
        if isinstance(entry, classmethod):
            return types.MethodType(entry.__func__, receiver if is_class else type(receiver))
        if isinstance(entry, types.FunctionType):
            return entry if is_class else types.MethodType(entry, receiver)
        if isinstance(entry, types.MemberDescriptorType):
            return _UNKNOWN if is_class else self._guards.watch(label, read_slot, entry, receiver)
        if isinstance(entry, property | functools.cached_property):
            accessors = (entry.fget, entry.fset, entry.fdel) if isinstance(entry, property) else (entry.func,)
            for accessor in filter(None, accessors):
                self._call(accessor, {} if is_class else {0: receiver}, label)
            if isinstance(entry, functools.cached_property):
                self._escape(receiver, label.rpartition(".")[0])
            return _UNKNOWN
        if hasattr(type(entry), "__get__"):
            self._escape(receiver, label.rpartition(".")[0])
            self._escape(entry, label)
            return _UNKNOWN
        return entry

    # ---- Code ----

    def _call(self, function: Any, positional: Mapping[int, object], label: str) -> None:
        """Search a callable that may be called with those arguments."""
        if not isinstance(function, types.FunctionType) or libraries.is_impure(function):
            for value in (function, *positional.values()):
                self._escape(value, label)
            return
        key = (id(function), *positional, *map(id, positional.values()))
        if key in self._searched or libraries.only_reports(function):
            return
        self._searched[key] = function, positional
        code, is_pure = function.__code__, libraries.is_pure(function)
        if is_pure and not (positional or function.__closure__):
            return
        reads, outer_place = reads_of(code), self._place
        self.state.attributes |= reads.attributes - _LIBRARY_ATTRIBUTES if is_pure else reads.attributes
        parameters = {}
        for place, value in positional.items():
            name = code.co_varnames[place] if place < code.co_argcount else None
            if name is None or name in reads.assigned:
                self._escape(value, name or "an argument")
            else:
                parameters[name] = value
        file = os.path.basename(code.co_filename)
        if not is_pure:
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                self._escape(self._guards.watch(label, getattr, function, name), f"a default argument of {label}")
            if reads.graph_break:
                self._place = f"{file}, line {reads.graph_break[1]}"
                raise self._break(reads.graph_break[0])
        scope = _Scope(function, parameters)
        for use in reads.uses:
            if not is_pure:
                self._place = f"{file}, line {use.line}"
            if not (is_pure and use.path.is_global):
                self._follow_use(scope, use)
        # An __eq__ asks about its own object, which is no input.
        for comparison in () if is_pure or code.co_name == "__eq__" else reads.comparisons:
            if self._may_see_a_stand_in(scope, comparison):
                self._place = f"{file}, line {comparison.line}"
                raise self._break("it may tell its inputs apart with 'is' or 'type'")
        self._place = outer_place

    def _may_see_a_stand_in(self, scope: "_Scope", comparison: Comparison) -> bool:
        """Tell whether an ``is`` may be about which tensor, or what class, an input is. A graph serves any."""
        if Result(Path("type", is_global=True)) in comparison.operands:
            return True
        paths = [path for path in comparison.operands if isinstance(path, Path)]
        owners = [self._resolve(scope, path.owner())[0] for path in paths if path.steps]
        if any(isinstance(owner, enum.EnumType) for owner in owners):
            return False
        values = [self._resolve(scope, path)[0] for path in paths]
        return all(value is _UNKNOWN or isinstance(value, _core.Handle | np.ndarray) for value in values)

    def _follow_use(self, scope: "_Scope", use: Use) -> None:
        if use.key and type(self._resolve(scope, use.path.owner())[0]) is dict:
            use = Use(use.path.owner().then(use.key), use.line)
        value, label = self._resolve(scope, use.path)
        is_array = type(value) in (np.ndarray, np.memmap)
        if is_array and isinstance(use.callee, Path) and self._resolve(scope, use.callee)[0] is len:
            self._guard_layout(value, label)
        elif is_array and self._goes_to_an_op(scope, use, value):
            self._guard_layout(value, label)
            self.state.captured_arrays[id(value)] = value
        else:
            self._escape(value, label)

    def _guard_layout(self, array: Array, label: str) -> None:
        self._guards.watch_summary(label, lambda: (array.dtype, array.shape))

    def _goes_to_an_op(self, scope: "_Scope", use: Use, array: Any) -> bool:
        """Tell whether this use of an array is sure to make it an op's operand, sharing its memory."""
        may_be_an_option = array.ndim == 0 or (array.size <= 8 and array.dtype.kind in "iub")
        holds_strings_or_objects = array.dtype.kind in "OSTU"
        if may_be_an_option or holds_strings_or_objects or not array.dtype.isnative:
            return False
        if isinstance(use.callee, Result):
            return self._resolve(scope, use.callee.source)[0] is vjp  # The pullback.
        if use.callee:
            return libraries.takes_tensors(self._resolve(scope, use.callee)[0])
        if use.beside is None:
            return False
        other = self._resolve(scope, use.beside.source if isinstance(use.beside, Result) else use.beside)[0]
        return isinstance(other, _core.Handle) or libraries.gives_tensors(other)

    # ---- Paths ----

    def _resolve(self, scope: "_Scope", path: Path) -> tuple[Any, str]:
        """Return the value at a path and its label, with a guard on each step there."""
        if path not in scope.resolved:
            if not path.steps:
                scope.resolved[path] = self._variable(scope, path), path.root
            else:
                owner, label = self._resolve(scope, path.owner())
                step = path.steps[-1]
                name = f"{label}[{step.key!r}]" if isinstance(step, Item) else f"{label}.{step}"
                value = (
                    self._item(owner, step.key, name) if isinstance(step, Item) else self._attribute(owner, step, name)
                )
                if value is ABSENT:
                    self._escape(owner, label)
                scope.resolved[path] = _UNKNOWN if value is ABSENT else value, name
        return scope.resolved[path]

    def _variable(self, scope: "_Scope", path: Path) -> object:
        function, name = scope.function, path.root
        if path.is_global:
            if libraries.is_pure(function):
                return _UNKNOWN
            value = self._guards.watch_entry(name, function.__globals__, name)
            return vars(builtins).get(name, ABSENT) if value is ABSENT else value
        if name in function.__code__.co_freevars:
            cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
            return self._guards.watch(name, getattr, cell, "cell_contents")
        return scope.parameters.get(name, _UNKNOWN)

    def _item(self, owner: Any, key: Any, label: str) -> object:
        """Return an item, or ABSENT if the owner must escape."""
        if type(owner) is dict:
            value = self._guards.watch_entry(label, owner, key)
            return _UNKNOWN if value is ABSENT else value
        if type(owner) is list and isinstance(key, int):
            return self._guards.watch(label, list.__getitem__, owner, key)
        if type(owner) is tuple and isinstance(key, int) and -len(owner) <= key < len(owner):
            return owner[key]
        return ABSENT

    def _attribute(self, owner: Any, name: str, label: str) -> object:
        """Return an attribute, or ABSENT if the owner must escape."""
        kind = type(owner)
        if is_plain(owner) or owner is _UNKNOWN:
            return _UNKNOWN
        if issubclass(kind, types.ModuleType):
            if libraries.is_pure(owner) or libraries.is_impure(owner):
                return getattr(owner, name, _UNKNOWN)
            if name not in vars(owner) and "__getattr__" in vars(owner):
                raise self._break(f"it uses {label}, which its module computes")
            return self._guards.watch_entry(label, vars(owner), name)
        if kind in (np.ndarray, np.memmap) and name in _ARRAY_LAYOUT:
            self._guard_layout(owner, label)
            return _UNKNOWN
        if issubclass(kind, (type, Wrapper, *CONTAINERS)) or not is_transparent(kind):
            return ABSENT
        classes = [base for base in kind.__mro__ if not is_native(base)]
        hooks = {
            hook
            for hook in ("__getattribute__", "__getattr__", "__setattr__")
            for base in classes
            if hook in vars(base)
        }
        if name == "__setattr__" and name not in hooks:
            return _UNKNOWN
        if name.startswith("__") or "__getattribute__" in hooks:
            return ABSENT
        if libraries.is_pure(kind) and kind is not types.SimpleNamespace:
            self._escape(owner, label.rpartition(".")[0])
            method = getattr(kind, name, None)
            return types.MethodType(method, owner) if isinstance(method, types.FunctionType) else _UNKNOWN
        self._guards.watch(f"the class of {label.rpartition('.')[0]}", type, owner)
        entry: object = ABSENT
        for base in classes:
            if (entry := self._guards.watch(label, vars(base).get, name, ABSENT)) is not ABSENT:
                break
        attributes = own_attributes(owner)
        if attributes is not None and not hasattr(type(entry), "__set__"):
            self._guards.watch(label, object.__getattribute__, owner, "__dict__")
            if (value := self._guards.watch_entry(label, attributes, name)) is not ABSENT:
                return value
        if entry is ABSENT:
            return ABSENT if "__getattr__" in hooks else _UNKNOWN
        return self._bind(entry, owner, label)


@dataclasses.dataclass
class _Scope:
    """A function that is being searched, with the arguments that are known."""

    function: types.FunctionType
    parameters: dict[str, object]
    resolved: dict[Path, tuple[Any, str]] = dataclasses.field(default_factory=dict)
