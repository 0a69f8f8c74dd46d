"""The optimizers and clipping follow PyTorch's, and leave a sparse gradient's absent rows alone."""

import contextlib
import copy
import io
import pickle
from unittest import mock

import pytest

import rowkit as rk
from rowkit.extend import update_groups

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
nn, assert_close = torch.nn, torch.testing.assert_close

RULES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": torch.tensor(0.1), "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.3, "eps": 0.01}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.3), "amsgrad": True, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "fused": True}),
    ("AdamW", {"lr": 0.1, "betas": (0.5, 0.3), "amsgrad": True, "maximize": True}),
]
each_rule = pytest.mark.parametrize(("name", "options"), RULES, ids=str)
each_rule_and_ftrl = pytest.mark.parametrize(("name", "options"), [*RULES, ("FTRL", {"lr": 0.1, "l1": 0.1})], ids=str)


def params(dtype=torch.float32, shapes=((6, 3), (4,), ())):
    torch.manual_seed(0)
    return [nn.Parameter(torch.randn(shape, dtype=dtype)) for shape in shapes]


def rows(indices, values, shape):
    return torch.sparse_coo_tensor([indices], values, shape, check_invariants=True)


def train(optimizer, tensors, steps, sparse=False):
    """The second tensor misses every other step. A sparse gradient lists each row twice."""
    for step in steps:
        torch.manual_seed(step)
        for tensor in tensors:
            tensor.grad = torch.randn_like(tensor)
        if sparse:
            tensors[0].grad = rows([*range(6)] * 2, tensors[0].grad.repeat(2, 1) / 2, (6, 3))
        if step % 2:
            tensors[1].grad = None
        optimizer.step()
    return tensors


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()))


@each_rule
@pytest.mark.parametrize("sparse", [False, True])
def test_steps_with_groups_and_a_scheduler_match_pytorch(name, options, sparse):
    results = []
    for module in torch.optim, rt.optim:
        tensors = params()
        optimizer = getattr(module, name)([{"params": tensors[:2]}], **copy.deepcopy(options))
        optimizer.add_param_group({"params": tensors[2:], "lr": 0.5})
        if module is torch.optim:
            # In PyTorch 2.11, Adagrad has state only for the groups that it was made with.
            optimizer = type(optimizer)(optimizer.param_groups, **copy.deepcopy(options))
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        for step in range(5):
            train(optimizer, tensors, [step], sparse and module is rt.optim)
            scheduler.step()
        results.append(tensors)
    assert_close(*results)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "Adam"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64], ids=str)
def test_other_dtypes_match_pytorch(name, dtype):
    results = params(dtype), params(dtype)
    for module, tensors in zip((torch.optim, rt.optim), results, strict=True):
        train(getattr(module, name)(tensors, lr=0.1), tensors, range(3))
    assert_close(*results)


@each_rule
@pytest.mark.parametrize(
    "modules", [(torch.optim, rt.optim), (rt.optim, torch.optim)], ids=["to rowkit", "from rowkit"]
)
def test_state_dicts_load_in_both_directions(name, options, modules):
    expected, tensors = params(), params()
    train(getattr(torch.optim, name)(expected, **options), expected, range(5))
    first, second = (getattr(module, name)(tensors, **options) for module in modules)
    train(first, tensors, range(2))
    second.load_state_dict(through_a_file(first.state_dict()))
    assert_close(train(second, tensors, range(2, 5)), expected)


@each_rule_and_ftrl
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_resuming_gives_the_same_bits_and_keeps_float32_state(name, options, dtype):
    tensors = params(dtype)
    optimizer = getattr(rt.optim, name)(tensors, **options)
    train(optimizer, tensors, range(2), sparse=True)
    loaded = getattr(rt.optim, name)(copy.deepcopy(tensors), **options)
    loaded.load_state_dict(through_a_file(optimizer.state_dict()))
    resumed = [loaded, copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))]
    train(optimizer, tensors, range(2, 5), sparse=True)
    for other in resumed:
        assert_close(train(other, other.param_groups[0]["params"], range(2, 5), True), tensors, rtol=0, atol=0)
        assert_close(other.state_dict()["state"], optimizer.state_dict()["state"], rtol=0, atol=0)
    assert {v.dtype for state in loaded.state.values() for k, v in state.items() if k != "step"} <= {torch.float32}


@each_rule_and_ftrl
def test_absent_rows_and_their_state_are_not_touched(name, options):
    tensors = params()
    optimizer = getattr(rt.optim, name)(tensors, **options)
    table = train(optimizer, tensors, [0])[0]
    written = [table, *(value for key, value in optimizer.state[table].items() if key != "step")]
    before, version = [tensor.detach().clone() for tensor in written], table._version
    table.grad = rows([4, 1, 4], torch.full((3, 3), 9.0), (6, 3))
    optimizer.step()
    for now, then in zip(written, before, strict=True):
        assert (now != then).any(1).tolist() == [False, True, False, False, True, False]
    assert table._version > version


@each_rule_and_ftrl
def test_a_parameter_without_rows_and_a_gradient_without_rows(name, options):
    tensors = params(shapes=[(0, 3), (0, 3), (2, 3)])
    before = copy.deepcopy(tensors)
    tensors[0].grad = torch.zeros(0, 3)
    for tensor in tensors[1:]:
        tensor.grad = rows([], torch.zeros(0, 3), tensor.shape)
    optimizer = getattr(rt.optim, name)(tensors, **options)
    assert rt.clip_grad_norm_(tensors, 1.0) == 0
    optimizer.step()
    assert_close(tensors, before, rtol=0, atol=0)


def test_ftrl_is_rowkits_and_waits_out_a_rate_of_zero():
    options = {"l1": 0.3, "l2": 0.2, "lr_power": -0.4, "initial_accumulator": 0.5}
    table = params()[0]
    twin = rk.Parameter(table.detach())
    ours, reference = rt.optim.FTRL([table], 0.1, **options), rk.optim.FTRL(twin, 0.1, **options)
    for lr in 0.1, 0.0, 0.1:
        table.grad, ours.param_groups[0]["lr"] = torch.randn(6, 3), lr
        ours.step()
        reference.step(table.grad if lr else None)
    assert table.tolist() == twin.tolist()


@pytest.mark.parametrize("modules", [(torch.optim, rt.optim), (rt.optim, torch.optim), (rt.optim, rt.optim)])
@pytest.mark.parametrize("sparse_dim", [1, 2])
def test_sparse_adam_follows_pytorchs_and_swaps_state_with_it(modules, sparse_dim):
    def run(optimizer, table, steps):
        for step in steps:
            torch.manual_seed(step)
            table.grad = (torch.randn(6, 3) * (torch.rand(6, 3) < 0.3) * 0.01).to_sparse(sparse_dim)
            optimizer.step()
        return table

    expected, table, options = params()[0], params()[0], {"lr": 0.1, "eps": 0.01, "maximize": True}
    run(torch.optim.SparseAdam([expected], **options), expected, range(6))
    first, second = modules[0].SparseAdam([table], **options), modules[1].SparseAdam([table])
    run(first, table, range(3))
    second.load_state_dict(through_a_file(first.state_dict()))
    assert_close(run(second, table, range(3, 6)), expected)


@pytest.mark.parametrize(
    ("saved", "loading"),
    [("SparseAdam", "Adam"), ("Adam", "SparseAdam"), ("RAdam", "SparseAdam"), ("Adam", "AdamW"), ("SGD", "Adagrad")],
)
def test_the_state_of_another_rule_is_refused(saved, loading):
    state = getattr(torch.optim, saved)(params(), 0.5, **({"weight_decay": 0.1} if loading == "AdamW" else {}))
    optimizer = getattr(rt.optim, loading)(params(), 0.25)
    with pytest.raises(ValueError, match="another update rule"):
        optimizer.load_state_dict(state.state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.25


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_a_parameter_listed_twice_is_refused():
    first, second, _ = params()
    with pytest.raises(ValueError, match="twice"):
        rt.optim.Adam([first, first])
    optimizer = rt.optim.Adam([first])
    with pytest.raises(ValueError, match="twice"):
        optimizer.add_param_group({"params": [second, second]})
    assert len(optimizer.param_groups) == 1


@pytest.mark.parametrize("change", [{"capturable": True}, {"momentum": 0.9}, {"eps": -1.0}], ids=str)
def test_a_later_option_that_cannot_work_is_refused_before_any_group_is_written(change):
    tensors = params()
    optimizer = rt.optim.Adam([{"params": tensors[:1]}, {"params": tensors[1:], "name": "the user's own key"}])
    optimizer.param_groups[1].update(change)
    with pytest.raises(ValueError, match=next(iter(change))):
        train(optimizer, tensors, [0])
    assert_close(tensors, params(), rtol=0, atol=0)
    with pytest.raises(AttributeError, match="param_groups"):
        optimizer.lr = 0.1


def test_parameters_on_one_buffer_must_be_disjoint():
    buffer = torch.zeros(3, 4)
    left, right, middle = (nn.Parameter(buffer[:, start : start + 2]) for start in (0, 2, 1))
    optimizer = rt.optim.SGD([{"params": [left]}, {"params": [right]}], lr=1.0)
    with pytest.raises(ValueError, match="share memory"):
        optimizer.add_param_group({"params": [middle]})
    left.grad, right.grad = torch.ones(3, 2), -torch.ones(3, 2)
    optimizer.step()
    right.data = middle.data
    with pytest.raises(ValueError, match="share memory"):
        optimizer.step()
    assert buffer.tolist() == [[-1, -1, 1, 1]] * 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adagrad", {"eps": 0}),
        ("Adam", {"eps": 0}),
        ("Adam", {"eps": 0, "amsgrad": True}),
        ("SparseAdam", {"eps": 1e-60}),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_a_zero_gradient_moves_nothing_without_eps(name, options, dtype):
    tensors = params(dtype)
    for tensor in tensors:
        tensor.grad = torch.zeros_like(tensor)
    getattr(rt.optim, name)(tensors, **options).step()
    assert_close(tensors, params(dtype), rtol=0, atol=0)


def test_a_group_has_its_own_initial_accumulator():
    tensors = params()
    optimizer = rt.optim.Adagrad([{"params": tensors, "initial_accumulator_value": 0.5}])
    assert optimizer.state[tensors[2]]["sum"] == 0.5


def test_a_step_follows_parameters_and_states_that_have_moved():
    results = params(), params()
    for module, tensors in zip((torch.optim, rt.optim), results, strict=True):
        optimizer = module.Adam(tensors, lr=0.1)
        train(optimizer, tensors, [0])
        tensors[0].data = tensors[0].data.clone()
        optimizer.state[tensors[0]]["exp_avg"].share_memory_()
        train(optimizer, tensors, [2])
    assert_close(*results)


def test_momentum_may_begin_late_and_follow_a_cycle():
    results = params(), params()
    for module, tensors in zip((torch.optim, rt.optim), results, strict=True):
        optimizer = module.SGD(tensors, lr=0.1, dampening=0.5)
        train(optimizer, tensors, range(2))
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
        for step in range(4):
            train(optimizer, tensors, [step])
            scheduler.step()
    assert_close(*results)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_a_model_trains_with_accumulation_clipping_and_loss_scaling(set_to_none):
    results = []
    for ours in False, True:
        torch.manual_seed(0)
        model = nn.Sequential(nn.EmbeddingBag(20, 4, sparse=ours), nn.Linear(4, 1))
        module, clip = (rt.optim, rt.clip_grad_norm_) if ours else (torch.optim, nn.utils.clip_grad_norm_)
        optimizer = module.Adagrad((rt.convert(model) if ours else model).parameters(), lr=0.1)
        scaler = torch.amp.GradScaler("cpu")
        for batches in torch.randint(20, (3, 2, 5, 3)):
            for ids in batches:
                scaler.scale(model(ids).square().sum()).backward()
            scaler.unscale_(optimizer)
            norm = clip(model.parameters(), 0.5)
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad(set_to_none)
        results.append([norm, *model.parameters()])
    assert_close(*results)


def test_loss_scaling_is_undone_and_an_overflow_skipped_even_if_fused_is_asked_for():
    weight = nn.Parameter(torch.zeros(1))
    optimizer, scaler = rt.optim.SGD([weight], lr=1.0, fused=True), torch.amp.GradScaler("cpu")
    for slope in 2.0, torch.inf:
        scaler.scale(weight.sum() * slope).backward()
        scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
    assert weight.item() == -2


def test_a_closure_and_hooks_run_once():
    weight, calls = nn.Parameter(torch.ones(1)), []
    optimizer = rt.optim.SGD([weight], lr=0.25)
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    with torch.no_grad():
        assert optimizer.step(lambda: (weight * 2).backward() or "loss") == "loss"
    assert (weight.item(), calls) == (0.5, [1])


def test_a_step_between_forward_and_backward_is_noticed():
    weight = nn.Parameter(torch.ones(2))
    weight.grad, loss = torch.ones(2), weight.square().sum()
    rt.optim.Adam([weight]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(("name", "options"), [("SGD", {}), ("Adam", {"amsgrad": True})], ids=str)
def test_small_16_bit_updates_add_up(name, options):
    weight = nn.Parameter(torch.ones(4096, dtype=torch.bfloat16))
    weight.grad, optimizer = -torch.ones_like(weight), getattr(rt.optim, name)([weight], lr=2**-10, **options)
    for _ in range(64):
        optimizer.step()
    assert weight.float().mean().item() == pytest.approx(1 + 2**-4, abs=2e-3)


def test_adagrad_starts_from_an_unrounded_accumulator():
    tensors = params(torch.bfloat16)
    optimizer = rt.optim.Adagrad(tensors, initial_accumulator_value=0.1)
    assert torch.equal(optimizer.state[tensors[0]]["sum"], torch.full((6, 3), 0.1))


def test_a_strided_parameter_is_written_in_place():
    weight = nn.Parameter(torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last))
    weight.grad = torch.randn(2, 3, 4, 5)
    rt.optim.SGD([weight], lr=1.0, momentum=0.5).step()
    assert torch.equal(weight, -weight.grad)


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_a_step_that_a_signal_follows_is_counted(monkeypatch, error):
    def update_and_interrupt(updates):
        update_groups(updates)
        raise error

    monkeypatch.setattr("rowkit.torch._optimizer.update_groups", update_and_interrupt)
    optimizer = rt.optim.SGD([weight := nn.Parameter(torch.zeros(1))], lr=1.0)
    weight.grad = torch.ones(1)
    with pytest.raises(error):
        optimizer.step()
    assert (weight.item(), optimizer.state[weight]["step"], weight._version) == (-1, 1, 1)


def test_momentum_that_begins_with_a_failed_step_begins_again():
    optimizer = rt.optim.SGD([weight := nn.Parameter(torch.zeros(1))], lr=1.0, dampening=0.5)
    weight.grad = torch.ones(1)
    optimizer.step()
    optimizer.param_groups[0].update(momentum=0.9, lr=-1.0)
    with pytest.raises(ValueError, match="lr is -1"):
        optimizer.step()
    optimizer.param_groups[0]["lr"] = 1.0
    optimizer.step()
    assert weight.item() == -2


def test_a_first_step_without_memory_for_all_its_state_leaves_none_and_changes_no_later_rounding():
    runs = [[nn.Parameter(torch.ones(500, dtype=torch.bfloat16)) for _ in range(2)] for _ in range(2)]
    optimizers = [rt.optim.Adam(each, lr=0.01) for each in runs]
    for param in (*runs[0], *runs[1]):
        param.grad = torch.ones_like(param)
    with mock.patch.object(runs[0][1], "new_full", side_effect=MemoryError), pytest.raises(MemoryError):
        optimizers[0].step()
    assert not optimizers[0].state
    for optimizer in optimizers:
        optimizer.step()
    assert all(map(torch.equal, *runs))


LAYOUTS = {
    "contiguous": lambda values: values,
    "transposed": lambda values: values.transpose(0, 1).contiguous().transpose(0, 1),
    "with gaps": lambda values: torch.cat([values, values], 1)[:, :3],
}


@pytest.mark.parametrize("sparse_dim", [2, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sparse_adam_makes_no_tensor_once_it_has_written(layout, sparse_dim, monkeypatch):
    class WithoutMemory(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert (func, layout) == (torch.ops.aten.copy_.default, "with gaps")
            return func(*args)

    def update_and_run_out(updates):
        update_groups(updates)
        stack.enter_context(WithoutMemory())

    monkeypatch.setattr("rowkit.torch._optimizer.update_groups", update_and_run_out)
    torch.manual_seed(0)
    expected = nn.Parameter(torch.randn(4, 3, 2))
    with torch.inference_mode(sparse_dim == 3):
        param = nn.Parameter(LAYOUTS[layout](expected.detach().clone()))
    theirs, own = torch.optim.SparseAdam([expected], lr=0.1), rt.optim.SparseAdam([param], lr=0.1)
    for _ in range(3):
        indices = torch.stack([torch.randint(length, (9,)) for length in param.shape[:sparse_dim]])
        values = torch.randn(9, *param.shape[sparse_dim:])
        expected.grad = param.grad = torch.sparse_coo_tensor(indices, values, param.shape, check_invariants=True)
        theirs.step()
        with contextlib.ExitStack() as stack:
            own.step()
    assert_close(param, expected)
    assert_close(own.state[param]["exp_avg_sq"], theirs.state[expected]["exp_avg_sq"])

    before = param.detach().clone()
    indices[1, 0], indices[0, 0] = 3, 0
    param.grad = torch.sparse_coo_tensor(indices, values, param.shape, check_invariants=False)
    with pytest.raises(IndexError, match=r"is 3, outside \[0, 3\) for axis 1"):
        own.step()
    assert torch.equal(param, before) and own.state[param]["step"] == 3


def test_a_bad_index_in_a_gradient_writes_nothing():
    tensors = params(shapes=[(3,), (10,)])
    before, optimizer = copy.deepcopy(tensors), rt.optim.Adam(tensors)
    tensors[0].grad = torch.ones(3)
    tensors[1].grad = torch.sparse_coo_tensor([[1, 20]], [1.0, 1.0], (10,), check_invariants=False)
    with pytest.raises(IndexError, match="20"):
        optimizer.step()
    assert_close(tensors, before, rtol=0, atol=0)
    assert not optimizer.state


@pytest.mark.parametrize(
    ("name", "options"),
    [("Adam", {"capturable": True}), ("SGD", {"differentiable": True}), ("FTRL", {"lr": 1, "lr_power": 1})],
    ids=str,
)
def test_options_that_cannot_work_are_refused(name, options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        getattr(rt.optim, name)(params(), **options)


@pytest.mark.parametrize("norm_type", [1, 2, "inf"])
@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_clipping_matches_pytorchs_on_dense_gradients(norm_type, max_norm):
    theirs, ours = params(), params()
    for tensors in theirs, ours:
        train(torch.optim.SGD(tensors, lr=0), tensors, [1], sparse=tensors is ours)
    assert_close(
        rt.clip_grad_norm_(iter(ours), max_norm, norm_type), nn.utils.clip_grad_norm_(theirs, max_norm, norm_type)
    )
    assert ours[0].grad.is_sparse
    assert_close([ours[0].grad.to_dense(), ours[1].grad, ours[2].grad], [tensor.grad for tensor in theirs])


def test_clipping_sums_duplicates_first_and_does_not_overflow():
    weight = nn.Parameter(torch.zeros(2))
    weight.grad = rows([0, 0], [3e30, 4e30], (2,))
    assert rt.clip_grad_norm_(weight, 1.0).item() == pytest.approx(7e30)
    assert weight.grad.to_dense().tolist() == pytest.approx([1, 0])


def test_clipping_refuses_what_it_cannot_do():
    weight = nn.Parameter(torch.zeros(1))
    weight.grad = torch.tensor([torch.inf])
    with pytest.raises(RuntimeError, match="inf"):
        rt.clip_grad_norm_(weight, 1.0, error_if_nonfinite=True)
    with pytest.raises(ValueError, match="max_norm"):
        rt.clip_grad_norm_(weight, -1.0)
    assert weight.grad.item() == torch.inf
