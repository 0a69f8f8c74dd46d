"""A step of matrix factorisation with the BPR loss (Rendle et al., 2009), as it is and after the two-line change.

The gradients are dense, as PyTorch's are by default, so Adam updates every row. Every spelling returns the two tables.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import rowkit.torch as rt
from bench.case import Case, Function
from bench.data import Source
from bench.libraries import ROWKIT_TORCH, TORCH, spell_step
from bench.programs.lightgcn import LEARNING_RATE, NUM_BATCHES, TOLERANCE
from bench.reference import checked_by_first_peer


def case(source: Source, num_users: int, num_items: int, width: int, batch_size: int) -> Case:
    starts = [source.values((rows, width)) / 8 for rows in (num_users, num_items)]
    users = source.id_sets(NUM_BATCHES, (batch_size,), num_users, "zipf")
    liked = source.id_sets(NUM_BATCHES, (batch_size,), num_items, "zipf")
    others = source.id_sets(NUM_BATCHES, (batch_size,), num_items)
    fused = partial(_step, lambda model: model, partial(torch.optim.Adam, fused=True))
    theirs = spell_step(TORCH, "fused Adam", fused, *starts)
    ours = spell_step(ROWKIT_TORCH, "convert", partial(_step, rt.convert, rt.optim.Adam), *starts)
    return checked_by_first_peer(list(zip(users, liked, others, strict=True)), ours, [theirs], tolerance=TOLERANCE)


def _step(convert: Function, make_optimizer: Function, *starts: Any) -> Function:
    layers = (torch.nn.Embedding.from_pretrained(start.clone(), freeze=False) for start in starts)
    model = convert(torch.nn.ModuleList(layers))
    user_table, item_table = model
    optimizer = make_optimizer(model.parameters(), lr=LEARNING_RATE)
    tables = [table.detach() for table in model.parameters()]

    def train(users: Any, *items: Any) -> list[Any]:
        optimizer.zero_grad()
        # One lookup for both makes one dense gradient.
        liked, others = item_table(torch.stack(items))
        F.softplus((user_table(users) * (others - liked)).sum(-1)).mean().backward()
        optimizer.step()
        return tables

    return train
