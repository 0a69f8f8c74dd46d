import copy
import pickle

import numpy as np
import pytest

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, Tensor, nn, ops
from rowkit.mindspore.experimental import MapParameter
from rowkit.mindspore.train import _ckpt

KEYS = np.array([-(2**62), -1, 0, 7, 2**40, 2**63 - 1])
OPTIMIZERS = {
    "LazyAdam": lambda weights: nn.LazyAdam(weights, 0.1),
    "Adam": lambda weights: nn.Adam(weights, 0.1, use_lazy=True, use_nesterov=True, loss_scale=4.0),
    "FTRL": lambda weights: nn.FTRL(weights, learning_rate=0.1, l1=0.01, l2=0.02),
    "Adagrad": lambda weights: nn.Adagrad(weights, learning_rate=0.1),
}


def keys(*values):
    return Tensor(values, ms.int64)


def new_map(value_shape=2, **options):
    return MapParameter(ms.int64, ms.float32, value_shape, **{"default_value": "zeros", "name": "table"} | options)


class Keyed(nn.Cell):
    def __init__(self, insert=True, **options):
        super().__init__()
        self.table, self.insert = new_map(**options), insert

    def construct(self, ids, wanted):
        return (self.table.get(ids, self.insert) - wanted).square().sum()


class Plain(nn.Cell):
    def __init__(self, start):
        super().__init__()
        self.table = Parameter(Tensor(np.full((len(KEYS), 2), start, np.float32)))

    def construct(self, ids, wanted):
        return (ops.EmbeddingLookup()(self.table, ids, 0) - wanted).square().sum()


def trainer(net, optimizer="LazyAdam"):
    return nn.TrainOneStepCell(net, OPTIMIZERS[optimizer](net.trainable_params()))


def batches(count):
    """The batches have duplicates and several lengths, and new keys keep arriving."""
    rng = np.random.default_rng(0)
    for step in range(count):
        size = 8 + step % 3
        yield rng.integers(min(step + 2, len(KEYS)), size=size), Tensor(rng.normal(size=(size, 2)), ms.float32)


def test_get_put_and_erase(mode, cell):
    table = new_map(default_value=2.5)
    assert table.get(keys(9), insert_default_value=False).tolist() == [[2.5, 2.5]]
    assert table.get_keys().tolist() == []

    def edit(put, values, read):
        table[put] = values
        return table.erase(put[:1])[read]

    net = cell(edit)
    assert net(keys(1, 5, 5), Tensor([[1.0, 1], [2, 2], [3, 3]]), keys(5, -4)).tolist() == [[3, 3], [2.5, 2.5]]
    assert net(keys(5, 6), Tensor([[1.0, 1], [4, 4]]), keys(6)).tolist() == [[4, 4]]
    assert [each.tolist() for each in table.get_data()] == [[-4, 6], [[2.5, 2.5], [4, 4]]]


def test_normal_rows_follow_the_seed_and_stay_as_they_were_read():
    rows = []
    for _ in range(2):
        ms.set_seed(1)
        table = new_map(1000, default_value="normal")
        rows += [table[keys(3, 4)].asnumpy(), table.get_values().asnumpy()]
    assert all(np.array_equal(each, rows[0]) for each in rows)
    assert 0.009 < rows[0].std() < 0.011


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(("start", "insert"), [(0, True), (0.5, True), (0.5, False)])
def test_it_trains_with_the_bits_of_a_plain_table(mode, optimizer, start, insert):
    keyed, plain = Keyed(insert, default_value=start), Plain(start)
    step, plain_step = trainer(keyed, optimizer), trainer(plain, optimizer)
    for rows, wanted in batches(10):
        assert step(Tensor(KEYS[rows]), wanted).item() == plain_step(Tensor(rows), wanted).item()
    assert keyed.table.get_keys().tolist() == KEYS.tolist()
    assert keyed.table.get_values().tolist() == plain.table.tolist()
    if mode == ms.GRAPH_MODE:
        assert (step._cell_graphs.traces, "op by op" in step._cell_graphs.explain()) == (1, False)


def test_duplicate_keys_gradients_are_summed_and_decay_counts_once(mode):
    net = Keyed(value_shape=(1, 2), default_value="ones")
    (gradient,) = ms.grad(net, None, net.trainable_params())(keys(8, -3, 8), Tensor(0.0))
    assert [each.tolist() for each in gradient.get_data()] == [[-3, 8], [[[2, 2]], [[4, 4]]]]
    nn.SGD(net.trainable_params(), 0.25, weight_decay=2.0)((gradient,))
    assert net.table.get_values().tolist() == [[[0, 0]], [[-0.5, -0.5]]]


def test_a_gradient_that_does_not_fit_leaves_no_new_key():
    table, bias = new_map(default_value="ones"), Parameter(Tensor([0.0]), "bias")
    (gradient,) = ms.grad(lambda ids: table.get(ids, False).sum(), None, [table])(keys(4))
    with pytest.raises(ValueError, match="shape"):
        nn.SGD([table, bias], 0.5)((gradient, Tensor([1.0, 1.0])))
    assert table.get_keys().tolist() == []


def test_a_frozen_or_unused_map_has_an_empty_gradient():
    frozen, unused = Keyed(requires_grad=False), new_map(name="unused")
    gradients = ms.grad(frozen, None, [frozen.table, unused])(keys(1), Tensor(1.0))
    assert [each.get_keys().tolist() for each in gradients] == [[], []]
    nn.FTRL([frozen.table, unused])(gradients)
    assert frozen.table.get_values().tolist() == [[0, 0]]


def test_maps_and_a_dense_weight_train_in_groups(mode):
    first, second, bias = new_map(1, evict_filter_value=1), new_map(1, name="b"), Parameter(Tensor([0.0]), "bias")
    optimizer = nn.SGD([{"params": [first], "lr": 0.5}, {"params": [second, bias]}], 0.25)
    gradients = ms.grad(lambda ids: (first[ids] + second[ids] + bias).sum(), None, optimizer.parameters)
    for ids in (keys(1, 1), keys(2), keys(3)):
        optimizer(gradients(ids))
    assert [each.tolist() for each in first.get_data()] == [[2, 3], [[-0.5], [-0.5]]]
    assert (second.get_values().tolist(), bias.item()) == ([[-0.5], [-0.25], [-0.25]], -1)


def test_a_failed_step_stores_no_key_and_renews_no_age(mode, cell):
    first, second = new_map(1, default_value=0.1, evict_filter_value=9), new_map(1, default_value="ones", name="b")
    bias = Parameter(Tensor([0.0]), "bias")
    optimizer = nn.Adam([{"params": [first, second], "lr": 0.5}, {"params": [bias]}], 0.25, use_lazy=True)
    gradients = ms.grad(
        lambda ids: (first.get(ids, False) + second.get(ids, False) + bias).sum(), None, optimizer.parameters
    )
    step = cell(lambda ids: optimizer(gradients(ids)))

    def contents():
        tables = [each.tolist() for table in (first, second) for each in table._keyed.state_dict().values()]
        return [*tables, bias.item(), optimizer.global_step.item(), optimizer.beta1_power.item()]

    step(keys(1, 1))
    step(keys(2, 2))
    before = contents()
    optimizer.learning_rate[2].set_data(-1.0)
    with pytest.raises(ValueError, match="lr is -"):
        step(keys(1, 3))
    assert contents() == before
    assert [each.get_values()[0].item() for each in (first, second)] == pytest.approx([-0.4, 0.5], rel=1e-4)


@pytest.mark.parametrize("dtype", [ms.float16, ms.bfloat16, ms.float32, ms.float64])
def test_a_step_starts_a_key_from_the_row_that_was_read(dtype):
    # Rounded to float32 first, this is halfway between two float16.
    table = MapParameter(ms.int64, dtype, 1, default_value=1 + 2**-11 + 2**-30, name="t")
    read = table.get(keys(4), False).tolist()
    nn.SGD([table], 0.0)(ms.grad(lambda ids: table.get(ids, False).sum(), None, [table])(keys(4)))
    assert table.get_values().tolist() == read


def test_the_filters_admit_and_evict(mode):
    net = Keyed(permit_filter_value=2, evict_filter_value=1)
    step, stored = trainer(net), []
    for ids in ([1, 2], [1], [3], [3]):
        step(keys(*ids), Tensor(1.0))
        stored.append(net.table.get_keys().tolist())
    assert stored == [[], [1], [1], [3]]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("resume", ["ckpt", "deepcopy", "pickle"])
def test_a_resumed_run_is_the_same_run(mode, optimizer, resume, tmp_path, monkeypatch):
    monkeypatch.setattr(_ckpt, "_PIECE_BYTES", 45)
    step, data = trainer(Keyed(), optimizer), [(Tensor(KEYS[rows]), wanted) for rows, wanted in batches(8)]
    for batch in data[:4]:
        step(*batch)
    if resume == "ckpt":
        ms.save_checkpoint(step, tmp_path / "a.ckpt")
        resumed = trainer(Keyed(), optimizer)
        resumed(keys(99), data[0][1][:1])
        assert ms.load_param_into_net(resumed, ms.load_checkpoint(tmp_path / "a.ckpt")) == ([], [])
    else:
        resumed = copy.deepcopy(step) if resume == "deepcopy" else pickle.loads(pickle.dumps(step))
    assert [step(*batch).item() for batch in data[4:]] == [resumed(*batch).item() for batch in data[4:]]
    assert resumed.network.table.get_keys().tolist() == step.network.table.get_keys().tolist()


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("dtype", [ms.float16, ms.bfloat16, ms.float64])
def test_records_keep_dtypes_and_shapes(tmp_path, dtype, count):
    table = MapParameter(ms.int32, dtype, (2, 2), name="t")
    assert table.get(Tensor(np.arange(count)[None], ms.int32)).shape == (1, count, 2, 2)
    ms.save_checkpoint([table], tmp_path / "a.ckpt")
    ms.save_checkpoint(ms.load_checkpoint(tmp_path / "a.ckpt"), tmp_path / "b.ckpt")
    loaded = table.clone()
    loaded.import_data(ms.load_checkpoint(tmp_path / "b.ckpt")["t"])
    for saved, held in zip(loaded.export_data(), table.export_data(), strict=True):
        assert (saved.dtype, saved.shape, saved.tobytes()) == (held.dtype, held.shape, held.tobytes())


def test_a_damaged_record_is_an_error(tmp_path):
    ms.save_checkpoint([new_map().put(keys(1), Tensor([[1.0, 2.0]]))], path := tmp_path / "a.ckpt", crc_check=False)
    path.write_bytes(path.read_bytes().replace(b"\x08\x01\x08\x02", b"\x08\x01\x08\x03"))
    with pytest.raises(ValueError, match="does not fit its 8 bytes"):
        ms.load_checkpoint(path)


@pytest.mark.parametrize(
    "saved",
    [
        Parameter(Tensor([1.0, 2.0])),
        [np.array([1]), np.ones((1, 3), np.float32), np.zeros(1, np.int32)],
        [np.array([1]), np.ones((1, 2), np.float64), np.zeros(1, np.int32)],
        [np.array([1, 1]), np.ones((2, 2), np.float32), np.zeros(2, np.int32)],
        [np.array([1]), np.ones((1, 2), np.float32), np.array([2], np.int32)],
    ],
)
def test_a_misfit_changes_nothing(saved):
    net = Keyed()
    net.table.get(keys(5))
    with pytest.raises(RuntimeError, match="table"):
        ms.load_param_into_net(net, {"table": saved})
    assert net.table.get_keys().tolist() == [5]


@pytest.mark.parametrize(
    ("error", "message", "attempt"),
    [
        (TypeError, "needs LazyAdam", lambda net: nn.TrainOneStepCell(net, nn.Adam([net.table]))(keys(1), 0.0)),
        (ValueError, "gradient of a MapParameter", lambda net: nn.FTRL([net.table])((Tensor([1.0, 1.0]),))),
        (TypeError, "must be int64", lambda net: net.table.get(Tensor([1], ms.int32))),
        (TypeError, "is a MapParameter", lambda net: ops.EmbeddingLookup()(net.table, keys(1), 0)),
        (TypeError, "is a MapParameter", lambda net: net.table * 2),
        (TypeError, "is a MapParameter", lambda net: net.table.asnumpy()),
        (NotImplementedError, "incremental", lambda net: net.table.export_data(incremental=True)),
        (NotImplementedError, "permit_filter_value", lambda net: new_map(default_value=1, permit_filter_value=2)),
        (ValueError, "default_value", lambda net: new_map(default_value="uniform")),
    ],
)
def test_refusals(error, message, attempt):
    with pytest.raises(error, match=message):
        attempt(Keyed())
