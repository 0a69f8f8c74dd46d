"""Model, its callbacks and metrics, and the names of parallel training."""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

import mindspore as ms
import mindspore.dataset as ds
import numpy as np
from mindspore import Tensor, communication, nn, ops, train
from mindspore.nn.optim.optimizer import opt_init_args_register
from mindspore.parallel import _utils, set_algo_parameters

from .kit import EAGER, GRAPH, add, floats, ints, made, program, refused

# Model


class Scorer(nn.Cell):
    def __init__(self, rng):
        super().__init__()
        self.table = ms.Parameter(made(floats(6, 3), rng), name="table")

    def construct(self, ids):
        return ops.gather(self.table, ids, 0).sum(1)


class SquaredError(nn.Cell):
    def construct(self, scores, labels):
        return ops.square(scores - labels).mean()


class Reordered(nn.Cell):
    def __init__(self, net):
        super().__init__(auto_prefix=False)
        self.net = net

    def construct(self, ids, labels):
        scores = self.net(ids)
        return labels, scores.sum(), scores


def examples(rng):
    labels = np.eye(3, dtype=np.float32)[rng.integers(3, size=10)]
    return ds.NumpySlicesDataset((ints(10, 2, high=6).draw(rng), labels), shuffle=False).batch(4)


def make_model(rng, loss_scale=1.0, **options):
    net = Scorer(rng)
    optimizer = nn.Momentum(net.trainable_params(), 0.1, 0.5, loss_scale=loss_scale)
    return train.Model(net, SquaredError(), optimizer, **{"metrics": {"acc", "loss"}} | options)


def results(metrics):
    return [(name, np.float32(metrics[name])) for name in sorted(metrics)]


class ScorerWithMode(Scorer):
    def construct(self, ids):
        return ops.gather(self.table, ids, 0).sum(1) * (1.0 if self.training else 2.0)


@program()
def callback_leaves_the_backbone_out_of_training(rng):
    net = ScorerWithMode(rng)

    class Leaving(train.Callback):
        def on_train_epoch_end(self, run_context):
            net.set_train(False)

    train.Model(net, SquaredError(), nn.SGD(net.trainable_params(), 0.1)).train(2, examples(rng), [Leaving()])
    return net.table


class OwnOptimizer(nn.Optimizer):
    @opt_init_args_register
    def __init__(self, params, learning_rate=0.5):
        super().__init__(learning_rate, params)

    def construct(self, gradients):
        return ops.assign_sub(self.parameters[0], self.get_lr() * gradients[0])


@program()
def optimizer_with_registered_arguments(rng):
    net = Scorer(rng)
    train.Model(net, SquaredError(), OwnOptimizer(net.trainable_params(), learning_rate=0.1)).train(2, examples(rng))
    return net.table


class Diary(train.Callback):
    def __init__(self, last_step=None):
        self.events, self.last_step = [], last_step

    def note(self, event, run_context):
        state = run_context.original_args()
        numbers = [state.get(key) for key in ("mode", "cur_step_num", "batch_num", "epoch_num")]
        self.events.append((event, state.get("cur_epoch_num"), *numbers))

    def on_train_begin(self, run_context):
        self.note("begin", run_context)

    def on_train_epoch_begin(self, run_context):
        self.note("epoch_begin", run_context)

    def on_train_step_begin(self, run_context):
        self.note("step_begin", run_context)

    def on_train_step_end(self, run_context):
        self.events.append(run_context.original_args().net_outputs.asnumpy())
        if run_context.original_args().cur_step_num == self.last_step:
            run_context.request_stop()

    def on_train_epoch_end(self, run_context):
        self.events.append(results(run_context.original_args().get("metrics", {})))

    def on_train_end(self, run_context):
        self.note("end", run_context)

    def on_eval_step_end(self, run_context):
        self.events.append(run_context.original_args().cur_step_num)


def training(rng, last_step=None, build=None, **options):
    model, data, diary = make_model(rng, **build or {}), examples(rng), Diary(last_step)
    model.train(3, data, callbacks=diary, **options)
    return results(model.eval(data, [diary])), diary.events, model.predict(made(ints(2, 2, high=6), rng))


SCALED = {"loss_scale": 64.0, "loss_scale_manager": ms.FixedLossScaleManager(64.0, drop_overflow_update=False)}
add("Model.train", training)
add("Model.train, stopped", lambda rng: training(rng, last_step=5))
add("Model.train from an epoch", lambda rng: training(rng, initial_epoch=2))
add("Model.train with sink_size", lambda rng: training(rng, dataset_sink_mode=True, sink_size=2))
add("Model.train with a loss scale", lambda rng: training(rng, build=SCALED))
add("Model with amp_level", lambda rng: make_model(rng, amp_level="O3"), fails=True, differs="not-provided")
add("Model.eval without metrics", lambda rng: make_model(rng, metrics=None).eval(examples(rng)), fails=True)
add("Model.train for 0 epochs", lambda rng: make_model(rng).train(0, examples(rng)), fails=True)


@program()
def fit(rng):
    model, data, diary = make_model(rng), examples(rng), Diary()
    model.fit(2, data, examples(rng), valid_frequency=2, callbacks=[diary])
    return diary.events


@program()
def eval_indexes(rng):
    net, metrics = Scorer(rng), {"error": nn.MAE(), "sum": nn.Loss()}
    model = ms.Model(net, metrics=metrics, eval_network=Reordered(net), eval_indexes=[1, 2, 0])
    return results(model.eval(examples(rng)))


@program()
def monitors(rng):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        make_model(rng).train(2, examples(rng), [train.LossMonitor(2), train.TimeMonitor()])
    text = output.getvalue()
    return re.sub(r"\d+\.\d+", "#", text), np.array(re.findall(r"loss is (\S+)", text), np.float32)


@program()
def model_checkpoint(rng):
    appended = ["step_num", {"epoch_num": 10, "k": 0.5}]
    with tempfile.TemporaryDirectory() as folder:
        for epochs in (1, 3):
            config = train.CheckpointConfig(2, keep_checkpoint_max=3, append_info=appended)
            saver = train.ModelCheckpoint("run", folder, config)
            make_model(rng).train(epochs, examples(rng), saver)
        saved = ms.load_checkpoint(saver.latest_ckpt_file_name)
        return sorted(path.name for path in Path(folder).glob("*.ckpt")), sorted(saved.items())


# Metrics


class Second(nn.Metric):
    def clear(self):
        self.seen = []

    @nn.rearrange_inputs
    def update(self, *inputs):
        self.seen.append(self._convert_data(inputs[0]))

    def eval(self):
        return self.seen


def metric(name, make, *inputs, **options):
    def run(rng):
        each = make()
        for _ in range(2):
            each.update(*made(inputs, rng))
        found = [each.eval(), *([each.eval(average=True)] if name.startswith(("Prec", "Rec", "F")) else [])]
        return [np.asarray(value, np.float32) for value in found]

    add(f"metric: {name}", run, modes=[EAGER], **options)


for name in ("Accuracy", "Precision", "Recall", "F1", "Top1CategoricalAccuracy", "Top5CategoricalAccuracy"):
    metric(name, getattr(nn, name), floats(30, 7), ints(30, high=7))
    metric(f"{name} one-hot", getattr(train, name), floats(7, 7), np.eye(7, dtype=np.float32))
for name in ("Accuracy", "Precision", "Recall"):
    metric(f"{name} multilabel", lambda name=name: getattr(nn, name)("multilabel"), *[ints(9, 3, high=2)] * 2)
    metric(f"{name} misfit", getattr(nn, name), floats(4, 3), ints(5, high=3), fails=True)
metric("Fbeta", lambda: nn.Fbeta(2), floats(30, 3), ints(30, high=3))
metric("TopK", lambda: nn.get_metric_fn("topk", 2), floats(30, 4), ints(30, 1, high=4))
metric("Precision with a large label", nn.Precision, floats(4, 3), ints(4, low=3, high=5), fails=True)
metric("Loss", nn.Loss, floats(5))
metric("MAE", nn.MAE, floats(5, 2), floats(5, 2))
metric("MSE", nn.MSE, floats(5, 1), floats(5))
metric("ROC of two batches", nn.ROC, floats(9), ints(9, high=2), differs="roc")
refused("metric: eval before update", lambda: nn.Accuracy().eval())
refused("metric: unknown name", lambda: nn.get_metrics({"nothing"}))


@program(modes=[EAGER])
def roc_and_auc(rng):
    curve = nn.ROC()(Tensor(rng.integers(9, size=40) / 8), made(ints(40, high=2), rng))
    return curve, np.float32(nn.auc(*curve[:2])), np.float32(nn.auc(*rng.random((2, 5)), reorder=True))


@program(modes=[EAGER])
def own_metric(rng):
    return Second().set_indexes([1])(Tensor([1]), Tensor([2])), "loss" in nn.names()


# One process


@program(modes=[EAGER])
def parallel_context(rng):
    ms.set_auto_parallel_context(gradients_mean=True, parallel_mode=ms.ParallelMode.STAND_ALONE)
    set_algo_parameters(fully_use_devices=True)
    getters = ("device_num", "global_rank", "parallel_mode", "gradients_mean", "full_batch", "pipeline_stages")
    found = [getattr(_utils, f"_get_{key}")() for key in (*getters, "parameter_broadcast", "enable_parallel_optimizer")]
    ms.reset_auto_parallel_context()
    ms.log.info("the context has been reset")
    return found, [ms.get_auto_parallel_context(key) for key in getters], ms.ParallelMode.MODE_LIST


@program(modes=[EAGER])
def ranks(rng):
    names = ("get_rank", "get_group_size", "get_local_rank", "get_local_rank_size")
    return [getattr(communication, name)() for name in names], communication.GlobalComm.INITED


# With a valid name, MindSpore would try to start a cluster.
refused("init with a backend that is no string", lambda: communication.init(7))


@program(modes=[EAGER], differs="one-process")
def reducer(rng):
    return nn.DistributedGradReducer([ms.Parameter(Tensor([1.0]), name="w")], True, 1)((Tensor([2.0]),))


@program(modes=[EAGER], fails=True, differs="one-process")
def data_parallel(rng):
    try:
        ms.set_auto_parallel_context(parallel_mode=ms.ParallelMode.DATA_PARALLEL)
    finally:
        ms.reset_auto_parallel_context()


@program(modes=[EAGER])
def shard(rng):
    return ops.Neg().shard(((1,),))(Tensor([1.0]))


# The example


@program(modes=[GRAPH])
def wide_and_deep(rng):
    """Return each step's loss, the metrics and the weights, from one start."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "examples"))
    import wide_and_deep as example

    net, diary = example.WideAndDeep(num_ids=60, num_fields=3, width=4, hidden=[8, 4]), Diary()
    for weight in net.trainable_params():
        weight.set_data(made(floats(*weight.shape, low=-0.5, high=0.5), rng))
    ids, labels = example.generate_clicks(rng, 96, num_ids=60, num_fields=3)
    data = ds.NumpySlicesDataset((ids, labels), ["ids", "labels"], shuffle=False).batch(32)
    model = example.make_model(net)
    model.train(4, data, callbacks=diary)
    return diary.events, results(model.eval(data)), net.trainable_params()
