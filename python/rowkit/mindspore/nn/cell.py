"""The base class of networks."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, Self

import rowkit as rk

from .. import _precision, _tracing
from .._errors import not_provided
from .._graphs import Graphs, in_graph_mode
from .._parallel import check_strategy
from .._tensor import Placeholder, Tensor
from .._tree import map_leaves
from ..common.parameter import _UNNAMED, Parameter, ParameterTuple

__all__ = ["Cell"]

_FLOAT_FLAGS = {"fp16": rk.float16, "fp32": rk.float32, "bf16": rk.bfloat16}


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
    _cell_flags: dict[str, Any]
    _cell_float_type: rk.DType | None
    # False in a layer that applies its float type in a way of its own.
    _converts_parameters = True
    requires_grad = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # These are made here because copying and unpickling look attributes up without calling __init__.
        cell = super().__new__(cls)
        vars(cell).update(_cell_members={}, _cell_tuple_paths={}, _cell_graphs=Graphs(), _cell_training=False)
        vars(cell).update(_cell_flags={}, _cell_float_type=None)
        return cell

    def __init__(self, auto_prefix: bool = True, flags: dict[str, Any] | None = None) -> None:
        self._cell_auto_prefix = auto_prefix
        if flags:
            self.add_flags(**flags)

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the Cell's outputs. In graph mode a call replays what an earlier one did, if that gives the same."""
        raise AttributeError(f"{type(self).__name__} does not define construct")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        construct = self.construct if self._cell_float_type is None else self._construct_in_float_type
        if in_graph_mode():
            if self._cell_inputs is not None:
                _check_inputs(self._cell_inputs, (*args, *kwargs.values()))
            return self._cell_graphs.run(construct, args, kwargs)
        if _tracing.is_differentiating() and hasattr(type(self), "bprop"):
            raise NotImplementedError(not_provided(f"custom gradients, such as {type(self).__name__}.bprop"))
        return construct(*args, **kwargs)

    def _construct_in_float_type(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(lambda value: _precision.as_float(value, self._cell_float_type), (args, kwargs))
        with _precision.converting():
            return self.construct(*args, **kwargs)

    @property
    def cls_name(self) -> str:
        """The name of the Cell's class."""
        return type(self).__name__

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

    def to_float(self, dst_type: rk.DType) -> Self:
        """Make this Cell and all below it convert their float inputs, and the Parameters that they read, to a dtype.

        The Parameters themselves, and their gradients, keep their own dtype.
        """
        if dst_type not in _FLOAT_FLAGS.values():
            raise ValueError(f"to_float: dst_type must be float16, float32 or bfloat16, not {dst_type!r}")
        return self.add_flags_recursive(**{flag: dst_type == dtype for flag, dtype in _FLOAT_FLAGS.items()})

    def add_flags(self, **flags: Any) -> Self:
        """Set attributes. ``fp16``, ``fp32`` and ``bf16`` choose this Cell's float type, as ``to_float`` does."""
        self._cell_flags.update(flags)
        for name, value in flags.items():
            Cell.__setattr__(self, name, value)
            if value and name in _FLOAT_FLAGS:
                self._cell_float_type = _FLOAT_FLAGS[name]
        return self

    def add_flags_recursive(self, **flags: Any) -> Self:
        """Call ``add_flags`` on this Cell and all below it."""
        return self.apply(lambda cell: cell.add_flags(**flags))

    def get_flags(self) -> dict[str, Any]:
        """Return what ``add_flags`` has been given."""
        return self._cell_flags

    def apply(self, fn: Callable[["Cell"], object]) -> Self:
        """Call ``fn`` on every Cell below this one, children first, and then on this one."""
        for cell in self.cells():
            cell.apply(fn)
        fn(self)
        return self

    def insert_child_to_cell(self, child_name: str, child_cell: "Cell") -> None:
        """Make a Cell an attribute, without renaming its Parameters."""
        if not isinstance(child_cell, Cell):
            raise TypeError(f"insert_child_to_cell: child_cell must be a Cell, not {type(child_cell).__name__}")
        self._cell_members[self._free_name(child_name)] = child_cell

    def insert_param_to_cell(self, param_name: str, param: Parameter) -> None:
        """Make a Parameter an attribute."""
        if not isinstance(param, Parameter):
            raise TypeError(f"insert_param_to_cell: param must be a Parameter, not {type(param).__name__}")
        self._adopt(self._free_name(param_name), param)

    def _free_name(self, name: str) -> str:
        if not name or "." in name or (hasattr(self, name) and name not in self._cell_members):
            raise KeyError(f"{name!r} is empty, has a dot, or is another attribute of {type(self).__name__}")
        return name

    def init_parameters_data(self, auto_parallel_mode: bool = False) -> dict[Parameter, Parameter]:
        """Return each Parameter paired with itself: they have their values from the start."""
        return {parameter: parameter for parameter in self.get_parameters()}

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
            member = self._cell_members[name]
            if self._cell_float_type is not None and self._converts_parameters and _precision.is_converting():
                return _precision.as_float(member, self._cell_float_type)
            return member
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
