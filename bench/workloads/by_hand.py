"""Training steps on bags, written by hand in PyTorch and JAX, without autograd or an optimizer class.

Each function takes the table and the upstream gradient, and returns a step as `bench/workloads/step.py` describes it.
NumPy has none, because it must build a gradient row for each id and add them on one thread.
"""

import itertools
from typing import Any

import torch
import torch.nn.functional as F

from bench.case import Function
from bench.libraries import Donated, jax, jnp
from bench.workloads.bag import jax_bag
from bench.workloads.coalesce import jax_coalesce, torch_group

# A power of two keeps SGD's products exact, whether it scales the terms or their sum.
LEARNING_RATE = 2.0**-6
EPS = 1e-10
BETAS, ADAM_EPS = (0.9, 0.999), 1e-8


def _adam_factors(steps: Any) -> tuple[Any, Any]:
    """Adam's bias corrections: the corrected rate, and the divisor of the second moment's root."""
    return LEARNING_RATE / (1 - BETAS[0] ** steps), (1 - BETAS[1] ** steps) ** 0.5


def _torch_gradient(ids: Any, upstream: Any) -> tuple[Any, Any]:
    """A bag's gradient is itself a bag, of upstream rows, so it needs no gradient row for each id."""
    rows, positions, offsets = torch_group(ids.view(-1))
    return rows, F.embedding_bag(positions // ids.shape[1], upstream, offsets, mode="sum")


def _torch_sgd(table: Any, upstream: Any) -> Function:
    def step(ids: Any) -> tuple[Any, Any]:
        sums = F.embedding_bag(ids, table, mode="sum")
        rows, gradient = _torch_gradient(ids, upstream * -LEARNING_RATE)
        return sums, table.index_add_(0, rows, gradient)

    return step


def torch_adagrad_update(table: Any, accumulator: Any, rows: Any, gradient: Any) -> None:
    squares = accumulator.index_select(0, rows).addcmul_(gradient, gradient)
    accumulator.index_copy_(0, rows, squares)
    updated = table.index_select(0, rows).addcdiv_(gradient, squares.sqrt_().add_(EPS), value=-LEARNING_RATE)
    table.index_copy_(0, rows, updated)


def _torch_adagrad(table: Any, upstream: Any) -> Function:
    accumulator = torch.zeros_like(table)

    def step(ids: Any) -> tuple[Any, Any]:
        sums = F.embedding_bag(ids, table, mode="sum")
        torch_adagrad_update(table, accumulator, *_torch_gradient(ids, upstream))
        return sums, table

    return step


def _torch_adam(table: Any, upstream: Any) -> Function:
    moments, steps = (torch.zeros_like(table), torch.zeros_like(table)), itertools.count(1)

    def step(ids: Any) -> tuple[Any, Any]:
        sums = F.embedding_bag(ids, table, mode="sum")
        rows, gradient = _torch_gradient(ids, upstream)
        first = moments[0].index_select(0, rows).lerp_(gradient, 1 - BETAS[0])
        second = moments[1].index_select(0, rows).mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        moments[0].index_copy_(0, rows, first)
        moments[1].index_copy_(0, rows, second)
        rate, root = _adam_factors(next(steps))
        updated = table.index_select(0, rows).addcdiv_(first, second.sqrt_().add_(ADAM_EPS * root), value=-rate * root)
        return sums, table.index_copy_(0, rows, updated)

    return step


def _jax_step(state: tuple[Any, ...], update: Function, upstream: Any) -> Function:
    """The step is two programs, because XLA copies a table that one program both reads and updates."""
    forward, donated = jax.jit(jax_bag), Donated(state, update)

    def step(ids: Any) -> tuple[Any, Any]:
        sums = forward(donated.value[0], ids).block_until_ready()
        return sums, donated.update(ids, upstream)[0]

    return step


def _jax_sgd(weights: Any, upstream: Any) -> Function:
    def update(state: tuple[Any], ids: Any, upstream: Any) -> tuple[Any]:
        return (state[0].at[ids].add(-LEARNING_RATE * upstream[:, None]),)

    return _jax_step((weights.copy(),), update, upstream)


def _jax_adagrad(weights: Any, upstream: Any) -> Function:
    def update(state: tuple[Any, Any], ids: Any, upstream: Any) -> tuple[Any, Any]:
        table, accumulator = state
        rows, gradient = jax_coalesce(ids.ravel(), jnp.repeat(upstream, ids.shape[1], axis=0))
        accumulator = accumulator.at[rows].add(gradient * gradient)
        return table.at[rows].add(-LEARNING_RATE * gradient / (jnp.sqrt(accumulator[rows]) + EPS)), accumulator

    return _jax_step((weights.copy(), jnp.zeros_like(weights)), update, upstream)


def _jax_adam(weights: Any, upstream: Any) -> Function:
    def update(state: tuple[Any, ...], ids: Any, upstream: Any) -> tuple[Any, ...]:
        table, firsts, seconds, steps = state
        rows, gradient = jax_coalesce(ids.ravel(), jnp.repeat(upstream, ids.shape[1], axis=0))
        firsts = firsts.at[rows].multiply(BETAS[0]).at[rows].add((1 - BETAS[0]) * gradient)
        seconds = seconds.at[rows].multiply(BETAS[1]).at[rows].add((1 - BETAS[1]) * gradient * gradient)
        rate, root = _adam_factors(steps)
        change = rate * firsts[rows] / (jnp.sqrt(seconds[rows]) / root + ADAM_EPS)
        return table.at[rows].add(-change), firsts, seconds, steps + 1

    state = weights.copy(), jnp.zeros_like(weights), jnp.zeros_like(weights), jnp.ones((), weights.dtype)
    return _jax_step(state, update, upstream)


IN_TORCH = {"SGD": _torch_sgd, "Adagrad": _torch_adagrad, "Adam": _torch_adam}
IN_JAX = {"SGD": _jax_sgd, "Adagrad": _jax_adagrad, "Adam": _jax_adam}
