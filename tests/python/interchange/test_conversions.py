"""What a conversion must not lose: masks, the digits of ids, writes, and the memory under a tensor."""

import array
import mmap

import numpy as np
import pytest
from support import assert_holds, capsules, raises

import rowkit as rk
import rowkit.mindspore as ms

MASKED = np.ma.masked_equal([1, -9, 0], -9)
LARGE = 2**60 + 1


class Wrapper:
    """Offers an array through `__array__` alone."""

    def __init__(self, make):
        self._make = make

    def __array__(self, dtype=None, copy=None):
        return self._make()

    def __len__(self):
        return len(self._make())


@pytest.mark.parametrize("masked", [MASKED, [MASKED], list(MASKED), Wrapper(lambda: MASKED)], ids=lambda _: "")
def test_a_mask_is_never_dropped(masked, tmp_path):
    for use in (
        rk.asarray,
        rk.unique,
        rk.jit(rk.unique),
        ms.Tensor,
        rk.ones(3).__getitem__,
        rk.ones(3).__add__,
        lambda value: rk.save(tmp_path / "file", {"value": value}),
    ):
        with raises(ValueError, "masked"):
            use(masked)


def test_dlpack_and_out_do_not_drop_a_mask_either():
    with raises(ValueError, "masked"):
        rk.from_dlpack(MASKED)
    with raises(ValueError, "masked"):
        rk.gather([7], [0, 0, 0], out=MASKED)


def test_an_array_with_nothing_masked_is_shared():
    target = np.ma.array([1, 2], mask=False)
    rk.gather([7], [0, 0], out=target)
    assert target.tolist() == [7, 7]


@pytest.mark.parametrize(
    "ids",
    [
        [LARGE, float("nan")],
        [2**24 + 1, 1.0],
        [[np.int64(LARGE)], [0.5]],
        [np.array([LARGE]), np.array([0.5])],
        [np.array(LARGE), 0.5],
        [2**63 + 1, -1],
    ],
    ids=str,
)
@pytest.mark.parametrize("use", [rk.asarray, rk.unique, ms.Tensor])
def test_a_list_never_rounds_ids(ids, use):
    with raises(ValueError, "ints"):
        use(ids)


def test_a_replay_does_not_round_a_list_s_ids_either():
    distinct = rk.jit(rk.unique)
    for _ in range(3):
        assert_holds(distinct([2, 0.5]), [0.5, 2])
    with raises(ValueError, "ints"):
        distinct([LARGE, 0.5])


@pytest.mark.parametrize("make", [rk.Tensor, ms.Tensor])
def test_an_integer_dtype_gets_the_ints_of_a_list_unrounded(make):
    assert_holds(make([2**63 + 1, 2], rk.uint64), [2**63 + 1, 2], "uint64")
    assert_holds(make([2**24 + 1, 2.0], rk.int64), [2**24 + 1, 2], "int64")
    with raises(ValueError, "ints"):
        make([LARGE, 2.0], rk.int64)


def test_a_mixed_list_is_taken_if_it_is_exact_or_has_a_dtype():
    assert_holds(rk.asarray([2**40, 0.5]), [2**40, 0.5])
    assert_holds(rk.asarray([np.array(3), 0.5]), [3, 0.5])
    assert_holds(rk.asarray([2**24 + 1, 0.5], "float64"), [2**24 + 1, 0.5], "float64")
    assert_holds(rk.ones(2) * [2**24 + 1, 0.5], [2**24, 0.5])


@pytest.mark.parametrize("ids", [array.array("i", [2, 0]), Wrapper(lambda: np.array([2, 0]))], ids=["buffer", "array"])
def test_a_subscript_takes_what_an_op_takes(ids):
    assert_holds(rk.Tensor([5.0, 6.0, 7.0])[ids], [7, 5])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Wrapper(lambda: np.zeros(2, "float32")),
        lambda: capsules.Producer(np.zeros(2, "float32"), (2,), flags=capsules.IS_COPIED),
        lambda: np.zeros(2, ">f4"),
    ],
    ids=["array", "dlpack", "byte-order"],
)
def test_a_write_to_what_may_be_a_copy_is_refused(make):
    with raises(ValueError, "read-only"):
        rk.gather([1.0], [0, 0], out=make())
    with raises(ValueError, "read-only"):
        rk.asarray(make())[0] = 1


@pytest.mark.parametrize(
    "view", [memoryview, lambda memory: memory, lambda memory: np.ndarray(8, "uint8", memory)[2:]], ids=lambda _: ""
)
@pytest.mark.parametrize(
    ("make", "free"), [(lambda: mmap.mmap(-1, 8), mmap.mmap.close), (lambda: bytearray(8), bytearray.clear)]
)
def test_a_buffer_cannot_be_freed_under_a_tensor(make, free, view):
    memory = make()
    tensor = rk.asarray(view(memory))
    with pytest.raises(BufferError):
        free(memory)
    tensor[-1] = 9
    assert memory[7] == 9
    del tensor
    free(memory)


def test_an_array_cannot_be_resized_under_a_tensor():
    values = np.ones(4)
    tensor = rk.asarray(values[1:])
    with raises(ValueError, "resize"):
        values.resize(2**20)
    assert tensor.tolist() == [1, 1, 1]
