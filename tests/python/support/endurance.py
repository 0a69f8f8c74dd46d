"""A long training run on batches of varied sizes, with errors in between."""

import gc
import json
import mmap
import sys
from pathlib import Path

import numpy as np

import rowkit as rk
from support import run_script
from support.training import Trainer, batch

# Steps in a lap. Laps are alike, so that the memory in use at their ends is comparable.
LAP = 1000
WARMING_LAPS = 2


def memory_in_use():
    # CPython's cache of attribute lookups keeps thousands of names alive.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect()
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return rk.memory_stats() | {
        "resident_bytes": resident_pages * mmap.PAGESIZE,
        "python_blocks": sys.getallocatedblocks(),
    }


def mistakes(step, ids, labels):
    return [
        (IndexError, lambda: step(ids + 50, labels)),
        (IndexError, lambda: step(ids, labels - 50)),
        (ValueError, lambda: step(ids, np.r_[labels, labels])),
        (TypeError, lambda: step(ids.astype("float32"), labels)),
        (ValueError, lambda: step([[0, 1], [2]], [0, 1])),
        (MemoryError, lambda: step(np.broadcast_to(ids[0], (2**54, 3)), labels)),
    ]


def run_lap(trainer, step, batches):
    for index, (ids, labels) in enumerate(batches):
        trainer.optimizer.lr = 0.01 / (1 + index % 3)
        step(ids, labels)[0].item()
        if index % 7 == 0 and len(ids) > 1:
            choices = mistakes(step, ids, labels)
            error, call = choices[index // 7 % len(choices)]
            try:
                call()
            except error:
                continue
            raise AssertionError(f"no {error.__name__}")


def growth(mode, steps):
    trainer = Trainer("adam", "bfloat16")
    step = {"eager": trainer.step, "compiled": rk.jit(trainer.step)}[mode]
    sizes = np.random.default_rng(0).integers(0, 24, LAP)
    sizes[::200] = 300, 2500, 1100, 700, 1700
    batches, samples = [batch(size) for size in sizes], []
    for laps in (WARMING_LAPS, steps // LAP):
        for _ in range(laps):
            run_lap(trainer, step, batches)
        samples.append(memory_in_use())
    assert trainer.optimizer.state_dict()["step"].item() == WARMING_LAPS * LAP + steps
    return {name: samples[1][name] - samples[0][name] for name in samples[0]}


def assert_memory_stays_flat(mode, steps):
    """Trains in a new process, whose resident size owes nothing to other tests."""
    script = f"import json; from support import endurance; print(json.dumps(endurance.growth({mode!r}, {steps})))"
    grown = json.loads(run_script(script))
    assert [grown[name] for name in ("allocated_bytes", "peak_bytes", "cached_bytes")] == [0, 0, 0], grown
    assert grown["resident_bytes"] < 2**19, grown
    # Each mistake is made over 20 times in a lap.
    assert grown["python_blocks"] < 50, grown
