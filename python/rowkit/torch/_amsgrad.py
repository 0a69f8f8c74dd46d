"""AMSGrad, for which rowkit has no kernel. PyTorch's own update runs on a copy of the rows that have a gradient."""

import torch
from torch.optim.adam import adam

import rowkit as rk
from rowkit import _core

from ._bridge import to_rowkit, to_torch
from ._optimizer import Batch, Rule, gradient_of, real, state_dtype


@torch.no_grad()  # type: ignore[untyped-decorator]
def update(batch: Batch, rule: Rule, state_names: list[str]) -> None:
    options = rule.scalars | {"amsgrad": True, "maximize": False, "decoupled_weight_decay": rule.flags["decoupled"]}
    for place, (param, state) in enumerate(zip(batch.params, batch.states, strict=True)):
        gradient = gradient_of(param, batch.group["maximize"])
        if isinstance(gradient, rk.RowTensor):
            gradient = gradient.coalesce()
            rows, values = to_torch(gradient.indices), to_torch(gradient.values)
        else:
            rows, values = ..., to_torch(gradient)
        table, states = real(param), [real(state[name]) for name in state_names]
        before = table[rows].to(state_dtype(table))
        after, parts = before.clone(), [tensor[rows] for tensor in states]
        steps = [state["step"].clone()]
        adam([after], [values.to(after.dtype)], *([part] for part in parts), steps, foreach=False, **options)
        if options["eps"] < torch.finfo(torch.float32).tiny:
            # As in rowkit's kernels, an element with nothing to divide by is only decayed.
            shrink = 1 - options["lr"] * options["weight_decay"] if rule.flags["decoupled"] else 1
            after = torch.where(parts[-1] == 0, before * shrink, after)
        for tensor, part in zip(states, parts, strict=True):
            tensor[rows] = part
        if table.dtype is after.dtype:
            table[rows] = after
            continue
        # A step of SGD by the difference rounds a 16-bit parameter as the other optimizers do.
        change = to_rowkit(before - after)
        descent = change if rows is ... else rk.RowTensor(to_rowkit(rows), change, table.shape)
        _core.update("sgd", (to_rowkit(table),), (descent,), {"lr": 1.0} | batch.counters(place))
