"""Lists, arrays and columns mean in a compiled function what they mean in the plain one."""

import collections
import copy
import operator

import numpy as np
import pytest
from support import Compiled, raises

import rowkit as rk

TABLE = rk.Tensor(np.arange(20, dtype="float32"))


def described(value):
    if isinstance(value, tuple | list):
        return type(value), [*map(described, value)]
    return type(value), str(getattr(value, "dtype", "")), repr(value.tolist() if hasattr(value, "tolist") else value)


def assert_as_plain(fn, *calls):
    step = Compiled(fn)
    for arguments in calls:
        given, plain = copy.deepcopy(arguments), copy.deepcopy(arguments)
        assert described([step(*given), given]) == described([fn(*plain), plain])
    return step


def arrays(dtype):
    return [np.array(values).astype(dtype) for values in ([100, 3], [120, 7, 1], [5, 90])]


DTYPES = ["int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.lt, operator.eq]


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("left", ["bool", *DTYPES])
@pytest.mark.filterwarnings("ignore:overflow")
def test_two_arrays_promote_as_in_numpy(op, left):
    for right in DTYPES:
        step = assert_as_plain(op, *zip(arrays(left), arrays(right), strict=True))
        assert step.runs == 1 or "uint64" in (left, right), (right, step.step.explain())


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("number", [3, 0.1, np.float32(0.1), np.int16(300)], ids=repr)
def test_an_array_and_a_number_promote_as_in_numpy(op, dtype, number):
    assert_as_plain(lambda x: (op(x, number), op(number, x)), *zip(arrays(dtype)))


RECORDED = {
    "slices": lambda x: (x[1:], x[::-1, None], x[0]),
    "ids": lambda x: x[x * 0],
    "reshape": lambda x: x.reshape(-1, 1),
    "astype": lambda x: x.astype(np.float32) * 0.1,
    "signs": lambda x: abs(-x),
    "ufunc": lambda x: np.add(x, 1),
    "in place": lambda x: x.__imul__(2),
    "as ids": lambda x: rk.gather(TABLE, x[1:] - x[1:] + 2),
    "beside a tensor": lambda x: (x * TABLE[1], TABLE[1] / x, x > TABLE[5]),
    "itself": lambda x: x,
    "class": lambda x: (isinstance(x, np.ndarray), x.dtype.kind, x.ndim),
}


@pytest.mark.parametrize("fn", RECORDED.values(), ids=RECORDED)
def test_what_a_graph_can_compute_of_an_array_replays(fn):
    assert assert_as_plain(fn, *zip(arrays("int32"))).runs == 1


def assign(x):
    x[0] = 3.7
    return rk.sum(x)


LEFT_TO_NUMPY = {
    "sum": lambda x: x.sum(),
    "mean": lambda x: x.mean(),
    "np.sum": np.sum,
    "remainder": lambda x: rk.gather(TABLE, x % 20),
    "power": lambda x: x**2,
    "0-d view": lambda x: x[..., -1],
    "mask": lambda x: x[x > 4],
    "exact class": lambda x: type(x) is np.ndarray,
    "invert": lambda x: ~x,
    "transpose": lambda x: x.T,
    "iteration": lambda x: [*x],
    "assignment": assign,
    "copy": copy.deepcopy,
    "float to unsigned": lambda x: (x * 0.5).astype("uint8"),
    "number out of range": lambda x: x < 1000,
    "with an array": lambda x: np.ones(1, "float64") * x,
    "stacked": lambda x: rk.Tensor([x[0], x[1]]),
}


@pytest.mark.parametrize("fn", LEFT_TO_NUMPY.values(), ids=LEFT_TO_NUMPY)
def test_the_rest_is_left_to_numpy(fn):
    assert_as_plain(fn, *zip(arrays("uint8")))


@pytest.mark.parametrize("kind", [np.float32, np.float64, np.int32])
def test_a_numpy_scalar_computes_as_one(kind):
    step = assert_as_plain(lambda rate: (rate / 3, 1 - rate, TABLE * (rate * 0.1)), (kind(2),), (kind(7),))
    assert step.runs == 1
    assert_as_plain(lambda rate: (rk.Tensor([rate, rate]), round(rate), f"{rate:.1f}"), (kind(2),), (kind(7),))


def grow(ids):
    ids.append(len(ids))
    ids[0] = 9
    return rk.gather(TABLE, ids)


def write_to_a_tensor_of(values):
    tensor = rk.asarray(values)
    tensor += 1
    return tensor, rk.sum(values)


OF_LISTS = {
    "item": lambda ids: ids[0] * 0.1,
    "slice": lambda ids: rk.gather(TABLE, ids[:1] + ids[1:]),
    "loop": lambda ids: [TABLE[i] for i in ids],
    "sum": sum,
    "sorted": sorted,
    "membership": lambda ids: 3 in ids,
    "truth": bool,
    "class": lambda ids: isinstance(ids, list),
    "itself": lambda ids: ids,
    "changed": grow,
    "with an array": lambda ids: ids / np.ones(1, "int8"),
    "with a tensor": lambda ids: (ids * TABLE[2], TABLE[2] - ids),
    "nested": lambda ids: rk.ones(1, "float64") * [ids, ids] * rk.Tensor([ids], "int8"),
    "copy": copy.copy,
    "as a tensor": write_to_a_tensor_of,
}


@pytest.mark.parametrize("fn", OF_LISTS.values(), ids=OF_LISTS)
def test_a_list_is_a_list(fn):
    assert_as_plain(fn, ([3, 1],), ([2, 5],), ([4, 3, 0],))


@pytest.mark.parametrize(
    "fn",
    [lambda x: x + x, lambda x: [0] + x, lambda x: x * 2, lambda x: 2 * x, lambda x: x == 1, lambda x: x < [2]],  # noqa: RUF005
)
def test_an_operator_that_a_list_and_a_tensor_read_differently_is_refused(fn):
    with raises(TypeError, "list", "Tensor"):
        rk.jit(fn)([1, 2])


def test_a_list_refuses_an_item_that_is_no_number_and_stays_as_it_was():
    values = [1.0]
    with raises(TypeError, "list of numbers"):
        rk.jit(lambda values: values.append("text"))(values)
    assert values == [1.0]


def test_a_list_that_float32_would_round_is_refused_as_it_is_eagerly():
    with raises(ValueError, "would be rounded"):
        rk.jit(rk.unique)([2**60 + 1, float("nan")])


def test_a_torch_tensor_computes_as_one():
    torch = pytest.importorskip("torch")
    calls = [(torch.tensor(values, dtype=torch.uint8),) for values in ([200, 100], [3, 4, 5])]
    assert_as_plain(lambda x: (x.sum(), x / 2, x.size(0), x.dtype == torch.uint8), *calls)
    assert assert_as_plain(lambda x: rk.gather(TABLE, x, bounds="clip"), *calls).runs == 1


def test_a_pandas_column_computes_as_one():
    pd = pytest.importorskip("pandas")
    calls = [(pd.Series(values)[1:],) for values in ([0, 3, 1], [2, 4, 5, 6])]
    assert_as_plain(lambda column: (column[1], column.iloc[0], column.sum()), *calls)
    assert assert_as_plain(lambda column: rk.gather(TABLE, column), *calls).runs == 1


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_changes_to_containers_reach_the_caller(kind):
    @rk.jit
    def step(params, log, options):
        params["w"] = params["w"] - 1
        log.append(params["w"] * 2)
        options.pop("once", None)

    bias, ids = rk.ones(1), np.arange(2)
    params = kind(w=rk.zeros(1), b=bias, inner=(inner := [ids]))
    for calls in range(1, 12):
        log, options = [], {"once": True}
        step(params, log, options)
        assert (params["w"].item(), log[0].item(), options) == (-calls, -2 * calls, {})
        assert [params["b"] is bias, params["inner"] is inner, inner[0] is ids] == [True] * 3


def test_changes_made_before_an_error_reach_the_caller():
    def fn(params):
        params["w"] = params["w"] + 1
        return params["w"][[5]]

    params = {"w": rk.zeros(1)}
    with raises(IndexError):
        rk.jit(fn)(params)
    assert params["w"].item() == 1


@pytest.mark.parametrize("make", [np.array, list, rk.Tensor])
def test_only_a_tensor_is_an_instance_of_tensor(make):
    def halve(x):
        return (x if isinstance(x, rk.Tensor) else rk.asarray(x, "float32")) / 2

    assert assert_as_plain(halve, (make([1.0, 2.0]),), (make([3.0]),)).runs == 1


def test_the_type_of_an_array_compares_as_it_is():
    assert_as_plain(lambda x: type(x) in (np.ndarray, list), (np.ones(1),), (np.ones(2),))


def test_a_list_of_arrays_does_not_round_their_ints():
    step = rk.jit(rk.sum)
    assert step([np.array([3]), np.array([0.5])]).item() == 3.5
    with pytest.raises(ValueError, match="would round"):
        step([np.array([2**60 + 1]), np.array([0.5])])
