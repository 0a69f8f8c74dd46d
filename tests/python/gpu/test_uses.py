"""Every use of ids on a GPU: bad ids, and sizes that outgrow a grid."""

import numpy as np
from support import assert_same
from support.cases.use import inputs, tensors
from support.devices import GPU
from support.uses import USES, every


def outcome(use, given, device, **options):
    """The error's message, the result, and what is left in the table."""
    x, ids, y = tensors(given, device)
    try:
        return None, use.run(x, ids, y, **options), x
    except IndexError as error:
        return str(error), x


def assert_devices_agree(use, given, **options):
    (message, *got), (cpu_message, *want) = (outcome(use, given, device, **options) for device in (GPU, "cpu"))
    assert message == cpu_message
    assert_same(got, want)


@every(USES)
def test_a_bad_id_means_what_it_does_on_the_cpu(use):
    for bounds in use.bounds or [None]:
        for bad, dtype in [(999, "int32"), (-1, "int64"), (-(2**63), "int64"), (2**63 + 1, "uint64")]:
            assert_devices_agree(use, inputs(np.array([3, 0, bad, 3], dtype)), **use.options(bounds))


@every(USES)
def test_70000_ids_of_70000_rows(use):
    rows = 3 if use is USES["one_hot"] else 70_000
    assert_devices_agree(use, inputs(np.random.default_rng(0).integers(0, rows, 70_000), rows, 1))


def test_a_one_hot_of_depth_70000():
    assert_devices_agree(USES["one_hot"], inputs(np.array([69_999, 0]), 70_000))
