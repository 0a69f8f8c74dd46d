import re

import numpy as np
import pytest

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, Tensor, nn, train
from rowkit.mindspore import dataset as ds

X = np.arange(1, 6, dtype=np.float32)[:, None] / 4


class Line(nn.Cell):
    """Outside training it adds 100, which shows the mode that it ran in."""

    def __init__(self):
        super().__init__()
        self.slope = Parameter(Tensor(0.0))

    def construct(self, x):
        return x * self.slope + (0 if self.training else 100)


class Diary(train.Callback):
    def __init__(self, after_step=lambda run: None):
        self.steps, self.events, self.after_step = [], [], after_step

    def step_end(self, run_context):
        state = run_context.original_args()
        self.steps.append((state.cur_epoch_num, state.cur_step_num, state.net_outputs.item()))
        self.after_step(run_context)

    def epoch_end(self, run_context):
        self.events.append(run_context.original_args().get("metrics"))

    def end(self, run_context):
        self.events.append("end")

    def __exit__(self, kind, *rest):
        self.events.append(kind)


def squared_error(predicted, wanted):
    return (predicted - wanted).square().mean()


def make_model(rate=0.125, loss_scale=1.0, **options):
    net = Line()
    optimizer = nn.SGD(net.trainable_params(), rate, loss_scale=loss_scale)
    return ms.Model(net, squared_error, optimizer, **{"metrics": {"mae", "loss"}} | options)


def examples():
    return ds.NumpySlicesDataset((X, 3 * X), shuffle=False).batch(2)


def reference_losses(count, rates=lambda step: 0.125):
    slope, losses = 0.0, []
    for step in range(count):
        x = X[step % 3 * 2 :][:2]
        losses.append(np.mean((x * (slope - 3)) ** 2))
        slope -= rates(step) * np.mean(2 * x * x * (slope - 3))
    return pytest.approx(losses, rel=1e-4)


@pytest.mark.parametrize("scale", [1.0, 256.0])
def test_training_follows_gradient_descent_also_with_evaluation_between_steps(mode, scale):
    model = make_model(loss_scale=scale, loss_scale_manager=ms.FixedLossScaleManager(scale, False))
    diary = Diary(lambda run: (model.eval(examples()), model.predict(Tensor(X))))
    model.train(3, examples(), diary)
    assert [step[:2] for step in diary.steps] == [(step // 3 + 1, step + 1) for step in range(9)]
    assert [step[2] for step in diary.steps] == reference_losses(9)
    errors = X * (model.predict_network.slope.item() - 3) + 100
    losses = [np.mean(errors[at : at + 2] ** 2) for at in (0, 2, 4)]
    assert model.eval(examples()) == pytest.approx({"mae": errors.mean(), "loss": np.mean(losses)})
    assert model.predict(Tensor(0.0)).item() == 100


def test_a_step_with_a_schedule_replays_as_one_graph(graph_mode):
    model, diary = make_model(nn.PolynomialDecayLR(0.2, 0.1, 4, 1.0)), Diary()
    for _ in range(2):
        model.train(1, examples(), diary)
        model.eval(examples())
    assert [step[2] for step in diary.steps] == reference_losses(6, lambda step: 0.2 - 0.025 * min(step, 4))
    graphs = model.train_network._cell_graphs
    assert (graphs.traces, "op by op" in graphs.explain()) == (1, False)


def test_sinking_follows_the_target_and_the_mode(mode, target):
    diary = Diary()
    make_model().train(2, examples(), diary, dataset_sink_mode=True, sink_size=2)
    seen = range(1, 7) if target == "CPU" else [2, 4] if mode == ms.GRAPH_MODE else range(1, 5)
    assert [step[1] for step in diary.steps] == list(seen)
    assert [step[2] for step in diary.steps] == pytest.approx([reference_losses(6).expected[n - 1] for n in seen], 1e-4)


def test_a_stop_ends_the_epoch_and_the_loop():
    diary = Diary(lambda run: run.original_args().cur_step_num == 4 and run.request_stop())
    make_model().train(9, examples(), [diary], initial_epoch=5)
    assert ([step[0] for step in diary.steps], diary.events) == ([6, 6, 6, 7], [None, None, "end", None])


def test_fit_hands_the_metrics_to_the_callbacks(capsys):
    model = make_model()
    model.fit(2, examples(), examples(), 2, [train.LossMonitor(0), train.TimeMonitor()])
    lines = re.sub(r"\d+\.\d+ ms", "#", capsys.readouterr().out).splitlines()
    train_line, eval_line = (f"{mode} epoch time: #, per step time: #" for mode in ("Train", "Eval"))
    assert lines == [train_line, eval_line, f"Eval result: epoch 2, metrics: {model.eval(examples())}", train_line]


def test_eval_indexes_choose_the_outputs(cell):
    network, metrics = cell(lambda x, y: (y, x, x.sum())), {"error": nn.MSE(), "sum": nn.Loss()}
    model = ms.Model(network, metrics=metrics, eval_network=network, eval_indexes=[2, 1, 0])
    assert model.eval(examples()) == pytest.approx({"error": np.mean(4 * X**2), "sum": X.sum() / 3})


def test_the_loss_monitor_prints_and_stops_at_a_loss_that_is_not_finite(capsys):
    make_model(0.0).train(2, examples(), train.LossMonitor(4))
    assert capsys.readouterr().out == "epoch: 2 step: 1, loss is 1.40625\n"
    diary = Diary()
    with pytest.raises(ValueError, match="step: 2, the loss is inf"):
        make_model(1e30).train(1, examples(), [diary, train.LossMonitor(0)])
    assert diary.events == [ValueError]


def test_checkpoints_rotate_spare_earlier_runs_and_resume(mode, tmp_path):
    config = train.CheckpointConfig(2, keep_checkpoint_max=2, append_info=["step_num", {"epoch_num": 10}])
    for epochs in (1, 3):
        saver = train.ModelCheckpoint("run", tmp_path / "new", config)
        make_model().train(epochs, examples(), saver)
    names = sorted(path.stem for path in (tmp_path / "new").iterdir())
    assert names == ["run-1_2", "run-1_3", "run_1-3_2", "run_1-3_3"]
    model, diary = make_model(), Diary()
    saved = ms.load_checkpoint(saver.latest_ckpt_file_name, model.train_network)
    assert (saved["epoch_num"].item(), saved["step_num"].item()) == (13, 9)
    model.train(4, examples(), diary, initial_epoch=3)
    assert [step[2] for step in diary.steps] == pytest.approx(reference_losses(12).expected[9:], 1e-4)


def test_checkpoints_by_time(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    model = make_model()
    config = train.CheckpointConfig(None, 10, saved_network=model.predict_network)
    saver = train.ModelCheckpoint(directory=tmp_path, config=config)
    model.train(2, examples(), [Diary(lambda run: now.insert(0, now[0] + 3)), saver])
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["CKP-2_1", "CKP-2_3"]
    assert list(ms.load_checkpoint(saver.latest_ckpt_file_name)) == ["slope"]


@pytest.mark.parametrize(
    ("error", "message", "attempt"),
    [
        (NotImplementedError, "amp_level='O2'", lambda: make_model(amp_level="O2")),
        (NotImplementedError, "boost_level='O1'", lambda: make_model(boost_level="O1")),
        (NotImplementedError, "skips steps", lambda: make_model(loss_scale_manager=ms.FixedLossScaleManager())),
        (NotImplementedError, "exception_save", lambda: train.CheckpointConfig(exception_save=True)),
        (NotImplementedError, "incremental", lambda: train.CheckpointConfig(incremental=True)),
        (ValueError, "needs metrics", lambda: make_model(metrics=None).eval(examples())),
        (ValueError, "2 columns", lambda: make_model().train(1, ds.NumpySlicesDataset(X))),
        (ValueError, "no batches", lambda: make_model().train(1, examples().skip(3))),
        (RuntimeError, "only once", lambda: make_model().train(1, ds.GeneratorDataset(iter([(X, X)]), ["x", "y"]))),
        (TypeError, "must be a Callback", lambda: make_model().train(1, examples(), [print])),
        (TypeError, "must be a Tensor", lambda: make_model().predict(X)),
    ],
)
def test_refusals(error, message, attempt):
    with pytest.raises(error, match=message):
        attempt()


def test_a_graph_goes_on_training_after_another_model_has_evaluated_its_network(graph_mode):
    model = make_model()
    other = ms.Model(model.predict_network, squared_error, metrics={"mae"})
    diary = Diary(lambda run: other.eval(examples()))
    model.train(2, examples(), diary)
    assert [step[2] for step in diary.steps] == reference_losses(6)
