/* The ops on segments, and on the edges of a graph. */
#include "function.h"
#include "operands.h"
#include "options.h"

/* ---- Arguments ---- */

RKPY_HELPER(new_edges, "(source, target, num_sources: Int, num_targets: Int) -> tuple[Tensor, Tensor]", "Edges",
            "Return the checked source and target.") {
    rk_tensor *source = rkpy_ids(call, "source"), *target = rkpy_ids(call, "target");
    const int64_t num_sources = rkpy_int(call, "num_sources", 0), num_targets = rkpy_int(call, "num_targets", 0);
    rk_edges edges = {0};
    RKPY_STEP(call, rk_edges_new(source, target, num_sources, num_targets, &edges));
    return rkpy_tuple(call, (rk_tensor *[]){edges.source, edges.target}, 2);
}

/* The tensors are held by the call. */
static rk_edges to_edges(rkpy_call *call, PyObject *object) {
    rk_edges edges = {0};
    if (object && !Py_IS_TYPE(object, rkpy.edges_class))
        rkpy_wrong_type(call, "edges", "a rowkit.Edges", object);
    PyObject *parts = rkpy_ok(call) ? PyObject_GetAttrString(object, "_parts") : NULL, *source, *target;
    long long num_sources, num_targets;
    if (parts && PyArg_ParseTuple(parts, "OOLL", &source, &target, &num_sources, &num_targets))
        edges = (rk_edges){.source = rkpy_hold(call, rkpy_to_ids(call, source, "source")),
                           .target = rkpy_hold(call, rkpy_to_ids(call, target, "target")),
                           .num_sources = num_sources,
                           .num_targets = num_targets};
    Py_XDECREF(parts);
    rkpy_check(call);
    return edges;
}

/* Edges stand for their targets. */
static rk_tensor *read_ids(rkpy_call *call) {
    PyObject *object = rkpy_arg(call, "ids");
    return object && Py_IS_TYPE(object, rkpy.edges_class) ? to_edges(call, object).target : rkpy_ids(call, "ids");
}

static rk_segment_mode read_mode(rkpy_call *call) {
    static const char *const names[] = {"sum", "mean", "min", "max", "logsumexp", "std", "add", NULL};
    const int choice = rkpy_choice(call, "reduce", names);
    return choice > RK_SEGMENT_STD ? RK_SEGMENT_SUM : (rk_segment_mode)choice;
}

/* ---- Segments ---- */

#define SEGMENTS "ids: TensorLike | Edges, num_segments: Int"

RKPY_PUBLIC(segment_reduce,
            "(y, " SEGMENTS ", *, reduce: SegmentReduce = 'sum', bounds: Bounds = 'raise', out=None) -> Tensor",
            "Reduce the slices of y that have the same id. An empty segment gives zeros.\n\n"
            "reduce is 'sum' or 'add', 'mean', 'min', 'max', 'logsumexp' or 'std', which is that of the population.\n"
            "The shape of ids begins that of y. An Edges stands for its targets.\n\n"
            ">>> rk.segment_reduce([1.0, 2.0, 4.0], [2, 0, 2], 3, reduce='mean').tolist()\n"
            "[2.0, 0.0, 2.5]") {
    rk_tensor *y = rkpy_tensor(call, "y"), *ids = read_ids(call);
    const int64_t num_segments = rkpy_int(call, "num_segments", 0);
    const rk_segment_reduce_options options = {
        .reduce = read_mode(call), .bounds = rkpy_bounds(call), .out = rkpy_out(call)};
    return rkpy_result(call, RKPY_DO(call, rk_segment_reduce, y, ids, num_segments, &options));
}

RKPY_PUBLIC(segment_reduce_backward,
            "(dout, y, " SEGMENTS ", *, reduce: SegmentReduce = 'sum', bounds: Bounds = 'raise') -> Tensor",
            "Return the gradient of segment_reduce's y, given that of the result.") {
    rk_tensor *y = rkpy_tensor(call, "y"), *ids = read_ids(call);
    rk_tensor *dout = rkpy_to_tensor(call, rkpy_arg(call, "dout"), "dout", y);
    const int64_t num_segments = rkpy_int(call, "num_segments", 0);
    const rk_segment_reduce_options options = {.reduce = read_mode(call), .bounds = rkpy_bounds(call)};
    return rkpy_result(call, RKPY_DO(call, rk_segment_reduce_backward, dout, y, ids, num_segments, &options));
}

typedef rk_status segment_function(rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                                   const rk_segment_options *options, rk_tensor **result);

static PyObject *on_segments(rkpy_call *call, segment_function *function) {
    rk_tensor *y = rkpy_tensor(call, "y"), *ids = read_ids(call);
    const int64_t num_segments = rkpy_int(call, "num_segments", 0);
    const rk_segment_options options = {.bounds = rkpy_bounds(call)};
    return rkpy_result(call, RKPY_DO(call, function, y, ids, num_segments, &options));
}

RKPY_PUBLIC(segment_softmax, "(y, " SEGMENTS ", *, bounds: Bounds = 'raise') -> Tensor",
            "Return the softmax of y over the slices that have the same id, in y's shape. A skipped slice gives 0.\n\n"
            ">>> rk.segment_softmax([3.0, 1.0, 3.0], [0, 1, 0], 2).tolist()\n"
            "[0.5, 1.0, 0.5]") {
    return on_segments(call, rk_segment_softmax);
}

RKPY_PUBLIC(segment_argmax, "(y, " SEGMENTS ", *, bounds: Bounds = 'raise') -> Tensor",
            "Return the position in the flattened ids of each segment's first maximum, or -1 if it is empty.\n\n"
            ">>> rk.segment_argmax([1.0, 2.0, 4.0], [2, 0, 2], 3).tolist()\n"
            "[1, -1, 2]") {
    return on_segments(call, rk_segment_argmax);
}

RKPY_PUBLIC(segment_argmin, "(y, " SEGMENTS ", *, bounds: Bounds = 'raise') -> Tensor",
            "Return the position in the flattened ids of each segment's first minimum, or -1 if it is empty.\n\n"
            ">>> rk.segment_argmin([1.0, 2.0, 4.0], [2, 0, 2], 3).tolist()\n"
            "[1, -1, 0]") {
    return on_segments(call, rk_segment_argmin);
}

RKPY_PUBLIC(segment_softmax_backward, "(dout, result, " SEGMENTS ", *, bounds: Bounds = 'raise') -> Tensor",
            "Return the gradient of segment_softmax's y, given its result and the gradient of that.") {
    rk_tensor *dout = rkpy_tensor(call, "dout"), *result = rkpy_tensor(call, "result"), *ids = read_ids(call);
    const int64_t num_segments = rkpy_int(call, "num_segments", 0);
    const rk_segment_options options = {.bounds = rkpy_bounds(call)};
    return rkpy_result(call, RKPY_DO(call, rk_segment_softmax_backward, dout, result, ids, num_segments, &options));
}

/* ---- Aggregation ---- */

typedef struct aggregation {
    rk_tensor *x;
    rk_edges edges;
    rk_aggregate_options options;
} aggregation;

/* Numbers among x and the weights take the dtype that they would in a product. */
static aggregation read_aggregation(rkpy_call *call) {
    aggregation given = {.edges = to_edges(call, rkpy_arg(call, "edges"))};
    if (rkpy_ok(call))
        call->device = rk_tensor_device(given.edges.source);
    PyObject *weights = rkpy_optional(call, "weights");
    const rkpy_operand factors[] = {rkpy_operand_named(call, "x"), rkpy_to_operand(call, weights, "weights")};
    const rk_dtype common = rkpy_common_dtype(call, factors, weights ? 2 : 1);
    given.x = rkpy_typed(call, &factors[0], common);
    given.options.weights = rkpy_typed(call, &factors[1], common);
    given.options.reduce = read_mode(call);
    return given;
}

RKPY_PUBLIC(aggregate, "(x, edges: Edges, *, weights=None, reduce: SegmentReduce = 'sum') -> Tensor",
            "Reduce, for each target, the messages x[edges.source] * weights of its edges, without storing them.\n\n"
            "weights has the shape (edges,), or (edges, heads) for an x of (nodes, heads, width). reduce is as in\n"
            "segment_reduce. x and weights get dense gradients.\n\n"
            ">>> rk.aggregate([[1.0], [2.0]], rk.Edges([0, 1], [1, 1], 2), weights=[10.0, 1.0]).tolist()\n"
            "[[0.0], [12.0]]") {
    const aggregation given = read_aggregation(call);
    return rkpy_result(call, RKPY_DO(call, rk_aggregate, given.x, &given.edges, &given.options));
}

RKPY_PUBLIC(aggregate_backward, "(dout, x, edges: Edges, *, weights=None, reduce: SegmentReduce = 'sum') -> Tensor",
            "Return the gradient of aggregate's x, given that of its result. A sum or a mean reads no element of x.") {
    const aggregation given = read_aggregation(call);
    rk_tensor *dout = rkpy_tensor(call, "dout");
    return rkpy_result(call, RKPY_DO(call, rk_aggregate_backward, dout, given.x, &given.edges, &given.options));
}

RKPY_PUBLIC(aggregate_weights_backward, "(dout, x, edges: Edges, *, weights, reduce: SegmentReduce = 'sum') -> Tensor",
            "Return the gradient of aggregate's weights, given that of its result.") {
    const aggregation given = read_aggregation(call);
    rk_tensor *dout = rkpy_tensor(call, "dout");
    return rkpy_result(call, RKPY_DO(call, rk_aggregate_weights_backward, dout, given.x, &given.edges, &given.options));
}
