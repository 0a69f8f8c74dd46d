"""rowkit.extend's conversions of PyTorch's tensors."""

import weakref

import pytest

import rowkit as rk
from rowkit import extend

torch = pytest.importorskip("torch")


def test_dense_tensors_share_memory_in_both_directions():
    theirs = torch.arange(12.0).view(3, 4)
    ours = extend.from_torch(theirs[1:, ::2])
    assert ours.tolist() == [[4, 6], [8, 10]]
    extend.to_torch(ours)[1, 1] = -1
    assert theirs[2, 2] == -1


def test_a_borrowed_tensor_lives_as_long_as_it_is_used():
    theirs = torch.ones(2)
    alive, ours = weakref.ref(theirs), extend.from_torch(theirs)
    del theirs
    assert alive() is not None
    del ours
    assert alive() is None


def test_lazy_elements_are_computed():
    assert extend.from_torch(torch.ones(2)._neg_view()).tolist() == [-1, -1]
    zeros = torch._efficientzerotensor(4)
    assert (extend.from_torch(zeros).tolist(), extend.from_torch(zeros[2:]).tolist()) == ([0] * 4, [0] * 2)


@pytest.mark.parametrize("num_bytes", [0, 28])
def test_a_view_of_a_freed_or_shrunk_storage_is_refused(num_bytes):
    view = torch.ones(8)[3::2]
    view.untyped_storage().resize_(num_bytes)
    with pytest.raises(ValueError, match="freed or shrunk"):
        extend.from_torch(view)


def test_other_objects_are_refused():
    with pytest.raises(TypeError, match="needs a PyTorch tensor here, not list"):
        extend.from_torch([1.0])
    with pytest.raises(TypeError, match="sparse_coo"):
        extend.from_torch(torch.ones(2).to_sparse())
    with pytest.raises(ValueError, match="first axis alone"):
        extend.rows_from_torch(torch.ones(2, 2).to_sparse())
    with pytest.raises(TypeError, match="RowTensor"):
        extend.rows_to_torch(rk.ones(2), torch.float32)
    with pytest.raises(TypeError, match="RowTensor"):
        extend.to_torch(rk.RowTensor([0], [1.0], (2,)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("indices", [[], [1], [0, 3]])
def test_rows_make_the_round_trip(indices, dtype):
    rows = rk.RowTensor(indices, rk.ones((len(indices), 2, 3)), (5, 2, 3))
    sparse = extend.rows_to_torch(rows, dtype)
    assert (sparse.is_coalesced(), sparse.dtype, sparse.indices().tolist()) == (True, dtype, [indices])
    assert sparse.to_dense().tolist() == extend.rows_from_torch(sparse).to_dense().tolist() == rows.to_dense().tolist()


def test_only_float64_scalars_are_counts():
    count = torch.tensor(3.0, dtype=torch.float64)
    others = [None, 3, count.float(), count[None], count._neg_view(), count.to("meta")]
    assert extend.read_torch_counts([count, *others]) == [3, *[None] * len(others)]
    with pytest.raises(TypeError, match="item 1"):
        extend.fill_torch_counts([count, count.float()], 4)
    assert count == 3
    extend.fill_torch_counts([count], 4)
    assert count == 4


def test_a_group_is_borrowed_only_if_all_is_usual():
    params = [torch.nn.Parameter(torch.ones(3, 2)) for _ in range(3)]
    params[1].grad, params[2].grad = torch.ones(3, 2), torch.ones(3, 2).to_sparse(1)
    state = {param: {"step": torch.tensor(4.0, dtype=torch.float64), "sum": torch.zeros(3, 2)} for param in params}
    arguments = params, state, ("sum",), (torch.Tensor, torch.nn.Parameter)
    count, first, own, grads, (sums,), counts, written = extend.borrow_torch_group(*arguments)
    assert (count, first, len(own), len(counts), len(written)) == (4, 1, 2, 2, 4)
    assert list(map(type, grads)) == [rk.Tensor, rk.RowTensor]
    sums[1][0] = 7
    assert state[params[2]]["sum"][0].tolist() == [7, 7]
    usual = state[params[2]]
    for change in {"step": usual["step"] + 1}, {"sum": None}, {"sum": usual["sum"].half()}:
        state[params[2]] = usual | change
        assert extend.borrow_torch_group(*arguments) is None
