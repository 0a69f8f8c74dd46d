"""A dense layer's three products: its result, and the gradients of its input and its weight."""

from functools import partial
from typing import Any

import numpy as np
import torch

import rowkit as rk
from bench.case import Case, Function
from bench.data import Source
from bench.libraries import NUMPY, ROWKIT, TORCH, spell_step
from bench.reference import checked_by_first_peer

NUM_BATCHES = 4
TOLERANCE = 1e-3


def case(source: Source, batch_size: int, num_inputs: int, num_outputs: int) -> Case:
    weight = source.values((num_inputs, num_outputs))
    shapes = (batch_size, num_inputs), (batch_size, num_outputs)
    batches = [tuple(map(source.values, shapes)) for _ in range(NUM_BATCHES)]
    outs = [source.empty(shape) for shape in (*reversed(shapes), weight.shape)]
    peers = [
        spell_step(TORCH, "mm", partial(_by_hand, torch.mm), weight),
        spell_step(TORCH, "mm(out=)", partial(_into, torch.mm), weight, *outs),
        spell_step(NUMPY, "matmul", partial(_by_hand, np.matmul), weight),
        spell_step(NUMPY, "matmul(out=)", partial(_into, np.matmul), weight, *outs),
    ]
    return checked_by_first_peer(batches, spell_step(ROWKIT, "vjp", _with_a_tape, weight), peers, tolerance=TOLERANCE)


def _with_a_tape(start: Any) -> Function:
    weight = rk.Parameter(start)

    @rk.jit
    def products(x: Any, dout: Any) -> tuple[Any, ...]:
        result, pullback = rk.vjp(lambda: x @ weight, [x, weight])
        return result, *pullback(dout)

    return products


def _by_hand(multiply: Function, weight: Any) -> Function:
    return lambda x, dout: (multiply(x, weight), multiply(dout, weight.T), multiply(x.T, dout))


def _into(multiply: Function, weight: Any, result: Any, dx: Any, dweight: Any) -> Function:
    def products(x: Any, dout: Any) -> tuple[Any, ...]:
        return multiply(x, weight, out=result), multiply(dout, weight.T, out=dx), multiply(x.T, dout, out=dweight)

    return products
