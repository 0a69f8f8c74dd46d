"""The callback that saves ``.ckpt`` files."""

import os
import re
import time
from pathlib import Path
from typing import Any

from ... import _checks
from ...nn import Cell
from ..serialization import _refuse_options, save_checkpoint
from ._callback import Callback, Progress, RunContext, step_in_epoch

_COUNTERS = {"epoch_num": "cur_epoch_num", "step_num": "cur_step_num"}


class CheckpointConfig:
    """When :class:`ModelCheckpoint` saves, what it saves, and how many files it keeps.

    ``save_checkpoint_seconds`` counts only if ``save_checkpoint_steps`` is 0 or None. ``append_info`` may hold
    ``"epoch_num"``, ``"step_num"`` and a dict of other entries, in which those two names give the counts to go on from.
    """

    def __init__(
        self,
        save_checkpoint_steps: int | None = 1,
        save_checkpoint_seconds: int | None = 0,
        keep_checkpoint_max: int | None = 5,
        keep_checkpoint_per_n_minutes: int | None = 0,
        integrated_save: bool = True,
        async_save: bool | str = False,
        saved_network: Cell | None = None,
        append_info: list[str | dict[str, Any]] | None = None,
        enc_key: bytes | None = None,
        enc_mode: str = "AES-GCM",
        exception_save: bool = False,
        crc_check: bool | None = None,
        remove_redundancy: bool = False,
        format: str = "ckpt",
        **kwargs: Any,
    ) -> None:
        owner = "CheckpointConfig"
        counts = (save_checkpoint_steps, save_checkpoint_seconds, keep_checkpoint_max, keep_checkpoint_per_n_minutes)
        if any(_checks.integer(owner, "each count", count or 0) < 0 for count in counts) or not any(counts):
            raise ValueError(f"{owner}: the steps, seconds and limits must not be negative or all 0, but are {counts}")
        _refuse_options(
            owner,
            format,
            enc_key=enc_key is not None,
            exception_save=exception_save,
            remove_redundancy=remove_redundancy,
            keep_checkpoint_per_n_minutes=keep_checkpoint_per_n_minutes and not keep_checkpoint_max,
            **kwargs,
        )
        if not isinstance(saved_network, Cell | None):
            raise TypeError(f"{owner}: saved_network must be a Cell, not {type(saved_network).__name__}")
        self.save_checkpoint_steps = save_checkpoint_steps
        self.save_checkpoint_seconds = None if save_checkpoint_steps else save_checkpoint_seconds
        self.keep_checkpoint_max = keep_checkpoint_max or 1
        self.saved_network = saved_network
        self.crc_check = crc_check
        self.append_dict = _appended_entries(append_info or [])


def _appended_entries(append_info: list[str | dict[str, Any]]) -> dict[str, Any]:
    if not isinstance(append_info, list):
        raise TypeError(f"CheckpointConfig: append_info must be a list, not {type(append_info).__name__}")
    names = [item for item in append_info if not isinstance(item, dict)]
    entries = {_checks.choice("CheckpointConfig", "a name in append_info", name, (*_COUNTERS,)): 0 for name in names}
    return entries | {name: value for item in append_info if isinstance(item, dict) for name, value in item.items()}


class ModelCheckpoint(Callback):
    """Saves the training network as ``PREFIX-EPOCH_STEP.ckpt`` when ``config`` says, and when training ends.

    If ``directory`` holds files of an earlier run, the prefix gets a number. Only files that this callback wrote are
    ever removed, and only once a newer one is whole.
    """

    def __init__(
        self,
        prefix: str = "CKP",
        directory: str | os.PathLike[str] | None = None,
        config: CheckpointConfig | None = None,
    ) -> None:
        if not isinstance(prefix, str) or "/" in prefix:
            raise ValueError(f"ModelCheckpoint: prefix must be a string without '/', not {prefix!r}")
        if not isinstance(config, CheckpointConfig | None):
            raise TypeError(f"ModelCheckpoint: config must be a CheckpointConfig, not {type(config).__name__}")
        self._config = config or CheckpointConfig()
        self._directory = Path(directory or ".").resolve()
        self._directory.mkdir(parents=True, exist_ok=True)
        self._prefix = _unused_prefix(self._directory, prefix)
        self._files: list[Path] = []
        self._saved_step, self._saved_time = 0, time.monotonic()

    @property
    def latest_ckpt_file_name(self) -> str:
        """The path of the last file that was saved, or an empty string."""
        return str(self._files[-1]) if self._files else ""

    def begin(self, run_context: RunContext) -> None:
        self._saved_step = 0

    def step_end(self, run_context: RunContext) -> None:
        progress, config = run_context.original_args(), self._config
        steps, seconds = config.save_checkpoint_steps, config.save_checkpoint_seconds
        if (steps and progress.cur_step_num >= self._saved_step + steps) or (
            seconds and time.monotonic() > self._saved_time + seconds
        ):
            self._save(progress)

    def end(self, run_context: RunContext) -> None:
        progress, config = run_context.original_args(), self._config
        is_saving = config.save_checkpoint_steps or config.save_checkpoint_seconds
        if is_saving and progress.cur_step_num != self._saved_step:
            self._save(progress)

    def _save(self, progress: Progress) -> None:
        config = self._config
        path = self._directory / f"{self._prefix}-{progress.cur_epoch_num}_{step_in_epoch(progress)}.ckpt"
        entries = {
            name: value + progress[_COUNTERS[name]] if name in _COUNTERS else value
            for name, value in config.append_dict.items()
        }
        network = progress.train_network if config.saved_network is None else config.saved_network
        save_checkpoint(network, path, append_dict=entries, crc_check=config.crc_check)
        self._saved_step, self._saved_time = progress.cur_step_num, time.monotonic()
        self._files = [*(file for file in self._files if file != path), path]
        while len(self._files) > config.keep_checkpoint_max:
            self._files.pop(0).unlink(missing_ok=True)


def _unused_prefix(directory: Path, prefix: str) -> str:
    pattern = re.compile(re.escape(prefix) + r"(?:_(\d+))?-.*\.ckpt")
    runs = [int(match[1] or 0) for file in directory.iterdir() if (match := pattern.fullmatch(file.name))]
    return f"{prefix}_{max(runs) + 1}" if runs else prefix
