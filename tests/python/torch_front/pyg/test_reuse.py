"""Layers share what they derive from a graph, for exactly as long as its contents stay the same."""

import gc
import weakref

import pytest
from support.pyg import EDGES, NODES, WIDTH, assert_same, floats, pyg, torch, twins, weights

nn, X = pyg.nn, floats(NODES, WIDTH)


@pytest.fixture(autouse=True, scope="module")
def _no_graphs_of_other_tests():
    gc.collect()


def test_the_layers_of_a_model_share_one_sort_across_calls_and_copies(sorts):
    models = twins(nn.models.GCN(WIDTH, 3, num_layers=3))
    for edges in (EDGES, EDGES, EDGES.clone(), EDGES.int()):
        assert_same(models, X, edges)
    assert len(sorts) == 1


def test_two_graphs_may_alternate(sorts):
    models = twins(nn.GATConv(WIDTH, 3))
    for edges in (EDGES, EDGES.flip(0)) * 2:
        assert_same(models, X, edges)
    assert len(sorts) == 2


@pytest.mark.parametrize("view", [lambda tensor: tensor, lambda tensor: tensor.data, torch.Tensor.numpy])
def test_any_write_to_edges_or_weights_is_noticed(view):
    models, edges, constant = twins(nn.GCNConv(WIDTH, 3)), EDGES.clone(), weights(False)
    assert_same(models, X, edges, constant)
    view(edges)[1, -1] = 5
    assert_same(models, X, edges, constant)
    view(constant)[-1] = 7
    assert_same(models, X, edges, constant)
    assert_same(models, X, edges)


def test_layers_with_other_options_or_nodes_do_not_get_each_others_edges():
    options = [{}, {"improved": True}, {"add_self_loops": False}, {"flow": "target_to_source"}, {"normalize": False}]
    pairs = [twins(nn.GCNConv(WIDTH, 3, **each)) for each in options]
    for x in (X, floats(NODES + 1, WIDTH)):
        for models in pairs:
            assert_same(models, x, EDGES, weights(False))
    for dtype in (torch.float64, torch.float32):
        assert_same([model.to(dtype) for model in pairs[0]], X.to(dtype), EDGES)


def test_a_write_between_the_passes_does_not_change_the_gradient():
    original, converted = twins(nn.GCNConv(WIDTH, 3))
    edges = EDGES.clone()
    results = original(X, EDGES), converted(X, edges)
    edges.numpy().fill(0)
    torch.testing.assert_close(*(torch.autograd.grad(result.square().sum(), X) for result in results))


def test_a_graph_first_seen_during_inference_can_be_trained_on():
    models, constant = twins(nn.GCNConv(WIDTH, 3)), weights(False)
    with torch.inference_mode():
        models[1](X, EDGES.clone(), constant.clone())
    assert_same(models, X, EDGES, constant)


def test_old_batches_are_released_and_so_is_a_dropped_layer(sorts):
    layer = twins(nn.SAGEConv(WIDTH, 3))[1]
    for length in range(1, 7):
        layer(X, EDGES[:, :length])
    assert [edges() is not None for edges in sorts] == [False] * 4 + [True] * 2
    dropped = weakref.ref(layer)
    del layer
    assert [reference() for reference in (dropped, *sorts)] == [None] * 7
