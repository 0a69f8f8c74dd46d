"""Checkpoints. Comparing the files' bytes shows that each side reads what the other writes."""

import tempfile
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn

from .kit import EAGER, add, f32, i32, program

DTYPES = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
DTYPES += ["float16", "float32", "float64"]
EXTRAS = {"epoch": 3, "lr": 0.1, "done": True, "note": "größe 大", "blank": ""}


class Net(nn.Cell):
    def __init__(self, table=((1, 2), (3, 4)), bias=(5, 6)):
        super().__init__()
        self.bias = Parameter(Tensor(np.asarray(bias, getattr(bias, "dtype", np.float32))), name="bias")
        self.words = nn.Embedding(2, 2, embedding_table=Tensor(f32(*table)))

    def construct(self, ids):
        return self.words(ids) + self.bias


def blank():
    return Net(((0, 0), (0, 0)), (0, 0))


def named(**arrays):
    return {name: Parameter(Tensor(array), name=name) for name, array in arrays.items()}


def checkpoint(name, run, **options):
    """Register a program that is given the path of a file to make."""

    def in_a_folder(rng):
        with tempfile.TemporaryDirectory() as folder:
            return run(f"{folder}/net.ckpt")

    add(f"checkpoint {name}", in_a_folder, exact=True, modes=[EAGER], **options)


def listed(loaded):
    return [(key, value, getattr(value, "name", None), type(value).__name__) for key, value in loaded.items()]


def saving(name, make, *, differs=None, fails=False, crc_check=False, **arguments):
    def run(path):
        ms.save_checkpoint(make(), path.removesuffix(".ckpt"), crc_check=crc_check, **arguments)
        return Path(path).read_bytes().hex(), listed(ms.load_checkpoint(path))

    checkpoint(f"save {name}", run, differs=differs, fails=fails)


saving("Cell", Net)
saving("crc_check", Net, crc_check=True)
saving("append_dict", Net, append_dict=EXTRAS)
saving("choice_func", Net, choice_func=lambda name: name != "bias", append_dict={"bias2": 1})
saving("Parameters", lambda: Net().trainable_params())
saving("dict", lambda: {"a": Parameter(Tensor(2.5)), "b": "text", "c": i32([1, 2], [3, 4])})
saving("dtypes", lambda: [{"name": dtype, "data": Tensor(np.arange(3).astype(dtype))} for dtype in DTYPES])
saving("tuple", lambda: tuple(Net().trainable_params()), fails=True)
saving("list of Tensors", lambda: [Tensor(1.0)], fails=True)
saving("append_dict of a list", Net, append_dict={"a": [1]}, fails=True)
saving("bad format", Net, format="npz", fails=True)
saving(
    "one name twice", lambda: [*named(a=f32(1)).values(), *named(a=f32(2)).values()], differs="lost-entries", fails=True
)
saving("empty Tensor", lambda: named(a=f32(1), b=np.zeros((0, 2), np.float32)), differs="lost-entries")


def bfloat16(path):
    ms.save_checkpoint([{"name": "a", "data": Tensor([1.5, -2.0], ms.bfloat16)}], path, crc_check=False)
    return Path(path).read_bytes().hex(), ms.load_checkpoint(path)["a"].astype(ms.float32)


checkpoint("bfloat16", bfloat16)
checkpoint(
    "enc_key", lambda path: ms.save_checkpoint(Net(), path, enc_key=b"k" * 16), differs="not-provided", fails=True
)


def loading(name, spoil=bytes, *, differs=None, fails=False, **arguments):
    def run(path):
        ms.save_checkpoint(Net(), path, append_dict=EXTRAS, crc_check=True)
        other = Path(path).with_name("other.ckpt")
        other.write_bytes(spoil(Path(path).read_bytes()))
        net = blank()
        return listed(ms.load_checkpoint(str(other), net, **arguments)), net.trainable_params()

    checkpoint(f"load {name}", run, differs=differs, fails=fails)


def flipped(data):
    return data.replace(f32(5, 6).tobytes(), f32(5, 7).tobytes())


loading("into a net", crc_check=True)
loading("filter_prefix", filter_prefix=["words", "l"])
loading("both prefixes", specify_prefix="b", filter_prefix="bl", choice_func=lambda name: False)
loading("choice_func", choice_func=lambda name: "e" in name)
loading("nothing chosen", specify_prefix="x", fails=True)
loading("empty prefix", filter_prefix="", fails=True)
loading("prefix of a number", filter_prefix=1, fails=True)
loading("truncated", lambda data: data[:40], fails=True)
loading("empty", lambda data: b"", fails=True)
loading("wrong CRC", flipped, crc_check=True, fails=True)
loading("wrong CRC unasked", flipped, differs="crc", fails=True)
checkpoint("load missing", ms.load_checkpoint, fails=True)


def into_net(name, make, strict=False, **options):
    def run(path):
        net = blank()
        return ms.load_param_into_net(net, make(), strict), net.trainable_params()

    checkpoint(f"into net {name}", run, **options)


for strict in (False, True):
    into_net(f"some, {strict=}", lambda: named(bias=f32(1, 2), other=f32(3)) | {"note": "text"}, strict)
    into_net(f"prefixed, {strict=}", lambda: {f"a.{k}": v for k, v in Net().parameters_dict().items()}, strict)
    into_net(f"float16, {strict=}", lambda: named(bias=np.float16([1, 2])), strict, fails=strict)
    into_net(f"trailing 1, {strict=}", lambda: named(bias=f32([1], [2])), strict, differs="set-data")
into_net("other shape", lambda: named(bias=f32([1, 2])), fails=True)
into_net("integers", lambda: named(bias=i32(1, 2)), fails=True)
into_net("Tensors", lambda: {"bias": Tensor(f32(1, 2))}, fails=True)


@program(exact=True)
def checkpoint_reaches_a_net_that_has_run(rng):
    net, ids = blank(), Tensor(i32(1, 0))
    before = net(ids).asnumpy().copy()
    ms.load_param_into_net(net, Net().parameters_dict())
    return before, net(ids)


def optimizer_names(name, make):
    def run(path):
        net = Net()
        ms.save_checkpoint(nn.TrainOneStepCell(net, make(net.trainable_params())), path)
        return sorted(listed(ms.load_checkpoint(path)), key=lambda entry: entry[0])

    checkpoint(f"state of {name}", run)


for optimizer in ("Adam", "LazyAdam", "Adagrad", "FTRL", "ProximalAdagrad"):
    optimizer_names(optimizer, getattr(nn, optimizer))
optimizer_names("groups", lambda weights: nn.Adam([{"params": weights[:1], "lr": 0.5}, {"params": weights[1:]}]))
