"""Callbacks that print, in MindSpore's words, since scripts search its logs."""

import math
import time
from typing import Any

import rowkit as rk

from ... import _checks
from ..._errors import not_provided
from ._callback import Callback, RunContext, step_in_epoch


class LossMonitor(Callback):
    """Prints the loss every ``per_print_times`` steps, or never for 0. One that is not finite is a ``ValueError``."""

    def __init__(self, per_print_times: int = 1) -> None:
        if _checks.integer("LossMonitor", "per_print_times", per_print_times) < 0:
            raise ValueError(f"LossMonitor: per_print_times must not be negative, but is {per_print_times}")
        self._per_print_times = per_print_times
        self._last_printed = 0

    def step_end(self, run_context: RunContext) -> None:
        progress = run_context.original_args()
        loss: Any = progress.net_outputs
        if isinstance(loss, tuple | list):
            loss = loss[0]
        elif isinstance(loss, rk.Tensor):
            loss = float(rk.mean(loss).item() if loss.ndim else loss.item())
        place = f"epoch: {progress.get('cur_epoch_num', 1)} step: {step_in_epoch(progress)}"
        if isinstance(loss, float) and not math.isfinite(loss):
            raise ValueError(f"LossMonitor: at {place}, the loss is {loss}")
        if progress.cur_step_num <= self._last_printed:  # Another loop has begun.
            self._last_printed = 0
        if self._per_print_times and progress.cur_step_num - self._last_printed >= self._per_print_times:
            self._last_printed = progress.cur_step_num
            print(f"{place}, loss is {loss}", flush=True)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        progress = run_context.original_args()
        if progress.get("metrics"):
            print(f"Eval result: epoch {progress.cur_epoch_num}, metrics: {progress.metrics}")


class TimeMonitor(Callback):
    """Prints the time of each epoch, and of a step. As in MindSpore, the loop's count overrides ``data_size``."""

    def __init__(self, data_size: int | None = None, data_time: bool = False) -> None:
        if _checks.flag("TimeMonitor", "data_time", data_time):
            raise NotImplementedError(not_provided("TimeMonitor with data_time"))
        self.data_size = data_size
        # `fit` runs an epoch of evaluation inside one of training.
        self._starts: dict[str, float] = {}

    def epoch_begin(self, run_context: RunContext) -> None:
        self._starts[run_context.original_args().mode] = time.perf_counter()

    def epoch_end(self, run_context: RunContext) -> None:
        progress = run_context.original_args()
        total = (time.perf_counter() - self._starts[progress.mode]) * 1000
        step = total / max(progress.batch_num, 1)
        print(f"{progress.mode.title()} epoch time: {total:5.3f} ms, per step time: {step:5.3f} ms", flush=True)
