import warnings

import pytest

from rowkit.mindspore import GRAPH_MODE, PYNATIVE_MODE, context, get_context, set_context


@pytest.fixture
def set_gpus(monkeypatch):
    return lambda *gpus: monkeypatch.setattr(context, "_gpus", lambda: gpus)


def test_defaults():
    assert (GRAPH_MODE, PYNATIVE_MODE) == (0, 1)
    assert [get_context(key) for key in ("mode", "device_target", "device_id")] == [PYNATIVE_MODE, "CPU", 0]


def test_known_keys_are_kept():
    set_context(mode=GRAPH_MODE, device_id=3, save_graphs=True)
    assert [get_context(key) for key in ("mode", "device_id", "save_graphs")] == [GRAPH_MODE, 3, True]


@pytest.mark.parametrize("bad", [{"mode": 2}, {"mode": "a"}, {"device_target": "cpu"}, {"device_id": -1}, {"x": 1}])
def test_a_bad_setting_changes_nothing(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        set_context(max_call_depth=5, **bad)
    assert get_context("max_call_depth") == 1000


def test_reading_an_unknown_key_is_an_error():
    with pytest.raises(ValueError, match="colour"):
        get_context("colour")


def test_an_absent_device_warns_once_per_target_and_names_both(set_gpus):
    set_gpus()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for target in ("CPU", "GPU", "Ascend", "GPU", "CPU", "Ascend"):
            set_context(device_target=target)
            assert get_context("device_target") == target
    assert [(warning.category, warning.filename) for warning in caught] == [(RuntimeWarning, __file__)] * 2
    for warning, target in zip(caught, ("GPU", "Ascend"), strict=True):
        assert target in str(warning.message)
        assert "CPU" in str(warning.message)


@pytest.mark.parametrize(
    ("target", "device_id", "device", "warning"),
    [
        ("CPU", 5, "cpu", None),
        ("GPU", 0, "cuda:0", None),
        ("GPU", 1, "cuda:1", None),
        ("GPU", 2, "cuda:0", "device_target is 'GPU' with device_id 2, but rowkit has no such device"),
        ("Ascend", 1, "cuda:1", "device_target is 'Ascend', but rowkit has no such device"),
        ("Ascend", 2, "cuda:0", "device_target is 'Ascend', but rowkit has no such device"),
    ],
)
def test_a_target_runs_on_its_device_or_else_on_the_best_one(set_gpus, target, device_id, device, warning):
    set_gpus("cuda:0", "cuda:1")
    with warnings.catch_warnings(record=True, action="always") as caught:
        set_context(device_target=target, device_id=device_id)
    assert context._device() == device
    assert [str(each.message) for each in caught] == ([f"{warning}; running on {device} instead"] if warning else [])


def test_strict_device_refuses_an_absent_device_id(monkeypatch, set_gpus):
    set_gpus("cuda:0")
    monkeypatch.setenv("ROWKIT_STRICT_DEVICE", "1")
    set_context(device_target="GPU")
    with pytest.raises(RuntimeError, match=r"device_id 1.*cuda:0"):
        set_context(device_id=1)
    assert get_context("device_id") == 0


def test_strict_device_makes_it_an_error_even_after_a_warning(monkeypatch, set_gpus, set_target):
    set_gpus()
    set_target("Ascend")
    monkeypatch.setenv("ROWKIT_STRICT_DEVICE", "1")
    set_context(device_target="CPU")
    with pytest.raises(RuntimeError, match=r"Ascend.*CPU"):
        set_context(device_target="Ascend")
    assert get_context("device_target") == "CPU"
