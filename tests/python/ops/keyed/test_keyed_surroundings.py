"""Keyed tables that a compiled function makes, that other threads change, or that a forked process inherits."""

import os
import signal
import threading
import warnings

import numpy as np
import pytest
from support import raises

import rowkit as rk


def test_a_compiled_function_that_makes_a_table_starts_with_an_empty_one():
    @rk.jit
    def distinct(keys):
        table = rk.KeyedTable(1)
        table.put(keys, rk.ones((2, 1)))
        return table.keys()

    for first in range(0, 8, 2):
        assert distinct(rk.Tensor([first + 1, first])).tolist() == [first, first + 1]


def test_a_compiled_function_that_makes_a_state_starts_with_a_fresh_one():
    table = rk.KeyedTable(1)
    table.put([5], [[0.0]])

    @rk.jit
    def bump(keys):
        state = table.new_state(1.0)
        state.put(keys, rk.embedding_lookup(state, keys) + 1)
        return rk.embedding_lookup(state, keys)

    assert [bump(rk.Tensor([5])).item() for _ in range(4)] == [2.0] * 4


def test_a_step_that_makes_its_optimizer_once_goes_on_to_replay():
    table, made = rk.KeyedTable(2), {}

    @rk.jit
    def step(keys):
        if not made:
            made["optimizer"] = rk.optim.Adagrad(table, 0.1)
        made["optimizer"].step(rk.value_and_grad(lambda: rk.embedding_lookup(table, keys).sum(), table)()[1])

    for key in range(4):
        step(rk.Tensor([key]))
    assert "backward_and_update" in step.explain()


@pytest.mark.parametrize("wrap", [lambda function: function, rk.jit], ids=["eager", "compiled"])
def test_a_key_that_another_thread_erases_during_a_skipping_call_is_skipped(wrap):
    table, keys, stop = rk.KeyedTable(2, std=100.0), np.arange(40_000), threading.Event()
    ones, bags = rk.ones((len(keys), 2)), rk.Tensor(keys.reshape(-1, 2))
    table.put(keys, ones)

    @wrap
    def read(bags):
        pooled = [rk.embedding_bag(table, bags, mode=mode, missing="skip") for mode in ("mean", "max")]
        return rk.embedding_lookup(table, bags, missing="skip") * 2.0, pooled

    def erase_and_put_back():
        while not stop.is_set():
            table.erase(keys[1::2])
            table.put(keys[1::2], ones[1::2])

    thread = threading.Thread(target=erase_and_put_back)
    thread.start()
    try:
        for _ in range(60):
            rows, pooled = read(bags)
            assert all((each.numpy() == 1).all() for each in pooled)
            assert (rows.numpy()[:, 0] == 2).all() and np.unique(rows.numpy()[:, 1]).tolist() in ([0], [2])
    finally:
        stop.set()
        thread.join()


def succeeds_in_a_child(function):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            function()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("writes", [False, True])
def test_a_child_can_use_a_table_that_another_thread_was_using(writes):
    table, keys, stop = rk.KeyedTable(8), np.arange(100_000), threading.Event()
    choices = [rk.full((len(keys), 8), value) for value in (1.0, 2.0)]
    table.put(keys, choices[0])

    def use():
        while not stop.is_set():
            for rows in choices:
                table.put(keys, rows) if writes else rk.embedding_lookup(table, keys)

    def read_and_write():
        rows = rk.embedding_lookup(table, keys[::100]).numpy()
        assert rows.min() == rows.max()
        table.erase([0])

    thread = threading.Thread(target=use)
    thread.start()
    try:
        assert all(succeeds_in_a_child(read_and_write) for _ in range(8))
    finally:
        stop.set()
        thread.join()


def test_a_child_cannot_use_the_scratch_files_that_its_parent_goes_on_writing(tmp_path):
    table = rk.KeyedTable(2, folder=tmp_path)
    table.put([1], [[1.0, 2.0]])

    def use():
        for call in (lambda: rk.embedding_lookup(table, [1]), lambda: table.erase([1])):
            with raises(RuntimeError, "forked process"):
                call()

    assert succeeds_in_a_child(use)
