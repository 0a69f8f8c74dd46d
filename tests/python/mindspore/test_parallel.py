import pytest

from rowkit import mindspore as ms
from rowkit.mindspore import Tensor, context, nn, ops
from rowkit.mindspore.communication import management
from rowkit.mindspore.parallel import _utils


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    for name in management._LAUNCHER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    yield
    context.reset_auto_parallel_context()
    management.release()


def test_one_process_is_rank_0_of_1():
    management.init("nccl")
    assert (management.get_rank(), management.get_group_size(), management.GlobalComm.INITED) == (0, 1, True)
    assert (_utils._get_parallel_mode(), _utils._get_device_num()) == (ms.ParallelMode.STAND_ALONE, 1)
    with pytest.raises(ValueError, match="group must be one of"):
        management.get_rank("0-1")


@pytest.mark.parametrize("name", management._LAUNCHER_VARIABLES)
@pytest.mark.parametrize("ask", [management.init, management.get_rank, management.get_group_size])
def test_a_launch_of_several_processes_is_refused(monkeypatch, name, ask):
    monkeypatch.setenv(name, "2")
    with pytest.raises(NotImplementedError, match=f"{name}=2"):
        ask()


@pytest.mark.parametrize(
    "setting",
    [
        *({"parallel_mode": mode} for mode in ms.ParallelMode.MODE_LIST[1:]),
        *({key: 2} for key in ("device_num", "global_rank", "pipeline_stages", "grad_accumulation_step")),
    ],
    ids=str,
)
def test_a_real_parallel_setting_is_refused_and_nothing_changes(setting):
    with pytest.raises(NotImplementedError, match="one process"):
        context.set_auto_parallel_context(gradients_mean=True, **setting)
    assert not _utils._get_gradients_mean()


def test_other_settings_are_kept_until_a_reset_and_graphs_follow_them(mode, cell):
    net = cell(lambda x: x * 2 if context.get_auto_parallel_context("full_batch") else x)
    assert net(Tensor(1.0)).item() == 1
    context.set_auto_parallel_context(parallel_mode="stand_alone", device_num=1, full_batch=True)
    assert net(Tensor(1.0)).item() == 2
    context.reset_auto_parallel_context()
    assert net(Tensor(1.0)).item() == 1


@pytest.mark.parametrize("make", [ops.Add, nn.Cell, ops.FusedSparseAdam])
def test_shard_takes_only_strategies_that_cut_nothing(make):
    sharded = make()
    assert sharded.shard(((1, 1), (1,))) is sharded
    with pytest.raises(NotImplementedError, match="in_strategy"):
        sharded.shard(((2, 1), (1,)))
    with pytest.raises(TypeError, match="tuple"):
        sharded.shard((1, 1))


def test_the_reducer_keeps_gradients(mode):
    (gradient,) = nn.DistributedGradReducer([], mean=True, degree=1)((Tensor([3.0]),))
    assert gradient.tolist() == [3]
    with pytest.raises(NotImplementedError, match="degree=8"):
        nn.DistributedGradReducer([], True, 8)
