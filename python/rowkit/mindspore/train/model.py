"""The loops that train and evaluate a network."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from .. import _checks, context
from .._errors import not_provided
from ..common import Tensor
from ..dataset import Dataset
from ..nn import Cell, Optimizer, TrainOneStepCell, WithEvalCell, WithLossCell
from ..nn.metrics import Loss, Metric, get_metrics
from .callback import Callback, LossMonitor, ModelCheckpoint, RunContext
from .callback._callback import Progress
from .loss_scale_manager import FixedLossScaleManager

__all__ = ["Model"]

_Callbacks = Callback | Sequence[Callback] | None
_Batch = list[Tensor]


class Model:
    """Trains, evaluates and runs ``network``.

    With ``loss_fn`` and ``optimizer`` it builds the training step; without them, ``network`` is that step. ``metrics``
    get the outputs of ``eval_network``, of which ``eval_indexes`` names the loss, the prediction and the label.
    """

    def __init__(
        self,
        network: Cell,
        loss_fn: Cell | None = None,
        optimizer: Optimizer | None = None,
        metrics: dict[str, Metric] | set[str] | None = None,
        eval_network: Cell | None = None,
        eval_indexes: list[int] | None = None,
        amp_level: str = "O0",
        boost_level: str = "O0",
        **kwargs: Any,
    ) -> None:
        if not isinstance(network, Cell):
            raise TypeError(f"Model: network must be a Cell, not {type(network).__name__}")
        if not isinstance(optimizer, Optimizer | None):
            raise TypeError(f"Model: optimizer must be an Optimizer, not {type(optimizer).__name__}")
        _refuse_mixed_precision(amp_level, boost_level, kwargs)
        scale = _loss_scale(kwargs.get("loss_scale_manager"), optimizer)
        self._network, self._loss_fn, self._optimizer = network, loss_fn, optimizer
        self._train_network = network if loss_fn is None else WithLossCell(network, loss_fn)
        if optimizer is not None:
            self._train_network = TrainOneStepCell(self._train_network, optimizer, scale).set_train()
        self._metrics = get_metrics(metrics) or {}
        if eval_indexes is not None and not (isinstance(eval_indexes, list) and len(eval_indexes) == 3):
            raise ValueError(f"Model: eval_indexes must be a list of three positions, not {eval_indexes!r}")
        if self._metrics and eval_network is None:
            if loss_fn is None:
                raise ValueError("Model: metrics need eval_network or loss_fn")
            eval_network, eval_indexes = WithEvalCell(network, loss_fn), [0, 1, 2]
        self._eval_network, self._eval_indexes = eval_network, eval_indexes
        self._last_prepared: tuple[Cell, bool] | None = None
        self._prepared_cells: list[Cell] = []

    @property
    def train_network(self) -> Cell:
        """The Cell that takes one step."""
        return self._train_network

    @property
    def eval_network(self) -> Cell | None:
        """The Cell whose outputs the metrics get."""
        return self._eval_network

    @property
    def predict_network(self) -> Cell:
        """The network as it was given."""
        return self._network

    def train(
        self,
        epoch: int,
        train_dataset: Dataset,
        callbacks: _Callbacks = None,
        dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        """Train from ``initial_epoch`` until ``epoch`` epochs are done.

        As in MindSpore, the CPU target does not sink. On the others, ``dataset_sink_mode`` makes an epoch the next
        ``sink_size`` batches, and in graph mode the callbacks see those as one step.
        """
        self.fit(epoch, train_dataset, None, 1, callbacks, dataset_sink_mode, False, sink_size, initial_epoch)

    def fit(
        self,
        epoch: int,
        train_dataset: Dataset,
        valid_dataset: Dataset | None = None,
        valid_frequency: int | list[int] = 1,
        callbacks: _Callbacks = None,
        dataset_sink_mode: bool = False,
        valid_dataset_sink_mode: bool = False,
        sink_size: int = -1,
        initial_epoch: int = 0,
    ) -> None:
        """Train, and evaluate after every ``valid_frequency``-th epoch, or after those that it lists."""
        if not 0 <= _checks.integer("Model", "initial_epoch", initial_epoch) < _checks.integer("Model", "epoch", epoch):
            raise ValueError(f"Model: initial_epoch is {initial_epoch}, but must be from 0 to below epoch, {epoch}")
        if sink_size != -1:
            _checks.positive_integer("Model", "sink_size", sink_size)
        if not (size := train_dataset.get_dataset_size()):
            raise ValueError("Model: train_dataset has no batches; it may have fewer rows than one batch")
        if valid_dataset is not None:
            self._check_can_evaluate()
        validated = _epochs_to_validate(valid_frequency, epoch) if valid_dataset is not None else ()
        sinks = _sinks(dataset_sink_mode)
        progress = Progress(
            mode="train",
            train_network=self._train_network,
            loss_fn=self._loss_fn,
            optimizer=self._optimizer,
            parallel_mode=context.ParallelMode.STAND_ALONE,
            device_number=1,
            train_dataset=train_dataset,
            train_dataset_element=None,
            epoch_num=epoch - initial_epoch,
            batch_num=sink_size if dataset_sink_mode and sink_size > 0 else size,
            dataset_sink_mode=sinks,
        )
        endless = itertools.chain.from_iterable(map(self._one_pass, itertools.repeat(train_dataset)))
        is_one_step = sinks and context.get_context("mode") == context.GRAPH_MODE
        with self._running(progress, callbacks) as (run, notify):
            for number in range(initial_epoch + 1, epoch + 1):
                progress.cur_epoch_num = number
                notify("epoch_begin")
                batches = itertools.islice(endless, progress.batch_num) if sinks else self._one_pass(train_dataset)
                self._train_epoch(batches, progress.batch_num if is_one_step else 1, run, notify)
                if valid_dataset is not None and number in validated:
                    own = [
                        each for each in progress.list_callback if not isinstance(each, LossMonitor | ModelCheckpoint)
                    ]
                    progress.metrics = self._evaluate(valid_dataset, own, valid_dataset_sink_mode, cur_epoch_num=number)
                notify("epoch_end")
                progress.pop("metrics", None)
                if run.get_stop_requested():
                    break

    def eval(self, valid_dataset: Dataset, callbacks: _Callbacks = None, dataset_sink_mode: bool = False) -> Any:
        """Return a dict of the metrics' results over the dataset."""
        self._check_can_evaluate()
        return self._evaluate(valid_dataset, callbacks, dataset_sink_mode)

    def predict(self, *predict_data: Any, backend: str | None = None, config: Any = None) -> Any:
        """Return the network's outputs, outside training mode."""
        if backend is not None or config is not None:
            raise NotImplementedError(not_provided("Model.predict with a backend"))
        for item in predict_data:
            if not isinstance(item, Tensor | int | float | str | None):
                raise TypeError(f"predict: an input must be a Tensor, a number or a string, not {type(item).__name__}")
        self._last_prepared = None
        return self._in_mode(self._network, False)(*predict_data)

    def _one_pass(self, dataset: Dataset) -> Iterator[_Batch]:
        batch = None
        for batch in dataset.create_tuple_iterator(num_epochs=1):
            if self._loss_fn is not None and len(batch) != 2:
                raise ValueError(f"Model: with loss_fn, the dataset must have 2 columns, not {len(batch)}")
            yield batch
        if batch is None:
            raise RuntimeError("Model: a pass over train_dataset gave no batch; its source may run only once")

    def _train_epoch(
        self, batches: Iterator[_Batch], at_once: int, run: RunContext, notify: Callable[..., None]
    ) -> None:
        """Take a step for each batch. The callbacks see ``at_once`` of them as one."""
        progress = run.original_args()
        for first in batches:
            progress.cur_step_num += at_once
            progress.train_dataset_element = first
            notify("step_begin")
            for batch in itertools.chain([first], itertools.islice(batches, at_once - 1)):
                progress.net_outputs = self._in_mode(self._train_network, True)(*batch)
            notify("step_end")
            if run.get_stop_requested():
                break

    def _check_can_evaluate(self) -> None:
        if not self._metrics:
            raise ValueError("Model: evaluation needs metrics")

    def _evaluate(self, dataset: Dataset, callbacks: _Callbacks, sink_mode: bool, **more: Any) -> dict[str, Any]:
        network: Any = self._eval_network
        progress = Progress(more, mode="eval", eval_network=network, valid_dataset=dataset)
        progress.update(batch_num=dataset.get_dataset_size(), dataset_sink_mode=_sinks(sink_mode))
        for metric in self._metrics.values():
            metric.clear()
        with self._running(progress, callbacks) as (run, notify):
            notify("epoch_begin")
            for batch in dataset.create_tuple_iterator(num_epochs=1):
                progress.cur_step_num += 1
                progress.eval_dataset_element = batch
                notify("step_begin")
                progress.net_outputs = outputs = self._in_mode(network, False)(*batch)
                notify("step_end")
                self._update_metrics((outputs,) if isinstance(outputs, Tensor) else outputs)
                if run.get_stop_requested():
                    break
            notify("epoch_end")
            progress.metrics = results = {name: metric.eval() for name, metric in self._metrics.items()}
        return results

    def _update_metrics(self, outputs: object) -> None:
        if not isinstance(outputs, tuple) or (self._eval_indexes and len(outputs) < 3):
            raise ValueError("Model: eval_network must return a Tensor or a tuple, of 3 or more with eval_indexes")
        for metric in self._metrics.values():
            places: Iterable[int] = range(len(outputs))
            if self._eval_indexes:
                places = self._eval_indexes[:1] if isinstance(metric, Loss) else self._eval_indexes[1:]
            metric.update(*(outputs[place] for place in places))

    def _in_mode(self, network: Cell, training: bool) -> Cell:
        """Set a network's mode, unless that was the last to be set. A callback may have evaluated meanwhile."""
        if self._last_prepared != (network, training) or self._has_strayed(network, training):
            self._last_prepared = network.set_train(training), training
            self._prepared_cells = [cell for _, cell in network.cells_and_names()]
        return network

    def _has_strayed(self, network: Cell, training: bool) -> bool:
        """Tell whether a callback has left a part of the network in the other mode, which MindSpore's graphs ignore."""
        if context.get_context("mode") != context.GRAPH_MODE or network.training != training:
            return False
        return any(cell.training != training for cell in self._prepared_cells)

    @contextmanager
    def _running(self, progress: Progress, given: _Callbacks) -> Iterator[tuple[RunContext, Callable[[str], None]]]:
        """Enter the callbacks, tell them of the loop's start and end, and yield a function that tells other events."""
        listed = list(given) if isinstance(given, Sequence) else [] if given is None else [given]
        if not all(isinstance(callback, Callback) for callback in listed):
            raise TypeError(f"Model: callbacks must be a Callback or a list of them, not {given!r}")
        progress.update(network=self._network, list_callback=listed, cur_step_num=0, net_outputs=None)
        run, self._last_prepared = RunContext(progress), None
        with ExitStack() as stack:
            entered = [stack.enter_context(callback) or callback for callback in listed]

            def notify(event: str) -> None:
                for callback in entered:
                    getattr(callback, f"on_{progress.mode}_{event}")(run)

            notify("begin")
            yield run, notify
            notify("end")


def _sinks(dataset_sink_mode: bool) -> bool:
    return _checks.flag("Model", "dataset_sink_mode", dataset_sink_mode) and not context._is_cpu_target()


def _epochs_to_validate(frequency: int | list[int], last: int) -> Sequence[int]:
    if isinstance(frequency, list):
        return frequency
    return range(0, last + 1, _checks.positive_integer("Model", "valid_frequency", frequency))


def _refuse_mixed_precision(amp_level: str, boost_level: str, options: dict[str, Any]) -> None:
    # Without mixed precision and boost, the last two options have nothing to act on.
    if unknown := options.keys() - {"loss_scale_manager", "keep_batchnorm_fp32", "boost_config_dict"}:
        raise ValueError(f"Model: unknown options {sorted(unknown)}")
    for name, level in {"amp_level": amp_level, "boost_level": boost_level}.items():
        if _checks.choice("Model", name, level, ("O0", "O1", "O2", "O3", "auto")) != "O0":
            raise NotImplementedError(not_provided(f"Model with {name}={level!r}"))


def _loss_scale(manager: object, optimizer: Optimizer | None) -> float | None:
    if manager is None:
        return None
    if optimizer is None:
        raise ValueError("Model: loss_scale_manager needs an optimizer")
    if not isinstance(manager, FixedLossScaleManager) or manager.get_drop_overflow_update():
        raise NotImplementedError(
            not_provided("a loss scale that skips steps; use FixedLossScaleManager(drop_overflow_update=False)")
        )
    return manager.get_loss_scale()
