"""What the optimizers share: their state, and the call of rowkit's update op."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

import rowkit as rk
from rowkit.extend import fill_torch_counts, read_torch_counts

from ._bridge import has_rows, on_stream, to_rowkit, to_rows
from ._dispatch import PLAIN_TYPES, check_before_pytorch
from ._sharded._weight import ShardedWeight

Group = dict[str, Any]
State = dict[str, Any]

# An optimizer refuses those of these options that it does not have. Other keys of a group are the user's own.
_RULE_OPTIONS = frozenset(
    {"weight_decay", "decoupled_weight_decay", "momentum", "dampening", "nesterov", "betas", "eps", "amsgrad"}
    | {"maximize", "lr_decay", "initial_accumulator_value", "initial_accumulator", "l1", "l2", "lr_power", "rowwise"}
)
_UPDATABLE_TYPES = (*PLAIN_TYPES, ShardedWeight)
# For each dtype of parameter that can be updated, that of its state.
_STATE_DTYPES = {
    dtype: torch.promote_types(dtype, torch.float32)
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)
}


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
    params: list[Tensor]
    grads: list[Tensor]
    states: list[State]
    has_complex: bool

    def borrow(self, tensors: list[Tensor]) -> list[rk.Tensor]:
        """Convert the parameters, or one state of each."""
        return list(map(to_rowkit, map(real, tensors) if self.has_complex else tensors))

    @functools.cached_property
    def borrowed_params(self) -> list[rk.Tensor]:
        return self.borrow(self.params)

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


def borrow_gradient(grad: Tensor, maximize: bool) -> rk.Tensor | rk.RowTensor:
    if grad.dtype.is_complex:
        grad = real(grad.to_dense().resolve_conj())
    gradient = to_rows(grad) if has_rows(grad) else to_rowkit(grad if grad.layout is torch.strided else grad.to_dense())
    return -gradient if maximize else gradient


def _is_trainable(param: Tensor) -> bool:
    """Whether a parameter expects gradients, and already has memory that rowkit can update."""
    if type(param) not in _UPDATABLE_TYPES or param.layout is not torch.strided or param.dtype not in _STATE_DTYPES:
        return False
    return bool(param.requires_grad and (param.is_cpu or param.is_cuda))


def _check_disjoint(params: list[rk.Tensor]) -> None:
    """Have the update op refuse parameters that share memory, in a step without gradients."""
    rk.optim.update("sgd", params, [None] * len(params), lr=1.0)


def _have_dtypes(tensors: list[Tensor | None], dtypes: list[torch.dtype | None]) -> bool:
    """Whether all of these states exist, are dense, and have these dtypes."""
    return [tensor is not None and not tensor.is_sparse and tensor.dtype for tensor in tensors] == dtypes


def _positions_by_key(*columns: list[Any]) -> list[list[int]]:
    """Return the positions at which each distinct combination of the columns' items occurs."""
    if all(column.count(column[0]) == len(column) for column in columns):
        return [list(range(len(columns[0])))]
    positions: dict[Any, list[int]] = {}
    for position, key in enumerate(zip(*columns, strict=True)):
        positions.setdefault(key, []).append(position)
    return list(positions.values())


def _pick(items: list[Any], positions: list[int]) -> list[Any]:
    return items if len(positions) == len(items) else [items[position] for position in positions]


def _is_watched() -> bool:
    """Whether a compiler or a profiler should see the ranges that PyTorch marks, which cost more than a small step."""
    return bool(torch.compiler.is_compiling() or torch.autograd._profiler_enabled())


class Optimizer(torch.optim.Optimizer):  # type: ignore[misc]
    """A mixin that replaces the step of the PyTorch optimizer that follows it among a class's bases."""

    # A state dict names no rule. It is taken to be of this one if its groups have all of these options.
    _identifying_options: ClassVar[tuple[str, ...]]

    def _first_states(self, group: Group) -> dict[str, float]:
        """Each state's name and first value, in the update op's order."""
        raise NotImplementedError

    def _state_shape(self, param: Tensor, group: Group) -> tuple[int, ...]:
        return tuple(param.shape)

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
        suspects = [param for param in others if param.untyped_storage().data_ptr() in bases] + added
        _check_disjoint([to_rowkit(real(param)) for param in suspects])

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

    def _prepare(self, param: Tensor, group: Group) -> bool:
        """Give a parameter the state that the update op needs, and return whether any had to be made."""
        state = self.state[param]
        step = state.get("step")
        if read_torch_counts([step]) == [None]:
            if isinstance(step, Tensor):
                check_before_pytorch(step)
            # PyTorch's SGD does not count, but has a buffer only after a step. A float32 count would stop at 2^24.
            count = any(value is not None for value in state.values()) if step is None else step
            state["step"] = torch.tensor(float(count), dtype=torch.float64, device="cpu")
        is_new, dtype = False, state_dtype(param)
        for key, start in self._first_states(group).items():
            tensor = state.get(key)
            if tensor is None:
                value = complex(start, start) if param.is_complex() else start
                state[key], is_new = param.new_full(self._state_shape(param, group), value, dtype=dtype), True
            elif tensor.is_sparse or tensor.dtype is not dtype:
                state[key] = tensor.to_dense().to(dtype)
        return is_new

    def _check_params(self, params: list[Tensor]) -> None:
        for kind in set(map(type, params)).difference(_UPDATABLE_TYPES):
            raise TypeError(f"{type(self).__name__}: cannot update a {kind.__name__}")
        if any(map(Tensor.is_neg, params)):
            raise TypeError(f"{type(self).__name__}: cannot update a lazily negated parameter")

    def _buckets_of(self, group: Group, first_place: int) -> list[Bucket]:
        """Sort a group's parameters that have gradients. A program may have changed anything since the last step."""
        self._check_options(group)
        grads = [param.grad for param in group["params"]]
        places = [place for place, grad in enumerate(grads) if grad is not None]
        if not places:
            return []
        params, grads = _pick(group["params"], places), _pick(grads, places)
        self._check_params(params)
        states = [self.state[param] for param in params]
        dtypes = [_STATE_DTYPES.get(param.dtype) for param in params]
        counts: list[Any] = read_torch_counts([state.get("step") for state in states])
        are_new = [False] * len(params)
        columns = ([state.get(key) for state in states] for key in self._first_states(group))
        if None in counts or not all(_have_dtypes(column, dtypes) for column in columns):
            are_new = [self._prepare(param, group) for param in params]
            counts = read_torch_counts([state["step"] for state in states])
        has_complex = torch.complex64 in dtypes or torch.complex128 in dtypes
        return [
            Bucket(
                group=group,
                steps_done=int(counts[positions[0]]),
                has_new_state=are_new[positions[0]],
                seed=first_place + places[positions[0]],
                params=_pick(params, positions),
                grads=_pick(grads, positions),
                states=_pick(states, positions),
                has_complex=has_complex,
            )
            for positions in _positions_by_key(list(map(Tensor.get_device, params)), counts, are_new)
        ]

    def _buckets(self) -> list[Bucket]:
        buckets, first_place = [], 1
        for group in self.param_groups:
            buckets += self._buckets_of(group, first_place)
            first_place += len(group["params"])
        return buckets

    def _check_buckets(self, buckets: list[Bucket]) -> None:
        """Check every call's options, and that no two calls share memory, before the first call writes anything."""
        params = []
        for bucket in buckets:
            rule = self._rule(bucket)
            # A rate of 0 is legal here for every rule.
            rule.options["lr"] = rule.options["lr"] or 1.0
            rk.optim.update(rule.name, (), (), **rule.options)
            with on_stream(bucket.params[0].device):
                params += bucket.borrowed_params
        _check_disjoint(params)

    def _update(self, bucket: Bucket) -> None:
        rule, maximize = self._rule(bucket), bucket.group.get("maximize", False)
        # A sharded gradient's guard against norms would cost more than all the rest of the conversion.
        with torch._C.DisableTorchFunctionSubclass():
            grads = [borrow_gradient(grad, maximize) for grad in bucket.grads]
        states = [bucket.borrow([state[key] for state in bucket.states]) for key in self._first_states(bucket.group)]
        rk.optim.update(rule.name, bucket.borrowed_params, grads, states, **rule.options, **bucket.counters())

    def _count_step(self, bucket: Bucket) -> None:
        counts = [state["step"] for state in bucket.states]
        fill_torch_counts(counts, bucket.steps_done + 1)
        states = [state[key] for key in self._first_states(bucket.group) for state in bucket.states]
        torch.autograd.graph.increment_version(bucket.params + states)

    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        """As PyTorch's wrapper of `step`, which is skipped while there is no hook and no profiler."""
        with_hooks = torch.optim.Optimizer.profile_hook_step(func)

        @functools.wraps(func)
        def step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
            has_own_hooks = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
            if has_own_hooks or _global_optimizer_pre_hooks or _global_optimizer_post_hooks or _is_watched():
                return with_hooks(self, *args, **kwargs)
            return func(self, *args, **kwargs)

        return step

    def zero_grad(self, set_to_none: bool = True) -> None:
        """As PyTorch's."""
        if not set_to_none or _is_watched():
            super().zero_grad(set_to_none)
            return
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None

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
            self._count_step(bucket)
        return loss
