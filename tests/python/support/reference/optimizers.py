"""Optimizers and clipping.

A rule takes the rows' weights, gradients and states, and returns the new weights and states. Its scalars are Python
floats, so each factor is computed in float64 and rounded once, where it meets an array.
"""

import math

import numpy as np

from support.reference.dtypes import accumulator, widen
from support.reference.rows import Rows, coalesce

LANES = 16


def touched(grad):
    """The rows that an optimizer updates, and their summed gradient in the accumulator type."""
    if isinstance(grad, Rows):
        return coalesce(grad._replace(values=widen(grad.values)))[:2]
    return ..., widen(grad)


def row_means(x):
    """Elements are dealt to 16 lanes, each summed from left to right, and the lanes are then halved down to one."""
    width = math.prod(x.shape[1:])
    rows, lanes = x.reshape(math.prod(x.shape[:1]), width), np.zeros((math.prod(x.shape[:1]), LANES), x.dtype)
    for start in range(0, width, LANES):
        lanes[:, : width - start] += rows[:, start : start + LANES]
    while lanes.shape[1] > 1:
        lanes = np.add(*np.split(lanes, 2, axis=1))
    return (lanes[:, 0] / max(width, 1)).reshape(x.shape[:1])


def whole_power(base, exponent):
    """By repeated squaring."""
    result = 1.0
    while exponent:
        result, base, exponent = result * (base if exponent % 2 else 1), base * base, exponent // 2
    return result


def shrunk(x, by):
    """`sign(x) * max(|x| - by, 0)`, but with a zero that is always +0."""
    return np.where(abs(x) <= by, 0, x - np.sign(x) * by)


def sgd(w, g, *states, t, lr, momentum=0.0):
    if not momentum:
        return (w - lr * g,)
    b = momentum * states[0] + g
    return w - lr * b, b


def adagrad(w, g, s, *, t, lr, eps=1e-10, rowwise=False):
    s = s + (row_means(g * g) if rowwise else g * g)
    return w - ((lr * g).T / (np.sqrt(s).T + eps)).T, s


def adam(w, g, m, v, *largest, t, lr, betas=(0.9, 0.999), eps=1e-8, amsgrad=False):
    b1, b2 = betas
    m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
    seconds = [v, np.maximum(largest[0], v)] if amsgrad else [v]
    size = np.sqrt(seconds[-1]) / math.sqrt(1 - whole_power(b2, t)) + eps
    return w - lr / (1 - whole_power(b1, t)) * m / size, m, *seconds


def ftrl(w, g, a, z, *, t, lr, l1=0.0, l2=0.0, lr_power=-0.5):
    grown = a + g * g
    before, after = (np.sqrt(x) if lr_power == -0.5 else x**-lr_power for x in (a, grown))
    z = z + g - (after - before) / lr * w
    return np.where(abs(z) <= l1, 0, (np.sign(z) * l1 - z) / (after / lr + 2 * l2)), grown, z


def proximal_adagrad(w, g, a, *, t, lr, l1=0.0, l2=0.0):
    a = a + g * g
    s = lr * (1 / np.sqrt(a))
    return shrunk(w - g * s, s * l1) / (1 + l2 * s), a


RULES = {"SGD": sgd, "Adagrad": adagrad, "Adam": adam, "FTRL": ftrl, "ProximalAdagrad": proximal_adagrad}


def first_states(name, w, initial_accumulator=None, rowwise=False, momentum=0.0, amsgrad=False, **_):
    if initial_accumulator is None:
        initial_accumulator = 0.0 if name == "Adagrad" else 0.1
    starts = {"SGD": [0] if momentum else [], "Adam": [0] * (2 + amsgrad), "FTRL": [initial_accumulator, 0]}
    shape = w.shape[:1] if rowwise else w.shape
    return [np.full(shape, start, accumulator(w.dtype)) for start in starts.get(name, [initial_accumulator])]


def step(name, w, states, grad, t, lr, *, weight_decay=0.0, decoupled_weight_decay=False, **options):
    """`w` and its states after step number `t`. A 16-bit `w` comes back in float32, not yet rounded."""
    options.pop("initial_accumulator", None)
    results = [widen(w), *(state.copy() for state in states)]
    rows, g = touched(grad)
    own, *own_states = (result[rows] for result in results)
    if decoupled_weight_decay:
        own = (1 - lr * weight_decay) * own
    elif weight_decay:
        g = g + weight_decay * own
    for result, new in zip(results, RULES[name](own, g, *own_states, t=t, lr=lr, **options), strict=True):
        result[rows] = new
    return results


def train(name, w, grads, lr, **options):
    """`w` and its states after one step for each of `grads`. A None counts as a step, and changes nothing."""
    states = first_states(name, w, **options)
    for t, grad in enumerate(grads, 1):
        if grad is not None:
            w, *states = step(name, w, states, grad, t, lr, **options)
    return [w, *states]


def clip_by_global_norm(grads, max_norm):
    """A row tensor keeps its rows as they are listed."""
    sums = [touched(grad)[1] for grad in grads]
    norm = math.sqrt(sum(np.square(g.astype("float64")).sum() for g in sums))
    factor = max_norm / norm if norm > max_norm else 1.0

    def scaled(x):
        return np.asarray(widen(x) * factor).astype(x.dtype)

    clipped = [g._replace(values=scaled(g.values)) if isinstance(g, Rows) else scaled(g) for g in grads]
    return clipped, np.array(norm, np.result_type("float32", *(g.dtype for g in sums)))
