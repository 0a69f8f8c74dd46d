"""The operators that take an index."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from .kit import EAGER, GRAPH, both, f32, floats, gradient, i32, ints, positives, refused, value

TABLE, IDS = floats(5, 3), ints(2, 4, high=5)
ON, OFF = np.array(2, np.float32), np.array(-1, np.float32)

# Gathers

for op in ("Gather", "GatherV2", "gather", ".gather"):
    both(op, op, TABLE, IDS, 0, exact=True, differs={EAGER: "fails-there"} if op == "GatherV2" else None)
for dtype in ("float16", "float64", "int8", "int64", "uint8"):
    value(f"Gather {dtype}", "Gather", floats(5, 3, dtype=dtype, low=0, high=90), IDS, 0, exact=True)
both("Gather last axis", "Gather", floats(2, 3, 5), ints(4, high=5, dtype="int64"), -1, exact=True)
both("Gather 0-d ids", "Gather", TABLE, ints(high=5), 0, exact=True)
both("Gather batch_dims", lambda: ops.Gather(1), floats(2, 5, 3), IDS, 1, exact=True)
value("Gather axis Tensor", "Gather", TABLE, ints(2, high=3), np.array(1))
value("Gather negative id", "Gather", TABLE, i32(-1, -5), 0)
gradient("Gather negative id", "Gather", TABLE, i32(-1, -5), 0, differs="wrapped-gradient")
value("Gather large id", "Gather", TABLE, i32(5), 0, fails=True)
value("Gather float ids", "Gather", TABLE, f32(1), 0, fails=True)
value("Gather list ids", "Gather", TABLE, [1], 0, fails=True)
value("Gather bad axis", "Gather", TABLE, IDS, 2, fails=True)
value("Gather int16 ids", "Gather", TABLE, ints(2, high=5, dtype="int16"), 0)
value("SparseGatherV2", "SparseGatherV2", TABLE, IDS, 0, differs="no-kernel")

both("EmbeddingLookup", "EmbeddingLookup", TABLE, IDS, 0, exact=True)
value("EmbeddingLookup offset", "EmbeddingLookup", TABLE, i32(1, 2, 6, 7, -1), 2, exact=True)
value("EmbeddingLookup int8", "EmbeddingLookup", ints(5, 3, high=99, dtype="int8"), ints(4, high=5, dtype="int64"), 0)
gradient("EmbeddingLookup offset", "EmbeddingLookup", TABLE, i32(2, 6, 2), 2)
gradient("EmbeddingLookup bad id", "EmbeddingLookup", TABLE, i32(0, 9), 0, differs="lookup-gradient")
value("EmbeddingLookup rank 3", "EmbeddingLookup", floats(2, 2, 2), i32(0), 0, fails=True)
value("EmbeddingLookup float ids", "EmbeddingLookup", TABLE, f32(0), 0, fails=True)

for op in ("GatherD", "gather_d", "gather_elements", ".gather_elements", ".gather"):
    both(f"{op} by element", op, TABLE, 1, ints(5, 4, high=3), exact=True)
both("GatherD negative dim", "GatherD", TABLE, -2, ints(7, 3, high=5, dtype="int64"), exact=True)
both("GatherD negative id", "GatherD", TABLE, 1, ints(5, 2, low=-3, high=3), exact=True)
value("GatherD short index", "GatherD", TABLE, 1, ints(2, 2, high=3))
value("GatherD large id", "GatherD", floats(1, 3), 1, i32([3]), fails=True)
value("GatherD wrong rank", "GatherD", TABLE, 0, i32(0), fails=True)
value("GatherD bad dim", "GatherD", TABLE, 2, ints(5, 3, high=3), fails=True)
value("GatherD float ids", "GatherD", floats(3), 0, f32(0), fails=True)

for op in ("GatherNd", "gather_nd", ".gather_nd"):
    both(op, op, floats(3, 3, 2), ints(2, 4, 2, high=3), exact=True)
value("GatherNd one tuple", "GatherNd", TABLE, i32(4, 1), exact=True)
gradient("GatherNd one tuple", "GatherNd", TABLE, i32(4, 1), differs="fails-there")
value("GatherNd negative id", "GatherNd", TABLE, i32([0, -1]), fails=True)
value("GatherNd large id", "GatherNd", TABLE, i32([5, 0]), fails=True)
value("GatherNd long tuple", "GatherNd", TABLE, i32([0, 0, 0]), fails=True)
value("GatherNd float ids", "GatherNd", TABLE, f32([0, 0]), fails=True)

# One-hot

for op in ("OneHot", "one_hot"):
    value(op, op, IDS, 5, ON, OFF)
value("one_hot defaults", "one_hot", IDS, 5)
value("OneHot axis 0", lambda: ops.OneHot(0), IDS, 5, ON, OFF)
value("OneHot bad ids", "OneHot", i32(-1, 3, 1), 3, ON, OFF)
value("OneHot bad axis", lambda: ops.OneHot(3), IDS, 5, ON, OFF, fails=True)
value("OneHot mixed dtypes", "OneHot", IDS, 5, ON, np.array(0, np.float16), fails=True)
value("OneHot float ids", "OneHot", f32(0), 5, ON, OFF, fails=True)
value("nn.OneHot", lambda: nn.OneHot(1, 5, 3.0, 0.5, ms.float16), IDS)

# Writes

both("IndexAdd", lambda: ops.IndexAdd(1), TABLE, i32(2, 0), floats(5, 2), in_place=True, exact=True)
value("IndexAdd int32", lambda: ops.IndexAdd(0), ints(3, high=9), i32(2, 2), ints(2, high=9), in_place=True)
value("index_add", "index_add", TABLE, i32(4, 1), floats(2, 3), 0, in_place=True, exact=True)
value("Tensor.index_add", ".index_add", TABLE, i32(4, 1), floats(2, 3), 0, modes=[EAGER])
for name, ids, y in [
    ("large id", i32(5), floats(1, 3)),
    ("negative id", i32(-1), floats(1, 3)),
    ("wrong length", i32(0, 1), floats(1, 3)),
    ("wrong width", i32(0), floats(1, 2)),
    ("2-D ids", i32([0]), floats(1, 3)),
    ("wider y", i32(0), floats(1, 3, dtype="float64")),
]:
    value(f"IndexAdd {name}", lambda: ops.IndexAdd(0), TABLE, ids, y, in_place=True, fails=True)
refused("IndexAdd float axis", lambda: ops.IndexAdd(1.0))

for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
    op, function = f"Scatter{kind}", f"scatter_{kind.lower()}"
    value(op, op, TABLE, i32([4, 0], [1, 3]), positives(2, 2, 3), in_place=True, exact=True)
    value(f"{op} duplicates", op, TABLE, i32(1, 1, 3, 1), positives(4, 3), in_place=True, exact=kind != "Div")
    value(f"{op} int32", op, ints(4, low=-99, high=99), i32(1, 1, 3), ints(3, low=1, high=5), in_place=True)
    value(f"{op} float16", op, floats(4, dtype="float16"), i32(1, 3), positives(2, dtype="float16"), in_place=True)
    value(f"{op} large id", op, TABLE, i32(5), positives(1, 3), in_place=True, fails=True)
    value(f"{op} negative id", op, TABLE, i32(-1), positives(1, 3), in_place=True, fails=True)
    value(f"{op} wrong shape", op, TABLE, i32(0), positives(1, 2), in_place=True, fails=True)
    gradient(op, op, TABLE, i32(4, 0), positives(2, 3), in_place=True, differs="scatter-gradient")
    if kind != "Sub":
        value(function, function, TABLE, i32(4, 0), positives(2, 3), in_place=True, exact=True)
    if kind != "Update":
        differs = {GRAPH: "fails-there"} if kind == "Div" else None
        both(f".{function}", f".{function}", TABLE, i32([4, 0], [1, 2]), positives(2), differs=differs)
value("ScatterAdd 0-d ids", "ScatterAdd", TABLE, ints(high=5), floats(3), in_place=True)
value("ScatterAdd narrower updates", "ScatterAdd", TABLE, i32(0), ints(1, 3, high=9), in_place=True)
value("ScatterAdd wider updates", "ScatterAdd", ints(3, high=9), i32(0), floats(1), in_place=True, fails=True)
value("ScatterAdd float ids", "ScatterAdd", TABLE, f32(0), floats(1, 3), in_place=True, fails=True)
value("ScatterDiv by zero", "ScatterDiv", f32(1, 2), i32(0), f32(0), in_place=True, differs="division")
value(".scatter_add large id", ".scatter_add", TABLE, i32([5]), floats(1, 3), fails=True)
value(".scatter_add by element", ".scatter_add", TABLE, 0, ints(2, 3, high=5), floats(2, 3), differs="no-kernel")
refused("ScatterAdd int use_locking", lambda: ops.ScatterAdd(1))

# Segments

for kind in ("Sum", "Min", "Max"):
    op, function = f"UnsortedSegment{kind}", f"unsorted_segment_{kind.lower()}"
    for form in (op, function) if kind == "Sum" else (op, function, f".{function}"):
        both(form, form, floats(6, 3), i32(0, 3, 3, 0, 1, 3), 5)
    both(f"{op} negative id", op, floats(3, 2), i32(1, -1, 1), 2)
    for dtype in ("int32", "float16", "float64"):
        value(f"{op} {dtype}", op, floats(3, dtype=dtype, low=-9, high=9), ints(3, high=2, dtype="int64"), 3)
    value(f"{op} 2-D ids", op, floats(2, 4, 3), IDS, 5)
    differs = None if kind == "Sum" else "fails-there"
    value(f"{op} count Tensor", op, floats(3), i32(0, 1, 1), np.array(2, np.int32), differs=differs)
    value(f"{op} large id", op, floats(2), i32(0, 2), 2, fails=True)
    value(f"{op} wrong length", op, floats(3), i32(0, 1), 2, fails=True)
    value(f"{op} no segments", op, floats(1), i32(0), 0, fails=True)
    value(f"{op} float ids", op, floats(1), f32(0), 1, fails=True)
gradient("UnsortedSegmentMax tie", "UnsortedSegmentMax", f32(1, 2, 2), i32(0, 0, 0), 1, differs="ties")

for dtype in ("int8", "int32", "int64", "float32"):
    value(f"Unique {dtype}", "Unique", np.array([5, 1, 5, 9, 1, 0], dtype))
value("unique", "unique", ints(3, 4, high=6))
value("Unique 2-D", "Unique", IDS, fails=True)
value(".unique", ".unique", IDS, differs="no-kernel")
