"""A small model in two forms, sharded and plain PyTorch, and batches that each rank takes a share of."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import rowkit.torch as rkt

NUM_USERS = 23
NUM_TAGS = 5  # the last of four ranks has none
WIDTH = 4


def place():
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


class Model(torch.nn.Module):
    def __init__(self, seed=1, mode="mean", dtype=None):
        super().__init__()
        torch.manual_seed(seed)
        self.users = rkt.ShardedEmbedding(NUM_USERS, WIDTH, seed=seed, dtype=dtype)
        self.tags = rkt.ShardedEmbeddingBag(NUM_TAGS, WIDTH, mode=mode, seed=seed + 1, dtype=dtype)
        self.head = torch.nn.Linear(2 * WIDTH, 1)

    def forward(self, users, tags, offsets):
        return self.head(torch.cat([self.users(users), self.tags(tags, offsets)], 1).float()).squeeze(1)


def unsharded(model, sparse=False):
    """`model` with PyTorch's own layers."""
    plain = Model(mode=model.tags.mode)
    plain.users = torch.nn.Embedding.from_pretrained(model.users.full_weight(), freeze=False, sparse=sparse)
    plain.tags = torch.nn.EmbeddingBag.from_pretrained(
        model.tags.full_weight(), freeze=False, mode=model.tags.mode, sparse=sparse
    )
    plain.head.load_state_dict(model.head.state_dict())
    return plain


def parallel(model):
    return DistributedDataParallel(rkt.exclude_sharded_from_ddp(model)) if dist.is_initialized() else model


def batch(step, rank, size):
    """A rank's share of 12 examples. Shares are uneven, and in every other step one rank has them all."""
    generator = torch.Generator().manual_seed(step)
    users, lengths = torch.randint(NUM_USERS, (12,), generator=generator), torch.randint(4, (12,), generator=generator)
    tags, targets = torch.randint(NUM_TAGS, (12, 3), generator=generator), torch.randn(12, generator=generator)
    owners = torch.randint(size, (12,), generator=generator) if step % 2 else torch.full((12,), step // 2 % size)
    users, lengths, tags, targets = (each[owners == rank] for each in (users, lengths, tags, targets))
    return (users, tags[torch.arange(3) < lengths[:, None]], lengths.cumsum(0) - lengths), targets


def loss_of(model, step, rank, size):
    """A loss whose mean over the ranks is the whole batch's."""
    inputs, targets = batch(step, rank, size)
    return (model(*inputs) - targets).square().sum() * size / 12


def train(model, optimizers, steps, *, alone=False):
    wrapped, share = (model, (0, 1)) if alone else (parallel(model), place())
    for step in steps:
        model.zero_grad()
        loss_of(wrapped, step, *share).backward()
        for optimizer in optimizers:
            optimizer.step()


def weights(model):
    """Every parameter, whole."""
    tables = [getattr(layer, "full_weight", layer.weight.detach)() for layer in (model.users, model.tags)]
    return [*tables, model.head.weight.detach().clone(), model.head.bias.detach().clone()]


def assert_equal(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)
