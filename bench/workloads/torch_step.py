"""The Adagrad step on bags as an ordinary PyTorch loop. rowkit's spelling swaps only the layer and the optimizer."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

import rowkit as rk
import rowkit.torch as rt
from bench import programs
from bench.case import Case, Function
from bench.data import Shape
from bench.libraries import ROWKIT, TORCH
from bench.workloads.step import Problem, numpy_adagrad


def case(shape: Shape, ids_shape: Shape) -> Case:
    problem = Problem(shape, ids_shape)
    peers = [
        problem.spell(TORCH, "optim.Adagrad", partial(_loop, torch.nn.EmbeddingBag, torch.optim.Adagrad)),
        problem.spell(TORCH, "Adagrad by hand", programs.torch_adagrad),
    ]
    # It is made as PyTorch's spellings are, so that it is handed torch tensors.
    ours = problem.spell(TORCH, "rowkit.torch", partial(_loop, rt.EmbeddingBag, rt.optim.Adagrad))
    step = problem.case(rk.optim.Adagrad, peers, numpy_adagrad, updated_tables=2)
    return replace(step, rowkit=replace(ours, library=ROWKIT), requests=())


def _loop(layer_class: Any, optimizer_class: Any, weights: Any, upstream: Any) -> Function:
    layer = layer_class.from_pretrained(weights, freeze=False, mode="sum", sparse=True)
    optimizer = optimizer_class(layer.parameters(), lr=programs.LEARNING_RATE)

    def step(ids: Any) -> tuple[Any, Any]:
        sums = layer(ids)
        sums.backward(upstream)
        optimizer.step()
        optimizer.zero_grad()
        return sums.detach(), weights

    return step
