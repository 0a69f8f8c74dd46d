"""A keyed table as a plain dict, and checks of keyed tables that run on any device."""

import copy
import pickle

import numpy as np

import rowkit as rk
from support import assert_same

ODD_KEYS = [-(2**63), -(2**63) + 1, -2, -1, 0, 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1]


def hashed(count, seed=0):
    return np.random.default_rng(seed).integers(-(2**63), 2**63, count)


def contents(table, optimizer=None):
    """Copies of all that a step may change."""
    return list(table.state_dict().values()) + (list(optimizer.state_dict().values()) if optimizer else [])


def gradient_for(table, keys, values=None):
    values = np.ones((len(keys), table.width), "float32") if values is None else values
    return rk.RowTensor(np.asarray(keys, "int64"), rk.Tensor(values, device=table.device), (None, table.width))


class DictTable:
    """What a float32 table under Adagrad must hold. `rows` has [row, accumulator, age], and `waiting` [count, age]."""

    def __init__(self, width, start, **options):
        self.blank, self.start = rk.KeyedTable(width, **options), np.full(width, start, "float32")
        self.min_count, self.max_rows, self.max_age = (
            self.blank.options[name] for name in list(self.blank.options)[3:]
        )
        self.rows, self.waiting = {}, {}

    def row(self, key):
        return self.rows[key][0] if key in self.rows else rk.embedding_lookup(self.blank, [key]).numpy()[0]

    def put(self, keys, rows):
        for key, row in zip(keys, rows, strict=True):
            self.rows[key] = [row, self.rows[key][1] if key in self.rows else self.start, 0]
            self.waiting.pop(key, None)

    def erase(self, keys):
        for key in keys:
            self.rows.pop(key, None)
            self.waiting.pop(key, None)

    def step(self, keys, values, lr):
        for entry in (*self.rows.values(), *self.waiting.values()):
            entry[-1] += 1
        sums = {}
        for key, value in zip(keys, values, strict=True):
            sums[key] = sums.get(key, np.float32(0)) + value
        for key, total in sums.items():
            if key not in self.rows:
                count = self.waiting.pop(key, [0])[0] + 1
                if count < self.min_count:
                    self.waiting[key] = [count, 0]
                    continue
            row, squares = rk.Tensor(self.row(key)), rk.Tensor(self.rows[key][1] if key in self.rows else self.start)
            rk.optim.update("adagrad", [row], [total], [[squares]], lr=lr)
            self.rows[key] = [row.numpy(), squares.numpy(), 0]
        for entries in (self.rows, self.waiting):
            self._evict(entries)

    def _evict(self, entries):
        oldest_first = sorted(entries, key=lambda key: (-entries[key][-1], key))
        kept = [key for key in oldest_first if self.max_age is None or entries[key][-1] <= self.max_age]
        if self.max_rows is not None and len(kept) > self.max_rows:
            kept = kept[len(kept) - self.max_rows * 15 // 16 :]
        for key in entries.keys() - set(kept):
            del entries[key]

    def check(self, table, optimizer):
        keys, waiting, held = sorted(self.rows), sorted(self.waiting), table.state_dict()
        assert (len(table), table.keys().tolist(), held["waiting_keys"].tolist()) == (len(keys), keys, waiting)
        assert held["ages"].tolist() == [self.rows[key][2] for key in keys]
        assert [held["waiting_counts"].tolist(), held["waiting_ages"].tolist()] == [
            [self.waiting[key][part] for key in waiting] for part in (0, 1)
        ]
        for part, found in enumerate((held["rows"], optimizer.state_dict()["0.accumulator"])):
            assert_same(found, np.array([self.rows[key][part] for key in keys], "float32").reshape(-1, table.width))


def check_against_a_dict(seed, folder, device="cpu", turns=120):
    """Drives random calls of every kind, with options and keys that depend on the seed."""
    rng = np.random.default_rng(seed)
    options = {
        "seed": seed,
        "min_count": int(rng.choice([1, 1, 2, 3])),
        "max_rows": [None, 1, 20, 70][seed % 4],
        "max_age": [None, 0, 3, 12, None][seed % 5],
    }
    width, pool = int(rng.choice([1, 3, 16])), np.concatenate([ODD_KEYS, hashed(int(rng.choice([20, 150])), seed)])
    model, table = DictTable(width, 0.5, **options), rk.KeyedTable(width, device=device, **options)
    optimizer = rk.optim.Adagrad([table], 0.1, initial_accumulator=0.5)
    for _ in range(turns):
        keys = rng.choice(pool, int(rng.choice([0, 1, 6, 40]))).tolist()
        values = rng.normal(size=(len(keys), width)).astype("float32")
        action = rng.choice(["step"] * 8 + ["put", "put", "erase", "look", "look", "save", "copy"])
        if action == "step":
            optimizer.step([gradient_for(table, keys, values)])
            model.step(keys, values, 0.1)
        elif action == "put":
            table.put(keys, values)
            model.put(keys, values)
        elif action == "erase":
            table.erase(keys)
            model.erase(keys)
        elif action == "look":
            expected = np.array([model.row(key) for key in keys], "float32").reshape(-1, width)
            assert_same(rk.embedding_lookup(table, keys), expected)
            assert table.contains(keys).tolist() == [key in model.rows for key in keys]
        elif action == "save":
            rk.save(folder / "table", {"table": table} | optimizer.state_dict())
            state = rk.load(folder / "table", device=device)
            table = state.pop("table")
            optimizer = rk.optim.Adagrad([table], 9.0)
            optimizer.load_state_dict(state)
        else:
            both = table, optimizer
            table, optimizer = copy.deepcopy(both) if keys else pickle.loads(pickle.dumps(both))
        model.check(table, optimizer)


def train_beside_a_plain_table(
    loss_of, recipe, *, dtype="float32", width=10, device="cpu", compiles=False, clips=False
):
    """Checks that a keyed table on `device` has the bits of a plain one on the host after each of a few steps."""
    rows, rng = 300, np.random.default_rng(0)
    plain = rk.Parameter(rk.normal((rows, width), std=0.3, seed=5, dtype=dtype))
    keyed = rk.KeyedTable(width, std=0.3, seed=5, dtype=dtype, device=device)

    def stepper(table):
        scale = rk.Parameter(rk.ones(1, dtype, table.device))
        optimizer = recipe([scale, table])

        def step(ids, weights):
            loss, grads = rk.value_and_grad(
                lambda: loss_of(table, ids, weights * scale.astype("float32")).astype("float32").sum(), [scale, table]
            )()
            optimizer.step(rk.optim.clip_by_global_norm(grads, 0.5)[0] if clips else grads)
            return loss

        return step

    expected, step = stepper(plain), rk.jit(stepper(keyed)) if compiles else stepper(keyed)
    for count in (3, 40, 200, 0, 40):
        ids = (rng.random((count, 4)) ** 3 * rows).astype("int64")
        weights = rng.random((count, 4), "float32")
        assert_same(
            step(*(rk.Tensor(part, device=device) for part in (ids, weights))), expected(ids, rk.Tensor(weights))
        )
        assert_same(rk.embedding_lookup(keyed, np.arange(rows)), plain)
    assert not compiles or (step.traces == 1 and "op by op" not in step.explain()), step.explain()


def lookups(table, ids, weights):
    return rk.tanh(rk.embedding_lookup(table, ids)) * weights[..., None]


def two_lookups(table, ids, weights):
    return rk.softplus((rk.embedding_lookup(table, ids) * rk.embedding_lookup(table, ids[::-1])).sum(-1))


def dots(table, ids, weights):
    return rk.softplus((rk.embedding_lookup(table, ids) * rk.embedding_lookup(table, ids[:, :1])).sum(-1)) * weights


def mean_bags(table, ids, weights):
    return rk.tanh(rk.embedding_bag(table, ids, mode="mean", padding_id=0))


def weighted_bags(table, ids, weights):
    return rk.tanh(rk.embedding_bag(table, ids, mode="sqrtn", weights=weights.astype(table.dtype), padding_id=1))


def max_bags(table, ids, weights):
    return rk.tanh(rk.embedding_bag(table, ids, mode="max")) + rk.embedding_bag(table, ids[::-1])


def features(table, ids, weights):
    return rk.tanh(rk.embedding_features([table, table], [ids[:, 0], ids], modes=[None, "mean"], padding_ids=[2, None]))


USES = [lookups, two_lookups, dots, mean_bags, weighted_bags, max_bags, features]
