"""Runs a test's body on several ranks, joined by gloo on loopback.

The processes are forked from a server that has imported PyTorch, and serve one test after another.
"""

import faulthandler
import functools
import importlib
import inspect
import multiprocessing
import os
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

PATIENCE = 60

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["pytest", "torch._dynamo", "torch.distributed.fsdp", "rowkit.torch"])


def serve(connection):
    faulthandler.enable()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    # A gloo thread that preempts the holder of its lock spins for a whole time slice. Batch threads preempt none.
    if hasattr(os, "SCHED_BATCH"):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Freeing a gloo group joins its threads, which may be waiting for the GIL to drop a tensor. So none is freed.
    groups = []
    while True:
        try:
            module, name, store, rank, size, arguments = connection.recv()
        except EOFError:
            return
        try:
            body = inspect.unwrap(getattr(importlib.import_module(f"torch_front.{module}"), name))
            dist.init_process_group("gloo", store, timedelta(seconds=PATIENCE), size, rank)
            groups.append(dist.group.WORLD)
            dist.barrier()
            torch.manual_seed(0)
            result = body(**arguments)
            connection.send((result, None))
        except BaseException:
            connection.send((None, traceback.format_exc()))
        connection.recv()  # all ranks have finished, so closing the group cannot cut one short
        dist.destroy_process_group()


class Worker:
    def __init__(self):
        self.connection, theirs = CONTEXT.Pipe()
        self.process = CONTEXT.Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def stop(self):
        self.process.kill()
        self.process.join()
        self.connection.close()


DIED = "died"
WORKERS = {}


def run(size, body, /, **arguments):
    """What `body(**arguments)` gave on each rank, or `DIED`. It must be a function at the top of a test module."""
    workers = [WORKERS.get(rank) or WORKERS.setdefault(rank, Worker()) for rank in range(size)]
    results, waiting = [DIED] * size, {worker.connection: rank for rank, worker in enumerate(workers)}
    with tempfile.TemporaryDirectory() as folder:
        task = (body.__module__.rpartition("torch_front.")[2], body.__name__, Path(folder, "store").as_uri())
        try:
            for rank, worker in enumerate(workers):
                worker.connection.send((*task, rank, size, arguments))
            deadline = time.monotonic() + PATIENCE
            while waiting:
                ready = multiprocessing.connection.wait(waiting, deadline - time.monotonic())
                assert ready, f"ranks {list(waiting.values())} hang"
                for connection in ready:
                    rank = waiting.pop(connection)
                    try:
                        results[rank], failure = connection.recv()
                    except EOFError:
                        WORKERS.pop(rank).stop()
                        continue
                    if failure:
                        pytest.fail(f"on rank {rank} of {size}:\n{failure}", pytrace=False)
        except BaseException:
            while WORKERS:
                WORKERS.popitem()[1].stop()
            raise
        for rank in range(size):
            if rank in WORKERS:
                WORKERS[rank].connection.send(None)
    return results


def on_ranks(*sizes):
    """Makes a test run on every rank of a group, once for each of `sizes`."""

    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            for size in sizes:
                assert run(size, body, **arguments) == [None] * size

        return test

    return decorate
