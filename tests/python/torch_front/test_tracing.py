"""Under PyTorch's compilers and transforms, the layers and ops give what they do in eager mode."""

import copy

import pytest

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
nn, assert_close = torch.nn, torch.testing.assert_close

IDS = torch.tensor([[1, 1, 3], [0, 9, 1], [2, 2, 2], [9, 4, 5]])
KINDS = ["Embedding", "EmbeddingBag"]


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()


class Model(nn.Module):
    """Reads each of its tables twice, so that the graph has to add gradients."""

    def __init__(self, **options):
        super().__init__()
        self.words = rt.Embedding(10, 4, **options)
        self.tags = rt.EmbeddingBag(10, 4, mode="sum", **options)

    def forward(self, ids):
        offsets = torch.arange(0, ids.numel(), ids.shape[1])
        weights = self.words(ids.flatten())[:, 0]
        return self.words(ids).sum(1) * self.tags(ids) + self.tags(ids.flatten(), offsets, weights)


def assert_compiles(model, batches, **options):
    clone = copy.deepcopy(model)
    compiled = torch.compile(clone, fullgraph=True, **options)
    for ids in batches:
        results = model(ids), compiled(ids)
        assert_close(*results)
        for result in results:
            result.sum().backward()
    for ours, eager in zip(clone.parameters(), model.parameters(), strict=True):
        assert ours.grad.layout == eager.grad.layout
        assert_close((ours, ours.grad.to_dense()), (eager, eager.grad.to_dense()))
    with pytest.raises(IndexError, match="outside"):
        compiled(batches[0] + 5)


@pytest.mark.parametrize("options", [{"padding_idx": 2, "scale_grad_by_freq": True}, {"sparse": True}], ids=str)
def test_the_layers_compile_whole_for_any_batch_size(options):
    assert_compiles(Model(**options), [IDS, IDS[:2]], backend="aot_eager", dynamic=True)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_compiled_model_runs_rowkits_ops(requires_grad):
    targets = []

    def backend(graph, inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes if node.op == "call_function")
        return graph

    torch.compile(Model().requires_grad_(requires_grad), fullgraph=True, backend=backend)(IDS)
    lookups = [target for target in targets if "embedding" in target]
    assert sorted(lookups) == ["rowkit.embedding.default"] * 2 + ["rowkit.embedding_bag.default"] * 2


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_max_bag_remembers_its_winners(backend):
    bag = rt.EmbeddingBag.from_pretrained(torch.tensor([[2.0], [3.0]]), freeze=False, mode="max")
    out = torch.compile(bag, fullgraph=True, backend=backend)(torch.tensor([[0, 1]] * 8))
    bag.weight.data.neg_()
    out.sum().backward()
    assert bag.weight.grad.tolist() == [[0], [8]]


def test_an_exported_maximum_finds_winners_only_if_it_is_trained():
    class Maxima(nn.Module):
        def forward(self, x):
            rows = rt.ops.gather(x, IDS)
            bags = rt.ops.embedding_bag(rt.ops.scatter(x, IDS, rows * 2, reduce="max"), IDS, mode="max")
            return bags + rt.ops.segment_reduce(rows, IDS, 4, reduce="min", bounds="skip")

    x = torch.randn(10, 4, requires_grad=True)
    program = torch.export.export(Maxima(), (x,))
    assert "_with_" not in " ".join(str(node.target) for node in program.graph.nodes)
    assert_close(*(torch.autograd.grad(model(x).square().sum(), x) for model in (program.module(), Maxima())))


@pytest.mark.parametrize("kind", KINDS)
def test_max_norm_compiles(kind):
    assert_compiles(getattr(rt, kind)(10, 4, max_norm=1.0), [IDS], backend="aot_eager")


def test_inductor_gives_sparse_gradients_of_tables_that_are_read_twice():
    class Twice(Model):
        def forward(self, ids):
            # Inductor rewrites the gradient of the column, which is then an input of an op with a sparse result.
            rows = self.words(ids).sum(1), self.words(ids)[:, 0], self.tags(ids), self.tags(ids[:, 1:])
            return torch.cat(rows)

    with torch._functorch.config.patch(enable_autograd_cache=False):
        assert_compiles(Twice(sparse=True), [IDS, IDS.flip(0)])


def test_a_call_without_gradients_is_still_seen_by_modes_and_profilers():
    from torch.utils._python_dispatch import TorchDispatchMode

    op, seen = torch.ops.rowkit.embedding.default, []
    inputs = torch.randn(10, 4), IDS, None, False, False

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    class Dispatches(TorchDispatchMode):
        __torch_dispatch__ = Functions.__torch_function__

    with torch.no_grad():
        assert_close(op(*inputs), inputs[0][IDS])
        assert op(inputs[0].to("meta"), *inputs[1:]).is_meta
        for mode in Functions(), Dispatches():
            with mode:
                op(*inputs)
            assert seen.count(op) == 1
            seen.clear()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
            op(*inputs)
    assert "rowkit::embedding" in {event.name for event in profile.events()}


def test_the_ops_compile_whole():
    def everything(x, ids):
        rows = rt.ops.gather(x, ids)
        x = rt.ops.scatter(rt.ops.index_add(x, ids, rows * 2), ids, rows.square(), reduce="max")
        x = rt.ops.index_add(x, [0], [[1, 2, 3, 4]], out=x.clone())
        bags = rt.ops.embedding_bag(x, ids, mode="sqrtn") + rt.ops.one_hot(ids[:, 0], 4, 2.0, bounds="clip")
        return bags + rt.ops.segment_reduce(rows, ids, 4, reduce="mean", bounds="skip")

    x = torch.randn(10, 4, requires_grad=True)
    results = everything(x, IDS), torch.compile(everything, fullgraph=True, backend="aot_eager")(x, IDS)
    assert_close(*((result, torch.autograd.grad(result.square().sum(), x)) for result in results))


def test_a_compiled_training_step_runs_the_optimizer_once():
    layer = rt.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False)
    optimizer = rt.optim.SGD(layer.parameters(), lr=1.0)
    layer(torch.tensor([1])).sum().backward()
    step = torch.compile(lambda: optimizer.step(), backend="aot_eager")
    step(), step()
    assert layer.weight.flatten().tolist() == [0, -2, 0]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_an_exported_program_holds_only_pytorchs_ops(kind, strict):
    layer = getattr(rt, kind)(10, 4)
    program = torch.export.export(layer, (IDS,), strict=strict)
    assert "rowkit" not in " ".join(str(node.target) for node in program.graph.nodes)
    assert_close(program.module()(IDS.flip(0)), layer(IDS.flip(0)))


def test_fx_traces_a_lookup():
    layer = rt.Embedding(10, 4)
    assert_close(torch.fx.symbolic_trace(nn.Sequential(layer))(IDS), layer(IDS))


@pytest.mark.parametrize(("kind", "shape"), [("Embedding", (4, 3, 5)), ("EmbeddingBag", (4, 5))])
def test_the_meta_device(kind, shape):
    out = getattr(rt, kind)(10, 5, device="meta")(IDS.to("meta"))
    assert (out.shape, out.device.type) == (shape, "meta")
    assert rt.ops.gather(torch.empty(10, 5, device="meta"), IDS).shape == (4, 3, 5)


MIXED_WITH_META = {
    "gather": lambda table, ids: rt.ops.gather(table, ids.to("meta")),
    "bag": lambda table, ids: rt.ops.embedding_bag(table, ids.to("meta")),
    "bag's offsets": lambda table, ids: rt.ops.embedding_bag(table, ids[0], torch.tensor([0, 3], device="meta")),
    "bag's weights": lambda table, ids: rt.ops.embedding_bag(table, ids, weights=torch.ones(4, 3, device="meta")),
    "index_add": lambda table, ids: rt.ops.index_add(table, ids[0], table[:3].to("meta")),
    "scatter in place": lambda table, ids: rt.ops.scatter(table, ids[0].to("meta"), table[:3], out=table),
    "segment_reduce": lambda table, ids: rt.ops.segment_reduce(table[:3], ids[0].to("meta"), 10),
    "one_hot": lambda table, ids: rt.ops.one_hot(ids, 10, torch.ones((), device="meta")),
    "Embedding": lambda table, ids: rt.Embedding.from_pretrained(table)(ids.to("meta")),
    "EmbeddingBag": lambda table, ids: rt.EmbeddingBag(10, 5, mode="max")(ids.to("meta")),
}


@pytest.mark.parametrize("name", MIXED_WITH_META)
def test_real_data_with_a_meta_operand_is_refused(name):
    table = torch.ones(10, 5)
    with pytest.raises(ValueError, match="on cpu and another on meta"):
        MIXED_WITH_META[name](table, IDS)
    assert table.eq(1).all()


def test_pytorch_refuses_to_renormalize_rows_that_meta_ids_name():
    with pytest.raises(RuntimeError, match="meta"):
        rt.Embedding(10, 5, max_norm=1.0)(IDS.to("meta"))


def test_torch_func_gives_a_gradient_for_each_sample():
    layer = rt.Embedding(10, 4)

    def loss(weight, ids):
        return torch.func.functional_call(layer, {"weight": weight}, ids).square().sum()

    expected = [torch.autograd.grad(layer(ids).square().sum(), layer.weight)[0] for ids in IDS]
    assert_close(torch.func.vmap(torch.func.grad(loss), (None, 0))(layer.weight, IDS), torch.stack(expected))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_tangent_is_never_dropped():
    from torch.autograd import forward_ad

    layer, tangent = rt.Embedding(10, 4), torch.randn(10, 4)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(layer.weight.detach(), tangent)
        out = torch.func.functional_call(layer, {"weight": dual}, IDS)
        assert_close(forward_ad.unpack_dual(out).tangent, tangent[IDS])
        with pytest.raises(NotImplementedError, match="jvp"):
            rt.ops.gather(dual, IDS)


def test_a_jagged_batch():
    bag = rt.EmbeddingBag(10, 4)
    jagged = torch.nested.nested_tensor([IDS[0], IDS[1, :2]], layout=torch.jagged)
    assert_close(bag(jagged), bag(IDS.flatten()[:5], torch.tensor([0, 3])))
