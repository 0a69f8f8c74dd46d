"""A step of Adagrad on the squared error of the dot products of two tables' rows, where the cost of calls shows.

Every spelling gives the two updated tables. Those by hand sum a row's gradients in a table of zeros, which spares a
sort; the positions that share an id then write the same row.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch

from bench import data, programs
from bench.case import CHECKED_CALLS, Case, Function, Request, matches
from bench.data import Array
from bench.libraries import COMPILED, JAX, NUMPY, ROWKIT, TORCH, Donated, compile_torch, with_step
from bench.outside import FBGEMM
from bench.programs import EPS, LEARNING_RATE, SMALL_STEP_ACCUMULATOR, TOLERANCE
from bench.workloads.add import numpy_add

NUM_BATCHES = 64


def case(num_rows: tuple[int, int], width: int, batch_size: int) -> Case:
    source = data.Source()
    tables = [source.values((rows, width)) for rows in num_rows]
    users, items = (source.id_sets(NUM_BATCHES, (batch_size,), rows) for rows in num_rows)
    batches = [(*ids, source.values((batch_size,))) for ids in zip(users, items, strict=True)]
    initial = [table.copy() for table in tables]
    reference = _numpy_step(*(table.copy() for table in tables))
    expected = [reference(*batch) for batch in batches[:CHECKED_CALLS]][-1]

    def is_right(result: Sequence[Any]) -> bool:
        return all(matches(table, want, TOLERANCE) for table, want in zip(result, expected, strict=True))

    def reset() -> None:
        for table, values in zip(tables, initial, strict=True):
            table[...] = values

    peers = [
        with_step(TORCH, "optim.Adagrad", programs.torch_small_step, *tables),
        with_step(TORCH, "Adagrad by hand", partial(_torch_step, lambda step: step), *tables),
        with_step(COMPILED, "Adagrad by hand", partial(_torch_step, compile_torch), *tables),
        with_step(NUMPY, "Adagrad by hand", _numpy_step, *tables),
        with_step(JAX, "Adagrad by hand", _jax_step, *tables),
    ]
    ours = with_step(ROWKIT, "jit", programs.rowkit_small_step, *tables)
    fused = Request(FBGEMM, "small_step", (LEARNING_RATE, EPS, SMALL_STEP_ACCUMULATOR, initial))
    return Case(batches, ours, peers, is_right, None, reset, [fused])


def _numpy_step(*tables: Array) -> Function:
    states = [(np.full_like(table, SMALL_STEP_ACCUMULATOR), np.zeros_like(table)) for table in tables]

    def update(place: int, ids: Array, rows: Array, terms: Array) -> None:
        accumulator, zeros = states[place]
        gradient = numpy_add(zeros, ids, terms).take(ids, 0)
        zeros[ids] = 0
        accumulator[ids] = squares = accumulator.take(ids, 0) + gradient * gradient
        tables[place][ids] = rows - LEARNING_RATE * gradient / (np.sqrt(squares) + EPS)

    def step(users: Array, items: Array, ratings: Array) -> Sequence[Array]:
        left, right = tables[0].take(users, 0), tables[1].take(items, 0)
        slopes = 2 * (np.einsum("ij,ij->i", left, right) - ratings)[:, None]
        update(0, users, left, slopes * right)
        update(1, items, right, slopes * left)
        return tables

    return step


def _torch_step(wrap: Function, *tables: Any) -> Function:
    states = [(torch.full_like(table, SMALL_STEP_ACCUMULATOR), torch.zeros_like(table)) for table in tables]

    def update(place: int, ids: Any, rows: Any, terms: Any) -> None:
        accumulator, zeros = states[place]
        gradient = zeros.index_add_(0, ids, terms).index_select(0, ids)
        zeros.index_fill_(0, ids, 0)
        squares = accumulator.index_select(0, ids).addcmul_(gradient, gradient)
        accumulator.index_copy_(0, ids, squares)
        tables[place].index_copy_(0, ids, rows.addcdiv(gradient, squares.sqrt_().add_(EPS), value=-LEARNING_RATE))

    def step(users: Any, items: Any, ratings: Any) -> Sequence[Any]:
        left, right = tables[0].index_select(0, users), tables[1].index_select(0, items)
        slopes = (left * right).sum(1).sub_(ratings).mul_(2)[:, None]
        update(0, users, left, slopes * right)
        update(1, items, right, slopes * left)
        return tables

    wrapped: Function = wrap(step)
    return wrapped


def _jax_step(*weights: Any) -> Function:
    def update(state: Sequence[Any], ids: Any, terms: Any) -> tuple[Any, Any]:
        table, accumulator = state
        # Each id's sum lands at one of its positions, and the others add zeros.
        slots = jnp.zeros(len(table), jnp.int32).at[ids].set(jnp.arange(len(ids), dtype=jnp.int32))[ids]
        gradient = jnp.zeros_like(terms).at[slots].add(terms)
        accumulator = accumulator.at[ids].add(gradient * gradient)
        return table.at[ids].add(-LEARNING_RATE * gradient / (jnp.sqrt(accumulator[ids]) + EPS)), accumulator

    def train(states: Sequence[Any], users: Any, items: Any, ratings: Any) -> list[Any]:
        left, right = states[0][0][users], states[1][0][items]
        slopes = 2 * ((left * right).sum(1) - ratings)[:, None]
        return [update(states[0], users, slopes * right), update(states[1], items, slopes * left)]

    donated = Donated([(table.copy(), jnp.full_like(table, SMALL_STEP_ACCUMULATOR)) for table in weights], train)
    return lambda *batch: [table for table, _ in donated.update(*batch)]
