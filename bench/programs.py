"""The longer spellings in rowkit and PyTorch, which run on whichever device holds their inputs.

A step on bags is made from a table and a fixed upstream gradient. It takes ids, and gives the bags' sums and
the updated table. A small step is made from two tables. It takes their ids and the ratings, and gives the tables.
"""

import itertools
from typing import Any

import torch
import torch.nn.functional as F

import rowkit as rk
from bench.case import Function
from bench.data import Shape

# A power of two keeps SGD's products exact, whether it scales the terms or their sum.
LEARNING_RATE = 2.0**-6
EPS = 1e-10
BETAS, ADAM_EPS = (0.9, 0.999), 1e-8
# Adagrad's quotients round differently in each library. A missed first update is over a hundred times larger.
TOLERANCE = 1e-4
# With an accumulator of 0, a gradient that rounds to either side of 0 would move a weight a whole step either way.
SMALL_STEP_ACCUMULATOR = 1.0


def rowkit_coalesce(dense_shape: Shape, ids: Any, values: Any) -> tuple[Any, Any]:
    result = rk.RowTensor(ids, values, dense_shape).coalesce()
    return result.indices, result.values


def torch_group(ids: Any) -> tuple[Any, Any, Any]:
    """The distinct ids, the positions in order of id, and where each id's positions start."""
    # The radix sort is faster on 32-bit keys.
    ordered, positions = torch.sort(ids.int())
    rows, counts = torch.unique_consecutive(ordered, return_counts=True)
    return rows.long(), positions, counts.cumsum(0) - counts


def torch_coalesce(dense_shape: Shape, ids: Any, values: Any) -> tuple[Any, Any]:
    result = torch.sparse_coo_tensor(ids[None], values, dense_shape).coalesce()
    return result.indices()[0], result.values()


def torch_coalesce_by_adding(ids: Any, values: Any) -> tuple[Any, Any]:
    rows, inverse = torch.unique(ids, return_inverse=True)
    return rows, values.new_zeros(len(rows), values.shape[1]).index_add_(0, inverse, values)


def torch_coalesce_by_bags(ids: Any, values: Any) -> tuple[Any, Any]:
    rows, positions, offsets = torch_group(ids)
    return rows, F.embedding_bag(positions, values, offsets, mode="sum")


def rowkit_step(make_optimizer: Function, weights: Any, upstream: Any) -> Function:
    table = rk.Parameter(weights, copy=False)
    optimizer = make_optimizer([table], LEARNING_RATE)

    def step(ids: Any) -> Any:
        sums, pullback = rk.vjp(lambda: rk.embedding_bag(table, ids), [table])
        optimizer.step(pullback(upstream))
        return sums

    compiled = rk.jit(step)
    return lambda ids: (compiled(ids), table)


def torch_step(make_optimizer: Function, weights: Any, upstream: Any) -> Function:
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


def torch_sgd(table: Any, upstream: Any) -> Function:
    def step(ids: Any) -> tuple[Any, Any]:
        sums = F.embedding_bag(ids, table, mode="sum")
        rows, gradient = _torch_gradient(ids, upstream * -LEARNING_RATE)
        return sums, table.index_add_(0, rows, gradient)

    return step


def torch_adagrad(table: Any, upstream: Any) -> Function:
    accumulator = torch.zeros_like(table)

    def step(ids: Any) -> tuple[Any, Any]:
        sums = F.embedding_bag(ids, table, mode="sum")
        rows, gradient = _torch_gradient(ids, upstream)
        squares = accumulator.index_select(0, rows).addcmul_(gradient, gradient)
        accumulator.index_copy_(0, rows, squares)
        updated = table.index_select(0, rows).addcdiv_(gradient, squares.sqrt_().add_(EPS), value=-LEARNING_RATE)
        return sums, table.index_copy_(0, rows, updated)

    return step


def adam_factors(steps: Any) -> tuple[Any, Any]:
    """The rate, and what divides the root of the second moment."""
    return LEARNING_RATE / (1 - BETAS[0] ** steps), (1 - BETAS[1] ** steps) ** 0.5


def torch_adam(table: Any, upstream: Any) -> Function:
    moments, steps = (torch.zeros_like(table), torch.zeros_like(table)), itertools.count(1)

    def step(ids: Any) -> tuple[Any, Any]:
        sums = F.embedding_bag(ids, table, mode="sum")
        rows, gradient = _torch_gradient(ids, upstream)
        first = moments[0].index_select(0, rows).lerp_(gradient, 1 - BETAS[0])
        second = moments[1].index_select(0, rows).mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        moments[0].index_copy_(0, rows, first)
        moments[1].index_copy_(0, rows, second)
        rate, root = adam_factors(next(steps))
        updated = table.index_select(0, rows).addcdiv_(first, second.sqrt_().add_(ADAM_EPS * root), value=-rate * root)
        return sums, table.index_copy_(0, rows, updated)

    return step


def rowkit_small_step(*weights: Any) -> Function:
    tables = tuple(rk.Parameter(table, copy=False) for table in weights)
    optimizer = rk.optim.Adagrad(tables, LEARNING_RATE, initial_accumulator=SMALL_STEP_ACCUMULATOR)

    def loss(users: Any, items: Any, ratings: Any) -> Any:
        scores = (rk.embedding_lookup(tables[0], users) * rk.embedding_lookup(tables[1], items)).sum(1)
        return rk.square(scores - ratings).sum()

    compiled = rk.jit(lambda *batch: optimizer.step(rk.value_and_grad(loss, tables)(*batch)[1]))

    def train(*batch: Any) -> Any:
        compiled(*batch)
        return tables

    return train


def torch_small_step(*weights: Any) -> Function:
    tables = [torch.nn.Parameter(table) for table in weights]
    optimizer = torch.optim.Adagrad(tables, LEARNING_RATE, initial_accumulator_value=SMALL_STEP_ACCUMULATOR)

    def train(users: Any, items: Any, ratings: Any) -> Any:
        scores = (F.embedding(users, tables[0], sparse=True) * F.embedding(items, tables[1], sparse=True)).sum(1)
        (scores - ratings).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        return weights

    return train
