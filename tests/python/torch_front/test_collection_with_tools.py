"""Under each of PyTorch's tools, a collection trains with the bits of its layers, called one by one."""

import copy
import io
import pickle

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch_front.sharded.cluster import on_ranks

import rowkit.torch as rt

FEATURES = {"user": "users", "item": "goods", "title": "words", "seen": "goods", "tags": "tags"}
STEPS = 10


class OneByOne(nn.ModuleDict):
    def forward(self, batch):
        arguments = {name: given if isinstance(given, tuple) else (given,) for name, given in batch.items()}
        return torch.cat([self[table](*arguments[name]) for name, table in FEATURES.items()], dim=1)


class Model(nn.Module):
    """It has sparse and dense tables, a frozen one, and one that two features share."""

    def __init__(self, as_collection, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        tables = {
            "users": nn.Embedding(12, 3),
            "goods": nn.Embedding(40, 4, sparse=True, padding_idx=0),
            "words": nn.EmbeddingBag(30, 5, mode="sum", sparse=True),
            "tags": nn.EmbeddingBag(6, 2, mode="max").requires_grad_(False),
        }
        self.tables = rt.EmbeddingCollection(tables, FEATURES) if as_collection else rt.convert(OneByOne(tables))
        self.head = nn.Linear(18, 1)

    def forward(self, batch):
        return self.head(self.tables(batch)).float().square().mean()


def batch(seed):
    generator = torch.Generator().manual_seed(seed)

    def ids(limit, *shape):
        return torch.randint(limit, shape, generator=generator)

    title = ids(30, 9), torch.tensor([0, 2, 2, 7]), torch.rand(9, generator=generator)
    # No row gets terms from both of a table's features, so the order of their sum does not matter.
    return {"user": ids(12, 4), "item": ids(20, 4), "title": title, "seen": 20 + ids(20, 4), "tags": ids(6, 4, 2)}


def adagrad(model):
    return rt.optim.Adagrad(model.parameters(), lr=0.1)


def train(model, optimizer, seeds=range(STEPS), before_step=lambda: None):
    for seed in seeds:
        optimizer.zero_grad()
        model(batch(seed)).backward()
        before_step()
        optimizer.step()


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


def assert_trains_alike(loop):
    ours, theirs, start = Model(True), Model(False), Model(False)
    loop(ours)
    loop(theirs)
    assert_same(ours, theirs)
    assert [name for name, table in ours.tables.items() if torch.equal(table.weight, start.tables[name].weight)] == [
        "tags"
    ]


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("make_optimizer", [rt.optim.Adam, rt.optim.Adagrad, torch.optim.SGD])
def test_gradients_accumulate_and_are_zeroed(set_to_none, make_optimizer):
    def loop(model):
        optimizer = make_optimizer(model.parameters(), lr=0.05)
        for step in range(STEPS):
            model(batch(2 * step)).backward()
            model(batch(2 * step + 1)).backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none)

    assert_trains_alike(loop)


def test_a_gradient_that_is_kept_is_not_overwritten_by_later_steps():
    model = Model(True)
    optimizer = adagrad(model)
    train(model, optimizer, [0])
    kept = [weight.grad for weight in model.parameters() if weight.requires_grad]
    copies = [grad.clone() for grad in kept]
    train(model, optimizer)
    torch.testing.assert_close(kept, copies, rtol=0, atol=0)


def test_clipping_and_a_scheduler():
    def loop(model):
        optimizer = adagrad(model)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3)

        def clip():
            assert rt.clip_grad_norm_(model.parameters(), 0.01) > 0.01

        for seed in range(STEPS):
            train(model, optimizer, [seed], clip)
            scheduler.step()

    assert_trains_alike(loop)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_with_a_scaler_that_skips_an_overflow(dtype):
    def loop(model):
        optimizer, scaler = adagrad(model), torch.amp.GradScaler("cpu", init_scale=16.0)
        for seed in range(STEPS):
            optimizer.zero_grad()
            with torch.autocast("cpu", dtype):
                loss = model(batch(seed))
            scaler.scale(loss * (torch.inf if seed == 4 else 1)).backward()
            scaler.unscale_(optimizer)
            rt.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 8

    assert_trains_alike(loop)


def test_activation_checkpointing_and_an_op_in_place_on_the_result():
    def loop(model):
        def forward(ids):
            return model.head(checkpoint(model.tables, ids, use_reentrant=False).relu_()).sum()

        train(forward, adagrad(model))

    assert_trains_alike(loop)


def saved_and_loaded(objects):
    torch.save(objects, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), saved_and_loaded])
def test_a_copy_made_in_training_goes_on_alone(clone):
    model = Model(True)
    optimizer = adagrad(model)
    train(model, optimizer, range(3))
    twin, its_optimizer = clone((model, optimizer))
    train(twin, its_optimizer)
    assert not torch.equal(twin.tables["goods"].weight, model.tables["goods"].weight)
    train(model, optimizer)
    assert_same(twin, model)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("from_collection", [False, True])
def test_training_resumes_from_the_state_of_a_module_dict_and_the_other_way(from_collection, assign):
    first, second = Model(from_collection), Model(not from_collection, seed=1)
    optimizer = adagrad(first)
    train(first, optimizer, range(3))
    second(batch(0))
    weights, state = saved_and_loaded([first.state_dict(), optimizer.state_dict()])
    second.load_state_dict(weights, assign=assign)
    (resumed := adagrad(second)).load_state_dict(state)
    train(first, optimizer)
    train(second, resumed)
    assert_same(first, second)


def test_a_model_that_was_made_on_the_meta_device_trains():
    with torch.device("meta"):
        model = Model(True)
    model.to_empty(device="cpu").load_state_dict((other := Model(False)).state_dict())
    for each in (model, other):
        train(each, adagrad(each))
    assert_same(model, other)


@on_ranks(2)
def test_distributed_data_parallel_keeps_the_replicas_in_step():
    def loop(model, **options):
        parallel, optimizer = DistributedDataParallel(model, **options), adagrad(model)
        for seed in range(dist.get_rank(), STEPS, 2):
            with parallel.no_sync():
                parallel(batch(100 + seed)).backward()
            parallel(batch(seed)).backward()
            optimizer.step()
            optimizer.zero_grad()
        dist.all_gather_object(replicas := [None, None], model.state_dict())
        torch.testing.assert_close(*replicas, rtol=0, atol=0)

    assert_trains_alike(loop)
    assert_trains_alike(lambda model: loop(model, gradient_as_bucket_view=True, find_unused_parameters=True))


@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_and_resumes(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Wrapped(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(batch)

        def configure_optimizers(self):
            return adagrad(self)

        def configure_gradient_clipping(self, optimizer, gradient_clip_val=None, gradient_clip_algorithm=None):
            rt.clip_grad_norm_(self.parameters(), gradient_clip_val)

    def fit(model, epochs, resume_from=None):
        options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        options |= {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5, "precision": "bf16-mixed"}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=epochs, default_root_dir=tmp_path, **options)
        trainer.fit(Wrapped(model), batches, ckpt_path=resume_from)
        return trainer.checkpoint_callback.best_model_path

    batches = torch.utils.data.DataLoader([batch(seed) for seed in range(4)], batch_size=None, collate_fn=dict)
    resumed, plain = Model(True, seed=1), Model(False)
    fit(resumed, 2, fit(Model(True), 1))
    fit(plain, 2)
    assert_same(resumed, plain)
