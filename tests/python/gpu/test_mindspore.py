"""The MindSpore front on a CUDA device."""

import copy
import itertools
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import run_log
from support.devices import failing_allocations, needs_stand_in, needs_two

import rowkit as rk
from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, Tensor, context, nn, ops
from rowkit.mindspore.common.sparse_tensor import RowTensorInner
from rowkit.mindspore.experimental import MapParameter

TABLE = np.arange(8, dtype=np.float32).reshape(4, 2)
DEVICES = {"CPU": "cpu", "GPU": "cuda:0"}


@pytest.fixture(autouse=True, params=["PYNATIVE_MODE", "GRAPH_MODE"])
def mode(request, monkeypatch):
    monkeypatch.delenv("ROWKIT_STRICT_DEVICE", raising=False)
    monkeypatch.setattr(context, "_settings", context._settings | {"mode": getattr(context, request.param)})
    monkeypatch.setattr(context, "_warned_targets", set())
    return context.get_context("mode")


@pytest.fixture(params=[("CPU", "GPU"), ("GPU", "CPU")], ids="-to-".join)
def switch(request):
    """Starts on one target, and gives a function that changes to the other and returns its device."""
    first, second = request.param
    ms.set_context(device_target=first)

    def switch():
        ms.set_context(device_target=second)
        return DEVICES[second]

    return switch


class Calling(nn.Cell):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn
        self.log = run_log()

    def construct(self, *args):
        self.log.info("ran")
        return self.fn(*args)


def check(tensor, device, expected):
    assert (type(tensor), tensor.device) == (Tensor, device)
    assert_array_equal(tensor.asnumpy(), expected)


def test_the_gpu_target_needs_no_warning_and_satisfies_strict_device(monkeypatch):
    monkeypatch.setenv("ROWKIT_STRICT_DEVICE", "1")
    with warnings.catch_warnings(action="error"):
        ms.set_context(device_target="GPU")
    assert Tensor(TABLE).device == Parameter(TABLE).device == Tensor(shape=[2], dtype=ms.int32).device == "cuda:0"


def test_ascend_runs_on_the_gpu():
    with pytest.warns(RuntimeWarning, match=r"Ascend.*cuda:0"):
        ms.set_context(device_target="Ascend")
    check(ops.gather(Tensor(TABLE), Tensor([1, -1]), 0), "cuda:0", [[2, 3], [0, 0]])


@needs_two
def test_device_id_is_read_at_call_time():
    ms.set_context(device_target="GPU")
    table, ids = Parameter(TABLE), Tensor([3, 0])
    net = Calling(lambda ids: table.gather(ids, 0) + ids)
    for device_id in (0, 1, 0):
        ms.set_context(device_id=device_id)
        check(net(ids), f"cuda:{device_id}", [[9, 7], [3, 1]])
        assert table.device == f"cuda:{device_id}"


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x, ids: ops.Gather()(x, ids, Tensor(0)), TABLE[[3, 0]]),
        (lambda x, ids: ops.SparseGatherV2()(x, ids, 0), TABLE[[3, 0]]),
        (lambda x, ids: ops.EmbeddingLookup()(x, ids, 1), [TABLE[2], [0, 0]]),
        (lambda x, ids: ops.one_hot(ids, 4), np.eye(4)[[3, 0]]),
        (lambda x, ids: x[ids], TABLE[[3, 0]]),
        (lambda x, ids: x * Tensor([1.0, 2.0]), TABLE * [1, 2]),
        (lambda x, ids: Tensor([1.0, 2.0]) > x, np.array([1, 2]) > TABLE),
        (lambda x, ids: TABLE + x - TABLE[0], 2 * TABLE - TABLE[0]),
        (lambda x, ids: 1 - x, 1 - TABLE),
        (lambda x, ids: RowTensorInner(ids, Tensor(TABLE[:2]), (4, 2)).indices, [3, 0]),
    ],
)
def test_operators_run_on_the_target_wherever_their_operands_were_made(switch, fn, expected):
    net, x, ids = Calling(fn), Tensor(TABLE), Tensor([3, 0])
    made_on, device = x.device, switch()
    for _ in range(2):
        check(net(x, ids), device, expected)
    assert x.device == made_on


def test_a_layer_made_for_another_target(switch):
    net, ids = nn.OneHot(depth=3, on_value=2.0, off_value=-1.0), Tensor([2, 7])
    check(net(ids), ids.device, [[-1, -1, 2], [-1, -1, -1]])
    device = switch()
    check(net(ids), device, [[-1, -1, 2], [-1, -1, -1]])


def test_row_tensor_arithmetic_across_devices(switch):
    rows = RowTensorInner(Tensor([1]), Tensor([[1.0, 1.0]]), (4, 2))
    device = switch()
    x, expected = Tensor(TABLE), TABLE + np.eye(4)[:, 1:2]
    check(x + rows, device, expected)
    assert_array_equal((rows + x).numpy(), expected)
    assert (rows * Tensor(2.0)).values.tolist() == [[2, 2]]


def test_an_array_stays_shared_under_the_gpu_target():
    ms.set_context(device_target="GPU")
    array = TABLE.copy()
    shared = Tensor.from_numpy(array)
    net = Calling(lambda: shared + 1)
    for _ in range(3):
        array += 1
        check(net(), "cuda:0", array + 1)


@pytest.mark.parametrize("kind", [Parameter, Tensor])
def test_index_add_reaches_its_operand_after_every_change_of_target(kind):
    counts, ids, ones = kind(np.zeros(3, np.float32)), Tensor([0, 2, 2]), Tensor([1.0, 1.0, 1.0])
    net = Calling(lambda ids: ops.index_add(counts, ids, ones, 0))
    for calls, target in enumerate(["CPU", "GPU", "GPU", "CPU", "CPU", "GPU"], 1):
        ms.set_context(device_target=target)
        check(net(ids), DEVICES[target], [calls, 0, 2 * calls])
        assert_array_equal(counts.asnumpy(), [calls, 0, 2 * calls])
        assert counts.device == (DEVICES[target] if kind is Parameter else "cpu")


def test_a_graph_is_not_replayed_after_its_parameter_has_been_away(switch):
    first, weight = ms.get_context("device_target"), Parameter([1.0])
    net = Calling(lambda: weight * 2)
    check(net(), DEVICES[first], [2])
    switch()
    weight.set_data(weight + 4)
    ms.set_context(device_target=first)
    check(net(), DEVICES[first], [10])


def test_a_new_parameter_does_not_cost_a_recording(mode):
    ms.set_context(device_target="GPU")
    net = Calling(lambda x: x + 1)
    for _ in range(3):
        net(Tensor(Parameter(TABLE)))
    assert net.log.runs == (1 if mode == ms.GRAPH_MODE else 3)


def test_gradients_replay_on_the_target_for_batches_of_any_length(mode, switch):
    table, lengths = Parameter(TABLE), (2, 5, 0, 1, 40)
    net = Calling(lambda ids, scale: ops.EmbeddingLookup()(table, ids, 0) * scale)
    gradient = ops.GradOperation(get_all=True, get_by_list=True, sens_param=True)(net, [table])
    batches = [[Tensor(np.arange(n) % 4), *(Tensor(np.full((n, 2), v), ms.float32) for v in (3, 2))] for n in lengths]
    device = switch()
    for length, batch in zip(lengths, batches, strict=True):
        (by_ids, by_scale), (rows,) = gradient(*batch)
        check(by_ids, device, np.zeros(length))
        check(by_scale, device, 2 * TABLE[np.arange(length) % 4])
        check(rows.indices, device, np.arange(length) % 4)
        check(rows.values, device, np.full((length, 2), 6))
    assert net.log.runs == (1 if mode == ms.GRAPH_MODE else len(lengths))


def test_an_input_table_from_another_device_keeps_its_sparse_gradient(switch):
    table, ids = Tensor(TABLE), Tensor([3, 3])
    device = switch()
    rows = ms.grad(lambda table: ops.SparseGatherV2()(table, ids, 0))(table)
    assert isinstance(rows, RowTensorInner)
    check(rows.indices, device, [3, 3])


def test_a_bad_id_is_the_same_error_and_writes_nothing():
    ms.set_context(device_target="GPU")
    counts = Parameter([0.0, 0.0])
    net = Calling(lambda ids: ops.index_add(counts, ids, Tensor([1.0, 1.0]), 0))
    net(Tensor([0, 1]))
    with pytest.raises(RuntimeError, match="7"):
        net(Tensor([0, 7]))
    check(net(Tensor([1, 1])), "cuda:0", [1, 3])


def test_parameters_stay_where_they_are_inside_rowkits_own_tape(switch):
    weight = Parameter([1.0, 2.0])
    made_on = weight.device
    switch()
    _, gradient = rk.value_and_grad(lambda: (weight * Tensor([3.0, 4.0])).sum(), weight)()
    assert (weight.device, gradient.device, gradient.tolist()) == (made_on, made_on, [3, 4])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_duplicate_of_a_parameter_follows_the_target_too(switch, duplicate):
    weight = duplicate(Parameter(TABLE, "weight"))
    device = switch()
    check(weight + 0, device, TABLE)
    assert (weight.name, weight.device) == ("weight", device)


def test_a_write_to_an_input_that_is_differentiated_reaches_it_on_the_other_device(switch):
    x = Tensor([1.0, 2.0])
    switch()
    gradient = ms.grad(lambda x: ops.scatter_add(x, Tensor([1]), Tensor([10.0])).sum())
    for _ in range(4):
        assert gradient(x).asnumpy().tolist() == [1, 1]
    assert x.asnumpy().tolist() == [1, 42]


def test_an_optimizer_of_rowkit_follows_a_parameter_that_moves_or_refuses_it(switch):
    table = Parameter(Tensor([1.0]))
    stateless, stateful = rk.optim.SGD([table], 0.25), rk.optim.Adagrad([table], 0.25)
    switch()
    gradient = ops.ones_like(table)
    stateless.step([gradient])
    with pytest.raises(ValueError, match="cuda:0"):
        stateful.step([gradient])
    assert table.asnumpy().tolist() == [0.75]


class Keyed(nn.Cell):
    def __init__(self):
        super().__init__()
        self.table = ms.experimental.MapParameter(ms.int64, ms.float32, 2, default_value=0.5)

    def construct(self, keys):
        return self.table[keys]


def test_a_model_trains_a_map_parameter_alike_on_both_targets(tmp_path):
    found = []
    for target, device in DEVICES.items():
        ms.set_context(device_target=target)
        net = Keyed()
        data = ms.dataset.NumpySlicesDataset((np.array([7, -(2**50), 7, 3]), TABLE), shuffle=False).batch(3)
        model = ms.Model(net, nn.MSELoss(), nn.LazyAdam(net.trainable_params(), nn.WarmUpLR(0.1, 2)), {"mse"})
        saver = ms.ModelCheckpoint(target, tmp_path)
        model.train(3, data, saver)
        ms.load_checkpoint(saver.latest_ckpt_file_name, model.train_network)
        assert net.table.get_values().device == device
        found.append((model.eval(data), [each.tolist() for each in net.table.get_data()]))
    assert found[0] == found[1]


def test_vmap_writes_to_a_parameter_that_has_moved(switch):
    table, step = Parameter(Tensor(TABLE)), ms.vmap(ops.scatter_add)
    for _ in range(2):
        step(table, Tensor([[1]] * 4), Tensor([[1.0]] * 4))
        device = switch()
    assert (table.device, table.tolist()) == (device, (TABLE + np.array([0, 2])).tolist())


@needs_stand_in
def test_a_step_on_a_map_parameter_that_runs_out_of_memory_changes_nothing():
    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.table = MapParameter(ms.int64, ms.float32, 1, default_value="ones", name="table")
            self.bias = Parameter(Tensor([0.0]), "bias")

        def construct(self, keys):
            return (self.table.get(keys, False) + self.bias).sum()

    def contents():
        return [each.tolist() for each in (*net.table.get_data(), net.bias, optimizer.global_step)]

    ms.set_context(device_target="GPU")
    net = Net()
    optimizer = nn.SGD([{"params": [net.table], "lr": 0.5}, {"params": [net.bias]}], 0.25)
    step, keys = nn.TrainOneStepCell(net, optimizer), Tensor([2], ms.int64)
    step(Tensor([1], ms.int64))
    for successes in itertools.count():
        try:
            with failing_allocations(successes):
                step(keys)
            break
        except MemoryError:
            assert contents() == [[1], [[0.5]], [-0.25], [1]]
    assert (successes > 5, contents()) == (True, [[1, 2], [[0.5], [0.5]], [-0.5], [2]])
