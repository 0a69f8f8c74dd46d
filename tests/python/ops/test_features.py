"""`embedding_features` has the gradients of its features' own lookups and bags, and names the feature that fails."""

import numpy as np
import pytest
from support import arrays, assert_same, raises

import rowkit as rk

MODES = [None, "sum", "mean", "max", "sqrtn", None]
PADDING_IDS = [None, None, 3, 1, None, None]


def model(batch, dtype, seed=0):
    """Five tables, of which the first has two features, and the arguments of those six."""
    rng = np.random.default_rng([seed, batch])
    shapes = (9, 4), (700, 16), (30, 1), (30, 21), (5, 8)
    tables = [rk.Parameter(rk.normal(shape, seed=seed, dtype=dtype)) for seed, shape in enumerate(shapes)]
    offsets = np.r_[0, np.sort(rng.integers(0, 2 * batch + 1, batch - 1)), 2 * batch]
    id_shapes = batch, 2 * batch, (batch, 3), 2 * batch, (batch, 2), batch
    ids = [rng.integers(0, rows, shape) for (rows, _), shape in zip([*shapes, shapes[0]], id_shapes, strict=True)]
    weights = [None, rk.normal(2 * batch, seed=seed, dtype=dtype), None, None, rk.normal((batch, 2), seed=1), None]
    return [*tables, tables[0]], ids, [None, offsets, None, offsets, None, None], weights


def together(tables, ids, offsets, weights):
    return rk.embedding_features(tables, ids, offsets=offsets, weights=weights, modes=MODES, padding_ids=PADDING_IDS)


def one_by_one(*arguments):
    results = [
        rk.embedding_bag(table, ids, offsets, weights=weights, mode=mode, padding_id=padding_id)
        if mode
        else rk.embedding_lookup(table, ids)
        for table, ids, offsets, weights, mode, padding_id in zip(*arguments, MODES, PADDING_IDS, strict=True)
    ]
    return rk.concat(results, axis=1)


def gradients(fn, tables, ids, offsets, weights):
    wrt = [*tables[1:5], weights[1], weights[4]]
    return rk.value_and_grad(lambda: rk.square(fn(tables, ids, offsets, weights)).sum(), wrt)()


@pytest.mark.parametrize("batch", [1, 20, 3000])
@pytest.mark.parametrize("dtype", arrays.FLOATS)
def test_gradients_have_the_bits_of_single_bags(batch, dtype):
    given = model(batch, dtype)
    assert_same(gradients(together, *given), gradients(one_by_one, *given))


def test_a_shared_table_gets_the_rows_of_both_its_features():
    table = rk.Parameter(np.zeros((4, 1), "float32"))
    grad = rk.vjp(lambda: rk.embedding_features([table, table], np.array([[3, 0], [3, 3]])), table)[1](
        [[1.0, 2], [4, 8]]
    )
    assert grad.to_dense().tolist() == [[2], [0], [0], [13]]


def test_a_compiled_step_has_the_eager_bits_at_any_batch_size():
    def trainer():
        tables = model(1, "float32")[0]
        optimizer = rk.optim.Adagrad(tables[:5], 0.1)

        def step(*batch):
            loss, grads = rk.value_and_grad(lambda: rk.square(together(tables, *batch)).sum(), tables[:5])()
            optimizer.step(grads)
            return loss

        return step, tables

    (eager, expected), (fn, tables) = trainer(), trainer()
    step = rk.jit(fn)
    for seed, batch in enumerate((20, 20, 1, 900, 20)):
        given = model(batch, "float32", seed)[1:]
        given = [[None if item is None else rk.asarray(item) for item in part] for part in given]
        assert_same(step(*given), eager(*given))
        assert_same(tables, expected)
    assert step.traces == 1
    assert "op by op" not in step.explain()


def test_the_backward_function_gives_each_table_its_own_rows():
    tables, ids, offsets, weights = model(50, "float32")
    dout = rk.normal((50, 54), seed=3)
    shapes = [(None, 4), *(table.shape for table in tables[1:])]
    argmaxes = [None] * 3 + [rk.embedding_bag_argmax(tables[3], ids[3], offsets[3], padding_id=1)] + [None] * 2
    got = rk.embedding_features_backward(
        dout, shapes, ids, offsets=offsets, weights=weights, modes=MODES, padding_ids=PADDING_IDS, argmaxes=argmaxes
    )
    assert got[0] is None
    assert_same(list(got[1:5]), list(rk.vjp(one_by_one, tables[1:5], tables, ids, offsets, weights)[1](dout)))
    assert_same(got[5], rk.embedding_lookup_backward(dout[:, 50:], ids[5], num_rows=9).coalesce())


def test_quantised_tables_and_mixed_dtypes_give_the_dtype_that_is_asked_for():
    plain, ids = rk.normal((9, 6), seed=0, dtype="float16"), np.array([4, 8, 4])
    quantized = rk.quantize(rk.normal((9, 5), seed=1), bits=4)
    expected = rk.concat([rk.embedding_lookup(table, ids, dtype="float32") for table in (plain, quantized)], axis=1)
    assert_same(rk.embedding_features([plain, quantized], [ids, ids], dtype="float32"), expected)
    with raises(TypeError, "feature 1", "float32", "feature 0 is float16"):
        rk.embedding_features([plain, quantized], [ids, ids])


@pytest.mark.parametrize("batch", [3, 5000])
def test_the_first_feature_with_a_bad_id_is_named(batch):
    ids = np.zeros((batch, 40), "int64")
    ids[2, 7], ids[0, 30] = 9, -1
    with raises(IndexError, "feature 7", "ids[2] is 9"):
        rk.embedding_features([rk.ones((9, 16))] * 40, ids)


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"tables": [], "ids": []}, ValueError, "at least one feature"),
        ({"tables": np.ones((2, 3, 4))}, TypeError, "tables must be a list"),
        ({"ids": [[0]]}, ValueError, "ids has 1 items, but there are 2"),
        ({"ids": np.zeros((4, 3), "int64")}, ValueError, "a column for each of 2"),
        ({"ids": [[0], [0, 1]]}, ValueError, "feature 1: embedding_features: has 2 examples"),
        ({"ids": [[0], [[0, 1]]]}, ValueError, "feature 1: embedding_features: a lookup takes 1-D ids"),
        ({"ids": [[0], [0.5]]}, TypeError, "feature 1"),
        ({"tables": [np.ones((3, 2)), np.ones(3)]}, ValueError, "two axes"),
        ({"modes": [None, "sum"], "offsets": [None, [0, 2]]}, ValueError, "feature 1: embedding_bag: offsets[1] is 2"),
        ({"ids": np.zeros((1, 2), "int64"), "offsets": [None, [0, 1]]}, ValueError, "one matrix"),
    ],
)
def test_bad_arguments_are_refused(arguments, kind, words):
    with raises(kind, words):
        rk.embedding_features(**({"tables": [np.ones((3, 2))] * 2, "ids": [[0], [1]]} | arguments))
