"""vmap, and as much of MapParameter as MindSpore runs on the CPU."""

import tempfile

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops
from mindspore.experimental import MapParameter

from .kit import EAGER, Calling, add, floats, i32, ints, made, positives, program
from .optimizers import ADAM, FTRL

# vmap


class Mapping(nn.Cell):
    """Maps a Cell over its Parameters and then its arguments."""

    def __init__(self, net, tensors, in_axes, out_axes):
        super().__init__()
        self.tensors = ParameterTuple(Parameter(tensor, name=f"p{at}") for at, tensor in enumerate(tensors))
        self.mapped = ms.vmap(net, in_axes, out_axes)

    def construct(self, *args):
        return self.mapped(*self.tensors, *args)


def mapped(name, make, in_axes, *args, written=0, out_axes=0, **options):
    def run(rng):
        values = made(args, rng)
        net = Mapping(Calling(make()), values[:written], in_axes, out_axes)
        result = net(*values[written:])
        return tuple(net.tensors) if written else result

    add(f"vmap {name}", run, **options)


IDS = i32([3, 0, 4], [1, 2, 0])
ON, OFF = np.array(1, np.float32), np.array(0, np.float32)
mapped("Gather", ops.Gather, (0, 0, None), floats(2, 5, 4), IDS, 0)
mapped("Gather on other axes", ops.Gather, (2, 0, None), floats(4, 5, 2), IDS, 1, out_axes=1)
mapped("Gather from one table", ops.Gather, (None, 1, None), floats(5, 4), IDS, 0)
mapped("GatherD", ops.GatherD, (0, None, 0), floats(2, 3, 4), 1, ints(2, 3, 2, high=4))
mapped("GatherNd", ops.GatherNd, 0, floats(2, 3, 4), ints(2, 5, 2, high=3))
mapped("EmbeddingLookup", ops.EmbeddingLookup, (None, 0, None), floats(5, 4), IDS, 1)
mapped("OneHot", ops.OneHot, (0, None, None, None), IDS, 5, ON, OFF)
for kind in ("Sum", "Min", "Max"):
    mapped(f"UnsortedSegment{kind}", getattr(ops, f"UnsortedSegment{kind}"), (0, 0, None), floats(2, 3, 4), IDS, 5)
mapped("IndexAdd", lambda: ops.IndexAdd(0), (0, None, 0), floats(2, 5, 4), IDS[0], floats(2, 3, 4), written=1)
for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
    name, label = f"Scatter{kind}", "vmap" if kind == "Sub" else None
    mapped(name, getattr(ops, name), 0, floats(2, 5, 4), IDS, positives(2, 3, 4), written=1, differs=label)
for name, make, count, scalars in [
    ("SparseApplyAdagrad", lambda: ops.SparseApplyAdagrad(0.1), 2, ()),
    ("SparseApplyFtrl", lambda: ops.SparseApplyFtrl(*FTRL), 3, ()),
    ("FusedSparseFtrl", lambda: ops.FusedSparseFtrl(*FTRL), 3, ()),
    ("FusedSparseLazyAdam", ops.FusedSparseLazyAdam, 3, ADAM),
]:
    axes = (0,) * count + (None,) * len(scalars) + (0, 0)
    tensors, label = [positives(2, 5, 4)] * count, "vmap" if "Fused" in name else None
    mapped(name, make, axes, *tensors, *scalars, floats(2, 3, 4), IDS, written=count, differs=label)
mapped("of unequal lengths", ops.Add, 0, floats(2), floats(3), fails=True)
mapped("with a bad axis", ops.Neg, 1, floats(2), fails=True)
mapped("with too many axes", ops.Neg, (0, 0), floats(2), fails=True)
mapped("writing to one table", ops.ScatterAdd, (None, 0, 0), floats(5, 4), IDS, floats(2, 3, 4), written=1, fails=True)


def looked_up(table, ids):
    return ops.square(ops.gather(table, ids, 0)).sum()


@program()
def gradient_of_vmap(rng):
    return ms.grad(ms.vmap(looked_up))(made(floats(2, 5, 4), rng), Tensor(IDS))


@program()
def vmap_of_gradient(rng):
    return ms.vmap(ms.grad(looked_up), (None, 0))(made(floats(5, 4), rng), Tensor(IDS))


# MapParameter

EXPORT = i32(2, 5), np.arange(6, dtype=np.float32).reshape(2, 3), i32(0, 0)


class Keyed(nn.Cell):
    def __init__(self):
        super().__init__()
        self.table = MapParameter(key_dtype=ms.int32, value_dtype=ms.float32, value_shape=(3,), name="table")

    def construct(self, keys):
        return self.table.get(keys)


@program(modes=[EAGER])
def map_parameter_data(rng):
    table = Keyed().table
    table.import_data(EXPORT)
    form = table.name, table.value_shape, table.key_dtype == ms.int32, table.clone("zeros").default_value
    return form, table.export_data(), table.get_data(), table.get_keys(), table.get_values()


@program(modes=[EAGER])
def map_parameter_states(rng):
    makers = nn.LazyAdam, nn.FTRL, lambda weights: nn.Adam(weights, use_lazy=True)
    return [sorted(each.name for each in make(Keyed().trainable_params()).get_parameters()) for make in makers]


@program(differs="no-kernel")
def map_parameter_get(rng):
    return Keyed()(Tensor(i32(1, 2)))


@program(modes=[EAGER])
def map_parameter_record(rng):
    """MindSpore cannot save one from the CPU, so the record is spelled out."""

    def field(number, body):
        return bytes([number << 3 | 2, len(body)]) + body

    def tensor(array):
        dims = b"".join(bytes([8, size]) for size in array.shape)
        return field(1, dims + field(2, array.dtype.name.encode()) + field(3, array.tobytes()))

    halves = ([array[at : at + 1] for array in EXPORT] for at in range(2))
    net = Keyed()
    with tempfile.NamedTemporaryFile(suffix=".ckpt", buffering=0) as file:
        for arrays in halves:
            file.write(field(1, field(1, b"table") + field(3, b"".join(map(tensor, arrays)))))
        saved = ms.load_checkpoint(file.name)
    ms.load_param_into_net(net, saved)
    return saved["table"], net.table.export_data()


@program(modes=[EAGER], differs="map-parameter")
def map_parameter_shape(rng):
    return MapParameter(key_tensor=Tensor(EXPORT[0]), value_tensor=Tensor(EXPORT[1])).value_shape
