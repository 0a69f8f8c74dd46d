"""rowkit.torch on CUDA tensors gives what it does on the CPU, in the order of PyTorch's current stream."""

import copy

import pytest
from support.devices import needs_hardware

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
assert_close = torch.testing.assert_close

pytestmark = [needs_hardware, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch with a GPU")]

IDS = torch.tensor([[1, 1, 3], [0, 9, 1], [2, 2, 2], [9, 4, 5]])
KINDS = ["Embedding", "EmbeddingBag"]
# About a tenth of a second, so that work on another stream is sure to run too early.
STALL_CYCLES = 200_000_000


def on_both(module):
    return module, copy.deepcopy(module).cuda()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 2, "max_norm": 1.0, "scale_grad_by_freq": True}], ids=str)
@pytest.mark.parametrize("name", ["SGD", "Adagrad", "AdamW", "FTRL"])
def test_training_matches_the_cpu(kind, sparse, options, name):
    torch.manual_seed(0)
    layers = on_both(getattr(rt, kind)(10, 4, sparse=sparse, **options))
    for layer in layers:
        optimizer, address = getattr(rt.optim, name)(layer.parameters(), lr=0.1), layer.weight.data_ptr()
        for _ in range(3):
            layer(IDS.to(layer.weight.device)).square().sum().backward()
            rt.clip_grad_norm_(layer.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        assert layer.weight.data_ptr() == address
    assert_close(layers[1].weight.cpu(), layers[0].weight)


def test_the_ops_and_their_gradients_match_the_cpu():
    x, results = torch.randn(10, 4), []
    for device in "cpu", "cuda":
        table = x.to(device, copy=True).requires_grad_()
        rows = rt.ops.gather(table, IDS)
        changed = rt.ops.scatter(rt.ops.index_add(table, IDS, rows), IDS, rows.square(), reduce="max")
        out = rt.ops.embedding_bag(changed, IDS, weights=rows[..., 0]) + rt.ops.one_hot(IDS[0, :1].to(device), 4)
        out = out + rt.ops.segment_reduce(rows, IDS, 4, reduce="mean", bounds="skip")
        results.append((out, *torch.autograd.grad(out.sum(), table)))
    assert all(result.is_cuda for result in results[1])
    assert_close(*results, check_device=False)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"max_norm": 1.0}], ids=str)
def test_a_bad_id_raises_at_once_and_the_gpu_goes_on(kind, options):
    on_cpu, on_gpu = on_both(getattr(rt, kind)(10, 4, **options))
    with pytest.raises(IndexError, match=r"ids\[1, 1\] is 10"):
        on_gpu(IDS.cuda() + 1)
    assert_close(on_gpu(IDS.cuda()).cpu(), on_cpu(IDS))


def test_a_step_follows_the_work_on_the_current_stream():
    layer = rt.EmbeddingBag.from_pretrained(torch.zeros(10, 4, device="cuda"), freeze=False, mode="sum", sparse=True)
    optimizer, ids = rt.optim.SGD(layer.parameters(), lr=1.0), IDS[2:3].cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(STALL_CYCLES)
        layer.weight.detach().fill_(1)
        bags = layer(ids)
        bags.sum().backward()
        torch.cuda._sleep(STALL_CYCLES)
        layer.weight.grad._values().mul_(2)
        optimizer.step()
        assert (bags.tolist(), layer.weight[2].tolist()) == ([[3] * 4], [-5] * 4)


def test_a_layer_compiles():
    on_cpu, on_gpu = on_both(rt.EmbeddingBag(10, 4, sparse=True))
    torch.compile(on_gpu, fullgraph=True, backend="aot_eager")(IDS.cuda()).sum().backward()
    on_cpu(IDS).sum().backward()
    assert_close(on_gpu.weight.grad.to_dense().cpu(), on_cpu.weight.grad.to_dense())


def test_a_cuda_graph_records_pytorchs_own_lookup():
    layer, ids, graph = rt.Embedding(10, 4).cuda(), IDS.cuda(), torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        out = layer(ids)
    ids.fill_(7)
    graph.replay()
    assert_close(out, layer.weight[ids])


@pytest.mark.parametrize("sparse", [False, True])
def test_results_and_gradients_are_in_pytorchs_memory_until_zero_grad(sparse):
    layer, ids = rt.Embedding(10, 4096, sparse=sparse).cuda(), IDS.cuda()
    optimizer, before = rt.optim.SGD(layer.parameters(), lr=0.1), torch.cuda.memory_allocated()
    out = layer(ids)
    assert torch.cuda.memory_allocated() >= before + out.nbytes
    out.sum().backward()
    optimizer.step()
    del out
    assert torch.cuda.memory_allocated() > before
    optimizer.zero_grad()
    assert torch.cuda.memory_allocated() == before


def test_record_stream_keeps_a_result_for_a_side_stream():
    table, ids, side = torch.randn(10, 4, device="cuda"), IDS.cuda(), torch.cuda.Stream()
    for _ in range(3):
        rows = rt.ops.gather(table, ids)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(STALL_CYCLES)
            seen = rows.clone()
        rows.record_stream(side)
        del rows
        others = [rt.ops.gather(-table, ids) for _ in range(8)]
        torch.cuda.synchronize()
        assert torch.equal(seen, -others[0])


def test_a_result_from_a_side_stream_can_be_released_during_a_capture():
    table, graph = torch.ones(10, 4, device="cuda"), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        results = [rt.ops.gather(table, IDS.cuda())]
    with torch.cuda.graph(graph):
        results.clear()
        doubled = table * 2
    graph.replay()
    assert doubled.sum() == 80
