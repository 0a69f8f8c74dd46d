"""Compares a converted PyTorch Geometric model with the original. Importing this skips a test file that lacks PyG."""

import copy

import pytest

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
if not hasattr(torch.jit, "script"):
    pytest.skip("PyG needs a PyTorch that has torch.jit.script", allow_module_level=True)
pyg = pytest.importorskip("torch_geometric")

# PyG generates a class's `propagate` from its first instance, and leaves out the sparse product if that cannot use it.
pyg.nn.SAGEConv(1, 1)

# Node 5 has no edge. There are repeated edges, and self loops.
EDGES = torch.tensor([[0, 4, 4, 1, 2, 2, 0, 3, 3, 1], [2, 0, 0, 2, 2, 1, 3, 3, 1, 4]])
NODES, WIDTH = 6, 4


def floats(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


def weights(requires_grad=True):
    return floats(EDGES.shape[1]).detach().abs().requires_grad_(requires_grad)


def twins(model):
    """Return a model with no parameter left at zero, and a converted copy."""
    model = model.double()
    for parameter in model.parameters():
        if not torch.nn.parameter.is_lazy(parameter):
            torch.nn.init.uniform_(parameter, -1, 1)
    return model, rt.convert(copy.deepcopy(model))


def _differentiable(tree):
    leaves = torch.utils._pytree.tree_leaves(tree)
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.requires_grad]


def outcome(model, *args, **kwargs):
    """A call's results, and the gradients of its arguments and parameters. Dropout draws the same numbers each time."""
    torch.manual_seed(0)
    results = model(*args, **kwargs)
    loss = sum((result + 1).sin().sum() for result in _differentiable(results))
    variables = _differentiable([args, kwargs, list(model.parameters())])
    # With cached=True, PyG keeps the graph of the weights' normalisation for later calls.
    is_kept = getattr(model, "cached", False)
    return results, torch.autograd.grad(loss, variables, materialize_grads=True, retain_graph=is_kept)


def assert_same(models, *args, **kwargs):
    original, converted = models
    torch.testing.assert_close(outcome(converted, *args, **kwargs), outcome(original, *args, **kwargs))


def steps_of(result):
    """The names of the nodes of autograd's graph that lead to `result`."""
    nodes, pending = set(), [result.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [source for source, _ in node.next_functions]
    return {node.name().removesuffix("Backward") for node in nodes}


def is_fused(result):
    """Whether `result` came from a layer that gathered no messages."""
    steps = steps_of(result)
    return bool(steps & {"RowkitAggregate", "_SharedTies"}) and not steps & {"RowkitGather", "IndexSelectBackward0"}
