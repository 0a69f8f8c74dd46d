"""PyTorch may move, free or refill any tensor between two calls, its own or one that rowkit gave it."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import rowkit as rk

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
nn, ops, assert_close = torch.nn, rt.ops, torch.testing.assert_close


def layer_call(layer, x, *inputs):
    return torch.func.functional_call(layer, {"weight": x}, inputs)


def bag_layer(mode, **options):
    return rt.EmbeddingBag(6, 3, mode=mode, include_last_offset=True, **options)


# Each takes a table, ids, offsets, weights and a row for each id.
CALLS = {
    "Embedding": lambda x, ids, *_: layer_call(rt.Embedding(6, 3, scale_grad_by_freq=True), x, ids),
    "mean layer": lambda x, ids, offsets, *_: layer_call(bag_layer("mean", sparse=True), x, ids, offsets),
    "max layer": lambda x, ids, offsets, *_: layer_call(bag_layer("max"), x, ids, offsets),
    "weighted layer": lambda x, ids, offsets, weights, y: layer_call(bag_layer("sum"), x, ids, offsets, weights),
    "sqrtn": lambda x, ids, offsets, weights, y: ops.embedding_bag(x, ids, offsets, mode="sqrtn", weights=weights),
    "gather": lambda x, ids, *_: ops.gather(x, ids, sparse_grad=True),
    "index_add": lambda x, ids, offsets, weights, y: ops.index_add(x, ids, y),
    **{
        f"scatter {reduce}": lambda x, ids, offsets, weights, y, reduce=reduce: ops.scatter(x, ids, y, reduce=reduce)
        for reduce in ("set", "prod", "min", "max")
    },
    **{
        f"segment {reduce}": lambda x, ids, offsets, weights, y, r=reduce: ops.segment_reduce(y, ids, 6, reduce=r)
        for reduce in ("mean", "min", "max")
    },
}
READS_VALUES = ["weighted layer", "sqrtn", "scatter prod"]


def new_inputs():
    torch.manual_seed(0)
    x, weights, y = (torch.randn(shape).requires_grad_() for shape in ((6, 3), (5,), (5, 3)))
    return [x, torch.tensor([1, 4, 1, 0, 4]), torch.tensor([0, 2, 2, 5]), weights, y]


def gradients(out, inputs):
    dout = torch.linspace(-1, 2, out.numel()).view(out.shape)
    found = torch.autograd.grad(out, [tensor for tensor in inputs if tensor.requires_grad], dout, allow_unused=True)
    return [None if gradient is None else gradient.to_dense() for gradient in found]


def assert_usual_gradients(name, out, inputs):
    fresh = [tensor.requires_grad_(given.requires_grad) for tensor, given in zip(new_inputs(), inputs, strict=True)]
    assert_close(gradients(out, inputs), gradients(CALLS[name](*fresh), fresh), rtol=0, atol=0)


def reassign(tensor):
    old = tensor.data
    tensor.data = old.clone()
    return old.zero_()


def reallocate(tensor):
    """As FSDP does between the passes. The result takes the memory that was freed."""
    values, storage = tensor.detach().clone(), tensor.untyped_storage()
    storage.resize_(0)
    squatter = torch.zeros_like(values)
    storage.resize_(values.nbytes)
    tensor.data.copy_(values)
    return squatter


def share(tensor):
    return torch.zeros_like(tensor.share_memory_())


@pytest.mark.parametrize("move", [reassign, reallocate, share])
@pytest.mark.parametrize("name", CALLS)
def test_inputs_may_move_before_the_backward_pass(name, move):
    inputs = new_inputs()
    out = CALLS[name](*inputs)
    _squatters = [move(tensor) for tensor in inputs]
    assert_usual_gradients(name, out, inputs)


@pytest.mark.parametrize("name", CALLS)
def test_the_backward_pass_reads_only_what_a_hook_has_saved(name):
    inputs = new_inputs()
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        out = CALLS[name](*inputs)
    for tensor in inputs:
        tensor.untyped_storage().resize_(0)
    assert_usual_gradients(name, out, inputs)


@pytest.mark.parametrize("name", [name for name in CALLS if name not in READS_VALUES])
def test_values_that_no_gradient_needs_may_change(name):
    x, *_, y = inputs = new_inputs()
    out = CALLS[name](*inputs)
    with torch.no_grad():
        x.neg_(), y.neg_(), out.zero_()
    assert_usual_gradients(name, out, inputs)


@pytest.mark.parametrize("name", CALLS)
def test_ids_offsets_and_weights_may_be_refilled_through_numpy(name):
    inputs = new_inputs()
    arrays = [tensor.requires_grad_(False).numpy() for tensor in inputs[1:4]]
    out = CALLS[name](*inputs)
    for array in arrays:
        array[:] = 0
    assert_usual_gradients(name, out, inputs)


def test_an_array_of_ids_may_be_reused():
    x, ids, total = torch.zeros(3, requires_grad=True), np.zeros(1, "int64"), 0
    for ids[0] in range(3):
        total = total + ops.gather(x, ids)
    assert torch.autograd.grad(total, x)[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", CALLS)
def test_checkpointing_keeps_nothing(name):
    from torch.utils.checkpoint import checkpoint

    inputs, storages = new_inputs(), []

    def block(*inputs):
        copies = [tensor.clone() for tensor in inputs]
        storages.extend(weakref.ref(tensor.untyped_storage()) for tensor in copies)
        return CALLS[name](*copies).clone()

    gc.collect()
    before = rk.memory_stats()["allocated_bytes"]
    out = checkpoint(block, *inputs, use_reentrant=False)
    assert rk.memory_stats()["allocated_bytes"] <= before
    assert not any(storage() for storage in storages)
    assert_usual_gradients(name, out, inputs)


def test_a_bags_backward_pass_never_runs_the_bag(monkeypatch):
    inputs = new_inputs()
    out = sum(CALLS[name](*inputs) for name in ("mean layer", "max layer", "weighted layer"))
    monkeypatch.delattr(rk, "embedding_bag")
    out.sum().backward()


@pytest.mark.parametrize("kept_bytes", [0, 8])
@pytest.mark.parametrize("name", CALLS)
def test_a_freed_input_is_refused(name, kept_bytes):
    for places in [0, 4], [1]:
        inputs = new_inputs()
        for place in places:
            inputs[place].untyped_storage().resize_(kept_bytes)
        with pytest.raises(ValueError, match="freed or shrunk"):
            CALLS[name](*inputs)


@pytest.mark.parametrize("name", READS_VALUES)
def test_a_saved_value_that_is_freed_is_refused(name):
    inputs = new_inputs()
    out = CALLS[name](*inputs)
    inputs[0].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="freed or shrunk"):
        out.sum().backward()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.gather(x, [0], axis=1),
        lambda x: ops.index_add(x, [0], [[1, 1, 1]], out=x),
        lambda x: ops.gather(torch.ones(1, 3), [0] * 6, out=x),
        lambda x: ops.scatter(torch.ones(6, 3, requires_grad=True), [0] * 6, x, reduce="max"),
        lambda x: layer_call(rt.Embedding(6, 3, max_norm=1.0), x, torch.tensor([5])),
    ],
)
def test_other_uses_of_freed_storage_are_refused(call):
    x = torch.ones(6, 3)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="freed or shrunk"):
        call(x)


# ---- Memory that rowkit gave to PyTorch ----


def test_a_result_can_be_shared_pickled_and_replaced():
    x = torch.arange(6.0).view(3, 2)
    results = [ops.gather(x, [2, 0]) for _ in range(3)]
    views = [result[1] for result in results]
    results[0].share_memory_().add_(1)
    results[1].set_(torch.zeros(4))
    results[2] = pickle.loads(pickle.dumps(results[2].resize_(3)))
    _squatters = [ops.gather(-x, [1, 1]) for _ in range(8)]
    assert [view.tolist() for view in views] == [[1, 2], [0, 1], [0, 1]]
    assert results[2].tolist() == [4, 5, 0]


def test_a_result_cannot_grow_or_be_freed():
    result = ops.gather(torch.arange(3.0), [2, 0])
    for resize in result.untyped_storage().resize_, result[:].resize_:
        with pytest.raises(RuntimeError, match="not resizable"):
            resize(1000)
    assert result.tolist() == [2, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda grad, other: grad.add_(other),
        lambda grad, other: grad.copy_(other),
        lambda grad, other: grad.mul_(3).div_(2).neg_(),
        lambda grad, other: grad.zero_().add_(other),
        lambda grad, other: (grad._values().share_memory_(), grad._indices().share_memory_()),
        lambda grad, other: grad.copy_(pickle.loads(pickle.dumps(grad))),
    ],
)
def test_a_sparse_gradient_changes_in_place_as_pytorchs_does(change):
    results = []
    for kind in nn.Embedding, rt.Embedding:
        layer = kind(9, 2, sparse=True)
        for ids in [1, 3], [0, 3, 5, 7]:
            layer(torch.tensor(ids)).sum().backward()
            change(layer.weight.grad, torch.ones(9, 2).to_sparse(1))
        results.append(layer.weight.grad.to_dense())
    assert_close(*results)
