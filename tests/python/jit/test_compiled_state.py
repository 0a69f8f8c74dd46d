"""A compiled function gives what the plain one gives, whatever Python state it reads or writes.

Each program takes `jit`, which is rk.jit or the identity, and gives what it saw.
"""

import argparse
import collections
import dataclasses
import enum
import functools
import gc
import itertools
import logging
import math
import operator
import os
import pathlib
import random
import re
import time
import types
import weakref

import numpy as np
import pytest
from support import Compiled

import rowkit as rk

X = rk.Tensor([1.0, 2.0])
ONE = rk.ones(1)
CALLS = 12
SCALE = 1.0


def scaled(x):
    return x * SCALE


def scaled_twice(x):
    return scaled(scaled(x))


@dataclasses.dataclass
class Settings:
    own: float = 1.0
    epoch: int = 0
    folder: pathlib.Path | None = None


DEFAULTS, NO_OPTIONS = Settings(), argparse.Namespace()


class Plain:
    factor = 1.0

    def __init__(self):
        self.own = 1.0

    @property
    def computed(self):
        return self.own + 1

    @functools.cached_property
    def cached(self):
        return self.own

    @classmethod
    def of_the_class(cls):
        return cls.factor

    @staticmethod
    def static():
        return SCALE

    def method(self):
        return self.own

    def __call__(self, x):
        return x * self.own

    def __getitem__(self, key):
        return self.own * key


class Derived(Plain):
    def method(self):
        return super().method() * 2


class Slotted:
    __slots__ = ("own",)

    def __init__(self):
        self.own = 1.0


class Forwarding:
    def __init__(self):
        self.values = {"own": 1.0}

    def __getattr__(self, name):
        return self.values[name]


@dataclasses.dataclass
class Options:
    own: float = 1.0


class Mode(enum.Enum):
    LOW = 1.0
    HIGH = 2.0


def set_own(holder, value):
    holder.own = value


def set_global(_, value):
    globals()["SCALE"] = value


def set_factor(holder, value):
    type(holder).factor = value


def set_item(key):
    return lambda holder, value: holder.__setitem__(key, value)


def reset_cached(holder, value):
    holder.own = value
    vars(holder).pop("cached", None)


def with_default(holder):
    return lambda x, given=holder: x * given[0]


def by_name(holder):
    name = "own"
    return lambda x: x * getattr(holder, name)


def by_match(holder):
    def fn(x):
        match holder:
            case Options(own):
                return x * own

    return fn


def through_a_local(holder):
    def fn(x):
        alias = holder
        return x * alias.own

    return fn


def swapped_in(holder):
    outer = types.SimpleNamespace(current=Plain())

    def fn(x):
        old, outer.current = outer.current, holder
        result = x * outer.current.own
        outer.current = old
        return result

    return fn


def new_module():
    module = types.ModuleType("settings")
    module.own = 1.0
    return module


def new_function():
    def function():
        pass

    function.own = 1.0
    return function


def new_parameter():
    parameter = rk.Parameter([1.0])
    parameter.own = 1.0
    return parameter


# What holds the state, a function that reads it, and how the program changes it.
READS = {
    "global": (Plain, lambda _: lambda x: x * SCALE, set_global),
    "global of a callee": (Plain, lambda _: scaled_twice, set_global),
    "global of a static method": (Plain, lambda h: lambda x: x * h.static(), set_global),
    "global of a compiled callee": (Plain, lambda _: rk.jit(scaled), set_global),
    "global in a comprehension": (Plain, lambda _: lambda x: rk.concat([x * SCALE for _ in range(2)]), set_global),
    "global under a gradient": (Plain, lambda _: rk.value_and_grad(lambda x: scaled(x).sum(), X), set_global),
    "attribute": (Plain, lambda h: lambda x: x * h.own, set_own),
    "branch": (Plain, lambda h: lambda x: x * 2 if h.own > 1 else x, set_own),
    "either holder": (Plain, lambda h: lambda x: x * (h if x.ndim else Plain).own, set_own),
    "local alias": (Plain, through_a_local, set_own),
    "swapped in and out": (Plain, swapped_in, set_own),
    "class attribute": (Plain, lambda h: lambda x: x * h.factor, set_factor),
    "class attribute by the class": (Plain, lambda _: lambda x: x * Plain.factor, set_factor),
    "class attribute of a new object": (Plain, lambda _: lambda x: x * Plain().factor, set_factor),
    "class attribute shadowed": (Plain, lambda h: lambda x: x * h.factor, lambda h, v: setattr(h, "factor", v)),
    "class method": (Plain, lambda h: lambda x: x * h.of_the_class(), set_factor),
    "property": (Plain, lambda h: lambda x: x * h.computed, set_own),
    "cached property": (Plain, lambda h: lambda x: x * h.cached, reset_cached),
    "method": (Plain, lambda h: lambda x: x * h.method(), set_own),
    "replaced method": (Plain, lambda h: lambda x: x * h.method(), lambda h, v: setattr(h, "method", lambda: v)),
    "super": (Derived, lambda h: lambda x: x * h.method(), set_own),
    "callable object": (Plain, lambda h: h, set_own),
    "list of layers": (Plain, lambda h: lambda x: [layer(x) for layer in [h, h]][1], set_own),
    "special method": (Plain, lambda h: lambda x: x * h[3], set_own),
    "attrgetter": (Plain, lambda h: lambda x, get=operator.attrgetter("own"): x * get(h), set_own),
    "op by name": (Plain, lambda h: lambda x: getattr(rk, "abs" if h.own > 1 else "exp")(x), set_own),
    "partial": (Plain, lambda h: functools.partial(lambda holder, x: x * holder.own, h), set_own),
    "slot": (Slotted, lambda h: lambda x: x * h.own, set_own),
    "slot of a local": (Slotted, through_a_local, set_own),
    "__getattr__": (Forwarding, lambda h: lambda x: x * h.own, lambda h, v: h.values.update(own=v)),
    "getattr": (Plain, by_name, set_own),
    "getattr with a default": (Plain, lambda h: lambda x: x * getattr(h, "new", 1), lambda h, v: setattr(h, "new", v)),
    "vars": (Plain, lambda h: lambda x: x * vars(h)["own"], set_own),
    "__dict__": (Plain, lambda h: lambda x: x * h.__dict__["own"], set_own),
    "dataclass": (Options, through_a_local, set_own),
    "asdict": (Options, lambda h: lambda x: x * dataclasses.asdict(h)["own"], set_own),
    "match": (Options, by_match, set_own),
    "namespace": (lambda: types.SimpleNamespace(own=1.0), lambda h: lambda x: x * math.sqrt(h.own), set_own),
    "module": (new_module, lambda h: lambda x: x * h.own, set_own),
    "module in a local": (new_module, through_a_local, set_own),
    "function attribute": (new_function, lambda h: lambda x: x * h.own, set_own),
    "attribute of a parameter": (new_parameter, lambda h: lambda x: x * h * h.own, set_own),
    "enum": (Plain, lambda h: lambda x: x * Mode(h.own).value, lambda h, v: set_own(h, min(v, 2.0))),
    "rebound tensor": (Plain, lambda h: lambda x: x * h.own, lambda h, v: set_own(h, rk.Tensor([v]))),
    "list item": (lambda: [1.0], lambda h: lambda x: x * h[0], set_item(0)),
    "last item": (lambda: [1.0], lambda h: lambda x: x * h[-1], list.append),
    "list length": (lambda: [1.0], lambda h: lambda x: x * len(h), list.append),
    "list as an operand": (lambda: [1.0, 1.0], lambda h: lambda x: rk.maximum(x, h), set_item(1)),
    "default argument": (lambda: [1.0], with_default, set_item(0)),
    "dict item": (lambda: {"own": 1.0}, lambda h: lambda x: x * h["own"], set_item("own")),
    "dict.get": (dict, lambda h: lambda x: x * h.get("own", 1.0), set_item("own")),
    "format field": (Plain, lambda h: lambda x: x * float("{.own}".format(h)), set_own),  # noqa: UP032
    "equal settings": (Settings, lambda h: lambda x: x * (h == DEFAULTS), set_own),
    "eq of settings": (Settings, lambda h, eq=operator.eq: lambda x: x * eq(h, DEFAULTS), set_own),
    "settings in a list": (Settings, lambda h: lambda x: x * [DEFAULTS].count(h), set_own),
    "equal namespaces": (argparse.Namespace, lambda h: lambda x: x * (h == NO_OPTIONS), set_own),
    "in a namespace": (argparse.Namespace, lambda h: lambda x: x * ("own" in h), set_own),
    "ordered dict": (lambda: collections.OrderedDict(own=1.0), lambda h: lambda x: x * h["own"], set_item("own")),
    "set": (set, lambda h: lambda x: x * (2.0 in h), set.add),
    "deque": (lambda: collections.deque([1.0], 1), lambda h: lambda x: x * h[0], collections.deque.append),
    "array element": (lambda: np.ones(20), lambda h: lambda x: x * h[3], set_item(3)),
    "array computed on": (lambda: np.ones(2), lambda h: lambda x: x * np.sqrt(h), set_item(1)),
    "array as an option": (lambda: np.ones(1, int), lambda h: lambda x: rk.ones(h) * x.sum(), set_item(0)),
}


@pytest.fixture(autouse=True)
def first_state(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1.0)
    monkeypatch.setattr(Plain, "factor", 1.0)


def listed(result):
    return [part.tolist() for part in result] if isinstance(result, tuple) else result.tolist()


@pytest.mark.parametrize(("make", "reading", "change"), READS.values(), ids=READS)
def test_a_replay_follows_the_state_that_it_read(make, reading, change):
    holder = make()
    fn = reading(holder)
    step = Compiled(fn)
    for value in (None, 2.0, 3.0):
        if value:
            change(holder, value)
        for _ in range(CALLS):
            assert listed(step(X)) == listed(fn(X))
        runs = step.runs
        step(X)
        assert step.runs == runs, step.step.explain()


def warm_up(jit):
    count = 0

    @jit
    def fn(x):
        nonlocal count
        count += 1
        return x * (0.1 if count < 9 else 1.0)

    return fn, lambda: count


def global_counter(jit):
    @jit
    def fn(x):
        global SCALE
        SCALE += 1
        return x * SCALE

    return fn, lambda: SCALE


def history(jit):
    losses = []
    return jit(lambda x: losses.append(x.sum()) or x), lambda: [loss.item() for loss in losses]


def flag_set_to_what_it_was(jit):
    holder = Plain()

    @jit
    def fn(x):
        holder.own = 1.0
        return x

    def observe():
        seen, holder.own = holder.own, 5.0
        return seen

    return fn, observe


def new_attribute(jit):
    holder = Plain()
    return jit(lambda x: setattr(holder, "last", x * 2) or x), lambda: vars(holder).pop("last").tolist()


def array_counter(jit):
    count = np.zeros(1, "float32")
    return jit(lambda x: x * np.add(count, 1, out=count)), count.tolist


def ids_refilled(jit, make_ids):
    @jit
    def fn(x):
        ids, total = make_ids(), 0
        for row in (0, 1):
            ids[:] = row
            total = total + rk.gather(x, ids).sum()
        return total

    return fn, lambda: None


def captured_ids_refilled(jit):
    ids = np.zeros(20, int)
    return ids_refilled(jit, lambda: ids)


def new_array_added_to(jit):
    def fn(x):
        total = np.zeros(1, "float32")
        return rk.index_add(total, [0, 0], x, out=total) * 1

    return jit(fn), lambda: None


def new_array_read_after_zeros_were_written(jit):
    def fn(x):
        out = np.zeros(2, "float32")
        rk.gather(x - X, [0, 1], out=out)
        return x * float(out[0])

    return jit(fn), lambda: None


def view_read_after_zeros_were_added(jit):
    total = rk.zeros(2)
    view = total.numpy()
    return jit(lambda x: total.__iadd__(x - X) * float(view[0])), total.tolist


def large_array_element(jit):
    array = np.ones(1 << 20, "float32")

    def observe():
        array[7] += 1

    return jit(lambda x: x * array[7]), observe


def drawing(make_source, draw):
    def program(jit):
        random.seed(0)
        np.random.seed(0)
        source = make_source()
        return jit(lambda x: x * draw(source)), lambda: None

    return program


def rare_branch(jit):
    rng = random.Random(2)
    return jit(lambda x: x * 0 if rng.random() < 0.2 else x), lambda: None


def environment(jit):
    def observe():
        os.environ["ROWKIT_TEST_SCALE"] = str(len(os.environ["ROWKIT_TEST_SCALE"])) * 2

    os.environ["ROWKIT_TEST_SCALE"] = "1"
    return jit(lambda x: x * float(os.environ["ROWKIT_TEST_SCALE"])), observe


def cleanup(jit):
    failures = rk.zeros(1)

    def fn(x):
        try:
            return rk.gather(X, x.astype("int64")[:1] - 1)
        except IndexError:
            return failures.__iadd__(1) * 1

    return jit(fn), failures.tolist


def memoised_options(jit):
    options = functools.cache(Options)

    def observe():
        options().own += 1

    return jit(lambda x: x * options().own), observe


# Each gives a function, and another that looks at the state, or changes it, after each call.
PROGRAMS = {
    "warm-up": warm_up,
    "global counter": global_counter,
    "history": history,
    "flag set to what it was": flag_set_to_what_it_was,
    "new attribute": new_attribute,
    "array counter": array_counter,
    "new ids refilled": lambda jit: ids_refilled(jit, lambda: np.zeros(20, int)),
    "captured ids refilled": captured_ids_refilled,
    "new array added to": new_array_added_to,
    "new array read after a write": new_array_read_after_zeros_were_written,
    "view read after a write": view_read_after_zeros_were_added,
    "large array element": large_array_element,
    "random": drawing(list, lambda _: random.random()),
    "random.choice": drawing(list, lambda _: random.choice([1, 1, 1, 2])),
    "np.random": drawing(list, lambda _: np.random.rand()),
    "np.random by a local": drawing(lambda: np, lambda numpy: numpy.random.rand()),
    "generator": drawing(lambda: np.random.default_rng(0), lambda rng: rng.random()),
    "seed": drawing(itertools.count, lambda seeds: rk.normal(2, seed=next(seeds))),
    "iterator": drawing(lambda: (value // 5 for value in range(99)), next),
    "queue": drawing(lambda: list(range(99)), list.pop),
    "rare branch": rare_branch,
    "environment": environment,
    "try": cleanup,
    "memoised options": memoised_options,
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_what_a_replay_cannot_repeat_gives_the_plain_results(program, monkeypatch):
    def run(jit):
        monkeypatch.setitem(globals(), "SCALE", 1.0)
        monkeypatch.setenv("ROWKIT_TEST_SCALE", "1")
        fn, observe = program(jit)
        return [(fn(X + call).tolist(), observe()) for call in range(2 * CALLS)]

    assert run(rk.jit) == run(lambda fn: fn)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (warm_up, "it changes count"),
        (history, "it changes losses"),
        (PROGRAMS["random"], "it uses random.* at test_compiled_state.py, line"),
        (rare_branch, "it uses rng"),
        (cleanup, "try or with .* at test_compiled_state.py, line"),
        (large_array_element, "the array array; .*rk.asarray"),
        (new_array_added_to, "writes to a NumPy array"),
    ],
)
def test_explain_says_why_it_runs_op_by_op(program, cause):
    fn, _ = program(rk.jit)
    fn(X)
    assert re.search(f"runs op by op, because .*{cause}", fn.explain()), fn.explain()


def test_a_file_is_read_on_every_call(tmp_path):
    path, name = str(tmp_path / "x.safetensors"), "load"
    steps = (
        rk.jit(lambda: rk.load(path, mmap=True)["x"] * 1),
        rk.jit(lambda: getattr(rk, name)(path, mmap=True)["x"] * 1),
    )
    for value in (1.0, 2.0, 3.0):
        rk.save(path, {"x": [value]})
        assert [step().item() for step in steps] == [value, value]


def test_the_clock_is_read_on_every_call():
    step = rk.jit(lambda: rk.Tensor(time.perf_counter_ns()))
    assert step().item() < step().item() < step().item()


def test_a_new_array_that_is_returned_is_new_on_every_call():
    step = rk.jit(lambda: rk.asarray(np.zeros(2)))
    for _ in range(3):
        result = step()
        assert result.tolist() == [0, 0]
        result += 1


class Trainer:
    """Its step shares the object, and some names, with state that changes on every call."""

    def __init__(self):
        self.table = rk.Parameter(rk.ones((4, 1)))
        self.optimizer = None
        self.options = {"scale": 2.0, "epoch": 0}
        self.step, self.losses, self.rng = 0, [], np.random.default_rng(0)
        self.log = logging.getLogger("trainer")

    def loss(self, ids):
        return rk.embedding_lookup(self.table, ids).sum() * self.options["scale"] * np.float32(math.pi)

    @rk.jit
    def train(self, ids):
        if self.optimizer is None:
            self.optimizer = rk.optim.Adagrad(self.table, 0.1)
        self.log.debug("training")
        loss, grad = rk.value_and_grad(self.loss, self.table)(ids)
        self.optimizer.step(grad)
        return loss

    def fit(self, train):
        for self.step in range(20):
            self.options["epoch"] += 1
            self.losses.append(train(self, self.rng.integers(4, size=3)).item())
        return self.losses


def test_state_that_a_step_does_not_read_leaves_it_replaying(caplog):
    assert Trainer().fit(Trainer.train.__wrapped__) == Trainer().fit(train := rk.jit(Trainer.train.__wrapped__))
    with caplog.at_level(logging.DEBUG, "trainer"):
        trainer = Trainer()
        trainer.fit(Trainer.train)
    # The first call makes the optimizer, and the second is recorded.
    assert (len(caplog.records), train.traces) == (2, 2)


def with_a_pullback(array):
    def fn(x):
        _, pullback = rk.vjp(lambda: x[:1] * rk.ones(array.shape), x)
        return pullback(array)

    return fn


@pytest.mark.parametrize(
    "using",
    [
        lambda array: lambda x: rk.gather(array, [0, 1]) * x / len(array),
        lambda array: lambda x: rk.sum(rk.exp(x[:1]) * array),
        lambda array: lambda x: rk.sum(ONE * x[:1] + array),
        with_a_pullback,
    ],
    ids=["argument", "beside a result", "beside a tensor", "pullback"],
)
def test_a_large_array_that_only_ops_use_is_captured_by_reference(using):
    array = np.ones(1 << 17, "float32")
    step = Compiled(fn := using(array))
    for array[:] in (1, 2):
        assert step(X).tolist() == fn(X).tolist()
    assert step.runs == 1, step.step.explain()


def test_a_flag_that_alternates_has_a_graph_for_each_value():
    holder = Plain()
    step = Compiled(holder)
    for holder.own in [1.0, 2.0] * CALLS:
        assert step(X).tolist() == [holder.own, 2 * holder.own]
    assert step.runs == 2


def test_a_number_that_keeps_changing_is_recorded_ever_more_rarely_until_it_settles():
    holder = Plain()
    step = Compiled(holder)
    for holder.own in range(500):
        assert step(X)[0].item() == holder.own
    assert step.step.traces < 12
    assert "own keeps changing" in step.step.explain()
    for _ in range(1100):
        step(X)
    runs = step.runs
    assert (step(X)[0].item(), step.runs) == (499, runs)


def test_a_number_that_changes_each_epoch_always_replays():
    holder = Plain()
    step = Compiled(holder)
    for holder.own in range(50):
        assert [step(X)[0].item() for _ in range(CALLS)] == [holder.own] * CALLS
    assert step.runs == 50


def test_a_replaced_table_is_freed_by_the_next_call():
    holder = Plain()
    holder.own = rk.ones(2)
    step, old = rk.jit(holder), weakref.ref(holder.own)
    step(X)
    holder.own = rk.zeros(2)
    step(X)
    gc.collect()
    assert old() is None


def test_the_attributes_of_an_argument_count_where_they_are_read():
    tables = [rk.Parameter([1.0], name) for name in ("a", "bb", "a")]
    by_name, by_value = Compiled(lambda table: table * len(table.name)), Compiled(lambda table: table * 2)
    assert [by_name(table).item() for table in tables] == [1, 2, 1]
    assert [by_value(table).item() for table in tables] == [2, 2, 2]
    assert (by_name.runs, by_value.runs) == (2, 1)


@pytest.mark.parametrize(
    "making",
    [
        lambda first: lambda table: table * (2 if table is first else 3),
        lambda first: lambda table: table * (2 if id(table) == id(first) else 3),
        lambda first: lambda table, scales={first: 2}: table * scales.get(table, 3),
    ],
    ids=["is", "id", "key"],
)
def test_an_input_may_be_told_from_another_by_its_identity(making):
    first, second = rk.ones(1), rk.ones(1)
    step = rk.jit(making(first))
    assert [step(table).item() for table in (first, second, first, second)] == [2, 3, 2, 3]


def test_comparing_modes_and_dtypes_by_identity_replays():
    holder = types.SimpleNamespace(mode=Mode.LOW)
    step = Compiled(lambda x, y=None: x * (holder.mode is Mode.LOW and x.dtype is rk.float32 and y is None))
    assert ([step(X).tolist() for _ in range(3)], step.runs) == ([[1, 2]] * 3, 1)


def test_equal_constants_do_not_share_their_state():
    @dataclasses.dataclass(frozen=True)
    class Named:
        name: str
        scales: list = dataclasses.field(compare=False)

    step = rk.jit(lambda x, named: x * named.scales[0])
    assert [step(X, Named("same", [scale]))[0].item() for scale in (1, 2)] == [1, 2]


def scaled_by(x, settings):
    return x * settings.own


@pytest.mark.parametrize("make", [Settings, argparse.Namespace])
def test_settings_that_a_step_does_not_read_leave_it_replaying(make):
    settings, options = make(folder=pathlib.Path()), {"scale": 2.0}
    step = rk.jit(lambda x: scaled_by(x, settings) * options.get("scale") * options.get("absent", 1))
    for epoch in range(CALLS):
        settings.epoch = options["epoch"] = epoch
        settings.own = 1.0 + epoch // 6
        assert step(X).tolist() == [2 * settings.own, 4 * settings.own]
    assert (step.traces, "op by op" in step.explain()) == (2, False)


def test_an_enum_is_compared_in_a_graph():
    class Phase(enum.Enum):
        TRAIN = 1

    def double_if_training(x, phase):
        return x * 2 if phase is Phase.TRAIN else x

    step = Compiled(lambda x: double_if_training(x, Phase(1)))
    assert ([step(X).tolist() for _ in range(3)], step.runs) == ([[2, 4]] * 3, 1)


@pytest.mark.parametrize("remake", [dataclasses.replace, lambda old: type(old)(), lambda old: old.__class__()])
def test_a_replay_follows_the_constructor_of_a_copy(remake):
    base = [1.0]

    @dataclasses.dataclass
    class Derived:
        def __post_init__(self):
            self.own = base[0]

    old = Derived()
    step = rk.jit(lambda x: x * remake(old).own)
    for base[0] in (1.0, 2.0):
        assert step(ONE).item() == base[0]


def test_equal_constants_with_slots_may_differ():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Scale:
        value: float = dataclasses.field(compare=False)

    step = rk.jit(lambda x, scale: x * scale.value)
    assert ([step(ONE, Scale(value)).item() for value in (1.0, 2.0, 1.0)], step.traces) == ([1, 2, 1], 2)


def test_a_captured_list_is_returned_itself():
    names = ["loss"]
    step = rk.jit(lambda x: (x, names))
    assert [step(X)[1] is names for _ in range(3)] == [True] * 3


class Phase:
    name = "train"

    def __repr__(self):
        return self.name


TEMPLATE = "{0.name}"


@pytest.mark.parametrize(
    "text_of",
    [str, repr, lambda mode: f"{mode}", lambda mode: "%s" % mode, lambda mode: TEMPLATE.format(mode)],  # noqa: UP031
)
def test_a_replay_follows_the_text_of_an_object(text_of):
    mode, scales = Phase(), {"train": 1.0, "test": 2.0}
    step = rk.jit(lambda x: x * scales[text_of(mode)])
    for mode.name in ("train", "train", "test"):
        assert step(ONE).item() == scales[mode.name]


def test_text_that_is_only_reported_does_not_stop_replays():
    settings = Settings()

    def reporting(x):
        print(f"{settings} {type(x).__name__}")
        if x.ndim != 1:
            raise ValueError(f"{settings!r}")
        return x * settings.own

    step = rk.jit(reporting)
    for settings.epoch in range(3):
        step(ONE)
    assert step.traces == 1
    assert "op by op" not in step.explain()


def test_a_replay_follows_the_level_of_a_logger():
    parent, child = logging.getLogger("compiled"), logging.getLogger("compiled.step")
    step = rk.jit(lambda x: x * 2 if child.isEnabledFor(logging.DEBUG) else x * 1)
    for level, expected in ((logging.INFO, 1), (logging.INFO, 1), (logging.DEBUG, 2), (logging.INFO, 1)):
        parent.setLevel(level)
        assert step(ONE).item() == expected


def test_the_name_of_an_arguments_class_is_that_of_the_plain_call():
    step = rk.jit(lambda x: ONE * (type(x).__name__ == "ndarray"))
    assert [step(np.ones(1)).item() for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize(
    "change",
    [lambda d: d.update({4: 0}), dict.popitem, dict.clear, lambda d: d.update({1: d.pop(1)})],
    ids=["added", "removed", "emptied", "reordered"],
)
def test_a_change_to_the_keys_of_either_of_two_dicts_is_seen(change, place):
    dicts = [{1: 0, 2: 0}, {1: 0, 3: 0}]

    def plain(x):
        for key in [*dicts[0], *dicts[1]]:
            x = x * 10 + key
        return x

    compiled, x = rk.jit(plain), rk.Tensor(0)
    assert (compiled(x).item(), compiled(x).item(), compiled.traces) == (1213, 1213, 1)
    change(dicts[place])
    assert compiled(x).item() == plain(x).item() != 1213
