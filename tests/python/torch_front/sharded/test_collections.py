"""A collection of sharded and replicated tables trains as one process does, and resumes on any number of ranks."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.utils.checkpoint import checkpoint
from torch_front.sharded.cluster import on_ranks, run
from torch_front.sharded.models import NUM_TAGS, NUM_USERS, assert_equal, batch, loss_of, parallel, place

import rowkit.torch as rkt

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")

FEATURES = {"user": "users", "group": "groups", "tags": "tags", "friend": "users", "topics": "topics"}


class Clicks(torch.nn.Module):
    def __init__(self, seed=1):
        super().__init__()
        torch.manual_seed(seed)
        tables = {
            "users": rkt.ShardedEmbedding(NUM_USERS, 4, seed=seed),
            "groups": torch.nn.Embedding(3, 2),
            "tags": rkt.ShardedEmbeddingBag(NUM_TAGS, 3, seed=seed + 1),
            "topics": torch.nn.EmbeddingBag(NUM_TAGS, 2, mode="sum", sparse=True),
        }
        self.tables, self.head = rkt.EmbeddingCollection(tables, FEATURES), torch.nn.Linear(15, 1)

    def forward(self, users, tags, offsets):
        arguments = users, users % 3, (tags, offsets), users // 2, (tags, offsets)
        return self.head(self.tables(dict(zip(FEATURES, arguments, strict=True)))).squeeze(1)


def unsharded():
    model = Clicks()
    users, tags = model.tables["users"].full_weight(), model.tables["tags"].full_weight()
    model.tables["users"] = torch.nn.Embedding.from_pretrained(users, freeze=False)
    model.tables["tags"] = torch.nn.EmbeddingBag.from_pretrained(tags, freeze=False)
    return model


def with_optimizer(model):
    return model, rkt.optim.Adagrad(model.parameters(), lr=0.1)


def train(model, optimizer, steps, *, alone=False):
    """The norms before clipping, and then every parameter, whole."""
    (wrapped, share), norms = (model, (0, 1)) if alone else (parallel(model), place()), []
    for step in steps:
        optimizer.zero_grad()
        loss_of(wrapped, step, *share).backward()
        norms.append(rkt.clip_grad_norm_(model.parameters(), 0.5))
        optimizer.step()
    tables = [getattr(layer, "full_weight", layer.weight.detach)() for layer in model.tables.values()]
    return torch.cat([each.flatten() for each in (*norms, *tables, model.head.weight)]).tolist()


@on_ranks(2, 4)
def test_clipped_training_under_ddp_equals_that_of_one_process():
    want = train(*with_optimizer(unsharded()), range(10), alone=True)
    assert min(want[:10]) > 0.5
    assert train(*with_optimizer(Clicks()), range(10)) == pytest.approx(want, abs=1e-4)


@on_ranks(2)
def test_compiling_or_recomputing_the_model_changes_no_gradient():
    model, (inputs, _) = Clicks(), batch(1, *place())

    def gradients(forward):
        return [each.to_dense() for each in torch.autograd.grad(forward(*inputs).square().sum(), model.parameters())]

    want, compiled = gradients(model), torch.compile(model, backend="eager")
    for _ in range(3):
        assert_equal(gradients(compiled), want)
        assert_equal(gradients(lambda *inputs: checkpoint(model, *inputs, use_reentrant=False)), want)


@on_ranks(2)
def test_a_bad_id_for_a_replicated_member_raises_on_every_rank():
    tables, ids = Clicks().tables, torch.zeros(2, len(FEATURES), dtype=torch.int64)
    want = tables(ids)
    with pytest.raises(IndexError, match=r"'group'.* is 3"):
        tables(ids + 3 * place()[0])
    assert_equal(tables(ids), want)


def save_midway(folder):
    model, optimizer = with_optimizer(Clicks())
    train(model, optimizer, range(3))
    rkt.save_sharded(folder / "rowkit", model, optimizer)
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    dcp.save(state, checkpoint_id=folder / "torch")
    return train(model, optimizer, range(3, 6))


def resume(folder):
    first, second = with_optimizer(Clicks(seed=8)), with_optimizer(Clicks(seed=9))
    rkt.load_sharded(folder / "rowkit", *first)
    state = dict(zip(("model", "optimizer"), get_state_dict(*second), strict=True))
    dcp.load(state, checkpoint_id=folder / "torch")
    set_state_dict(*second, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    return [train(*each, range(3, 6)) for each in (first, second)]


def test_both_kinds_of_checkpoint_resume_on_any_number_of_ranks(tmp_path):
    want = run(2, save_midway, folder=tmp_path)[0]
    assert run(2, resume, folder=tmp_path) == [[want, want]] * 2
    assert run(3, resume, folder=tmp_path) == [[pytest.approx(want, abs=1e-4)] * 2] * 3
