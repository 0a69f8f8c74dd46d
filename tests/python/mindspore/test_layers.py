import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rowkit import mindspore as ms
from rowkit.mindspore import Tensor, nn
from rowkit.mindspore.common import RowTensorInner

pytestmark = pytest.mark.usefixtures("mode")

TABLE = np.array([[3, 4], [0, 0], [-1, 0.5], [6, -8]], np.float32)
IDS = np.array([[3, 0, 2], [3, 2, 1]], np.int32)


def table_gradient(layer, *inputs):
    return ms.grad(layer, None, layer.embedding_table)(*map(Tensor, inputs))


def as_dense(gradient):
    if not isinstance(gradient, RowTensorInner):
        return gradient.asnumpy()
    result = np.zeros(gradient.dense_shape, np.float32)
    np.add.at(result, gradient.indices.asnumpy(), gradient.values.asnumpy())
    return result


@pytest.mark.parametrize(
    ("make", "gradient_type"),
    [
        (lambda table: nn.Embedding(4, 2, embedding_table=table), Tensor),
        (lambda table: nn.Embedding(4, 2, True, table), Tensor),
        (lambda table: nn.EmbeddingLookup(4, 2, table), RowTensorInner),
        (lambda table: nn.EmbeddingLookup(4, 2, table, "DEVICE"), RowTensorInner),
        (lambda table: nn.EmbeddingLookup(4, 2, table, "DEVICE", sparse=False), Tensor),
    ],
)
def test_lookups_and_their_gradients(target, make, gradient_type):
    layer = make(Tensor(TABLE))
    assert [weight.name for weight in layer.trainable_params()] == ["embedding_table"]
    assert_array_equal(layer(Tensor(IDS)).asnumpy(), TABLE[IDS], strict=True)
    gradient = table_gradient(layer, IDS)
    assert type(gradient) is gradient_type
    assert_array_equal(as_dense(gradient), np.bincount(IDS.ravel())[:, None].repeat(2, 1))


def test_bad_ids():
    bad = Tensor([4, -5])
    for layer in (nn.EmbeddingLookup(4, 2, "ones"), nn.Embedding(4, 2, True, "ones")):
        assert layer(bad).tolist() == [[0, 0], [0, 0]]
    for layer in (nn.EmbeddingLookup(4, 2, target="DEVICE"), nn.Embedding(4, 2)):
        with pytest.raises(RuntimeError, match="4"):
            layer(bad)


def test_the_padding_row_starts_as_zeros_and_is_trained():
    table = Tensor(TABLE)
    layer = nn.Embedding(4, 2, embedding_table=table, padding_idx=3)
    assert layer(Tensor([3, 0])).tolist() == [[0, 0], [3, 4]]
    assert table_gradient(layer, [3]).tolist()[3] == [1, 1]
    assert_array_equal(table.asnumpy(), TABLE)


def test_the_normal_initializer_follows_the_seed():
    def table(seed):
        ms.set_seed(seed)
        return nn.EmbeddingLookup(100, 100).embedding_table.asnumpy()

    assert table(1).std() == pytest.approx(0.01, rel=0.05)
    assert_array_equal(table(1), table(1))
    assert (table(1) != table(2)).any()


def test_max_norm_shortens_the_results_and_not_the_table():
    layer = nn.EmbeddingLookup(4, 2, Tensor(TABLE), max_norm=2.0)
    norms = np.maximum(np.linalg.norm(TABLE, axis=1, keepdims=True), 2)
    assert_allclose(layer(Tensor(IDS)).asnumpy(), (TABLE * 2 / norms)[IDS], rtol=1e-6)
    assert_array_equal(layer.embedding_table.asnumpy(), TABLE)
    units = TABLE / norms
    expected = np.where(norms > 2, 2 / norms * (1 - units * units.sum(1, keepdims=True)), 1)
    assert_allclose(as_dense(table_gradient(layer, np.arange(4))), expected, atol=1e-6)


def merged(operator, ids, weights, fields):
    result = np.zeros((len(ids), 3, 2), np.float32)
    for sample, field in np.ndindex(result.shape[:2]):
        chosen = (fields[sample] == field) & (weights[sample] != 0)
        if chosen.any():
            rows = TABLE[ids[sample, chosen]] * weights[sample, chosen, None]
            divisor = np.abs(weights[sample, chosen]).sum() if operator == "MEAN" else 1
            result[sample, field] = rows.max(0) if operator == "MAX" else rows.sum(0) / divisor
    return result


@pytest.mark.parametrize("operator", ["SUM", "MEAN", "MAX"])
def test_multi_field_lookup_merges_weighted_rows_in_batches_of_any_length(mode, cell, operator):
    net = cell(nn.MultiFieldEmbeddingLookup(4, 2, 3, Tensor(TABLE), operator=operator))
    rng = np.random.default_rng(0)
    for length in (1, 6, 3):
        ids, fields = rng.integers(0, 4, (length, 5)), rng.integers(0, 3, (length, 5), np.int32)
        weights = rng.choice(np.array([-2, 0, 0.5, 3], np.float32), (length, 5))
        result = net(Tensor(ids), Tensor(weights), Tensor(fields))
        assert_allclose(result.asnumpy(), merged(operator, ids, weights, fields), rtol=1e-6, strict=True)
    assert net.log.runs == (1 if mode == ms.GRAPH_MODE else 3)


def test_the_gradient_of_a_multi_field_mean_is_sparse_and_finite_with_empty_fields():
    layer = nn.MultiFieldEmbeddingLookup(4, 2, 3, Tensor(TABLE), operator="MEAN")
    gradient = table_gradient(layer, [[0, 2, 3]], [[1.0, -3.0, 0.0]], np.array([[0, 0, 1]], np.int32))
    assert type(gradient) is RowTensorInner
    assert as_dense(gradient).tolist() == [[0.25, 0.25], [0, 0], [-0.75, -0.75], [0, 0]]


@pytest.mark.parametrize(
    ("weights", "fields", "error"),
    [
        (np.ones((2, 3), np.float32), IDS.astype(np.int64) * 0, TypeError),
        (IDS, IDS * 0, TypeError),
        (np.ones((2, 1), np.float32), IDS * 0, ValueError),
        (np.ones((2, 3), np.float32), IDS, RuntimeError),
    ],
)
def test_bad_inputs_of_a_multi_field_lookup(weights, fields, error):
    with pytest.raises(error):
        nn.MultiFieldEmbeddingLookup(4, 2, 3)(Tensor(IDS), Tensor(weights), Tensor(fields))


@pytest.mark.parametrize(
    ("layer", "options", "error"),
    [
        (nn.Embedding, {"padding_idx": 4}, ValueError),
        (nn.Embedding, {"use_one_hot": 1}, TypeError),
        (nn.Embedding, {"embedding_table": Tensor(TABLE.T)}, ValueError),
        (nn.EmbeddingLookup, {"target": "GPU"}, ValueError),
        (nn.EmbeddingLookup, {"sparse": False}, ValueError),
        (nn.EmbeddingLookup, {"max_norm": -1.0}, ValueError),
        (nn.MultiFieldEmbeddingLookup, {"field_size": 0}, ValueError),
        (nn.MultiFieldEmbeddingLookup, {"field_size": 1, "operator": "MIN"}, ValueError),
    ],
)
def test_bad_options(layer, options, error):
    with pytest.raises(error):
        layer(4, 2, **options)
