"""Any MessagePassing layer can be converted, and stays what PyG and its tools expect."""

import copy
import inspect
import pickle

import pytest
from support import run_script
from support.pyg import EDGES, NODES, WIDTH, assert_same, floats, is_fused, pyg, rt, steps_of, torch, twins

nn, X = pyg.nn, floats(NODES, WIDTH)
SORTED = pyg.utils.sort_edge_index(EDGES, sort_by_row=False)


class Differences(nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return (x_j - x_i).tanh()


class OwnPropagate(Differences):
    def propagate(self, edge_index, size=None, **kwargs):
        return 3 * nn.MessagePassing.propagate(self, edge_index, size, **kwargs)


class DoubledGCN(nn.GCNConv):
    def message(self, x_j, edge_weight):
        return 2 * super().message(x_j, edge_weight)


LAYERS = {
    **{f"own {aggr}": lambda a=aggr: Differences(a) for aggr in ("add", "mean", "max", "min", "std", "softmax")},
    "own, reversed": lambda: Differences(flow="target_to_source"),
    "own propagate": OwnPropagate,
    "subclass of a fused layer": lambda: DoubledGCN(WIDTH, 3),
    "GATv2": lambda: nn.GATv2Conv(WIDTH, 3, heads=2),
    "Transformer": lambda: nn.TransformerConv(WIDTH, 3, heads=2),
    "Cheb": lambda: nn.ChebConv(WIDTH, 3, K=3),
    "EdgeConv": lambda: nn.EdgeConv(torch.nn.Linear(2 * WIDTH, 3)),
    "PNA": lambda: nn.PNAConv(WIDTH, 4, ["mean", "max", "std"], ["identity"], torch.tensor([1, 2, 3]), towers=2),
    "several": lambda: Differences(["sum", "var", "min"]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_any_layer_gets_rowkits_gathers_and_reductions(name):
    models = twins(LAYERS[name]())
    assert_same(models, X, EDGES)
    steps = steps_of(models[1](X, EDGES))
    assert "RowkitGather" in steps and steps & {"RowkitSegmentReduce", "_SharedTies"}


@pytest.mark.parametrize("make", [lambda: nn.GCNConv(WIDTH, 3), LAYERS["PNA"], LAYERS["own max"]])
def test_revert_gives_back_pygs_own_layers(make, sorts):
    plain, converted = twins(make())
    converted(X, EDGES)
    rt.revert(converted)
    assert list(map(type, converted.modules())) == list(map(type, plain.modules()))
    assert not any(sort() for sort in sorts)
    assert not any("Rowkit" in step for step in steps_of(converted(X, EDGES)))
    assert torch.equal(converted(X, EDGES), plain(X, EDGES))
    assert b"rowkit" not in pickle.dumps(converted)
    assert_same((plain, rt.convert(converted)), X, EDGES)


@pytest.mark.parametrize("aggr", ["mean", "max"])
def test_nodes_on_a_later_axis_and_a_sorted_edge_index(aggr):
    models, x = twins(Differences(aggr, node_dim=1)), floats(2, NODES, 3)
    assert_same(models, x, pyg.EdgeIndex(SORTED, sort_order="col", sparse_size=(NODES, NODES)))
    assert models[1](x, EDGES).is_contiguous()


@pytest.mark.parametrize("aggr", ["mul", "median", "lstm"])
def test_other_aggregations_stay_pygs(aggr):
    assert_same(twins(nn.SAGEConv(WIDTH, 3, aggr=aggr)), X, SORTED)


def test_integer_messages_stay_pygs():
    x = torch.arange(NODES)[:, None]
    torch.testing.assert_close(*(model(x, EDGES) for model in twins(nn.SimpleConv("mean"))))


def test_conversion_changes_nothing_that_can_be_seen_and_nothing_global():
    original, converted = twins(nn.models.GAT(WIDTH, 4, num_layers=2))
    classes = [type(module) for module in converted.modules()]
    assert rt.convert(converted) is converted
    assert [type(module) for module in converted.modules()] == classes
    assert repr(converted.convs) == repr(original.convs)
    torch.testing.assert_close(converted.state_dict(), original.state_dict())
    layer = converted.convs[0]
    assert isinstance(layer, nn.GATConv)
    assert inspect.signature(layer.forward) == inspect.signature(original.convs[0].forward)
    assert not [step for step in steps_of(original(X, EDGES)) if "Rowkit" in step]


@pytest.mark.parametrize("name", ["own propagate", "subclass of a fused layer", "GATv2"])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_is_converted_too(name, clone):
    original, converted = twins(LAYERS[name]())
    assert type(clone(converted)) is type(converted)
    assert_same((original, clone(converted)), X, EDGES)


def test_a_converted_class_can_be_instantiated():
    layer = type(rt.convert(nn.GCNConv(1, 1)))(WIDTH, 3).double()
    assert is_fused(pickle.loads(pickle.dumps(layer))(X, EDGES))


def test_a_pickle_opens_in_a_new_process_which_imports_pyg_only_for_it(tmp_path):
    model = twins(
        nn.Sequential("x, edges", [(nn.GATConv(WIDTH, 3), "x, edges -> x"), (nn.GraphConv(3, 2), "x, edges -> x")])
    )[1]
    torch.save((list(model.children()), X, EDGES, model(X, EDGES)), tmp_path / "model.pt")
    script = f"""
import sys, torch, rowkit.torch as rt
rt.convert(torch.nn.Embedding(2, 2))
print("torch_geometric" in sys.modules)
(first, second), x, edges, expected = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False)
print(torch.equal(second(first(x, edges), edges), expected), type(first).__module__.split(".")[0])
"""
    assert run_script(script).split() == ["False", "True", "rowkit"]


def test_a_layer_with_options_from_another_release_is_not_fused(monkeypatch):
    from rowkit.torch._pyg.fused import methods_for

    assert methods_for(nn.LGConv) is not None
    monkeypatch.setattr(nn.LGConv, "__init__", lambda self, normalize=True, power=0.5, **kwargs: None)
    assert methods_for(nn.LGConv) is None


class TwoLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.SAGEConv((-1, -1), 3), nn.GATConv((-1, -1), 2, add_self_loops=False)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


@pytest.mark.parametrize("convert_first", [False, True])
def test_a_lazy_heterogeneous_model(convert_first):
    nodes = {"user": X, "item": floats(5, 2)}
    edges = {
        ("user", "buys", "item"): EDGES,
        ("item", "sells", "user"): EDGES.flip(0),
        ("user", "knows", "user"): EDGES,
    }
    metadata = list(nodes), list(edges)
    converted = (
        nn.to_hetero(rt.convert(TwoLayers()), metadata)
        if convert_first
        else rt.convert(nn.to_hetero(TwoLayers(), metadata))
    )
    models = nn.to_hetero(TwoLayers(), metadata).double(), converted.double()
    for model in models:
        model(nodes, edges)
    converted.load_state_dict(models[0].state_dict())
    assert_same(models, nodes, edges)
    assert is_fused(converted(nodes, edges)["user"])


@pytest.mark.parametrize("row", [0, 1])
@pytest.mark.parametrize("node", [NODES, -1])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GCNConv(WIDTH, 3),
        lambda: nn.GATConv(WIDTH, 3, flow="target_to_source"),
        lambda: nn.SAGEConv(WIDTH, 3, aggr=["mean", "max"]),
        *(LAYERS[name] for name in ("own add", "subclass of a fused layer", "GATv2")),
    ],
)
def test_a_bad_edge_is_named_by_its_position_before_self_loops_moved(make, node, row):
    models, edges = twins(make()), EDGES.clone()
    edges[row, 8] = node
    message = rf"{type(models[0]).__name__}: edge_index\[{row}, 8\] is {node}, outside \[0, {NODES}\)"
    with pytest.raises(IndexError, match=message):
        models[1](X, edges)
    assert_same(models, X, EDGES)


@pytest.mark.parametrize("aggr", ["mean", "std"])
def test_each_side_of_a_bipartite_graph_has_its_own_bound(aggr):
    with pytest.raises(IndexError, match=r"edge_index\[1, 9\] is 4, outside \[0, 4\)"):
        twins(nn.SAGEConv(WIDTH, 3, aggr=aggr))[1]((X, X[:4]), EDGES)


def test_other_errors_pass_through():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        twins(nn.GATv2Conv(WIDTH + 1, 3))[1](X, EDGES)
