"""The embedding layers."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from .kit import EAGER, add, f32, floats, i32, ints, like, made, program, refused, stored_rows

IDS, WEIGHTS = ints(3, 5, high=6), floats(3, 5)
FIELDS = i32([0, 0, 2, 2, 2], [1, 1, 1, 1, 1], [3, 2, 1, 0, 0])


def layer(name, make, *args, gradient=True, **options):
    """Register a layer's result and gradients. `make` is given a table of 6 rows of 4."""

    def run(rng):
        return make(made(floats(6, 4), rng))(*made(args, rng))

    def differentiate(rng):
        net, inputs = make(made(floats(6, 4), rng)), made(args, rng)
        gradients = ops.GradOperation(get_all=True, get_by_list=True, sens_param=True)(net, net.trainable_params())
        by_input, (by_table,) = gradients(*inputs, like(net(*inputs), rng))
        return by_input, stored_rows(by_table)

    add(name, run, **options)
    if gradient and not options.get("fails"):
        add(f"{name} gradient", differentiate, **options)


layer("Embedding", lambda table: nn.Embedding(6, 4, embedding_table=table), IDS)
layer("Embedding use_one_hot", lambda table: nn.Embedding(6, 4, True, table), i32(0, 5, -1, 6))
layer("Embedding padding_idx", lambda table: nn.Embedding(6, 4, False, table, padding_idx=2), i32(2, 3, 2))
layer("Embedding dtype", lambda table: nn.Embedding(6, 4, False, "ones", ms.float16), IDS)
layer("Embedding large id", lambda table: nn.Embedding(6, 4), i32(6), fails=True)
layer("Embedding float ids", lambda table: nn.Embedding(6, 4), f32(0), fails=True)

layer("nn.EmbeddingLookup", lambda table: nn.EmbeddingLookup(6, 4, table), IDS)
layer("nn.EmbeddingLookup bad ids", lambda table: nn.EmbeddingLookup(6, 4, table), i32(-1, 6, 0), gradient=False)
layer("nn.EmbeddingLookup dense", lambda table: nn.EmbeddingLookup(6, 4, table, "DEVICE", sparse=False), IDS)
layer("nn.EmbeddingLookup DEVICE", lambda table: nn.EmbeddingLookup(6, 4, table, "DEVICE"), IDS, differs="no-kernel")
for name, ids, differs in [("one id", i32(3), None), ("many ids", IDS, "max-norm")]:
    layer(f"max_norm {name}", lambda table: nn.EmbeddingLookup(6, 4, table, max_norm=1.2), ids, differs=differs)
layer("nn.EmbeddingLookup float16", lambda table: nn.EmbeddingLookup(6, 4, 0.5, dtype=ms.float16), IDS, gradient=False)
layer(
    "vocab_cache_size", lambda table: nn.EmbeddingLookup(6, 4, table, vocab_cache_size=0), IDS, differs="removed-names"
)


def fields(operator="SUM", **options):
    return lambda table: nn.MultiFieldEmbeddingLookup(6, 4, 4, table, operator=operator, **options)


for operator in ("SUM", "MEAN", "MAX"):
    layer(f"MultiField {operator}", fields(operator), IDS, WEIGHTS, FIELDS)
    zeros = i32([0, 1, 2, 3]), f32([0, -1, 0, 2]), i32([0, 0, 1, 2])
    layer(f"MultiField {operator} zero weights", fields(operator), *zeros, gradient=False)
layer("MultiField max_norm", fields(max_norm=2.2), IDS, WEIGHTS, FIELDS, differs="max-norm")
layer("MultiField 1-D", fields(), i32(0), f32(1), i32(0), fails=True)
layer("MultiField int64 fields", fields(), IDS, WEIGHTS, FIELDS.astype(np.int64), fails=True)
layer("MultiField int weights", fields(), IDS, IDS, FIELDS, fails=True)
layer("MultiField short weights", fields(), IDS, floats(3, 1), FIELDS, fails=True)
layer("MultiField large field", fields(), i32([0], [1]), f32([1], [1]), i32([4], [0]), fails=True, differs="fields")

for name, attempt in {
    "Embedding float size": lambda: nn.Embedding(6.0, 4),
    "Embedding no rows": lambda: nn.Embedding(0, 4),
    "Embedding bad padding_idx": lambda: nn.Embedding(6, 4, padding_idx=6),
    "Embedding int use_one_hot": lambda: nn.Embedding(6, 4, 1),
    "Embedding unknown initializer": lambda: nn.Embedding(6, 4, embedding_table="plaid"),
    "Embedding list initializer": lambda: nn.Embedding(1, 1, embedding_table=[[1.0]]),
    "Embedding table of another shape": lambda: nn.Embedding(6, 4, embedding_table=Tensor(f32([1]))),
    "nn.EmbeddingLookup bad target": lambda: nn.EmbeddingLookup(6, 4, target="GPU"),
    "nn.EmbeddingLookup dense on the CPU": lambda: nn.EmbeddingLookup(6, 4, sparse=False),
    "nn.EmbeddingLookup int max_norm": lambda: nn.EmbeddingLookup(6, 4, max_norm=1),
    "nn.EmbeddingLookup negative max_norm": lambda: nn.EmbeddingLookup(6, 4, max_norm=-1.0),
    "MultiField bad operator": lambda: nn.MultiFieldEmbeddingLookup(6, 4, 2, operator="MIN"),
    "MultiField no fields": lambda: nn.MultiFieldEmbeddingLookup(6, 4, 0),
}.items():
    refused(name, attempt)


def normal_table():
    ms.set_seed(3)
    return nn.EmbeddingLookup(500, 200).embedding_table


@program(modes=[EAGER])
def normal_initializer(rng):
    table = normal_table()
    values = table.asnumpy()
    is_repeated = bool((values == normal_table().asnumpy()).all())
    return (
        table.name,
        values.dtype.name,
        round(float(values.std()), 3),
        abs(round(float(values.mean()), 3)),
        is_repeated,
    )


@program(modes=[EAGER], differs="random-numbers")
def normal_initializer_values(rng):
    return normal_table().asnumpy()[0, :4]


@program(differs="lookup-gradient")
def type_of_a_lookups_gradient(rng):
    net = nn.EmbeddingLookup(6, 4)
    return hasattr(ms.grad(net, None, net.trainable_params())(Tensor(i32(1)))[0], "dense_shape")
