"""A small job to checkpoint, and ways to watch and to break the calls by which a save reaches the disk."""

import contextlib
import io
import itertools
import os
import signal
from pathlib import Path
from unittest import mock

import numpy as np

import rowkit as rk
from support import assert_same
from support.keyed import ODD_KEYS, hashed
from support.optimizers import RECIPES

KEYS = np.concatenate([ODD_KEYS, hashed(900)])


class Job:
    """A plain table, a keyed one that admits and evicts, a small dense tensor and a count, and their optimizer."""

    def __init__(self, folder, recipe=RECIPES["adagrad"], *, seed=0, dtype="float32", device="cpu"):
        self.tensors = {
            "items": rk.Parameter(rk.normal((600, 8), seed=seed, dtype=dtype, device=device)),
            "users": rk.KeyedTable(8, seed=3, dtype=dtype, min_count=2, max_rows=260, max_age=60, device=device),
            "bias": rk.Parameter(rk.normal(3, seed=seed, device=device)),
            "count": rk.zeros((), "int64", device),
        }
        self.tensors["users"].put(KEYS[seed : seed + 250], rk.normal((250, 8), seed=seed, device=device))
        self.params = [self.tensors[name] for name in ("items", "users", "bias")]
        self.optimizer = recipe and recipe(self.params, lr=0.1 + seed, seed=seed)
        self.checkpoints = rk.Checkpoints(folder, self.tensors, self.optimizer)

    def step(self, number, batch=12):
        rng, (items, users, bias) = np.random.default_rng(number), self.params
        ids, keys = (rk.Tensor(each, device=bias.device) for each in (rng.choice(600, batch), rng.choice(KEYS, batch)))

        def loss():
            rows = rk.embedding_lookup(items, ids) + rk.embedding_lookup(users, keys)
            return rk.tanh(rows.astype("float32")).sum() * bias.sum()

        self.optimizer.step(rk.value_and_grad(loss, self.params)()[1])
        self.tensors["count"] += 1
        if number % 3 == 2:
            users.erase(rng.choice(KEYS, 3))

    def step_and_save(self, number, batch=12):
        self.step(number, batch)
        self.checkpoints.save({"step": str(number)})

    def contents(self, with_optimizer=True):
        """Copies of all that a checkpoint must bring back."""
        parts = [
            each.state_dict().values() if name == "users" else [each.copy()] for name, each in self.tensors.items()
        ]
        state = self.optimizer.state_dict().values() if self.optimizer and with_optimizer else []
        return [*itertools.chain(*parts), *state]

    def assert_equals(self, other):
        assert_same(self.contents(), other.contents(self.optimizer is not None))


def sizes(folder):
    return {path.name: path.stat().st_size for path in Path(folder).iterdir()}


def bytes_added(folder, work):
    """The size of the files that `work` leaves under new names."""
    before = sizes(folder)
    work()
    return sum(size for name, size in sizes(folder).items() if name not in before)


def files_read(work):
    """The names of the tensor files that `work` opens."""
    with mock.patch("builtins.open", wraps=open) as opened:
        work()
    return [Path(call.args[0]).name for call in opened.call_args_list if str(call.args[0]).endswith(".safetensors")]


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def failing_at(point, fail):
    """Calls `fail` at a point, counting from 0: there is one before and one after each call that changes the disk.

    It gives a list of the points that have been passed.
    """
    passed = []

    def reach(name):
        passed.append(name)
        if len(passed) == point + 1:
            fail()

    def watched(call):
        def run(*args, **kwargs):
            reach(call.__name__)
            result = call(*args, **kwargs)
            reach(call.__name__)
            return result

        return run

    class File(io.FileIO):
        write = watched(io.FileIO.write)

    calls = {name: watched(getattr(os, name)) for name in ("fsync", "link", "replace", "unlink", "mkdir")}
    with mock.patch.multiple(os, **calls, fdopen=lambda descriptor, mode: io.BufferedWriter(File(descriptor, mode))):
        yield passed
