"""Whole PyTorch models on a GPU train as they do on the CPU, with PyTorch's own tools around them."""

import copy

import pytest
from support.devices import GPU, needs_hardware

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
nn, dist, assert_close = torch.nn, torch.distributed, torch.testing.assert_close

pytestmark = [needs_hardware, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch with a GPU")]

ROWS, WIDTH, BATCH, STEPS = 300, 8, 64, 10

TABLES = {
    "dense": lambda: (nn.Embedding(ROWS, WIDTH), nn.EmbeddingBag(ROWS, WIDTH)),
    "sparse": lambda: (nn.Embedding(ROWS, WIDTH, sparse=True), nn.EmbeddingBag(ROWS, WIDTH, sparse=True)),
    "keyed": lambda: (rt.KeyedEmbedding(WIDTH, min_count=2), rt.KeyedEmbeddingBag(WIDTH, seed=1, max_rows=200)),
    "sharded": lambda: (rt.ShardedEmbedding(ROWS, WIDTH, seed=0), rt.ShardedEmbeddingBag(ROWS, WIDTH, seed=1)),
    "sharded keyed": lambda: (rt.KeyedEmbedding(WIDTH, sharded=True), rt.KeyedEmbeddingBag(WIDTH, sharded=True)),
}
LOCAL = ["dense", "sparse", "keyed"]


class Recommender(nn.Module):
    def __init__(self, kind, is_collection=True):
        super().__init__()
        torch.manual_seed(0)
        users, items = TABLES[kind]()
        tables = {"user": users, "history": items}
        self.tables = rt.EmbeddingCollection(tables) if is_collection else rt.convert(nn.ModuleDict(tables))
        self.top = nn.Linear(2 * WIDTH, 1)

    def forward(self, users, history, offsets):
        if isinstance(self.tables, rt.EmbeddingCollection):
            return self.top(self.tables({"user": users, "history": (history, offsets)}))
        return self.top(torch.cat([self.tables["user"](users), self.tables["history"](history, offsets)], dim=1))


def batch(step, device):
    options = {"generator": torch.Generator().manual_seed(step)}
    lengths = torch.randint(6, (BATCH,), **options)
    users, history = (torch.randint(ROWS, (count,), **options) for count in (BATCH, int(lengths.sum())))
    return [tensor.to(device) for tensor in (users, history, lengths.cumsum(0) - lengths)]


def optimizer_of(model):
    return rt.optim.Adagrad(model.parameters(), lr=0.1, initial_accumulator_value=0.1)


def train(model, device, optimizer=None, steps=range(STEPS)):
    """Gives the trained model's predictions for a new batch."""
    optimizer = optimizer or optimizer_of(model)
    for step in steps:
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        for part in range(2):
            (model(*batch(2 * step + part, device)) - 1).square().mean().backward()
        rt.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return predict(model, device)


def predict(model, device):
    with torch.no_grad():
        return model(*batch(1000, device)).cpu()


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("is_collection", [True, False])
def test_a_recommender_trains_as_on_the_cpu(kind, is_collection):
    assert_close(*(train(Recommender(kind, is_collection).to(device), device) for device in (GPU, "cpu")))


@pytest.mark.parametrize("kind", LOCAL)
def test_it_trains_on_a_side_stream(kind):
    with torch.cuda.stream(torch.cuda.Stream()):
        got = train(Recommender(kind).to(GPU), GPU)
    assert_close(got, train(Recommender(kind), "cpu"))


@pytest.mark.parametrize("kind", LOCAL)
@pytest.mark.parametrize("is_collection", [True, False])
def test_it_trains_compiled(kind, is_collection):
    torch.compiler.reset()
    compiled = torch.compile(Recommender(kind, is_collection).to(GPU), fullgraph=kind != "keyed")
    assert_close(train(compiled, GPU), train(Recommender(kind), "cpu"))


def test_it_trains_with_the_compilers_cuda_graphs():
    torch.compiler.reset()
    results = []
    for wrap in (lambda model: torch.compile(model, mode="reduce-overhead"), lambda model: model):
        torch.manual_seed(0)
        model = rt.convert(nn.Sequential(nn.Embedding(ROWS, WIDTH), nn.Linear(WIDTH, 1))).to(GPU)
        wrapped, optimizer = wrap(model), optimizer_of(model)
        for step in range(STEPS):
            optimizer.zero_grad()
            wrapped(batch(step, GPU)[0]).square().mean().backward()
            optimizer.step()
        results.append(model.state_dict())
        with pytest.raises(IndexError, match=rf"ids\[0\] is {ROWS}"):
            wrapped(torch.full((BATCH,), ROWS, device=GPU))
    assert_close(*results)


@pytest.mark.parametrize("kind", LOCAL)
def test_it_trains_in_mixed_precision(kind):
    predictions = []
    for is_mixed in True, False:
        model = Recommender(kind).to(GPU)
        optimizer, scaler = optimizer_of(model), torch.amp.GradScaler(init_scale=256.0, enabled=is_mixed)
        for step in range(STEPS):
            optimizer.zero_grad()
            with torch.autocast("cuda", enabled=is_mixed):
                loss = (model(*batch(step, GPU)) - 1).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        predictions.append(predict(model, GPU))
    assert_close(*predictions, atol=0.01, rtol=0)


@pytest.mark.parametrize("kind", LOCAL)
def test_a_run_goes_on_from_a_checkpoint_on_either_device(kind, tmp_path):
    model = Recommender(kind).to(GPU)
    optimizer = optimizer_of(model)
    with rt.Checkpoints(tmp_path, model, optimizer) as checkpoints:
        for step in range(3):
            train(model, GPU, optimizer, [step])
            checkpoints.save()
    states = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    unbroken = train(model, GPU, optimizer, range(3, STEPS))
    for device in GPU, "cpu":
        for is_from_folder in True, False:
            model = Recommender(kind).to(device)
            optimizer = optimizer_of(model)
            if is_from_folder:
                rt.Checkpoints(tmp_path, model, optimizer).restore()
            else:
                model.load_state_dict(states[0])
                optimizer.load_state_dict(copy.deepcopy(states[1]))
            tolerances = {"atol": 0, "rtol": 0} if device == GPU else {}
            assert_close(train(model, device, optimizer, range(3, STEPS)), unbroken, **tolerances)


@pytest.mark.parametrize("kind", LOCAL)
@pytest.mark.parametrize("bits", [None, 8, 4])
def test_a_model_from_a_gpu_is_served_on_either_device(kind, bits, tmp_path):
    model = Recommender(kind).to(GPU)
    train(model, GPU)
    rt.save(rt.quantize(model, bits) if bits else model, path := tmp_path / "model.safetensors")
    expected = predict(model, GPU)
    assert_close(predict(rt.load(Recommender(kind), path), "cpu"), expected)
    assert torch.equal(predict(rt.load(Recommender(kind).to(GPU), path), GPU), expected)
    assert torch.equal(predict(rt.load(Recommender(kind), path).to(GPU), GPU), expected)


def test_one_optimizer_steps_tables_on_the_host_and_layers_on_a_gpu():
    model = Recommender("keyed")
    model.top.to(GPU).register_forward_pre_hook(lambda _, inputs: inputs[0].to(GPU))
    assert_close(train(model, "cpu"), train(Recommender("keyed"), "cpu"))


@pytest.mark.parametrize("kind", ["dense", "sparse", "sharded", "sharded keyed"])
def test_it_trains_in_a_process_group_with_nccl(kind):
    expected = train(Recommender(kind), "cpu")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device(GPU))
    try:
        model = rt.exclude_sharded_from_ddp(Recommender(kind).to(GPU))
        # NCCL cannot add sparse gradients, PyTorch's own included.
        got = train(model if kind == "sparse" else nn.parallel.DistributedDataParallel(model), GPU)
    finally:
        dist.destroy_process_group()
    assert_close(got, expected)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GINConv", "LGConv", "TransformerConv"])
def test_a_converted_graph_layer_matches_the_original(name):
    from support.pyg import assert_same, floats, pyg, twins

    arguments = {"GINConv": [nn.Linear(WIDTH, 3)], "LGConv": []}.get(name, [WIDTH, 3])
    models = [model.to(GPU) for model in twins(getattr(pyg.nn, name)(*arguments))]
    x = floats(ROWS, WIDTH).detach().to(GPU).requires_grad_()
    for seed in 0, 0, 1:
        edges = torch.randint(ROWS, (2, 2000), generator=torch.Generator().manual_seed(seed))
        edges[1, :600] = 7
        assert_same(models, x, edges.to(GPU))
    edges[0, 5] = ROWS
    with pytest.raises(IndexError, match=str(ROWS)):
        models[1](x, edges.to(GPU))
