"""A collection gives the bits that its layers give one by one, for each form of input, eagerly and compiled."""

import copy
import enum

import numpy as np
import pytest
import torch
from support import raises
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune

import rowkit.torch as rt

FEATURES = {"user": "users", "tags": "tags", "friend": "users", "best": "maxima", "words": "words", "rival": "users"}


def layers(sparse=True, dtype=torch.float32):
    torch.manual_seed(0)
    options = {"sparse": sparse, "dtype": dtype}
    return {
        "users": nn.Embedding(11, 4, padding_idx=2, **options),
        "tags": nn.EmbeddingBag(30, 16, mode="sum", include_last_offset=True, **options),
        "maxima": rt.EmbeddingBag(9, 3, mode="max", dtype=dtype),
        "words": rt.EmbeddingBag(500, 20, mode="mean", padding_idx=0, **options),
    }


def batch_of(size, dtype=torch.float32):
    offsets = torch.randint(2 * size + 1, (size + 1,)).sort().values
    offsets[0], offsets[-1] = 0, 2 * size
    weights = torch.randn(2 * size, dtype=dtype, requires_grad=True)
    single = {name: torch.randint(11, (size,)) for name in ("user", "friend", "rival")}
    return single | {
        "tags": (torch.randint(30, (2 * size,)), offsets, weights),
        "best": torch.randint(9, (size, 3), dtype=torch.int32),
        "words": (torch.randint(500, (2 * size,)) % 7, offsets[:-1]),
    }


def one_by_one(tables):
    def call(batch):
        if isinstance(batch, torch.Tensor):
            columns = zip(FEATURES.items(), batch.T, strict=True)
            batch = {name: ids if table == "users" else ids[:, None] for (name, table), ids in columns}
        arguments = {name: given if isinstance(given, tuple) else (given,) for name, given in batch.items()}
        return torch.cat([tables[table](*arguments[name]) for name, table in FEATURES.items()], dim=1)

    return call


def outcome(call, tables, batch):
    weights = [] if isinstance(batch, torch.Tensor) else [batch["tags"][2]]
    result = call(batch)
    wanted = [param for param in tables.parameters() if param.requires_grad] + weights
    grads = torch.autograd.grad(result, wanted, torch.linspace(-1, 1, result.numel()).view_as(result).to(result.dtype))
    return [result, *(grad.to_dense() for grad in grads)], [grad.is_sparse for grad in grads]


def check(collection, batch, call=None):
    twin = rt.convert(copy.deepcopy(collection))
    (got, layouts), (expected, expected_layouts) = (
        outcome(call or collection, collection, batch),
        outcome(one_by_one(twin), twin, batch),
    )
    assert layouts == expected_layouts
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("size", [1, 40, 3000])
def test_results_and_gradients_have_the_bits_of_the_layers(sparse, dtype, size):
    collection = rt.EmbeddingCollection(layers(sparse, dtype), FEATURES)
    check(collection, batch_of(size, dtype))
    check(collection, torch.randint(9, (size, 6)))


def double_the_rows(tables):
    tables["words"].register_forward_hook(lambda layer, inputs, rows: 2 * rows)


@pytest.mark.parametrize(
    "change",
    [
        lambda tables: tables["users"].requires_grad_(False),
        lambda tables: tables["words"].to(torch.bfloat16),
        lambda tables: setattr(tables["words"], "scale_grad_by_freq", True),
        lambda tables: setattr(tables["words"], "max_norm", 100.0),
        lambda tables: tables.update({"words": rt.EmbeddingBag(500, 7)}),
        double_the_rows,
    ],
)
def test_a_layer_that_is_changed_later_is_honoured(change):
    collection = rt.EmbeddingCollection(layers(), FEATURES)
    collection(batch_of(5))
    change(collection)
    check(collection, batch_of(20))
    check(collection, torch.randint(9, (20, 6)))


def test_a_pruned_table_is_read_with_its_mask():
    collection = rt.EmbeddingCollection({name: nn.Embedding(3, 2) for name in "ab"})
    prune.custom_from_mask(collection["b"], "weight", torch.zeros(3, 2))
    assert collection(torch.tensor([[1, 1]])).tolist() == [[*collection["a"].weight[1].tolist(), 0, 0]]


@pytest.mark.parametrize("sparse", [True, False])
def test_it_compiles_as_one_graph_for_any_batch_size(sparse):
    collection = rt.EmbeddingCollection(layers(sparse), FEATURES)
    collection["words"].requires_grad_(False)
    compiled = torch.compile(collection, backend="aot_eager", fullgraph=True)
    for size in (5, 9, 30):
        check(collection, batch_of(size), compiled)
    with raises(IndexError, "feature 'best'", "is 9"):
        compiled(batch_of(30) | {"best": torch.full((30, 3), 9, dtype=torch.int32)})


def test_an_exported_collection_needs_no_rowkit():
    collection, ids = rt.EmbeddingCollection(layers(sparse=False), FEATURES), torch.randint(9, (4, 6))
    exported = torch.export.export(collection, (ids,))
    assert "ops.rowkit" not in exported.graph_module.code
    torch.testing.assert_close(exported.module()(ids), collection(ids))


def test_two_compiled_calls_add_their_sparse_gradients():
    collection, (first, second) = (
        rt.EmbeddingCollection({"a": nn.Embedding(9, 2, sparse=True)}),
        torch.randint(9, (2, 5, 1)),
    )

    def loss():
        return (collection(first) * collection(second)).sum()

    got, expected = (torch.autograd.grad(fn(), collection["a"].weight)[0] for fn in (torch.compile(loss), loss))
    torch.testing.assert_close(got.to_dense(), expected.to_dense())


def test_features_may_share_a_sparse_table_of_float16():
    collection = rt.EmbeddingCollection({"t": nn.Embedding(3, 1, sparse=True).half()}, {"x": "t", "y": "t"})
    collection(torch.tensor([[0, 2], [2, 2]])).sum().backward()
    assert collection["t"].weight.grad.to_dense().tolist() == [[1], [0], [3]]


def test_a_data_loader_may_turn_the_tuples_into_lists():
    collection, batch = rt.EmbeddingCollection(layers(), FEATURES), batch_of(3)
    (loaded,) = torch.utils.data.DataLoader([batch], batch_size=None)
    assert torch.equal(collection(loaded), collection(batch))


def test_tied_layers_have_the_gradient_that_they_have_one_by_one():
    tables, ids = {name: nn.Embedding(4, 8) for name in "abc"}, torch.randint(4, (50, 3))
    weight = tables["b"].weight = tables["c"].weight = tables["a"].weight
    collection, dout = rt.EmbeddingCollection(tables), torch.randn(50, 24)
    expected = torch.cat([layer(column) for layer, column in zip(tables.values(), ids.T, strict=True)], dim=1)
    assert torch.equal(*(torch.autograd.grad(rows, weight, dout)[0] for rows in (collection(ids), expected)))


@pytest.mark.parametrize("sparse", [True, False])
def test_a_second_gradient_is_refused_and_not_left_out(sparse):
    collection, batch = rt.EmbeddingCollection(layers(sparse), FEATURES), batch_of(5)
    weight = collection["tags"].weight
    for loss in (collection(batch).square().sum(), collection(batch).sum()):
        (grad,) = torch.autograd.grad(loss, weight, create_graph=True)
        with raises(RuntimeError, "no gradient of this op's gradient"):
            torch.autograd.grad(loss + grad.to_dense().square().sum(), [weight, batch["tags"][2]])


def test_a_hook_on_one_of_pytorchs_layers_leaves_its_input_checked():
    collection = rt.EmbeddingCollection({"words": nn.EmbeddingBag(9, 2)})
    double_the_rows(collection)
    with raises(ValueError, "feature 'words'", "offsets[2] is 20"):
        collection({"words": (torch.zeros(50, dtype=torch.int64), torch.tensor([0, 30, 20]))})


def test_a_model_traces_with_enums_for_names_and_numpys_numbers():
    names = enum.StrEnum("Name", "a b")
    collection = rt.EmbeddingCollection({"t": nn.Embedding(9, 2, padding_idx=np.int64(0))}, dict.fromkeys(names, "t"))
    model, ids = nn.Sequential(collection, nn.ReLU()), torch.randint(9, (4, 2))
    for traced in (torch.fx.symbolic_trace(model), make_fx(model)(ids), torch.compile(model, backend="aot_eager")):
        assert torch.equal(traced(ids), model(ids))


def test_an_exported_collection_takes_a_dict_of_any_batch_size():
    collection, size = rt.EmbeddingCollection({name: nn.Embedding(9, 2) for name in "ab"}), torch.export.Dim("size")
    first, second = ({name: torch.randint(9, (count,)) for name in "ab"} for count in (4, 7))
    exported = torch.export.export(collection, (first,), dynamic_shapes=({name: {0: size} for name in "ab"},))
    assert torch.equal(exported.module()(second), collection(second))


def test_several_features_may_lack_their_last_offsets():
    bags = nn.EmbeddingBag.from_pretrained(torch.tensor([[1.0], [10.0]]), mode="sum")
    collection = rt.EmbeddingCollection({"t": bags}, dict.fromkeys("abc", "t"))
    given = {"a": ([0, 1, 1], [0, 1]), "b": ([1], [0, 0]), "c": ([0, 0], [0, 2])}
    batch = {name: tuple(torch.tensor(part, dtype=torch.int32) for part in parts) for name, parts in given.items()}
    assert collection(batch).tolist() == [[1, 0, 2], [20, 10, 0]]


def test_an_empty_batch_gives_no_rows():
    assert rt.EmbeddingCollection(layers(), FEATURES)(torch.zeros(0, 6, dtype=torch.int64)).shape == (0, 51)


class Jagged:
    """The methods of TorchRec's KeyedJaggedTensor that a collection calls."""

    def __init__(self, keys, values, lengths):
        self.keys, self.weights_or_none, self.variable_stride_per_key = lambda: keys, lambda: None, lambda: False
        self.values, self.lengths = (
            lambda: torch.tensor(values),
            lambda: torch.tensor(lengths, dtype=torch.int32).view(-1),
        )
        self.stride, self.length_per_key = lambda: len(lengths[0]), lambda: list(map(sum, lengths))


def test_a_keyed_jagged_tensor_may_have_other_keys_in_any_order():
    rows = torch.tensor([[1.0], [10.0], [100.0]])
    tables = {"a": nn.Embedding.from_pretrained(rows), "b": nn.EmbeddingBag.from_pretrained(rows, mode="sum")}
    collection = rt.EmbeddingCollection(tables)
    batch = Jagged(["b", "unused", "a"], [0, 1, 1, 99, 2, 0], [[0, 3], [1, 0], [1, 1]])
    assert collection(batch).tolist() == [[100, 0], [1, 21]]
    with raises(ValueError, "feature 'a'", "exactly one id"):
        collection(Jagged(["a", "b"], [0, 1], [[2, 0], [0, 0]]))


@pytest.mark.parametrize("is_hooked", [False, True])
@pytest.mark.parametrize(
    ("words", "kind", "problem"),
    [
        (torch.tensor([[0], [500]]), IndexError, "is 500"),
        (torch.zeros(2, 1), TypeError, "integers"),
        (torch.tensor([1, 2, 3]), ValueError, "3 examples, but feature 'user' has 2"),
        ((torch.tensor([1]), torch.tensor([0, 5])), ValueError, "offsets[1] is 5"),
        ((torch.tensor([[1], [2]]), None, torch.ones(2, 1)), NotImplementedError, "mode 'sum'"),
        ([1, 2], TypeError, "must be a tensor"),
    ],
)
def test_an_error_names_its_feature(words, kind, problem, is_hooked):
    collection = rt.EmbeddingCollection(layers(), FEATURES)
    if is_hooked:
        double_the_rows(collection)
    with raises(kind, "feature 'words'", problem):
        collection(batch_of(2) | {"words": words})


def test_input_of_the_wrong_form_is_refused():
    collection = rt.EmbeddingCollection(layers(), FEATURES)
    with raises(KeyError, "feature 'tags'"):
        collection({"user": torch.tensor([0])})
    with raises(ValueError, "(2, 4)", "6 features"):
        collection(torch.zeros(2, 4, dtype=torch.int64))
    with raises(ValueError, "feature 'user'", "one id for each example"):
        collection(batch_of(2) | {"user": torch.zeros(2, 2, dtype=torch.int64)})
    with raises(ValueError, "feature 'a'", "'b' is not among"):
        rt.EmbeddingCollection(layers(), {"a": "b"})
    with raises(TypeError, "'a' is a Linear"):
        rt.EmbeddingCollection({"a": nn.Linear(1, 1)})
