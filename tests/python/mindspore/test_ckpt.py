import struct
import tracemalloc
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import rowkit as rk
from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, Tensor, nn
from rowkit.mindspore.train import _ckpt

pytest.importorskip("google.protobuf")

# MindSpore 2.10.0 wrote it, with crc_check, from the entries of SAMPLE_ENTRIES.
SAMPLE = Path(__file__).parent / "data" / "sample.ckpt"
SAMPLE_ENTRIES = {
    "words.embedding_table": np.float32([[1, 2], [3, 4], [5, 6]]),
    "half": np.float16([0.5, -2]),
    "mask": np.array([True, False]),
    "epoch": np.array(7, np.int64),
    "note": "größe 大",
}
SHARED = Path(__file__).resolve().parents[4] / "shared" / "data" / "mindspore_ckpt"


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def record(name=b"w", dims=(2,), kind=b"Int8", content=b"\1\2"):
    tensor = b"".join(b"\x08" + varint(size) for size in dims) + field(2, kind) + field(3, content)
    return field(1, field(1, name) + field(2, tensor))


def with_crc(data):
    return data + b"crc_num" + zlib.crc32(data).to_bytes(10, "big")


def assert_holds(loaded, expected):
    assert list(loaded) == list(expected)
    for name, value in expected.items():
        if isinstance(value, str):
            assert loaded[name] == value
        else:
            assert isinstance(loaded[name], Parameter)
            assert loaded[name].name == name
            np.testing.assert_array_equal(loaded[name].asnumpy(), value, strict=True)


def parameters(**arrays):
    return {name: Parameter(Tensor(array), name) for name, array in arrays.items()}


class Net(nn.Cell):
    def __init__(self, init="zeros"):
        super().__init__()
        self.bias = Parameter(Tensor([0.0, 0.0]))
        self.words = nn.EmbeddingLookup(3, 2, init)

    def construct(self, ids):
        return (self.words(ids) + self.bias).square().sum()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my сеть.ckpt"


def test_a_file_of_mindspores_loads_and_is_written_again_byte_for_byte(path):
    loaded = ms.load_checkpoint(SAMPLE, crc_check=True)
    assert_holds(loaded, SAMPLE_ENTRIES)
    ms.save_checkpoint(loaded, path, crc_check=True)
    assert path.read_bytes() == SAMPLE.read_bytes()


# The CRC-32 of each entry's name, shape, dtype and bytes, as MindSpore 2.10.0 loads them.
@pytest.mark.skipif(not SHARED.is_dir(), reason="the shared checkpoints are absent")
@pytest.mark.parametrize(
    ("name", "digest"),
    [("example_net_10000.ckpt", 2055793336), ("fno1d.ckpt", 2817897625), ("multihead.ckpt", 2949626182)],
)
def test_published_files_have_mindspores_values(name, digest):
    arrays = {key: value.asnumpy() for key, value in ms.load_checkpoint(SHARED / name).items()}
    assert zlib.crc32(b"".join(f"{k}{a.shape}{a.dtype}".encode() + a.tobytes() for k, a in arrays.items())) == digest


def test_every_dtype_shape_and_layout_survives(path, target):
    dtypes = [*"?bBhHiIlLefd", ml_dtypes.bfloat16]
    entries = {np.dtype(dtype).name: np.arange(6).astype(dtype).reshape(2, 3) for dtype in dtypes}
    entries |= {"0-d": np.array(2.5), "none": np.zeros(0), "no rows": np.zeros((0, 3)), "blank": ""}
    entries |= {"transposed": np.arange(6).reshape(2, 3).T, "strided": np.arange(6)[::-2]}
    ms.save_checkpoint(entries, path)
    assert_holds(ms.load_checkpoint(path), entries)


def test_what_can_be_saved(tmp_path):
    net, path = Net("ones"), tmp_path / "net.ckpt"
    expected = {"bias": np.zeros(2, np.float32), "words.embedding_table": np.ones((3, 2), np.float32)}
    listed = [{"name": name, "data": Tensor(array)} for name, array in expected.items()]
    for save_obj in (net, net.trainable_params(), net.parameters_dict(), listed):
        ms.save_checkpoint(save_obj, str(tmp_path / "net"), async_save=True)
        assert_holds(ms.load_checkpoint(str(path)), expected)
        path.unlink()
    ms.save_checkpoint(net, path, choice_func=lambda name: name == "bias", append_dict={"lr": 0.5, "on": True})
    assert_holds(ms.load_checkpoint(path), {"bias": expected["bias"], "lr": np.float32(0.5), "on": np.True_})


def test_large_tensors_are_split_and_joined(path, monkeypatch):
    monkeypatch.setattr(_ckpt, "_PIECE_BYTES", 8)
    entries = {"w": np.arange(10, dtype=np.int8).reshape(2, 5), "v": np.arange(8, dtype=np.int8)}
    ms.save_checkpoint(entries, path, crc_check=True)
    first, second = (record(b"w", (2, 5), content=bytes(part)) for part in (range(8), (8, 9)))
    assert path.read_bytes() == with_crc(first + second + record(b"v", (8,), content=bytes(range(8))))
    assert_holds(ms.load_checkpoint(path), entries)


def test_old_scalars_and_content_that_looks_like_a_crc(path):
    ending = b"crc_num" + bytes(10)
    path.write_bytes(record(b"s", (0,), b"Float32", struct.pack("<f", 1.5)) + record(b"t", (17,), b"UInt8", ending))
    with pytest.warns(RuntimeWarning, match="no CRC"):
        loaded = ms.load_checkpoint(path, crc_check=True)
    assert_holds(loaded, {"s": np.float32(1.5), "t": np.frombuffer(ending, np.uint8)})


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"filter_prefix": ["words", "m"]}, ["half", "epoch", "note"]),
        ({"specify_prefix": ("h", "m"), "filter_prefix": "ma", "choice_func": lambda name: False}, ["half"]),
        ({"choice_func": lambda name: "o" in name}, ["words.embedding_table", "epoch", "note"]),
    ],
)
def test_entries_are_chosen_by_name(options, names):
    assert list(ms.load_checkpoint(SAMPLE, **options)) == names


DAMAGE = {
    "is empty": b"",
    "not a .ckpt file": b"PK\3\4",
    "no record starts at byte 19": record() + b"\r\n",
    "truncated: the record at byte 19": record() + record()[:-1],
    "truncated: the record at byte 0": b"\x0a" + b"\xff" * 20,
    "byte 0 is damaged": field(1, b"\x0a\x7f"),
    "lacks its name": field(1, b""),
    "not text in utf-8": record(name=b"\xff"),
    "not text in utf-32": record(kind=b"str"),
    "holds no tensor": field(1, field(1, b"w") + field(3, b"")),
    "type 'Complex64'": record(kind=b"Complex64"),
    "negative size": record(dims=(-1, -2)),
    "too many dimensions": record(dims=(1,) * 100),
    "more bytes than the file has": record(dims=(1 << 20, 1 << 20)),
    "has 2 bytes, but .* needs 3": record(dims=(3,)),
    "has 4 bytes, but .* needs 2": record() * 2,
    "disagree": record(dims=(4,)) + record(dims=(2, 2)),
    "records of 'w' disagree": record(dims=(0,), kind=b"str", content=b"a\0\0\0") + record(content=b"b\0\0\0"),
    "two entries are named 'w'": record() + record(b"v") + record(),
    "'w' has the shape .* too large": record(dims=(0, 4, 1 << 62), content=b""),
    "neither 0 nor 1": record(kind=b"Bool"),
    "CRC does not match": with_crc(record()).replace(b"\1\2", b"\1\3"),
    "CRC takes 16 bytes": with_crc(record())[:-1],
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_named_with_the_cause(path, cause):
    path.write_bytes(DAMAGE[cause])
    with pytest.raises(ValueError, match=f"{path.name}: .*{cause}"):
        ms.load_checkpoint(path)


LONG = b"\1" * 100_000


@pytest.mark.parametrize(
    "data",
    [
        record(LONG, kind=LONG),
        record(LONG, kind=b"str"),
        record(LONG, dims=(3,)),
        record(LONG) + record(LONG, dims=(1, 2)),
        record(LONG) + record() + record(LONG),
    ],
    ids=["type", "text", "size", "pieces", "twice"],
)
def test_a_message_quotes_only_the_start_of_a_long_name(path, data):
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"'\\x01\\x01.*\.\.\.") as raised:
        ms.load_checkpoint(path)
    assert len(str(raised.value)) < len(str(path)) + 500


@pytest.mark.parametrize(("length", "size", "cause"), [(1 << 30, 1 << 29, "truncated"), (3 << 30, 4 << 30, "claims")])
def test_a_false_length_allocates_nothing(path, length, size, cause):
    ms.load_checkpoint(SAMPLE)
    with path.open("wb") as file:
        file.write(b"\x0a" + varint(length))
        file.truncate(size)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause):
            ms.load_checkpoint(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_any_changed_byte_of_a_file_with_a_crc_is_found(path):
    data = SAMPLE.read_bytes()
    for place in range(len(data)):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        with pytest.raises(ValueError, match=path.name):
            ms.load_checkpoint(path)


def test_by_default_every_changed_byte_and_every_cut_is_found(path):
    ms.save_checkpoint({"w": np.int8([1, 2]), "v": np.int8([1, 2])}, path)
    data = path.read_bytes()
    (first,) = _ckpt._messages().checkpoint.FromString(record()).value
    announcing = field(1, first.SerializeToString() + varint(1000 << 3) + b"\1")
    assert data == with_crc(announcing + record(b"v"))
    for place in range(len(data)):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=path.name):
                ms.load_checkpoint(path)


def test_the_crc_can_be_left_out(path):
    ms.save_checkpoint({"w": np.int8([1, 2])}, path, crc_check=False)
    assert path.read_bytes() == record()


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path):
    path.write_bytes(b"old")
    with pytest.raises(UnicodeEncodeError):
        ms.save_checkpoint(Net(), path, append_dict={"note": "\ud800"})
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, b"old")]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda path: ms.load_checkpoint(path), ValueError, "сеть.ckpt: No such file"),
        (lambda path: ms.load_checkpoint(__file__), ValueError, "does not end with .ckpt"),
        (lambda path: ms.load_checkpoint(3), TypeError, "ckpt_file_name"),
        (lambda path: ms.load_checkpoint(SAMPLE, specify_prefix="x"), ValueError, "leave nothing"),
        (lambda path: ms.load_checkpoint(SAMPLE, filter_prefix=""), ValueError, "filter_prefix"),
        (lambda path: ms.load_checkpoint(SAMPLE, filter_prefix=[1]), TypeError, "filter_prefix"),
        (lambda path: ms.load_checkpoint(SAMPLE, dec_key=b"k"), NotImplementedError, "dec_key"),
        (lambda path: ms.load_checkpoint(SAMPLE, remove_redundancy=True), NotImplementedError, "remove_redundancy"),
        (lambda path: ms.save_checkpoint(Net(), path, enc_key=b"k"), NotImplementedError, "enc_key"),
        (lambda path: ms.save_checkpoint(Net(), path, incremental=True), NotImplementedError, "incremental"),
        (lambda path: ms.save_checkpoint(Net(), path, format="safetensors"), NotImplementedError, "rowkit.save"),
        (lambda path: ms.save_checkpoint(Net(), path.parent), IsADirectoryError, "directory"),
        (lambda path: ms.save_checkpoint(Tensor(1), path), TypeError, "save_obj"),
        (lambda path: ms.save_checkpoint([Tensor(1)], path), TypeError, "a list must hold"),
        (lambda path: ms.save_checkpoint({"a": [1]}, path), TypeError, "'a' must be a Tensor"),
        (lambda path: ms.save_checkpoint([Parameter(1), Parameter(2)], path), ValueError, "two entries"),
        (lambda path: ms.load_param_into_net({}, {}), TypeError, "net must be a Cell"),
        (lambda path: ms.load_param_into_net(Net(), {"bias": Tensor(1)}), TypeError, "parameter_dict"),
    ],
)
def test_bad_arguments_are_refused(path, call, error, message):
    with pytest.raises(error, match=message):
        call(path)
    assert not path.exists()


def test_without_protobuf_only_files_fail(python):
    script = (
        "import sys; sys.modules['google.protobuf'] = None; from rowkit import mindspore as ms; print(ms.Tensor(1))"
    )
    process = python("-c", f"{script}; ms.load_checkpoint({str(SAMPLE)!r})")
    assert process.stdout == "1\n"
    assert "ImportError: .ckpt files need protobuf: pip install 'rowkit[mindspore]'" in process.stderr


def test_loading_reports_what_is_left_and_reaches_a_recorded_graph(mode):
    net = Net()
    assert net(Tensor([1])).item() == 0
    with pytest.warns(RuntimeWarning, match="no values for .'bias'"):
        left = ms.load_param_into_net(net, ms.load_checkpoint(SAMPLE))
    assert left == (["bias"], ["half", "mask", "epoch", "note"])
    assert net(Tensor([1])).item() == 25


def test_a_prefix_and_another_width_are_allowed_unless_strict():
    saved = parameters(**{"net.bias": np.float16([[1], [2]]), "net.words.embedding_table": np.ones((3, 2))})
    net = Net()
    with pytest.warns(RuntimeWarning):
        assert ms.load_param_into_net(net, saved, strict_load=True)[0] == ["bias", "words.embedding_table"]
    assert ms.load_param_into_net(net, saved) == ([], list(saved))
    assert (net.bias.dtype, net.bias.tolist(), net(Tensor([0])).item()) == (rk.float32, [1, 2], 13)


@pytest.mark.parametrize(
    ("table", "strict", "message"),
    [
        (np.ones((2, 3), np.float32), False, r"shape \(3, 2\) in the net, but \(2, 3\)"),
        (np.ones((3, 2), np.int32), False, "dtype float32 in the net, but int32"),
        (np.ones((3, 2), np.float16), True, "dtype float32 in the net, but float16"),
    ],
)
def test_a_mismatch_changes_nothing(table, strict, message):
    net, saved = Net(), parameters(**{"bias": np.float32([1, 2]), "words.embedding_table": table})
    with pytest.raises(RuntimeError, match=message):
        ms.load_param_into_net(net, saved, strict)
    assert net.bias.tolist() == [0, 0]


@pytest.mark.parametrize(
    "optimizer", [nn.LazyAdam, nn.FTRL, lambda weights: nn.SGD(weights, [0.1, 0.2, 0.3], momentum=0.5, dampening=0.5)]
)
def test_training_resumes_with_the_same_bits(path, mode, optimizer):
    first, second = (nn.TrainOneStepCell(net, optimizer(net.trainable_params())) for net in (Net("ones"), Net()))
    first(Tensor([0, 1]))
    ms.save_checkpoint(first, path)
    ms.load_checkpoint(path, second, strict_load=True)
    for train in (first, second):
        train(Tensor([1, 2]))
    assert_holds(second.parameters_dict(), {name: value.asnumpy() for name, value in first.parameters_dict().items()})
