"""Ranks train as one process does. Every test has uneven and empty batches, and dense layers under DDP."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.utils import clip_grad_norm_, clip_grads_with_norm_, get_total_norm
from torch_front.sharded.cluster import on_ranks
from torch_front.sharded.models import Model, assert_equal, loss_of, parallel, place, train, unsharded, weights

import rowkit.torch as rkt


@on_ranks(1, 2, 3, 4)
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_training_equals_that_of_plain_pytorch(mode):
    for name in ("SGD", "Adagrad"):
        model = Model(mode=mode)
        plain, before = unsharded(model), weights(model)
        train(model, [getattr(rkt.optim, name)(model.parameters(), lr=0.1)], range(6))
        train(plain, [getattr(torch.optim, name)(plain.parameters(), lr=0.1)], range(6), alone=True)
        torch.testing.assert_close(weights(model), weights(plain))
        assert not any(map(torch.allclose, weights(model), before))


@on_ranks(4)
@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"momentum": 0.9}), ("Adam", {}), ("AdamW", {"weight_decay": 0.1}), ("FTRL", {})]
)
def test_optimizers_with_state_train_as_in_one_process(name, options):
    model = Model()
    plain = unsharded(model, sparse=True)
    train(model, [getattr(rkt.optim, name)(model.parameters(), lr=0.05, **options)], range(6))
    train(plain, [getattr(rkt.optim, name)(plain.parameters(), lr=0.05, **options)], range(6), alone=True)
    torch.testing.assert_close(weights(model), weights(plain))


@on_ranks(2)
def test_a_step_counts_on_a_rank_whose_rows_nobody_read():
    layer = rkt.ShardedEmbedding(4, 2)
    plain = torch.nn.Embedding.from_pretrained(layer.full_weight(), freeze=False, sparse=True)
    for each in (layer, plain):
        optimizer = rkt.optim.Adam(each.parameters(), lr=0.1)
        for row in (0, 0, 3):
            optimizer.zero_grad()
            each(torch.tensor([row])).sum().backward()
            optimizer.step()
    torch.testing.assert_close(layer.full_weight(), plain.weight.detach())


@on_ranks(1, 4)
def test_accumulated_gradients_are_clipped_by_the_norm_of_the_whole_model():
    model = Model()
    plain, wrapped = unsharded(model), parallel(model)
    with wrapped.no_sync():
        loss_of(wrapped, 0, *place()).backward()
    loss_of(wrapped, 1, *place()).backward()
    (loss_of(plain, 0, 0, 1) + loss_of(plain, 1, 0, 1)).backward()
    want = torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.1)
    assert want > 1
    torch.testing.assert_close(rkt.clip_grad_norm_(model.parameters(), 0.1), want)
    rkt.optim.SGD(model.parameters(), lr=1.0).step()
    torch.optim.SGD(plain.parameters(), lr=1.0).step()
    torch.testing.assert_close(weights(model), weights(plain))


@on_ranks(2)
def test_gradients_of_several_calls_add_up():
    # On the CPU, PyTorch cannot add two sparse tensors of float16.
    for dtype in (torch.float32, torch.bfloat16):
        layer = rkt.ShardedEmbedding(2, 1, dtype=dtype)
        (layer(torch.tensor([0, 1])) + layer(torch.tensor([0, 0]))).sum().backward()
        layer(torch.tensor([1])).sum().backward()
        assert layer.weight.grad.float().to_dense().item() == [3, 2][dist.get_rank()]


@on_ranks(2)
def test_pytorchs_clipping_by_norm_is_refused_before_it_changes_a_gradient():
    model = Model()
    loss_of(parallel(model), 1, *place()).backward()
    model.tags.weight.grad = model.tags.weight.grad.to_dense()
    before = copy.deepcopy([param.grad for param in model.parameters()])
    for table in (model.users.weight, model.tags.weight):
        for foreach in (None, False, True):
            with pytest.raises(RuntimeError, match=r"rowkit\.torch\.clip_grad_norm_"):
                clip_grad_norm_([model.head.weight, table], 0.01, foreach=foreach)
        for gradient in (table.grad, table.grad.detach(), table.grad.data):
            with pytest.raises(RuntimeError, match=r"rowkit\.torch\.clip_grad_norm_"):
                get_total_norm([gradient])
    assert_equal([param.grad for param in model.parameters()], before)

    norm = rkt.clip_grad_norm_(model.parameters(), float("inf"))
    clip_grads_with_norm_(model.parameters(), norm / 4, norm)
    torch.testing.assert_close(rkt.clip_grad_norm_(model.parameters(), float("inf")), norm / 4)
    assert clip_grad_norm_(model.head.parameters(), 1.0) > 0


@on_ranks(2)
def test_a_norm_written_by_hand_is_refused_unless_it_asks_for_this_ranks_rows():
    layer = rkt.ShardedEmbedding(2, 4, dtype=torch.bfloat16)
    layer(torch.tensor([0, 1, 1])).sum().backward()
    for norm in (
        lambda grad: grad.norm(),
        lambda grad: grad.data.norm(2),
        lambda grad: torch.norm(grad.detach().float()),
        lambda grad: grad.pow(2).sum(),
        lambda grad: torch.sum(grad**2),
        lambda grad: torch.sparse.sum(grad.double().square()),
    ):
        with pytest.raises(RuntimeError, match=r"rowkit\.torch\.clip_grad_norm_"):
            norm(layer.weight.grad)
    assert layer.weight.grad.coalesce().values().norm().item() == [2, 4][dist.get_rank()]
    layer.weight.grad = layer.weight.grad.to_dense()
    with pytest.raises(RuntimeError, match=r"rowkit\.torch\.clip_grad_norm_"):
        torch.linalg.norm(layer.weight.grad)
    for of_each_row in (layer.weight.grad.norm(dim=1), layer.weight.grad.pow(2).sum(1).sqrt()):
        assert of_each_row.tolist() == [[2], [4]][dist.get_rank()]


@on_ranks(2)
def test_an_optimizer_that_would_broadcast_one_ranks_rows_is_refused():
    layer = rkt.ShardedEmbedding(4, 2)
    table, optimizer = layer.full_weight(), ZeroRedundancyOptimizer(layer.parameters(), torch.optim.SGD, lr=0.1)
    layer(torch.tensor([0, 3])).sum().backward()
    with pytest.raises(RuntimeError, match="an optimizer of its own"):
        optimizer.step()
    assert_equal(layer.full_weight(), table)


@on_ranks(3)
def test_a_plain_scaler_refuses_a_table_on_some_of_the_ranks():
    group = dist.new_group([1, 2])
    if dist.get_rank() > 0:
        layer, scaler = rkt.ShardedEmbedding(4, 2, group=group), torch.amp.GradScaler("cpu")
        scaler.scale(layer(torch.tensor([0, 3])).sum()).backward()
        with pytest.raises(RuntimeError, match=r"rowkit.*ShardedGradScaler"):
            scaler.step(rkt.optim.SGD(layer.parameters(), lr=0.1))


@on_ranks(4)
@pytest.mark.parametrize("scaler_class", [ShardedGradScaler, torch.amp.GradScaler])
@pytest.mark.parametrize("optimizer_class", [rkt.optim.SGD, torch.optim.SGD], ids=["rowkit", "torch"])
def test_an_overflow_in_one_ranks_rows_makes_the_scaler_skip_the_step_on_all(scaler_class, optimizer_class):
    model = Model()
    plain, wrapped = unsharded(model), parallel(model)
    optimizer, scaler = optimizer_class(model.parameters(), lr=0.1), scaler_class("cpu", init_scale=1024.0)

    def step(extra):
        optimizer.zero_grad()
        scaler.scale(loss_of(wrapped, 1, *place()) + extra * model.users(torch.tensor([0])).sum()).backward()
        scaler.step(optimizer)
        scaler.update()

    step(1e38)
    assert scaler.get_scale() == 512
    assert_equal(weights(model), weights(plain))
    step(0.0)
    train(plain, [torch.optim.SGD(plain.parameters(), lr=0.1)], [1], alone=True)
    torch.testing.assert_close(weights(model), weights(plain))
