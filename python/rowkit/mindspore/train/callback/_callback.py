"""The base class of callbacks, and what they are given."""

from collections.abc import Callable
from typing import Any, Self


class Progress(dict[str, Any]):
    """What a loop tells its callbacks, such as ``cur_step_num`` and ``net_outputs``, as items and as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the callback's parameters have no {name!r}, only {sorted(self)}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class RunContext:
    """A callback's view of a loop."""

    def __init__(self, original_args: dict[str, Any]) -> None:
        if not isinstance(original_args, dict):
            raise TypeError(f"RunContext: original_args must be a dict, not {type(original_args).__name__}")
        self._original_args = original_args
        self._is_stopping = False

    def original_args(self) -> Any:
        """Return the loop's state."""
        return self._original_args

    def request_stop(self) -> None:
        """Make the loop end after this step. The callbacks still see the end of the epoch and of the loop."""
        self._is_stopping = True

    def get_stop_requested(self) -> bool:
        """Tell whether a callback has called ``request_stop``."""
        return self._is_stopping


def _calling(event: str) -> Callable[["Callback", RunContext], None]:
    def method(self: "Callback", run_context: RunContext) -> None:
        getattr(self, event)(run_context)

    method.__doc__ = f"Call ``{event}``."
    return method


class Callback:
    """Does nothing. A subclass overrides ``on_train_…`` or ``on_eval_…``, or the short name to serve both loops.

    A loop also enters each callback as a context manager.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *err: object) -> None:
        pass

    def begin(self, run_context: RunContext) -> None:
        """Runs before the first epoch."""

    def epoch_begin(self, run_context: RunContext) -> None:
        """Runs before each epoch."""

    def step_begin(self, run_context: RunContext) -> None:
        """Runs before each step."""

    def step_end(self, run_context: RunContext) -> None:
        """Runs after each step."""

    def epoch_end(self, run_context: RunContext) -> None:
        """Runs after each epoch."""

    def end(self, run_context: RunContext) -> None:
        """Runs after the last epoch."""

    on_train_begin = on_eval_begin = _calling("begin")
    on_train_epoch_begin = on_eval_epoch_begin = _calling("epoch_begin")
    on_train_step_begin = on_eval_step_begin = _calling("step_begin")
    on_train_step_end = on_eval_step_end = _calling("step_end")
    on_train_epoch_end = on_eval_epoch_end = _calling("epoch_end")
    on_train_end = on_eval_end = _calling("end")


def step_in_epoch(progress: Progress) -> int:
    """Return the number of the present step within its epoch, from 1."""
    return int((progress.cur_step_num - 1) % progress.batch_num + 1)
