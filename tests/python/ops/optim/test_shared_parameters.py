"""Parameters that share memory are refused, and disjoint slices of one buffer are not."""

import itertools

import numpy as np
import pytest
from support import raises

import rowkit as rk
from rowkit.optim import SGD


@pytest.mark.parametrize(
    "again",
    [lambda w: w[...], lambda w: w[2:, 1], lambda w: rk.Parameter(w, copy=False), lambda w: rk.asarray(w.numpy().T)],
)
def test_a_parameter_under_another_name_is_refused(again):
    w = rk.Parameter(rk.ones((4, 3)))
    with raises(ValueError, "0 and 2", "twice"):
        SGD([w, rk.ones(2), again(w)], 0.1)


def test_the_update_op_refuses_a_state_in_a_parameters_memory():
    w = rk.ones(4)
    with raises(ValueError, "parameter 0 and a state of parameter 0"):
        rk.optim.update("adagrad", [w[:2]], [rk.ones(2)], [[w[1:3]]], lr=1.0)
    assert w.tolist() == [1] * 4


def test_column_slices_are_updated_in_place():
    buffer = rk.zeros((3, 200))
    columns = [buffer[:, start : start + 2] for start in range(198, -1, -2)]
    SGD(columns, 1.0).step([rk.RowTensor([1], [[place, place]], (3, 2)).astype("float32") for place in range(100)])
    assert buffer.tolist() == [[0] * 200, [column // 2 - 99 for column in range(200)], [0] * 200]


def random_view(rng, memory):
    dtype = np.dtype(rng.choice(["float16", "float32"], p=[0.2, 0.8]))
    shape = [(24, 24), (4, 6, 24), (576,), (18, 32)][rng.choice(4, p=[0.7, 0.1, 0.1, 0.1])]
    whole = np.ndarray(shape, dtype, memory, offset=rng.choice([0, 0, 0, 0, 1, 2]))
    for axis, length in enumerate(shape):
        start, step = rng.integers(length), rng.choice([1, 1, 2, 3, 4])
        whole = whole[(slice(None),) * axis + (slice(start, start + rng.integers(1, length) * step, step),)]
    return (whole[..., ::-1] if rng.random() < 0.3 else whole).transpose(rng.permutation(whole.ndim))


def test_exactly_the_views_that_numpy_finds_sharing_are_refused():
    rng, memory, verdicts = np.random.default_rng(0), np.zeros(2400, "uint8"), []
    for _ in range(2000):
        views = [random_view(rng, memory) for _ in range(rng.integers(2, 6))]
        verdicts.append(any(itertools.starmap(np.shares_memory, itertools.combinations(views, 2))))
        if verdicts[-1]:
            with raises(ValueError, "share memory"):
                SGD(map(rk.asarray, views), 0.1)
        else:
            SGD(map(rk.asarray, views), 0.1)
    assert 0.2 < np.mean(verdicts) < 0.8
