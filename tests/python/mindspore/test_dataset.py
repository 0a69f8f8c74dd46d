import numpy as np
import pytest

from rowkit import mindspore as ms
from rowkit.mindspore import dataset as ds
from rowkit.mindspore.common import seed


@pytest.fixture(autouse=True)
def no_seed(monkeypatch):
    monkeypatch.delitem(seed._seeds, "dataset", raising=False)
    yield
    seed._seeds.clear()


def numbers(count=7, **options):
    return ds.NumpySlicesDataset(np.arange(count), "n", **{"shuffle": False} | options)


def read(dataset):
    return [row[0].tolist() for row in dataset]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: numbers().batch(3), [[0, 1, 2], [3, 4, 5], [6]]),
        (lambda: numbers().batch(3, drop_remainder=True), [[0, 1, 2], [3, 4, 5]]),
        (lambda: numbers(3).repeat(2).batch(4, True), [[0, 1, 2, 0]]),
        (lambda: numbers(3).repeat().take(5).take(9), [0, 1, 2, 0, 1]),
        (lambda: numbers().skip(2).take(2) + numbers(1), [2, 3, 0]),
        (lambda: numbers(num_shards=3, shard_id=2).batch(2), [[2, 5], [1]]),
        (lambda: numbers(num_samples=2), [0, 1]),
        (lambda: numbers(sampler=[[1, 2], [6, 0]]), [[1, 2], [6, 0]]),
        (lambda: numbers(sampler=ds.SequentialSampler(5)), [5, 6]),
        (lambda: numbers(2).map([lambda n: (n, n + 1), lambda n, m: n * 10 + m]), [1, 12]),
        (lambda: numbers(2).map(lambda n: (n, -n), "n", ["a", "b"]).rename("b", "c").project("c"), [0, -1]),
        (lambda: numbers(3).map(ds.transforms.TypeCast(ms.bool_)), [False, True, True]),
        (lambda: ds.NumpySlicesDataset([[1], [2, 3]], shuffle=False), [[1], [2, 3]]),
        (lambda: ds.GeneratorDataset(lambda: iter(range(9)), "n", num_samples=2), [0, 1]),
        (lambda: ds.GeneratorDataset((n for n in range(2)), "n").repeat(2), [0, 1, 0, 1]),
    ],
)
def test_every_pass_gives_the_rows_and_the_size_counts_them(make, expected):
    dataset = make()
    assert (len(dataset), read(dataset), read(dataset)) == (len(expected), expected, expected)


@pytest.mark.parametrize("make", [lambda: numbers(50, shuffle=None), lambda: numbers(50).shuffle(20)])
def test_a_shuffle_is_new_in_each_pass_and_follows_the_seed(make):
    assert read(make()) != read(make())
    ms.set_seed(4)
    dataset = make()
    first, second = read(dataset), read(dataset)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second
    assert np.concatenate(read(make().batch(8))).tolist() == first


def test_shuffled_shards_are_disjoint_without_a_seed():
    rows = [row for shard in range(3) for row in read(numbers(12, shuffle=True, num_shards=3, shard_id=shard))]
    assert sorted(rows) == list(range(12))


def test_rows_share_no_memory_with_the_source():
    def reusing():
        buffer = np.zeros(1)
        for buffer[0] in range(3):
            yield (buffer,)

    def double(column):
        column *= 2
        return column

    assert read(ds.GeneratorDataset(reusing, "n").batch(3)) == [[[0], [1], [2]]]
    data = np.ones((2, 1))
    for dataset in (ds.NumpySlicesDataset(data), ds.NumpySlicesDataset(data).batch(2)):
        read(dataset.map(double))
    assert data.tolist() == [[1], [1]]


def test_an_iterator_makes_num_epochs_passes():
    iterator = ds.NumpySlicesDataset({"w": ["a", "bc"]}, shuffle=False).batch(2).create_dict_iterator(2, True)
    assert [row["w"].tolist() for _ in range(2) for row in iterator] == [["a", "bc"]] * 2
    with pytest.raises(RuntimeError, match="num_epochs"):
        next(iterator)


def test_a_source_that_cannot_be_shuffled_says_so():
    with pytest.warns(RuntimeWarning, match="not shuffled"):
        ds.GeneratorDataset(lambda: iter([1]), "n", shuffle=True)


@pytest.mark.parametrize(
    ("error", "message", "attempt"),
    [
        (RuntimeError, "gave 2 columns", lambda: read(ds.GeneratorDataset([(1, 2)], "n"))),
        (RuntimeError, "differ in shape", lambda: read(ds.NumpySlicesDataset([[1], [2, 3]]).batch(2))),
        (RuntimeError, "column_types", lambda: read(ds.GeneratorDataset([1], "n", [ms.int32]))),
        (RuntimeError, "no column 'm'", lambda: numbers().map(abs, "m")),
        (TypeError, "other than numbers", lambda: read(ds.GeneratorDataset([(None,)], "n"))),
        (ValueError, "one length", lambda: ds.NumpySlicesDataset(([1], [1, 2]))),
        (ValueError, "cannot be given with", lambda: numbers(sampler=[0], shuffle=True)),
        (NotImplementedError, "per_batch_map", lambda: numbers().batch(2, per_batch_map=abs)),
        (NotImplementedError, "collate_fn", lambda: ds.GeneratorDataset([1], "n", collate_fn=abs)),
        (AttributeError, "does not provide", lambda: numbers().split),
    ],
)
def test_refusals(error, message, attempt):
    with pytest.raises(error, match=message):
        attempt()
