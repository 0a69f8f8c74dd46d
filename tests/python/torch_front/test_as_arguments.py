"""PyTorch's tensors as arguments of rowkit's own functions, and other libraries' arrays as those of `rt.ops`."""

import contextlib

import numpy as np
import pytest
import torch
from support import assert_holds, assert_same, grad, raises

import rowkit as rk
import rowkit.torch as rt

ROWS = np.arange(8, dtype="float32").reshape(4, 2)
needs_leases = pytest.mark.skipif(
    not hasattr(torch.UntypedStorage, "_swap_data_ptr_"), reason="this PyTorch cannot lend a storage's memory"
)


def test_a_parameter_is_taken_only_where_no_gradient_can_be_lost(tmp_path):
    weight = torch.nn.Parameter(torch.tensor(ROWS))
    assert_same(rk.quantize(weight).dequantize(), rk.quantize(ROWS).dequantize().numpy())
    assert_same(rk.quantize([weight[0], weight[1]]).dequantize(), rk.quantize(ROWS[:2]).dequantize().numpy())
    rk.save(tmp_path / "file", {"weight": weight})
    assert_same(rk.load(tmp_path / "file")["weight"], ROWS)
    with torch.no_grad():
        assert_same(rk.gather(weight, [1]), ROWS[[1]])
    with raises(BufferError, "gradient", "detach"):
        rk.gather(weight, [1])
    assert weight.untyped_storage().resizable()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_tangent_is_not_dropped():
    with torch.autograd.forward_ad.dual_level(), raises(BufferError, "gradient"):
        rk.sum(torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2)))


@pytest.mark.parametrize("convert", [rk.asarray, rk.from_dlpack, lambda view: rk.asarray([view])[0].copy()])
def test_a_lazy_negation_is_applied(convert):
    assert_holds(convert(torch.tensor([1 + 2j, 3 + 4j]).conj().imag), [-2, -4])


def test_a_lazily_negated_tensor_is_not_written():
    with raises(ValueError, "read-only"):
        rk.gather([1.0], [0], out=torch.tensor([1 + 2j]).conj().imag)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2).to_sparse(),
        lambda: torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])),
        lambda: torch.nested.nested_tensor([torch.ones(2)]),
        lambda: torch.tensor([1j]).conj(),
    ],
    ids=["sparse", "masked", "nested", "complex"],
)
def test_what_is_not_a_dense_tensor_of_real_numbers_is_refused(make):
    with raises(TypeError):
        rk.asarray(make())


def test_a_freed_storage_is_refused():
    source = torch.ones(8)
    source.untyped_storage().resize_(0)
    with raises(ValueError, "freed"):
        rk.sum(source)


@pytest.mark.parametrize(
    "move",
    [
        pytest.param(lambda source: setattr(source, "data", torch.zeros(4)), id="data"),
        pytest.param(lambda source: source.set_(), id="set_"),
        pytest.param(lambda source: source.share_memory_(), id="share_memory_", marks=needs_leases),
    ],
)
@pytest.mark.parametrize("share", [rk.asarray, rk.transpose])
def test_a_tensor_keeps_the_memory_that_pytorch_gives_up(move, share):
    source = torch.ones(4096)
    tensor = share(source)
    tensor[0] = 2
    assert source[0] == 2
    move(source)
    _others = [torch.full((4096,), -1.0) for _ in range(64)]
    assert rk.sum(tensor).item() == 4097


@pytest.mark.parametrize("resize", [lambda t: t.untyped_storage().resize_(0), lambda t: t.view(-1).resize_(2**20)])
def test_a_storage_cannot_be_resized_under_a_tensor(resize):
    source = torch.ones(4)
    first, second = rk.asarray(source), rk.Parameter(source[1:], copy=False)
    del first
    with raises(RuntimeError, "not resizable"):
        resize(source)
    assert_holds(second, [1, 1, 1])


def test_memory_is_moved_to_another_process_only_if_a_tensor_keeps_its_own():
    source = torch.ones(2**16)
    tensor = rk.asarray(source)
    with contextlib.suppress(RuntimeError):
        source.share_memory_()
    assert rk.sum(tensor).item() == 2**16
    del tensor
    assert source.share_memory_().is_shared()


@needs_leases
def test_a_storage_is_resizable_again_once_no_tensor_shares_it():
    source = torch.ones(4)
    address = source.data_ptr()
    rk.asarray(source)[0] = 5
    assert source.data_ptr() == address
    assert source.resize_(2**16)[:2].tolist() == [5, 1]


def test_autograd_learns_of_a_write_to_out():
    factor = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * factor).sum()
    rk.gather([5.0], [0, 0], out=factor)
    with raises(RuntimeError, "modified by an inplace operation"):
        loss.backward()


def test_ids_may_be_refilled_before_the_backward_pass():
    table, ids = rk.zeros(3), torch.tensor([2])
    _, pullback = rk.vjp(rk.gather, table, table, ids)
    ids.zero_()
    assert_holds(pullback([1.0]), [0, 0, 1])


@pytest.mark.parametrize("convert", [torch.from_dlpack, torch.as_tensor, lambda t: rt.ops.gather(t, [0])])
def test_a_conversion_to_pytorch_never_drops_a_gradient(convert):
    x = rk.ones(2)
    with raises((BufferError, RuntimeError), "stop_gradient"):
        grad(lambda: rk.sum(convert(x * 2)), x)


def test_ops_take_the_arrays_that_rowkit_takes():
    pd, pa = map(pytest.importorskip, ("pandas", "pyarrow"))
    table = pa.FixedSizeListArray.from_arrays(pa.array(ROWS.ravel()), 2)
    for ids in (
        pd.Series([0, 3, 1])[1:],
        pa.chunked_array([[3], [1]]),
        np.array([1, 3])[::-1],
        np.array([3, 1], ">i4"),
    ):
        assert rt.ops.gather(table, ids).tolist() == ROWS[[3, 1]].tolist()
    assert rt.ops.gather(ROWS, [np.array([3]), pd.Series([1])]).tolist() == ROWS[[[3], [1]]].tolist()
    with raises(ValueError, "null"):
        rt.ops.gather(ROWS, pd.Series([1, None], dtype="Int64"))


@pytest.mark.parametrize("masked", [np.ma.masked_equal([1.0, -9.0], -9), [1.0, np.ma.masked]])
def test_ops_never_drop_a_mask(masked):
    with raises(ValueError, "masked"):
        rt.ops.segment_reduce(masked, [0, 0], 1)
    with raises(ValueError, "masked"):
        rt.ops.index_add(torch.zeros(1, dtype=torch.float64), [0, 0], masked)


def test_a_compiled_function_takes_a_column():
    pd = pytest.importorskip("pandas")
    look_up = torch.compile(lambda table, ids: rt.ops.gather(table, ids) + 1, backend="eager")
    for ids in ([3, 1], [0, 2]):
        assert_same(look_up(torch.tensor(ROWS), pd.Series([0, *ids])[1:]).numpy(), ROWS[ids] + 1)


def test_ops_never_round_ids():
    with raises(ValueError, "ints"):
        rt.ops.gather([2**60 + 1, float("nan")], [0])
