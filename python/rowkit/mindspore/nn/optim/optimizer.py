"""The base class of optimizers."""

import json
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import rowkit as rk
from rowkit.extend import update_groups, wrap

from ... import _checks, _devices, _dtypes, _tracing, _updates, context
from ..._errors import translating_bad_ids
from ...common import Parameter, ParameterTuple, Tensor
from ...common.initializer import initializer
from ...common.parameter import _HostParameter
from ...experimental.map_parameter import MapParameter, stored
from ..cell import Cell
from ._groups import LearningRate, Member, Params, Rate, as_rate, read_members

__all__ = ["Optimizer", "opt_init_args_register"]

Gradient = rk.Tensor | rk.RowTensor
_COMMON_OPTIONS: _updates.Options = {"loss_scale": "positive", "weight_decay": "at least 0"}
_Constructor = TypeVar("_Constructor")


def opt_init_args_register(fn: _Constructor) -> _Constructor:
    """Return ``fn``. MindSpore keeps its arguments for ``LARS`` and for boosting, which rowkit does not provide."""
    return fn


class Rule(NamedTuple):
    """The arguments of rowkit's update that are an optimizer's own."""

    name: str
    scalars: dict[str, Any]
    states: tuple[ParameterTuple, ...]
    options: dict[str, Any]


class Optimizer(Cell):
    """Updates ``parameters`` in place when called with their gradients, each a Tensor or a RowTensor.

    ``weight_decay * loss_scale * w`` is added to each entry of a gradient, which is then divided by ``loss_scale``.
    Duplicate rows are summed, and rows that a Parameter lacks are dropped. A bad gradient changes nothing.

    ``learning_rate`` is a number, a sequence with one for each step, or a schedule. ``parameters`` may be dicts of
    ``params``, ``lr`` and ``weight_decay``, and one of ``order_params`` to give the order of the gradients.

    An option that is assigned later applies from the next step, and a name that is no option is an ``AttributeError``.
    16-bit Parameters have float32 state.
    """

    _decays_all = False
    # Whether the update itself decays the weights, so that the gradients are left alone.
    _decouples_decay = False
    # The options that are plain numbers and flags, beside the common ones.
    _options: ClassVar[_updates.Options] = {}
    # The name of the built-in class, once its constructor has finished.
    _kind: str | None = None

    def __init__(
        self, learning_rate: LearningRate, parameters: Params, weight_decay: float = 0.0, loss_scale: float = 1.0
    ) -> None:
        super().__init__(auto_prefix=False)
        owner = type(self).__name__
        self.loss_scale = _checks.number(owner, "loss_scale", loss_scale, "positive")
        self.weight_decay = _checks.number(owner, "weight_decay", weight_decay, "at least 0")
        rate = as_rate(owner, learning_rate, "learning_rate")
        self._members = read_members(owner, parameters, rate, self._decays_all)
        self._target: str = context.get_context("device_target")
        self.is_group_lr = any(member.rate is not rate for member in self._members)
        self.dynamic_lr = any(isinstance(member.rate, Cell) or member.rate.ndim for member in self._members)
        self.global_step = _HostParameter(Tensor([0], rk.int32), "global_step")
        rates: Any = tuple(member.rate for member in self._members)
        if all(isinstance(each, Parameter) for each in rates):
            rates = ParameterTuple(rates)
        self.learning_rate = rates if self.is_group_lr else rate
        self.parameters = ParameterTuple(member.weight for member in self._members)

    def _init_options(self, **given: object) -> None:
        owner = type(self).__name__
        for name, value in given.items():
            setattr(self, name, _updates.checked_option(owner, self._options, name, value, takes_int=False))

    def _new_states(self, prefix: str, start: float) -> ParameterTuple:
        """Return a state for each Parameter. In 16 bits, the squares of small gradients would vanish."""
        states: list[Parameter] = []
        for weight in self.parameters:
            if isinstance(weight, MapParameter):
                states.append(weight._new_state(start, f"{prefix}.{weight.name}"))
                continue
            dtype = rk.float32 if weight.dtype in (rk.float16, rk.bfloat16) else weight.dtype
            states.append(
                Parameter(initializer(start, weight.shape, dtype), f"{prefix}.{weight.name}", weight.requires_grad)
            )
        return ParameterTuple(states)

    def _finish_construction(self, kind: str) -> None:
        """From now on, check what is assigned."""
        self._kind = kind
        self._publish_options()

    def _all_options(self) -> _updates.Options:
        return {**_COMMON_OPTIONS, **self._options}

    def _publish_options(self) -> None:
        """Leave the options with ``global_step``, which takes them into any checkpoint that it is saved in."""
        options = {name: getattr(self, name) for name in self._all_options()}
        decays = [member.decay for member in self._members]
        text = json.dumps({"version": 1, "optimizer": self._kind, "options": options, "group_decays": decays})
        self.global_step._optimizer_options = text

    def _prepare_to_restore(self, text: str) -> Callable[[], None]:
        """Check the options that a checkpoint holds, and return a function that applies them."""
        owner, saved = f"load_param_into_net: {type(self).__name__}", json.loads(text)
        if saved["version"] != 1:
            raise RuntimeError(f"{owner}: a newer rowkit wrote the saved options, in version {saved['version']}")
        if saved["optimizer"] != self._kind or saved["options"].keys() != self._all_options().keys():
            raise RuntimeError(
                f"{owner}: the saved state is of {saved['optimizer']}; to take only the weights, load into the network"
            )
        options = {
            name: _updates.checked_option(owner, self._all_options(), name, value)
            for name, value in saved["options"].items()
        }
        decays, members = saved["group_decays"], self._members
        if len(decays) == len(members):
            members = [member._replace(decay=decay) for member, decay in zip(members, decays, strict=True)]
        elif {*decays} - {None} != {member.decay for member in members} - {None}:
            raise RuntimeError(f"{owner}: the saved state has other groups of weight_decay, of other Parameters")

        def restore() -> None:
            self._members = members
            for name, value in options.items():
                Cell.__setattr__(self, name, value)
            self._publish_options()

        return restore

    def __setattr__(self, name: str, value: Any) -> None:
        if self._kind is None or name.startswith("_"):
            super().__setattr__(name, value)
        elif name in self._all_options():
            self._set_option(name, value)
        elif name == "learning_rate" or (name in ("momentum", "global_step") and name in self._cell_members):
            self._overwrite(name, value)
        else:
            self._check_assignment(name, value)
            super().__setattr__(name, value)

    def _set_option(self, name: str, value: object) -> None:
        owner = type(self).__name__
        if name == "weight_decay" and all(member.decay is not None for member in self._members):
            raise ValueError(f"{owner}: weight_decay would have no effect, because every Parameter has its own")
        super().__setattr__(name, _updates.checked_option(owner, self._all_options(), name, value))
        self._publish_options()

    def _overwrite(self, name: str, value: Any) -> None:
        """Write to one of the optimizer's own Parameters, which graphs and groups go on referring to."""
        owner, current = type(self).__name__, getattr(self, name)
        if value is current:
            return
        if isinstance(current, ParameterTuple):
            raise ValueError(f"{owner}: its groups have their own rates; use set_data on each of learning_rate")
        if not isinstance(current, Parameter) or isinstance(value, Cell):
            raise ValueError(f"{owner}: a schedule cannot be assigned or replaced; make another optimizer")
        if isinstance(value, Parameter):
            raise TypeError(f"{owner}: {name} cannot become another Parameter; assign its value()")
        if not isinstance(value, rk.Tensor | list | tuple):
            value = _checks.number(owner, name, value, "at least 0")
        current.set_data(value if isinstance(value, float) else Tensor(value))

    def _check_assignment(self, name: str, value: object) -> None:
        owner = type(self).__name__
        if name in ("parameters", "is_group_lr", "dynamic_lr"):
            raise AttributeError(f"{owner}: {name} cannot be set; make another optimizer")
        if isinstance(self._cell_members.get(name), ParameterTuple) and not isinstance(value, ParameterTuple):
            raise TypeError(f"{owner}: {name} is a ParameterTuple, and cannot become a {type(value).__name__}")
        # A program's own subclass may add any name.
        if type(self).__module__.startswith(f"{__package__}.") and not hasattr(self, name):
            options = ", ".join(["learning_rate", *self._all_options()])
            raise AttributeError(f"{owner} has no option {name!r} that can be set; among those are {options}")

    @property
    def target(self) -> str:
        """Where MindSpore would run a sparse update. Here it runs where the Parameters are."""
        return self._target

    @target.setter
    def target(self, value: str) -> None:
        if not isinstance(value, str):
            raise TypeError(f"{type(self).__name__}: target must be a string, not {type(value).__name__}")
        self._target = _checks.choice(type(self).__name__, "target", value, self._allowed_targets())

    def _allowed_targets(self) -> tuple[str, ...]:
        return context._TARGETS

    def get_lr(self) -> Tensor | tuple[Tensor, ...]:
        """Return the learning rate of the next step or, if groups have their own, one for each Parameter."""
        rates = tuple(wrap(Tensor, self._present_rate(member.rate).copy()) for member in self._members)
        return rates if self.is_group_lr else rates[0]

    def construct(self, gradients: Sequence[Gradient]) -> tuple[bool, ...]:
        """Take one step."""
        owner = type(self).__name__
        if not isinstance(gradients, tuple | list):
            raise TypeError(f"{owner}: gradients must be a tuple, not {type(gradients).__name__}")
        if len(gradients) != len(self._members):
            raise ValueError(f"{owner}: there are {len(self._members)} Parameters, but {len(gradients)} gradients")
        _devices.prepare_target()
        _tracing.check_write(self.global_step)
        prepared = [self._prepare(*pair) for pair in zip(self._members, gradients, strict=True)]
        places: dict[tuple[int, float, float], list[int]] = {}
        for place, member in enumerate(self._members):
            row_start = member.weight._constant if isinstance(member.weight, MapParameter) else 0.0
            decay = self._decay(member) * self._decouples_decay
            places.setdefault((id(member.rate), decay, row_start), []).append(place)
        updates = []
        for (_, decay, row_start), group in places.items():
            rule = self._rule(self._present_rate(self._members[group[0]].rate))
            weights, *states = (tuple(stored(each[at]) for at in group) for each in (self.parameters, *rule.states))
            own = tuple(prepared[at] for at in group)
            scalars: dict[str, Any] = rule.scalars | (self._scalars(weight_decay=decay) if decay else {})
            operands = {"rule": rule.name, "params": weights, "grads": own, "states": states, "bounds": "skip"}
            updates.append(operands | scalars | rule.options | ({"row_start": row_start} if row_start else {}))
        # Nothing after the update may take memory. Arithmetic in place takes none, once its operands are tensors.
        one, powers, result = rk.Tensor(1, self.global_step.dtype, "cpu"), self._powers(), (True,) * len(prepared)
        update_groups(updates)
        rk.Tensor.__iadd__(self.global_step, one)
        for power, base in powers:
            rk.Tensor.__imul__(power, base)
        return result

    def _rule(self, lr: rk.Tensor) -> Rule:
        """Return the update of the next step, changing nothing."""
        raise NotImplementedError(f"{type(self).__name__} does not define construct")

    def _powers(self) -> list[tuple[Parameter, rk.Tensor]]:
        """Return each Parameter that a step multiplies by a number, with that number."""
        return []

    def _scalars(self, **values: Any) -> dict[str, rk.Tensor]:
        return {name: _updates.scalar(type(self).__name__, name, value) for name, value in values.items()}

    def _decay(self, member: Member) -> float:
        return self.weight_decay if member.decay is None else member.decay

    def _present_rate(self, rate: Rate) -> rk.Tensor:
        if isinstance(rate, Cell):
            return _updates.scalar(type(self).__name__, "the schedule's rate", rate(self.global_step))
        return rk.reshape(translating_bad_ids(rk.gather, rate, self.global_step) if rate.ndim else rate, ())

    def _prepare(self, member: Member, gradient: Any) -> Gradient:
        """Return a gradient on its Parameter's device, with the weight decay and without the loss scale."""
        owner, weight = type(self).__name__, rk.asarray(member.weight)
        if isinstance(member.weight, MapParameter):
            self._check_fit(member.weight, gradient)
        if not isinstance(gradient, rk.RowTensor):
            _checks.tensors(owner, gradient=gradient)
        _checks.dtype(owner, member.weight.name, weight, *_dtypes.FLOATS)
        gradient = _devices.on(member.weight.device, gradient)
        plain = wrap(rk.RowTensor, gradient) if isinstance(gradient, rk.RowTensor) else rk.asarray(gradient)
        result: Any = _dtypes.widened(plain, weight.dtype)  # type: ignore[type-var]
        _checks.dtype(owner, f"the gradient of {member.weight.name}", result, weight.dtype)
        decay = 0 if self._decouples_decay else self._decay(member) * self.loss_scale
        if decay or self.loss_scale != 1:
            # In 16 bits, the scaled decay could overflow, and the unscaled gradient vanish.
            result = _dtypes.widened(result, rk.float32)
        if decay:
            self._check_fit(member.weight, result)
            if isinstance(member.weight, MapParameter):
                result = result.coalesce()
                rows = _dtypes.widened(member.weight._rows(result.indices), rk.float32)
                result = rk.RowTensor(result.indices, rows * decay + result.values, (None, member.weight._keyed.width))
            elif isinstance(result, rk.RowTensor):
                rows = _dtypes.widened(rk.gather(weight, result.indices, bounds="skip"), rk.float32)
                values = rows * decay + result.values
                result = rk.RowTensor(result.indices, values, weight.shape)
            else:
                result = _dtypes.widened(weight, rk.float32) * decay + result
        scaled: Gradient = result if self.loss_scale == 1 else result * (1 / self.loss_scale)
        return scaled

    def _on_every_row(self, weight: Parameter, gradient: Gradient) -> Gradient:
        """Return a gradient as a dense one, for a step that visits the whole table."""
        if isinstance(weight, MapParameter):
            raise TypeError(f"{type(self).__name__}: the MapParameter {weight.name} needs LazyAdam or use_lazy=True")
        if not isinstance(gradient, rk.RowTensor):
            return gradient
        self._check_fit(weight, gradient)
        return _updates.on_every_row(weight, gradient)

    def _check_fit(self, weight: Parameter, gradient: Gradient) -> None:
        if isinstance(weight, MapParameter):
            if not isinstance(gradient, rk.RowTensor) or gradient.dense_shape != (None, weight._keyed.width):
                raise ValueError(f"{type(self).__name__}: {weight.name} needs the gradient of a MapParameter like it")
            return
        problem = f"{type(self).__name__}: the gradient of {weight.name} must have its shape, {weight.shape}"
        if not isinstance(gradient, rk.RowTensor):
            _checks.same_shape(problem, weight, gradient)
        elif gradient.dense_shape != weight.shape:
            raise ValueError(problem)
