"""Sharing memory with NumPy and through DLPack."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest
from support import arrays, assert_holds, assert_same, capsules, raises, run_script
from support.arrays import DTYPES, WRITABLE_LAYOUTS
from support.capsules import Exporter, LegacyExporter, Producer

import rowkit as rk

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != "bfloat16"]
both_capsules = pytest.mark.parametrize("versioned", [True, False], ids=["versioned", "legacy"])


def sample(dtype="float32", layout="contiguous"):
    return arrays.lay_out(arrays.values(np.random.default_rng(0), (3, 4), dtype), layout)


def counting():
    return np.arange(12, dtype="float32")


def export(tensor, versioned):
    return tensor.__dlpack__(max_version=(1, 0)) if versioned else tensor.__dlpack__()


def assert_same_memory(a, b):
    assert (a.ctypes.data, a.shape, a.strides, a.dtype) == (b.ctypes.data, b.shape, b.strides, b.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
def test_a_round_trip_through_numpy_shares_memory(dtype, layout):
    array = sample(dtype, layout)
    tensor = rk.asarray(array)
    assert_same_memory(tensor.numpy(), array)
    assert_same_memory(np.asarray(tensor), array)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
@pytest.mark.parametrize("exporter", [Exporter, LegacyExporter])
def test_a_round_trip_through_dlpack_shares_memory(dtype, layout, exporter):
    array = sample(dtype, layout)
    assert_same_memory(np.from_dlpack(exporter(rk.from_dlpack(exporter(array)))), array)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 8])
def test_unusual_shapes_cross_both_ways(shape):
    array = np.ones(shape, "int16")
    assert_same(rk.from_dlpack(array), array)
    assert_same(np.from_dlpack(rk.ones(shape, "int16")), array)
    assert_same(np.asarray(rk.ones(shape, "int16")), array)


def test_bfloat16_crosses_dlpack_with_its_own_type_code():
    tensor = rk.Tensor([1.5, -2], "bfloat16")
    capsule = export(tensor, True)
    described = capsules.contents(capsule).tensor
    assert (described.code, described.bits, described.lanes) == (capsules.BFLOAT, 16, 1)
    assert_holds(rk.from_dlpack(Exporter(tensor)), [1.5, -2], "bfloat16")


def test_asarray_copies_only_to_convert():
    array = sample()
    assert np.shares_memory(rk.asarray(array, "float32").numpy(), array)
    assert np.shares_memory(rk.asarray(rk.asarray(array)).numpy(), array)
    assert_same(rk.asarray(array, "float64"), array.astype("float64"))


def test_numpy_can_ask_for_a_copy_or_another_dtype():
    tensor = rk.ones((3,))
    assert not np.shares_memory(np.array(tensor), tensor.numpy())
    assert not np.shares_memory(np.from_dlpack(tensor, copy=True), tensor.numpy())
    assert np.shares_memory(np.from_dlpack(tensor, copy=False), tensor.numpy())
    assert_same(np.asarray(tensor, "float64"), np.ones(3))


def test_writes_are_seen_on_both_sides():
    tensor = rk.zeros((2,))
    array = tensor.numpy()
    array[0] = 1
    tensor[1] = 2
    assert array.tolist() == tensor.tolist() == [1, 2]


@pytest.mark.parametrize("wrap", [rk.asarray, rk.from_dlpack])
def test_read_only_memory_stays_read_only(wrap):
    array = counting()
    array.flags.writeable = False
    tensor = wrap(array)
    for view in (tensor, tensor[2:], tensor.reshape((3, 4)), rk.transpose(tensor)):
        assert not view.numpy().flags.writeable
        assert not np.from_dlpack(view).flags.writeable
        with raises(ValueError, "read-only"):
            view[0] = 1
        with raises(ValueError, "read-only"):
            view += 1
        with raises(ValueError, "read-only"):
            view.copy_from(view * 2)
    assert_same(array, counting())
    assert tensor.copy().numpy().flags.writeable


@both_capsules
def test_the_exported_struct_describes_the_view(versioned):
    base = rk.zeros((4, 6))
    capsule = export(base[1:, ::2], versioned)
    assert capsules.capsule_name(capsule) == (capsules.VERSIONED if versioned else capsules.LEGACY)
    managed = capsules.contents(capsule)
    tensor = managed.tensor
    assert (tensor.device_type, tensor.device_id) == tuple(base.__dlpack_device__()) == (capsules.CPU, 0)
    assert (tensor.code, tensor.bits, tensor.lanes) == (capsules.FLOAT, 32, 1)
    assert (tensor.ndim, tensor.shape[:2], tensor.strides[:2]) == (2, [3, 3], [6, 2])
    assert tensor.data + tensor.byte_offset == base.numpy().ctypes.data + 24
    assert not versioned or (managed.major, managed.flags) == (1, 0)


@both_capsules
def test_a_contiguous_export_has_strides_too(versioned):
    capsule = export(rk.zeros((4, 6)), versioned)
    assert capsules.contents(capsule).tensor.strides[:2] == [6, 1]


def test_a_consumer_of_version_0_gets_the_legacy_capsule():
    assert capsules.capsule_name(rk.zeros((1,)).__dlpack__(max_version=(0, 8))) == capsules.LEGACY


def test_an_export_to_another_device_is_refused():
    with raises((BufferError, RuntimeError, ValueError)):
        rk.zeros((1,)).__dlpack__(max_version=(1, 0), dl_device=(capsules.CUDA, 0))


@both_capsules
def test_null_strides_and_byte_offset_are_understood(versioned):
    producer = Producer(counting(), (2, 3), versioned=versioned, byte_offset=8)
    assert_holds(rk.from_dlpack(producer), [[2, 3, 4], [5, 6, 7]])
    assert producer.streams == [None]


@both_capsules
def test_negative_and_zero_strides_are_understood(versioned):
    producer = Producer(counting(), (2, 3), (0, -2), versioned=versioned, byte_offset=20)
    assert_holds(rk.from_dlpack(producer) + 0, [[5, 3, 1], [5, 3, 1]])


@both_capsules
def test_a_capsule_is_renamed_and_deleted_once_after_its_last_view(versioned):
    producer = Producer(counting(), (12,), versioned=versioned)
    view = rk.from_dlpack(producer)[3:].numpy()
    assert capsules.capsule_name(producer.capsule) == (b"used_dltensor_versioned" if versioned else b"used_dltensor")
    gc.collect()
    assert producer.deleted == 0
    del view
    assert producer.deleted == 1


@both_capsules
def test_a_consumed_capsule_is_refused(versioned):
    producer = Producer(counting(), (12,), versioned=versioned)
    first = rk.from_dlpack(producer)
    with raises((BufferError, TypeError, ValueError)):
        rk.from_dlpack(producer)
    del first
    assert producer.deleted == 1


@both_capsules
def test_an_operand_is_released_after_the_call_even_if_it_fails(versioned):
    good, bad = (Producer(counting(), (12,), versioned=versioned) for _ in range(2))
    result = rk.gather(good, [3])
    with raises(IndexError):
        rk.gather(bad, [12])
    assert (good.deleted, bad.deleted, result.tolist()) == (1, 1, [3])


@both_capsules
def test_a_null_deleter_is_allowed(versioned):
    producer = Producer(counting(), (2,), versioned=versioned)
    producer.managed.deleter = capsules.Deleter()
    assert rk.from_dlpack(producer).tolist() == [0, 1]


def test_the_read_only_flag_is_honoured():
    tensor = rk.from_dlpack(Producer(counting(), (2,), flags=capsules.READ_ONLY))
    with raises(ValueError, "read-only"):
        tensor[0] = 1


@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        ((2,), {"code": capsules.COMPLEX, "bits": 64}),
        ((2,), {"bits": 8}),
        ((2,), {"lanes": 4}),
        ((2,), {"device_type": capsules.CUDA, "device_id": 99}),
        ((2,), {"major": 2}),
        ((2,), {"ndim": -1}),
        ((1,) * 9, {}),
        ((-2,), {}),
        ((2**40, 2**40), {}),
    ],
    ids=str,
)
def test_an_unsupported_capsule_is_refused_and_has_one_owner(shape, fields):
    producer = Producer(counting(), shape, **fields)
    with raises((BufferError, TypeError, ValueError, RuntimeError)):
        rk.from_dlpack(producer)
    assert producer.deleted == capsules.capsule_name(producer.capsule).startswith(b"used_")


def test_from_dlpack_needs_a_producer():
    with raises(TypeError):
        rk.from_dlpack(object())


@pytest.mark.parametrize("wrap", [rk.asarray, rk.from_dlpack])
def test_a_tensor_keeps_its_array_alive_and_no_longer(wrap):
    array = counting()
    alive = weakref.ref(array)
    view = wrap(array)[10:]
    del array
    assert alive() is not None
    assert view.tolist() == [10, 11]
    del view
    assert alive() is None


@pytest.mark.parametrize(
    "share", [rk.Tensor.numpy, np.asarray, np.from_dlpack, lambda t: export(t, True), lambda t: export(t, False)]
)
def test_an_export_keeps_its_tensor_alive_and_no_longer(share):
    gc.collect()
    before = rk.memory_stats()["allocated_bytes"]
    shared = share(rk.ones((2**18,)))
    assert rk.memory_stats()["allocated_bytes"] >= before + 2**20
    del shared
    assert rk.memory_stats()["allocated_bytes"] == before


@both_capsules
def test_a_deleter_may_run_on_another_thread_without_the_gil(versioned):
    array = counting()
    alive = weakref.ref(array)
    capsule = export(rk.asarray(array), versioned)
    managed = capsules.contents(capsule)
    address = capsules.capsule_pointer(capsule, capsules.capsule_name(capsule))
    capsules.rename_capsule(capsule, b"used_dltensor_versioned" if versioned else b"used_dltensor")
    del array
    assert alive() is not None
    thread = threading.Thread(target=managed.deleter, args=(address,))
    thread.start()
    thread.join()
    assert alive() is None


def test_shared_memory_may_outlive_the_interpreter():
    source = """
        import numpy as np, rowkit as rk
        cycle = [np.from_dlpack(rk.asarray(np.ones(9))), rk.from_dlpack(rk.ones((9,)).numpy())]
        cycle += [rk.ones((9,)).__dlpack__(), cycle]
        np.kept = cycle
        print("done")
    """
    assert run_script(source) == "done"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_calls_leave_reference_counts_as_they_were(dtype):
    table, ids, bad, out = np.ones((4, 3), dtype), np.array([0, 1]), np.array([0, 9]), np.ones((2, 3), dtype)
    before = [sys.getrefcount(array) for array in (table, ids, bad, out)]
    for _ in range(10):
        rk.gather(table, ids, out=out)
        rk.asarray(table).numpy()
        with raises(IndexError):
            rk.index_add(table, bad, out)
    gc.collect()
    assert [sys.getrefcount(array) for array in (table, ids, bad, out)] == before
