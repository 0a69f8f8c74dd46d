"""Gives each of PyG's layers a subclass of its own class, with the same name and rowkit's methods in front.

PyG generates `propagate` for a class when an instance is made or unpickled, and decides how from that class's own
source and attributes. So an instance has its original class while it does either, and inherits what was generated.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.nn.utils import parametrize
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import Aggregation, MultiAggregation

from . import fused, general
from .errors import naming_bad_edges
from .graphs import forget_graphs


class _Converted:
    original_class: type

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with _as_original(self) as layer:
            layer.__init__(*args, **kwargs)

    def __setstate__(self, state: Any) -> None:
        with _as_original(self) as layer:
            layer.__setstate__(state)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return new_converted, (self.original_class,), self.__getstate__()


@contextlib.contextmanager
def _as_original(module: _Converted) -> Iterator[Any]:
    converted, module.__class__ = type(module), module.original_class
    try:
        yield module
    finally:
        module.__class__ = converted


@functools.cache
def _converted_class(original: Any) -> type:
    namespace = {"original_class": original, "__doc__": original.__doc__, "__module__": __name__}
    methods: Any
    if issubclass(original, MessagePassing):
        methods = fused.methods_for(original) or general.Gathers
        forward = getattr(methods, "forward", original.forward)
        namespace["forward"] = functools.wraps(original.forward)(naming_bad_edges(forward))
    else:
        methods = general.SeveralReductions if original is MultiAggregation else general.Reductions
    return type(original)(original.__name__, (_Converted, methods, original), namespace)  # type: ignore[no-any-return]


def new_converted(original: type) -> Any:
    """Return an empty converted layer. Pickles name this function, so it must keep its path."""
    return object.__new__(_converted_class(original))


def convert_layers(model: nn.Module) -> None:
    for module in model.modules():
        # Removing a parametrization relies on the class that registering it made.
        is_ready = not isinstance(module, _Converted) and not parametrize.is_parametrized(module)
        if isinstance(module, MessagePassing | Aggregation) and is_ready:
            original: Any = type(module)
            module.__class__ = _converted_class(original)


def revert_layers(model: nn.Module) -> None:
    for module in model.modules():
        # A class that derives from a converted one, as a parametrization's does, is left alone.
        if _Converted in type(module).__bases__:
            module.__class__ = module.original_class
            forget_graphs(module)
