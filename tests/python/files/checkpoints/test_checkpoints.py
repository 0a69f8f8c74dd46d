"""A checkpoint brings back every bit, writes only what has changed, and refuses what does not fit."""

import json
import shutil
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import assert_same, raises, scratch_bytes
from support.checkpoints import Job, bytes_added, sizes
from support.keyed import contents, gradient_for, hashed
from support.optimizers import RECIPES, every_recipe

import rowkit as rk

DATA = Path(__file__).parents[3] / "data"


def resume_each_time(folder, make, steps):
    unbroken, job = make(folder / "unused"), make(folder)
    for number in range(steps):
        unbroken.step(number, 40)
        job.step_and_save(number, 40)
        if number % 4 == 3:
            job.checkpoints.close()
            job = make(folder, seed=number)
            assert job.checkpoints.restore() == {"step": str(number)}
            job.assert_equals(unbroken)
    job.assert_equals(unbroken)


@every_recipe
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tmp_path, recipe):
    resume_each_time(tmp_path, lambda folder, seed=0: Job(folder, recipe, seed=seed), 14)


def test_so_it_has_with_stochastic_rounding_and_past_the_age_limit(tmp_path):
    resume_each_time(tmp_path, lambda folder, seed=0: Job(folder, RECIPES["adam"], seed=seed, dtype="bfloat16"), 70)


def test_a_compiled_step_follows_a_restore_and_its_writes_are_saved(tmp_path):
    table, plain = rk.KeyedTable(4), rk.Parameter(rk.zeros((300, 4)))
    optimizer = rk.optim.Adam([table, plain])

    @rk.jit
    def step(keys):
        loss = lambda: (rk.embedding_lookup(table, keys) + plain[keys]).sum()  # noqa: E731
        optimizer.step(rk.value_and_grad(loss, [table, plain])()[1])

    checkpoints = rk.Checkpoints(tmp_path, {"table": table, "plain": plain}, optimizer)
    for number in range(10):
        step(rk.Tensor([number, 200]))
        checkpoints.save()
    step(rk.Tensor([5, 6]))
    wanted = [plain.copy(), *contents(table, optimizer)]
    optimizer.lr = 7.0
    checkpoints.restore()
    step(rk.Tensor([5, 6]))
    assert_same([plain, *contents(table, optimizer)], wanted)
    assert step.traces == 1


def test_nothing_saved_is_none_and_makes_no_folder(tmp_path):
    job = Job(tmp_path / "a" / "b")
    assert (job.checkpoints.restore(), job.checkpoints.refresh(), job.checkpoints.compact()) == (None, None, None)
    assert not (tmp_path / "a").exists()
    job.checkpoints.save()
    assert job.checkpoints.restore() == {}
    odd = {"": "", "rowkit.keyed": "\ud800é\0"}
    job.checkpoints.save(odd)
    assert Job(tmp_path / "a" / "b").checkpoints.restore() == odd


def big_job(folder, is_keyed, rows, width=16):
    keys = hashed(rows) if is_keyed else np.arange(rows)
    table = rk.KeyedTable(width) if is_keyed else rk.Parameter(rk.normal((rows, width), seed=1))
    optimizer = rk.optim.Adam(table)

    def step(chosen):
        values = np.ones((len(chosen), width), "float32")
        optimizer.step(gradient_for(table, chosen) if is_keyed else rk.RowTensor(chosen, values, table.shape))

    for some in np.array_split(keys, 16):
        step(some)
    return rk.Checkpoints(folder, {"table": table}, optimizer), keys, step


@pytest.mark.parametrize("is_keyed", [False, True])
@pytest.mark.parametrize("width", [1, 16])
def test_after_a_hundredth_of_the_rows_change_a_save_writes_under_a_fiftieth(tmp_path, is_keyed, width):
    checkpoints, keys, step = big_job(tmp_path, is_keyed, 50_000, width)
    full = bytes_added(tmp_path, checkpoints.save)
    for turn in range(3):
        step(keys[turn::100])
        assert 0.01 * full < bytes_added(tmp_path, checkpoints.save) < 0.02 * full
        if turn == 1:
            checkpoints.restore()
    assert bytes_added(tmp_path, checkpoints.save) < 2500


MILLION = 1_000_000
HUNDREDTHS = {
    "random": np.random.default_rng(0).choice(MILLION, MILLION // 100, replace=False),
    "first": np.arange(MILLION // 100),
    "last": np.arange(MILLION - MILLION // 100, MILLION),
    "most long gaps": np.concatenate([np.arange(1, 3883) * 256 - 1, np.arange(3882 * 256, MILLION)[:6118]]),
}


@pytest.mark.parametrize(("is_keyed", "dtype"), [(False, "float16"), (False, "float32"), (True, "float16")])
def test_so_it_does_for_rows_of_one_number_wherever_they_fall(tmp_path, is_keyed, dtype):
    table, served = (rk.KeyedTable(1, dtype=dtype) if is_keyed else rk.zeros((MILLION, 1), dtype) for _ in range(2))
    write = table.put if is_keyed else table.__setitem__
    write(np.arange(MILLION), rk.zeros((MILLION, 1), dtype))
    writer, reader = (rk.Checkpoints(tmp_path, {"bias": each}) for each in (table, served))
    full = bytes_added(tmp_path, writer.save)
    for value, (name, rows) in enumerate(HUNDREDTHS.items(), 1):
        write(rows, rk.full((MILLION // 100, 1), value, dtype))
        assert 0.01 * full < bytes_added(tmp_path, writer.save) < 0.018 * full, name
        reader.refresh()
        assert_same(*(rk.embedding_lookup(each, np.arange(MILLION)) for each in (served, table)))


@pytest.mark.parametrize(
    ("rows", "dtype", "stored"),
    [
        ([], "uint32", []),
        ([0, 1], "uint8", [0, 0]),
        ([254, 510, 767, 1278], "uint8", [254, 255, 0, 255, 1, 255, 255, 0]),
        ([764], "uint8", [255, 255, 254]),
        ([765], "uint32", [765]),
        ([3, 4999], "uint32", [3, 4999]),
    ],
)
def test_changed_rows_are_stored_as_gaps_if_those_are_shorter_than_numbers(tmp_path, rows, dtype, stored):
    table, other = rk.zeros(5000), rk.ones(5000)
    checkpoints = rk.Checkpoints(tmp_path, {"table": table})
    checkpoints.save()
    table[np.array(rows, "int64")] = 7.0
    checkpoints.save()
    assert_same(rk.load(next(tmp_path.glob("*.changes.*")))["table/index"], np.array(stored, dtype))
    for prepare in (lambda: None, checkpoints.compact):
        prepare()
        rk.Checkpoints(tmp_path, {"table": other.copy_from(1)}).restore()
        assert_same(other, table)


@pytest.mark.parametrize("is_keyed", [False, True])
def test_no_second_copy_of_a_table_or_its_state_is_held(tmp_path, is_keyed):
    checkpoints, keys, step = big_job(tmp_path, is_keyed, 24_000, 512)

    def save_changes():
        step(keys[::100])
        checkpoints.save()

    for work in (checkpoints.save, save_changes, checkpoints.compact, checkpoints.restore):
        tracemalloc.start()
        try:
            peak = scratch_bytes(work) + tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 24_000 * 512 * 4 / 2, work


def test_writes_that_rowkit_does_not_see_are_saved(tmp_path):
    array = np.zeros((500, 6), "float32")
    table = rk.Parameter(array, copy=False)
    optimizer = rk.optim.Adagrad(table, 0.1)
    checkpoints = rk.Checkpoints(tmp_path, {"table": table}, optimizer)
    checkpoints.save()

    def swap_rows():
        array[[1, 2]] = array[[2, 1]]

    def move_between_table_and_state():
        optimizer.load_state_dict(optimizer.state_dict() | {"0.accumulator": array.copy()})
        array[:] = 0

    for write in (lambda: array[1].fill(3), swap_rows, lambda: array[9, 5:].fill(-0.0), move_between_table_and_state):
        write()
        assert 0 < bytes_added(tmp_path, checkpoints.save) < 1500
        other = rk.ones((500, 6))
        other_optimizer = rk.optim.Adagrad(other, 0.1)
        rk.Checkpoints(tmp_path, {"table": other}, other_optimizer).restore()
        assert_same([other, *other_optimizer.state_dict().values()], [table, *optimizer.state_dict().values()])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", "float16", "bfloat16", "float32", "float64"])
def test_every_dtype_shape_and_layout_keeps_its_bits(tmp_path, dtype):
    rng, kind = np.random.default_rng(0), rk.zeros((), dtype).numpy().dtype

    def noise(shape):
        bits = rng.integers(0, 2 if dtype == "bool" else 256, (*shape, kind.itemsize), "uint8")
        return bits.view(kind).reshape(shape)

    def make():
        shapes = [(), (0,), (0, 3), (3, 0), (900,), (900, 2, 3)]
        arrays = [*map(noise, shapes), noise((7, 900)).T, noise((1800, 8))[::-2, ::2]]
        return arrays, rk.Checkpoints(tmp_path, {str(at): rk.asarray(array) for at, array in enumerate(arrays)})

    (arrays, writer), (copies, reader) = make(), make()
    for turn in range(4):
        writer.save()
        if turn == 2:
            writer.compact()
        reader.refresh()
        assert [copy.tobytes() for copy in copies] == [array.tobytes() for array in arrays]
        for array in arrays:
            some = (slice(turn, None, 4),)[: array.ndim]
            array[some] = noise(array[some].shape)


def test_a_table_of_several_pieces_is_changed_and_merged_across_their_edges(tmp_path):
    table, other = rk.normal((2100, 1024), seed=1), rk.zeros((2100, 1024))
    checkpoints = rk.Checkpoints(tmp_path, {"table": table})
    checkpoints.save()
    table[900:2049] = rk.normal((1149, 1024), seed=2)
    assert bytes_added(tmp_path, checkpoints.save) < 1150 * 4100
    for prepare in (lambda: None, checkpoints.compact):
        prepare()
        rk.Checkpoints(tmp_path, {"table": other.copy_from(0)}).restore()
        assert_same(other, table)


@pytest.mark.parametrize("seed", range(6))
def test_random_calls_on_a_keyed_table_reach_a_reader_and_a_restore(tmp_path, seed):
    rng, pool = np.random.default_rng(seed), hashed(700, seed)
    limits = {"min_count": 1 + seed % 3, "max_rows": [None, 400][seed % 2], "max_age": [None, 30, 8][seed // 2]}

    def make():
        table = rk.KeyedTable(64, **limits)
        optimizer, own = rk.optim.Adagrad(table, 0.1, rowwise=seed > 2), table.new_state(2.0)
        held = lambda: [*contents(table, optimizer), rk.embedding_lookup(own, table.keys())]  # noqa: E731
        return table, optimizer, own, held, rk.Checkpoints(tmp_path, {"own": own, "table": table}, optimizer)

    (table, optimizer, own, held, writer), (*_, followed, reader) = make(), make()
    table.put(pool[:450], rk.ones((450, 64)))
    for turn in range(150):
        keys = rng.choice(pool, rng.choice([0, 3, 30]))
        values = rng.normal(size=(len(keys), 64)).astype("float32")
        action = rng.choice(["step", "put", "erase", "state", "load", "compact"], p=[0.5, 0.2, 0.15, 0.1, 0.03, 0.02])
        if action == "step":
            optimizer.step(gradient_for(table, keys, values))
        elif action == "put":
            table.put(keys, values)
        elif action == "erase":
            table.erase(keys)
        elif action == "state":
            own.put(stored := keys[table.contains(keys).numpy()], values[: len(stored)])
        elif action == "load" and turn % 2:
            table.load_state_dict(table.state_dict())
        elif action == "load":
            state = optimizer.state_dict()
            optimizer.load_state_dict(
                {key: 2 * each if key != "0.keys" and key[0] == "0" else each for key, each in state.items()}
            )
        else:
            writer.compact()
        if rng.random() < 0.3:
            writer.save()
            if rng.random() < 0.7:
                (reader.restore if turn % 5 == 0 else reader.refresh)()
                assert_same(followed(), held())


def test_two_folders_follow_one_table_at_their_own_pace(tmp_path):
    job = Job(tmp_path / "often")
    seldom = rk.Checkpoints(tmp_path / "seldom", job.tensors, job.optimizer)
    for number in range(7):
        job.step_and_save(number)
        if number % 3 == 0:
            seldom.save()
    for name in ("often", "seldom"):
        (other := Job(tmp_path / name, seed=1)).checkpoints.restore()
        other.assert_equals(job)


def test_several_optimizers_are_saved_with_their_options(tmp_path):
    def make(lr):
        tensors = {"a": rk.KeyedTable(2), "b": rk.zeros(2)}
        optimizers = [rk.optim.Adagrad(tensors["a"], lr, initial_accumulator=lr), rk.optim.Adam(tensors["b"], lr)]
        return tensors, optimizers, rk.Checkpoints(tmp_path, tensors, optimizers)

    first, second = make(0.1), make(0.7)
    first[1][1].step([1.0, 2.0])
    first[2].save()
    second[2].restore()
    for tensors, (adagrad, adam), _ in (first, second):
        adagrad.step(gradient_for(tensors["a"], [4]))
        adam.step([3.0, 1.0])
    assert_same(*([*contents(tensors["a"], each[0]), tensors["b"]] for tensors, each, _ in (first, second)))


# ---- Compaction ----


def test_compact_leaves_one_save_and_takes_in_no_unsaved_change(tmp_path):
    job = Job(tmp_path / "job")
    for number in range(5):
        job.step_and_save(number)
    saved = job.contents()
    rk.Checkpoints(tmp_path / "whole", job.tensors, job.optimizer).save()
    job.step(5)
    job.checkpoints.compact()
    assert len(sizes(tmp_path / "job")) == 2
    assert sum(sizes(tmp_path / "job").values()) < sum(sizes(tmp_path / "whole").values()) + 200
    other = Job(tmp_path / "job", seed=1)
    assert other.checkpoints.restore() == {"step": "4"}
    assert_same(other.contents(), saved)
    assert bytes_added(tmp_path / "job", job.checkpoints.save) < 8000
    other.checkpoints.restore()
    other.assert_equals(job)


def test_a_full_save_is_a_file_that_load_serves_from(tmp_path):
    job = Job(tmp_path)
    for number in range(3):
        job.step_and_save(number)
    job.checkpoints.close()
    rk.Checkpoints(tmp_path, {}).compact()
    (path,) = tmp_path.glob("*.full.safetensors")
    loaded = rk.load(path, keys=["items", "users"], mmap=True)
    assert_same([loaded["items"], *contents(loaded["users"])], [job.params[0], *contents(job.params[1])])
    job.checkpoints.save()


@pytest.mark.parametrize("batch", [12, 150, 3000])
def test_saves_keep_the_folder_under_twice_one_save(tmp_path, batch):
    job, fulls = Job(tmp_path / "job"), set()
    for number in range(30):
        if number == 25:
            job.params[1].erase(job.params[1].keys())
        job.step_and_save(number, batch)
        shutil.rmtree(tmp_path / "whole", ignore_errors=True)
        rk.Checkpoints(tmp_path / "whole", job.tensors, job.optimizer).save()
        assert sum(sizes(tmp_path / "job").values()) <= 2 * sum(sizes(tmp_path / "whole").values())
        fulls |= set((tmp_path / "job").glob("*.full.*"))
    assert len(fulls) > 1
    assert batch > 12 or len(fulls) < 6


def test_tiny_changes_do_not_pile_up_without_end(tmp_path):
    table, other = rk.zeros((2000, 256)), rk.ones((2000, 256))
    checkpoints = rk.Checkpoints(tmp_path, {"table": table})
    with mock.patch("rowkit._files.checkpoints.saving._MOST_CHANGES", 8):
        for number in range(25):
            table[number] = 1.0
            checkpoints.save()
            assert len(sizes(tmp_path)) <= 10
    rk.Checkpoints(tmp_path, {"table": other}).restore()
    assert_same(other, table)


# ---- Refusals ----


def test_bad_arguments_are_refused_before_anything_is_written(tmp_path):
    table, keyed = rk.zeros((4, 2)), rk.KeyedTable(2)
    for kind, phrase, arguments in [
        (TypeError, "must be a dict", ([table],)),
        (TypeError, "must be strings", ({1: table},)),
        (TypeError, "not ndarray", ({"a": np.zeros(3)},)),
        (TypeError, "one of rowkit.optim's", ({"a": table}, "adam")),
        (ValueError, "are the same", ({"a": keyed, "b": keyed},)),
        (ValueError, "'0' is not in tensors", ({"a": keyed}, rk.optim.SGD(table, 0.1))),
        (ValueError, "state of a table that is not in", ({"a": keyed.new_state()},)),
        (ValueError, "'a/keys'", ({"a": keyed, "a/keys": table},)),
        (ValueError, "'__metadata__'", ({"__metadata__": table},)),
        (ValueError, "read-only", ({"a": rk.quantize(keyed)},)),
    ]:
        with raises(kind, phrase):
            rk.Checkpoints(tmp_path / "new", *arguments)
    for metadata in ({"step": 1}, {1: "step"}, ["step"]):
        with raises(TypeError, "metadata must"):
            rk.Checkpoints(tmp_path / "new", {"a": table}).save(metadata)
    assert not (tmp_path / "new").exists()


def frozen(shape):
    array = np.zeros(shape, "float32")
    array.flags.writeable = False
    return rk.asarray(array)


@pytest.mark.parametrize(
    ("changes", "recipe", "phrase"),
    [
        ({"more": rk.zeros(1)}, None, "tensors has more, which the checkpoint lacks"),
        ({"count": None}, None, "the checkpoint has count"),
        ({"bias": rk.zeros(4)}, None, "bias has shape (3,), and the program's has (4,)"),
        ({"bias": rk.zeros(3, "float64")}, None, "bias is float32, and the program's is float64"),
        ({"bias": rk.KeyedTable(3)}, None, "keyed in only one"),
        ({"bias": frozen(3)}, None, "cannot load into bias"),
        ({"users": rk.KeyedTable(9, seed=3)}, None, "users has shape (None, 8)"),
        ({"users": rk.KeyedTable(8)}, None, "seed=3"),
        ({"users": rk.KeyedTable(8, seed=3, std=1.0)}, None, "std=0.01"),
        ({}, "adam", "rule is adagrad"),
        ({}, "rowwise", "without the optimizer state"),
    ],
)
def test_what_does_not_fit_is_refused_and_loads_nothing(tmp_path, changes, recipe, phrase):
    Job(tmp_path).step_and_save(0)
    other = Job(tmp_path, RECIPES.get(recipe), seed=1)
    before = other.contents()
    tensors = {name: each for name, each in (other.tensors | changes).items() if each is not None}
    with raises(ValueError, phrase):
        rk.Checkpoints(tmp_path, tensors, other.optimizer).restore()
    assert_same(other.contents(), before)


def test_an_optimizer_that_was_not_saved_is_refused_and_one_can_be_left_behind(tmp_path):
    Job(tmp_path).step_and_save(0)
    with Job(tmp_path, None).checkpoints as checkpoints:
        checkpoints.restore()
        checkpoints.save()
    with raises(ValueError, "saved optimizers is 0, not 1"):
        Job(tmp_path).checkpoints.restore()


# ---- The format ----


def sample_job(folder):
    tensors = {"items": rk.zeros((512, 2)), "users": rk.KeyedTable(2, std=0.0, min_count=2)}
    optimizer = rk.optim.Adagrad(tensors, 0.5, eps=0.0)
    return tensors, optimizer, rk.Checkpoints(folder, tensors, optimizer)


def write_sample(folder):
    tensors, optimizer, checkpoints = sample_job(folder)
    tensors["users"].put([-5, 7, 8], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    checkpoints.save({"step": "0"})
    items = rk.RowTensor([9, 10, 300], [[2.0, -2.0]] * 3, (512, 2))
    optimizer.step({"items": items, "users": gradient_for(tensors["users"], [7, 11])})
    tensors["users"].erase([8])
    checkpoints.save({"step": "1"})


def test_the_committed_samples_load_and_one_is_what_a_save_writes(tmp_path):
    write_sample(tmp_path)
    numbers, gaps = DATA / "checkpoints-v2", DATA / "checkpoints-v2-gaps"
    for folder, rows in [(numbers, [9]), (gaps, [9, 10, 300]), (tmp_path, [9, 10, 300])]:
        tensors, optimizer, checkpoints = sample_job(folder)
        assert checkpoints.restore() == {"step": "1"}
        assert tensors["items"].tolist() == [[-0.5, 0.5] if row in rows else [0, 0] for row in range(512)]
        assert {name: each.tolist() for name, each in tensors["users"].state_dict().items()} == {
            "keys": [-5, 7],
            "rows": [[1, 2], [2.5, 3.5]],
            "ages": [1, 0],
            "waiting_keys": [11],
            "waiting_counts": [1],
            "waiting_ages": [0],
        }
        state = optimizer.state_dict()
        assert (state["step"].item(), state["items.accumulator"][9].tolist()) == (1, [4, 4])
        assert json.loads((folder / "manifest.json").read_text())["version"] == 2
    assert sorted(sizes(gaps).values()) == sorted(sizes(tmp_path).values())
    assert rk.load(next(gaps.glob("*.changes.*")))["items/index"].tolist() == [9, 0, 255, 34]
