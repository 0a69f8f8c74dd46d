"""`rt.save` and `rt.load`, with the files of rowkit's other writers and of the safetensors library."""

import copy
import json
import os
import resource
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from support import growth_of, needs_peak_memory
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.nn.parallel import DistributedDataParallel
from torch_front.serving.shop import Shop, assert_same, batch, dequantized, train, trained
from torch_front.sharded.cluster import run

import rowkit as rk
import rowkit.torch as rt

either_way = pytest.mark.parametrize("mmap", [False, True])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def fresh(device="cpu", **options):
    with torch.device(device):
        return Shop(seed=1, **options).eval()


def save_plainly(module, path):
    safetensors.torch.save_file({key: value.clone() for key, value in module.state_dict().items()}, path)


@either_way
@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("bits", [None, 4])
def test_a_loaded_model_gives_the_same_bits(path, mmap, device, bits):
    model = rt.quantize(trained(), bits) if bits else trained()
    rt.save(model, path)
    loaded = rt.load(fresh(device), path, mmap=mmap)
    assert_same(loaded.state_dict(), model.state_dict())
    assert_same(loaded(batch(5)), model(batch(5)))
    assert_same(loaded.tables["users"](torch.tensor([-99])), model.tables["users"](torch.tensor([-99])))
    assert (loaded.head.weight is loaded.words.weight) == (bits is None)
    assert loaded.head.weight.requires_grad
    assert (
        loaded.tables["users"].table.read_only
        == (mmap or bits is not None)
        != loaded.tables["users"].weight.requires_grad
    )


def test_the_file_is_rowkits_own_and_holds_a_tied_tensor_once(path):
    model = trained()
    rt.quantize(model.tables["tags"])
    rt.save(model, path)
    saved = rk.load(path)
    kinds = [type(saved[f"tables.{name}.weight"]) for name in model.tables]
    assert kinds == [rk.Tensor, rk.QuantizedTable, rk.KeyedTable]
    assert ("words.weight" in saved, "head.weight" in saved) == (True, False)


@either_way
def test_the_quantize_commands_file_loads_and_dense_layers_are_dequantised(path, mmap):
    model, small = trained(), path.with_name("small.safetensors")
    rt.save(model, path)
    subprocess.run([sys.executable, "-m", "rowkit", "quantize", path, small], check=True, capture_output=True)
    rt.quantize(model).head.weight.data = dequantized(model.head.weight)
    assert_same(rt.load(fresh("meta"), small, mmap=mmap)(batch()), model(batch()))


def test_a_layer_that_cannot_be_quantised_gets_floats(path):
    table = torch.randn(3, 4)
    rk.save(path, {"weight": rk.quantize(table)})
    for layer in (nn.Embedding(3, 4, max_norm=1), type("Scaled", (nn.Embedding,), {})(3, 4)):
        assert_same(rt.load(layer, path, mmap=True).weight.data, dequantized(table))


@either_way
@pytest.mark.parametrize("is_quantized", [False, True])
def test_plain_state_dicts_load_also_of_wrapped_modules(path, mmap, is_quantized):
    model = rt.quantize(trained()) if is_quantized else trained()
    save_plainly(nn.DataParallel(torch.compile(model)), path)
    loaded = fresh()
    loaded.tables["users"] = rt.KeyedEmbedding(4, std=1.0)
    assert_same(rt.load(loaded, path, mmap=mmap)(batch(5)), model(batch(5)))


def test_an_index_of_shards_loads(tmp_path):
    model = nn.Linear(2, 3)
    for name, value in model.state_dict().items():
        rk.save(tmp_path / name, {name: value})
    (index := tmp_path / "model.index.json").write_text(
        json.dumps({"weight_map": {"weight": "weight", "bias": "bias"}})
    )
    assert_same(rt.load(nn.Linear(2, 3), index).state_dict(), model.state_dict())


def test_a_layer_takes_the_form_of_each_file_in_turn(path):
    layer, ids = nn.Embedding(3, 4), torch.arange(3)
    compiled = torch.compile(layer, backend="eager", fullgraph=True)
    for step, bits in enumerate([None, 8, 8, 4, None, None]):
        table = torch.randn(3, 4)
        rk.save(path, {"weight": rk.quantize(table, bits) if bits else table})
        with torch.inference_mode(step % 2 == 0):
            rt.load(compiled, path, mmap=step % 3 > 0)
        assert_same(compiled(ids), dequantized(table, bits) if bits else table)
        assert getattr(layer, "bits", None) == bits
        assert layer.weight.requires_grad == (step == 0)


@either_way
def test_a_module_from_inference_mode_loads(path, mmap):
    rt.save(model := trained(), path)
    with torch.inference_mode():
        assert_same(rt.load(fresh(), path, mmap=mmap)(batch()), model(batch()))


def test_training_resumes_with_the_optimizer_that_was_made_before(path):
    model, resumed = Shop(), fresh()
    optimizer, other = (rt.optim.Adagrad(each.parameters(), lr=0.1) for each in (model, resumed))
    rt.save(train(model, optimizer, range(2)), path)
    other.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    rt.load(resumed, path)
    assert_same(train(resumed, other, range(2, 4)).state_dict(), train(model, optimizer, range(2, 4)).state_dict())


def test_floats_are_converted_and_a_keyed_layer_keeps_its_folder(path):
    rt.save(model := trained(), path)
    loaded = fresh()
    loaded.tables["users"] = rt.KeyedEmbedding(4, folder=path.parent)
    assert_same(rt.load(loaded.double(), path).state_dict(), model.double().state_dict())
    assert loaded.tables["users"].table.folder == str(path.parent)


def test_a_mapped_table_is_in_the_file_until_the_next_load(path):
    model, other, ids = nn.Embedding(3000, 4), path.with_name("other"), torch.tensor([2999])
    rt.save(model, path)
    rt.save(model, other)
    layer = nn.Embedding(3000, 4)
    weight, optimizer = layer.weight, rt.optim.SGD(layer.parameters(), lr=1)
    rt.load(layer, path, mmap=True)(ids).sum().backward()
    optimizer.step()
    assert_same(layer(ids), model(ids) - 1)
    assert path.read_bytes() == other.read_bytes()
    os.truncate(path, 0)
    with pytest.raises(RuntimeError, match="file"):
        layer(ids)
    assert_same(rt.load(layer, other)(ids), model(ids))
    assert layer.weight is weight


def test_extra_state_hooks_and_lazy_layers(path):
    class Counted(nn.Sequential):
        count = torch.zeros(0)

        def get_extra_state(self):
            return self.count

        def set_extra_state(self, count):
            self.count = count

    model, loaded, calls = Counted(nn.Linear(2, 3)), Counted(nn.LazyLinear(3)), []
    model.count = torch.arange(3)
    rt.save(model, path)
    loaded.register_load_state_dict_post_hook(lambda *args: calls.append(1))
    assert_same(rt.load(loaded, path).state_dict(), model.state_dict())
    assert calls == [1]
    model.count = {"a": 1}
    with pytest.raises(TypeError, match="_extra_state is a dict"):
        rt.save(model, path)


MISFITS = {
    r"module has \['norm.bias'\], which the file lacks": {"norm.bias": None},
    r"file has \['more'\], which the module lacks": {"more": [1]},
    r"norm.bias has the shape \(1,\), but the module's has \(12,\)": {"norm.bias": [1.0]},
    r"words.weight has the shape \(10, 2\)": {"words.weight": rk.quantize(rk.ones((10, 2)))},
    "norm.bias is int64, but the module's is float32": {"norm.bias": rk.ones(12, "int64")},
    "words.weight and head.weight differ": {"head.weight": rk.ones((10, 12))},
    "users.weight is a keyed table in only one": {"tables.users.weight": rk.ones((0, 4))},
    "users.weight has the width 3": {"tables.users.weight": rk.KeyedTable(3)},
    "words.weight is float16, so it cannot be mapped": {"words.weight": rk.ones((10, 12), "float16")},
    "users.weight is float16, so it cannot be mapped": {"tables.users.weight": rk.KeyedTable(4, dtype="float16")},
}


@pytest.mark.parametrize("message", MISFITS)
def test_a_misfit_names_its_cause_and_loads_nothing(path, message):
    rt.save(trained(), path)
    contents = rk.load(path) | {"tables.goods.weight": rk.quantize(rk.ones((20, 5)))} | MISFITS[message]
    rk.save(path, {name: value for name, value in contents.items() if value is not None})
    model = fresh()
    with pytest.raises(ValueError, match=f"model.safetensors: .*{message}"):
        rt.load(model, path, mmap=True)
    assert_same(model.state_dict(), fresh().state_dict())


@pytest.mark.parametrize(("name", "mmap"), [("words.weight", False), ("norm.running_var", True), ("head.weight", True)])
def test_a_damaged_file_loads_nothing(path, name, mmap):
    rt.save(model := rt.quantize(trained()), path)
    original = model.state_dict()[name].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(original, original[::-1]))
    model = fresh()
    with pytest.raises(ValueError, match=name):
        rt.load(model, path, mmap=mmap)
    assert_same(model.state_dict(), fresh().state_dict())


def test_what_would_have_no_values_is_refused(path):
    rt.save(nn.Linear(2, 2), path)
    layer = nn.Linear(2, 2, device="meta")
    with pytest.raises(ValueError, match="weight has no values"):
        rt.save(layer, path)
    layer.register_buffer("angles", torch.empty(2, device="meta"), persistent=False)
    with pytest.raises(ValueError, match="angles is on the meta device"):
        rt.load(layer, path)


@needs_peak_memory
def test_neither_a_save_nor_a_mapped_load_copies_a_table(path):
    shape = 2**14, 2**10
    model = nn.ModuleList([nn.Embedding.from_pretrained(torch.ones(shape)), rt.KeyedEmbedding(shape[1])])
    model[1].table.put(torch.arange(shape[0]), model[0].weight)
    half_a_table = model[0].weight.nbytes // 2
    assert growth_of(lambda: rt.save(model, path)) < half_a_table
    served = nn.ModuleList([nn.Embedding(*shape, device="meta"), rt.KeyedEmbedding(shape[1])])
    assert growth_of(lambda: rt.load(served, path, mmap=True)) < half_a_table


def peak_of(action):
    """The most bytes that it adds to rowkit's memory, which leaves out the pages of files."""
    rk.empty_cache()
    before = rk.memory_stats()["allocated_bytes"]
    action()
    return rk.memory_stats()["peak_bytes"] - before


def layer_in(folder, num_keys):
    layer = rt.KeyedEmbedding(2**10, folder=folder)
    optimizer = rt.optim.Adagrad(layer.parameters())
    layer(torch.arange(num_keys)).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    return layer, optimizer


@pytest.mark.parametrize("action", ["load", "load and convert", "convert"])
def test_a_keyed_layer_in_a_folder_is_loaded_and_converted_a_piece_at_a_time(path, action):
    layer, optimizer = layer_in(path.parent, 2**13)
    expected, sums = layer.state_dict(), optimizer.state_dict()["state"][0]["sum"]
    rt.save(layer, path)
    layer.table.erase([0])
    layer.table.put([0], expected["rows"][:1])
    sums[0] = 0
    if action == "load and convert":
        layer.half()
    assert peak_of(layer.half if action == "convert" else lambda: rt.load(layer, path)) < sums.nbytes // 2
    assert_same(layer.state_dict(), expected | {"rows": expected["rows"].to(layer.weight.dtype)})
    assert_same(optimizer.state_dict()["state"][0]["sum"], sums)
    assert layer.table.folder == str(path.parent)


def test_a_checkpoint_of_another_dtype_comes_into_a_folder_a_piece_at_a_time(tmp_path):
    (saved, optimizer), (layer, other) = layer_in(None, 2**14), layer_in(tmp_path, 1)
    writer, reader = rt.Checkpoints(tmp_path, saved, optimizer), rt.Checkpoints(tmp_path, layer.double(), other)
    for key in (3, -3):
        writer.save()
        saved(torch.tensor([key])).sum().backward()
        optimizer.step()
    writer.save()
    assert peak_of(reader.restore) < saved.table.nbytes // 2
    assert_same(layer.state_dict(), saved.double().state_dict())
    assert_same(other.state_dict()["state"], optimizer.state_dict()["state"])


@pytest.mark.parametrize("action", [rt.load, lambda layer, path: layer.half()], ids=["load", "convert"])
def test_no_room_for_a_keyed_layers_new_state_changes_nothing(path, action):
    layer, optimizer = layer_in(path.parent, 400)
    rt.save(layer_in(None, 399)[0], path)
    layer.to(torch.bfloat16)
    before, limits = [layer.state_dict(), optimizer.state_dict()["state"]], resource.getrlimit(resource.RLIMIT_FSIZE)
    # The rows of 16 bits fit in that, and their state does not.
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="scratch file"):
            action(layer, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same([layer.state_dict(), optimizer.state_dict()["state"]], before)


def test_a_keyed_layer_keeps_its_folder_when_it_cannot_map_a_plain_state_dict(path):
    save_plainly(layer_in(None, 3)[0], path)
    assert rt.load(rt.KeyedEmbedding(2**10, folder=path.parent), path, mmap=True).table.folder == str(path.parent)


def wrapped_and_sharded(folder):
    model, path = trained(keyed=False), f"{folder}/{torch.distributed.get_rank()}"
    model.norm = torch.compile(model.norm, backend="eager")
    rt.save(DistributedDataParallel(model), path)
    model = trained(keyed=False)
    assert_same(rt.load(fresh(keyed=False), path).state_dict(), model.state_dict())
    wrapped = rt.quantize(rt.load(DistributedDataParallel(fresh(keyed=False)), path, mmap=True))
    with torch.no_grad():
        assert_same(wrapped(batch()), rt.quantize(model)(batch()))
    for layer in (rt.KeyedEmbedding(2, sharded=True), rt.ShardedEmbedding(5, 2)):
        for call in (lambda each: rt.save(each, path), lambda each: rt.load(each, path), rt.quantize):
            with pytest.raises(ValueError, match=r"sharded over 2 ranks.*load_sharded"):
                call(layer)
    rt.save_sharded(f"{folder}/sharded", layer)
    return layer.full_weight().tolist()


def test_wrappers_are_seen_through_and_sharded_layers_are_served_by_way_of_one_process(path):
    whole, _ = run(2, wrapped_and_sharded, folder=str(path.parent))
    rt.load_sharded(path.parent / "sharded", layer := rt.ShardedEmbedding(5, 2))
    rt.save(layer, path)
    assert rt.load(nn.Embedding(5, 2), path).weight.tolist() == whole


def test_get_state_dict_says_why_it_cannot_take_a_keyed_layer():
    with pytest.raises(TypeError, match="use the module's own state_dict"):
        get_state_dict(Shop(), [])
