"""Datasets. Their values are arrays, because with NumPy 2 MindSpore takes no number or list from a program."""

import mindspore as ms
import mindspore.dataset as ds
import numpy as np

from .kit import EAGER, add, program, refused

A, B, C = (np.arange(14).reshape(7, 2) + start for start in (0, 100, 200))


def slices(**options):
    return ds.NumpySlicesDataset({"a": A, "b": B.astype(np.float32), "c": C}, **{"shuffle": False} | options)


class Indexed:
    def __len__(self):
        return len(A)

    def __getitem__(self, index):
        return A[index], B[index]


class Backwards(ds.Sampler):
    def __iter__(self):
        return iter(range(self.dataset_size - 1, -1, -2))


def pairs():
    yield from zip(A, B, strict=True)


def generated(source, **options):
    return ds.GeneratorDataset(source, ["a", "b"], **options)


def described(dataset):
    forms = dataset.get_col_names(), dataset.output_shapes(), [each.name for each in dataset.output_types()]
    counts = dataset.get_dataset_size(), len(dataset), dataset.get_batch_size(), dataset.get_repeat_count()
    return forms, counts, list(dataset.create_tuple_iterator(num_epochs=1))


PIPELINES = {
    "slices": slices,
    "slices of a tuple": lambda: ds.NumpySlicesDataset((A, B), shuffle=False),
    "slices of an array": lambda: ds.NumpySlicesDataset(A, "x", shuffle=False),
    "function": lambda: generated(pairs, column_types=[ms.int64, ms.int64]),
    "function with num_samples": lambda: generated(pairs, num_samples=3),
    "generator, twice": lambda: generated(pairs()).repeat(2),
    "zip": lambda: generated(zip(A, B, strict=True), shuffle=False),
    "indexed": lambda: generated(Indexed(), shuffle=False, num_samples=20).batch(3),
    "shard": lambda: slices(num_shards=3, shard_id=2).batch(2),
    "list as sampler": lambda: generated(Indexed(), sampler=[3, 1, 3]),
    "SequentialSampler": lambda: generated(Indexed(), sampler=ds.SequentialSampler(2, 3)),
    "DistributedSampler": lambda: generated(Indexed(), sampler=ds.DistributedSampler(2, 1, False)),
    "batch": lambda: slices().batch(3).repeat(2),
    "batch without the remainder": lambda: slices().batch(3, drop_remainder=True),
    "batch across passes": lambda: slices().repeat(2).batch(4),
    "map the first column": lambda: slices().map(lambda a: a * 2),
    "map in place": lambda: slices().map([lambda c, a: (c + a, a), lambda c, a: (c, -a)], ["c", "a"]),
    "map to more columns": lambda: slices().map(lambda b: (b, -b), "b", ["x", "y"]),
    "map to fewer columns": lambda: slices().map(lambda c, a: c - a, ["c", "a"], ["z"]),
    "TypeCast": lambda: slices().map(ds.transforms.TypeCast(ms.int32), "b"),
    "skip and take": lambda: slices().skip(2).take(3),
    "project and rename": lambda: slices().project(["c", "a"]).rename("a", "z"),
    "concat": lambda: slices().take(2) + slices().skip(6),
}
for name, make in PIPELINES.items():
    add(f"dataset: {name}", lambda rng, make=make: described(make()), modes=[EAGER])

SHUFFLES = {
    "by default": lambda: slices(shuffle=None),
    "RandomSampler": lambda: generated(Indexed(), sampler=ds.RandomSampler()),
    "buffer": lambda: slices().shuffle(4),
}


def two_passes(make):
    ds.config.set_seed(3)
    ds.config.set_prefetch_size(16)
    ds.config.set_num_parallel_workers(2)
    iterator = make().create_dict_iterator(num_epochs=2, output_numpy=True)
    return [[int(row["a"][0]) for row in iterator] for _ in range(2)]


def is_shuffled(make):
    first, second = two_passes(make)
    return sorted(first), sorted(second), first != second, two_passes(make) == [first, second], ds.config.get_seed()


for name, make in SHUFFLES.items():
    add(f"dataset: shuffle {name}", lambda rng, make=make: is_shuffled(make), modes=[EAGER])
add("dataset: order", lambda rng: two_passes(SHUFFLES["buffer"]), modes=[EAGER], differs="random-numbers")


@program(modes=[EAGER])
def own_sampler(rng):
    return list(generated(Indexed(), sampler=Backwards()))


@program(modes=[EAGER], differs="fails-there")
def dataset_of_numbers(rng):
    return list(ds.NumpySlicesDataset([1, 2], shuffle=False))


refused("dataset: too few columns", lambda: list(ds.GeneratorDataset(pairs, ["a", "b", "c"])))
refused("dataset: wrong column_types", lambda: list(generated(pairs, column_types=[ms.int32, ms.int64])))
refused("dataset: ragged batch", lambda: list(ds.GeneratorDataset([np.ones(1), np.ones(2)], "a").batch(2)))
refused("dataset: unequal columns", lambda: ds.NumpySlicesDataset((A, B[:2])))
refused("dataset: shards of a function", lambda: generated(pairs, num_shards=2, shard_id=0))
refused("dataset: missing column", lambda: list(slices().project("z")))
refused("dataset: buffer of 1", lambda: slices().shuffle(1))
refused("dataset: a third pass", lambda: [list(each) for each in [slices().create_tuple_iterator(num_epochs=2)] * 3])
refused(
    "dataset: collate_fn", lambda: generated(Indexed(), batch_sampler=[[0]], collate_fn=tuple), differs="not-provided"
)
