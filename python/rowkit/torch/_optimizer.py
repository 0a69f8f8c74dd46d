"""What the optimizers share: their state, and the call of rowkit's update op."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

import rowkit as rk

from ._bridge import has_rows, on_stream, to_rowkit, to_rows
from ._dispatch import PLAIN_TYPES
from ._sharded._weight import ShardedWeight

Group = dict[str, Any]
State = dict[str, Any]

# An optimizer refuses those of these options that it does not have. Other keys of a group are the user's own.
_RULE_OPTIONS = frozenset(
    {"weight_decay", "decoupled_weight_decay", "momentum", "dampening", "nesterov", "betas", "eps", "amsgrad"}
    | {"maximize", "lr_decay", "initial_accumulator_value", "initial_accumulator", "l1", "l2", "lr_power"}
)
_UPDATABLE_TYPES = (*PLAIN_TYPES, ShardedWeight)
_UPDATABLE_DTYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128}


class Rule(NamedTuple):
    """A rule's name and keyword arguments for `rowkit.optim.update`."""

    name: str
    options: dict[str, Any]


@dataclass
class Bucket:
    """Parameters of one group and device that have had the same steps, and so can share a call."""

    group: Group
    steps_done: int
    has_new_state: bool
    seed: int
    params: list[Tensor] = field(default_factory=list)
    states: list[State] = field(default_factory=list)

    def counters(self) -> dict[str, Any]:
        """The step and the seed of the stochastic rounding, which are the same on every replica and after resuming."""
        return {"step": rk.full((), self.steps_done, rk.int64), "seed": self.seed}


@dataclass
class _Shielded:
    """Carries a tensor through `load_state_dict`, which would round it to a 16-bit parameter's dtype."""

    tensor: Tensor


def _shield(optimizer: object, saved: dict[str, Any]) -> dict[str, Any]:
    def shield(state: State) -> State:
        return {key: _Shielded(value) if isinstance(value, Tensor) else value for key, value in state.items()}

    return saved | {"state": {place: shield(state) for place, state in saved["state"].items()}}


def state_dtype(param: Tensor) -> torch.dtype:
    return torch.promote_types(param.dtype, torch.float32)


def real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def gradient_of(param: Tensor, maximize: bool) -> rk.Tensor | rk.RowTensor:
    grad = param.grad
    if param.is_complex():
        grad = real(grad.to_dense().resolve_conj())
    gradient = to_rows(grad) if has_rows(grad) else to_rowkit(grad.to_dense())
    return -gradient if maximize else gradient


def _is_trainable(param: Tensor) -> bool:
    """Whether a parameter expects gradients, and already has memory that rowkit can update."""
    if type(param) not in _UPDATABLE_TYPES or param.layout is not torch.strided or param.dtype not in _UPDATABLE_DTYPES:
        return False
    return bool(param.requires_grad and (param.is_cpu or param.is_cuda))


def _check_disjoint(params: list[Tensor]) -> None:
    """Have the update op refuse parameters that share memory, in a step without gradients."""
    rk.optim.update("sgd", [to_rowkit(real(param)) for param in params], [None] * len(params), lr=1.0)


class Optimizer(torch.optim.Optimizer):  # type: ignore[misc]
    """A mixin that replaces the step of the PyTorch optimizer that follows it among a class's bases."""

    # A state dict names no rule. It is taken to be of this one if its groups have all of these options.
    _identifying_options: ClassVar[tuple[str, ...]]

    def _first_states(self, group: Group) -> dict[str, float]:
        """Each state's name and first value, in the update op's order."""
        raise NotImplementedError

    def _rule(self, bucket: Bucket) -> Rule:
        raise NotImplementedError

    # With `fused=True` PyTorch's constructors set this, and GradScaler would then leave the unscaling to the step.
    _step_supports_amp_scaling = property(lambda self: False, lambda self, value: None)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "lr" or name in _RULE_OPTIONS:
            raise AttributeError(f"{type(self).__name__}: a step reads {name} from param_groups, so set it there")
        super().__setattr__(name, value)

    def _check_options(self, group: Group) -> None:
        for option in ("capturable", "differentiable"):
            if group.get(option):
                raise ValueError(f"{type(self).__name__}: rowkit's step cannot be {option}")
        for option in _RULE_OPTIONS.intersection(group).difference(self.defaults):
            if group[option]:
                raise ValueError(f"{type(self).__name__}: has no option {option}, but a group sets it")

    def _check_last_group(self) -> None:
        *earlier, group = self.param_groups
        self._check_options(group)
        if len(set(group["params"])) < len(group["params"]):
            raise ValueError(f"{type(self).__name__}: a group lists a parameter twice, which would update it twice")
        # Each step checks all of its parameters. This one only finds views of one storage sooner.
        added = list(filter(_is_trainable, group["params"]))
        bases = {param.untyped_storage().data_ptr() for param in added}
        others = (param for other in earlier for param in other["params"] if _is_trainable(param))
        _check_disjoint([param for param in others if param.untyped_storage().data_ptr() in bases] + added)

    def add_param_group(self, param_group: Group) -> None:
        """As PyTorch's, but a parameter that is listed twice, or shares memory with another, is a `ValueError`."""
        super().add_param_group(param_group)
        try:
            self._check_last_group()
        except BaseException:
            self.param_groups.pop()
            raise

    def _is_own_rule(self, saved_group: Group) -> bool:
        return all(option in saved_group for option in self._identifying_options)

    def _check_saved_groups(self, saved: dict[str, Any]) -> None:
        name = type(self).__name__
        for group in saved["param_groups"]:
            if not self._is_own_rule(group):
                options = sorted(group.keys() - {"params"})
                raise ValueError(
                    f"{name}: the state dict is of another update rule, with the options {options}. "
                    "Load it into the class that saved it; Adam, AdamW and SparseAdam all differ"
                )
            self._check_options(group | {"capturable": False})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As PyTorch's, from which the state may come, except that 16-bit parameters keep float32 state.

        The state dict of another update rule is a `ValueError`.
        """
        with (
            self.register_load_state_dict_pre_hook(type(self)._check_saved_groups),
            self.register_load_state_dict_pre_hook(_shield),
        ):
            super().load_state_dict(state_dict)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        for param, state in attributes["state"].items():
            for key, value in state.items():
                if isinstance(value, _Shielded):
                    is_placed = isinstance(param, Tensor) and key != "step" and real(value.tensor).is_floating_point()
                    state[key] = value.tensor.to(param.device, state_dtype(param)) if is_placed else value.tensor
        super().__setstate__(attributes)
        for group in self.param_groups:
            # A run that was captured in a CUDA graph goes on by the same rule without one.
            if group.get("capturable"):
                group["capturable"] = False
            for option, value in self.defaults.items():
                group.setdefault(option, value)

    def _prepare(self, param: Tensor, state: State, first_states: dict[str, float]) -> bool:
        """Give a parameter the state that the update op needs, and return whether any had to be made."""
        step = state.get("step")
        if not (isinstance(step, Tensor) and step.dtype is torch.float64 and step.is_cpu):
            # PyTorch's SGD does not count, but has a buffer only after a step. A float32 count would stop at 2^24.
            count = any(value is not None for value in state.values()) if step is None else step
            state["step"] = torch.tensor(float(count), dtype=torch.float64, device="cpu")
        is_new, dtype = False, state_dtype(param)
        for key, start in first_states.items():
            tensor = state.get(key)
            if tensor is None:
                value = complex(start, start) if param.is_complex() else start
                state[key], is_new = param.new_full(param.shape, value, dtype=dtype), True
            elif tensor.is_sparse or tensor.dtype is not dtype:
                state[key] = tensor.to_dense().to(dtype)
        return is_new

    def _buckets(self) -> list[Bucket]:
        buckets: dict[tuple[Any, ...], Bucket] = {}
        place = 0
        for number, group in enumerate(self.param_groups):
            self._check_options(group)
            first_states = self._first_states(group)
            for param in group["params"]:
                place += 1
                if param.grad is None:
                    continue
                if type(param) not in _UPDATABLE_TYPES:
                    raise TypeError(f"{type(self).__name__}: cannot update a {type(param).__name__}")
                if param.is_neg():
                    raise TypeError(f"{type(self).__name__}: cannot update a lazily negated parameter")
                state = self.state[param]
                is_new = self._prepare(param, state, first_states)
                steps_done = int(state["step"].item())
                key = number, param.device, steps_done, is_new
                bucket = buckets.get(key) or buckets.setdefault(key, Bucket(group, steps_done, is_new, seed=place))
                bucket.params.append(param)
                bucket.states.append(state)
        return list(buckets.values())

    def _check_buckets(self, buckets: list[Bucket]) -> None:
        """Check every call's options, and that no two calls share memory, before the first call writes anything."""
        for bucket in buckets:
            rule = self._rule(bucket)
            # A rate of 0 is legal here for every rule.
            rule.options["lr"] = rule.options["lr"] or 1.0
            rk.optim.update(rule.name, (), (), **rule.options)
        _check_disjoint([param for bucket in buckets for param in bucket.params])

    def _update(self, bucket: Bucket) -> None:
        rule, maximize = self._rule(bucket), bucket.group.get("maximize", False)
        params = [to_rowkit(real(param)) for param in bucket.params]
        grads = [gradient_of(param, maximize) for param in bucket.params]
        states = [[to_rowkit(real(state[key])) for state in bucket.states] for key in self._first_states(bucket.group)]
        rk.optim.update(rule.name, params, grads, states, **rule.options, **bucket.counters())

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient, dense or sparse, and return what `closure` does."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        buckets = self._buckets()
        if len(buckets) > 1:
            self._check_buckets(buckets)
        for bucket in buckets:
            with on_stream(bucket.params[0].device):
                self._update(bucket)
            written = list(bucket.params)
            for state in bucket.states:
                state["step"].fill_(bucket.steps_done + 1)
                written += [state[key] for key in self._first_states(bucket.group)]
            torch.autograd.graph.increment_version(written)
        return loss
