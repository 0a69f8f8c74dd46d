"""The five fused layers give PyG's results and gradients with every option, and step aside when they must."""

import pytest
from support.pyg import (
    EDGES,
    NODES,
    WIDTH,
    assert_same,
    floats,
    is_fused,
    outcome,
    pyg,
    rt,
    steps_of,
    torch,
    twins,
    weights,
)

nn, assert_close = pyg.nn, torch.testing.assert_close

LAYERS = {
    "GCN": lambda **options: nn.GCNConv(WIDTH, 3, **options),
    "wide GCN": lambda **options: nn.GCNConv(WIDTH, 5, **options),
    "LG": lambda **options: nn.LGConv(**options),
    "SAGE": lambda inputs=WIDTH, **options: nn.SAGEConv(inputs, 3, **options),
    "GIN": lambda **options: nn.GINConv(torch.nn.Linear(WIDTH, 3), **options),
    "GAT": lambda inputs=WIDTH, **options: nn.GATConv(inputs, 3, heads=2, **options),
}
X, REVERSED = floats(NODES, WIDTH), {"flow": "target_to_source"}


def assert_fused(models, *args, fused=True, **kwargs):
    """The second comparison finds the graph that the first one left."""
    assert_same(models, *args, **kwargs)
    assert_same(models, *args, **kwargs)
    result = models[1](*args, **kwargs)
    assert is_fused(result[0] if isinstance(result, tuple) else result) == fused


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, options) for kind in LAYERS for options in ({}, REVERSED, {"aggr": "mean"}, {"aggr": "sum"})),
        ("wide GCN", {"normalize": False, "aggr": "max"}),
        ("GCN", {"bias": False, "improved": True}),
        ("SAGE", {"aggr": "max", "normalize": True}),
        ("SAGE", {"aggr": "min", "root_weight": False, "bias": False, **REVERSED}),
        ("SAGE", {"project": True, "aggr": "max"}),
        ("GIN", {"eps": 0.3, "train_eps": True}),
        ("GAT", {"concat": False, "residual": True}),
        ("GAT", {"dropout": 0.5, "bias": False, "negative_slope": -0.3}),
        ("GAT", {"add_self_loops": False, "negative_slope": 0.0}),
        ("GAT", {"inputs": (WIDTH, WIDTH)}),
    ],
    ids=str,
)
def test_options(kind, options):
    assert_fused(twins(LAYERS[kind](**options)), X, EDGES)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("GCN", {"aggr": "max"}),
        ("GAT", {"aggr": "max"}),
        ("GCN", {"decomposed_layers": 3}),
        ("SAGE", {"aggr": ["mean", "max", "std"]}),
        ("SAGE", {"project": True, **REVERSED}),
        ("GAT", {"inputs": (WIDTH, WIDTH), **REVERSED}),
    ],
    ids=str,
)
def test_options_that_cannot_be_fused(kind, options):
    assert_fused(twins(LAYERS[kind](**options)), X, EDGES, fused=False)


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, options) for kind in ("GCN", "wide GCN", "LG") for options in ({}, REVERSED, {"normalize": False})),
        ("GCN", {"improved": True}),
        ("GCN", {"add_self_loops": False}),
        ("GCN", {"cached": True, **REVERSED}),
    ],
    ids=str,
)
def test_edge_weights(kind, options, learned):
    assert_fused(twins(LAYERS[kind](**options)), X, EDGES, weights(learned))


def test_a_first_layer_that_widens_has_no_aggregation_in_its_backward_pass():
    models = twins(LAYERS["wide GCN"]())
    assert_same(models, X.detach(), EDGES)
    assert "RowkitAggregate" not in steps_of(models[1](X.detach(), EDGES))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.lin.register_forward_hook(lambda module, inputs, output: output.tanh()),
        lambda layer: setattr(layer, "lin", torch.nn.Sequential(layer.lin, torch.nn.Tanh())),
        lambda layer: setattr(layer.lin, "bias", layer.bias),
        lambda layer: setattr(layer.lin, "forward", lambda x: (x @ layer.lin.weight.T).tanh()),
    ],
)
def test_a_transform_that_may_not_be_linear_stays_before_the_aggregation(change):
    models = twins(LAYERS["wide GCN"]())
    for model in models:
        change(model)
    assert_fused(models, X, EDGES)


def test_a_cached_layer_ignores_later_edges_until_it_is_reset():
    models = twins(LAYERS["GCN"](cached=True))
    assert_fused(models, X, EDGES)
    assert_fused(models, X, EDGES[:, :3])
    assert_close(*(model._cached_edge_index for model in models))
    for model in models:
        torch.manual_seed(0)
        model.reset_parameters()
    assert_fused(models, X, EDGES[:, :3])


@pytest.mark.parametrize("kind", ["SAGE", "GIN", "GAT"])
@pytest.mark.parametrize(
    ("targets", "size"), [(5, None), (8, None), (5, (NODES, 5)), (None, (NODES, 5)), (None, (NODES, 8)), (None, None)]
)
def test_bipartite_graphs(kind, targets, size):
    assert_fused(twins(LAYERS[kind]()), (X, targets and floats(targets, WIDTH)), EDGES, size=size)


@pytest.mark.parametrize(("kind", "options"), [("SAGE", {}), ("GAT", {"residual": True})])
def test_sides_of_different_widths(kind, options):
    assert_fused(twins(LAYERS[kind]((WIDTH, 2), **options)), (X, floats(5, 2)), EDGES)


def test_a_size_that_disagrees_with_the_nodes_is_pygs_error():
    with pytest.raises(ValueError, match="expected size 9"):
        twins(LAYERS["SAGE"]())[1](X, EDGES, size=(9, 9))


@pytest.mark.parametrize(
    "options",
    [{}, REVERSED, {"fill_value": 0.5}, {"fill_value": "max"}, {"add_self_loops": False}, {"dropout": 0.5}],
    ids=str,
)
@pytest.mark.parametrize("shape", [(10,), (10, 2)], ids=str)
def test_edge_attributes_and_returned_attention(options, shape):
    models = twins(LAYERS["GAT"](edge_dim=len(shape), **options))
    assert_fused(models, X, EDGES, floats(*shape), return_attention_weights=True)
    assert_fused(models, X, EDGES)


def test_what_a_layer_returns_may_be_written_to():
    models = twins(LAYERS["GAT"]())
    models[1](X, EDGES, return_attention_weights=True)[1][0].zero_()
    assert_same(models, X, EDGES, return_attention_weights=True)


@pytest.mark.parametrize("aggr", ["max", "min", ["max", "min"]], ids=str)
def test_equal_messages_share_the_gradient(aggr):
    x = torch.tensor([0.0, 1, -1, 0])[torch.randint(4, (NODES, WIDTH), generator=torch.Generator().manual_seed(0))]
    assert_same(twins(LAYERS["SAGE"](aggr=aggr)), x.double().requires_grad_(), EDGES)


def sparse(layout):
    matrix = torch.sparse_coo_tensor(EDGES.flip(0), weights(False), (NODES, NODES), check_invariants=True).coalesce()
    return matrix.to_sparse(layout=layout)


# Each is a graph, and whether the layers fuse it.
GRAPHS = {
    "strided": lambda: (EDGES.t().contiguous().t(), True),
    "empty": lambda: (EDGES[:, :0], False),
    "only loops": lambda: (torch.tensor([[1], [1]]), True),
    "EdgeIndex": lambda: (pyg.EdgeIndex(EDGES), True),
    "sorted EdgeIndex": lambda: (pyg.EdgeIndex(EDGES, sparse_size=(NODES, NODES)).sort_by("col")[0], True),
    "COO": lambda: (sparse(torch.sparse_coo), False),
    "CSR": lambda: (sparse(torch.sparse_csr), False),
}


@pytest.mark.filterwarnings("ignore:Sparse|Converting sparse")
@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("kind", LAYERS)
def test_forms_of_graph(kind, graph):
    edges, fused = GRAPHS[graph]()
    assert_fused(twins(LAYERS[kind]()), X, edges, fused=fused)


@pytest.mark.parametrize("kind", LAYERS)
def test_int32_edges(kind):
    """PyG gets int64 edges, because PyTorch 2.11 gives its scatters a wrong gradient with int32 ones."""
    original, converted = twins(LAYERS[kind]())
    assert_close(outcome(converted, X, EDGES.int()), outcome(original, X, EDGES))
    assert is_fused(converted(X, EDGES.int()))


@pytest.mark.parametrize("kind", ["GCN", "LG", "SAGE", "GIN"])
def test_a_batch_of_signals_on_one_graph(kind):
    assert_fused(twins(LAYERS[kind]()), floats(2, NODES, WIDTH), EDGES, fused=False)


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "edge_update"])
@pytest.mark.parametrize("when", ["forward_pre", "forward"])
def test_a_hook_sees_its_step_until_it_is_removed(step, when):
    models, calls = twins(LAYERS["GAT"]()), []

    def hook(layer, inputs, *output):
        calls.append(layer)
        return output[0] * 2 if output else None

    handles = [getattr(model, f"register_{step}_{when}_hook")(hook) for model in models]
    assert_same(models, X, EDGES)
    assert set(calls) == set(models)
    for handle in handles:
        handle.remove()
    assert_fused(models, X, EDGES)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.aggr_module.register_forward_hook(lambda module, inputs, output: output * 2),
        lambda layer: setattr(layer, "message", lambda x_j: x_j * 2),
        lambda layer: setattr(layer, "propagate", lambda edge_index, x, size: x[0]),
    ],
)
def test_a_step_that_was_replaced_on_the_instance_runs(change):
    models = twins(LAYERS["SAGE"]())
    for model in models:
        change(model)
    assert_fused(models, X, EDGES, fused=False)


@pytest.mark.parametrize("kind", LAYERS)
def test_an_explainer_masks_the_messages_and_then_leaves(kind):
    from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

    models, mask = twins(LAYERS[kind]()), weights()
    for model in models:
        set_masks(model, mask, EDGES)
    assert_close(*(torch.autograd.grad(model(X, EDGES).square().sum(), mask) for model in models))
    for model in models:
        clear_masks(model)
    assert_fused(models, X, EDGES)


@pytest.mark.parametrize(("kind", "options"), [*((kind, {}) for kind in LAYERS), ("SAGE", {"aggr": "max"})], ids=str)
def test_second_gradients(kind, options):
    def of_a_penalty(model):
        gradient = torch.autograd.grad(model(X, EDGES).sin().sum(), X, create_graph=True)[0]
        return torch.autograd.grad(gradient.square().sum(), [X, *model.parameters()])

    assert_close(*map(of_a_penalty, twins(LAYERS[kind](**options))))


@pytest.mark.parametrize("kind", LAYERS)
def test_autocast(kind):
    with torch.autocast("cpu"):
        outcomes = [outcome(model.float(), X.float(), EDGES) for model in twins(LAYERS[kind]())]
    assert_close(*outcomes, rtol=0.1, atol=0.2)


@pytest.mark.parametrize("kind", LAYERS)
def test_checkpointing(kind):
    from torch.utils.checkpoint import checkpoint

    original, converted = twins(LAYERS[kind]())
    results = original(X, EDGES[:, 1:]), checkpoint(converted, X, EDGES[:, 1:], use_reentrant=False)
    assert_close(*(torch.autograd.grad(result.square().sum(), X) for result in results))


@pytest.mark.parametrize(("kind", "options"), [("wide GCN", {}), ("GAT", {}), ("SAGE", {"aggr": "max"})], ids=str)
def test_the_layers_compile_whole_and_stay_fused(kind, options):
    from torch._dynamo.backends.debugging import aot_eager

    def backend(graph, inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return aot_eager(graph, inputs)

    torch.compiler.reset()
    (original, converted), targets = twins(LAYERS[kind](**options)), []
    compiled = torch.compile(converted, fullgraph=True, backend=backend)
    assert_same((original, compiled), X, EDGES)
    assert "rowkit.aggregate.default" in targets
    with pytest.raises(IndexError, match=r"edge_index\[0, 1\] is 6"):
        compiled(X, EDGES + 2)


def test_transforms_and_export_use_pygs_code():
    original, converted = twins(LAYERS["SAGE"]())
    assert_close(*(torch.func.jacrev(model)(X, EDGES) for model in (original, converted)))
    assert "rowkit" not in " ".join(str(node.target) for node in torch.export.export(converted, (X, EDGES)).graph.nodes)


@pytest.mark.parametrize("kind", ["GCN", "GAT"])
def test_nothing_of_size_edges_by_width_is_saved(kind):
    layer = rt.convert(nn.GCNConv(WIDTH, 64) if kind == "GCN" else nn.GATConv(WIDTH, 32, heads=2))
    edges, sizes = torch.randint(NODES, (2, 1000)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):
        layer(X.float(), edges)
    assert max(sizes) <= 2 * (1000 + NODES)
