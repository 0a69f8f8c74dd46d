"""Training steps on Zipf bags: forward, backward from a fixed upstream gradient, and a sparse update.

Every spelling gives the bags' sums and the updated table.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

import rowkit as rk
from bench import data
from bench.case import CHECKED_CALLS, Batch, Call, Case, Spelling, matches
from bench.data import Array, Shape
from bench.floor import Traffic, touched_bytes
from bench.libraries import JAX, NUMPY, ROWKIT, TORCH, Donated, Function, bind, share_with_jax
from bench.workloads.bag import jax_bag, numpy_bag
from bench.workloads.coalesce import jax_coalesce, numpy_coalesce, torch_group

NUM_BATCHES = 16
# A power of two keeps SGD's products exact, whether it scales the terms or their sum.
LEARNING_RATE = 2.0**-6
EPS = 1e-10
# Adagrad's quotients round differently in each library. A missed first update is over a hundred times larger.
TOLERANCE = 1e-4
# The check reads every row that the ids name, and of the others one in this many.
UNTOUCHED_STRIDE = 64

CONVERTERS: dict[str, Function] = {ROWKIT: rk.asarray, TORCH: torch.from_numpy, NUMPY: np.asarray, JAX: share_with_jax}

# Takes the table and the upstream gradient, and gives the step as a function of the ids.
MakeStep = Callable[[Any, Any], Function]


def sgd(shape: Shape, ids_shape: Shape) -> Case:
    problem = _Problem(shape, ids_shape)
    peers = [
        problem.spell(TORCH, "optim.SGD", partial(_torch_step, torch.optim.SGD)),
        problem.spell(TORCH, "SGD by hand", _torch_sgd),
        problem.spell(NUMPY, "SGD by hand", _numpy_sgd),
        problem.spell(JAX, "SGD by hand", _jax_sgd),
    ]
    return problem.case(rk.optim.SGD, peers, _numpy_sgd, updated_tables=1)


def adagrad(shape: Shape, ids_shape: Shape) -> Case:
    problem = _Problem(shape, ids_shape)
    peers = [
        problem.spell(TORCH, "optim.Adagrad", partial(_torch_step, torch.optim.Adagrad)),
        problem.spell(TORCH, "Adagrad by hand", _torch_adagrad),
        problem.spell(NUMPY, "Adagrad by hand", _numpy_adagrad),
        problem.spell(JAX, "Adagrad by hand", _jax_adagrad),
    ]
    return problem.case(rk.optim.Adagrad, peers, _numpy_adagrad, updated_tables=2)


class _Problem:
    """The data of a step. The spellings share one table, and each owns its optimizer's state."""

    def __init__(self, shape: Shape, ids_shape: Shape) -> None:
        source = data.Source()
        self.table = source.values(shape)
        self.upstream = source.values((ids_shape[0], shape[1]))
        self.id_sets = source.id_sets(NUM_BATCHES, ids_shape, shape[0], zipf=True)

    def spell(self, library: str, name: str, make_step: MakeStep) -> Spelling:
        convert = CONVERTERS[library]

        def bind_step(batches: Sequence[Batch]) -> list[Call]:
            return bind(make_step(convert(self.table), convert(self.upstream)), convert, batches)

        return Spelling(library, name, bind_step)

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
        ours = self.spell(ROWKIT, "jit", partial(_rowkit_step, optimizer))
        return Case([(ids,) for ids in self.id_sets], ours, peers, is_right, traffic, reset)


def _rowkit_step(make_optimizer: Function, weights: Any, upstream: Any) -> Function:
    table = rk.Parameter(weights, copy=False)
    optimizer = make_optimizer([table], LEARNING_RATE)

    def step(ids: Any) -> Any:
        sums, pullback = rk.vjp(lambda: rk.embedding_bag(table, ids), [table])
        optimizer.step(pullback(upstream))
        return sums

    compiled = rk.jit(step)
    return lambda ids: (compiled(ids), table)


def _torch_step(make_optimizer: Function, weights: Any, upstream: Any) -> Function:
    table = torch.nn.Parameter(weights)
    optimizer = make_optimizer([table], LEARNING_RATE)

    def step(ids: Any) -> tuple[Any, Any]:
        sums = F.embedding_bag(ids, table, mode="sum", sparse=True)
        sums.backward(upstream)
        optimizer.step()
        optimizer.zero_grad()
        return sums.detach(), weights

    return step


def _torch_gradient(ids: Any, upstream: Any) -> tuple[Any, Any]:
    """A bag's gradient is itself a bag, of upstream rows, which spares a gradient row per id."""
    rows, positions, offsets = torch_group(ids.view(-1))
    return rows, F.embedding_bag(positions // ids.shape[1], upstream, offsets, mode="sum")


def _torch_sgd(table: Any, upstream: Any) -> Function:
    def step(ids: Any) -> tuple[Any, Any]:
        sums = F.embedding_bag(ids, table, mode="sum")
        rows, gradient = _torch_gradient(ids, upstream * -LEARNING_RATE)
        return sums, table.index_add_(0, rows, gradient)

    return step


def _torch_adagrad(table: Any, upstream: Any) -> Function:
    accumulator = torch.zeros_like(table)

    def step(ids: Any) -> tuple[Any, Any]:
        sums = F.embedding_bag(ids, table, mode="sum")
        rows, gradient = _torch_gradient(ids, upstream)
        squares = accumulator.index_select(0, rows).addcmul_(gradient, gradient)
        accumulator.index_copy_(0, rows, squares)
        updated = table.index_select(0, rows).addcdiv_(gradient, squares.sqrt_().add_(EPS), value=-LEARNING_RATE)
        return sums, table.index_copy_(0, rows, updated)

    return step


def _numpy_gradient(ids: Array, upstream: Array) -> tuple[Array, Array]:
    return numpy_coalesce(ids.ravel(), upstream.repeat(ids.shape[1], axis=0))


def _numpy_sgd(table: Array, upstream: Array) -> Function:
    def step(ids: Array) -> tuple[Array, Array]:
        sums = numpy_bag(table, ids)
        rows, gradient = _numpy_gradient(ids, upstream)
        table[rows] -= LEARNING_RATE * gradient
        return sums, table

    return step


def _numpy_adagrad(table: Array, upstream: Array) -> Function:
    accumulator = np.zeros(table.shape, table.dtype)

    def step(ids: Array) -> tuple[Array, Array]:
        sums = numpy_bag(table, ids)
        rows, gradient = _numpy_gradient(ids, upstream)
        accumulator[rows] = squares = accumulator[rows] + gradient * gradient
        table[rows] -= LEARNING_RATE * gradient / (np.sqrt(squares) + EPS)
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
