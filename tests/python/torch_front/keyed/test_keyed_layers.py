"""Keyed layers give and train with the bits of plain sparse layers, alone and in a collection."""

import copy
import functools
import resource
from unittest import mock

import pytest
import torch
from torch import nn

import rowkit as rk
import rowkit.torch as rt

ROWS, WIDTH = 40, 4
EXTREMES = [-(2**63), -1, 0, 2**63 - 1]
OPTIMIZERS = {
    "sgd": functools.partial(rt.optim.SGD, lr=0.1),
    "momentum": functools.partial(rt.optim.SGD, lr=0.1, momentum=0.9, dampening=0.5, weight_decay=0.1),
    "adagrad": functools.partial(rt.optim.Adagrad, lr=0.1, lr_decay=0.1, initial_accumulator_value=0.5),
    "rowwise": functools.partial(rt.optim.Adagrad, lr=0.1, rowwise=True),
    "amsgrad": functools.partial(rt.optim.Adam, lr=0.1, amsgrad=True, maximize=True),
    "adamw": functools.partial(rt.optim.AdamW, lr=0.1),
    "sparse_adam": functools.partial(rt.optim.SparseAdam, lr=0.1),
    "ftrl": functools.partial(rt.optim.FTRL, lr=0.1, l1=0.01),
}


def assert_equal(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def rows_of(layer):
    if hasattr(layer, "table"):
        return torch.from_dlpack(rk.embedding_lookup(layer.table, list(range(ROWS))))
    return layer.weight.detach()


def plain(layer):
    if hasattr(layer, "mode"):
        return rt.EmbeddingBag.from_pretrained(rows_of(layer), freeze=False, mode=layer.mode, sparse=True)
    return rt.Embedding.from_pretrained(rows_of(layer), freeze=False, sparse=True)


def batch(step):
    generator = torch.Generator().manual_seed(step)
    ids, offsets = torch.randint(ROWS, (5, 9), generator=generator), torch.tensor([0, 0, 4])
    return {
        **{"user": ids[0, :3], "friend": ids[1, :3], "tags": (ids[2], offsets), "best": ids[3].view(3, 3)},
        **{"words": (ids[4], offsets, torch.rand(9, generator=generator)), "day": ids[0, 3:6] % 7},
    }


FEATURES = {"user": "user", "tags": "tags", "day": "day", "friend": "user", "best": "best", "words": "words"}


class Model(nn.Module):
    """With `keyed` off it has plain layers with the same rows, which it calls one by one."""

    def __init__(self, keyed=True, together=False, dtype=torch.float32, **options):
        super().__init__()
        torch.manual_seed(0)
        options |= {"std": 1.0, "dtype": dtype}
        tables = {"user": rt.KeyedEmbedding(WIDTH, seed=1, **options)}
        for name, mode in {"tags": "mean", "best": "max", "words": "sum"}.items():
            tables[name] = rt.KeyedEmbeddingBag(WIDTH, mode=mode, seed=len(tables) + 1, **options)
        tables = tables if keyed else {name: plain(layer) for name, layer in tables.items()}
        tables["day"] = rt.Embedding(7, WIDTH, sparse=True, dtype=dtype)
        self.tables, self.together = rt.EmbeddingCollection(tables, FEATURES), together
        self.head = nn.Linear(len(FEATURES) * WIDTH, 1)

    def forward(self, inputs):
        if self.together:
            return self.head(self.tables(inputs).float()).square().mean()
        arguments = {name: each if isinstance(each, tuple) else (each,) for name, each in inputs.items()}
        rows = torch.cat([self.tables[table](*arguments[name]) for name, table in FEATURES.items()], 1)
        return self.head(rows.float()).square().mean()

    def values(self):
        return [*map(rows_of, self.tables.values()), self.head.weight.detach()]


def train(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        model(batch(step)).backward()
        optimizer.step()
    return model.values()


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(("together", "dtype"), [(False, torch.float32), (True, torch.bfloat16), (True, torch.float64)])
def test_training_has_the_bits_of_plain_layers(name, together, dtype):
    results = []
    for model in (Model(together=together, dtype=dtype), Model(keyed=False, dtype=dtype)):
        optimizer, norms = OPTIMIZERS[name](model.parameters()), []
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        for step in range(10):
            optimizer.zero_grad(set_to_none=step % 2 == 0)
            # Step 5 has only the empty gradients that zero_grad leaves.
            for part in range(0 if step == 5 else 1 + step % 3):
                model(batch(10 * step + part)).backward()
            norms.append(rt.clip_grad_norm_(model.parameters(), 0.5))
            optimizer.step()
            scheduler.step()
        results.append([*model.values(), *norms])
    assert_equal(*results)


def test_float16_tables_accumulate_and_are_shared():
    layer = rt.KeyedEmbedding(1, dtype=torch.float16)
    for _ in range(2):
        rt.EmbeddingCollection({"t": layer}, {"a": "t", "b": "t"})(torch.tensor([[-1, 5], [5, 5]])).sum().backward()
    assert (layer.weight.grad.indices().tolist(), layer.weight.grad.values().tolist()) == ([-1, 5], [[2], [6]])


def test_every_int64_is_a_key_and_only_a_step_stores_it():
    layer, keys = rt.KeyedEmbedding(WIDTH), torch.tensor(EXTREMES).view(2, 2)
    optimizer, before = rt.optim.SGD(layer.parameters(), lr=1.0), layer(keys)
    assert_equal(before.detach(), torch.from_dlpack(rk.embedding_lookup(rk.KeyedTable(WIDTH), keys)))
    assert_equal(layer(keys.view(torch.uint64)), before)
    torch.autograd.grad(layer(keys + 1).sum(), layer.weight)
    before.sum().backward()
    assert len(layer.table) == 0
    optimizer.step()
    assert layer.table.keys().tolist() == EXTREMES
    assert_equal(layer.eval()(keys), before - 1)
    assert layer(torch.tensor(3)).shape == (WIDTH,) and layer(keys[:0]).shape == (0, 2, WIDTH)
    with torch.no_grad():
        assert not layer(keys).requires_grad
    assert not layer.requires_grad_(False)(rk.hash_keys(["a"])).requires_grad


def test_admission_and_ages_count_steps_and_not_backward_passes():
    layer = rt.KeyedEmbedding(WIDTH, min_count=2, max_age=1)
    optimizer, sizes = rt.optim.Adam(layer.parameters()), []
    for passes, set_to_none in [(3, True), (1, True), (0, False), (0, True)]:
        for _ in range(passes):
            layer(torch.tensor([7])).sum().backward()
        optimizer.step()
        sizes.append(len(layer.table))
        optimizer.zero_grad(set_to_none)
    assert sizes == [0, 1, 1, 1]
    for expected in (1, 0):
        layer(torch.tensor([], dtype=torch.int64)).sum().backward()
        optimizer.step()
        assert len(layer.table) == expected


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("mode", [None, "sum", "mean", "max"])
def test_skipped_keys_are_left_out_of_results_and_gradients(mode, sharded):
    options = {"missing": "skip", "sharded": sharded}
    layer = rt.KeyedEmbeddingBag(WIDTH, mode=mode, **options) if mode else rt.KeyedEmbedding(WIDTH, **options)
    table, keys = torch.randn(3, WIDTH, requires_grad=True), torch.tensor([[0, -(2**63), 2], [9, 8, 9], [2, 2, 7]])
    layer.table.put([0, 1, 2], table.detach())
    if mode:
        want = rt.ops.embedding_bag(table, keys, mode=mode, bounds="skip")
    else:
        want = rt.ops.gather(table, keys, bounds="skip")
    assert_equal(got := layer(keys), want)
    (got.square().sum() + want.square().sum()).backward()
    assert layer.weight.grad.indices().tolist() == [0, 2]
    assert_equal(layer.weight.grad.values(), table.grad[[0, 2]])
    collection = rt.EmbeddingCollection({"a": layer, "b": rt.KeyedEmbedding(2)})
    assert_equal(collection(keys[:, :2])[:, :WIDTH], layer(keys[:, :1] if mode else keys[:, 0]))


def test_weights_of_a_bag_get_their_gradient_and_notice_a_step():
    layer = rt.KeyedEmbeddingBag(WIDTH, mode="sum")
    keys, weights = torch.tensor([[1, 2], [2, 3]]), torch.rand(2, 2, requires_grad=True)
    assert_equal(*(torch.autograd.grad(each(keys, None, weights).sum(), weights) for each in (layer, plain(layer))))
    stale = layer(keys, None, weights).sum()
    layer(keys).sum().backward()
    rt.optim.SGD(layer.parameters()).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize("sharded", [False, True])
def test_bad_input_is_named(sharded):
    layer, bag = rt.KeyedEmbedding(WIDTH, missing="raise", sharded=sharded), rt.KeyedEmbeddingBag(2, sharded=sharded)
    layer.table.put([4], torch.ones(1, WIDTH))
    assert layer(torch.tensor([4])).tolist() == [[1] * WIDTH]
    with pytest.raises(KeyError, match=r"^.(?!feature).*-55"):
        layer(torch.tensor([4, -55]))
    with pytest.raises(KeyError, match=r"feature 'b'.*-55"):
        rt.EmbeddingCollection({"a": bag, "b": layer})(torch.tensor([[1, -55]]))
    with pytest.raises(TypeError, match="float"):
        layer(torch.tensor([4.0]))
    with pytest.raises(ValueError, match="offsets"):
        bag(torch.tensor([1, 2]), torch.tensor([0, 3]))
    with pytest.raises(ValueError, match="offsets"):
        bag(torch.tensor([1, 2]))
    with pytest.raises(NotImplementedError, match="sum"):
        bag(torch.tensor([[1]]), None, torch.ones(1, 1))


@pytest.mark.parametrize("options", [{"missing": "zero"}, {"mode": "min"}, {"group": 1}, {"min_count": 0}])
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        rt.KeyedEmbeddingBag(WIDTH, **options)


def test_the_table_can_be_replaced_and_then_has_fresh_state():
    model = Model(together=True)
    optimizer, layer = rt.optim.Adagrad(model.parameters()), model.tables["user"]
    train(model, optimizer, range(2))
    assert len(optimizer.state[layer.weight]["sum"].table) == len(layer.table) > 0
    layer.table = copy.deepcopy(layer.table)
    assert not rk.embedding_lookup(optimizer.state[layer.weight]["sum"].table, layer.table.keys()).numpy().any()
    before, layer.table = rows_of(layer), rk.quantize(layer.table)
    assert not layer.weight.requires_grad
    train(model, optimizer, range(2))
    torch.testing.assert_close(layer(torch.arange(ROWS)), before, atol=0.02, rtol=0)
    with pytest.raises(ValueError, match="width is 3"):
        layer.table = rk.KeyedTable(3)


@pytest.mark.parametrize("groups", [False, True])
def test_a_failed_step_changes_nothing(groups, tmp_path):
    model = Model(min_count=2)
    params = list(model.parameters())[::-1]
    optimizer = rt.optim.Adam([{"params": [each]} for each in params] if groups else params)
    train(model, optimizer, range(3))
    rk.save(tmp_path / "t.safetensors", {"t": model.tables["user"].table})
    model.tables["user"].table = rk.load(tmp_path / "t.safetensors", mmap=True)["t"]
    assert not model.tables["user"].weight.requires_grad
    model.requires_grad_()
    before = copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])
    with pytest.raises(ValueError, match="read-only"):
        train(model, optimizer, [3])
    assert_equal([model.state_dict(), optimizer.state_dict()["state"]], before)


def test_a_full_disk_under_a_later_group_leaves_the_earlier_ones_as_they_were(tmp_path):
    def backward(layers, count):
        layers.zero_grad()
        sum(layer(torch.arange(count)).square().sum() for layer in layers).backward()

    def contents(layers, optimizer):
        return copy.deepcopy([layers.state_dict(), optimizer.state_dict()["state"]])

    runs = []
    for folder in (None, tmp_path):
        layers = nn.ModuleList([rt.KeyedEmbedding(4, min_count=2), rt.KeyedEmbedding(256, folder=folder)])
        optimizer = rt.optim.Adam([{"params": layer.parameters()} for layer in layers])
        backward(layers, 3)
        optimizer.step()
        backward(layers, 2000)
        runs.append((layers, optimizer))
    before, limits = contents(layers, optimizer), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="scratch file"):
            optimizer.step()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_equal(contents(layers, optimizer), before)
    for _, optimizer in runs:
        optimizer.step()
    assert_equal(contents(*runs[1]), contents(*runs[0]))


@pytest.mark.parametrize("sharded", [False, True])
def test_a_key_that_goes_between_being_found_and_being_read_is_skipped(sharded):
    layer, contains = rt.KeyedEmbeddingBag(1, mode="mean", missing="skip", sharded=sharded), rk.KeyedTable.contains
    layer.table.put([1, 2, 3], [[1.0], [2.0], [4.0]])

    def find_and_erase(table, keys):
        are_stored = contains(table, keys)
        table.erase([2])
        return are_stored

    with mock.patch.object(rk.KeyedTable, "contains", find_and_erase):
        bags = layer(torch.tensor([[1, 2, 3], [2, 2, 9]]))
    bags.sum().backward()
    assert bags.tolist() == [[2.5], [0]]
    assert (layer.weight.grad.indices().tolist(), layer.weight.grad.values().tolist()) == ([1, 3], [[0.5], [0.5]])
