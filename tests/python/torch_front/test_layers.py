"""The layers give torch.nn's results and gradients, and rowkit's errors."""

import contextlib
import copy
import importlib
import io
import pickle
import re

import pytest

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
nn, assert_close = torch.nn, torch.testing.assert_close

IDS = torch.tensor([[1, 1, 3], [0, 9, 1], [2, 2, 2], [9, 4, 5]])
OFFSETS = torch.tensor([0, 0, 5, 5, 11])
KINDS = ["Embedding", "EmbeddingBag"]


def pair(kind, **options):
    torch.manual_seed(0)
    theirs = getattr(nn, kind)(10, 4, **options)
    ours = getattr(rt, kind)(10, 4, **options)
    # The padding row of a loaded table need not be zero.
    nn.init.normal_(theirs.weight)
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours


def run(layer, *inputs):
    out = layer(*inputs)
    out.backward(torch.linspace(-1, 2, out.numel(), dtype=out.dtype).view(out.shape))
    return out, layer.weight.grad.to_dense(), layer.weight


def assert_same(theirs, ours, *inputs, **tolerances):
    got = run(ours, *inputs)
    assert_close(got, run(theirs, *inputs), **tolerances)
    assert got[0].grad_fn.name().startswith("Rowkit")
    assert ours.weight.grad.is_sparse == ours.sparse


OPTIONS = [{}, {"padding_idx": 2}, {"padding_idx": -1}, {"max_norm": 1.0}, {"max_norm": 2.0, "norm_type": 1.0}]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("ids", [IDS, IDS.int().t(), IDS[0, 0], IDS[:0]], ids=["2-D", "strided", "0-d", "empty"])
def test_a_lookup_matches_pytorch(ids, options, sparse):
    theirs, ours = pair("Embedding", **options)
    ours.sparse = sparse
    assert_same(theirs, ours, ids)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [*OPTIONS, {"max_norm": 1.0, "padding_idx": 2}], ids=str)
@pytest.mark.parametrize("form", ["2-D", "offsets", "last offset"])
def test_a_bag_matches_pytorch(form, options, mode, sparse):
    theirs, ours = pair("EmbeddingBag", mode=mode, include_last_offset=form == "last offset", **options)
    ours.sparse = sparse
    offsets = torch.cat([OFFSETS, torch.tensor([12])]) if form == "last offset" else OFFSETS
    assert_same(theirs, ours, *((IDS,) if form == "2-D" else (IDS.flatten(), offsets)))


@pytest.mark.parametrize("frozen", [False, True])
def test_per_sample_weights_get_pytorchs_gradient(frozen):
    results = []
    for layer in pair("EmbeddingBag", mode="sum", padding_idx=2):
        weights = torch.linspace(-1, 1, 12).requires_grad_()
        out = layer.requires_grad_(not frozen)(IDS.flatten(), OFFSETS, per_sample_weights=weights)
        out.square().sum().backward()
        results.append((out, weights.grad, layer.weight.grad))
    assert_close(*results)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_lookup_scales_by_frequency_as_pytorch_does(sparse):
    theirs, ours = pair("Embedding", scale_grad_by_freq=True, padding_idx=2)
    ours.sparse = sparse
    assert_same(theirs, ours, IDS)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_bag_divides_by_each_ids_own_count(sparse):
    bag = rt.EmbeddingBag(5, 1, mode="sum", scale_grad_by_freq=True, padding_idx=0, sparse=sparse)
    bag(torch.tensor([[1, 1, 3, 0, 0, 0]])).sum().backward()
    assert bag.weight.grad.to_dense().flatten().tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_other_dtypes_round_the_wide_result(kind, dtype, sparse):
    ours = pair(kind, sparse=sparse, dtype=dtype)[1]
    wide = getattr(nn, kind).from_pretrained(ours.weight.detach().double().clone(), freeze=False)
    for layer in ours, wide:
        (layer(IDS) * torch.arange(4)).sum().backward()
    assert_close(ours(IDS), wide(IDS).to(dtype))
    assert_close(ours.weight.grad.to_dense(), wide.weight.grad.to(dtype))


@pytest.mark.parametrize("kind", KINDS)
def test_from_pretrained_reads_the_table_in_place(kind):
    wide = torch.randn(10, 9)
    layer = getattr(rt, kind).from_pretrained(wide[:, 2:6])
    wide += 1
    assert type(layer) is getattr(rt, kind)
    assert_close(layer(IDS), getattr(nn, kind).from_pretrained(wide[:, 2:6].clone())(IDS))


@pytest.mark.parametrize("kind", KINDS)
def test_a_sparse_step_never_copies_the_table(kind):
    import rowkit as rk

    layer = getattr(rt, kind)(100_000, 16, sparse=True)
    optimizer = rt.optim.Adagrad(layer.parameters())
    address, _ = layer.weight.data_ptr(), rk.empty_cache()
    before = rk.memory_stats()["peak_bytes"]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        layer(IDS).sum().backward()
        optimizer.step()
    assert layer.weight.data_ptr() == address
    assert rk.memory_stats()["peak_bytes"] - before < layer.weight.nbytes / 10
    assert max(event.cpu_memory_usage for event in profile.events()) < layer.weight.nbytes / 10


@pytest.mark.parametrize("kind", KINDS)
def test_a_sparse_gradient_owns_its_memory_and_leaves_out_padding(kind):
    layer = getattr(rt, kind)(10, 2, sparse=True, padding_idx=0)
    ids = torch.tensor([[0], [3], [5]])
    out = layer(ids)
    upstream = torch.ones_like(out)
    out.backward(upstream)
    ids.fill_(7), upstream.zero_()
    assert layer.weight.grad._indices().tolist() == [[3, 5]]
    assert layer.weight.grad._values().tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"max_norm": 0.1}], ids=str)
@pytest.mark.parametrize("bad", [10, -1, -(2**63)])
def test_a_bad_id_raises_and_writes_nothing(kind, options, bad):
    layer = pair(kind, **options)[1]
    before = layer.weight.detach().clone()
    with pytest.raises(IndexError, match=rf"ids\[1, 0\] is {bad}, outside \[0, 10\)"):
        layer(torch.tensor([[1], [bad]]))
    assert torch.equal(layer.weight, before)
    layer(IDS).sum().backward()


@pytest.mark.parametrize(
    ("options", "inputs", "error", "message"),
    [
        ({}, (IDS[0], torch.tensor([0, 3, 2])), ValueError, r"offsets\[2\] is 2"),
        ({}, (IDS[0], torch.tensor([1])), ValueError, r"offsets\[0\] is 1"),
        ({"include_last_offset": True}, (IDS[0], torch.tensor([0, 2])), ValueError, r"offsets\[1\] is 2"),
        ({}, (IDS[0], torch.tensor([[0]])), ValueError, "1-D"),
        ({}, (IDS[0],), ValueError, "without offsets"),
        ({}, (IDS, OFFSETS), ValueError, "with offsets"),
        ({}, (IDS.float(),), TypeError, "float32"),
        ({}, (IDS, None, torch.ones(4, 3)), NotImplementedError, "per_sample_weights"),
        ({"mode": "sum"}, (IDS, None, torch.ones(12)), ValueError, "weights have shape"),
        ({"mode": "sqrtn"}, (IDS,), ValueError, "mode"),
        ({"mode": "max", "scale_grad_by_freq": True}, (IDS,), ValueError, "frequency"),
    ],
)
def test_a_bag_refuses_bad_input(options, inputs, error, message):
    with pytest.raises(error, match=message):
        rt.EmbeddingBag(10, 4, **options)(*inputs)


@pytest.mark.parametrize("kind", KINDS)
def test_ids_that_change_before_the_backward_pass_are_noticed(kind):
    ids = IDS.clone()
    out = pair(kind)[1](ids)
    ids += 100
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@pytest.mark.parametrize("kind", KINDS)
def test_an_upstream_gradient_that_has_no_memory(kind):
    layer = pair(kind)[1]
    layer(IDS).sgn().sum().backward()
    assert torch.equal(layer.weight.grad, torch.zeros(10, 4))


@pytest.mark.parametrize("kind", KINDS)
def test_autograd_keeps_a_sparse_gradient_without_copying_it(kind):
    layer, addresses = pair(kind, sparse=True)[1], []
    layer.weight.register_hook(lambda grad: addresses.append(grad._values().data_ptr()))
    layer(IDS).sum().backward()
    assert addresses == [layer.weight.grad._values().data_ptr()]


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_two_calls_with_max_norm_share_a_backward_pass(mode):
    layers = pair("EmbeddingBag", mode=mode, max_norm=1.0)
    for layer in layers:
        (layer(IDS[:2]) * layer(IDS[2:])).sum().backward()
    assert_close(*(layer.weight.grad for layer in layers))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sparse", [False, True])
def test_a_retained_graph_a_checkpoint_and_a_write_to_the_result(kind, sparse):
    from torch.utils.checkpoint import checkpoint

    layers = pair(kind, sparse=sparse)
    for layer in layers:
        loss = layer(IDS).mul_(3).square().sum() + checkpoint(layer, IDS, use_reentrant=False).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert_close(*(layer.weight.grad.to_dense() for layer in layers))


@pytest.mark.parametrize(
    ("kind", "options"), [("Embedding", {}), *(("EmbeddingBag", {"mode": mode}) for mode in ("sum", "mean", "max"))]
)
def test_gradcheck(kind, options):
    layer = pair(kind, dtype=torch.float64, **options)[1]
    assert torch.autograd.gradcheck(lambda w: torch.func.functional_call(layer, {"weight": w}, IDS), layer.weight)


@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"scale_grad_by_freq": True}], ids=str)
def test_a_lookups_gradient_has_a_gradient(options):
    layer = pair("Embedding", dtype=torch.float64, **options)[1]
    upstream = torch.randn(4, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda dout: torch.autograd.grad(layer(IDS), layer.weight, dout, create_graph=True), upstream
    )


def test_a_bags_second_gradient_is_an_error_and_not_a_zero():
    bag = pair("EmbeddingBag")[1]
    (gradient,) = torch.autograd.grad(bag(IDS).square().sum(), bag.weight, create_graph=True)
    with pytest.raises(RuntimeError, match="no gradient of"):
        gradient.sum().backward()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_modes_without_gradients(kind, mode):
    theirs, ours = pair(kind, max_norm=1.0)
    with mode():
        out = ours(IDS.clone())
        assert_close(out, theirs(IDS))
    assert not out.requires_grad
    assert out.is_inference() == (mode is torch.inference_mode)


@pytest.mark.parametrize("kind", KINDS)
def test_autocast(kind):
    layers, head = pair(kind), nn.Linear(4, 1)
    for layer in layers:
        with torch.autocast("cpu"):
            assert layer(IDS).dtype is torch.float32
            loss = head(layer(IDS)).sum()
        loss.backward()
    assert_close(*(layer.weight.grad for layer in layers))


def test_autocast_may_narrow_per_sample_weights():
    theirs, ours = pair("EmbeddingBag", mode="sum")
    with torch.autocast("cpu"):
        weights = nn.Linear(3, 3)(IDS.float())
        assert_close(ours(IDS, None, weights), theirs(IDS, None, weights.float()))


@pytest.mark.parametrize("kind", KINDS)
def test_copies_and_state_dicts(kind):
    theirs, ours = pair(kind, padding_idx=1, sparse=True)
    run(ours, IDS)
    file = io.BytesIO()
    torch.save(ours.state_dict(), file)
    nn.init.zeros_(theirs.weight)
    theirs.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for clone in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert type(clone) is type(ours)
        assert clone.weight.data_ptr() != ours.weight.data_ptr()
        assert_close(clone(IDS), theirs(IDS))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_dataloader_workers_run_a_layer_and_send_its_result():
    theirs, ours = (layer.requires_grad_(False) for layer in pair("EmbeddingBag"))
    # Enough ids to start rowkit's threads before the fork, and to need them after it.
    batches = list(torch.randint(10, (2, 4096, 32)))
    ours(batches[0])
    loader = torch.utils.data.DataLoader(batches, None, collate_fn=ours, num_workers=1, timeout=60)
    assert_close(list(loader), [theirs(ids) for ids in batches])


def test_convert_sets_sparse_only_if_asked_and_revert_leaves_it():
    class Scaled(nn.Embedding):
        pass

    model = nn.ModuleList(
        [nn.Embedding(10, 4), rt.EmbeddingBag(10, 4), nn.Embedding(10, 4, sparse=True), Scaled(10, 4)]
    )
    assert [layer.sparse for layer in rt.convert(model)] == [False, False, True, False]
    assert [layer.sparse for layer in rt.convert(model, sparse=False)] == [False] * 4
    assert [layer.sparse for layer in rt.convert(model, sparse=True)] == [True, True, True, False]
    params, converted = list(model.parameters()), model[1](IDS)
    converted.sum().backward()
    assert model[1].weight.grad.is_sparse
    assert rt.revert(model) is model
    assert list(map(type, model)) == [nn.Embedding, nn.EmbeddingBag, nn.Embedding, Scaled]
    assert model[0].sparse and list(map(id, model.parameters())) == list(map(id, params))
    torch.testing.assert_close(model[1](IDS), converted)
    with pytest.raises(TypeError, match="sparse must be"):
        rt.convert(model, sparse="no")
    assert type(model[0]) is nn.Embedding
    with pytest.raises(TypeError, match=r"revert: needs a torch\.nn\.Module"):
        rt.revert([model])


def test_convert_changes_only_the_class_of_exactly_the_two_types():
    class Scaled(nn.Embedding):
        pass

    model = nn.ModuleList([nn.Embedding(10, 4), nn.Sequential(nn.EmbeddingBag(10, 4)), Scaled(10, 4), nn.Linear(4, 10)])
    model[3].weight = model[0].weight
    params, calls = list(model.parameters()), []
    model[0].register_forward_hook(lambda *_: calls.append(1))
    assert rt.convert(rt.convert(model)) is model
    assert [type(layer) for layer in (model[0], model[1][0], model[2])] == [rt.Embedding, rt.EmbeddingBag, Scaled]
    assert list(map(id, model.parameters())) == list(map(id, params))
    model[0](IDS)
    assert calls == [1]
    assert type(rt.convert(nn.EmbeddingBag(3, 2))) is rt.EmbeddingBag
    with pytest.raises(TypeError, match="Module"):
        rt.convert([model])


@pytest.mark.parametrize("sparse", [False, True])
def test_a_tied_table_gets_both_gradients(sparse):
    layers = pair("Embedding", sparse=sparse)
    for layer in layers:
        (layer(IDS) @ layer.weight.t()).logsumexp(-1).sum().backward()
    assert_close(*(layer.weight.grad for layer in layers))


def test_import_rowkit_leaves_torch_alone_and_a_missing_torch_is_named():
    from support import run_script

    script = """
import sys, rowkit
print("torch" in sys.modules)
sys.modules["torch"] = None
try:
    import rowkit.torch
except ImportError as error:
    print(error)
"""
    assert run_script(script).splitlines() == ["False", "rowkit.torch needs PyTorch: pip install 'rowkit[torch]'"]


@pytest.mark.parametrize(("version", "is_refused"), [("2.8.0+cpu", True), ("2.10.1", True), ("2.11.0a0+git1", False)])
def test_an_old_pytorch_is_refused(monkeypatch, version, is_refused):
    monkeypatch.setattr(torch, "__version__", version)
    refusal = pytest.raises(ImportError, match=rf"2\.11 or later, not {re.escape(version)}")
    with refusal if is_refused else contextlib.nullcontext():
        importlib.reload(rt)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("mode", [None, "sum", "mean"])
def test_a_frequent_ids_gradient_is_divided_before_it_is_rounded(mode, dtype, sparse):
    options = {"scale_grad_by_freq": True, "sparse": sparse, "dtype": dtype}
    layer = rt.Embedding(2, 1, **options) if mode is None else rt.EmbeddingBag(2, 1, mode=mode, **options)
    # Neither the count nor the sum fits float16, and both would be rounded in bfloat16.
    out = layer(torch.ones(65_790, 1, dtype=torch.int64))
    out.backward(torch.full_like(out, 255))
    assert layer.weight.grad.to_dense().tolist() == [[0], [255]]


def test_a_second_gradient_is_divided_by_a_count_that_float16_cannot_hold():
    layer = rt.Embedding(1, 1, scale_grad_by_freq=True, dtype=torch.float16)
    out = layer(torch.zeros(2**17, dtype=torch.int64))
    dout = torch.ones_like(out, requires_grad=True)
    (gradient,) = torch.autograd.grad(out, layer.weight, dout, create_graph=True)
    assert torch.autograd.grad(gradient * 1024, dout)[0].unique().tolist() == [2**-7]


def test_a_long_mean_and_its_gradient_are_divided_in_float32():
    bag = rt.EmbeddingBag.from_pretrained(torch.full((1, 1), 1024, dtype=torch.float16), freeze=False)
    out = bag(torch.zeros(1, 2**17, dtype=torch.int64))
    out.backward(torch.full_like(out, 2**-10))
    assert (out.item(), bag.weight.grad.item()) == (1024, 2**-10)
