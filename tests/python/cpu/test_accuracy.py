"""Float32 functions against float64 NumPy, over the whole range of float32."""

import numpy as np
import pytest
from support import assert_holds, reference

import rowkit as rk


@pytest.fixture(scope="module")
def samples():
    """Bit patterns spread over all of float32, and a fine grid where the functions change fastest."""
    spread = np.arange(0, 2**32, 8191, dtype="uint64").astype("uint32").view("float32")
    grids = [np.linspace(*ends, 100_001, dtype="float32") for ends in ((-105, 90), (-10, 10), (0.5, 2), (0.99, 1.01))]
    return np.concatenate([spread[np.isfinite(spread)], *grids])


@pytest.mark.parametrize(
    ("function", "exact", "limit"),
    [
        (rk.exp, np.exp, 4),
        (rk.log, np.log, 4),
        (rk.tanh, np.tanh, 4),
        (rk.sqrt, np.sqrt, 0.5),
        (rk.sigmoid, reference.sigmoid, 8),
        (rk.softplus, reference.softplus, 8),
        (rk.sin, np.sin, 2),
        (rk.cos, np.cos, 2),
    ],
    ids=["exp", "log", "tanh", "sqrt", "sigmoid", "softplus", "sin", "cos"],
)
def test_error_in_ulps(samples, function, exact, limit):
    got = function(samples).numpy()
    with np.errstate(all="ignore"):
        want = exact(samples.astype("float64"))
        rounded = want.astype("float32")
        finite = np.isfinite(rounded)
        ulps = np.abs(got - want)[finite] / np.spacing(np.abs(rounded[finite]))
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    worst = np.argmax(ulps)
    assert ulps[worst] <= limit, f"at {samples[finite][worst]!r}"


@pytest.mark.parametrize(("function", "exact"), [(rk.sin, np.sin), (rk.cos, np.cos)], ids=["sin", "cos"])
def test_angles_that_are_almost_whole_quarter_turns_lose_no_accuracy(function, exact):
    multiples = np.concatenate([np.arange(1, 20_000), np.geomspace(2e4, 2**30, 20_000).round()]) * np.pi / 2
    # The first is the closest of all float32 to a multiple of pi / 2. The reduction changes its method at the last.
    x = np.array([16_367_173 * 2.0**72, 2.0**28 - 16, 2.0**28, *multiples], "float32")
    want = exact(x.astype("float64"))
    assert (np.abs(function(x).numpy() - want) / np.spacing(np.abs(want).astype("float32"))).max() <= 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "x", "want"),
    [
        ("exp", [0.0, -0.0, np.inf, -np.inf, 1e30, -1e30], [1, 1, np.inf, 0, np.inf, 0]),
        ("log", [1.0, 0.0, -0.0, np.inf, -np.inf, -1.0], [0, -np.inf, -np.inf, np.inf, np.nan, np.nan]),
        ("tanh", [0.0, -0.0, np.inf, -np.inf, 1e30], [0.0, -0.0, 1, -1, 1]),
        ("sqrt", [0.0, -0.0, np.inf, -1.0], [0.0, -0.0, np.inf, np.nan]),
        ("sigmoid", [0.0, np.inf, -np.inf, 1e4, -1e4], [0.5, 1, 0, 1, 0]),
        ("softplus", [np.inf, -np.inf, 1e4, -1e4], [np.inf, 0, 1e4, 0]),
        ("sin", [0.0, -0.0, np.inf, -np.inf], [0.0, -0.0, np.nan, np.nan]),
        ("cos", [0.0, -0.0, np.inf, -np.inf], [1, 1, np.nan, np.nan]),
    ],
)
def test_special_values(dtype, name, x, want):
    assert_holds(getattr(rk, name)(np.array([*x, np.nan], dtype)), [*want, np.nan], dtype)


@pytest.mark.parametrize("function", [rk.exp, rk.log, rk.tanh, rk.sigmoid, rk.softplus])
def test_a_value_does_not_depend_on_its_place_in_the_tensor(function):
    x = rk.uniform((100,), 0.01, 9, seed=0)
    assert function(x).tolist() == [function(value).item() for value in x]
