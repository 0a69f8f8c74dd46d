"""Results in PyTorch's own storages, as they are on a GPU. Here the same code is given the CPU's."""

import contextlib
import copy
import weakref

import pytest

import rowkit as rk
from rowkit import extend

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
bridge = pytest.importorskip("rowkit.torch._bridge")

IDS = torch.tensor([[1, 1, 3], [0, 9, 1]])


def in_pytorchs_memory():
    return bridge.in_pytorchs_memory(torch.device("cpu"), 0)


def is_pytorchs_own(tensor):
    """A storage that came through DLPack, which record_stream would ignore, cannot be resized."""
    return tensor.untyped_storage().resizable()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "bfloat16", "float64"])
@pytest.mark.parametrize("key", [..., (1, 2), (slice(1, None), slice(None, None, 2)), slice(0)], ids=str)
def test_a_tensor_or_its_view_becomes_a_tensor_on_the_storage(dtype, key):
    expected = torch.arange(12).view(3, 4).to(getattr(torch, dtype))
    with in_pytorchs_memory():
        ours = rk.concat([extend.from_torch(expected[:1]), extend.from_torch(expected[1:])])[key]
        theirs = extend.to_torch(ours)
    torch.testing.assert_close(theirs, expected[key])
    assert is_pytorchs_own(theirs)
    assert not theirs._is_view()
    assert not is_pytorchs_own(extend.to_torch(rk.ones(2)))


def test_only_the_result_keeps_its_storage():
    before = rk.memory_stats()["allocated_bytes"]
    with in_pytorchs_memory():
        rows = rt.ops.gather(torch.ones(10, 4096), IDS)
    storage = weakref.ref(rows.untyped_storage())
    assert rk.memory_stats()["allocated_bytes"] == before
    del rows
    assert storage() is None


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_training_is_the_same_and_zero_grad_frees_the_gradient(kind, sparse, is_compiled):
    plain = getattr(rt, kind)(10, 4, sparse=sparse)
    lent = copy.deepcopy(plain)
    for layer, memory in (plain, contextlib.nullcontext), (lent, in_pytorchs_memory):
        optimizer = rt.optim.Adagrad(layer.parameters(), lr=0.1)
        forward = torch.compile(layer, fullgraph=True, backend="aot_eager") if is_compiled else layer
        for _ in range(10):
            with memory():
                out = forward(IDS)
                out.mul_(2).square().sum().backward()
                optimizer.step()
            grad = layer.weight.grad
            parts = [grad._indices(), grad._values()] if sparse else [grad]
            assert layer is plain or all(map(is_pytorchs_own, [out, *parts]))
            storages = [weakref.ref(part.untyped_storage()) for part in parts]
            del grad, parts
            optimizer.zero_grad()
            assert all(storage() is None for storage in storages)
    assert torch.equal(lent.weight, plain.weight)


def test_running_out_of_memory_gives_pytorchs_reason():
    with in_pytorchs_memory():
        with pytest.raises(MemoryError, match="DefaultCPUAllocator"):
            rk.empty(2**58)
        assert rk.ones(1).item() == 1
