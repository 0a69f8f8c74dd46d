"""When a compiled function replays, records again, or runs op by op."""

import gc
import re
import warnings
import weakref

import numpy as np
import pytest
from support import Compiled, assert_holds, raises
from support.capsules import Exporter

import rowkit as rk

CACHE_SIZE = 32


def test_traces_counts_recordings_and_printing_does_not_repeat(capsys):
    step = rk.jit(lambda x: print("ran") or x + 1)
    assert step.traces == 0
    assert [step([value]).item() for value in (1.0, 2.0, 3.0)] == [2, 3, 4]
    assert (step.traces, capsys.readouterr().out) == (1, "ran\n")


INPUTS = {
    "tensor": lambda v: rk.Tensor([v]),
    "parameter": lambda v: rk.Parameter([v]),
    "array": lambda v: np.array([v]),
    "bfloat16": lambda v: np.array([v], "bfloat16"),
    "dlpack": lambda v: Exporter(np.array([v])),
    "numpy-scalar": np.float32,
    "numpy-float64": np.float64,
    "list": lambda v: [v],
    "nested-list": lambda v: [[v], [0.0]],
}


@pytest.mark.parametrize("make", INPUTS.values(), ids=INPUTS)
def test_these_are_inputs(make):
    step = Compiled(lambda x: rk.sum(x) * 2)
    assert [step(make(value)).item() for value in (1.0, 2.0, 3.0)] == [2, 4, 6]
    assert step.runs == 1


def test_inputs_are_found_inside_tuples_lists_and_dicts():
    step = Compiled(lambda batch: batch["a"][0] * batch["a"][1][0] + batch["b"].to_dense() * batch["a"][1][1])
    for v in (1.0, 2.0):
        batch = {"a": (rk.Tensor([v]), [np.array([v], "float32"), 10]), "b": rk.RowTensor([0], [v], (1,))}
        assert step(batch).item() == v * v + 10 * v
    assert step.runs == 1


def test_dict_inputs_are_matched_by_key():
    step = rk.jit(lambda d: d["a"] - d["b"])
    assert step({"a": [5.0], "b": [1.0]}).item() == 4
    assert step({"b": [5.0], "a": [1.0]}).item() == -4


def test_an_empty_list_of_ids_is_an_input():
    step = rk.jit(lambda ids: rk.gather([1.0, 2.0], ids))
    assert [step(ids).tolist() for ids in ([], [1], [])] == [[], [2], []]


@pytest.mark.parametrize(("dtype", "y"), [("float64", [0.1]), ("float16", [0.1]), ("int8", [3]), ("float32", [3])])
def test_a_list_input_takes_the_dtype_it_meets_as_in_eager_mode(dtype, y):
    step = rk.jit(lambda x, y: rk.index_add(x, [0], y))
    for _ in range(2):
        assert_holds(step(rk.zeros((1,), dtype), y), y, dtype)


def test_constants_are_part_of_the_key():
    step = Compiled(lambda x, scale, mode: x * scale if mode == "times" else x + scale)
    calls = [(2, "times"), (3, "times"), (3, None), (2, "times"), (3, None)]
    assert [step(rk.Tensor([10.0]), *call).item() for call in calls] == [20, 30, 13, 20, 13]
    assert step.runs == step.step.traces == 3


def test_equal_constants_of_different_types_have_their_own_graphs():
    step = rk.jit(lambda x, c: x * c)
    for _ in range(2):
        assert [step(rk.Tensor([2]), c).dtype for c in (1, 1.0, True)] == [rk.int64, rk.float32, rk.int64]
    assert step.traces == 3


def test_the_two_zeros_are_different_constants():
    step = rk.jit(lambda x, c: x / c)
    assert [step([1.0], c).item() for c in (0.0, -0.0)] == [np.inf, -np.inf]


EQUAL_CONSTANTS = {
    "keys": [{1: None}, {1.0: None}, {True: None}, {np.int8(1): None}],
    "zero-keys": [{0.0: None}, {-0.0: None}, {np.float32(0.0): None}, {np.float32(-0.0): None}],
    "tuple-keys": [{(1, "a"): None}, {(1.0, "a"): None}],
    "frozensets": [frozenset([1]), frozenset([1.0]), frozenset([True])],
    "complex-zeros": [complex(-1, 0.0), complex(-1, -0.0)],
}


@pytest.mark.parametrize("constants", EQUAL_CONSTANTS.values(), ids=EQUAL_CONSTANTS)
def test_equal_keys_and_members_that_differ_in_type_or_sign_have_their_own_graphs(constants):
    step = rk.jit(lambda constant: f"{constant} {type(constant) is dict and [*map(type, constant)]}")
    for _ in range(2):
        assert [step(constant) for constant in constants] == [step.__wrapped__(constant) for constant in constants]
    assert step.traces == len(constants)


def test_a_nan_is_one_constant():
    step = rk.jit(lambda constants: None)
    for _ in range(2):
        step({float("nan"): float("nan")})
    assert step.traces == 1


def test_constants_with_equal_hashes_have_their_own_graphs():
    step = rk.jit(lambda x, c: x * c)
    assert hash(-1) == hash(-2)
    assert [step(rk.ones(1), c).item() for c in (-1, -2)] == [-1, -2]


@pytest.mark.parametrize("constant", [{1, 2}, ({1},), {"key": {1}}], ids=str)
def test_a_constant_must_be_hashable(constant):
    with raises(TypeError):
        rk.jit(lambda x, c: x)([1.0], constant)


def test_dtypes_and_ranks_are_part_of_the_key_and_sizes_are_not():
    step = rk.jit(lambda x: rk.sum(x, -1))
    kinds = [((2,), "float32"), ((5,), "float32"), ((2,), "int8"), ((2, 3), "float32"), ((0,), "float32")]
    traces = []
    for shape, dtype in kinds:
        assert_holds(step(rk.ones(shape, dtype)), np.ones(shape).sum(-1), dtype)
        traces.append(step.traces)
    assert traces == [1, 1, 2, 3, 3]


def test_a_full_cache_does_not_warn_or_evict():
    step = rk.jit(lambda x, scale: x * scale)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for scale in [*range(CACHE_SIZE)] * 2:
            step(rk.ones(1), scale)
    assert step.traces == CACHE_SIZE


def test_a_thrashing_cache_names_the_argument_and_stays_bounded():
    step = rk.jit(lambda x, mode, temperature: x * temperature)
    with pytest.warns(RuntimeWarning, match="temperature"):
        results = [step(rk.ones(1), "same", t).item() for t in [*range(3 * CACHE_SIZE), 0]]
    assert results == [*range(3 * CACHE_SIZE), 0]
    assert step.traces == 3 * CACHE_SIZE + 1


def test_an_evicted_graph_frees_its_constants():
    class Model:
        def __init__(self):
            self.table = rk.ones((2,))

        @rk.jit
        def look_up(self, ids):
            return self.table[ids]

    alive = weakref.WeakSet()
    with pytest.warns(RuntimeWarning, match="self"):
        for _ in range(3 * CACHE_SIZE):
            alive.add(model := Model())
            model.look_up([0])
    assert len(alive) == CACHE_SIZE


SIZE_READS = {
    "shape": lambda x: x.shape[0],
    "len": len,
    "size": lambda x: x.size,
    "computed": lambda x: (x * 2)[::-1].shape[0],
    "iteration": lambda x: len(list(x)),
    "gathered": lambda x: len(rk.gather([1.0], x.astype("int64") * 0)),
}


@pytest.mark.parametrize("read", SIZE_READS.values(), ids=SIZE_READS)
def test_a_graph_that_read_a_size_serves_only_the_same_shapes(read):
    step = Compiled(lambda x: rk.sum(x) * read(x))
    calls = [(2, 1), (2, 5), (3, 1), (2, 7), (3, 2)]
    assert [step(rk.full((n,), value)).item() for n, value in calls] == [n * n * value for n, value in calls]
    assert step.runs == 2


def test_the_dense_shape_of_an_input_is_a_size():
    step = rk.jit(lambda rows: rows.values * rows.dense_shape[0])
    assert [step(rk.RowTensor([0], [1.0], (n,))).item() for n in (2, 3, 2)] == [2, 3, 2]


def test_sizes_that_do_not_follow_from_the_inputs_and_ranks_and_dtypes_are_free_to_read():
    table = rk.ones((4, 3))
    step = Compiled(lambda x: rk.sum(x) * table.shape[1] * len(table * 2) * rk.ones((x.ndim,), x.dtype))
    assert [step(rk.ones((n,))).item() for n in (1, 2, 3)] == [12, 24, 36]
    assert step.runs == 1


VALUE_READS = {
    "bool": lambda x: bool(rk.sum(x) > 0),
    "item": lambda x: x[0].item() > 0,
    "float": lambda x: float(rk.sum(x)) > 0,
    "int": lambda x: int(rk.sum(x)) > 0,
    "tolist": lambda x: x.tolist()[0] > 0,
    "numpy": lambda x: x.numpy()[0] > 0,
    "asarray": lambda x: np.asarray(x)[0] > 0,
    "dlpack": lambda x: np.from_dlpack(x)[0] > 0,
    "data-dependent-size": lambda x: len(rk.RowTensor((x > [0, 9]).astype("int8"), x, (2,)).coalesce().indices) == 2,
}


@pytest.mark.parametrize("is_positive", VALUE_READS.values(), ids=VALUE_READS)
def test_reading_a_value_runs_op_by_op_with_the_right_branch_and_each_update_once(is_positive):
    counter = rk.zeros((2,))

    def fn(x):
        counter[0] += 1
        result = x * 2 if is_positive(x) else x * 3
        counter[1] += 1
        return result

    step = Compiled(fn)
    assert [step(rk.full(2, value))[0].item() for value in (1.0, -1.0, 2.0, -2.0)] == [2, -3, 4, -6]
    assert (step.runs, counter.tolist()) == (4, [4, 4])
    explanation = step.step.explain()
    assert "test_compiled_cache.py" in explanation
    assert re.search(rf"\b{is_positive.__code__.co_firstlineno}\b", explanation), explanation


def test_reading_a_captured_value_counts_too():
    flag = rk.Tensor(1)
    step = rk.jit(lambda x: x * 2 if flag else x * 3)
    assert step(rk.ones(1)).item() == 2
    flag -= 1
    assert step(rk.ones(1)).item() == 3


def test_the_size_of_a_gradient_that_skips_ids_depends_on_the_data():
    table = rk.ones((3, 1))

    def fn(ids):
        _, rows = rk.value_and_grad(lambda: rk.sum(rk.embedding_lookup(table, ids, bounds="skip")), table)()
        return rk.ones(()) * len(rows.values * 2)

    step = rk.jit(fn)
    assert [step(ids).item() for ids in ([0, 1], [0, 9], [9, 9])] == [2, 1, 0]


@pytest.mark.parametrize(
    "use",
    [lambda x, i: x[i], lambda x, i: x[i:][0], lambda x, i: rk.sum(rk.one_hot([0], i + 1, 0, 1)) + x[0]],
    ids=["index", "slice", "depth"],
)
def test_an_input_used_as_an_int_is_never_baked_in(use):
    step = rk.jit(use)
    try:
        results = [step(rk.Tensor([0.0, 1.0, 2.0]), np.int64(i)).item() for i in (1, 2, 0)]
    except TypeError:
        with raises(TypeError):
            use(rk.Tensor([0.0, 1.0, 2.0]), rk.Tensor(1))
    else:
        assert results == [1, 2, 0]


def test_a_graph_holds_no_inputs_and_frees_what_it_captured():
    def allocated():
        gc.collect()
        return rk.memory_stats()["allocated_bytes"]

    before = allocated()
    step = rk.jit(lambda x, table=rk.ones((2**18,)): rk.sum(x) + rk.sum(table))  # noqa: B008
    for _ in range(2):
        step(rk.ones((2**20,)))
    assert 2**20 <= allocated() - before < 2**21
    del step
    assert allocated() == before


def test_jit_keeps_the_name_and_docstring():
    @rk.jit
    def train_step(x):
        """One step."""
        return x

    assert (train_step.__name__, train_step.__doc__) == ("train_step", "One step.")
