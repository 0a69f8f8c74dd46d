"""A model with every kind of state, and its inputs."""

import torch
from torch import nn

import rowkit as rk
import rowkit.torch as rt


class Shop(nn.Module):
    def __init__(self, seed=0, keyed=True):
        super().__init__()
        torch.manual_seed(seed)
        tables = {"goods": nn.Embedding(20, 5, padding_idx=0), "tags": nn.EmbeddingBag(30, 3, padding_idx=2)}
        if keyed:
            tables["users"] = rt.KeyedEmbedding(4, std=1.0, seed=seed)
        self.tables, width = rt.EmbeddingCollection(tables), 12 if keyed else 8
        self.words = nn.Embedding(10, width)
        self.norm, self.head = nn.BatchNorm1d(width), nn.Linear(width, 10, bias=False)
        self.head.weight = self.words.weight

    def forward(self, ids):
        return self.head(self.norm(self.tables(ids[:, : len(self.tables)]) + self.words(ids[:, 3])))


def batch(step=0):
    return torch.randint(10, (6, 4), generator=torch.Generator().manual_seed(step))


def train(model, optimizer, steps):
    for step in steps:
        model.train()(batch(step)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


def trained(seed=0, keyed=True):
    model = Shop(seed, keyed)
    return train(model, rt.optim.SGD(model.parameters(), lr=0.1), range(2))


def dequantized(weight, bits=8):
    return torch.from_dlpack(rk.quantize(weight.detach(), bits).dequantize())


def assert_same(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)
