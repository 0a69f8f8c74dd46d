"""A small model with a whole training step."""

import numpy as np

import rowkit as rk
from support.optimizers import RECIPES, snapshot


class Trainer:
    """Row gradients from a bag and from lookups, a dense one, clipping, and an update."""

    def __init__(self, name, dtype="float32", device="cpu", **options):
        shapes = {"words": (50, 17), "contexts": (50, 17), "bias": (17,)}
        self.params = {
            key: rk.Parameter(rk.normal(shape, seed=seed, dtype=dtype, device=device))
            for seed, (key, shape) in enumerate(shapes.items())
        }
        self.optimizer = RECIPES[name](self.params, **options)

    def loss(self, ids, labels):
        words, contexts, bias = self.params.values()
        pooled = rk.embedding_bag(words, ids, mode="mean", dtype="float32") + bias
        scores = rk.sum(rk.tanh(pooled) * rk.embedding_lookup(contexts, labels, dtype="float32"), -1)
        return rk.sum(rk.softplus(-scores))

    def step(self, ids, labels):
        loss, grads = rk.value_and_grad(self.loss, self.params)(ids, labels)
        grads, norm = rk.optim.clip_by_global_norm(grads, 4.0)
        self.optimizer.step(grads)
        return loss, norm

    def state(self):
        return snapshot(self.params.values(), self.optimizer)


def batch(size):
    rng = np.random.default_rng(size)
    return rng.integers(0, 50, (size, 3)), rng.integers(0, 50, size)
