"""Training steps on Zipf bags: forward, backward from a fixed upstream gradient, and a sparse update.

Every spelling gives the bags' sums and the updated table.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import rowkit as rk
from bench import data, programs
from bench.case import CHECKED_CALLS, Case, Function, Request, Spelling, matches
from bench.data import Array, Shape
from bench.floor import Traffic, touched_bytes
from bench.libraries import JAX, NUMPY, ROWKIT, TORCH, Donated, with_step
from bench.outside import FBGEMM
from bench.programs import ADAM_EPS, BETAS, EPS, LEARNING_RATE, TOLERANCE
from bench.workloads.bag import jax_bag, numpy_bag
from bench.workloads.coalesce import jax_coalesce, numpy_coalesce

NUM_BATCHES = 16
# The check reads every row that the ids name, and of the others one in this many.
UNTOUCHED_STRIDE = 64

# Takes the table and the upstream gradient, and gives the step as a function of the ids.
MakeStep = Callable[[Any, Any], Function]


def sgd(shape: Shape, ids_shape: Shape) -> Case:
    problem = Problem(shape, ids_shape)
    peers = [
        problem.spell(TORCH, "optim.SGD", partial(programs.torch_step, torch.optim.SGD)),
        problem.spell(TORCH, "SGD by hand", programs.torch_sgd),
        problem.spell(NUMPY, "SGD by hand", _numpy_sgd),
        problem.spell(JAX, "SGD by hand", _jax_sgd),
    ]
    return problem.case(rk.optim.SGD, peers, _numpy_sgd, updated_tables=1)


def adagrad(shape: Shape, ids_shape: Shape) -> Case:
    problem = Problem(shape, ids_shape)
    peers = [
        problem.spell(TORCH, "optim.Adagrad", partial(programs.torch_step, torch.optim.Adagrad)),
        problem.spell(TORCH, "Adagrad by hand", programs.torch_adagrad),
        problem.spell(NUMPY, "Adagrad by hand", numpy_adagrad),
        problem.spell(JAX, "Adagrad by hand", _jax_adagrad),
    ]
    return problem.case(rk.optim.Adagrad, peers, numpy_adagrad, updated_tables=2)


def adam(shape: Shape, ids_shape: Shape) -> Case:
    problem = Problem(shape, ids_shape)
    peers = [
        problem.spell(TORCH, "optim.SparseAdam", partial(programs.torch_step, torch.optim.SparseAdam)),
        problem.spell(TORCH, "Adam by hand", programs.torch_adam),
        problem.spell(NUMPY, "Adam by hand", _numpy_adam),
        problem.spell(JAX, "Adam by hand", _jax_adam),
    ]
    return problem.case(rk.optim.Adam, peers, _numpy_adam, updated_tables=3)


class Problem:
    """The data of a step. The spellings share one table, and each owns its optimizer's state."""

    def __init__(self, shape: Shape, ids_shape: Shape) -> None:
        source = data.Source()
        self.table = source.values(shape)
        self.upstream = source.values((ids_shape[0], shape[1]))
        self.id_sets = source.id_sets(NUM_BATCHES, ids_shape, shape[0], zipf=True)

    def spell(self, library: str, name: str, make_step: MakeStep) -> Spelling:
        return with_step(library, name, make_step, self.table, self.upstream)

    def case(self, optimizer: Function, peers: list[Spelling], reference: MakeStep, updated_tables: int) -> Case:
        checked_ids = self.id_sets[:CHECKED_CALLS]
        rows = np.union1d(checked_ids, np.arange(0, len(self.table), UNTOUCHED_STRIDE))
        initial = self.table[rows]
        # The reference runs on a table of the checked rows alone.
        step = reference(initial.copy(), self.upstream)
        sums, updated = [step(np.searchsorted(rows, ids)) for ids in checked_ids][-1]

        def is_right(result: Sequence[Any]) -> bool:
            return matches(result[0], sums, TOLERANCE) and matches(np.asarray(result[1])[rows], updated, TOLERANCE)

        def reset() -> None:
            self.table[rows] = initial

        ids = self.id_sets[0]
        updated_bytes = updated_tables * touched_bytes(self.table, ids)
        traffic = Traffic(read=ids.nbytes + self.upstream.nbytes, written=sums.nbytes, updated=updated_bytes)
        ours = self.spell(ROWKIT, "jit", partial(programs.rowkit_step, optimizer))
        fused = Request(FBGEMM, "step", (optimizer.__name__, LEARNING_RATE, EPS, self.table, self.upstream))
        return Case([(ids,) for ids in self.id_sets], ours, peers, is_right, traffic, reset, [fused])


def _numpy_gradient(ids: Array, upstream: Array) -> tuple[Array, Array]:
    return numpy_coalesce(ids.ravel(), upstream.repeat(ids.shape[1], axis=0))


def _numpy_sgd(table: Array, upstream: Array) -> Function:
    def step(ids: Array) -> tuple[Array, Array]:
        sums = numpy_bag(table, ids)
        rows, gradient = _numpy_gradient(ids, upstream)
        table[rows] -= LEARNING_RATE * gradient
        return sums, table

    return step


def numpy_adagrad(table: Array, upstream: Array) -> Function:
    accumulator = np.zeros(table.shape, table.dtype)

    def step(ids: Array) -> tuple[Array, Array]:
        sums = numpy_bag(table, ids)
        rows, gradient = _numpy_gradient(ids, upstream)
        accumulator[rows] = squares = accumulator[rows] + gradient * gradient
        table[rows] -= LEARNING_RATE * gradient / (np.sqrt(squares) + EPS)
        return sums, table

    return step


def _numpy_adam(table: Array, upstream: Array) -> Function:
    firsts, seconds = np.zeros((2, *table.shape), table.dtype)
    steps = itertools.count(1)

    def step(ids: Array) -> tuple[Array, Array]:
        sums = numpy_bag(table, ids)
        rows, gradient = _numpy_gradient(ids, upstream)
        firsts[rows] = first = BETAS[0] * firsts[rows] + (1 - BETAS[0]) * gradient
        seconds[rows] = second = BETAS[1] * seconds[rows] + (1 - BETAS[1]) * gradient * gradient
        rate, root = programs.adam_factors(next(steps))
        table[rows] -= rate * first / (np.sqrt(second) / root + ADAM_EPS)
        return sums, table

    return step


def _jax_step(state: tuple[Any, ...], update: Function, upstream: Any) -> Function:
    """Two programs, because XLA copies a table that one program both reads and updates."""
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
        rate, root = programs.adam_factors(steps)
        change = rate * firsts[rows] / (jnp.sqrt(seconds[rows]) / root + ADAM_EPS)
        return table.at[rows].add(-change), firsts, seconds, steps + 1

    state = weights.copy(), jnp.zeros_like(weights), jnp.zeros_like(weights), jnp.ones((), weights.dtype)
    return _jax_step(state, update, upstream)
