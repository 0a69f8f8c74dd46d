"""A step on several devices or groups, in which each allocation fails in turn, changes all of them or none."""

import functools
import itertools

import numpy as np
import pytest
from support import assert_same, raises
from support.devices import GPU, count_launches, failing_allocations, needs_stand_in
from support.keyed import contents, gradient_for

import rowkit as rk
from rowkit import extend

pytestmark = needs_stand_in

DEVICES = ("cpu", GPU, "cuda:1")


class Part:
    """Two keyed tables, two plain ones, and a strided one of 16 bits, on one device."""

    def __init__(self, device):
        self.tables = [rk.KeyedTable(3, device=device, max_age=1, min_count=count) for count in (1, 2)]
        self.plain = [rk.ones((8, 3), device=device) for _ in range(2)] + [rk.ones((8, 6), "float16", device)[:, ::2]]
        self.params, self.step = self.tables + self.plain, rk.zeros((), rk.int64)
        self.sums = [table.new_state(0.1) for table in self.tables] + [rk.ones((8, 3), device=device) for _ in range(3)]

    def gradients(self, ids):
        def loss():
            return sum(rk.embedding_lookup(each, ids.to(each.device)).astype("float32").sum() for each in self.params)

        return rk.value_and_grad(loss, self.params)()[1]

    def group(self, ids):
        operands = {"params": self.params, "grads": self.gradients(ids), "states": [self.sums], "step": self.step}
        return operands | {"rule": "adagrad", "lr": 0.5}

    def contents(self):
        keyed = [each for table in self.tables + self.sums[:2] for each in contents(table)]
        return [each.numpy().copy() for each in (*keyed, *self.plain, *self.sums[2:], self.step)]


def contents_of(parts):
    return [each for part in parts for each in part.contents()]


def in_groups(parts, ids):
    extend.update_groups([part.group(ids) for part in parts])


def in_one_group(parts, ids):
    groups = [part.group(ids) for part in parts]
    params, grads = ([each for group in groups for each in group[name]] for name in ("params", "grads"))
    rk.optim.update("adagrad", params, grads, [[each for part in parts for each in part.sums]], lr=0.5)


def nested(parts, ids):
    extend.update_groups([parts[0].group(ids)], functools.partial(nested, parts[1:], ids) if parts[1:] else None)


@pytest.mark.parametrize(
    ("take_step", "compiles", "devices"),
    [
        (in_groups, True, (GPU, GPU)),
        (in_groups, True, DEVICES),
        (in_one_group, False, DEVICES),
        (in_one_group, True, DEVICES),
        (in_one_group, True, DEVICES[::-1]),
        (nested, False, DEVICES),
    ],
)
def test_a_step_that_runs_out_of_memory_changes_no_part(take_step, compiles, devices):
    parts, twins = [Part(device) for device in devices], [Part("cpu") for _ in devices]
    step = functools.partial(take_step, parts)
    step = rk.jit(step) if compiles else step
    step(rk.Tensor([1, 2, 1]))
    take_step(twins, rk.Tensor([1, 2, 1]))
    before, ids = contents_of(twins), rk.Tensor([7, 2, 5])
    for successes in itertools.count():
        try:
            with failing_allocations(successes):
                step(ids)
            break
        except MemoryError:
            assert_same(contents_of(parts), before)
    take_step(twins, ids)
    assert_same(contents_of(parts), contents_of(twins))
    assert successes > 20 and (not compiles or step.traces == 1)


@pytest.mark.parametrize("before_writing", [None, lambda: None])
def test_a_step_that_overflows_a_bundle_shares_launches_and_needs_no_memory_to_write(before_writing):
    params, grad = [rk.zeros(4, device=GPU) for _ in range(9_000)], rk.ones(4, device=GPU)
    group = {"rule": "sgd", "lr": 1, "params": params, "grads": [grad] * len(params)}
    assert count_launches(extend.update_groups, [group], before_writing) < 20
    with failing_allocations(1):
        extend.update_groups([group], before_writing)
    assert rk.stack(params).tolist() == [[-2] * 4] * len(params)


def test_a_bad_id_that_a_gpu_finds_late_stops_the_steps_around_it():
    outer, inner, asked = rk.KeyedTable(2), rk.zeros((3, 2), device=GPU), []
    bad = {"rule": "sgd", "lr": 1, "params": [inner], "grads": [rk.RowTensor([3], rk.ones((1, 2), device=GPU), (3, 2))]}
    good = {"rule": "sgd", "lr": 1, "params": [outer], "grads": [gradient_for(outer, np.arange(2))]}
    with raises(IndexError, "is 3"):
        extend.update_groups([good], lambda: (extend.update_groups([bad]), asked.append(True)))
    with raises(IndexError, "is 3"):
        extend.update_groups([bad], lambda: asked.append(True))
    assert (len(outer), asked) == (0, [])
