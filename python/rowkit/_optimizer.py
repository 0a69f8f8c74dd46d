"""What the optimizers share: their state, its snapshots, and the call of the update op."""

import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from . import _core, _dtypes
from ._core import full, full_like, zeros, zeros_like
from ._groups import Group, Tensors, Variable
from ._interchange import asarray
from ._keyed import KeyedTable, load_rows, set_start
from ._tensors import Tensor
from ._types import Scalar, TensorLike
from ._update import Update

FORMAT_VERSION = 2
# A snapshot's `rule` is a place in this list.
_RULES = list(itertools.takewhile(bool, map(_core.optimizer_name, itertools.count())))
# The prefix keeps an option's key apart from that of a parameter that is saved beside it, which may well be "l1".
_OPTION_PREFIX = "option/"
_FLOAT32_MAX = float.fromhex("0x1.fffffep127")


def _scalar(name: str, value: Scalar) -> Tensor:
    """Return a number as a float64 on the host. A compiled step captures that, and follows changes to it."""
    tensor = Tensor(value, _dtypes.float64, "cpu")
    if tensor.ndim:
        raise ValueError(f"{name} must be a number or a 0-d tensor, but has shape {tensor.shape}")
    return tensor


def _seed_bits(seed: int) -> Tensor:
    return Tensor((operator.index(seed) + 2**63) % 2**64 - 2**63)


def _checked_start(start: float) -> float:
    if not 0 <= start <= _FLOAT32_MAX:
        raise ValueError(f"initial_accumulator is {start}, but must be finite in float32 and not negative")
    return float(start)


def _new_state(param: Variable, start: float, is_rowwise: bool) -> Variable:
    if isinstance(param, KeyedTable):
        return param.new_state(start, rowwise=is_rowwise)
    dtype = _dtypes.float64 if param.dtype is _dtypes.float64 else _dtypes.float32
    if is_rowwise:
        return full(param.shape[:1], start, dtype, param.device)
    return full_like(param, start, dtype) if start else zeros_like(param, dtype)


def _read_version(state: Mapping[str, TensorLike]) -> int:
    if "version" not in state:
        raise ValueError("load_state_dict: the state has no 'version', so it is not from an optimizer's state_dict()")
    version = asarray(state["version"]).tolist()
    if version not in range(1, FORMAT_VERSION + 1):
        advice = "; a newer rowkit wrote it" if isinstance(version, int) and version > FORMAT_VERSION else ""
        raise ValueError(
            f"load_state_dict: the state's version is {version}, and this rowkit reads 1 to {FORMAT_VERSION}{advice}"
        )
    return int(version)


def _keys_entry(state_entry: str) -> str:
    """The entry of a snapshot that has the keys of a keyed table's state. A table's states share it."""
    return f"{state_entry.rpartition('.')[0]}.keys"


def _check_keyed_fit(given: dict[str, Tensor], entry: str, state: KeyedTable) -> tuple[int, ...]:
    """Refuse keys that the state could not take, and return the shape that its rows must have."""
    keys = given[_keys_entry(entry)]
    listed = keys.numpy()
    if keys.dtype is not _dtypes.int64 or keys.ndim != 1 or not (listed[:-1] < listed[1:]).all():
        raise ValueError(f"load_state_dict: {_keys_entry(entry)!r} must be a vector of ascending int64")
    if len(absent := listed[~state.contains(keys).numpy()]):
        raise ValueError(
            f"load_state_dict: {entry!r} has the key {absent[0]}, which its table does not store; load the table first"
        )
    return len(keys), *state._shape[1:]


def _check_fit(given: dict[str, Tensor], own: Mapping[str, Variable]) -> None:
    entries = own.keys() | {_keys_entry(key) for key, state in own.items() if isinstance(state, KeyedTable)}
    if given.keys() != entries:
        missing, extra = sorted(entries - given.keys()), sorted(given.keys() - entries)
        raise ValueError(
            f"load_state_dict: the state is of other parameters, or of an optimizer made with other options; "
            f"it lacks {missing} and adds {extra}"
        )
    for key, tensor in own.items():
        if given[key].dtype is not tensor.dtype:
            raise TypeError(f"load_state_dict: {key!r} is {given[key].dtype}, but must be {tensor.dtype}")
        shape = _check_keyed_fit(given, key, tensor) if isinstance(tensor, KeyedTable) else tensor.shape
        if given[key].shape != shape:
            raise ValueError(f"load_state_dict: {key!r} has shape {given[key].shape}, but needs {shape}")


def number_option(name: str) -> Any:
    """Return a property that reads and writes one of the update op's scalars."""
    return property(
        lambda optimizer: float(optimizer._scalars[name]),
        lambda optimizer, value: optimizer._set_numbers({name: value}),
        doc=f"The option ``{name}``. It may be set to a number or a 0-d tensor, and compiled steps follow.",
    )


class Optimizer:
    """``rule``, ``numbers`` and ``options`` go to the update op. ``states`` has each state's name and first value.

    All that may change after construction is in tensors, which are written in place, so compiled steps follow.
    """

    lr = number_option("lr")

    def __init__(
        self,
        rule: str,
        params: Tensors,
        lr: Scalar,
        seed: int,
        numbers: Mapping[str, float],
        states: Mapping[str, float],
        **options: bool,
    ) -> None:
        name = type(self).__name__
        self._params = Group(params, f"{name}: params")
        for param in self._params.tensors:
            if "float" not in param.dtype.name:
                raise TypeError(f"{name}: params must be floats, not {param.dtype}")
        if len(set(map(id, self._params.tensors))) < len(self._params.tensors):
            raise ValueError(f"{name}: params lists a tensor twice, which would update it twice")
        self._rule = rule
        self._options: dict[str, Any] = {key: bool(value) for key, value in options.items()}
        self._scalars = {key: _scalar(key, value) for key, value in {"lr": lr, **numbers}.items()}
        self._check(self._scalars)
        # A step without gradients refuses parameters that share memory.
        _core.update((Update("sgd", self._params.tensors, (None,) * len(self._params.tensors), (), {"lr": 0.0}),))
        self._scalars["step"] = zeros((), _dtypes.int64)
        self._scalars["seed"] = _seed_bits(seed)
        is_rowwise = self._options.get("rowwise", False)
        self._states = {
            key: tuple(_new_state(param, _checked_start(start), is_rowwise) for param in self._params.tensors)
            for key, start in states.items()
        }
        self._initial_accumulator = next((float(states[key]) for key in states if key.endswith("accumulator")), None)

    def __setattr__(self, name: str, value: object) -> None:
        """Refuse a name that no step would read. A program's own subclass may add any."""
        kind = type(self)
        if not (name.startswith("_") or hasattr(kind, name) or kind.__module__ != "rowkit.optim"):
            members = ((key, getattr(kind, key)) for key in dir(kind))
            options = [key for key, member in members if isinstance(member, property)]
            raise AttributeError(f"{kind.__name__} has no option {name!r}, only {', '.join(options)}")
        super().__setattr__(name, value)

    def _check(self, scalars: dict[str, Tensor]) -> None:
        """Have the update op refuse bad values, in a step on no parameters."""
        _core.update((Update(self._rule, (), (), (), {"lr": self._scalars["lr"]} | scalars),))

    def _set_numbers(self, values: Mapping[str, Scalar]) -> None:
        scalars = {name: _scalar(name, value) for name, value in values.items()}
        self._check(scalars)
        for name, scalar in scalars.items():
            self._scalars[name].copy_from(scalar)

    @property
    def seed(self) -> int:
        """The seed of the stochastic rounding, as the int64 of its low 64 bits."""
        return int(self._scalars["seed"])

    @seed.setter
    def seed(self, value: int) -> None:
        self._scalars["seed"].copy_from(_seed_bits(value))

    def step(self, grads: Any) -> None:
        """Update the parameters. ``grads`` has their form, with a tensor, a RowTensor or None for each.

        All are checked before any is written. Duplicate rows are summed first, and absent rows are not touched.
        """
        matched = self._params.match(grads, "step: grads")
        states = sum(self._states.values(), ())
        _core.update((Update(self._rule, self._params.tensors, matched, states, self._scalars, **self._options),))

    def _number_names(self) -> list[str]:
        return [name for name in self._scalars if name not in ("step", "seed", "lr")]

    def _live_scalars(self, version: int) -> dict[str, Tensor]:
        options = {_OPTION_PREFIX + name: self._scalars[name] for name in self._number_names() if version > 1}
        return {key: self._scalars[key] for key in ("step", "seed", "lr")} | options

    def _live_state(self, version: int = FORMAT_VERSION) -> dict[str, Variable]:
        """The tensors that a snapshot of that version copies, and that loading one writes."""
        names = self._params.names()
        if len(set(names)) < len(names):
            raise ValueError(f"two parameters have keys that read the same, among {names}")
        live: dict[str, Variable] = dict(self._live_scalars(version))
        for key, states in self._states.items():
            live |= {f"{name}.{key}": state for name, state in zip(names, states, strict=True)}
        return live

    def _fixed_state(self) -> dict[str, Tensor]:
        """The entries of a snapshot that no step changes: the rule, and the options that cannot be set."""
        fixed = {"rule": Tensor(_RULES.index(self._rule))}
        if "weight_decay" in self._scalars:
            fixed[_OPTION_PREFIX + "decoupled_weight_decay"] = Tensor(self._options["decoupled_weight_decay"])
        if self._initial_accumulator is not None:
            fixed[_OPTION_PREFIX + "initial_accumulator"] = _scalar("initial_accumulator", self._initial_accumulator)
        return fixed

    def state_dict(self) -> dict[str, Tensor]:
        """Return a snapshot from which an optimizer of this class resumes with the same bits.

        It holds ``version``, ``rule``, ``step``, ``seed``, ``lr``, ``option/NAME`` for each other option, and
        ``NAME.STATE`` for each parameter's key or place. A keyed table's states have a row for each of ``NAME.keys``.
        It does not hold the parameters.
        """
        copies: dict[str, Tensor] = {}
        for key, state in self._live_state().items():
            if not isinstance(state, KeyedTable):
                copies[key] = state.copy()
                continue
            if _keys_entry(key) not in copies:
                copies[_keys_entry(key)] = state.keys()
            copies[key] = _core.embedding_lookup(state, copies[_keys_entry(key)])
        return {"version": Tensor(FORMAT_VERSION)} | self._fixed_state() | copies

    def _check_same_rule(self, given: dict[str, Tensor]) -> None:
        rule = given["rule"].tolist() if "rule" in given else _RULES.index(self._rule)
        if rule != _RULES.index(self._rule):
            saved = _RULES[rule] if isinstance(rule, int) and 0 <= rule < len(_RULES) else rule
            raise ValueError(f"load_state_dict: the state's rule is {saved}, but this optimizer's is {self._rule}")
        decoupled = given.get(_OPTION_PREFIX + "decoupled_weight_decay")
        if decoupled is not None and decoupled.tolist() != self._options.get("decoupled_weight_decay", False):
            raise ValueError(
                f"load_state_dict: the state needs an optimizer made with decoupled_weight_decay={decoupled.tolist()}"
            )

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Write a snapshot into the present state and options, which compiled steps follow. A misfit changes nothing.

        The optimizer must have been made with the snapshot's ``rowwise``, ``amsgrad`` and ``decoupled_weight_decay``,
        and with ``momentum`` if and only if the snapshot has it. Version 1 holds no option but ``lr`` and ``seed``.
        A keyed table must store the snapshot's keys already, so load it first.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"load_state_dict: the state must be a dict, not {type(state).__name__}")
        version = _read_version(state)
        given = {key: asarray(value) for key, value in state.items() if key != "version"}
        self._prepare_load(given, self._live_state(version), version)()

    def _prepare_load(self, given: dict[str, Tensor], live: Mapping[str, Variable], version: int) -> Callable[[], None]:
        """Refuse a snapshot's entries unless they fit ``live``, and return the function that writes them."""
        self._check_same_rule(given)
        _check_fit(given, {**live, **(self._fixed_state() if version > 1 else {})})
        numbers = {name: given.get(_OPTION_PREFIX + name, self._scalars[name]) for name in self._number_names()}
        self._check(numbers | {"lr": given["lr"], "step": Tensor(given["step"], device="cpu")})
        saved_start = given.get(_OPTION_PREFIX + "initial_accumulator")
        start = None if saved_start is None else _checked_start(float(saved_start))

        def load() -> None:
            if start is not None:
                self._set_initial_accumulator(start)
            for key, tensor in live.items():
                if isinstance(tensor, KeyedTable):
                    load_rows(tensor, given[_keys_entry(key)], given[key])
                else:
                    tensor.copy_from(given[key])

        return load

    def _set_initial_accumulator(self, start: float) -> None:
        self._initial_accumulator = start
        for key, states in self._states.items():
            for state in states:
                if isinstance(state, KeyedTable) and key.endswith("accumulator"):
                    set_start(state, start)

    def _settings(self) -> dict[str, Any]:
        """A snapshot's entries as Python numbers, without the states, which a checkpoint reads where they are."""
        entries = self._fixed_state() | self._live_scalars(FORMAT_VERSION)
        return {"version": FORMAT_VERSION} | {key: tensor.tolist() for key, tensor in entries.items()}

    def _prepare_settings(self, settings: Mapping[str, Any]) -> Callable[[], None]:
        """As ``_prepare_load``, for what ``_settings`` gave."""
        version = _read_version(settings)
        given = {
            key: Tensor(value, _dtypes.float64 if isinstance(value, float) else None) for key, value in settings.items()
        }
        del given["version"]
        return self._prepare_load(given, self._live_scalars(version), version)


class WithWeightDecay(Optimizer):
    weight_decay = number_option("weight_decay")

    @property
    def decoupled_weight_decay(self) -> bool:
        """Whether the decay scales the weights rather than joining the gradient. It cannot be set."""
        return bool(self._options["decoupled_weight_decay"])


class WithAccumulator(Optimizer):
    _initial_accumulator: float

    @property
    def initial_accumulator(self) -> float:
        """The accumulator's first value. It cannot be set."""
        return self._initial_accumulator
