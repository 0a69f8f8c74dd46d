"""Random steps over picked rows have the eager bits, when recorded and when replayed, however their blocks are cut."""

import numpy as np
import pytest
from support import assert_same, tuned
from support.lazy_rows import ids, table

import rowkit as rk
from rowkit import extend

NODES = 23
MODES = ["sum", "mean", "min", "max", "std", "logsumexp"]


class Dice:
    """A compiled function may not use the `random` module."""

    def __init__(self, seed):
        self.state = seed

    def below(self, limit):
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.state >> 33) % limit

    def choice(self, options):
        return options[self.below(len(options))]

    def chance(self, percent):
        return self.below(100) < percent


def random_loss(seed, row):
    """Each call of the loss makes the same choices."""

    def loss_of(x, other, w, frozen, source, target):
        dice = Dice(seed)
        made = []

        def weights():
            picked = w[dice.choice([source, target])]
            by_row = picked[(..., *[None] * len(row))]
            by_head = rk.stack([picked, -picked], -1)[..., None] if len(row) == 2 else by_row
            return dice.choice([by_row, by_head, by_row.astype("float64"), 0.5, (by_row * 4).astype("int8")])

        def pick():
            some = dice.choice([source, target, source[..., :1] if source.ndim == 2 else target])
            rows = dice.choice([x, x, other, frozen])
            if dice.chance(20):
                return rk.embedding_lookup(rows, some - 2, bounds="skip")
            return dice.choice([rk.gather, rk.embedding_lookup])(rows, some)

        def terms(depth):
            choice = dice.below(7 if depth else 2)
            if choice == 0 and made:
                return dice.choice(made)
            if choice < 2:
                rows = pick()
            elif choice < 4:
                rows = terms(depth - 1) * weights()
            elif choice < 6:
                rows = terms(depth - 1) * terms(depth - 1) if choice == 4 else terms(depth - 1) + terms(depth - 1)
            else:
                rows = terms(depth - 1).astype(dice.choice(["bfloat16", "float32", "float64"]))
            made.append(rows)
            return rows

        def reduced():
            rows, choice = terms(dice.below(3)), dice.below(6)
            is_float = "float" in str(rows.dtype)
            if choice == 0 or (source.ndim == 2 and dice.chance(30)):
                return dice.choice([rk.sum, rk.mean])(rows, axis=dice.choice([None, -1, 0, 1]))
            some = target[..., :1] if source.ndim == 2 and dice.chance(50) else target
            if rows.shape[: some.ndim] != some.shape:
                return rows.sum(-1)
            if choice == 1:
                return rk.index_add(x.astype(rows.dtype), some, rows)
            skips = dice.chance(30)
            mode = dice.choice(MODES if is_float else ["sum", "min", "max"])
            return rk.segment_reduce(rows, some - skips, NODES, reduce=mode, bounds="skip" if skips else "raise")

        parts = [reduced() for _ in range(1 + dice.below(3))]
        return sum(rk.tanh(part.astype("float32")).sum() for part in parts) + (x[source] * w[0]).sum(), parts

    return loss_of


def build(seed):
    dice = Dice(seed + 2**40)
    row, dtype = dice.choice([(2,), (5,), (16,), (37,), (2, 9)]), dice.choice(["float32", "float32", "bfloat16"])
    params = [table(NODES, *row, dtype=dtype), table(NODES, *row, seed=1, dtype=dtype), table(NODES, seed=2)]
    frozen = rk.Tensor((ids(200, NODES, *row) % 7).astype(dice.choice(["int8", "int64", "uint8", "bool"])))
    optimizer = rk.optim.Adagrad(params, 0.1) if dice.chance(70) else None
    loss_of, max_norm = random_loss(seed, row), dice.choice([None, 0.01])

    def step(*batch):
        results, grads = rk.value_and_grad(lambda: loss_of(*params, frozen, *batch), params, has_aux=True)()
        grads = rk.optim.clip_by_global_norm(grads, max_norm)[0] if max_norm else grads
        if optimizer:
            optimizer.step(grads)
        else:
            pairs = zip(params, grads, strict=True)
            extend.update_groups([{"rule": "sgd", "params": [p], "grads": [g], "lr": 0.1} for p, g in pairs])
        return results

    return step, params


def check(seed):
    rng = np.random.default_rng(seed)
    shape = [(700,), (40,), (90, 4)][rng.integers(3)]
    (eager, expected), (fn, params) = build(seed), build(seed)
    step, size = rk.jit(fn), int(rng.choice([1, 300, 5000]))
    for call in range(3):
        batch = [rk.Tensor(ids(NODES, *shape, seed=seed + call + end)) for end in (0, 9)]
        wanted = eager(*batch)
        with tuned(message_block_elements=size, fewest_postponed_bytes=0):
            assert_same(step(*batch), wanted)
        assert_same(params, expected)
    assert "op by op" not in step.explain()


@pytest.mark.parametrize("seed", range(400))
def test_random_steps_have_the_eager_bits(seed):
    check(seed)
