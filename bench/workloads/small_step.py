"""A step of Adagrad on the squared error of the dot products of two tables' rows, where the cost of calls shows.

Every spelling returns the two updated tables. The steps by hand avoid a sort: they sum each row's gradients in an
array of zeros, and the positions that share an id then all write the same new row.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import rowkit as rk
from bench.case import Case, Function, Request
from bench.data import Array, Source
from bench.libraries import COMPILED, JAX, NUMPY, ROWKIT, TORCH, Donated, compile_torch, jnp, spell_step
from bench.outside import FBGEMM
from bench.reference import checked_by_first_peer, restorer
from bench.workloads.add import numpy_add
from bench.workloads.by_hand import EPS, LEARNING_RATE
from bench.workloads.step import TOLERANCE

NUM_BATCHES = 64
# With an accumulator of 0, a gradient that rounds to either side of 0 would move a weight a whole step either way.
ACCUMULATOR = 1.0


def case(source: Source, num_rows: tuple[int, int], width: int, batch_size: int) -> Case:
    tables = [source.values((rows, width)) for rows in num_rows]
    users, items = (source.id_sets(NUM_BATCHES, (batch_size,), rows) for rows in num_rows)
    batches = [(*ids, source.values((batch_size,))) for ids in zip(users, items, strict=True)]
    peers = [
        spell_step(TORCH, "optim.Adagrad", _torch_loop, *tables),
        spell_step(TORCH, "Adagrad by hand", _torch_step, *tables),
        spell_step(COMPILED, "Adagrad by hand", lambda *tables: compile_torch(_torch_step(*tables)), *tables),
        spell_step(NUMPY, "Adagrad by hand", _numpy_step, *tables),
        spell_step(JAX, "Adagrad by hand", _jax_step, *tables),
    ]
    ours = spell_step(ROWKIT, "jit", _rowkit_step, *tables)
    fused = Request(FBGEMM, "small_step", (LEARNING_RATE, EPS, ACCUMULATOR, tables))
    return checked_by_first_peer(batches, ours, peers, reset=restorer(*tables), requests=[fused], tolerance=TOLERANCE)


def _rowkit_step(*weights: Any) -> Function:
    tables = tuple(rk.Parameter(table, copy=False) for table in weights)
    optimizer = rk.optim.Adagrad(tables, LEARNING_RATE, initial_accumulator=ACCUMULATOR)

    def loss(users: Any, items: Any, ratings: Any) -> Any:
        scores = (rk.embedding_lookup(tables[0], users) * rk.embedding_lookup(tables[1], items)).sum(1)
        return rk.square(scores - ratings).sum()

    compiled = rk.jit(lambda *batch: optimizer.step(rk.value_and_grad(loss, tables)(*batch)[1]))

    def train(*batch: Any) -> Any:
        compiled(*batch)
        return tables

    return train


def _torch_loop(*weights: Any) -> Function:
    tables = [torch.nn.Parameter(table) for table in weights]
    optimizer = torch.optim.Adagrad(tables, LEARNING_RATE, initial_accumulator_value=ACCUMULATOR)

    def train(users: Any, items: Any, ratings: Any) -> Any:
        scores = (F.embedding(users, tables[0], sparse=True) * F.embedding(items, tables[1], sparse=True)).sum(1)
        (scores - ratings).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return weights

    return train


def _numpy_step(*tables: Array) -> Function:
    states = [(np.full_like(table, ACCUMULATOR), np.zeros_like(table)) for table in tables]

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


def _torch_step(*tables: Any) -> Function:
    states = [(torch.full_like(table, ACCUMULATOR), torch.zeros_like(table)) for table in tables]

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

    return step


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

    donated = Donated([(table.copy(), jnp.full_like(table, ACCUMULATOR)) for table in weights], train)
    return lambda *batch: [table for table, _ in donated.update(*batch)]
