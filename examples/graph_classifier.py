"""Trains a GCN and a GAT to label the nodes of a citation graph such as Cora, and prints their test accuracy.

    python examples/graph_classifier.py cora.npz
    python examples/graph_classifier.py cora.npz --model gcn --seeds 1

The file is NumPy's, with these arrays:

    features              (nodes, words)    how often each paper has each word
    labels                (nodes,)          its class, counted from 0
    edges                 (2, citations)    pairs of nodes, in either direction or in both
    train, valid, test    (any,)            the nodes of each split, as ids or as a bool mask

The models and settings are those of Kipf and Welling (2017) and Velickovic et al. (2018). PyG is not needed.
"""

import argparse
import statistics
import sys
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

import rowkit.torch as rt

SPLITS = ("train", "valid", "test")
PATIENCE = 100  # epochs without a lower validation loss, after which training stops


class DataError(Exception):
    """The file does not hold a graph. The message says why."""


@dataclass
class Graph:
    words: rt.Edges  # from each word to the papers that have it
    word_weights: Tensor  # they sum to 1 for each paper
    citations: rt.Edges  # in both directions, and from each paper to itself
    labels: Tensor
    splits: dict[str, Tensor]

    @property
    def num_classes(self) -> int:
        return int(self.labels.max()) + 1


# ---- The models ----


def glorot(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))


def embed(graph: Graph, table: Tensor, dropout: float, training: bool) -> Tensor:
    """The product of the sparse features and `table`. It is an aggregation too, from words to papers."""
    return rt.ops.aggregate(table, graph.words, weights=functional.dropout(graph.word_weights, dropout, training))


class GCN(nn.Module):  # type: ignore[misc]
    EPOCHS, HIDDEN, DROPOUT = 200, 16, 0.5

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, edges = graph, graph.citations
        self.first, self.second = glorot(graph.words.num_sources, self.HIDDEN), glorot(self.HIDDEN, graph.num_classes)
        scales = rt.ops.segment_reduce(torch.ones(len(edges)), edges, edges.num_targets).rsqrt()
        self.weights = scales[edges.source] * scales[edges.target]

    def optimizer(self) -> torch.optim.Optimizer:
        return rt.optim.Adam([{"params": [self.first], "weight_decay": 5e-4}, {"params": [self.second]}], lr=0.01)

    def forward(self) -> Tensor:
        x = embed(self.graph, self.first, self.DROPOUT, self.training)
        x = rt.ops.aggregate(x, self.graph.citations, weights=self.weights).relu()
        x = functional.dropout(x, self.DROPOUT, self.training) @ self.second
        return rt.ops.aggregate(x, self.graph.citations, weights=self.weights)


class Attention(nn.Module):  # type: ignore[misc]
    """For each head, a mean of a node's neighbours, weighted by a softmax of scores that both ends give each edge."""

    def __init__(self, edges: rt.Edges, heads: int, width: int, dropout: float) -> None:
        super().__init__()
        self.edges, self.dropout = edges, nn.Dropout(dropout)
        self.of_source, self.of_target = glorot(heads, width), glorot(heads, width)
        self.bias = nn.Parameter(torch.zeros(heads * width))

    def forward(self, x: Tensor) -> Tensor:
        edges, x = self.edges, x.unflatten(1, self.of_source.shape)
        from_sources = rt.ops.gather((x * self.of_source).sum(-1), edges.source)
        from_targets = rt.ops.gather((x * self.of_target).sum(-1), edges.target)
        scores = functional.leaky_relu(from_sources + from_targets, 0.2)
        weights = self.dropout(rt.ops.segment_softmax(scores, edges, edges.num_targets))
        return rt.ops.aggregate(self.dropout(x), edges, weights=weights).flatten(1) + self.bias


class GAT(nn.Module):  # type: ignore[misc]
    EPOCHS, HEADS, WIDTH, DROPOUT = 1000, 8, 8, 0.6

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, hidden = graph, self.HEADS * self.WIDTH
        self.first, self.second = glorot(graph.words.num_sources, hidden), glorot(hidden, graph.num_classes)
        self.attend_first = Attention(graph.citations, self.HEADS, self.WIDTH, self.DROPOUT)
        self.attend_second = Attention(graph.citations, 1, graph.num_classes, self.DROPOUT)

    def optimizer(self) -> torch.optim.Optimizer:
        return rt.optim.Adam(self.parameters(), lr=0.005, weight_decay=5e-4)

    def forward(self) -> Tensor:
        x = functional.elu(self.attend_first(embed(self.graph, self.first, self.DROPOUT, self.training)))
        return self.attend_second(functional.dropout(x, self.DROPOUT, self.training) @ self.second)


MODELS: dict[str, type[GCN | GAT]] = {"gcn": GCN, "gat": GAT}


def train(name: str, graph: Graph, seed: int, epochs: int | None) -> float:
    """Return the test accuracy at the epoch that had the lowest validation loss."""
    torch.manual_seed(seed)
    model = MODELS[name](graph)
    optimizer = model.optimizer()

    def loss(scores: Tensor, split: str) -> Tensor:
        return functional.cross_entropy(scores[graph.splits[split]], graph.labels[graph.splits[split]])

    lowest, best_epoch, accuracy = float("inf"), 0, 0.0
    for epoch in tqdm(range(epochs or model.EPOCHS), f"{name.upper()}, seed {seed}", unit=" epochs", leave=False):
        optimizer.zero_grad()
        loss(model.train()(), "train").backward()
        optimizer.step()
        with torch.no_grad():
            scores = model.eval()()
        if (valid := loss(scores, "valid").item()) < lowest:
            is_right = scores.argmax(1) == graph.labels
            lowest, best_epoch, accuracy = valid, epoch, is_right[graph.splits["test"]].float().mean().item()
        elif epoch - best_epoch >= PATIENCE:
            break
    return accuracy


# ---- The file ----


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    names = "features", "labels", "edges", *SPLITS
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            if missing := [name for name in names if name not in stored]:
                raise DataError(f"it lacks {', '.join(missing)}, and has {', '.join(stored) or 'nothing'}")
            return {name: np.asarray(stored[name]) for name in names}
    except OSError as error:
        raise DataError(error.strerror or error) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"it is not an .npz file of plain arrays ({error})") from None


def read_ids(name: str, array: NDArray[Any], num_axes: int, limit: int) -> Tensor:
    if array.dtype.kind not in "iu" or array.ndim != num_axes:
        raise DataError(f"{name} must be {num_axes}-D integers, not {array.dtype} of shape {array.shape}")
    if len(bad := np.argwhere((array < 0) | (array >= limit))):
        raise DataError(f"{name}{bad[0].tolist()} is {array[tuple(bad[0])]}, outside [0, {limit})")
    return torch.from_numpy(array.astype(np.int64))


def read_split(name: str, array: NDArray[Any], num_nodes: int) -> Tensor:
    nodes = np.flatnonzero(array) if array.dtype == bool and array.shape == (num_nodes,) else array
    if not nodes.size:
        raise DataError(f"{name} has no nodes")
    return read_ids(name, nodes, 1, num_nodes)


def read_graph(path: Path) -> Graph:
    arrays = read_arrays(path)
    features = arrays["features"]
    if features.ndim != 2 or features.dtype.kind not in "biuf" or not (np.isfinite(features) & (features >= 0)).all():
        raise DataError("features must be a matrix of finite numbers, none of them negative")
    num_nodes, num_words = features.shape
    labels = read_ids("labels", arrays["labels"], 1, num_nodes)
    if len(labels) != num_nodes:
        raise DataError(f"there are {len(labels)} labels for {num_nodes} rows of features")
    edges = read_ids("edges", arrays["edges"], 2, num_nodes)
    if len(edges) != 2:
        raise DataError(f"edges must have 2 rows, not {len(edges)}; transpose a list of pairs")
    splits = {name: read_split(name, arrays[name], num_nodes) for name in SPLITS}

    counts = torch.from_numpy(features.astype(np.float32))
    papers, words = counts.nonzero().T
    source, target = torch.cat([edges, edges.flip(0), torch.arange(num_nodes).expand(2, -1)], 1)
    distinct = rt.ops.unique(target * num_nodes + source)
    return Graph(
        words=rt.Edges(words, papers, num_words, num_nodes),
        word_weights=counts[papers, words] / counts.sum(1)[papers],
        citations=rt.Edges(distinct % num_nodes, distinct // num_nodes, num_nodes),
        labels=labels,
        splits=splits,
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="an .npz file")
    parser.add_argument("--model", choices=MODELS, help="train only this one")
    parser.add_argument("--seeds", type=int, default=5, help="how many times to train each model (default: 5)")
    parser.add_argument("--epochs", type=int, help="the most epochs of a run (default: 200 for GCN, 1000 for GAT)")
    args = parser.parse_args(arguments)
    if args.seeds < 1 or (args.epochs is not None and args.epochs < 1):
        parser.error("--seeds and --epochs must be at least 1")
    try:
        graph = read_graph(args.path)
    except DataError as error:
        sys.exit(f"error: {args.path}: {error}")

    num_nodes = len(graph.labels)
    print(f"{num_nodes:,} nodes, {(len(graph.citations) - num_nodes) // 2:,} links, {graph.num_classes} classes")
    for name in [args.model] if args.model else MODELS:
        accuracies = [train(name, graph, seed, args.epochs) for seed in range(args.seeds)]
        runs = ", ".join(f"{accuracy:.1%}" for accuracy in accuracies)
        print(f"{name.upper()}: mean test accuracy {statistics.mean(accuracies):.1%} ({runs})", flush=True)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
