"""The optimizers' state: row-wise sums, and what a program may change between two steps."""

import copy

import pytest

import rowkit as rk

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
nn, assert_close = torch.nn, torch.testing.assert_close


def step(optimizer, seed, sparse=False):
    torch.manual_seed(seed)
    for group in optimizer.param_groups:
        for param in group["params"]:
            grad = torch.randn_like(param)
            param.grad = grad.to_sparse(1) if sparse and param.dim() else grad
    optimizer.step()


def tables(count=3, dtype=torch.float32):
    return [nn.Parameter(torch.ones(5, 3, dtype=dtype)) for _ in range(count)]


CHANGES = {
    "count filled": lambda optimizer, param: optimizer.state[param]["step"].fill_(40),
    "count replaced by float32": lambda optimizer, param: optimizer.state[param].update(step=torch.tensor(7.0)),
    "count's data replaced": lambda optimizer, param: setattr(
        optimizer.state[param]["step"], "data", torch.tensor(9.0)
    ),
    "state replaced": lambda optimizer, param: optimizer.state[param].update(exp_avg=torch.ones(3, 5).t()),
    "state dropped": lambda optimizer, param: optimizer.state.pop(param),
    "all state dropped": lambda optimizer, param: optimizer.state.clear(),
    "data replaced": lambda optimizer, param: setattr(param, "data", torch.zeros(5, 3)),
    "parameter dropped": lambda optimizer, param: optimizer.param_groups[0]["params"].pop(1),
    "parameters reordered": lambda optimizer, param: optimizer.param_groups[0]["params"].reverse(),
    "option changed": lambda optimizer, param: optimizer.param_groups[0].update(betas=(0.1, 0.2), maximize=True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_steps_has_the_effect_that_it_has_in_pytorch(change):
    results = []
    for module in torch.optim, rt.optim:
        params = tables()
        optimizer = module.Adam(params, lr=0.1)
        for seed in range(6):
            if seed == 3:
                CHANGES[change](optimizer, params[1])
            step(optimizer, seed)
        results.append((params, [float(optimizer.state[param]["step"]) for param in params]))
    assert_close(*results)


@pytest.mark.parametrize("key", ["step", "sum"])
def test_freed_state_is_refused_and_nothing_is_written(key):
    params = tables()
    optimizer = rt.optim.Adagrad(params)
    optimizer.state[params[2]][key].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="freed"):
        step(optimizer, 0)
    assert params[0].eq(1).all()
    assert optimizer.state[params[0]]["step"] == 0


def test_a_profiler_and_global_hooks_see_the_step():
    optimizer, calls = rt.optim.SGD(tables()), []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        step(optimizer, 0)
        optimizer.zero_grad()
    assert {"Optimizer.step#SGD.step", "Optimizer.zero_grad#SGD.zero_grad"} <= {e.name for e in profile.events()}
    from torch.optim.optimizer import register_optimizer_step_post_hook

    with register_optimizer_step_post_hook(lambda *args: calls.append(args)):
        step(optimizer, 1)
    step(optimizer, 2)
    assert len(calls) == 1


@pytest.mark.parametrize("sparse", [False, True])
def test_rowwise_adagrad_keeps_the_mean_square_of_each_row(sparse):
    table, other = tables(2)
    optimizer = rt.optim.Adagrad([{"params": [table], "rowwise": True}, {"params": [other]}], lr=0.1, eps=0.01)
    expected, sums = torch.ones(5, 3), torch.zeros(5)
    for seed in range(3):
        step(optimizer, seed, sparse)
        sums += table.grad.to_dense().square().mean(1)
        expected -= 0.1 * table.grad.to_dense() / (sums.sqrt()[:, None] + 0.01)
    assert_close((table.detach(), optimizer.state[table]["sum"]), (expected, sums))
    assert optimizer.state[other]["sum"].shape == (5, 3)


def test_rowwise_adagrad_has_the_bits_of_rowkits_own():
    (table,), own = tables(1), rk.Parameter(rk.ones((5, 3)))
    step(rt.optim.Adagrad([table], 0.1, initial_accumulator_value=0.5, rowwise=True), 0)
    rk.optim.Adagrad([own], 0.1, initial_accumulator=0.5, eps=1e-10, rowwise=True).step([table.grad])
    assert table.tolist() == own.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rowwise_adagrad_resumes_with_the_same_bits(dtype):
    params = [*tables(1, dtype), nn.Parameter(torch.ones(()))]
    optimizer = rt.optim.Adagrad(params, lr=0.1, rowwise=True)
    step(optimizer, 0, sparse=True)
    clones = copy.deepcopy(params)
    resumed = rt.optim.Adagrad(clones, rowwise=True)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(optimizer, 1, sparse=True), step(resumed, 1, sparse=True)
    assert_close(params, clones, rtol=0, atol=0)


def test_rowwise_and_elementwise_sums_are_not_mixed_up():
    rowwise, plain = rt.optim.Adagrad(tables(), rowwise=True), rt.optim.Adagrad(tables())
    for loading, saved in (rowwise, torch.optim.Adagrad(tables())), (plain, rowwise):
        with pytest.raises(ValueError, match="saved with rowwise="):
            loading.load_state_dict(saved.state_dict())
    with pytest.raises(ValueError, match="has no option rowwise"):
        rt.optim.Adam([{"params": tables(), "rowwise": True}])
    with pytest.raises(TypeError, match="complex"):
        rt.optim.Adagrad(tables(1, torch.complex64), rowwise=True)
