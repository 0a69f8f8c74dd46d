"""rowkit.extend, used as a front would use it."""

import numpy as np
import pytest

import rowkit as rk
from rowkit import extend


def test_every_name_has_a_docstring():
    assert [name for name in extend.__all__ if not getattr(extend, name).__doc__] == []


def test_a_wrapped_tensor_is_the_same_variable():
    class Own(rk.Tensor):
        def __new__(cls):
            raise AssertionError

    x = rk.Tensor([3.0])
    assert type(extend.wrap(Own, x)) is Own
    assert rk.value_and_grad(lambda: rk.square(extend.wrap(Own, x)), x)()[1].tolist() == [6]
    with pytest.raises(TypeError):
        extend.wrap(int, x)


def test_a_new_variable_leaves_out_the_uses_of_its_original():
    x = rk.Tensor([3.0])
    variable = extend.new_variable(x)

    def product():
        assert (extend.carries_gradient(variable), extend.carries_gradient(x)) == (True, False)
        return variable * x

    assert rk.value_and_grad(product, variable)()[1].tolist() == [3]


def test_a_move_makes_compiled_functions_record_again():
    weight = rk.Tensor([2.0])
    scale = rk.jit(lambda x: x * weight)
    scale(rk.ones(1))
    extend.move(weight, "cpu")
    assert (scale(rk.ones(1)).tolist(), scale.traces) == ([2], 2)


def test_a_capsule_shares_memory():
    x = rk.zeros(2)
    extend.from_capsule(extend.to_capsule(x, True, None, -1))[0] = 5
    assert x.tolist() == [5, 0]


def test_tensor_jit_takes_only_tensors_as_inputs():
    class BadIdError(Exception):
        pass

    class Jit(extend.TensorJit):
        captured = (rk.Parameter,)
        index_error = BadIdError

    look_up, table = Jit(lambda table, ids, scale: rk.gather(table, ids) * scale), rk.Parameter([1.0, 2.0])
    assert look_up(table, rk.Tensor([1]), [2.0]).tolist() == [4]
    assert (look_up(table, rk.Tensor([0, 1]), [2.0]).tolist(), look_up.traces) == ([2, 4], 1)
    assert (look_up(table, rk.Tensor([1]), [3.0]).tolist(), look_up.traces) == ([6], 2)
    assert (look_up(rk.Parameter([5.0]), rk.Tensor([0]), [3.0]).tolist(), look_up.traces) == ([15], 3)
    with pytest.raises(BadIdError):
        look_up(table, rk.Tensor([2]), [2.0])


def test_tensor_jit_takes_edges_as_inputs():
    layer, x = extend.TensorJit(rk.aggregate), rk.Tensor([1.0, 2.0])
    assert layer(x, rk.Edges([0], [1], 2)).tolist() == [0, 1]
    assert (layer(x, rk.Edges([1, 1], [0, 0], 2)).tolist(), layer.traces) == ([4, 0], 1)


def test_a_compiled_function_that_replaces_a_file_does_so_on_every_call(tmp_path):
    path = str(tmp_path / "file")

    @rk.jit
    def write(x):
        with extend.replacing(path) as file:
            file.write(b"written")
        return x + 1

    for _ in range(3):
        write(rk.ones(1))
        (tmp_path / "file").unlink()


def test_unchanging_gives_the_bytes_and_notices_a_write():
    x = rk.Tensor([1, 2, 3], "int32")
    with extend.unchanging("save", {"x": x}, 8) as pieces:
        assert b"".join(pieces("x")) == np.array([1, 2, 3], "int32").tobytes()
    with pytest.raises(RuntimeError, match="save: 'x' changed"), extend.unchanging("save", {"x": x}, 8) as pieces:
        list(pieces("x"))
        x[0] = 7


def groups_of(keyed, plain, squares, row):
    return [
        {"rule": "sgd", "params": [keyed], "grads": [rk.RowTensor([7], [[1.0]], (None, 1))], "lr": 0.5},
        {
            "rule": "adagrad",
            "params": [plain],
            "grads": [rk.RowTensor(row, [2.0], (2,))],
            "states": [[squares]],
            "lr": 1,
        },
    ]


@pytest.mark.parametrize("compiles", [False, True])
def test_groups_have_rules_of_their_own(compiles):
    keyed, plain, squares = rk.KeyedTable(1), rk.ones(2), rk.zeros(2)
    keyed.put([7], [[0.0]])

    def step(row):
        extend.update_groups(groups_of(keyed, plain, squares, row))

    step = rk.jit(step) if compiles else step
    for row in (1, 0):
        step(rk.Tensor([row]))
    assert (rk.embedding_lookup(keyed, [7]).tolist(), plain.tolist(), squares.tolist()) == ([[-1.0]], [0, 0], [4, 4])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"grads": [rk.RowTensor([1], [2.0], (3,))]}, ValueError, "shape"),
        ({"lr": -1}, ValueError, "lr is -1"),
        ({"lr": rk.KeyedTable(1)}, TypeError, "[kK]eyed"),
        ({"rule": "adam"}, ValueError, "states"),
        ({"bounds": "wrap"}, ValueError, "bounds"),
    ],
)
def test_no_group_is_written_if_a_later_one_is_refused(change, error, message):
    keyed = rk.KeyedTable(1)
    first, second = groups_of(keyed, rk.ones(2), rk.zeros(2), [1])
    with pytest.raises(error, match=message):
        extend.update_groups([first, second | change])
    with pytest.raises(ValueError, match="twice"):
        extend.update_groups([first, first])
    step = {"step": rk.zeros((), rk.int64)}
    with pytest.raises(ValueError, match="share a step"):
        extend.update_groups([first | step, second | step])
    assert len(keyed) == 0
