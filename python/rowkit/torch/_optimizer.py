"""What the optimizers share: their state, and the call of rowkit's update op."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

import rowkit as rk
from rowkit.extend import borrow_torch_group, deferring_interrupts, fill_torch_counts, read_torch_counts, update_groups

from ._bridge import CPU, has_rows, on_stream, to_rowkit, to_rows
from ._coalesced import update_options
from ._dispatch import PLAIN_TYPES, check_before_pytorch
from ._keyed import KeyedGradient, KeyedState, KeyedWeight, check_saved_state, export_state, import_state
from ._sharded._step import announcing_outcome, find_voters, step_together
from ._sharded._weight import ShardedWeight

Group = dict[str, Any]
State = dict[str, Any]
# Each state that a step has made: its dict, its name, and the number of steps that its parameter had before.
NewStates = list[tuple[State, str, int]]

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


class Operands(NamedTuple):
    """The arguments of one update, and the PyTorch tensors that it writes."""

    params: list[rk.Tensor | rk.KeyedTable]
    grads: list[rk.Tensor | rk.RowTensor]
    states: list[list[rk.Tensor | rk.KeyedTable]]
    counts: list[Tensor]
    written: list[Tensor]  # the parameters, and then those of their states that are tensors
    # Each parameter of which the update sees a copy, with that copy.
    copies: Sequence[tuple[Tensor, Tensor]] = ()


class Bucket(NamedTuple):
    """Parameters of one group and device that have had the same steps, and so can share a call."""

    group: Group
    device: torch.device
    steps_done: int
    has_new_state: bool
    # With the step, it decides the stochastic rounding, which is the same on every replica and after resuming.
    seed: int
    operands: Operands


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


def borrow_variable(variable: Tensor | KeyedState) -> rk.Tensor | rk.KeyedTable:
    """Convert a parameter, or one of its states."""
    return variable.table if isinstance(variable, KeyedWeight | KeyedState) else to_rowkit(real(variable))


def borrow_gradient(param: Tensor) -> rk.Tensor | rk.RowTensor:
    grad = param.grad
    if isinstance(param, KeyedWeight):
        # Zeros like the weight, which some tools give it, have no rows.
        return grad.to_rows() if isinstance(grad, KeyedGradient) else _no_rows(grad)
    if grad.dtype.is_complex:
        grad = real(grad.to_dense().resolve_conj())
    return to_rows(grad) if has_rows(grad) else to_rowkit(grad if grad.layout is torch.strided else grad.to_dense())


def _no_rows(empty: Tensor) -> rk.RowTensor:
    return rk.RowTensor(to_rowkit(empty.new_empty(0, dtype=torch.int64)), to_rowkit(empty), (None, empty.shape[1]))


def written_by(params: list[Tensor], states: list[State], keys: Sequence[str]) -> tuple[list[Tensor], list[Tensor]]:
    """Return the `counts` and `written` of `Operands`."""
    tensors = [state[key] for key in keys for state in states if not isinstance(state[key], KeyedState)]
    return [state["step"] for state in states], params + tensors


def _is_trainable(param: Tensor) -> bool:
    """Whether a parameter expects gradients, and already has memory that rowkit can update."""
    if type(param) not in _UPDATABLE_TYPES or param.layout is not torch.strided or param.dtype not in _STATE_DTYPES:
        return False
    return bool(param.requires_grad and (param.is_cpu or param.is_cuda))


def _check_disjoint(params: Sequence[rk.Tensor | rk.KeyedTable]) -> None:
    """Have the update op refuse parameters that share memory, in a step without gradients."""
    rk.optim.update("sgd", params, [None] * len(params), lr=1.0)


def _check_copied(buckets: list[Bucket]) -> None:
    """Refuse parameters that share memory, where the update sees only copies of them."""
    wholes = [to_rowkit(whole) for bucket in buckets for whole, _ in bucket.operands.copies]
    _check_disjoint([param for bucket in buckets for param in bucket.operands.params] + wholes)


def _finish(buckets: list[Bucket]) -> None:
    """Tell PyTorch's side of what the update has written. It is too late to fail, so this must take no memory."""
    for bucket in buckets:
        for whole, copy in bucket.operands.copies:
            with torch.inference_mode():  # PyTorch would otherwise refuse a parameter that was made in that mode
                whole.copy_(copy)
        fill_torch_counts(bucket.operands.counts, bucket.steps_done + 1)
        torch.autograd.graph.increment_version(bucket.operands.written)


def _have_dtypes(tensors: list[Any], dtypes: list[torch.dtype | None]) -> bool:
    """Whether all of these states exist, and are keyed, or else dense and of these dtypes."""
    return all(
        isinstance(tensor, KeyedState) or (tensor is not None and not tensor.is_sparse and tensor.dtype is dtype)
        for tensor, dtype in zip(tensors, dtypes, strict=True)
    )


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

    def _check_saved_states(self, saved: dict[str, Any]) -> None:
        # PyTorch reports groups of other lengths.
        for own, other in zip(self.param_groups, saved["param_groups"], strict=False):
            for param, number in zip(own["params"], other["params"], strict=False):
                try:
                    check_saved_state(param, saved["state"].get(number, {}), bool(other.get("rowwise")))
                except ValueError as error:
                    raise ValueError(f"{type(self).__name__}: the state of parameter {number}: {error}") from None

    def _export_keyed_states(self, saved: dict[str, Any]) -> None:
        for own, other in zip(self.param_groups, saved["param_groups"], strict=True):
            for param, number in zip(own["params"], other["params"], strict=True):
                if isinstance(param, KeyedWeight) and number in saved["state"]:
                    saved["state"][number] = export_state(param, saved["state"][number])

    def state_dict(self) -> dict[str, Any]:
        """As PyTorch's. A keyed layer's states are copies, with a row for each of the `keys` beside them."""
        with self.register_state_dict_post_hook(type(self)._export_keyed_states, prepend=True):
            saved: dict[str, Any] = super().state_dict()
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As PyTorch's, from which the state may come, except that 16-bit parameters keep float32 state.

        The state dict of another update rule is a `ValueError`.
        """
        with (
            self.register_load_state_dict_pre_hook(type(self)._check_saved_groups),
            self.register_load_state_dict_pre_hook(type(self)._check_saved_states),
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
            for param in group["params"]:
                if isinstance(param, KeyedWeight) and param in self.state:
                    import_state(param, self.state[param], self._first_states(group))

    def _prepare(self, param: Tensor, group: Group, made: NewStates | None = None) -> bool:
        """Give a parameter the state that the update op needs, and return whether any had to be made."""
        state = self.state[param]
        step = state.get("step")
        if read_torch_counts([step]) == [None]:
            if isinstance(step, Tensor):
                check_before_pytorch(step)
            # PyTorch's SGD does not count, but has a buffer only after a step. A float32 count would stop at 2^24.
            count = any(value is not None for value in state.values()) if step is None else step
            state["step"] = torch.tensor(float(count), dtype=torch.float64, device="cpu")
            if step is None and made is not None:
                made.append((state, "step", int(count)))
        is_new, dtype = False, state_dtype(param)
        for key, start in self._first_states(group).items():
            tensor = state.get(key)
            if isinstance(param, KeyedWeight):
                if tensor is None:
                    state[key], is_new = KeyedState(param, start, len(self._state_shape(param, group)) == 1), True
            elif tensor is None:
                value = complex(start, start) if param.is_complex() else start
                state[key], is_new = param.new_full(self._state_shape(param, group), value, dtype=dtype), True
            elif tensor.is_sparse or tensor.dtype is not dtype:
                state[key] = tensor.to_dense().to(dtype)
            if tensor is None and made is not None:
                made.append((state, key, int(state["step"])))
        return is_new

    def _check_params(self, params: list[Tensor]) -> None:
        for kind in set(map(type, params)).difference(_UPDATABLE_TYPES, [KeyedWeight]):
            raise TypeError(f"{type(self).__name__}: cannot update a {kind.__name__}")
        if any(map(Tensor.is_neg, params)):
            raise TypeError(f"{type(self).__name__}: cannot update a lazily negated parameter")

    def _borrow(self, params: list[Tensor], states: list[State], keys: Sequence[str]) -> Operands:
        # A sharded gradient's guard against norms would cost more than all the rest of the conversion.
        with torch._C.DisableTorchFunctionSubclass():
            grads = list(map(borrow_gradient, params))
        own_states = [[borrow_variable(state[key]) for state in states] for key in keys]
        own_params = list(map(borrow_variable, params))
        return Operands(own_params, grads, own_states, *written_by(params, states, keys))

    def _sort_into_buckets(self, group: Group, keys: Sequence[str], first_place: int, made: NewStates) -> list[Bucket]:
        """Serve any group: one that is keyed or on a GPU, needs several calls, or needs its state made or converted."""
        places = [place for place, param in enumerate(group["params"]) if param.grad is not None]
        params = [group["params"][place] for place in places]
        self._check_params(params)
        states = [self.state[param] for param in params]
        dtypes = [_STATE_DTYPES.get(param.dtype) for param in params]
        counts: Any = read_torch_counts([state.get("step") for state in states])
        are_new = [False] * len(params)
        if None in counts or not all(_have_dtypes([state.get(key) for state in states], dtypes) for key in keys):
            are_new = [self._prepare(param, group, made) for param in params]
            counts = read_torch_counts([state["step"] for state in states])
        members: dict[tuple[torch.device, int, bool], list[int]] = {}
        for at, param in enumerate(params):
            members.setdefault((param.device, int(counts[at]), are_new[at]), []).append(at)
        buckets = []
        for (device, steps_done, is_new), chosen in members.items():
            with on_stream(device):
                operands = self._borrow([params[at] for at in chosen], [states[at] for at in chosen], keys)
            buckets.append(Bucket(group, device, steps_done, is_new, first_place + places[chosen[0]], operands))
        return buckets

    def _buckets(self, made: NewStates) -> list[Bucket]:
        """Convert all that the step needs. Nothing is kept from the last one, since a program may change any of it."""
        buckets, first_place = [], 1
        for group in self.param_groups:
            self._check_options(group)
            keys = tuple(self._first_states(group))
            usual = borrow_torch_group(group["params"], self.state, keys, PLAIN_TYPES)
            if usual is None:
                buckets += self._sort_into_buckets(group, keys, first_place, made)
            elif (operands := Operands(*usual[2:])).params:
                buckets.append(Bucket(group, CPU, int(usual[0]), False, first_place + usual[1], operands))
            first_place += len(group["params"])
        return buckets

    def _is_idle(self, group: Group) -> bool:
        """Whether a step of this group only counts."""
        return False

    def _arguments(self, bucket: Bucket) -> dict[str, Any]:
        """Return those of `rowkit.optim.update`."""
        (name, options), (params, grads, states, *_) = self._rule(bucket), bucket.operands
        if bucket.device.type == "cuda":
            options = options | update_options([param.grad for param in bucket.operands.written[: len(params)]])
        if bucket.group.get("maximize"):
            grads = [-grad for grad in grads]
        step = rk.full((), bucket.steps_done, rk.int64)
        return dict(options, rule=name, params=params, grads=grads, states=states, step=step, seed=bucket.seed)

    def _list_arguments(self, buckets: list[Bucket]) -> list[dict[str, Any]]:
        return [self._arguments(bucket) for bucket in buckets if not self._is_idle(bucket.group)]

    def _update_one_device(self, buckets: list[Bucket]) -> None:
        with on_stream(buckets[0].device):
            updates = self._list_arguments(buckets)
            try:
                update_groups(updates)
                _finish(buckets)
            except BaseException:
                # A signal's handler runs only after the update, which has counted itself if it was taken.
                first = next((bucket for bucket in buckets if not self._is_idle(bucket.group)), None)
                if first is not None and int(updates[0]["step"]) > first.steps_done:
                    _finish(buckets)
                raise

    def _update_nested(self, buckets: list[Bucket], before_writing: Callable[[], None] | None) -> None:
        """Plan one device's update, make those of the other devices, and only then write the first's.

        A thread has one stream and one allocator, so each device needs a call.
        """
        device = min((bucket.device for bucket in buckets), key=lambda each: (each != CPU, each.index), default=CPU)
        own, rest = ([each for each in buckets if (each.device == device) is is_own] for is_own in (True, False))
        then = functools.partial(self._update_nested, rest, before_writing) if rest else before_writing
        with on_stream(device):
            update_groups(self._list_arguments(own), then)

    def _take_step(self, before_writing: Callable[[], None] | None = None) -> None:
        """Update every parameter that has a gradient, or none."""
        made: NewStates = []
        try:
            buckets = self._buckets(made)
            is_nested, has_copies = before_writing is not None, False
            for bucket in buckets:
                is_nested = is_nested or bucket.device != buckets[0].device
                has_copies = has_copies or bool(bucket.operands.copies)
            if has_copies:
                _check_copied(buckets)
            if is_nested:
                with deferring_interrupts():
                    self._update_nested(buckets, before_writing)
                    _finish(buckets)
            elif buckets:
                self._update_one_device(buckets)
        except BaseException:
            self._drop_unused(made)
            raise

    def _drop_unused(self, made: NewStates) -> None:
        """Whether a state is new decides SGD's dampening and the buckets' seeds, so the next try must make it again."""
        for state, key, steps_done in reversed(made):
            if int(state["step"]) == steps_done:
                del state[key]
        for param in [param for param, state in self.state.items() if not state]:
            del self.state[param]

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
            with torch.enable_grad(), announcing_outcome(self.param_groups):
                loss = closure()
        if KeyedWeight.is_any_sharded and (voters := find_voters(self.param_groups)):
            step_together(voters, self._take_step)
        else:
            self._take_step()
        return loss
