"""What the graph programs share: a random graph, and PyTorch's fastest ways to multiply by its weighted matrix."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from bench.case import Function
from bench.data import Array, Source

# The chance of the k-th most popular node falls as this power of k, so the busiest have thousands of edges.
POPULARITY_EXPONENT = 0.5


@dataclass(frozen=True)
class Graph:
    """`edge_index` has a row of sources and a row of targets, as in PyTorch Geometric. It is on the host."""

    edge_index: Array
    num_nodes: int
    place: Callable[[Array], Array]  # copies an array to the device that the program runs on

    def normalised_weights(self) -> Array:
        """For each edge, 1 over the root of the product of its ends' degrees."""
        source, target = self.edge_index
        degrees = np.bincount(target, minlength=self.num_nodes)
        return self.place(((degrees[source] * degrees[target]) ** -0.5).astype(np.float32))

    def with_self_loops(self) -> "Graph":
        loops = np.tile(np.arange(self.num_nodes), (2, 1))
        return Graph(np.hstack([self.edge_index, loops]), self.num_nodes, self.place)


def undirected(source: Source, num_edges: int, firsts: range, seconds: range) -> Graph:
    """Joins nodes of the first range to nodes of the second, both ways, with no loop and no edge twice.

    The edges are ordered by source, as PyTorch Geometric's `to_undirected` leaves them.
    """
    rng, num_nodes = np.random.default_rng(0), max(firsts.stop, seconds.stop)

    def draw(nodes: range) -> Array:
        chances = np.arange(1, len(nodes) + 1) ** -POPULARITY_EXPONENT
        return rng.choice(rng.permutation(nodes), num_edges // 2, p=chances / chances.sum())

    first, second = draw(firsts), draw(seconds)
    codes = np.unique(np.concatenate([first * num_nodes + second, second * num_nodes + first]))
    edge_index = np.stack(np.divmod(codes, num_nodes))
    return Graph(edge_index[:, edge_index[0] != edge_index[1]], num_nodes, source.place)


def torch_matrix(graph: Graph) -> Any:
    """The normalised matrix, as CSR with 32-bit indices. It is symmetric, and so serves as its own transpose."""
    ends, weights = torch.as_tensor(graph.place(graph.edge_index)), torch.as_tensor(graph.normalised_weights())
    size = graph.num_nodes, graph.num_nodes
    with warnings.catch_warnings(action="ignore"):  # CSR is called a beta feature
        matrix = torch.sparse_coo_tensor(ends, weights, size).coalesce().to_sparse_csr()
        return torch.sparse_csr_tensor(matrix.crow_indices().int(), matrix.col_indices().int(), matrix.values(), size)


def by_sparse_mm(graph: Graph) -> Function:
    """Multiplies by the matrix, and leaves the backward pass to PyTorch."""
    matrix = torch_matrix(graph)
    return lambda x: torch.sparse.mm(matrix, x)


def by_cached_transpose(graph: Graph) -> Function:
    multiply = by_sparse_mm(graph)
    return lambda x: _SymmetricMap.apply(multiply, x)


def by_bags(graph: Graph) -> Function:
    matrix = torch_matrix(graph)
    ids, offsets, weights = matrix.col_indices(), matrix.crow_indices(), matrix.values()

    def multiply(x: Any) -> Any:
        # A table that requires no gradient lets the bag skip what its own backward pass would need.
        table = x.detach().contiguous()
        return F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True)

    return lambda x: _SymmetricMap.apply(multiply, x)


class _SymmetricMap(torch.autograd.Function):  # type: ignore[misc]
    """A linear function that is its own backward pass."""

    @staticmethod
    def forward(ctx: Any, multiply: Function, x: Any) -> Any:
        ctx.multiply = multiply
        return multiply(x)

    @staticmethod
    def backward(ctx: Any, dout: Any) -> tuple[None, Any]:
        return None, ctx.multiply(dout)


BAGS, SPARSE_MM, CACHED_TRANSPOSE = "embedding_bag by hand", "sparse.mm", "sparse.mm(cached transpose)"
# Each takes a graph, and returns the differentiable product with its matrix.
TORCH_PRODUCTS = {BAGS: by_bags, SPARSE_MM: by_sparse_mm, CACHED_TRANSPOSE: by_cached_transpose}
