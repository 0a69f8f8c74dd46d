"""Stochastic rounding of 16-bit parameters."""

import numpy as np
import pytest
from support import arrays, assert_same, reference
from support.optimizers import every_recipe, states_of

import rowkit as rk
from rowkit.optim import SGD

halves = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
COUNT = 2**16
# Five standard deviations of the mean of COUNT fair coins.
NOISE = 5 * 0.5 / COUNT**0.5


def neighbours(exact, dtype):
    """The nearest values of `dtype` at or below `exact`, and at or above it."""
    limits, exact = reference.finfo(dtype), exact.astype("float64")
    gap = np.maximum(np.ldexp(float(limits.eps), np.frexp(exact)[1] - 1), float(limits.smallest_subnormal))
    return np.floor(exact / gap) * gap, np.ceil(exact / gap) * gap


@every_recipe
@halves
@pytest.mark.parametrize("grad_dtype", ["float16", "bfloat16", "float32"])
def test_a_step_is_taken_in_float32_and_rounded_to_a_neighbour(recipe, dtype, grad_dtype):
    rng, shape = np.random.default_rng(0), (30, 37)
    options = recipe.options | ({} if "l1" in recipe.options else {"weight_decay": 0.3})
    w = rk.Parameter(arrays.values(rng, shape, dtype))
    optimizer, states = recipe([w], **options), reference.first_states(recipe.name, w.numpy(), **options)
    for t, count in enumerate((25, None, 9000), 1):
        grad = given = arrays.values(rng, (count or 30, 37), grad_dtype)
        if count:
            grad = reference.Rows(rng.integers(0, 30, count), grad, shape)
            given = rk.RowTensor(*grad)
        exact, *states = reference.step(recipe.name, w.numpy(), states, grad, t, 0.1, **options)
        optimizer.step([given])
        (below, above), got = neighbours(exact, dtype), w.numpy().astype("float64")
        assert ((got == below) | (got == above)).all()
        assert (w.numpy() != exact.astype(dtype)).any()
        assert_same(states_of(optimizer), states)


def moved(start, change, dtype, shape=(COUNT,), **options):
    w = rk.Parameter(rk.full(shape, start, dtype))
    SGD([w], 1.0, **options).step([np.full(shape, -change, "float32")])
    return w.numpy().astype("float64")


@pytest.mark.parametrize(
    ("dtype", "start", "gap"),
    [
        ("bfloat16", 1.0, 2**-7),
        ("bfloat16", 1.0, -(2**-8)),
        ("bfloat16", -(2.0**100), -(2.0**93)),
        ("bfloat16", 0.0, 2**-133),
        ("float16", 1.0, 2**-10),
        ("float16", -1.0, 2**-11),
        ("float16", 65472.0, 32),
        ("float16", 0.0, 2**-24),
        ("float16", 0.0, -(2**-24)),
        ("float16", -5 * 2**-24, 2**-24),
        ("float16", 2**-14, -(2**-24)),
        ("float16", 2**-14, 2**-24),
    ],
)
@pytest.mark.parametrize("share", [1 / 256, 1 / 4, 1 / 2, 7 / 8])
def test_rounding_is_unbiased(dtype, start, gap, share):
    gaps = (moved(start, share * gap, dtype) - start) / gap
    assert set(np.unique(gaps)) == {0, 1}
    assert abs(gaps.mean() - share) < 5 * (share * (1 - share) / COUNT) ** 0.5


@halves
def test_every_value_that_needs_no_rounding_is_kept(dtype):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    w = rk.Parameter(every)
    SGD([w], 1.0).step([rk.zeros(w.shape)])
    assert_same(w, every)


def test_float16_overflows_to_infinity():
    assert (moved(65504, 100, "float16") == np.inf).all()
    assert (moved(-1, -3e38, "float16") == -np.inf).all()


def test_small_updates_do_not_vanish():
    w = rk.Parameter(rk.ones((4, 1024), "bfloat16"))
    optimizer, grad = SGD([w], 1.0), rk.RowTensor([0, 1, 2, 3], rk.full(w.shape, -(2**-10)), w.shape)
    for _ in range(1024):
        optimizer.step([grad])
    values = w.numpy().astype("float64")
    assert abs(values.mean() - 2) < 0.01
    # Independent steps add up to 2^-7 * sqrt(1024 * 1/8 * 7/8) = 0.083, and somewhat more above 2.
    assert 0.07 < values.std() < 0.11


@every_recipe
@halves
@pytest.mark.parametrize("is_sparse", [True, False], ids=["rows", "dense"])
@pytest.mark.parametrize("wrap", [lambda step: step, rk.jit], ids=["eager", "compiled"])
def test_small_updates_of_every_rule_add_up_as_in_float32(recipe, dtype, is_sparse, wrap):
    """No step is half of the gap between two values at 1, so rounding to nearest would stay there."""
    lr = float(reference.finfo(dtype).eps) / 32

    def mean_change(dtype):
        w = rk.Parameter(rk.ones((16, 1024), dtype))
        grad = rk.full(w.shape, -1)
        step = wrap(recipe(w, lr).step)
        for _ in range(100):
            step(rk.RowTensor(np.arange(16), grad, w.shape) if is_sparse else grad)
        return w.numpy().astype("float64").mean() - 1

    assert mean_change(dtype) == pytest.approx(mean_change("float32"), rel=0.05)


def coins(dtype, seed=0, step=0, place=0):
    """Which elements go up, when all lie halfway."""
    params = [rk.Parameter(rk.ones((256, COUNT // 256), dtype)) for _ in range(3)]
    optimizer = SGD(params, 1.0, seed=seed)
    for _ in range(step):
        optimizer.step([None] * 3)
    optimizer.step([rk.full(params[0].shape, -float(reference.finfo(dtype).eps) / 2)] * 3)
    return params[place].numpy().astype("float32") > 1


@halves
def test_rounding_is_reproducible_and_independent_between_seeds_steps_and_places(dtype):
    keys = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (2, 0, 0), (0, 2, 1), (0, 1, 2), (2**32, 0, 0)]
    drawn = [coins(dtype, *key) for key in keys]
    assert (drawn[6] == coins(dtype, *keys[6])).all()
    for i, first in enumerate(drawn):
        for second in drawn[:i]:
            assert abs((first == second).mean() - 0.5) < NOISE


@halves
def test_elements_are_rounded_independently(dtype):
    drawn = coins(dtype).ravel()
    for lag in (1, 2, 8, 16, 256, 4096):
        assert abs((drawn == np.roll(drawn, lag)).mean() - 0.5) < NOISE


@halves
@pytest.mark.parametrize("layout", arrays.WRITABLE_LAYOUTS)
def test_an_element_is_rounded_alike_whatever_the_layout_and_the_gradients_form(dtype, layout):
    rng = np.random.default_rng(0)
    start, grad, order = arrays.values(rng, (9, 3, 7), dtype), arrays.values(rng, (9, 3, 7)), rng.permutation(9)
    want = rk.Parameter(start)
    SGD([want], 0.1).step([grad])
    for given in (grad, rk.RowTensor(order, grad[order], grad.shape)):
        memory = arrays.lay_out(start, layout)
        SGD([rk.Parameter(memory, copy=False)], 0.1).step([given])
        assert_same(memory, want)
        assert arrays.guards_intact(memory)


def test_the_seed_does_not_reach_float32():
    assert (moved(1, 1e-7, "float32", seed=1) == np.float32(1) + np.float32(1e-7)).all()
