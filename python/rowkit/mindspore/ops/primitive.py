"""The base class of operators."""

import functools
import re
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

from .._parallel import check_strategy
from ..context import _TARGETS, _is_cpu_target

__all__ = ["Primitive", "constexpr"]

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Primitive:
    """An operator with its attributes. Calling it runs the operator."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.attrs: dict[str, Any] = {}

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """Set an attribute. Those that the operator's constructor takes have their effect; others are only kept."""
        self.attrs[name] = value
        setattr(self, name, value)
        return self

    def set_device(self, device_target: str) -> Self:
        """Give bad ids, and the order of ``Unique``, that target's meaning. The context still chooses the device."""
        if device_target not in _TARGETS:
            raise ValueError(f"set_device: device_target must be one of {_TARGETS}, not {device_target!r}")
        return self.add_prim_attr("primitive_target", device_target)

    def shard(self, in_strategy: Any = None, out_strategy: Any = None) -> Self:
        """Keep strategies that leave every operand whole. Any other needs several devices, and is refused."""
        for name, strategy in {"in_strategy": in_strategy, "out_strategy": out_strategy}.items():
            check_strategy(name, strategy)
            if strategy is not None:
                self.add_prim_attr(name, strategy)
        return self

    def _follows_cpu_kernel(self) -> bool:
        target = getattr(self, "primitive_target", None)
        return _is_cpu_target() if target is None else bool(target == "CPU")

    def __repr__(self) -> str:
        attributes = ", ".join(f"{name}={value}" for name, value in self.attrs.items())
        return f"Prim[{self.name}]<{attributes}>" if attributes else f"Prim[{self.name}]"


class _WithoutAttributes(Primitive):
    """A primitive whose constructor takes nothing."""

    def __init__(self) -> None:
        super().__init__(type(self).__name__)


def constexpr(
    fn: Callable[..., Any] | None = None,
    get_instance: bool = True,
    name: str | None = None,
    reuse_result: bool = True,
    check: bool = True,
) -> Any:
    """Mark a function of constants, as ``@constexpr`` or ``@constexpr(...)``.

    Any function of constants runs only while a graph is recorded, so the function stays as it is. Without
    ``get_instance``, the result is a factory that gives the function.
    """

    def mark(fn: Callable[..., Any]) -> Callable[..., Any]:
        return fn if get_instance else lambda: fn

    return mark if fn is None else mark(fn)


def _variant(base: type[_T], name: str, doc: str, **members: object) -> type[_T]:
    """Return a subclass that differs only in its name, its docstring and those members. A function is not bound."""
    static = {key: staticmethod(value) if callable(value) else value for key, value in members.items()}
    return type(name, (base,), {"__doc__": doc, "__module__": base.__module__, **static})


def _as_function(primitive: Callable[[], Callable[_P, _T]], module: str) -> Callable[_P, _T]:
    """Return the function of ``module`` that makes a primitive and calls it, such as ``not_equal`` for ``NotEqual``."""

    def function(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return primitive()(*args, **kwargs)

    function.__name__ = function.__qualname__ = re.sub(r"\B(?=[A-Z])", "_", primitive.__name__).lower()
    function.__module__, function.__doc__ = module, primitive.__doc__
    # This gives it the primitive's signature.
    return functools.update_wrapper(function, primitive(), assigned=(), updated=())
