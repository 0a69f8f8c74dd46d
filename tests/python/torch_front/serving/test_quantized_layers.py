"""Quantised layers give the bits of the dequantised table, alone, in collections and under PyTorch's tools."""

import copy
import io
import pickle
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch_front.serving.shop import assert_same, batch, dequantized, trained

import rowkit as rk
import rowkit.torch as rt

IDS, OFFSETS = torch.tensor([1, 0, 7, 7, 2, 3]), torch.tensor([0, 2, 2])


def pair(layer, bits=8):
    """A quantised copy of the layer, and a float one with the dequantised table."""
    reference = rt.convert(copy.deepcopy(layer))
    reference.weight.data = dequantized(layer.weight, bits)
    return rt.quantize(copy.deepcopy(layer), bits), reference


@pytest.mark.parametrize("bits", [8, 4])
def test_a_lookup_has_the_bits_of_the_dequantised_table(bits):
    layer, reference = pair(nn.Embedding(8, 5, padding_idx=7), bits)
    assert_same(layer(IDS.view(2, 3)), reference(IDS.view(2, 3)))
    assert not layer(IDS)[2].any()
    assert (layer.bits, layer.table.shape, list(layer.parameters())) == (bits, (8, 5), [])
    assert f"8, 5, padding_idx=7, bits={bits}" in repr(layer)
    with pytest.raises(IndexError):
        layer(torch.tensor([8]))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("include_last_offset", [False, True])
def test_so_has_a_bag(mode, include_last_offset):
    layer, reference = pair(
        nn.EmbeddingBag(8, 5, mode=mode, padding_idx=-1, include_last_offset=include_last_offset), 4
    )
    offsets = torch.tensor([0, 2, 2, 6])
    assert_same(layer(IDS, offsets), reference(IDS, offsets))
    assert_same(layer(IDS.view(2, 3)), reference(IDS.view(2, 3)))


@pytest.mark.parametrize("wrap", [lambda layer: layer, lambda layer: torch.compile(layer, backend="aot_eager")])
def test_a_bags_weights_get_their_gradient(wrap):
    layer, reference = pair(nn.EmbeddingBag(8, 5, mode="sum"))
    weights = torch.rand(6, requires_grad=True)
    found, wanted = (
        torch.autograd.grad(each(IDS, OFFSETS, weights).square().sum(), weights) for each in (wrap(layer), reference)
    )
    assert_same(found, wanted)


def keyed(kind=rt.KeyedEmbedding, **options):
    layer = kind(4, std=1.0, **options)
    layer.table.put([1, 7], torch.randn(2, 4))
    return layer


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    "make", [lambda: nn.EmbeddingBag(8, 4, mode="sum"), lambda: keyed(rt.KeyedEmbeddingBag, mode="sum")]
)
def test_results_have_the_layers_dtype(make, dtype):
    layer, weights = rt.quantize(make()), torch.rand(6).to(dtype)
    wanted = layer(IDS, OFFSETS, weights.float()).to(dtype)
    for converted in (copy.deepcopy(layer).to(dtype), copy.deepcopy(layer).type(dtype)):
        for each in (converted, copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
            assert_same(each(IDS, OFFSETS, weights), wanted)
        assert_same(rt.EmbeddingCollection({"a": converted})({"a": (IDS, OFFSETS, weights)}), wanted)
    assert rt.quantize(make().to(dtype))(IDS, OFFSETS).dtype is dtype


@pytest.mark.parametrize("sharded", [False, True])
def test_a_keyed_layer_is_quantised_and_frozen(sharded):
    layer = keyed(sharded=sharded)
    wanted = torch.from_dlpack(rk.embedding_lookup(rk.quantize(layer.table, 4), IDS))
    assert not layer.table.read_only
    assert_same(rt.quantize(layer, 4)(IDS), wanted)
    assert (layer.table.bits, layer.table.read_only, layer.weight.requires_grad) == (4, True, False)
    assert_same(layer.half()(IDS), wanted.half())


def mixed():
    tables = {
        "a": rt.quantize(nn.Embedding(8, 3, padding_idx=1)),
        "b": nn.Embedding(8, 2),
        "c": rt.quantize(nn.EmbeddingBag(8, 5, mode="sum", padding_idx=7), 4),
        "d": rt.quantize(keyed()),
        "e": keyed(),
        "f": rt.ShardedEmbedding(8, 2),
    }
    return rt.EmbeddingCollection(tables, {name: name for name in tables} | {"g": "a"})


@pytest.mark.parametrize("weights_train", [False, True])
def test_a_collection_takes_any_mix(weights_train):
    collection, weights = mixed(), torch.rand(6, requires_grad=weights_train)
    inputs = dict.fromkeys("abcdefg", (IDS[:3],)) | {"c": (IDS, OFFSETS, weights)}
    found = collection(inputs)
    wanted = torch.cat([collection[name.replace("g", "a")](*own) for name, own in inputs.items()], 1)
    assert_same(found, wanted)
    trainable = [collection["b"].weight, weights][: 1 + weights_train]
    assert_same(*(torch.autograd.grad(each.square().sum(), trainable) for each in (found, wanted)))
    with pytest.raises(IndexError, match="feature 'g'"):
        collection(inputs | {"g": torch.tensor([0, 1, 8])})


def test_a_collection_reads_its_quantised_members_in_one_op():
    collection = rt.quantize(rt.EmbeddingCollection({name: nn.Embedding(8, 3) for name in "abc"}))
    with mock.patch.object(rk, "embedding_features", wraps=rk.embedding_features) as op:
        assert_same(collection(IDS.view(2, 3))[:, 3:6], collection["b"](IDS.view(2, 3)[:, 1]))
    assert op.call_count == 1


def test_ties_and_hooks_stay_and_other_layers_keep_floats():
    class Scaled(nn.Embedding): ...

    model = nn.ModuleList([nn.Embedding(8, 3), nn.EmbeddingBag(8, 3), nn.Linear(3, 8), Scaled(8, 3)])
    weight = model[1].weight = model[2].weight = model[0].weight
    model[0].register_forward_hook(lambda layer, ids, rows: -rows)
    assert rt.quantize(rt.quantize(model)) is model
    assert model[0].weight is model[1].weight
    assert model[2].weight is weight
    assert type(model[3]) is Scaled
    assert_same(model[0](IDS), -dequantized(weight)[IDS])
    rt.revert(model)
    assert [type(layer) for layer in model[:2]] == [nn.Embedding, nn.EmbeddingBag]
    assert model[0].weight is model[1].weight
    assert not model[0].weight.requires_grad
    assert_same(model[0].weight.data, dequantized(weight))


@pytest.mark.parametrize(
    ("make", "bits", "message"),
    [
        (lambda: nn.Embedding.from_pretrained(torch.tensor([[torch.inf]])), 8, r"1\.weight.*finite"),
        (lambda: nn.Embedding(2, 2, max_norm=1), 8, r"1\.weight has a max_norm"),
        (lambda: rt.quantize(nn.Embedding(2, 2)), 4, "8 bits already"),
        (lambda: rt.ShardedEmbedding(2, 2), 8, "load it into plain layers"),
        (nn.Identity, 5, "must be 8 or 4"),
    ],
)
def test_a_failure_changes_no_layer(make, bits, message):
    model = nn.Sequential(nn.Embedding(2, 2), make())
    with pytest.raises(ValueError, match=message):
        rt.quantize(model, bits)
    assert type(model[0]) is nn.Embedding


def test_state_dicts_and_copies():
    other = trained(1, keyed=False)
    with torch.inference_mode():
        assert rt.quantize(other)(batch()).is_inference()
    model, file = rt.quantize(trained(keyed=False)), io.BytesIO()
    torch.save(model.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for each in (other, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.share_memory()):
        assert_same(each(batch()), model(batch()))
    with pytest.raises(RuntimeError, match=r"words\.weight is torch.float32.*rowkit.torch.load"):
        model.load_state_dict(trained(keyed=False).state_dict())
    assert model.to("meta")(batch().to("meta")).shape == (6, 10)


@pytest.mark.parametrize(("saved", "present"), [(8, 4), (4, 8)])
def test_one_column_has_rows_of_one_length_at_either_precision(saved, present):
    source, layer = (rt.quantize(nn.Embedding(8, 1), bits) for bits in (saved, present))
    layer.load_state_dict(source.state_dict())
    assert_same(layer(IDS), source(IDS))


def test_a_layer_on_the_meta_device_is_quantised_without_memory():
    source, layer = rt.quantize(nn.Embedding(8, 5), 4), rt.quantize(nn.Embedding(8, 5, device="meta"), 4)
    layer.load_state_dict(source.state_dict(), assign=True)
    assert_same(layer(IDS), source(IDS))


def test_compiled_and_exported():
    model = trained(keyed=False)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    before = compiled(batch())
    rt.quantize(compiled, 4)
    assert not torch.equal(compiled(batch()), before)
    for step in range(10):
        assert_same(compiled(batch(step)), model(batch(step)))
    with torch.inference_mode():
        assert_same(compiled(batch()), model(batch()))
    assert_same(torch.export.export(model, (batch(),)).module()(batch(1)), model(batch(1)))


def test_from_pretrained_shares_a_quantised_table():
    table = rk.quantize(rk.normal((8, 5), seed=0), 4)
    floats = torch.from_dlpack(table.dequantize())
    lookup, bag = rt.Embedding.from_pretrained(table), rt.EmbeddingBag.from_pretrained(table, mode="max", padding_idx=7)
    assert_same(lookup(IDS), floats[IDS])
    assert_same(bag(IDS, OFFSETS), nn.EmbeddingBag.from_pretrained(floats, mode="max", padding_idx=7)(IDS, OFFSETS))
    assert isinstance(lookup, rt.Embedding)
    assert lookup.weight.data_ptr() == bag.weight.data_ptr()
    for options in ({"freeze": False}, {"max_norm": 1.0}):
        with pytest.raises(ValueError, match="dequantize"):
            rt.Embedding.from_pretrained(table, **options)
    lookup.weight = lookup.weight[:, 1:]
    with pytest.raises(ValueError, match="does not hold rows of 5 4-bit codes"):
        lookup(IDS)


def test_ops_take_quantised_tables():
    table, other = rk.quantize(rk.normal((8, 5), seed=0)), torch.randn(4, 5, requires_grad=True)

    def results(table):
        dots = rt.ops.gather_dot(table, IDS[:, None], other, [0, 3])
        return [
            rt.ops.gather(table, [[1, 9]], bounds="skip"),
            rt.ops.embedding_bag(table, IDS, [0, 2, 6], mode="mean", weights=[1, 2, 3, 4, 5, 6], padding_id=0),
            rt.ops.embedding_bag(table, IDS.view(2, 3), dtype=torch.float16, out=torch.empty(2, 5).half()),
            rt.ops.gather_dot(table, 1, table, IDS),
            dots,
            torch.autograd.grad(dots.sum(), other),
        ]

    assert_same(results(table), results(torch.from_dlpack(table.dequantize())))
    assert_same(
        torch.compile(lambda ids: rt.ops.gather(table, ids) + 1, backend="eager")(IDS), rt.ops.gather(table, IDS) + 1
    )
    with pytest.raises(ValueError, match="whole rows"):
        rt.ops.gather(table, IDS, 1)


def test_a_pruned_layer_is_left_alone():
    layer = prune.identity(nn.Embedding(8, 3), "weight")
    assert type(rt.quantize(layer)) is nn.Embedding


def test_a_quantised_keyed_layers_state_dict_loads_only_into_a_writable_one():
    layer, writable = rt.quantize(keyed()), keyed()
    writable.load_state_dict(layer.state_dict())
    assert_same(writable(IDS), layer(IDS))
    with pytest.raises(RuntimeError, match="read-only"):
        layer.load_state_dict(writable.state_dict())
