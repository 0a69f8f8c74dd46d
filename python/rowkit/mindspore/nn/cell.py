"""The base class of networks."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, Self

import rowkit as rk

from .. import _tracing
from .._errors import not_provided
from .._graphs import Graphs, in_graph_mode
from .._parallel import check_strategy
from .._tensor import Placeholder, Tensor
from ..common.parameter import _UNNAMED, Parameter, ParameterTuple

__all__ = ["Cell"]


class Cell:
    """A network or a part of one. A subclass defines ``construct``, and calling the Cell runs it.

    Parameters, ParameterTuples and Cells that are assigned to attributes belong to the Cell. With ``auto_prefix``,
    assigning a Cell renames its Parameters after their paths, such as ``encoder.table``.
    """

    _cell_members: dict[str, "Parameter | ParameterTuple | Cell"]
    _cell_tuple_paths: dict[str, list[str]]
    _cell_graphs: Graphs
    _cell_inputs: tuple[Any, ...] | None = None
    _cell_auto_prefix = True
    _cell_training: bool
    requires_grad = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # These are made here because copying and unpickling look attributes up without calling __init__.
        cell = super().__new__(cls)
        vars(cell).update(_cell_members={}, _cell_tuple_paths={}, _cell_graphs=Graphs(), _cell_training=False)
        return cell

    def __init__(self, auto_prefix: bool = True, flags: dict[str, Any] | None = None) -> None:
        self._cell_auto_prefix = auto_prefix

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the Cell's outputs. In graph mode a call replays what an earlier one did, if that gives the same."""
        raise AttributeError(f"{type(self).__name__} does not define construct")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if in_graph_mode():
            if self._cell_inputs is not None:
                _check_inputs(self._cell_inputs, (*args, *kwargs.values()))
            return self._cell_graphs.run(self.construct, args, kwargs)
        if _tracing.is_differentiating() and hasattr(type(self), "bprop"):
            raise NotImplementedError(not_provided(f"custom gradients, such as {type(self).__name__}.bprop"))
        return self.construct(*args, **kwargs)

    @property
    def training(self) -> bool:
        """Whether the Cell is in training mode."""
        return self._cell_training

    @training.setter
    def training(self, mode: bool) -> None:
        self._cell_training = bool(mode)

    def set_train(self, mode: bool = True) -> Self:
        """Put this Cell and all below it into training mode, or out of it."""
        for _, cell in self.cells_and_names():
            cell.training = mode
        return self

    def set_grad(self, requires_grad: bool = True) -> Self:
        """Set ``requires_grad``. Gradients can be taken whatever it says."""
        self.requires_grad = requires_grad
        return self

    def shard(self, in_strategy: Any, out_strategy: Any = None, parameter_plan: dict[str, Any] | None = None) -> Self:
        """Accept strategies that leave every tensor whole. Any other needs several devices, and is refused."""
        check_strategy("in_strategy", in_strategy)
        check_strategy("out_strategy", out_strategy)
        check_strategy("parameter_plan", tuple((parameter_plan or {}).values()))
        return self

    def set_inputs(self, *inputs: Any) -> None:
        """Declare the inputs' dtypes and shapes, which graph mode then checks. Graphs serve any size without it."""
        self._cell_inputs = inputs or None

    def get_inputs(self) -> tuple[Any, ...] | None:
        """Return what ``set_inputs`` was given."""
        return self._cell_inputs

    def name_cells(self) -> OrderedDict[str, "Cell"]:
        """Return the Cells directly below this one by attribute name, each once."""
        children: OrderedDict[str, Cell] = OrderedDict()
        seen: set[int] = set()
        for name, member in self._cell_members.items():
            if isinstance(member, Cell) and id(member) not in seen:
                seen.add(id(member))
                children[name] = member
        return children

    def cells(self) -> list["Cell"]:
        """Return the Cells directly below this one."""
        return list(self.name_cells().values())

    def cells_and_names(self, cells: set["Cell"] | None = None, name_prefix: str = "") -> Iterator[tuple[str, "Cell"]]:
        """Yield the path and the Cell for this Cell and all below it, parents first, leaving out ``cells``."""
        seen = set() if cells is None else cells
        if self in seen:
            return
        seen.add(self)
        yield name_prefix, self
        for name, child in self.name_cells().items():
            yield from child.cells_and_names(seen, _join(name_prefix, name))

    def parameters_and_names(self, name_prefix: str = "", expand: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Yield each Parameter once with its path: this Cell's own first, then with ``expand`` those below."""
        seen: set[int] = set()
        for prefix, cell in self.cells_and_names(name_prefix=name_prefix) if expand else [(name_prefix, self)]:
            for name, parameter in cell._own_parameters():
                if id(parameter) not in seen:
                    seen.add(id(parameter))
                    yield _join(prefix, name), parameter

    def get_parameters(self, expand: bool = True) -> Iterator[Parameter]:
        """Yield the Parameters in the order of ``parameters_and_names``."""
        return (parameter for _, parameter in self.parameters_and_names(expand=expand))

    def trainable_params(self, recurse: bool = True) -> list[Parameter]:
        """Return the Parameters that require a gradient."""
        return [parameter for parameter in self.get_parameters(recurse) if parameter.requires_grad]

    def untrainable_params(self, recurse: bool = True) -> list[Parameter]:
        """Return the Parameters that do not require a gradient."""
        return [parameter for parameter in self.get_parameters(recurse) if not parameter.requires_grad]

    def parameters_dict(self, recurse: bool = True) -> OrderedDict[str, Parameter]:
        """Return the Parameters by name."""
        return OrderedDict((parameter.name, parameter) for parameter in self.get_parameters(recurse))

    def update_parameters_name(self, prefix: str = "", recurse: bool = True) -> None:
        """Rename each Parameter to ``prefix`` followed by its path."""
        for path, parameter in self.parameters_and_names(expand=recurse):
            parameter.name = prefix + path

    def _own_parameters(self) -> Iterator[tuple[str, Parameter]]:
        for name, member in self._cell_members.items():
            if isinstance(member, Parameter):
                yield name, member
            elif isinstance(member, ParameterTuple):
                yield from zip(self._cell_tuple_paths[name], member, strict=True)

    def _adopt(self, name: str, member: "Parameter | ParameterTuple | Cell") -> None:
        if isinstance(member, ParameterTuple):
            for position, parameter in enumerate(member):
                if parameter.name == _UNNAMED:
                    parameter.name = f"{name}.{position}"
            self._cell_tuple_paths[name] = [parameter.name for parameter in member]
        elif isinstance(member, Cell):
            if self._cell_auto_prefix:
                member.update_parameters_name(name + ".")
        elif member.name == _UNNAMED:
            member.name = name
        vars(self).pop(name, None)
        self._cell_members[name] = member

    def __setattr__(self, name: str, value: Any) -> None:
        current = self._cell_members.get(name)
        if isinstance(value, Parameter | ParameterTuple | Cell):
            self._adopt(name, value)
        elif isinstance(current, Parameter) and isinstance(value, Tensor):
            current.set_data(value)
        elif isinstance(current, Parameter | Cell) and value is not None:
            raise TypeError(f"{name} is a {type(current).__name__}, and cannot become a {type(value).__name__}")
        else:
            self._cell_members.pop(name, None)
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name in self._cell_members:
            return self._cell_members[name]
        problem = f"{type(self).__name__!r} object has no attribute {name!r}"
        raise AttributeError(f"{problem}, and {not_provided(f'mindspore.nn.Cell.{name}')}")

    def __delattr__(self, name: str) -> None:
        if self._cell_members.pop(name, None) is None:
            super().__delattr__(name)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _check_inputs(declared: tuple[Any, ...], given: tuple[Any, ...]) -> None:
    if len(declared) != len(given):
        raise TypeError(f"set_inputs declared {len(declared)} inputs, but the call has {len(given)}")
    for position, (expected, actual) in enumerate(zip(declared, given, strict=True)):
        if not isinstance(expected, rk.Tensor):
            continue
        if not isinstance(actual, rk.Tensor) or actual.dtype != expected.dtype:
            found = actual.dtype if isinstance(actual, rk.Tensor) else type(actual).__name__
            raise TypeError(f"set_inputs declared input {position} as a Tensor of {expected.dtype}, but it is {found}")
        if not _fits(actual.shape, expected.shape):
            raise ValueError(f"set_inputs declared input {position} with shape {expected.shape}, not {actual.shape}")


def _fits(shape: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    if declared == Placeholder.ANY_RANK:
        return True
    return len(shape) == len(declared) and all(want in (-1, size) for size, want in zip(shape, declared, strict=True))
