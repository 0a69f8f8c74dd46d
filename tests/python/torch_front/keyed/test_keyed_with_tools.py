"""Keyed layers with PyTorch's own tools, each of which is right or refused."""

import copy
import io
import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch_front.keyed.test_keyed_layers import OPTIMIZERS, WIDTH, Model, assert_equal, batch, train

import rowkit.torch as rt

LIMITS = {"min_count": 2, "max_rows": 16, "max_age": 6}


def reloaded(value, weights_only=True):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=weights_only)


def with_optimizer(name="amsgrad", **options):
    model = Model(**options)
    return model, OPTIMIZERS[name](model.parameters())


@pytest.mark.parametrize("name", ["sgd", "momentum", "adagrad", "rowwise", "amsgrad", "ftrl"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("steps_before", [0, 9])
def test_state_dicts_resume_with_the_same_bits_in_either_order(name, order, steps_before):
    first, second = (with_optimizer(name, dtype=torch.bfloat16, **LIMITS) for _ in range(2))
    train(*first, range(6))
    train(*second, range(steps_before))
    saved = reloaded([each.state_dict() for each in first])
    for which in order:
        second[which].load_state_dict(saved[which])
    assert_equal(second[1].state_dict()["state"], saved[1]["state"])
    assert_equal(train(*second, range(6, 14)), train(*first, range(6, 14)))
    assert_equal(second[0].state_dict(), first[0].state_dict())


def test_a_key_that_is_erased_after_a_load_loses_its_state():
    layers = [rt.KeyedEmbedding(1) for _ in range(2)]
    optimizers = [rt.optim.Adagrad(layer.parameters()) for layer in layers]
    layers[0](torch.tensor([1, 2])).sum().backward()
    optimizers[0].step()
    optimizers[1].load_state_dict(optimizers[0].state_dict())
    layers[1].double().load_state_dict(layers[0].state_dict())
    layers[1].table.erase([1])
    layers[1].table.put([1], [[0.0]])
    assert optimizers[1].state_dict()["state"][0]["sum"].tolist() == [[0], [1]]


def test_a_state_dict_that_does_not_fit_changes_nothing():
    model, optimizer = with_optimizer()
    before = train(model, optimizer, range(2))
    layer, states = model.tables["user"], copy.deepcopy(optimizer.state_dict())
    for other, message in [(rt.KeyedEmbedding(3), "shape"), (rt.Embedding(5, WIDTH), "Missing.*keys")]:
        with pytest.raises(RuntimeError, match=message):
            layer.load_state_dict(other.state_dict())
    with pytest.raises(RuntimeError, match="ascend"):
        layer.load_state_dict({name: each.flip(0) for name, each in layer.state_dict().items()})
    plain = with_optimizer(keyed=False)
    train(*plain, range(1))
    narrow = copy.deepcopy(states)
    narrow["state"][0]["exp_avg"] = narrow["state"][0]["exp_avg"][:, :2]
    for target, saved in [(optimizer, plain[1].state_dict()), (plain[1], states), (optimizer, narrow)]:
        with pytest.raises(ValueError, match="the state of parameter 0"):
            target.load_state_dict(saved)
    assert_equal([model.values(), optimizer.state_dict()["state"]], [before, states["state"]])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: reloaded(value, weights_only=False)])
def test_a_copy_goes_on_alone_with_the_same_bits(duplicate):
    first = with_optimizer(**LIMITS)
    before = train(*first, range(5))
    second = duplicate(first)
    after = train(*second, range(5, 10))
    assert_equal(first[0].values(), before)
    assert_equal(train(*first, range(5, 10)), after)


def test_converting_keeps_the_rows_the_gradient_and_the_optimizer():
    results = []
    for keyed in (True, False):
        model, optimizer = with_optimizer(keyed=keyed)
        train(model, optimizer, range(3))
        model.to("cpu").tables.double()
        optimizer.step()
        results.append([model.tables["user"](batch(step)["user"]) for step in range(3)])
    assert results[0][0].dtype is torch.float64
    assert_equal(*results)


def test_tied_layers_share_a_table():
    lookup, bag = rt.KeyedEmbedding(WIDTH), rt.KeyedEmbeddingBag(WIDTH)
    bag.weight = lookup.weight
    both = copy.deepcopy(torch.nn.ModuleList([lookup, bag])).double()
    (both[0](torch.tensor([1])) + both[1](torch.tensor([[2]]))).sum().backward()
    rt.optim.SGD(both.parameters()).step()
    assert both[0].table is both[1].table and len(both[0].table) == 2 and len(lookup.table) == 0


@pytest.mark.parametrize("name", [name for name in torch.optim.__all__ if name[0].isupper() and name != "Optimizer"])
def test_pytorchs_optimizers_raise(name):
    layer = rt.KeyedEmbedding(WIDTH)

    def closure():
        (loss := layer(torch.tensor([1])).sum()).backward()
        return loss

    with pytest.raises(TypeError, match=r"rowkit\.torch\.optim"):
        getattr(torch.optim, name)(layer.parameters()).step(closure)


def test_pytorchs_sparse_adam_keeps_its_own_error_for_a_dense_gradient():
    layers = torch.nn.ModuleList([rt.KeyedEmbedding(WIDTH), torch.nn.Embedding(2, WIDTH)])
    layers[1](torch.tensor([1])).sum().backward()
    with pytest.raises(RuntimeError, match="does not support dense"):
        torch.optim.SparseAdam(layers.parameters()).step()


@pytest.mark.parametrize("option", ["foreach", "fused"])
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.Adagrad])
def test_their_bulk_forms_raise_too(kind, option):
    layer = rt.KeyedEmbedding(WIDTH)
    layer(torch.tensor([1])).sum().backward()
    with pytest.raises(TypeError, match=r"rowkit\.torch\.optim"):
        kind(layer.parameters(), **{option: True}).step()


@pytest.mark.parametrize("norm_type", [1, 2, math.inf])
def test_pytorchs_clipping_counts_and_scales_the_rows(norm_type):
    layer, unused, dense = rt.KeyedEmbedding(2), rt.KeyedEmbedding(2), torch.ones(1, requires_grad=True)
    (layer(torch.tensor([-1, -1, 5])).sum() + dense.sum() + unused(torch.arange(0)).sum()).backward()
    params, norm = [layer.weight, unused.weight, dense], torch.tensor([2.0, 2, 1, 1, 1]).norm(norm_type)
    torch.testing.assert_close(torch.nn.utils.clip_grad_norm_(params, norm / 2, norm_type), norm)
    torch.testing.assert_close(layer.weight.grad.values(), torch.tensor([[1, 1], [0.5, 0.5]]))
    torch.nn.utils.clip_grad_value_(params, 0.25)
    assert layer.weight.grad.values().tolist() == [[0.25, 0.25]] * 2
    layer.weight.grad.data.zero_()
    assert not len(layer.weight.grad.indices())


def test_a_scaler_unscales_the_rows_and_skips_an_overflow_in_them():
    (model, optimizer), scaler = with_optimizer("adagrad"), torch.amp.GradScaler("cpu", init_scale=256.0)
    for step, factor in [(0, 0.0), (5, math.inf), (1, 0.0)]:
        optimizer.zero_grad()
        scaler.scale(model(batch(step))).backward()
        if factor:
            model.tables["user"].weight.grad.mul_(factor)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 128
    assert_equal(model.values(), train(*with_optimizer("adagrad"), range(2)))


@pytest.mark.parametrize("together", [False, True])
def test_a_compiled_model_trains_alike_and_is_not_compiled_again(together):
    torch.compiler.reset()
    model, optimizer = with_optimizer(together=together)
    model.compile(backend="aot_eager")
    train(model, optimizer, range(2))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_equal(train(model, optimizer, range(2, 10)), train(*with_optimizer(), range(10)))


@pytest.mark.filterwarnings("error:Dynamo does not know how to trace")
def test_a_whole_step_can_be_compiled():
    def step(model, optimizer, inputs):
        optimizer.zero_grad()
        model(inputs).backward()
        optimizer.step()

    torch.compiler.reset()
    (model, optimizer), compiled = with_optimizer(together=True), torch.compile(step, backend="aot_eager")
    for number in range(3):
        compiled(model, optimizer, batch(number))
    assert_equal(model.values(), train(*with_optimizer(), range(3)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_and_autocast(reentrant):
    layer, scale = rt.KeyedEmbeddingBag(2, mode="sum"), torch.tensor(3.0, requires_grad=True)
    with torch.autocast("cpu"):
        checkpoint(lambda x: layer(torch.tensor([[4, 4]])) * x, scale, use_reentrant=reentrant).sum().backward()
    assert layer.weight.grad.values().tolist() == [[6, 6]]


def test_what_would_miss_the_table_is_refused():
    layer, keys = rt.KeyedEmbedding(WIDTH), torch.tensor([1])
    averaged = torch.optim.swa_utils.AveragedModel(layer)
    for write in (torch.nn.init.normal_, lambda w: w.data.zero_(), lambda _: averaged.update_parameters(layer)):
        with pytest.raises(TypeError, match="holds no rows"):
            write(layer.weight)
    with pytest.raises(TypeError, match="another keyed layer's"):
        layer.weight = torch.nn.Parameter(torch.ones(3, WIDTH))
    (gradient,) = torch.autograd.grad(layer(keys).square().sum(), layer.weight, create_graph=True)
    with pytest.raises(RuntimeError, match="no gradient of"):
        gradient.values()
    with pytest.raises(RuntimeError, match="share the memory"):
        layer.share_memory()
    for module, input in [(layer, keys), (rt.EmbeddingCollection({"a": layer}), keys[None])]:
        with pytest.raises(RuntimeError, match="cannot be exported"):
            torch.export.export(module, (input,))


@pytest.mark.filterwarnings("ignore:.*(LeafSpec|Checkpoint directory)")
def test_lightning_clips_accumulates_and_resumes_with_the_same_bits(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.table = rt.KeyedEmbeddingBag(WIDTH, std=1.0, min_count=2)

        def training_step(self, keys):
            return self.table(keys).square().sum()

        def configure_optimizers(self):
            return rt.optim.Adam(self.parameters(), lr=0.1)

    def fit(epochs, resume_from=None):
        options = {"logger": False, "enable_progress_bar": False, "accumulate_grad_batches": 2, "accelerator": "cpu"}
        trainer = lightning.Trainer(max_epochs=epochs, gradient_clip_val=0.1, default_root_dir=tmp_path, **options)
        trainer.fit(Module(), [torch.tensor([[-5, step], [2**62, 1]]) for step in range(4)], ckpt_path=resume_from)
        return trainer

    resumed = fit(3, fit(1).checkpoint_callback.best_model_path).lightning_module
    assert_equal(resumed.state_dict(), fit(3).lightning_module.state_dict())
    assert len(resumed.table.table) == 6
